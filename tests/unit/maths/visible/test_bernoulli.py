import jax.numpy as jnp
import numpy as np
from numpy.testing import assert_allclose
from scipy import special, stats

from debias_vae.maths.visible import (
    bernoulli,
)
from tests.unit.maths.visible.grids import PIXEL_VALUES


def test_log_prob_is_the_negative_cross_entropy():
    p = special.expit(0.7)
    expected = PIXEL_VALUES * np.log(p) + (1 - PIXEL_VALUES) * np.log(1 - p)
    assert_allclose(bernoulli.log_prob(jnp.full(12, 0.7), PIXEL_VALUES), expected, rtol=1e-5)


def test_correction_is_the_negative_entropy():
    expected = -stats.bernoulli(PIXEL_VALUES).entropy()
    assert_allclose(bernoulli.correction(PIXEL_VALUES), expected, atol=1e-6)
