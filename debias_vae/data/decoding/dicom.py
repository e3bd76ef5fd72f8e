"""DICOM, through pydicom. Needs the `dicom` extra."""

import functools
import os
from typing import IO, TYPE_CHECKING

import numpy as np

from debias_vae.data import pixel_encoding
from debias_vae.data.decoding.decoded_image import DecodedImage, FrameReader
from debias_vae.errors import UserError

if TYPE_CHECKING:
    from pydicom import Dataset


def _read_dataset(file: IO[bytes], header_only: bool) -> tuple["Dataset", int]:
    """Return the file's data elements and its number of frames."""
    try:
        import pydicom
    except ImportError:
        raise UserError("DICOM needs the package's 'dicom' extra.") from None

    dataset = pydicom.dcmread(file, stop_before_pixels=header_only)  # type: ignore[arg-type]
    if "Rows" not in dataset:
        raise UserError("The DICOM file holds no image.")
    pixel_encoding.check_size(dataset.Rows, dataset.Columns)
    frame_count = int(dataset.get("NumberOfFrames") or 1)
    if not 0 < frame_count <= file.seek(0, os.SEEK_END):
        raise UserError(f"The DICOM file cannot hold its NumberOfFrames, {frame_count:,}.")
    return dataset, frame_count


def _decode_samples(dataset: "Dataset", index: int) -> np.ndarray:
    import pydicom

    from debias_vae.data.decoding import dicom_codecs

    syntax = dataset.file_meta.get("TransferSyntaxUID")
    is_lossy_jpeg = syntax in (pydicom.uid.JPEGBaseline8Bit, pydicom.uid.JPEGExtended12Bit)
    if not dicom_codecs.is_available(syntax) or (is_lossy_jpeg and dataset.BitsStored == 8):
        return pydicom.pixels.pixel_array(dataset, index=index)
    options = pydicom.pixels.as_pixel_options(dataset)
    return dicom_codecs.build_decoder(syntax).as_array(dataset, index=index, **options)[0]


def _find_modality_lut(dataset: "Dataset", index: int) -> "Dataset":
    """Return the item with a frame's rescaling, which Enhanced images keep in functional groups."""
    per_frame = dataset.get("PerFrameFunctionalGroupsSequence") or ()
    groups = [per_frame[index]] if index < len(per_frame) else []
    for group in (*groups, *(dataset.get("SharedFunctionalGroupsSequence") or ())):
        if transformations := group.get("PixelValueTransformationSequence"):
            return transformations[0]
    return dataset


def _read_frame(dataset: "Dataset", index: int) -> DecodedImage:
    import pydicom

    values, photometric = _decode_samples(dataset, index), dataset.PhotometricInterpretation
    if photometric == "PALETTE COLOR":
        return DecodedImage(pydicom.pixels.apply_color_lut(values, dataset))
    values = pydicom.pixels.apply_modality_lut(values, _find_modality_lut(dataset, index))
    white = 2 ** dataset.get("BitsStored", 1) - 1
    encoding = pixel_encoding.PixelEncoding(white, inverted=photometric == "MONOCHROME1")
    return DecodedImage(np.atleast_3d(values), encoding)


def open_dicom(file: IO[bytes], header_only: bool = False) -> FrameReader:
    """Open the frames of a DICOM file.

    Args:
      file: The open file.
      header_only: Whether to skip the pixel data, so that the frames can only be counted.

    Returns:
      A reader of the frames in the modality's units, such as Hounsfield units.

    Raises:
      UserError: If pydicom is missing or the file has no image.
    """
    dataset, frame_count = _read_dataset(file, header_only)
    return FrameReader(frame_count, functools.partial(_read_frame, dataset))
