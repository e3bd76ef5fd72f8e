"""How stored samples map to intensities, and the limits on their size and range."""

from typing import NamedTuple

import numpy as np

from debias_vae.errors import UserError

MAX_PIXELS = 250_000_000
MAX_SIDE = 100_000  # resizing needs memory for each row, however narrow
_RANGE_TOLERANCE = 1e-3  # floats may miss [0, 1] by this much


class PixelEncoding(NamedTuple):
    """How a file's samples map to intensities, beyond what their dtype implies."""

    white: int = 0  # the white level, or 0 for that of the dtype
    inverted: bool = False  # zero is white
    premultiplied: bool = False  # by alpha


DEFAULT_ENCODING = PixelEncoding()


def check_size(height: int, width: int) -> None:
    """Validate the dimensions of an image before it is decoded.

    Args:
      height: The height in pixels.
      width: The width in pixels.

    Raises:
      UserError: If the image is empty, or exceeds `MAX_PIXELS` or `MAX_SIDE`.
    """
    if not 0 < height * width <= MAX_PIXELS or max(height, width) > MAX_SIDE:
        raise UserError(
            f"An image of {width}×{height} is outside the limits: 1 pixel, {MAX_SIDE:,} a side "
            f"and {MAX_PIXELS // 10**6} megapixels. Check the file, or scale it down."
        )


def _get_dtype_kind(values: np.ndarray) -> str:
    """Return `dtype.kind`, or "f" for extension floats such as bfloat16."""
    return "f" if "float" in values.dtype.name else values.dtype.kind


def get_white_level(values: np.ndarray, encoding: PixelEncoding = DEFAULT_ENCODING) -> int:
    """Get the sample value of white, from the encoding or the dtype and never from the data.

    Args:
      values: The samples.
      encoding: The file's pixel encoding.

    Returns:
      The white level.

    Raises:
      UserError: If the dtype is not bool, integer or float.
    """
    kind = _get_dtype_kind(values)
    if kind not in "biuf":
        raise UserError(f"Pixels must be bool, integers or floats, not {values.dtype}.")
    dtype_white = 1 if kind in "bf" else 65535 if kind == "u" and values.itemsize == 2 else 255
    return encoding.white or dtype_white


def _build_range_error(values: np.ndarray, white: int, low: float, high: float) -> UserError:
    remedy = ""
    if white == 1 and low >= -1 and high <= 1:
        remedy = "If they are in [-1, 1], use (x + 1) / 2. "
    elif white == 1 and low >= 0 and high <= 255:
        remedy = "If they are in 0..255, divide by 255. "
    elif white == 255 and low >= 0 and high <= 65535:
        remedy = "If they have 16 bits, use uint16. "
    return UserError(
        f"{values.dtype.name} pixels must lie in [0, {white}], but these span {low:g}..{high:g}. "
        f"{remedy}For measured data, train with --config.intensity_range=LOW,HIGH, such as "
        f"{low:g},{high:g}."
    )


def check_values(
    values: np.ndarray, encoding: PixelEncoding, intensity_range: tuple[float, ...]
) -> None:
    """Validate the range of an image's samples.

    Args:
      values: The samples.
      encoding: The file's pixel encoding.
      intensity_range: The values of black and white, or `()` for those of `encoding`.

    Raises:
      UserError: If a sample is not finite or, without `intensity_range`, is out of range.
    """
    white, kind = get_white_level(values, encoding), _get_dtype_kind(values)
    if kind == "b" or (kind == "u" and white == 256**values.itemsize - 1):
        return
    low, high = float(values.min()), float(values.max())
    if not np.isfinite([low, high]).all():
        raise UserError("The pixels contain NaN or infinity. Fill those in, or drop the images.")
    if not intensity_range and (low < -_RANGE_TOLERANCE or high > white + _RANGE_TOLERANCE):
        raise _build_range_error(values, white, low, high)
