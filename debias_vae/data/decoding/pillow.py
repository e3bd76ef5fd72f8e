"""The 8-bit formats, through Pillow.

Its readers are called directly. `Image.open` would apply a global pixel limit that is lower than
ours, and try formats that need outside programs.
"""

import contextlib
import pkgutil
from collections.abc import Callable
from typing import IO

import numpy as np
from PIL import ExifTags, Image, JpegImagePlugin

from debias_vae.data import pixel_encoding
from debias_vae.data.decoding.decoded_image import DecodedImage, parse_orientation
from debias_vae.data.views import View
from debias_vae.errors import UserError


def read_orientation(image: Image.Image) -> int:
    """Read the orientation from EXIF or XMP metadata.

    Args:
      image: The image.

    Returns:
      The EXIF orientation, or 1 if the metadata is missing or corrupt.
    """
    with contextlib.suppress(Exception):
        return parse_orientation(image.getexif().get(ExifTags.Base.Orientation))
    return 1


def from_image(image: Image.Image) -> DecodedImage:
    """Convert the current frame of a PIL image.

    Args:
      image: The image, in any mode.

    Returns:
      Its samples and metadata.
    """
    pixel_encoding.check_size(image.height, image.width)
    if image.mode in ("I", "F", "CMYK") or image.mode.startswith("I;16"):
        values = np.asarray(image)
    else:
        mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
        mode += "A" if image.has_transparency_data else ""
        values = np.asarray(image if image.mode == mode else image.convert(mode))
    is_16_bit = image.mode == "I" and image.format == "PPM"
    return DecodedImage(
        np.atleast_3d(values),
        pixel_encoding.PixelEncoding(65535 * is_16_bit),
        read_orientation(image),  # after loading: Pillow applies and drops the tag of some formats
        image.info.get("icc_profile"),
        image.mode == "CMYK",
    )


def read_jpeg(file: IO[bytes], view: View | None) -> DecodedImage:
    """Decode a JPEG at the smallest scale that is sufficient for a view.

    Args:
      file: The open file.
      view: The view that is needed, or None for the full size.

    Returns:
      The image.
    """
    image = JpegImagePlugin.JpegImageFile(file)
    size = image.height, image.width
    pixel_encoding.check_size(*size)
    draft = view and image.draft(None, view.get_min_decode_size(size)[::-1])
    decoded = from_image(image)
    if not draft or (image.height, image.width) == size:
        return decoded
    return decoded._replace(size=size, extent=(draft[1][3], draft[1][2]))


def build_reader(class_name: str, extra: str = "") -> Callable[[IO[bytes]], DecodedImage]:
    """Build a reader from a Pillow plugin, which is imported on first use.

    Args:
      class_name: The qualified name of a subclass of `ImageFile`.
      extra: The package extra that installs the plugin.

    Returns:
      A function that decodes an open file.
    """

    def read_file(file: IO[bytes]) -> DecodedImage:
        try:
            open_image = pkgutil.resolve_name(class_name)
        except ImportError:
            raise UserError(f"This format needs the package's '{extra}' extra.") from None
        return from_image(open_image(file))

    return read_file
