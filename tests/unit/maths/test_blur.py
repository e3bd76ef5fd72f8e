import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage

from debias_vae.maths import blur


def build_scipy_matrix(size, sigma, mode):
    if mode != "renormalize":
        return ndimage.gaussian_filter1d(np.eye(size), sigma, axis=0, mode=mode)
    weights = ndimage.gaussian_filter1d(np.eye(size), sigma, axis=0, mode="constant", radius=size)
    return weights / weights.sum(1, keepdims=True)


CASES = [
    *(
        (mode, 9, sigma)
        for mode in ("nearest", "reflect", "renormalize")
        for sigma in (0.1, 1.0, 2.2)
    ),
    *((mode, size, 3.0 * size) for mode in ("nearest", "renormalize") for size in (1, 9)),
]


@pytest.mark.parametrize(("mode", "size", "sigma"), CASES)
@pytest.mark.parametrize("is_traced", [False, True])
def test_matrix_matches_scipy(mode, size, sigma, is_traced):
    build = (
        jax.jit(blur.build_blur_matrix, static_argnums=(0, 2))
        if is_traced
        else blur.build_blur_matrix
    )
    actual = build(size, sigma, mode)
    assert isinstance(actual, jax.Array if is_traced else np.ndarray)
    assert actual.dtype == np.float32
    assert_allclose(actual, build_scipy_matrix(size, sigma, mode), atol=1e-6)


def test_two_matrices_blur_a_rectangular_image():
    image = np.random.default_rng(0).random((12, 20))
    rows, columns = (blur.build_blur_matrix(size, 1.5, "reflect") for size in image.shape)
    assert_allclose(rows @ image @ columns.T, ndimage.gaussian_filter(image, 1.5), atol=1e-6)
