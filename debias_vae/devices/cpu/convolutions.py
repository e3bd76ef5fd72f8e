"""The CPU convolutions, for a batch and for a single image."""

import jax
from jaxtyping import Array, Float

from debias_vae.devices.convolutions import Convolutions
from debias_vae.devices.cpu import patches, toom_cook

_FLOATS_PER_CACHE_LINE = 16


def _move_batch_last(x: Float[Array, "N H W C"]) -> Float[Array, "H W C N"]:
    """Return `x` transposed in two cache-friendly passes: whole cache lines, then small tiles."""
    tiles = jax.lax.optimization_barrier(
        x.reshape(len(x), -1, _FLOATS_PER_CACHE_LINE).swapaxes(0, 1)
    )
    return jax.lax.optimization_barrier(tiles.swapaxes(1, 2)).reshape(*x.shape[1:], len(x))


def _downsample_image(x: Float[Array, "H W C 1"], kernel: Array, _: Array | None) -> Array:
    n = len(x) // 2
    rows = patches.extract_patches(x.squeeze(-1)).reshape(n * n, -1)
    return (rows @ kernel.reshape(rows.shape[1], -1)).reshape(n, n, -1, 1)


def _upsample_image(x: Float[Array, "n n C 1"], kernel: Array, _: Array | None) -> Array:
    n = len(x)
    rows = x.reshape(n * n, -1) @ kernel.reshape(-1, kernel.shape[3]).T
    return patches.overlap_add(rows.reshape(n, n, 4, 4, -1))[..., None]


TOOM_COOK = Convolutions(
    toom_cook.downsample, toom_cook.upsample, toom_cook.precompute_kernel, _move_batch_last
)
# For a batch size of 1, which lets `vmap` apply different weights to each image.
SINGLE_IMAGE = Convolutions(_downsample_image, _upsample_image)
