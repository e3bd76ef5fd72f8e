"""Batch normalization and ReLU as one layer, with a fused gradient."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

EPSILON = 1e-3  # Keras's default, which the paper's models use


def _compute_channel_means(
    axis_name: str | None, *arrays: Float[Array, "H W C N"]
) -> tuple[Float[Array, "arrays C"], Float[Array, "arrays C"]]:
    """Return the channel means of `arrays` on this device and over all devices."""
    local_means = jnp.stack([array.mean((0, 1)).mean(-1) for array in arrays])
    return local_means, jax.lax.pmean(local_means, axis_name) if axis_name else local_means


def _apply_affine(x: Float[Array, "H W C N"], gain: Array, shift: Array) -> Array:
    return x * gain[None, None, :, None] + shift[None, None, :, None]


def _normalize_fwd(
    axis_name: str | None, x: Array, scale: Array, bias: Array
) -> tuple[tuple[Array, Array, Array], tuple[Array, ...]]:
    _, (mean, mean_square) = _compute_channel_means(axis_name, x, x * x)
    variance = jnp.maximum(mean_square - mean**2, 0.0)
    inverse_std = jax.lax.rsqrt(variance + EPSILON)
    gain = scale * inverse_std
    y = jnp.maximum(_apply_affine(x, gain, bias - mean * gain), 0.0)
    return (y, mean, variance), (x, y, mean, inverse_std, gain)


def _normalize_bwd(
    axis_name: str | None, residuals: tuple[Array, ...], cotangents: tuple[Array, ...]
) -> tuple[Array, Array, Array]:
    x, y, mean, inverse_std, gain = residuals
    # The mean and variance only update the running averages, so their cotangents are ignored.
    g = jnp.where(y > 0, cotangents[0], 0.0)
    (local_g, local_gx), (mean_g, mean_gx) = _compute_channel_means(axis_name, g, g * x)
    slope = gain * inverse_std**2 * (mean_gx - mean * mean_g)
    x_gradient = g * gain[None, None, :, None] - _apply_affine(
        x, slope, gain * mean_g - slope * mean
    )
    value_count = x.size // len(mean)
    return (
        x_gradient,
        value_count * inverse_std * (local_gx - mean * local_g),
        value_count * local_g,
    )


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _normalize(
    axis_name: str | None, x: Array, scale: Array, bias: Array
) -> tuple[Array, Array, Array]:
    """Return the activations, and the mean and variance of the batch."""
    return _normalize_fwd(axis_name, x, scale, bias)[0]


_normalize.defvjp(_normalize_fwd, _normalize_bwd)


class BatchNormRelu(nn.Module):
    """`relu(BatchNorm(x))` for batch-last activations.

    Attributes:
      momentum: the decay rate of the running statistics.
      axis_name: the mapped axis over which to average the batch statistics, if any.
    """

    momentum: float
    axis_name: str | None

    @nn.compact
    def __call__(self, x: Float[Array, "H W C N"], train: bool) -> Float[Array, "H W C N"]:
        """Normalize and rectify activations.

        Args:
          x: the activations.
          train: whether to use the batch statistics and update the running statistics.

        Returns:
          The output activations.
        """
        shape = x.shape[2:3]
        scale = self.param("scale", nn.initializers.ones, shape)
        bias = self.param("bias", nn.initializers.zeros, shape)
        mean = self.variable("batch_stats", "mean", jnp.zeros, shape)
        variance = self.variable("batch_stats", "var", jnp.ones, shape)
        if not train:
            gain = scale * jax.lax.rsqrt(variance.value + EPSILON)
            return nn.relu(_apply_affine(x, gain, bias - mean.value * gain))
        y, *batch_statistics = _normalize(self.axis_name, x, scale, bias)
        for running, current in zip((mean, variance), batch_statistics, strict=True):
            running.value = self.momentum * running.value + (1 - self.momentum) * current
        return y
