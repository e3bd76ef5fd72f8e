"""Interchangeable implementations of the models' 4×4 stride-2 convolutions."""

from collections.abc import Callable
from typing import NamedTuple

import jax
from jaxtyping import Array, Float

_DIMENSION_NUMBERS = ("HWCN", "HWIO", "HWCN")


def _move_batch_last(x: Float[Array, "N H W C"]) -> Float[Array, "H W C N"]:
    return x.transpose(1, 2, 3, 0)


class Convolutions(NamedTuple):
    """One implementation of the strided and the transposed convolution.

    Activations are `[H, W, C, N]`, and kernels are `[4, 4, high_res_channels, low_res_channels]`.

    Attributes:
      downsample: the strided convolution of `(x, kernel, precomputed_kernel or None)`.
      upsample: the transposed convolution, with the same parameters.
      precompute_kernel: a function from `(kernel, low_res_size, transposed)` to a form that can be
        reused while the kernel is constant, or None if there is no such form.
      move_batch_last: a function from `[N, H, W, C]` images to activations.
    """

    downsample: Callable[[Array, Array, Array | None], Array]
    upsample: Callable[[Array, Array, Array | None], Array]
    precompute_kernel: Callable[[Array, int, bool], Array] | None = None
    move_batch_last: Callable[[Array], Array] = _move_batch_last


def _downsample_native(x: Array, kernel: Array, _: Array | None) -> Array:
    return jax.lax.conv_general_dilated(
        x, kernel, (2, 2), "SAME", dimension_numbers=_DIMENSION_NUMBERS
    )


def _upsample_native(x: Array, kernel: Array, _: Array | None) -> Array:
    return jax.lax.conv_transpose(
        x, kernel, (2, 2), "SAME", dimension_numbers=_DIMENSION_NUMBERS, transpose_kernel=True
    )


NATIVE = Convolutions(_downsample_native, _upsample_native)
