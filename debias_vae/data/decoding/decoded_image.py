"""The record that every format's reader returns, and EXIF orientation."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Shaped

from debias_vae.data.pixel_encoding import DEFAULT_ENCODING, PixelEncoding
from debias_vae.data.views import Size

# EXIF orientation: whether to reverse the rows, and the columns. Those above 4 then transpose.
_REVERSALS = {2: (1, -1), 3: (-1, -1), 4: (-1, 1), 6: (-1, 1), 7: (-1, -1), 8: (1, -1)}


class DecodedImage(NamedTuple):
    """The samples of one image as its file stores them, with the metadata that interprets them."""

    values: Shaped[np.ndarray, "H W C"]  # gray or RGB, with optional alpha
    encoding: PixelEncoding = DEFAULT_ENCODING
    orientation: int = 1
    profile: bytes | None = None  # ICC
    cmyk: bool = False  # the channels are 8-bit CMYK
    size: Size | None = None  # of the stored frame, if `values` is downscaled
    extent: tuple[float, float] | None = None  # the part of `values` that the frame then covers

    @property
    def nbytes(self) -> int:
        """The size of the samples in bytes."""
        return self.values.nbytes


class FrameReader(NamedTuple):
    """Random access to the frames of an open file."""

    frame_count: int
    read_frame: Callable[[int], DecodedImage]


def parse_orientation(tag: object) -> int:
    """Parse an EXIF orientation tag.

    Args:
      tag: The tag's value, of any type.

    Returns:
      The orientation from 1 to 8, or 1 if `tag` is invalid.
    """
    return int(tag) if isinstance(tag, int) and 1 <= tag <= 8 else 1


def apply_exif_orientation(
    values: Shaped[np.ndarray, "H W C"], orientation: int
) -> Shaped[np.ndarray, "h w C"]:
    """Flip and transpose an image as a viewer does.

    Args:
      values: The samples as stored.
      orientation: The EXIF orientation.

    Returns:
      A view of the upright samples.
    """
    row_step, column_step = _REVERSALS.get(orientation, (1, 1))
    return values[::row_step, ::column_step].swapaxes(0, 1 if orientation > 4 else 0)


def get_upright_size(decoded: DecodedImage) -> Size:
    """Get the size of an image as a viewer shows it.

    Args:
      decoded: The image.

    Returns:
      The full-resolution height and width after EXIF orientation.
    """
    height, width = decoded.size or decoded.values.shape[:2]
    return (width, height) if decoded.orientation > 4 else (height, width)
