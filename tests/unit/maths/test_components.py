import hypothesis
import numpy as np
import pytest
from hypothesis.extra import numpy as hnp
from scipy import ndimage

from debias_vae.maths import components


def assert_labels_match_scipy(mask):
    runs = components.find_runs(mask)
    actual = np.zeros(mask.shape, int)
    for row, start, stop, label in zip(*runs, components.label_runs(runs), strict=True):
        actual[row, start:stop] = label + 1
    np.testing.assert_array_equal(actual, ndimage.label(mask, np.ones((3, 3)))[0])


@hypothesis.given(hnp.arrays(bool, hnp.array_shapes(min_dims=2, max_dims=2, max_side=8)))
def test_labels_of_small_masks(mask):
    assert_labels_match_scipy(mask)


@pytest.mark.parametrize("density", [0, 0.2, 0.4, 0.6, 1])
def test_labels_of_noise(density):
    assert_labels_match_scipy(np.random.default_rng(0).random((90, 120)) < density)
