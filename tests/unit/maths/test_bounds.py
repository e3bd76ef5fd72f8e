import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from debias_vae import UserError
from debias_vae.maths import bounds

X = np.array([[0.5, -1.0], [2.0, 0.0]], "f4")
LOG_EVIDENCE = stats.norm(0, np.sqrt(2)).logpdf(X).sum(1)  # of x = z + noise, both standard normal
PRIOR = bounds.Posterior(np.zeros((2, 2), "f4"), np.ones((2, 2), "f4"))


def log_likelihood(z):
    return jax.scipy.stats.norm.logpdf(jnp.broadcast_to(X, z.shape), z).sum(-1)


@pytest.mark.parametrize("num_samples", [1, 7])
def test_bound_is_exact_under_the_true_posterior(num_samples):
    posterior = bounds.Posterior(X / 2, jnp.full((2, 2), 0.5**0.5))
    actual = bounds.importance_weighted_bound(
        jax.random.key(0), log_likelihood, posterior, num_samples, chunk=3
    )
    assert_allclose(actual, LOG_EVIDENCE, rtol=1e-5)


def test_bound_converges_and_is_independent_of_chunk_size():
    small_chunks, large_chunks = (
        bounds.importance_weighted_bound(jax.random.key(0), log_likelihood, PRIOR, 9000, chunk)
        for chunk in (70, 999)
    )
    assert_allclose(small_chunks, large_chunks, rtol=1e-5)
    assert_allclose(small_chunks, LOG_EVIDENCE, atol=0.05)


def test_kl_divergence_matches_closed_form():
    posterior = bounds.Posterior(jnp.array([1.0, 0.0]), jnp.array([1.0, 2.0]))
    assert bounds.kl_divergence(posterior) == pytest.approx(0.5 + 1.5 - np.log(2))


def test_invalid_shapes_raise():
    with pytest.raises(UserError, match="summed over each image"):
        bounds.elbo(lambda z: z[:, :1], PRIOR, PRIOR.mean)
    with pytest.raises(UserError, match="scale must"):
        PRIOR._replace(scale=jnp.ones((2, 1))).sample(PRIOR.mean)
