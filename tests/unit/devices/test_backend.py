import jax
import numpy as np

from debias_vae import load_config
from debias_vae.devices import backend
from debias_vae.models import network, vae


def test_unsupported_xla_option_is_dropped(monkeypatch):
    monkeypatch.setitem(backend._CPU_TRAINING_OPTIONS, "xla_cpu_removed_option", True)
    options = backend._detect_backend.__wrapped__().training_options
    assert "xla_cpu_removed_option" not in options
    assert "xla_cpu_scheduler_type" in options


def test_accelerator_program_has_no_optimization_barriers(monkeypatch):
    def trace_vae():
        model = vae.build_vae(load_config(filters=2), 1)
        variables = jax.eval_shape(lambda: network.init_variables(jax.random.key(0), model))
        x, noise = np.zeros((2, 32, 32, 1), "f4"), np.zeros((2, 20), "f4")
        return str(jax.make_jaxpr(model.apply)(variables, x, noise))

    assert "optimization_barrier" in trace_vae()
    monkeypatch.setattr(backend, "get_backend", lambda: backend.ACCELERATOR)
    assert "optimization_barrier" not in trace_vae()
