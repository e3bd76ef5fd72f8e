"""Tests of every convolution implementation against Flax's layers."""

import jax
import jax.numpy as jnp
import pytest

from debias_vae.devices.convolutions import NATIVE
from debias_vae.devices.cpu.convolutions import SINGLE_IMAGE, TOOM_COOK
from tests.support.reference_layers import (
    apply_flax_conv,
    apply_flax_conv_transpose,
    assert_trees_close,
    compute_value_and_vjp,
    sample_normal,
)


def wrap_batch_first(function):
    return lambda x, *rest: jnp.moveaxis(function(jnp.moveaxis(x, 0, 3), *rest), 3, 0)


@pytest.mark.parametrize("convolutions", [TOOM_COOK, NATIVE], ids=["toom_cook", "native"])
@pytest.mark.parametrize(("n", "high_res_channels"), [(4, 6), (8, 6), (16, 6), (16, 1), (8, 3)])
@pytest.mark.parametrize("transposed", [True, False])
def test_batched_convolution_matches_flax(convolutions, n, high_res_channels, transposed):
    downsample, upsample, precompute_kernel, _ = convolutions
    kernel = sample_normal(4, 4, high_res_channels, 7)
    x = (
        sample_normal(3, n, n, 7)
        if transposed
        else sample_normal(3, 2 * n, 2 * n, high_res_channels)
    )
    convolve = wrap_batch_first(upsample if transposed else downsample)
    expected = compute_value_and_vjp(
        apply_flax_conv_transpose if transposed else apply_flax_conv, x, kernel
    )
    assert_trees_close(
        compute_value_and_vjp(lambda x, k: convolve(x, k, None), x, kernel), expected
    )
    if precompute_kernel:
        assert_trees_close(
            jax.jit(convolve)(x, kernel, precompute_kernel(kernel, n, transposed)), expected[0]
        )


@pytest.mark.parametrize(
    ("name", "reference"),
    [("downsample", apply_flax_conv), ("upsample", apply_flax_conv_transpose)],
)
def test_single_image_convolution_matches_flax(name, reference):
    x, kernel = sample_normal(1, 8, 8, 5 if name == "downsample" else 7), sample_normal(4, 4, 5, 7)
    convolve = wrap_batch_first(lambda x, k: getattr(SINGLE_IMAGE, name)(x, k, None))
    assert_trees_close(
        compute_value_and_vjp(convolve, x, kernel), compute_value_and_vjp(reference, x, kernel)
    )
