"""The flags on corrupted, resized and compressed images, without a backbone."""

import functools
from collections.abc import Callable, Mapping

import numpy as np
from jaxtyping import Float
from PIL import Image, ImageFilter
from scipy import ndimage

from benchmarks.accuracy.small_images import generate_grid_tasks
from benchmarks.harness import datasets
from benchmarks.harness.detectors import fit_detector
from benchmarks.harness.images import ImageTransform, halve_size, recompress_jpeg
from benchmarks.harness.metrics import compute_auroc
from benchmarks.harness.options import Options
from benchmarks.harness.tables import Rows, Section, Table

_IMAGE_COUNT = 1000
_FOLD_COUNT = 3

type _Pixels = Float[np.ndarray, "N H W C"]  # values from 0 to 255


def _compress_heavily(_: np.random.Generator, pixels: _Pixels) -> _Pixels:
    images = (Image.fromarray(image.squeeze().astype(np.uint8)) for image in pixels)
    return np.array([recompress_jpeg(image, 10) for image in images]).reshape(pixels.shape)


def _occlude_images(rng: np.random.Generator, pixels: _Pixels) -> _Pixels:
    """Return the images with a gray square of a third of their side, at a random position."""
    side, edited = pixels.shape[1], pixels.copy()
    size = side // 3
    for image in edited:
        top, left = rng.integers(0, side - size + 1, 2)
        image[top : top + size, left : left + size] = 128
    return edited


_CORRUPTIONS: Mapping[str, Callable[[np.random.Generator, _Pixels], np.ndarray]] = {
    "blank": lambda rng, x: np.broadcast_to(rng.integers(0, 256, (len(x), 1, 1, 1)), x.shape),
    "×0.1": lambda _, x: 0.1 * x,
    "washed out": lambda _, x: 0.1 * x + 0.9 * 255,
    "pure noise": lambda rng, x: rng.integers(0, 256, x.shape),
    "blur σ 1": lambda _, x: ndimage.gaussian_filter(x, 1.0, axes=(1, 2)),
    "noise σ 0.05": lambda rng, x: x + rng.normal(0, 0.05 * 255, x.shape),
    "JPEG 10": _compress_heavily,
    "inverted": lambda _, x: 255 - x,
    "occluded": _occlude_images,
}


def _measure_corruptions(options: Options) -> Table:
    rng = np.random.default_rng(0)
    color_photos = datasets.load_dataset(options, "cifar10").test[:_IMAGE_COUNT]

    def generate_rows() -> Rows:
        for name, (detector, inliers, _) in generate_grid_tasks(options):
            pixels, is_gray = inliers[:_IMAGE_COUNT].astype(float), name in datasets.GRAY_DATASETS
            corrupted = [corrupt(rng, pixels) for corrupt in _CORRUPTIONS.values()]
            image_sets = [np.round(x).clip(0, 255).astype(np.uint8) for x in corrupted]
            image_sets += [color_photos] if is_gray else []
            p_values = (detector.score(x, scores=["score"]).p_value for x in image_sets)
            yield [name, *(100 * np.mean(p <= 0.01) for p in p_values), *([] if is_gray else [""])]

    return Table(["Flagged % at 0.01", *_CORRUPTIONS, "color photo"], generate_rows())


def _add_specks(image: Image.Image) -> Image.Image:
    """Return the image with ten black 3×3 squares, at positions seeded by its content."""
    pixels = np.array(image)
    for top, left in np.random.default_rng(pixels.sum()).integers(20, 280, (10, 2)):
        pixels[top : top + 3, left : left + 3] = 0
    return Image.fromarray(pixels)


_SOLAR_CELL_TRANSFORMS: Mapping[str, ImageTransform] = {
    "unchanged": lambda image: image,
    "JPEG at quality 90": functools.partial(recompress_jpeg, quality=90),
    **{
        f"half size, {name}": functools.partial(halve_size, resample=Image.Resampling[name.upper()])
        for name in ("Lanczos", "bicubic", "bilinear", "box", "nearest")
    },
    "ten 3×3 specks added": _add_specks,
    "defocused by 2 pixels": lambda image: image.filter(ImageFilter.GaussianBlur(2)),
}


def _measure_solar_cells(image_size: int, options: Options) -> Table:
    """Return cross-validated rates: no cell is scored by a detector that trained on it."""
    normal, defective = datasets.list_solar_cells(options)
    folds = []
    for fold_index in range(_FOLD_COUNT):
        test_paths = normal[fold_index::_FOLD_COUNT]
        train_paths = [path for path in normal if path not in test_paths]
        fields = {"image_size": image_size, "backbone": "none"}
        detector = fit_detector(options, "solar_cells", train_paths, **fields)
        results = {
            name: detector.score([transform(Image.open(path)) for path in test_paths])
            for name, transform in _SOLAR_CELL_TRANSFORMS.items()
        }
        folds.append(results | {"defective cells": detector.score(defective)})
    alphas, rows = (0.025, 0.05, 0.1), []
    for name in folds[0]:
        p_values = np.concatenate([fold[name].p_value for fold in folds])
        aurocs = [compute_auroc(fold["unchanged"].score, fold[name].score) for fold in folds]
        rows.append([name, *(100 * np.mean(p_values <= a) for a in alphas), np.mean(aurocs)])
    rate_columns = (f"Flagged % at {alpha}" for alpha in alphas)
    return Table([f"At {image_size}×{image_size}", *rate_columns, "AUROC"], rows)


SECTIONS: Mapping[str, Section] = {
    "corruptions": _measure_corruptions,
    "solar_cells": functools.partial(_measure_solar_cells, 32),
    "solar_cells_64": functools.partial(_measure_solar_cells, 64),
}
