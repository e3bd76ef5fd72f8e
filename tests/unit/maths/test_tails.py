import jax
import numpy as np
from numpy.testing import assert_allclose

from debias_vae.maths import tails


def test_surprise_of_an_exponential_variable_is_its_standardized_value():
    normalizer = tails.fit_normalizer(100 * np.random.default_rng(0).exponential(size=50_000))
    assert_allclose(tails.surprise(normalizer, np.array([100.0, 300, 2000])), [1, 3, 20], rtol=0.05)


def test_softplus_normalizer_suppresses_ordinary_scores_and_is_linear_beyond_the_onset():
    scores = np.tile([5.0, 9.0], 50)  # their mean is 7, and their standard deviation 2
    normalizer, z = tails.fit_softplus_normalizer(scores, 1.9, 1.5, 0.1), np.linspace(-4, 30, 200)
    expected = 1.9 * np.logaddexp(0, 2 * (z - 1.5)) / 2
    assert_allclose(tails.surprise(normalizer, 7 + 2 * z), expected, atol=0.02)


def test_surprise_is_the_same_under_jit():
    normalizer = tails.fit_normalizer(np.random.default_rng(0).normal(size=500))
    scores = np.array([-3.0, 0.3, 9.0], "f4")
    assert_allclose(
        jax.jit(tails.surprise)(normalizer, scores), tails.surprise(normalizer, scores), rtol=1e-5
    )
