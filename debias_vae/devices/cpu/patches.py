"""Extraction and overlap-add of the 4×4 patches of a stride-2 convolution (im2col and col2im).

The two functions are adjoint, so each is the other's VJP. Automatic differentiation would produce
scatter operations, which are slow on a CPU.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float


@jax.custom_vjp
def extract_patches(image: Float[Array, "2*n 2*n D"]) -> Float[Array, "n n 4 4 D"]:
    """Extract the receptive field of each output pixel.

    Args:
      image: the convolution's input.

    Returns:
      The 4×4 patches at stride 2, after one pixel of zero padding.
    """
    size = len(image) + 2
    axis_indices = np.arange(0, size - 2, 2)[:, None] + np.arange(4)
    indices = axis_indices[:, None, :, None] * size + axis_indices[None, :, None, :]
    padded = jnp.pad(image, [(1, 1), (1, 1), (0, 0)]).reshape(size * size, -1)
    return padded[indices.ravel()].reshape(*indices.shape, -1)


@jax.custom_vjp
def overlap_add(patches: Float[Array, "n n 4 4 D"]) -> Float[Array, "2*n 2*n D"]:
    """Sum overlapping patches into an image.

    Args:
      patches: patches in the layout that `extract_patches` returns.

    Returns:
      The sum of the patches at their positions, with the padding cropped.
    """
    n = len(patches)
    quadrants = patches.reshape(n, n, 2, 2, 2, 2, -1)
    shifted = [
        jnp.pad(quadrants[:, :, i, :, j], [(i, 1 - i), (j, 1 - j)] + [(0, 0)] * 3)
        for i, j in np.ndindex(2, 2)
    ]
    blocks = sum(shifted[1:], shifted[0])
    return blocks.swapaxes(1, 2).reshape(2 * n + 2, 2 * n + 2, -1)[1:-1, 1:-1]


extract_patches.defvjp(
    lambda image: (extract_patches(image), None), lambda _, cotangent: (overlap_add(cotangent),)
)
overlap_add.defvjp(
    lambda patches: (overlap_add(patches), None), lambda _, cotangent: (extract_patches(cotangent),)
)
