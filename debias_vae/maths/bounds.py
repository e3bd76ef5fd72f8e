"""Lower bounds on log p(x), for any VAE with a diagonal Gaussian posterior and a N(0, I) prior."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from debias_vae.maths import shapes


class Posterior(NamedTuple):
    """The diagonal Gaussian q(z | x).

    Attributes:
      mean: the mean of each latent dimension.
      scale: the standard deviation of each latent dimension.
    """

    mean: Float[Array, "*images L"]
    scale: Float[Array, "*images L"]

    def sample(self, noise: Float[Array, "... L"]) -> Float[Array, "... L"]:
        """Sample latent codes by reparameterization.

        Args:
          noise: standard normal values, which may have extra leading axes.

        Returns:
          `mean + scale * noise`.

        Raises:
          UserError: if `mean` and `scale` differ in shape.
        """
        shape = jnp.shape(self.mean)
        shapes.require_shape(
            jnp.shape(self.scale) == shape, "scale", f"of mean, {list(shape)}", self.scale
        )
        mean, scale, noise = jnp.broadcast_arrays(self.mean, self.scale, noise)
        return mean + scale * noise


def kl_divergence(posterior: Posterior) -> Float[Array, "*images"]:
    """Compute KL(q(z | x) ‖ p(z)) in closed form.

    Args:
      posterior: q(z | x).

    Returns:
      The divergence for each image, in nats.
    """
    mean, scale = posterior
    return jnp.sum(0.5 * (mean**2 + scale**2 - 1) - jnp.log(scale), axis=-1)


def _evaluate_log_likelihood(
    log_likelihood: Callable[[Array], Array], z: Float[Array, "*codes L"]
) -> Float[Array, "*codes"]:
    """Return `log_likelihood(z)`, checked to have one value for each latent code."""
    values, shape = log_likelihood(z), z.shape[:-1]
    expected = f"{list(shape)}, summed over each image's pixels"
    shapes.require_shape(values.shape == shape, "log_likelihood(z)", expected, values)
    return values


def elbo(
    log_likelihood: Callable[[Float[Array, "*images L"]], Float[Array, "*images"]],
    posterior: Posterior,
    noise: Float[Array, "*images L"],
) -> Float[Array, "*images"]:
    """Estimate the evidence lower bound from one sample, with the analytic KL divergence.

    Args:
      log_likelihood: a function from latent codes to log p(x | z), summed over pixels.
      posterior: q(z | x).
      noise: standard normal values for `posterior.sample`.

    Returns:
      The bound for each image, in nats.

    Raises:
      UserError: if `log_likelihood` does not return one value for each latent code.
    """
    z = posterior.sample(noise)
    return _evaluate_log_likelihood(log_likelihood, z) - kl_divergence(posterior)


def sample_noise(key: PRNGKeyArray, index: Array | int, latents: int) -> Float[Array, " L"]:
    """Sample the noise of one importance sample.

    All images share this noise, so an image's bound depends only on the image and `key`.

    Args:
      key: the PRNG key.
      index: the index of the importance sample.
      latents: the number of latent dimensions.

    Returns:
      A standard normal vector.
    """
    return jax.random.normal(jax.random.fold_in(key, index), (latents,))


def sample_rows(
    key: PRNGKeyArray, posterior: Posterior, rows: Int[Array, " N"]
) -> Float[Array, "N L"]:
    """Sample one latent code for each image, independently of its batch.

    Args:
      key: the PRNG key.
      posterior: q(z | x).
      rows: each image's index in its dataset, which selects its noise.

    Returns:
      The latent codes.
    """
    latent_size = posterior.mean.shape[-1]
    return posterior.sample(jax.vmap(lambda index: sample_noise(key, index, latent_size))(rows))


def log_prior_ratio(posterior: Posterior, noise: Float[Array, "... L"]) -> Float[Array, "..."]:
    """Compute `log p(z) - log q(z | x)` at `z = posterior.sample(noise)`.

    Args:
      posterior: q(z | x).
      noise: standard normal values, which may have extra leading axes.

    Returns:
      The log density ratio of each latent code.
    """
    z = posterior.sample(noise)
    noise, scale = (jnp.broadcast_to(array, z.shape) for array in (noise, posterior.scale))
    return jnp.sum(0.5 * (noise**2 - z**2) + jnp.log(scale), axis=-1)


def importance_weighted_bound(
    key: PRNGKeyArray,
    log_likelihood: Callable[[Float[Array, "chunk *images L"]], Float[Array, "chunk *images"]],
    posterior: Posterior,
    num_samples: int | Array,
    chunk: int = 1,
) -> Float[Array, "*images"]:
    """Estimate the log p(x) of equation 1 as `log mean_k p(x | z_k) p(z_k) / q(z_k | x)`.

    Args:
      key: the PRNG key.
      log_likelihood: a function from latent codes to log p(x | z), summed over pixels.
      posterior: q(z | x).
      num_samples: the number of importance samples. A traced value rules out reverse-mode
        differentiation.
      chunk: the number of samples decoded at a time. Memory grows with `chunk` and not with
        `num_samples`, and the result does not depend on it.

    Returns:
      The bound for each image, in nats.

    Raises:
      UserError: if `log_likelihood` does not return one value for each latent code.
    """
    *batch_shape, latent_size = posterior.mean.shape
    chunk_shape = (chunk,) + (1,) * len(batch_shape)

    def add_chunk(chunk_index: Array, log_total: Array) -> Array:
        sample_indices = chunk_index * chunk + jnp.arange(chunk)
        noise = jax.vmap(lambda index: sample_noise(key, index, latent_size))(
            sample_indices
        ).reshape(*chunk_shape, -1)
        log_weights = _evaluate_log_likelihood(log_likelihood, posterior.sample(noise))
        log_weights += log_prior_ratio(posterior, noise)
        sample_mask = (sample_indices < num_samples).reshape(chunk_shape)
        return jnp.logaddexp(log_total, jax.nn.logsumexp(log_weights, axis=0, where=sample_mask))

    chunk_count = (num_samples + chunk - 1) // chunk
    log_total = jax.lax.fori_loop(0, chunk_count, add_chunk, jnp.full(batch_shape, -jnp.inf))
    return log_total - jnp.log(num_samples)
