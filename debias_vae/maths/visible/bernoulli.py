"""The Bernoulli distribution with soft targets, and its closed-form correction (Appendix B)."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from debias_vae.maths import shapes


def log_prob(logit: Float[Array, "*pixels"], x: Float[Array, "*pixels"]) -> Float[Array, "*pixels"]:
    """Compute `x log x̂ + (1 - x) log(1 - x̂)`.

    Args:
      logit: logit(x̂).
      x: the pixel values, in [0, 1].

    Returns:
      The log-probability of each pixel value.

    Raises:
      UserError: if the shapes do not match, or `x` is an integer array.
    """
    import distrax

    shapes.require_matching_outputs(jnp.shape(logit), x)
    return jnp.asarray(distrax.Bernoulli(logits=logit).log_prob(x))


def mean(logit: Float[Array, "*pixels"]) -> Float[Array, "*pixels"]:
    """Compute the decoded pixel values.

    Args:
      logit: logit(x̂).

    Returns:
      The mean x̂.
    """
    return jax.nn.sigmoid(logit)


def correction(x: Float[Array, "*pixels"]) -> Float[Array, "*pixels"]:
    """Compute `log_prob` at the perfect reconstruction x̂ = x.

    Args:
      x: the pixel values, in [0, 1].

    Returns:
      The negative binary entropy of each value. At 0 and 1, it and its gradient are 0.

    Raises:
      UserError: if `x` is an integer array.
    """
    shapes.require_float_dtype("x", x)
    is_interior = (x > 0) & (x < 1)
    safe_x = jnp.where(is_interior, x, 0.5)
    return jnp.where(is_interior, safe_x * jnp.log(safe_x) + (1 - safe_x) * jnp.log1p(-safe_x), 0.0)
