"""Array layouts and ranges."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from debias_vae import UserError
from tests.support.image_sources import COLOR, GRAY
from tests.support.images import read_images


def test_color_layouts_and_single_images():
    expected, channels_first = read_images(COLOR).pixels, np.moveaxis(COLOR, 3, 1)
    assert_allclose(read_images(channels_first).pixels, expected)
    assert_allclose(read_images(list(channels_first)).pixels, expected)
    assert_allclose(read_images(COLOR[0]).pixels, expected[:1])
    assert_allclose(read_images(GRAY[0]).pixels, read_images(GRAY).pixels[:1])
    assert_allclose(read_images(GRAY > 99).pixels, read_images((GRAY > 99) * 1.0).pixels)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (GRAY * 1.0, "divide by 255"),
        (GRAY / 127.5 - 1, r"\(x \+ 1\) / 2"),
        (np.where(GRAY == 7, np.nan, 0.5), "NaN"),
        (GRAY.astype(int) * 16, "uint16"),
        (GRAY * 1j, "complex"),
        (GRAY[:3], "several gray images or the channels of one"),
        (np.zeros((5, 3, 9, 3)), "ambiguous"),
        (np.zeros((5, 9, 9, 2)), "1, 3 or 4 channels"),
        (np.zeros((1000, 784)), "flattened"),
        (np.zeros(9), "Reshape"),
        (GRAY[:0], "no images"),
        ([(GRAY[0], GRAY[1])], "several images"),
        ([object()], "Give paths"),
        ("nowhere.npy", "does not exist"),
        (7, "not a int"),
    ],
)
def test_ambiguous_or_invalid_arrays_raise(values, message):
    with pytest.raises(UserError, match=message):
        read_images(values)


def test_noise_is_seeded():
    noise = read_images("noise", 64).pixels
    assert noise.shape == (1000, 64, 64, 1)
    assert noise.std() == pytest.approx(12**-0.5, abs=0.01)
    assert (noise == read_images("noise", 64).pixels).all()
