"""The section `smallest_defect` of the photo suite: dots and scratches drawn on test inliers."""

import itertools
import math

import numpy as np
from PIL import Image

import debias_vae
from benchmarks.harness.datasets import load_photo_task, subsample_task
from benchmarks.harness.detectors import fit_photo_detector
from benchmarks.harness.options import Options
from benchmarks.harness.tables import Table

_TASKS = ("pill", "circuit_board", "steel_surface")
_FRAME_COUNT = 10
_PATCH_SIZE = 14  # in pixels of the default backbone's input
_CONTRAST = 100  # in gray levels
_MAX_OFFSET = 0.1  # from the center of the region, as a fraction of its sides
_ASPECT_RATIOS = {"Dot": 1, "Scratch": 10}  # the length over the width
_WIDTHS = {"Dot": (1 / 8, 1 / 4, 1 / 2, 1, 2), "Scratch": (1 / 16, 1 / 8, 1 / 4, 1 / 2)}  # patches


def draw_defect(
    photo: Image.Image, center: tuple[float, float], width: float, length: float, angle: float
) -> Image.Image:
    """Draw an antialiased line with round ends, dark on a bright surface and bright on a dark one.

    Args:
      photo: An RGB image.
      center: The column and row of the line's center.
      width: Its width in pixels.
      length: Its length in pixels, which for a dot equals `width`.
      angle: Its direction in radians.

    Returns:
      A copy of `photo` with the defect.
    """
    pixels = np.asarray(photo, np.float32)
    rows, columns = np.ogrid[: photo.height, : photo.width]
    x, y, cos, sin = columns - center[0], rows - center[1], math.cos(angle), math.sin(angle)
    along = (np.abs(cos * x + sin * y) - (length - width) / 2).clip(0)
    coverage = (width / 2 + 0.5 - np.hypot(along, cos * y - sin * x)).clip(0, 1)
    sign = 1 if pixels[coverage > 0].mean() < 128 else -1
    edited = pixels + sign * _CONTRAST * coverage[..., None]
    return Image.fromarray(edited.round().clip(0, 255).astype(np.uint8))


def _compute_patch_side(detector: debias_vae.Detector, photo: Image.Image) -> float:
    """Return the side of one backbone patch in pixels of `photo`."""
    left, top, right, bottom = detector.state.region
    region_area = (right - left) * photo.width * (bottom - top) * photo.height
    return _PATCH_SIZE * math.sqrt(region_area) / detector.config.backbone_size


def _measure_task(options: Options, name: str) -> list[str]:
    """Return a cell for each defect. A frame has its defects at one position, whatever the size."""
    detector = fit_photo_detector(options, name)
    paths = subsample_task(options, load_photo_task(options, name)).good
    passed = itertools.compress(paths, ~detector.score(paths, scores=["score"]).outlier)
    photos = [Image.open(path).convert("RGB") for path in [*passed][:_FRAME_COUNT]]
    patch_side = np.median([_compute_patch_side(detector, photo) for photo in photos])
    low, high = np.reshape(detector.state.region, (2, 2))

    def measure_defect(kind: str, width: float) -> str:
        rng, edited = np.random.default_rng(0), []
        for photo in photos:
            offset, angle = rng.uniform(-_MAX_OFFSET, _MAX_OFFSET, 2), rng.uniform(0, np.pi)
            x, y = (low + (0.5 + offset) * (high - low)) * photo.size
            edited.append(draw_defect(photo, (x, y), width, _ASPECT_RATIOS[kind] * width, angle))
        flagged_count = detector.score(edited, scores=["score"]).outlier.sum()
        return f"{flagged_count} of {len(photos)} ({width:.1f} px)"

    return [measure_defect(kind, x * patch_side) for kind in _WIDTHS for x in _WIDTHS[kind]]


def measure_smallest_defect(options: Options) -> Table:
    """Count the frames that are flagged at the default alpha after a defect is drawn on them.

    Args:
      options: Supplies the data root and the tasks.

    Returns:
      A row for each kind and width of defect, and a column for each task.
    """
    tasks = options.tasks or _TASKS
    labels = [(kind, f"{width:g}") for kind in _WIDTHS for width in _WIDTHS[kind]]
    columns = [_measure_task(options, name) for name in tasks]
    rows = [[*label, *cells] for label, *cells in zip(labels, *columns, strict=True)]
    return Table(["Defect", "Width in patches", *tasks], rows)
