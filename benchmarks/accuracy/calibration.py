"""False-alarm rates over many training sets.

The guarantee does not depend on the quality of the score, so the networks are small and train
briefly.
"""

import functools
import pathlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Int
from PIL import Image
from scipy import ndimage

import debias_vae
from benchmarks.harness import fast_fitting, internals
from benchmarks.harness.datasets import load_dataset, load_photo_task
from benchmarks.harness.options import Options
from benchmarks.harness.tables import Row, Section, Table

_DRAW_COUNT = 20
_PHOTO_SIDE = 256
_SMALL_CONFIG = {"filters": 8, "latents": 4, "batch_size": 32, "steps": 200, "validations": 1}
_HEADER = ("Training set", "Groups", "Announced %", "Flagged %", "Flagged % at 0.05")

type _Sampler = Callable[[np.random.Generator], tuple[Any, Any]]  # train and test images
type _CopyFn = Callable[[np.random.Generator, Image.Image], list[Image.Image]]
type _Image = Float[np.ndarray, "H W C"]
type _Augmentation = Callable[[np.random.Generator, _Image], _Image]


def _measure_rates(options: Options, label: str, sample: _Sampler, **fields: object) -> Row:
    """Return the mean false-alarm rates at the default alpha and 0.05, with standard errors."""
    settings: dict = {**fields, **options.overrides}
    draws = []
    for seed in range(_DRAW_COUNT):
        train_images, test_images = sample(np.random.default_rng(seed))
        detector = debias_vae.fit(train_images, **settings)
        result = detector.score(test_images, scores=["score"])
        rates = np.array([result.alpha, result.outlier.mean(), np.mean(result.p_value <= 0.05)])
        draws.append([internals.get_calibration_size(detector)[1], *(100 * rates)])
    means, errors = np.mean(draws, axis=0), np.std(draws, axis=0, ddof=1) / np.sqrt(_DRAW_COUNT)
    cells = [f"{mean:.2f} ± {error:.2f}" for mean, error in zip(means, errors, strict=True)]
    return [label, round(means[0]), f"{means[1]:.2f}", *cells[2:]]


def _keep_image(_: np.random.Generator, image: _Image) -> _Image:
    return image


def _add_noise(rng: np.random.Generator, image: _Image) -> _Image:
    return (image + rng.normal(0, 0.02, image.shape)).clip(0, 1)


def _augment_image(rng: np.random.Generator, image: _Image) -> _Image:
    """Return the image with a random flip, translation and gain."""
    shifted = ndimage.shift(image[:, :: rng.choice([1, -1])], [*rng.integers(-2, 3, 2), 0], order=0)
    return (shifted * rng.uniform(0.8, 1.1)).clip(0, 1)


def _measure_duplicates(
    label: str, group_count: int, group_size: int, augment: _Augmentation, options: Options
) -> Row:
    """Return the rates for `group_count` training images, each repeated `group_size` times."""
    images = load_dataset(options, "fashion_mnist").train / np.float32(255)

    def sample(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        order = rng.permutation(len(images))
        splits = np.repeat(order[:group_count], group_size), order[group_count:][-512:]
        train, test = (np.array([augment(rng, images[i]) for i in split]) for split in splits)
        return train, test

    label = f"{group_count} × {group_size}, {label}"
    with fast_fitting.reuse_trainers():
        return _measure_rates(options, label, sample, **_SMALL_CONFIG)


def _infer_tile_ids(paths: Sequence[pathlib.Path]) -> Int[np.ndarray, " N"]:
    """Return the physical tile of each file. A tile's exposures have nearby serial numbers."""
    numbers = np.array([int(path.stem.rpartition("_")[2]) for path in paths])
    order = np.argsort(numbers)
    return np.cumsum(np.diff(numbers[order], prepend=0) > 110)[np.argsort(order)]


def _turn_photo(_: np.random.Generator, photo: Image.Image) -> list[Image.Image]:
    return [photo.rotate(degrees, expand=True) for degrees in (0, 90, 180, 270)]


def _rotate_and_crop(rng: np.random.Generator, photo: Image.Image) -> list[Image.Image]:
    """Return the photo, and two copies that are rotated by up to 15 degrees and cropped to 80%."""
    width, height = photo.size
    box = width // 10, height // 10, width - width // 10, height - height // 10
    angles = rng.uniform(-15, 15, 2)
    return [photo, *(photo.rotate(x, Image.Resampling.BICUBIC).crop(box) for x in angles)]


def _measure_photos(options: Options) -> Table:
    @functools.cache
    def load_photo(path: pathlib.Path) -> Image.Image:
        (photo := Image.open(path)).thumbnail((_PHOTO_SIDE, _PHOTO_SIDE))
        return photo.copy()

    def sample(
        name: str, count: int, make_copies: _CopyFn | None, rng: np.random.Generator
    ) -> tuple[list[Image.Image], list[Image.Image]]:
        task = load_photo_task(options, name)
        paths = np.array(task.train + task.good, object)
        group_ids = _infer_tile_ids([*paths]) if name == "magnetic_tile" else np.arange(len(paths))
        train_mask = np.isin(group_ids, rng.permutation(np.unique(group_ids))[:count])
        test_indices = np.flatnonzero(~train_mask)
        one_per_group = test_indices[np.unique(group_ids[test_indices], return_index=True)[1]]
        train, test = (
            [*map(load_photo, paths[x])] for x in (train_mask, rng.permutation(one_per_group)[:100])
        )
        return [
            x for photo in train for x in make_copies(rng, photo)
        ] if make_copies else train, test

    samplers = {
        "50 pills": ("pill", 50, None),
        "50 magnetic tiles, each at 1 to 6 exposures": ("magnetic_tile", 50, None),
        "30 daisies, each at four quarter turns": ("daisy", 30, _turn_photo),
        "30 daisies, each with two rotated crops": ("daisy", 30, _rotate_and_crop),
    }
    rows = (
        _measure_rates(options, label, functools.partial(sample, *spec), backbone_size=112)
        for label, spec in samplers.items()
        if not options.tasks or spec[0] in options.tasks
    )
    return Table(_HEADER, rows)


type _TrainingSet = tuple[str, int, int, _Augmentation]  # the arguments of `_measure_duplicates`
_BURSTS = [("noisy bursts", 50, 20, _add_noise)]
_OTHER_SETS = [
    ("independent", 200, 1, _keep_image),
    ("exact copies", 50, 20, _keep_image),
    ("augmentations", 200, 5, _augment_image),
]


def _measure_small_images(training_sets: Sequence[_TrainingSet], options: Options) -> Table:
    return Table(_HEADER, (_measure_duplicates(*settings, options) for settings in training_sets))


SECTIONS: Mapping[str, Section] = {
    "bursts": functools.partial(_measure_small_images, _BURSTS),
    "small_images": functools.partial(_measure_small_images, _OTHER_SETS),
    "photos": fast_fitting.cache_features(_measure_photos),
}
