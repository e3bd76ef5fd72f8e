"""A Gaussian with a sigmoid location and a fixed scale, truncated to [0, 1] (Appendix E)."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from debias_vae.maths import shapes

SCALE = 0.2


def _normal_log_pdf(distance: Array) -> Array:
    return -0.5 * (distance / SCALE) ** 2 - math.log(SCALE * math.sqrt(2 * math.pi))


def _compute_normalizer(location: Array) -> Array:
    # The location is inside [0, 1], so both terms are positive and nothing cancels.
    erf_scale = SCALE * math.sqrt(2)
    return 0.5 * (jax.lax.erf(location / erf_scale) + jax.lax.erf((1 - location) / erf_scale))


def log_prob(logit: Float[Array, "*pixels"], x: Float[Array, "*pixels"]) -> Float[Array, "*pixels"]:
    """Compute the log-density of pixel values.

    Args:
      logit: the logit of the location.
      x: the pixel values, in [0, 1].

    Returns:
      The log-density of each pixel value.

    Raises:
      UserError: if the shapes do not match, or `x` is an integer array.
    """
    shapes.require_matching_outputs(jnp.shape(logit), x)
    location = jax.nn.sigmoid(logit)
    return _normal_log_pdf(x - location) - jnp.log(_compute_normalizer(location))


def mean(logit: Float[Array, "*pixels"]) -> Float[Array, "*pixels"]:
    """Compute the decoded pixel values.

    Args:
      logit: the logit of the location.

    Returns:
      The mean after truncation.
    """
    location = jax.nn.sigmoid(logit)
    pdf_difference = jnp.exp(_normal_log_pdf(location)) - jnp.exp(_normal_log_pdf(1 - location))
    return location + SCALE**2 * pdf_difference / _compute_normalizer(location)
