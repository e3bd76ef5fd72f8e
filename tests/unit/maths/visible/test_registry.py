import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from debias_vae import UserError
from debias_vae.maths.visible import VISIBLE


@pytest.mark.parametrize("name", ["continuous_bernoulli", "bernoulli"])
def test_correction_bounds_log_prob_and_gradients_are_finite(name):
    log_prob = jax.jit(jax.value_and_grad(VISIBLE[name].log_prob))
    correction = jax.jit(jax.value_and_grad(VISIBLE[name].correction))

    @given(st.floats(-1e4, 1e4, width=32), st.floats(0, 1, width=32))
    def check_property(logit, x):
        (value, logit_gradient), (maximum, x_gradient) = log_prob(logit, x), correction(x, 36.0)
        assert float(value) <= float(maximum) + 1e-5
        assert np.isfinite([logit_gradient, x_gradient]).all()

    check_property()


@pytest.mark.parametrize("name", VISIBLE)
def test_outputs_that_would_broadcast_against_x_raise(name):
    outputs = np.zeros((8, 8, 8), "f4")
    with pytest.raises(UserError, match="must"):
        VISIBLE[name].log_prob(outputs, outputs[..., None])
