"""Dispatch each file, by its signature, to a library that decodes its format at full depth."""

import io
import os
import re
from collections.abc import Callable, Mapping
from typing import IO

from PIL import Image

from debias_vae.data.decoding import dicom, high_bit_depth, pillow, tiff
from debias_vae.data.decoding.decoded_image import DecodedImage, FrameReader
from debias_vae.data.views import View
from debias_vae.errors import UserError

_SUFFIX_NAMES = "avif bmp gif heic heif j2k jfif jp2 jpe jpeg jpg pbm pgm png pnm ppm webp"
SINGLE_FRAME_SUFFIXES = tuple(f".{name}" for name in _SUFFIX_NAMES.split())
SUFFIXES = (*SINGLE_FRAME_SUFFIXES, ".dcm", ".dicom", ".tif", ".tiff")

HEADER_SIZE = 132  # bytes that identify any format
_JPEG_SIGNATURE = b"\xff\xd8\xff"
_DICOM_SIGNATURE = rb".{128}DICM"  # precedes TIFF, whose header a DICOM preamble may hold
_TIFF_SIGNATURE = rb"II[*+]\0|MM\0[*+]"
_STACK_SIGNATURE = re.compile(b"|".join([_DICOM_SIGNATURE, _TIFF_SIGNATURE]), re.DOTALL)
READERS: Mapping[bytes, Callable[[IO[bytes]], DecodedImage]] = {
    rb"\x89PNG": high_bit_depth.read_png,
    rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51": high_bit_depth.read_jpeg2000,
    rb"P[1-6f]\s": high_bit_depth.read_netpbm,
    rb"BM": pillow.build_reader("PIL.BmpImagePlugin.BmpImageFile"),
    rb"GIF8": pillow.build_reader("PIL.GifImagePlugin.GifImageFile"),
    rb"RIFF....WEBP": pillow.build_reader("PIL.WebPImagePlugin.WebPImageFile"),
    rb"....ftyp(....){0,6}avi[fs]": pillow.build_reader("PIL.AvifImagePlugin.AvifImageFile"),
    rb"....ftyp(he[ivm].|mif1|msf1)": pillow.build_reader(
        "pillow_heif.HeifImageFile", extra="heic"
    ),
}
_IMAGE_SIGNATURE = re.compile(
    b"|".join([_JPEG_SIGNATURE, _STACK_SIGNATURE.pattern, *READERS]), re.DOTALL
)


def has_image_suffix(name: str) -> bool:
    """Check a file name for an image suffix, ignoring case.

    Args:
      name: A file name or path.

    Returns:
      Whether `name` ends with one of `SUFFIXES`.
    """
    return name.lower().endswith(SUFFIXES)


def lacks_suffix(path: str) -> bool:
    """Check whether only a file's contents can tell if it is an image.

    Args:
      path: A file name or path.

    Returns:
      Whether the name has no suffix or a numeric one, as scanners name DICOM files. DICOMDIR, the
      index of such files, is excluded.
    """
    name = os.path.basename(path)
    return name.upper() != "DICOMDIR" and re.fullmatch(r"[^.]+|.*\.\d+", name) is not None


def has_image_signature(header: bytes) -> bool:
    """Check whether data starts as an image in a supported format does.

    Args:
      header: At least the first `HEADER_SIZE` bytes of a file.

    Returns:
      Whether they match a signature.
    """
    return _IMAGE_SIGNATURE.match(header) is not None


def has_stack_signature(header: bytes) -> bool:
    """Check whether data is in a format that can hold a stack of frames.

    Args:
      header: At least the first `HEADER_SIZE` bytes of a file.

    Returns:
      Whether it is TIFF or DICOM.
    """
    return _STACK_SIGNATURE.match(header) is not None


def _read_header(file: IO[bytes]) -> bytes:
    file.seek(0)
    header = file.read(HEADER_SIZE)
    file.seek(0)
    return header


def open_frames(file: IO[bytes], header_only: bool = False) -> FrameReader:
    """Open the frames of a TIFF or DICOM file.

    Args:
      file: A seekable file, which must stay open while frames are read.
      header_only: Whether the frames will only be counted.

    Returns:
      A reader of the frames.
    """
    is_dicom = re.match(_DICOM_SIGNATURE, _read_header(file), re.DOTALL)
    return dicom.open_dicom(file, header_only) if is_dicom else tiff.open_tiff(file)


def count_frames(file: IO[bytes]) -> int:
    """Count the rows that a file gives, without decoding it.

    Args:
      file: A seekable file.

    Returns:
      The number of frames of a TIFF or DICOM file, and 1 for any other, even an animation.
    """
    is_stack = has_stack_signature(_read_header(file))
    return open_frames(file, header_only=True).frame_count if is_stack else 1


def read_image(file: IO[bytes], view: View | None = None) -> DecodedImage:
    """Decode a file that holds one image, or the first frame of an animation.

    Args:
      file: A seekable file.
      view: The view that is needed, which lets a JPEG be decoded at a reduced size.

    Returns:
      The decoded frame.

    Raises:
      UserError: If the file is empty, is a stack, or has an unsupported format.
    """
    header = _read_header(file)
    if header.startswith(_JPEG_SIGNATURE):
        return pillow.read_jpeg(file, view)
    if has_stack_signature(header):
        frame_count, read_frame = open_frames(file)
        if frame_count > 1:
            raise UserError(
                f"The file is a stack of {frame_count} frames. Give it the suffix of its format, "
                ".tif or .dcm, so that each frame gets a row."
            )
        return read_frame(0)
    for signature, reader in READERS.items():
        if re.match(signature, header, re.DOTALL):
            return reader(file)
    raise UserError(
        "The file is not an image in a supported format." if header else "The file is empty."
    )


def from_image(image: Image.Image) -> DecodedImage | bytes:
    """Convert a PIL image without losing precision.

    Args:
      image: The image.

    Returns:
      Its current frame, or the bytes of its file if Pillow would truncate it to 8 bits on loading.
    """
    if image.format in ("PNG", "TIFF", "PPM", "JPEG2000") and not image.tell():
        pending_tiles, file = getattr(image, "tile", None), getattr(image, "fp", None)
        if pending_tiles and isinstance(file, io.IOBase):
            file.seek(0)
            data = file.read()
            if image.format != "TIFF":
                return data
            with io.BytesIO(data) as copy:  # as bytes, a stack would give every frame
                return tiff.open_tiff(copy).read_frame(0)
    return pillow.from_image(image)
