"""Tests of the complete VAE."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from debias_vae import load_config
from debias_vae.maths.visible import VISIBLE
from debias_vae.models import likelihood, vae
from tests.support.reference_layers import (
    apply_flax_conv,
    apply_flax_conv_transpose,
    assert_trees_close,
    compute_value_and_vjp,
    sample_normal,
)


def compute_reference_elbo(params, x, noise, visible):
    """Return the training-mode ELBO of the paper's Table 2, built from Flax's layers."""

    def apply_stack(name, h, first_conv, later_conv):
        for i in range(len(params[name]) // 2):
            h = (later_conv if i else first_conv)(h, params[name][f"conv_{i}"]["kernel"])
            norm = nn.BatchNorm(False, epsilon=1e-3)
            state = {"mean": jnp.zeros(h.shape[-1]), "var": jnp.ones(h.shape[-1])}
            variables = {"params": params[name][f"norm_{i}"], "batch_stats": state}
            h = nn.relu(norm.apply(variables, h, mutable="batch_stats")[0])
        return h

    head, h = params["encoder_head"], apply_stack("encoder", x, apply_flax_conv, apply_flax_conv)
    mean, raw_scale = jnp.split(
        apply_flax_conv(h, head["kernel"], 1, "VALID")[:, 0, 0] + head["bias"], 2, 1
    )
    scale = nn.softplus(raw_scale)
    z = (mean + scale * noise)[:, None, None]
    h = apply_stack(
        "decoder",
        z,
        lambda h, k: apply_flax_conv_transpose(h, k, 1, "VALID"),
        apply_flax_conv_transpose,
    )
    head = params["decoder_head"]
    outputs = apply_flax_conv_transpose(h, head["conv"]["kernel"]) + head["bias"]
    outputs = outputs.reshape(*x.shape, -1) if visible.outputs > 1 else outputs
    kl = 0.5 * (mean**2 + scale**2 - 1) - jnp.log(scale)
    return visible.log_prob(outputs, x).sum((1, 2, 3)) - kl.sum(1)


@pytest.mark.parametrize(
    ("visible", "channels", "size"), [("continuous_bernoulli", 3, 64), ("categorical", 1, 32)]
)
def test_elbo_and_gradients_match_flax_layers(visible, channels, size):
    config = load_config(visible=visible, filters=6, latents=3, image_size=size)
    model = vae.build_vae(config, channels)
    variables = likelihood.create_untrained_vae(config, channels).variables
    x, noise = np.abs(sample_normal(4, size, size, channels)) % 1, sample_normal(4, 3)

    def compute_elbo(params):
        elbo, _ = model.apply(
            {**variables, "params": params}, x, noise, True, mutable="batch_stats"
        )
        return elbo

    expected = compute_value_and_vjp(
        lambda params: compute_reference_elbo(params, x, noise, VISIBLE[visible]),
        variables["params"],
    )
    actual = compute_value_and_vjp(compute_elbo, variables["params"])
    assert_trees_close(actual[0], expected[0], 1e-5)
    assert_trees_close(actual[1], expected[1], 2e-2)  # rounding flips a few ReLUs


def test_memory_is_independent_of_num_samples():
    untrained = likelihood.create_untrained_vae(load_config(filters=8, latents=4), 1)

    def measure_temporary_bytes(num_samples):
        def compute_bound(weights, x):
            return likelihood.log_likelihood(untrained.model, weights, x, num_samples)

        lowered = jax.jit(compute_bound).lower(untrained.weights, np.zeros((4, 32, 32, 1), "f4"))
        return lowered.compile().memory_analysis().temp_size_in_bytes

    assert measure_temporary_bytes(100_000) <= 1.01 * measure_temporary_bytes(100)
