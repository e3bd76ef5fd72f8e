"""Edit and generate image files for the suites."""

import io
import pathlib
import shutil
from collections.abc import Callable, Iterable

import numpy as np
from PIL import Image

from benchmarks.harness.datasets import ImageArray

type ImageTransform = Callable[[Image.Image], Image.Image]


def recompress_jpeg(image: Image.Image, quality: int) -> Image.Image:
    """Encode an image as JPEG and decode it.

    Args:
      image: The image.
      quality: The JPEG quality, from 0 to 100.

    Returns:
      The decoded image.
    """
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=quality)
    return Image.open(buffer)


def halve_size(
    image: Image.Image, resample: Image.Resampling = Image.Resampling.BICUBIC
) -> Image.Image:
    """Downscale an image by a factor of two.

    Args:
      image: The image.
      resample: The resampling filter.

    Returns:
      The image with half the width and height.
    """
    return image.resize((image.width // 2, image.height // 2), resample)


def crop_randomly(
    rng: np.random.Generator, image: Image.Image, max_margin: int, size: tuple[int, int]
) -> Image.Image:
    """Remove a random margin from each side of an image, and resize the rest.

    Args:
      rng: The source of the margins.
      image: The image.
      max_margin: The exclusive upper bound of a margin, in pixels.
      size: The width and height of the result.

    Returns:
      The resized crop.
    """
    left, top, right, bottom = rng.integers(0, max_margin, 4).tolist()
    box = (left, top, image.width - right, image.height - bottom)
    return image.resize(size, Image.Resampling.BILINEAR, box)


def write_pngs(directory: pathlib.Path, images: ImageArray) -> list[pathlib.Path]:
    """Write each image to a numbered PNG file.

    Args:
      directory: The directory to create.
      images: The images.

    Returns:
      The paths, in the order of `images`.
    """
    directory.mkdir()
    paths = [directory / f"{index:07}.png" for index in range(len(images))]
    for path, image in zip(paths, images, strict=True):
        Image.fromarray(image.squeeze()).save(path)
    return paths


def copy_files(directory: pathlib.Path, paths: Iterable[pathlib.Path]) -> pathlib.Path:
    """Copy files into a new directory, which a command can take as `--data`.

    Args:
      directory: The directory to create.
      paths: Files with distinct names.

    Returns:
      `directory`.
    """
    directory.mkdir()
    for path in paths:
        shutil.copyfile(path, directory / path.name)
    return directory
