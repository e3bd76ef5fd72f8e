"""Contrast stretching (section 3.2 of the paper)."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from debias_vae.maths import shapes

_MIN_RANGE = 1e-6  # above float32 rounding at 1, and below the step of a 16-bit image


def _select_by_rank(values: Float[Array, "... V"], rank: int) -> Float[Array, "..."]:
    """Return `sort(values)[..., rank]` by bisection on the bits, as XLA sorts slowly on a CPU."""
    bits = jax.lax.stop_gradient(values).astype(jnp.float32).view(jnp.int32)
    keys = (bits ^ (bits >> 31 | np.int32(-(2**31)))).view(jnp.uint32)  # ordered as the floats

    def decide_bit(index: Array, prefix: Array) -> Array:
        candidate = prefix | np.uint32(2**31) >> index.astype(jnp.uint32)
        return jnp.where((keys < candidate).sum(-1, keepdims=True) <= rank, candidate, prefix)

    key = jax.lax.fori_loop(0, 32, decide_bit, jnp.zeros_like(keys[..., :1]))
    return jnp.where(keys <= key, values, -jnp.inf).max(-1)


def contrast_stretch[Images: (np.ndarray, jax.Array)](images: Images) -> Images:
    """Return `clip((x - P5) / (P95 - P5), 0, 1)` for each image.

    Args:
      images: floats of shape `[..., H, W, C]`, in NumPy or JAX.

    Returns:
      An array of the same kind and shape. A constant image is unchanged.

    Raises:
      ValueError: if `images` has another shape or an integer type.
    """
    shapes.require_images("images", images)
    xp: Any = images.__array_namespace__()
    values: Any = images.reshape(*images.shape[:-3], int(np.prod(images.shape[-3:])))
    # The percentiles are nearest-rank, over all channels.
    ranks = [round(fraction * (values.shape[-1] - 1)) for fraction in (0.05, 0.95)]
    if xp is np:
        low, high = np.moveaxis(np.sort(values)[..., ranks], -1, 0)
    else:
        low, high = (_select_by_rank(values, rank) for rank in ranks)
    # A sparse image has equal percentiles, and a constant one an equal minimum and maximum too.
    for fallback_low, fallback_high in ((values.min(-1), values.max(-1)), (0.0, 1.0)):
        is_flat = high - low < _MIN_RANGE
        low, high = xp.where(is_flat, fallback_low, low), xp.where(is_flat, fallback_high, high)
    low, high = low[..., None, None, None], high[..., None, None, None]
    return ((images - low) / (high - low)).clip(0.0, 1.0)
