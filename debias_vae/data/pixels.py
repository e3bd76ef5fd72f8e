"""Operations on intensities in [0, 1]: shifts, channel conversion and color statistics."""

import numpy as np
from jaxtyping import Bool, Float

from debias_vae.maths.pooling import average_pool
from debias_vae.maths.shapes import AnyArray

_MIN_COLORFULNESS = 2 / 255  # lossy codecs leave less than this on gray images


def shift_randomly(
    rng: np.random.Generator, image: Float[np.ndarray, "H W C"], max_shift: float
) -> Float[np.ndarray, "H W C"]:
    """Translate an image by a random whole number of pixels, replicating its edges.

    Args:
      rng: The random generator.
      image: The image.
      max_shift: The maximum shift, as a fraction of each side.

    Returns:
      The translated image.
    """
    size = image.shape[:2]
    shifts = np.round(rng.uniform(-max_shift, max_shift, 2) * size).astype(int)
    rows, columns = (
        (np.arange(n) + shift).clip(0, n - 1) for n, shift in zip(size, shifts, strict=True)
    )
    return image[rows][:, columns]


def compute_median_max(pixels: Float[np.ndarray, "N S S C"]) -> float:
    """Compute the median of the images' maximum intensities.

    Args:
      pixels: The images.

    Returns:
      The median, or 1 if it is 0.
    """
    return float(np.median(pixels.max((1, 2, 3)))) or 1.0


def convert_channels(pixels: Float[AnyArray, "... C"], channel_count: int) -> AnyArray:
    """Convert between gray and RGB.

    Args:
      pixels: Pixels with one or three channels.
      channel_count: 1 for the ITU-R 601 luma, or 3 for RGB.

    Returns:
      The pixels with `channel_count` channels.
    """
    if pixels.shape[-1] == channel_count:
        return pixels
    if channel_count == 3:
        return pixels.repeat(3, axis=-1)
    red, green, blue = pixels[..., :1], pixels[..., 1:2], pixels[..., 2:]
    return green + 0.299 * (red - green) + 0.114 * (blue - green)  # exact where they are equal


def to_gray(
    pixels: Float[np.ndarray, "N S S C"], side: int = 32
) -> Float[np.ndarray, "N side side"]:
    """Convert images to luma, and downsample them by average pooling.

    Args:
      pixels: The images.
      side: The output size, which must divide `S`.

    Returns:
      The downsampled luma.
    """
    return average_pool(convert_channels(pixels, 1)[..., 0], side)


def compute_colorfulness(pixels: Float[AnyArray, "N S S C"]) -> Float[AnyArray, " N"]:
    """Compute each image's distance from gray.

    Args:
      pixels: The images.

    Returns:
      The mean absolute difference of red and blue from green.
    """
    if pixels.shape[-1] == 1:
        return np.zeros(len(pixels), np.float32)
    red, green, blue = pixels.transpose(3, 0, 1, 2)
    return (abs(red - green) + abs(blue - green)).mean((1, 2)) / 2


def is_color(pixels: Float[np.ndarray, "N S S C"]) -> Bool[np.ndarray, " N"]:
    """Detect visible color, independently of the file's mode and the exposure.

    Args:
      pixels: The images.

    Returns:
      The mask of the images that have color.
    """
    return compute_colorfulness(pixels) > _MIN_COLORFULNESS * pixels.max((1, 2, 3))


def count_conversions(pixels: Float[np.ndarray, "N S S C"], channel_count: int) -> int:
    """Count the images whose color does not match a model's.

    Args:
      pixels: The images.
      channel_count: The model's number of channels.

    Returns:
      The number of color images for a gray model, or of gray images for a color model.
    """
    return int(np.sum(is_color(pixels) == (channel_count == 1)))
