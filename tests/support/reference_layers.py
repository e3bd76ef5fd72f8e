"""Compare custom layers, in values and gradients, with Flax's built-in layers."""

import flax.linen as nn
import jax
import numpy as np


def sample_normal(*shape):
    return np.random.default_rng(sum(shape)).normal(size=shape).astype("f4")


def assert_trees_close(actual, expected, tolerance=2e-4):
    for leaf, reference in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(leaf, reference, atol=tolerance * np.abs(reference).max())


def compute_value_and_vjp(function, *arguments):
    @jax.jit
    def evaluate(*arguments):
        value, vjp = jax.vjp(function, *arguments)
        return value, vjp(sample_normal(*value.shape))

    return evaluate(*arguments)


def apply_flax_conv(x, kernel, stride=2, padding="SAME"):
    layer = nn.Conv(kernel.shape[3], (4, 4), stride, padding, use_bias=False)
    return layer.apply({"params": {"kernel": kernel}}, x)


def apply_flax_conv_transpose(x, kernel, stride=2, padding="SAME"):
    layer = nn.ConvTranspose(
        kernel.shape[2], (4, 4), (stride, stride), padding, use_bias=False, transpose_kernel=True
    )
    return layer.apply({"params": {"kernel": kernel}}, x)
