import jax.numpy as jnp
import pytest

from debias_vae.devices.cpu.convolutions import TOOM_COOK
from debias_vae.models import layers
from tests.support.reference_layers import (
    apply_flax_conv_transpose,
    assert_trees_close,
    compute_value_and_vjp,
    sample_normal,
)


@pytest.mark.parametrize("outputs_per_value", [1, 5])
def test_decoder_head_matches_flax(outputs_per_value):
    head = layers.DecoderHead(3, outputs_per_value, TOOM_COOK, chunk_size=2)
    features, image = 3 * outputs_per_value, sample_normal(3, 8, 8, 3)
    arguments = sample_normal(3, 4, 4, 6), sample_normal(4, 4, features, 6), sample_normal(features)

    def output_fn(y, image):
        return (y if outputs_per_value == 1 else y @ jnp.arange(5.0)) * image

    def apply_head(x, kernel, bias):
        variables = {"params": {"conv": {"kernel": kernel}, "bias": bias}}
        return head.apply(variables, jnp.moveaxis(x, 0, 3), output_fn, image)

    def apply_reference(x, kernel, bias):
        y = apply_flax_conv_transpose(x, kernel) + bias
        return output_fn(y.reshape(3, 8, 8, 3, -1).squeeze(), image)

    assert_trees_close(
        compute_value_and_vjp(apply_head, *arguments),
        compute_value_and_vjp(apply_reference, *arguments),
    )
