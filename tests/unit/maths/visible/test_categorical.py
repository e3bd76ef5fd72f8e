import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

from debias_vae.maths.visible import (
    categorical,
)
from tests.unit.maths.visible.grids import PIXEL_VALUES


def test_log_prob_selects_the_nearest_level():
    logits = np.random.default_rng(0).normal(size=(12, 256)).astype("f4")
    expected = special.log_softmax(logits, 1)[
        np.arange(12), np.rint(255 * PIXEL_VALUES).astype(int)
    ]
    with jax.numpy_rank_promotion("allow"):
        assert_allclose(jax.jit(categorical.log_prob)(logits, PIXEL_VALUES), expected, rtol=1e-5)


def test_mean_of_uniform_logits():
    assert jax.jit(categorical.mean)(np.zeros(256)) == pytest.approx(0.5)
