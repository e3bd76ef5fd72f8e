"""Convert intensities to 8-bit images for display."""

import io

import numpy as np
from jaxtyping import Float, UInt8
from PIL import Image


def to_uint8(pixels: Float[np.ndarray, "*pixels"]) -> UInt8[np.ndarray, "*pixels"]:
    """Quantize pixels to 8 bits.

    Args:
      pixels: Intensities in [0, 1].

    Returns:
      The nearest of 256 levels.
    """
    return np.round(255 * pixels).astype(np.uint8)


def to_image(pixels: Float[np.ndarray, "H W C"]) -> Image.Image:
    """Convert pixels to a PIL image.

    Args:
      pixels: Intensities in [0, 1], with one or three channels.

    Returns:
      An 8-bit gray or RGB image.
    """
    return Image.fromarray(to_uint8(pixels[..., 0] if pixels.shape[2] == 1 else pixels))


def encode_jpeg(image: Image.Image, max_bytes: int) -> bytes:
    """Encode an image as a JPEG within a size limit.

    Args:
      image: The image.
      max_bytes: The size limit.

    Returns:
      The JPEG of the highest quality that fits, or of the lowest quality if none fits.
    """
    for quality in (80, 60, 35, 15, 5):
        image.save(encoded := io.BytesIO(), "JPEG", quality=quality)
        if encoded.tell() <= max_bytes:
            break
    return encoded.getvalue()


def rescale_for_display(
    pixels: Float[np.ndarray, "H W C"], white: float | None = None
) -> np.ndarray:
    """Brighten data that uses under a quarter of its range, such as 12 bits stored in 16.

    Args:
      pixels: Intensities in [0, 1].
      white: The intensity to display as white, or None for the maximum of `pixels`.

    Returns:
      The rescaled pixels, or `pixels` if they are bright enough.
    """
    peak = float(pixels.max()) if white is None else white
    return (pixels / peak).clip(0, 1) if 0 < peak < 0.25 else pixels
