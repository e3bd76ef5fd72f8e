"""The categorical distribution over 256 intensity levels (Appendix E)."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from debias_vae.maths import shapes

LEVELS = 256


def level(x: Float[Array, "*pixels"]) -> Int[Array, "*pixels"]:
    """Quantize pixel values to 256 levels.

    Args:
      x: the pixel values, in [0, 1].

    Returns:
      The index of the nearest level.
    """
    return jnp.round((LEVELS - 1) * x).astype(jnp.int32)


def log_prob(
    logits: Float[Array, "*pixels 256"], x: Float[Array, "*pixels"]
) -> Float[Array, "*pixels"]:
    """Compute the log-probability of quantized pixel values.

    Args:
      logits: the unnormalized log-probabilities of the levels.
      x: the pixel values, in [0, 1].

    Returns:
      The log-probability of the level nearest to each value.

    Raises:
      UserError: if the shapes do not match, or `x` is an integer array.
    """
    shapes.require_shape(logits.shape[-1:] == (LEVELS,), "logits", "[*pixels, 256]", logits)
    shapes.require_matching_outputs(logits.shape[:-1], x)
    levels = jnp.broadcast_to(level(x), logits.shape[:-1])[..., None]
    return jnp.take_along_axis(jax.nn.log_softmax(logits), levels, -1)[..., 0]


def mean(logits: Float[Array, "*pixels 256"]) -> Float[Array, "*pixels"]:
    """Compute the decoded pixel values.

    Args:
      logits: the unnormalized log-probabilities of the levels.

    Returns:
      The expected intensity, in [0, 1].
    """
    return jax.nn.softmax(logits) @ jnp.linspace(0.0, 1.0, LEVELS)
