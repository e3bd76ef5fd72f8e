"""ICC color profiles."""

import imagecodecs
import numpy as np
import pytest
from PIL import Image

from tests.support.image_files import RGB, encode_image, make_smooth_image, quantize
from tests.support.images import read_images


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "WEBP"])
def test_a_color_profile_is_applied(kind):
    """Adobe RGB's published curve and matrix are the oracle."""
    linear = np.where(RGB > 0.04045, ((RGB + 0.055) / 1.055) ** 2.4, RGB / 12.92)
    to_adobe = np.array([[0.7151, 0.2849, 0], [0, 1, 0], [0, 0.0412, 0.9588]])
    stored = Image.fromarray(quantize((linear @ to_adobe.T) ** (1 / 2.1992), 8))
    data = encode_image(
        stored, kind, icc_profile=imagecodecs.cms_profile("adobergb"), lossless=True
    )
    assert np.abs(read_images(data).pixels[0] - RGB).mean() < 0.003
    assert np.abs(read_images(data, colour_profiles=False).pixels[0] - RGB).mean() > 0.015
    srgb = encode_image(
        make_smooth_image(32, 32), kind, icc_profile=imagecodecs.cms_profile("srgb"), lossless=True
    )
    assert (read_images(srgb).pixels == read_images(make_smooth_image(32, 32)).pixels).all()
