import numpy as np
import pytest
from numpy.testing import assert_allclose

from debias_vae.maths import pooling


@pytest.mark.parametrize("size", [1, 4, 8])
def test_average_pool_returns_window_means(size):
    planes = np.random.default_rng(0).random((2, 3, 8, 8), "f4")
    expected = planes.reshape(2, 3, size, 8 // size, size, 8 // size).mean((3, 5))
    assert_allclose(pooling.average_pool(planes, size), expected, rtol=1e-5)
