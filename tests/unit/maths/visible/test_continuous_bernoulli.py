import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize
from tensorflow_probability.substrates import jax as tfp

from debias_vae.maths.visible import (
    continuous_bernoulli,
)
from tests.unit.maths.visible.grids import LOGITS, PIXEL_VALUES


def compute_moment(logit, order):
    """Return an unnormalized moment by quadrature."""
    return integrate.quad(
        lambda t: t**order * np.exp(float(logit) * t), 0, 1, epsabs=0, epsrel=1e-11
    )[0]


def compute_exact_log_prob(logit, x):
    return float(logit) * float(x) - np.log(compute_moment(logit, 0))


@pytest.mark.parametrize("logit", LOGITS)
def test_log_prob_mean_and_variance_match_quadrature(logit):
    expected = [compute_exact_log_prob(logit, x) for x in PIXEL_VALUES]
    actual = continuous_bernoulli.log_prob(jnp.asarray(logit), PIXEL_VALUES)
    assert_allclose(actual, expected, rtol=2e-6, atol=2e-6)
    mean, mean_square = (compute_moment(logit, k) / compute_moment(logit, 0) for k in (1, 2))
    assert continuous_bernoulli.mean(logit) == pytest.approx(mean, rel=3e-6)
    assert continuous_bernoulli.variance(logit) == pytest.approx(mean_square - mean**2, rel=2e-5)


def test_log_prob_matches_tfp():
    logit, x = np.meshgrid(LOGITS[1:-1], PIXEL_VALUES)
    with jax.numpy_rank_promotion("allow"):
        expected = jax.jit(
            lambda logit, x: tfp.distributions.ContinuousBernoulli(logits=logit).log_prob(x)
        )(logit, x)
    assert_allclose(jax.jit(continuous_bernoulli.log_prob)(logit, x), expected, atol=2e-5)


def test_logit_gradient_is_the_residual():
    actual = jax.jit(jax.vmap(jax.grad(continuous_bernoulli.log_prob), (0, None)))(LOGITS, 0.3)
    assert_allclose(actual, 0.3 - jax.jit(continuous_bernoulli.mean)(LOGITS), atol=2e-6)


@pytest.mark.parametrize("bound", [15.94, 36.0, 100.0])
def test_optimal_logit_matches_nelder_mead(bound):
    logits = jax.jit(jax.vmap(continuous_bernoulli.optimal_logit, (0, None)))(PIXEL_VALUES, bound)
    corrections = jax.jit(continuous_bernoulli.correction)(PIXEL_VALUES, bound)
    for x, logit, correction in zip(PIXEL_VALUES, logits, corrections, strict=True):
        optimum = optimize.minimize(
            lambda eta, x=x: -compute_exact_log_prob(np.clip(eta[0], -bound, bound), x),
            [1.0],
            method="Nelder-Mead",
            options={"xatol": 1e-6, "fatol": 1e-12},
        )
        assert logit == pytest.approx(np.clip(optimum.x[0], -bound, bound), rel=1e-4, abs=1e-4)
        assert correction == pytest.approx(-optimum.fun, abs=1e-5)


def test_correction_of_black_and_white_is_the_log_of_the_bound():
    actual = jax.jit(continuous_bernoulli.correction)(np.array([0.0, 1.0, 0.5]))
    assert_allclose(actual, [np.log(36), np.log(36), 0], atol=1e-6)
