import flax.linen as nn
import jax
import jax.numpy as jnp
import pytest

from debias_vae.models.batch_norm import BatchNormRelu
from tests.support.reference_layers import assert_trees_close, compute_value_and_vjp, sample_normal


@pytest.mark.parametrize("train", [True, False])
def test_outputs_statistics_and_gradients_match_flax(train):
    x = 2 + sample_normal(5, 4, 4, 3)
    params = {"scale": sample_normal(3), "bias": sample_normal(1, 3)[0]}
    state = {"batch_stats": {"mean": sample_normal(3), "var": sample_normal(3) ** 2}}

    @jax.jit
    def apply_fused(x, params):
        y, new_state = BatchNormRelu(0.9, None).apply(
            {"params": params, **state}, jnp.moveaxis(x, 0, 3), train, mutable="batch_stats"
        )
        return jnp.moveaxis(y, 3, 0), new_state

    @jax.jit
    def apply_reference(x, params):
        layer = nn.BatchNorm(not train, momentum=0.9, epsilon=1e-3)
        y, new_state = layer.apply({"params": params, **state}, x, mutable="batch_stats")
        return nn.relu(y), new_state

    assert_trees_close(apply_fused(x, params), apply_reference(x, params))
    actual = compute_value_and_vjp(lambda *args: apply_fused(*args)[0], x, params)
    expected = compute_value_and_vjp(lambda *args: apply_reference(*args)[0], x, params)
    assert_trees_close(actual, expected)
