"""Resizing, transparency, intensity ranges and size limits."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from PIL import Image

from debias_vae.data import resizing
from tests.support.image_files import GRAY, encode_dicom, encode_image, encode_tiff
from tests.support.images import read_images


@given(st.integers(1, 90), st.integers(1, 90), st.sampled_from([1, 3]))
def test_resizing_is_pillows_antialiased_bilinear_in_float(height, width, channels):
    values = np.random.default_rng(0).random((2, height, width, channels), "f4")
    expected = Image.fromarray(values[1, ..., -1]).resize((32, 32), Image.Resampling.BILINEAR)
    assert_allclose(resizing.resize_images(values, (32, 32))[1, ..., -1], expected, atol=1e-6)


def test_transparency_is_white():
    assert_allclose(read_images(Image.new("RGBA", (5, 5), (0, 0, 0, 51))).pixels, 0.8, atol=1e-6)


def test_sizes_from_one_pixel_to_a_hundred_megapixels(tmp_path):
    limit, sizes = Image.MAX_IMAGE_PIXELS, [(1, 1), (3000, 1), (10_000, 10_000)]
    for index, size in enumerate(sizes):
        Image.new("L", size, 51).save(tmp_path / f"{index}.png", compress_level=1)
    Image.new("RGB", (1, 70), (51, 51, 51)).save(tmp_path / "3.png")
    assert_allclose(read_images(tmp_path).pixels, 0.2, atol=1e-6)
    assert limit == Image.MAX_IMAGE_PIXELS


def test_side_above_the_limit_is_an_error():
    assert "a side" in read_images(encode_image(Image.new("1", (1, 4_000_000)), "PNG")).errors[0]


def test_measured_data_needs_an_intensity_range():
    units = np.round(2000 * GRAY - 1000)
    scan = encode_dicom((units + 1024).astype("u2"), RescaleSlope=1, RescaleIntercept=-1024)
    for data in (encode_tiff(units.astype("i2")), encode_tiff(units.astype("f4")), scan):
        (error,) = read_images(data).errors
        assert "--config.intensity_range" in error
        assert f"{units.min():g}..{units.max():g}" in error
    for data in (encode_tiff(units.astype("i2")), scan, units):
        assert_allclose(
            read_images(data, intensity_range=(-1000, 1000)).pixels[0, ..., 0], GRAY, atol=1e-3
        )
        narrow = read_images(data, intensity_range=(0, 100)).pixels[0, ..., 0]
        assert_allclose(narrow, (units / 100).clip(0, 1), atol=1e-5)


def make_drawing(color, size=32):
    values = np.zeros((size, size, 4), np.uint8)
    values[size // 4 : size // 2] = (*color, 255)
    return values


@pytest.mark.parametrize("size", [32, 512])
@pytest.mark.parametrize(("mode", "kind"), [("RGBA", "PNG"), ("LA", "PNG"), ("RGBA", "GIF")])
def test_a_white_drawing_is_composited_on_black(size, mode, kind):
    drawing = make_drawing((255, 255, 255), size)
    actual = read_images(encode_image(Image.fromarray(drawing).convert(mode), kind)).pixels
    assert_allclose(actual[..., :1], read_images(drawing[..., 3]).pixels, atol=1e-6)


def test_only_images_that_white_would_hide_are_composited_on_black():
    white, light_gray = make_drawing((255, 255, 255)), make_drawing((230, 230, 230))
    with_dot = white.copy()
    with_dot[9, 9, :3] = 0
    stack = np.stack([white, light_gray, with_dot, 0 * white, np.full_like(white, 255)])
    assert_allclose(read_images(stack).pixels[:, 0, 0, 0], [0, 1, 1, 1, 1])
