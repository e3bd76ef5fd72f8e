"""Tests of `debias` on external VAEs, against NumPy and SciPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import debias_vae
from debias_vae import UserError

RNG = np.random.default_rng(0)
X = (RNG.choice([51, 102, 204], (300, 2, 3, 1)) / 255).astype("f4")
CATEGORICAL_LOGITS = RNG.normal(size=(2, 3, 1, 256)).astype("f4")
LOGIT = CATEGORICAL_LOGITS[..., 0]


def encode_to_prior(x):
    """Return the prior, which makes the bound exact for a decoder that ignores the latent code."""
    return jnp.zeros((len(x), 2)), jnp.ones((len(x), 2))


def decode_to_constant(z):
    return jnp.tile(LOGIT, (len(z), 1, 1, 1))


def continuous_bernoulli_log_prob(logit, x):
    return logit * x + np.log(logit / np.expm1(logit))


def maximize_continuous_bernoulli(x):
    return -optimize.minimize_scalar(
        lambda logit: -continuous_bernoulli_log_prob(logit, x), (-9, 10)
    ).fun


def run_algorithm_1(log_probs):
    corrections = np.zeros(X.shape)
    for value in np.unique(X):
        pairs = zip(np.exp(log_probs), value == X, strict=True)
        corrections[value == X] = np.log(
            np.mean([p[mask].mean() for p, mask in pairs if mask.any()])
        )
    return corrections


MEAN, LEVELS = special.expit(LOGIT), np.rint(255 * X).astype(int)[..., None]
ORACLES = {
    "bernoulli": (
        X * np.log(MEAN) + (1 - X) * np.log1p(-MEAN),
        lambda _: -special.entr(X) - special.entr(1 - X),
    ),
    "continuous_bernoulli": (
        continuous_bernoulli_log_prob(LOGIT, X),
        lambda _: np.vectorize(maximize_continuous_bernoulli)(X.astype(float)),
    ),
    "truncated_gaussian": (
        stats.truncnorm.logpdf(X, -MEAN / 0.2, (1 - MEAN) / 0.2, MEAN, 0.2),
        run_algorithm_1,
    ),
    "categorical": (
        np.take_along_axis(special.log_softmax(CATEGORICAL_LOGITS, -1)[None], LEVELS, -1)[..., 0],
        run_algorithm_1,
    ),
    lambda logit, x: jax.scipy.stats.laplace.logpdf(x, jax.nn.sigmoid(logit).reshape(x.shape)): (
        stats.laplace.logpdf(X, MEAN),
        run_algorithm_1,
    ),
}


@pytest.mark.parametrize("visible", ORACLES)
def test_correction_of_each_distribution_matches_its_definition(visible):
    outputs = CATEGORICAL_LOGITS if visible == "categorical" else LOGIT
    log_probs, compute_correction = ORACLES[visible]

    def decode(z):
        return jnp.tile(outputs.ravel(), (len(z), 1))

    actual = debias_vae.debias(encode_to_prior, decode, visible, training=X, num_samples=3)(X)
    expected = [
        values.sum((1, 2, 3)) for values in (log_probs, log_probs - compute_correction(log_probs))
    ]
    assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)


def test_gradient_matches_closed_form():
    score = debias_vae.debias(encode_to_prior, decode_to_constant, "bernoulli", num_samples=2)
    actual = jax.grad(lambda x: score(x).bias_corrected.sum())(X[:2])
    assert_allclose(actual, LOGIT - special.logit(X[:2]), atol=1e-4)


def test_invalid_arguments_raise():
    with pytest.raises(UserError, match=r"\[N, H, W, C\]"):
        debias_vae.debias(encode_to_prior, decode_to_constant, "bernoulli")(X[..., 0])
    with pytest.raises(UserError, match=r"visible=truncated_gaussian .* training=None"):
        debias_vae.debias(encode_to_prior, decode_to_constant, "truncated_gaussian")
    with pytest.raises(UserError, match=r"decode\(z\) must have the shape \[256, 2, 3, 1, 256\]"):
        debias_vae.debias(encode_to_prior, decode_to_constant, "categorical", training=X)


def encode_to_log_variance(x):
    return jnp.zeros((len(x), 2)), jnp.tile(jnp.array([-3.0, 0.5]), (len(x), 1))


def differentiate(score):
    return jax.grad(lambda x: score(x).bias_corrected.sum())


@pytest.mark.parametrize(
    ("images", "expected"),
    [(2 * X - 1, r"\[-0.6, 0.6\]"), (255 * X, r"\[51, 204\]"), (X * np.nan, r"\[nan, nan\]")],
)
def test_images_outside_the_unit_range_raise(images, expected):
    score = debias_vae.debias(encode_to_prior, decode_to_constant, "continuous_bernoulli")
    for function in (score, differentiate(score)):
        with pytest.raises(UserError, match=f"^images has the range {expected}"):
            function(images)
    for visible in ("truncated_gaussian", "bernoulli"):
        with pytest.raises(UserError, match=f"^training has the range {expected}"):
            debias_vae.debias(encode_to_prior, decode_to_constant, visible, training=images)


def test_log_variance_encoder_raises():
    expected = r"^encode's second result has the range \[-3, 0.5\].*log-variance"
    score = debias_vae.debias(encode_to_log_variance, decode_to_constant, "bernoulli")
    for function in (score, differentiate(score)):
        with pytest.raises(UserError, match=expected):
            function(X[:2])
    assert np.isnan(jax.jit(score)(X[:2])).all()
    with pytest.raises(UserError, match=expected):
        debias_vae.debias(
            encode_to_log_variance, decode_to_constant, "truncated_gaussian", training=X
        )


@pytest.mark.parametrize("visible", ["continuous_bernoulli", "truncated_gaussian"])
def test_traced_calls_match_eager_calls_and_invalid_images_score_nan(visible):
    score = debias_vae.debias(encode_to_prior, decode_to_constant, visible, training=X)
    images = np.stack([X[0], np.full_like(X[0], 1 + 1e-6), 255 * X[0]])
    expected = np.array(score(images[:2]))
    for traced in (jax.jit(score), lambda x: jax.vmap(score)(x[None])):
        actual = np.reshape(traced(images), (2, 3))
        assert_allclose(actual[:, :2], expected, rtol=1e-5)
        assert np.isnan(actual[:, 2]).all()
    assert_allclose(jax.jit(differentiate(score))(X[:2]), differentiate(score)(X[:2]), atol=1e-5)


def test_gradient_with_respect_to_model_parameters():
    def compute_log_likelihood(shift):
        def encode(x):
            return jnp.zeros((len(x), 2)), jnp.ones((len(x), 2)) + 0 * shift

        score = debias_vae.debias(
            encode, lambda z: decode_to_constant(z) + shift, "bernoulli", training=X
        )
        return score(X[:2]).log_likelihood.sum()

    actual = jax.jit(jax.grad(compute_log_likelihood))(0.0)
    assert actual == pytest.approx((X[:2] - MEAN).sum(), abs=1e-4)
