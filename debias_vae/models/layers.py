"""The VAE's linear layers, on activations of shape `[H, W, C, N]`.

Kernels have the shapes of Flax's `Conv` and `ConvTranspose(transpose_kernel=True)`, and give the
same results.
"""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from debias_vae.devices.convolutions import Convolutions

PRECOMPUTED_COLLECTION = "precomputed"  # the variables that `network.precompute_kernels` adds


def _create_kernel(
    module: nn.Module, high_res_channels: int, low_res_channels: int
) -> Float[Array, "4 4 high_res_channels low_res_channels"]:
    return module.param(
        "kernel", nn.initializers.xavier_uniform(), (4, 4, high_res_channels, low_res_channels)
    )


def _create_bias(module: nn.Module, features: int) -> Float[Array, " features"]:
    return module.param("bias", nn.initializers.zeros, (features,))


def _get_precomputed_kernel(module: nn.Module, precompute: Callable[[], Array]) -> Array | None:
    """Return the precomputed kernel if any, computing it first when its collection is mutable."""
    if module.is_mutable_collection(PRECOMPUTED_COLLECTION) and not module.is_initializing():
        module.put_variable(PRECOMPUTED_COLLECTION, "kernel", precompute())
    return module.get_variable(PRECOMPUTED_COLLECTION, "kernel")


class StridedConv(nn.Module):
    """A 4×4 convolution of stride 2, without a bias.

    Attributes:
      features: the number of output channels.
      convolutions: the implementation.
      transposed: whether to double the resolution rather than halve it.
    """

    features: int
    convolutions: Convolutions
    transposed: bool

    @nn.compact
    def __call__(self, x: Float[Array, "H W C N"]) -> Float[Array, "H2 W2 features N"]:
        """Apply the convolution.

        Args:
          x: square activations.

        Returns:
          The activations at half or twice the resolution.
        """
        size, _, channels, _ = x.shape
        downsample, upsample, precompute, _ = self.convolutions
        if self.transposed:
            convolve, kernel = upsample, _create_kernel(self, self.features, channels)
        else:
            convolve, kernel = downsample, _create_kernel(self, channels, self.features)
            size //= 2
        precomputed_kernel = (
            _get_precomputed_kernel(self, lambda: precompute(kernel, size, self.transposed))
            if precompute
            else None
        )
        return convolve(x, kernel, precomputed_kernel)


class ConvToVector(nn.Module):
    """The unpadded 4×4 convolution of 4×4 activations, as a matrix product.

    Attributes:
      features: the number of output channels.
    """

    features: int

    @nn.compact
    def __call__(self, x: Float[Array, "4 4 C N"]) -> Float[Array, "N features"]:
        """Apply the convolution and add a bias.

        Args:
          x: the activations.

        Returns:
          One vector for each image.
        """
        kernel = _create_kernel(self, x.shape[2], self.features).reshape(-1, self.features)
        return (kernel.T @ x.reshape(len(kernel), -1)).T + _create_bias(self, self.features)[None]


class ConvFromVector(nn.Module):
    """The transposed 4×4 convolution of 1×1 activations, as a matrix product.

    Attributes:
      features: the number of output channels.
    """

    features: int

    @nn.compact
    def __call__(self, z: Float[Array, "N L"]) -> Float[Array, "4 4 features N"]:
        """Apply the convolution.

        Args:
          z: one vector for each image.

        Returns:
          The activations.
        """
        kernel = _create_kernel(self, self.features, z.shape[1]).reshape(-1, z.shape[1])
        return (kernel @ z.T).reshape(4, 4, self.features, len(z))


# An elementwise function of `(outputs, *images)`, which share an unspecified layout. It returns an
# array or a tuple of arrays.
OutputFn = Callable[..., Any]


class DecoderHead(nn.Module):
    """The decoder's last transposed convolution, fused with an `OutputFn`.

    The images are converted to the layout in which the outputs are cheapest to compute, and only
    the result of the `OutputFn` is converted back, because a categorical decoder's outputs are 256
    times the size of either.

    Attributes:
      channels: the number of image channels.
      outputs_per_value: the number of outputs for each pixel value.
      convolutions: the implementation, if `outputs_per_value` is 1.
      chunk_size: the number of images processed at a time, if `outputs_per_value` exceeds 1.
    """

    channels: int
    outputs_per_value: int
    convolutions: Convolutions
    chunk_size: int

    @nn.compact
    def __call__(
        self,
        x: Float[Array, "n n F N"],
        output_fn: OutputFn,
        *images: Float[Array, "N S S C"],
        block_indices: Int[Array, "N M"] | None = None,
    ) -> Float[Array, "N S S C ..."]:
        """Compute `output_fn(outputs, *images)`.

        Args:
          x: the decoder's last hidden activations.
          output_fn: an elementwise function.
          *images: further arguments of `output_fn`.
          block_indices: which of each image's n×n blocks of 2×2 pixels to evaluate, or None for
            all. It applies only if `outputs_per_value` exceeds 1.

        Returns:
          The result for each pixel value, or of shape `[N, 4, M, C]` with `block_indices`.
        """
        bias = _create_bias(self, self.channels * self.outputs_per_value)
        if self.outputs_per_value == 1:
            y = StridedConv(self.channels, self.convolutions, transposed=True, name="conv")(x)
            batch_last_images = map(self.convolutions.move_batch_last, images)
            result = output_fn(y + bias[None, None, :, None], *batch_last_images)
            return jax.tree.map(lambda values: jnp.moveaxis(values, 3, 0), result)
        n, kernels = len(x), _PhaseKernels(len(bias), name="conv")(x.shape[2])

        def evaluate_blocks(
            indices: slice | Array, hidden: Array, *images: Array
        ) -> Float[Array, "4 M C ..."]:
            y = _extract_phase_windows(hidden, indices) @ kernels + bias[None, None]
            phases = (image.reshape(n, 2, n, 2, -1).transpose(1, 3, 0, 2, 4) for image in images)
            values = (phase.reshape(4, n * n, -1)[:, indices] for phase in phases)
            return output_fn(y.reshape(4, -1, self.channels, self.outputs_per_value), *values)

        def interleave_phases(values: Float[Array, "4 n*n C ..."]) -> Float[Array, "S S C ..."]:
            blocks = jnp.moveaxis(values.reshape(2, 2, n, n, -1), (0, 1), (1, 3))
            return blocks.reshape(2 * n, 2 * n, *values.shape[2:])

        def evaluate_image(inputs: tuple[Array, ...]) -> Float[Array, "S S C ..."]:
            return jax.tree.map(interleave_phases, evaluate_blocks(slice(None), *inputs))

        if block_indices is not None:
            return jax.vmap(evaluate_blocks)(block_indices, jnp.moveaxis(x, 3, 0), *images)
        return jax.lax.map(
            evaluate_image, (jnp.moveaxis(x, 3, 0), *images), batch_size=self.chunk_size
        )


# A transposed convolution is one 2×2 convolution for each of the four phases of its output. These
# offsets enumerate both the phases and the taps.
_OFFSETS = list(np.ndindex(2, 2))


def _extract_phase_windows(
    x: Float[Array, "n n F"], block_indices: slice | Int[Array, " M"]
) -> Float[Array, "4 M 4*F"]:
    """Return the 2×2 input window of each phase of each selected block."""
    n, padded = len(x), jnp.pad(x, [(1, 1), (1, 1), (0, 0)])
    grid = np.arange((n + 2) ** 2).reshape(n + 2, n + 2)
    windows = [[grid[i + a :, j + b :][:n, :n].ravel() for a, b in _OFFSETS] for i, j in _OFFSETS]
    tap_indices = jnp.array(np.array(windows).swapaxes(1, 2))[:, block_indices]
    return padded.reshape(grid.size, -1)[tap_indices].reshape(*tap_indices.shape[:2], -1)


class _PhaseKernels(nn.Module):
    """A transposed convolution's kernel, returned as one matrix for each output phase."""

    features: int

    @nn.compact
    def __call__(self, channels: int) -> Float[Array, "4 4*channels features"]:
        def split_phases(kernel: Array) -> Array:
            taps = [
                [kernel[3 - i - 2 * a, 3 - j - 2 * b].T for a, b in _OFFSETS] for i, j in _OFFSETS
            ]
            return jnp.array(taps).reshape(4, -1, self.features)

        kernel = _create_kernel(self, self.features, channels)
        precomputed_kernel = _get_precomputed_kernel(self, lambda: split_phases(kernel))
        return split_phases(kernel) if precomputed_kernel is None else precomputed_kernel
