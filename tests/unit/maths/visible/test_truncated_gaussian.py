import jax
import numpy as np
from numpy.testing import assert_allclose
from scipy import special, stats
from tensorflow_probability.substrates import jax as tfp

from debias_vae.maths.visible import (
    truncated_gaussian,
)
from tests.unit.maths.visible.grids import LOGITS, PIXEL_VALUES


def test_log_prob_and_mean_match_scipy_and_tfp():
    logit, x = np.meshgrid(LOGITS, PIXEL_VALUES)
    location, actual = special.expit(logit), jax.jit(truncated_gaussian.log_prob)(logit, x)
    limits = [(limit - location.astype(float)) / 0.2 for limit in (-1e-9, 1 + 1e-9)]
    reference = stats.truncnorm(*limits, location.astype(float), 0.2)
    assert_allclose(actual, reference.logpdf(x.astype(float)), atol=1e-5)
    assert_allclose(jax.jit(truncated_gaussian.mean)(logit), reference.mean(), atol=1e-5)
    with jax.numpy_rank_promotion("allow"):
        expected = jax.jit(tfp.distributions.TruncatedNormal(location, 0.2, 0.0, 1.0).log_prob)(x)
    assert_allclose(actual, expected, atol=1e-5)
