"""The section `variants` of the photo suite: tasks whose frames are edited to be harder."""

import functools
import itertools
import pathlib
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from PIL import Image, ImageDraw

from benchmarks.harness.datasets import load_photo_task, subsample_task
from benchmarks.harness.detectors import fit_detector
from benchmarks.harness.metrics import DECISION_HEADER, evaluate_detector
from benchmarks.harness.options import Options
from benchmarks.harness.tables import Row, Table

_TASKS = ("pill", "juice_bottle")
_TRAIN_COUNT = 32
_CANVAS_SCALE = 5**0.5  # the original frame covers a fifth of the canvas
_BACKGROUND_MEAN, _BACKGROUND_STD = 100, 12  # in gray levels
_DARK_GAIN, _SENSOR_NOISE_STD = 0.25, 1.5

type _Variant = Callable[[np.random.Generator, Image.Image], Image.Image]


def _paste_on_noise(max_shift: float, rng: np.random.Generator, photo: Image.Image) -> Image.Image:
    """Return `photo` on a noisy canvas, off center by up to `max_shift` of the margin."""
    size = np.round(_CANVAS_SCALE * np.array(photo.size)).astype(int)
    noise = rng.normal(_BACKGROUND_MEAN, _BACKGROUND_STD, size[::-1])
    canvas = Image.fromarray(noise.clip(0, 255).astype(np.uint8)).convert("RGB")
    corner = (size - photo.size) / 2 * (1 + rng.uniform(-max_shift, max_shift, 2))
    canvas.paste(photo, tuple(corner.astype(int).tolist()))
    return canvas


def _darken_photo(rng: np.random.Generator, photo: Image.Image) -> Image.Image:
    """Return `photo` underexposed and noisy, with a highlight of random size in one corner."""
    pixels = rng.normal(_DARK_GAIN * np.asarray(photo), _SENSOR_NOISE_STD)
    dark, side = Image.fromarray(pixels.round().clip(0, 255).astype(np.uint8)), min(photo.size)
    ImageDraw.Draw(dark).circle((0.1 * side, 0.1 * side), rng.uniform(0.02, 0.06) * side, "white")
    return dark


VARIANTS: Mapping[str, _Variant] = {
    "unchanged": lambda _, photo: photo,
    "small": functools.partial(_paste_on_noise, 0.03),
    "displaced": functools.partial(_paste_on_noise, 1.0),
    "darkened": _darken_photo,
}


def _measure_variant(options: Options, name: str, variant: str) -> Row:
    task, rng = subsample_task(options, load_photo_task(options, name)), np.random.default_rng(0)

    def write_split(split: str, sources: Sequence[pathlib.Path]) -> list[pathlib.Path]:
        paths = [options.scratch_directory / f"{split}_{i:03}.jpg" for i in range(len(sources))]
        for source, path in zip(sources, paths, strict=True):
            VARIANTS[variant](rng, Image.open(source).convert("RGB")).save(path, quality=95)
        return paths

    splits = task._replace(train=task.train[:_TRAIN_COUNT])._asdict()
    train, good, bad = itertools.starmap(write_split, splits.items())
    detector = fit_detector(options, f"{name}_{variant}", train, steps=2)
    return [name, variant, *evaluate_detector(detector, good, bad)]


def measure_variants(options: Options) -> Table:
    """Train and test the default detector on each variant of each task.

    Args:
      options: Supplies the data root, the tasks and the size of the test sets.

    Returns:
      A row for each task and variant.
    """
    pairs = itertools.product(options.tasks or _TASKS, VARIANTS)
    rows = (_measure_variant(options, name, variant) for name, variant in pairs)
    return Table(["Task", "Variant", *DECISION_HEADER], rows)
