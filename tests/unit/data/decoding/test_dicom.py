"""DICOM files."""

import io
import sys

import imagecodecs
import numpy as np
import pydicom
import pytest
from numpy.testing import assert_allclose
from pydicom import uid

from tests.support.image_files import GRAY, RGB, encode_dicom, quantize
from tests.support.images import read_images


def test_dicom_in_a_directory_and_without_its_extra(tmp_path, monkeypatch):
    for name in ("a.DCM", "IM0001", "1.2.840.7"):
        (tmp_path / name).write_bytes(encode_dicom(quantize(GRAY, 12)))
    (tmp_path / "notes1").write_text("no image")
    assert read_images(tmp_path).errors.tolist() == [""] * 3
    monkeypatch.setitem(sys.modules, "pydicom", None)
    assert "'dicom' extra" in read_images(tmp_path).errors[0]


def make_functional_group(intercept):
    transformation, group = pydicom.Dataset(), pydicom.Dataset()
    transformation.update({"RescaleSlope": 1, "RescaleIntercept": intercept})
    group.PixelValueTransformationSequence = [transformation]
    return group


@pytest.mark.parametrize(
    ("sequence", "intercepts"),
    [
        ("SharedFunctionalGroupsSequence", [-1024]),
        ("PerFrameFunctionalGroupsSequence", [-1024, -1500]),
    ],
)
def test_enhanced_frames_are_rescaled_by_their_functional_groups(sequence, intercepts):
    hounsfield = np.round(2000 * GRAY - 1000)
    stored = np.stack([hounsfield - intercept for intercept in (intercepts * 2)[:2]])
    data = encode_dicom(
        stored.astype("u2"), **{sequence: [*map(make_functional_group, intercepts)]}
    )
    actual = read_images(data, intensity_range=(-1000, 1000))
    assert_allclose(actual.pixels[..., 0], [GRAY, GRAY], atol=1e-3)


def encode_lossless_jpeg(values, bits):
    return imagecodecs.jpeg8_encode(values, lossless=True, bitspersample=bits)


def encode_compressed(frames, photometric, bits, syntax, encode):
    dataset = pydicom.dcmread(io.BytesIO(encode_dicom(frames, photometric, bits)))
    dataset.PixelData = pydicom.encaps.encapsulate([encode(frame, bits) for frame in frames])
    dataset["PixelData"].VR, dataset.file_meta.TransferSyntaxUID = "OB", syntax
    dataset.save_as(file := io.BytesIO(), implicit_vr=False, force_encoding=False)
    return file.getvalue()


LOSSLESS_ENCODERS = {
    uid.JPEGLossless: encode_lossless_jpeg,
    uid.JPEGLosslessSV1: encode_lossless_jpeg,
    uid.JPEGLSLossless: lambda values, _: imagecodecs.jpegls_encode(values),
    uid.JPEG2000Lossless: lambda values, bits: imagecodecs.jpeg2k_encode(
        values, codecformat="j2k", bitspersample=bits, reversible=True, mct=False
    ),
}


@pytest.mark.parametrize("syntax", LOSSLESS_ENCODERS, ids=lambda syntax: syntax.keyword)
@pytest.mark.parametrize(("image", "bits"), [(GRAY, 12), (GRAY, 16), (RGB, 8)])
def test_lossless_compression_gives_the_uncompressed_pixels(syntax, image, bits):
    frames = quantize(np.stack([image, 1 - image]), bits)
    photometric = "RGB" if image is RGB else "MONOCHROME2"
    actual = read_images(
        encode_compressed(frames, photometric, bits, syntax, LOSSLESS_ENCODERS[syntax])
    )
    assert actual.errors.tolist() == ["", ""]
    assert_allclose(actual.pixels.squeeze() * (2**bits - 1), frames, atol=0.02)


def test_signed_lossless_jpeg():
    def encode(values, bits):
        return encode_lossless_jpeg(values.view("u2") % 2**bits, bits)

    frames = np.round(2000 * np.stack([GRAY, GRAY]) - 1000).astype("i2")
    data = encode_compressed(frames, "MONOCHROME2", 12, uid.JPEGLosslessSV1, encode)
    assert_allclose(
        read_images(data, intensity_range=(-1000, 1000)).pixels[0, ..., 0], GRAY, atol=1e-3
    )


def test_12_bit_jpeg():
    def encode(values, bits):
        return imagecodecs.jpeg8_encode(values, 98, bitspersample=bits)

    frames = quantize(np.stack([GRAY, GRAY]), 12)
    data = encode_compressed(frames, "MONOCHROME2", 12, uid.JPEGExtended12Bit, encode)
    assert_allclose(read_images(data).pixels[1, ..., 0], GRAY, atol=0.005)


def test_an_impossible_frame_count_is_one_error_row():
    (error,) = read_images(encode_dicom(quantize(GRAY, 12), NumberOfFrames=10**9)).errors
    assert "NumberOfFrames" in error
