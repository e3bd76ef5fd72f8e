import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from numpy.testing import assert_allclose

from debias_vae import UserError
from debias_vae.maths.stretch import contrast_stretch


@pytest.mark.parametrize("stretch", [contrast_stretch, jax.jit(jax.vmap(contrast_stretch))])
def test_stretch_uses_nearest_rank_percentiles_over_all_channels(stretch):
    x = np.random.default_rng(0).random((2, 32, 32, 3), "f4")
    low, high = np.percentile(x, [5, 95], axis=(1, 2, 3), method="nearest", keepdims=True)
    assert_allclose(stretch(x), np.clip((x - low) / (high - low), 0, 1), atol=1e-6)


def test_stretch_of_sparse_and_constant_images():
    constant = np.full((8, 8, 1), 0.25, "f4")
    assert_allclose(contrast_stretch(constant), constant)
    sparse = constant.copy()
    sparse[0, 0] = 0.5
    assert_allclose(contrast_stretch(sparse), sparse == 0.5)


@given(hnp.arrays("f4", (6, 6, 1), elements=st.floats(0, 1, width=32)))
def test_stretch_is_bounded_and_monotonic(image):
    stretched = contrast_stretch(image).ravel()
    assert 0 <= stretched.min() <= stretched.max() <= 1
    assert (np.diff(stretched[np.argsort(image.ravel())]) >= 0).all()


def test_invalid_shape_and_dtype_raise():
    with pytest.raises(UserError, match=r"\[\.\.\., H, W, C\].*not \[8, 8, 8\]"):
        contrast_stretch(jnp.zeros((8, 8, 8)))
    with pytest.raises(UserError, match="Divide by 255"):
        contrast_stretch(np.zeros((8, 8, 1), np.uint8))
