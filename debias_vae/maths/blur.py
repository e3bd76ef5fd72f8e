"""Gaussian blur as a matrix, so that `matrix @ image @ matrix.T` blurs an image."""

from typing import Any, Literal

import jax
import numpy as np
from jaxtyping import Float

from debias_vae.maths.shapes import AnyArray

_TRUNCATE = 4.0  # standard deviations, as in scipy.ndimage


def build_blur_matrix(
    size: int, sigma: float | jax.Array, mode: Literal["nearest", "reflect", "renormalize"]
) -> Float[AnyArray, "size size"]:
    """Return the float32 matrix that blurs one axis.

    Args:
      size: the length of the axis.
      sigma: the standard deviation in pixels, at most `3 * size`. A JAX value gives a JAX matrix.
      mode: `nearest` and `reflect` are those of `scipy.ndimage.gaussian_filter1d`, and `reflect`
        needs `4 * sigma < size`. `renormalize` scales the weights inside the axis to sum to one.

    Returns:
      A matrix whose row `i` holds the weights of output pixel `i`.
    """
    xp: Any = jax.numpy if isinstance(sigma, jax.Array) else np
    rows, columns = np.indices((size, size))
    if mode == "renormalize":
        weights = xp.exp(-0.5 * ((columns - rows) / sigma) ** 2)
        return (weights / weights.sum(1, keepdims=True)).astype(np.float32)
    center = int(3 * _TRUNCATE * size) + 1
    offsets = np.arange(-center, center + 1)
    kernel = xp.exp(-0.5 * (offsets / sigma) ** 2) * (np.abs(offsets) <= _TRUNCATE * sigma + 0.5)
    kernel /= kernel.sum()
    if mode == "reflect":
        mirrors = np.stack([columns, -1 - columns, 2 * size - 1 - columns])
        return kernel[center + mirrors - rows].sum(0).astype(np.float32)
    # Each edge pixel also receives the weights that fall beyond it.
    beyond = xp.cumsum(kernel)[center - 1 - np.arange(size)][:, None]
    edges = beyond * (columns == 0) + beyond[::-1] * (columns == size - 1)
    return (kernel[center + columns - rows] + edges).astype(np.float32)
