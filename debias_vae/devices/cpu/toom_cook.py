"""4×4 stride-2 convolutions as a few large matrix products, which XLA runs fastest on a CPU.

Each of the four output phases of a transposed convolution is the product of the n×n input with a
2×2 kernel, both read as polynomials. Toom-Cook multiplication evaluates the two at (n + 1)²
points, multiplies there, and interpolates. That takes 25 channel products where the direct form
takes 64 (n = 4), or 81 for 256 (n = 8). The strided convolution is the same steps transposed.

Activations are `[H, W, C, N]`: with space first and the batch last, every step is a plain matrix
product with no transposition in between. Kernels are `[4, 4, high, low]`, where `high` and `low`
are the channel counts of the high-resolution (2n×2n) and low-resolution (n×n) activations.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from debias_vae.devices.cpu import patches

# Interpolation loses about one bit of precision per two points, so a larger n uses patches.
_MAX_LOW_RES_SIZE = 8


class _Transforms(NamedTuple):
    evaluate_image: Float[np.ndarray, "points n*n"]
    evaluate_kernel: Float[np.ndarray, "points 4"]
    interpolate_width: Float[np.ndarray, "4*n 4*(n+1)"]
    interpolate_height: Float[np.ndarray, "2*n 2*(n+1)"]


@functools.cache
def _build_transforms(n: int) -> _Transforms:
    # Evenly spaced points on the projective line keep the interpolation well conditioned.
    angles = np.pi * (np.arange(n + 1) + 0.5) / (n + 1)

    def build_vandermonde(term_count: int) -> np.ndarray:
        powers = np.arange(term_count)
        return np.cos(angles)[:, None] ** powers[::-1] * np.sin(angles)[:, None] ** powers

    phases = np.eye(2)
    # From (point, phase) to pixel: interpolates, interleaves the phases and crops the padding.
    height = np.kron(np.linalg.inv(build_vandermonde(n + 1)), phases)[1:-1]
    # The same along the width, where it is the identity on the vertical phase.
    width = np.einsum("wqj,ik->iwqkj", height.reshape(2 * n, n + 1, 2), phases).reshape(4 * n, -1)
    image, kernel = (np.kron(matrix, matrix) for matrix in map(build_vandermonde, (n, 2)))
    return _Transforms(image, kernel, width, height)


def _apply_matrix(matrix: np.ndarray, x: Array, block_count: int = 1) -> Array:
    """Return the product of a constant `matrix` and each of `block_count` leading blocks of `x`."""

    def multiply(matrix: np.ndarray, x: Array) -> Array:
        broadcast = np.broadcast_to(matrix, x.shape[:-2] + matrix.shape)
        return jnp.asarray(broadcast, x.dtype) @ x

    # The VJP has its own constant, since XLA's fast kernels reject a transposed left operand.
    forward = jax.custom_vjp(functools.partial(multiply, matrix))
    forward.defvjp(
        lambda x: (multiply(matrix, x), None), lambda _, cotangent: (multiply(matrix.T, cotangent),)
    )
    return forward(x.reshape((block_count,) * (block_count > 1) + (matrix.shape[1], -1)))


def _should_use_toom_cook(n: int, kernel: Array) -> bool:
    """Return whether Toom-Cook is accurate at size `n` and faster than patches for `kernel`."""
    return n <= _MAX_LOW_RES_SIZE and kernel.shape[2] > 4


def _factor_kernel(kernel: Float[Array, "4 4 high low"], n: int) -> tuple[np.ndarray, Array]:
    """Return a `[positions, taps]` mixing matrix, and `kernel` as `[taps, rows, low]`."""
    low_res_channels = kernel.shape[-1]
    if not _should_use_toom_cook(n, kernel):
        return np.ones((n * n, 1), np.float32), kernel.reshape(1, -1, low_res_channels)
    taps = kernel.reshape(2, 2, 2, 2, -1, low_res_channels).swapaxes(1, 2)
    return (
        _build_transforms(n).evaluate_kernel.astype(np.float32),
        taps.reshape(4, -1, low_res_channels),
    )


def _mix_taps(
    mixing: np.ndarray, taps: Array, transposed: bool
) -> Float[Array, "positions out in"]:
    taps = taps if transposed else taps.swapaxes(1, 2)
    return (mixing @ taps.reshape(len(taps), -1)).reshape(-1, *taps.shape[1:])


def precompute_kernel(
    kernel: Float[Array, "4 4 high low"], n: int, transposed: bool
) -> Float[Array, "positions out in"]:
    """Compute the weights at each position, for reuse while the kernel is constant.

    Args:
      kernel: the convolution's kernel.
      n: the side of the low-resolution activations.
      transposed: whether the weights are for `upsample` rather than `downsample`.

    Returns:
      The `precomputed_kernel` argument of that function.
    """
    return _mix_taps(*_factor_kernel(kernel, n), transposed)


def _multiply_channels(
    kernel: Array,
    n: int,
    x: Float[Array, "positions in N"],
    transposed: bool,
    precomputed_kernel: Array | None,
) -> Float[Array, "positions out N"]:
    """Return the product of each position's weights and activations."""
    if precomputed_kernel is not None:
        return precomputed_kernel @ x
    mixing, taps = _factor_kernel(kernel, n)

    def multiply(taps: Array, x: Array, transposed: bool = transposed) -> Array:
        return _mix_taps(mixing, taps, transposed) @ x

    def compute_vjp(residuals: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
        taps, x = residuals
        outer = jnp.einsum("pfn,pcn->pfc", *((cotangent, x) if transposed else (x, cotangent)))
        taps_gradient = mixing.T.copy() @ outer.reshape(len(mixing), -1)
        return taps_gradient.reshape(taps.shape), multiply(taps, cotangent, not transposed)

    forward = jax.custom_vjp(lambda taps, x: multiply(taps, x))
    forward.defvjp(lambda taps, x: (multiply(taps, x), (taps, x)), compute_vjp)
    return forward(taps, x)


def upsample(
    x: Float[Array, "n n low N"],
    kernel: Float[Array, "4 4 high low"],
    precomputed_kernel: Array | None = None,
) -> Float[Array, "2*n 2*n high N"]:
    """Apply the transposed convolution.

    Args:
      x: the low-resolution activations.
      kernel: the convolution's kernel.
      precomputed_kernel: the result of `precompute_kernel(kernel, n, True)`, if available.

    Returns:
      The high-resolution activations.
    """
    n, _, channels, batch_size = x.shape
    if not _should_use_toom_cook(n, kernel):
        x = _multiply_channels(
            kernel, n, x.reshape(n * n, channels, batch_size), True, precomputed_kernel
        )
        return patches.overlap_add(x.reshape(n, n, 4, 4, -1)).reshape(2 * n, 2 * n, -1, batch_size)
    evaluate, _, width, height = _build_transforms(n)
    x = _multiply_channels(
        kernel,
        n,
        _apply_matrix(evaluate, x).reshape(-1, channels, batch_size),
        True,
        precomputed_kernel,
    )
    return _apply_matrix(height, _apply_matrix(width, x, n + 1)).reshape(
        2 * n, 2 * n, -1, batch_size
    )


def downsample(
    x: Float[Array, "2*n 2*n high N"],
    kernel: Float[Array, "4 4 high low"],
    precomputed_kernel: Array | None = None,
) -> Float[Array, "n n low N"]:
    """Apply the strided convolution.

    Args:
      x: the high-resolution activations.
      kernel: the convolution's kernel.
      precomputed_kernel: the result of `precompute_kernel(kernel, n, False)`, if available.

    Returns:
      The low-resolution activations.
    """
    n, batch_size = len(x) // 2, x.shape[-1]
    if not _should_use_toom_cook(n, kernel):
        x = patches.extract_patches(x.reshape(2 * n, 2 * n, -1)).reshape(n * n, -1, batch_size)
        return _multiply_channels(kernel, n, x, False, precomputed_kernel).reshape(
            n, n, -1, batch_size
        )
    evaluate, _, width, height = _build_transforms(n)
    x = _apply_matrix(width.T, _apply_matrix(height.T, x), n + 1).reshape(
        len(evaluate), -1, batch_size
    )
    x = _multiply_channels(kernel, n, x, False, precomputed_kernel)
    return _apply_matrix(evaluate.T, x).reshape(n, n, -1, batch_size)
