import numpy as np
import pytest

from debias_vae.data import augmentation
from debias_vae.maths.regions import FULL_FRAME
from debias_vae.scorers import few_shot


def make_photo(seed, left=12):
    photo = np.random.default_rng(seed).uniform(0, 0.05, (32, 32, 3)).astype("f4")
    photo[10:22, left : left + 3] = photo[10:13, left : left + 9] = 1
    return photo


def test_rotate_image_agrees_with_numpy():
    photo = make_photo(0)
    np.testing.assert_allclose(augmentation.rotate_image(photo, 90), np.rot90(photo), atol=1e-5)


@pytest.mark.parametrize(("turns", "expected"), [((0, 0, 0, 0), False), ((0, 1, 2, 0), True)])
def test_detect_rotation(turns, expected):
    photos = [np.rot90(make_photo(seed), count) for seed, count in enumerate(turns)]
    assert few_shot.detect_rotation(photos, np.arange(4)) == expected


@pytest.mark.parametrize(("lefts", "is_full"), [((12,), True), ((12, 12), False), ((6, 14), True)])
def test_a_region_needs_several_photos_that_agree(lefts, is_full):
    images = np.stack([make_photo(seed, left) for seed, left in enumerate(lefts)])
    assert (few_shot.find_region(images, np.arange(len(lefts))) == FULL_FRAME) == is_full
