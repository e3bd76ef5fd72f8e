"""PNG, JPEG 2000 and Netpbm, whose color samples Pillow would truncate to 8 bits."""

import re
import struct
import zlib
from collections.abc import Iterator
from typing import IO

import numpy as np
from PIL import Image

from debias_vae.data import pixel_encoding
from debias_vae.data.decoding import pillow
from debias_vae.data.decoding.decoded_image import DecodedImage

_MAX_PROFILE_BYTES = 1 << 24
_FIELD = rb"(?:\s|#[^\r\n]*[\r\n])+(\d+)"
_NETPBM_HEADER = re.compile(rb"P([56])" + 3 * _FIELD + rb"\s")
# A JP2 color specification box with the enumerated color space 12, or with a CMYK ICC profile.
_CMYK_BOX = re.compile(rb"(.{4})colr(?:\x01..\0\0\0\x0c|[\x02\x03]..(?=.{16}CMYK))", re.DOTALL)
_read_8_bit_netpbm = pillow.build_reader("PIL.PpmImagePlugin.PpmImageFile")


def _iterate_png_chunks(png: bytes) -> Iterator[tuple[bytes, memoryview]]:
    start = 8
    while start + 8 <= len(png):
        length, name = struct.unpack_from(">I4s", png, start)
        yield name, memoryview(png)[start + 8 : start + 8 + length]
        start += 12 + length


def read_png(file: IO[bytes]) -> DecodedImage:
    """Decode a PNG of any color type and bit depth.

    Args:
      file: The open file.

    Returns:
      The image, with its EXIF orientation and ICC profile.
    """
    import imagecodecs

    data = file.read()
    pixel_encoding.check_size(*struct.unpack_from(">II", data, 16)[::-1])
    decoded = DecodedImage(np.atleast_3d(imagecodecs.png_decode(data)))
    for name, body in _iterate_png_chunks(data):
        if name == b"eXIf":
            exif_image = Image.Image()
            exif_image.info["exif"] = bytes(body)
            decoded = decoded._replace(orientation=pillow.read_orientation(exif_image))
        elif name == b"iCCP":
            compressed = bytes(body).partition(b"\0")[2][1:]
            try:
                profile = zlib.decompressobj().decompress(compressed, _MAX_PROFILE_BYTES)
            except zlib.error:
                continue
            decoded = decoded._replace(profile=profile)
    return decoded


def read_jpeg2000(file: IO[bytes]) -> DecodedImage:
    """Decode a JP2 file or a raw JPEG 2000 codestream.

    Args:
      file: The open file.

    Returns:
      The image, with the white level of the bit depth in its SIZ segment.
    """
    import imagecodecs

    data = file.read()
    start = data.index(b"\xff\x4f\xff\x51") + 8
    right, bottom, left, top, depth = struct.unpack_from(">4I18xB", data, start)
    pixel_encoding.check_size(bottom - top, right - left)
    values = np.atleast_3d(imagecodecs.jpeg2k_decode(data, planar=False))
    white = 2 ** (depth % 128 + 1) - 1
    if values.shape[2] < 4 or not (box := _CMYK_BOX.search(data, 0, start)):
        return DecodedImage(values, pixel_encoding.PixelEncoding(white))
    profile = data[box.end() : box.start() + int.from_bytes(box[1])] or None
    cmyk = np.round(values[..., :4] * np.float32(255 / white)).astype(np.uint8)
    return DecodedImage(cmyk, profile=profile, cmyk=True)


def read_netpbm(file: IO[bytes]) -> DecodedImage:
    """Decode a Netpbm file. Binary 16-bit samples are read directly, and others by Pillow.

    Args:
      file: The open file.

    Returns:
      The image.
    """
    data = file.read()
    header = _NETPBM_HEADER.match(data)
    if not header or int(header[4]) <= 255:
        file.seek(0)
        return _read_8_bit_netpbm(file)
    variant, width, height, white = map(int, header.groups())
    pixel_encoding.check_size(height, width)
    values = np.frombuffer(data, ">u2", height * width * (3 if variant == 6 else 1), header.end())
    return DecodedImage(values.reshape(height, width, -1), pixel_encoding.PixelEncoding(white))
