import jax
import pytest
from flax.traverse_util import flatten_dict

from debias_vae import load_config
from debias_vae.models import network, vae


@pytest.mark.parametrize(("channels", "nf"), [(1, 32), (3, 64)])
def test_paper_config_matches_table_2(channels, nf):
    config = load_config("paper")
    model = vae.build_vae(config, channels)
    params = flatten_dict(jax.eval_shape(lambda: network.init_variables(jax.random.key(0), model)))
    actual = sorted(leaf.shape[2:] for path, leaf in params.items() if path[-1] == "kernel")
    strided_shapes = [(channels, nf), (nf, 2 * nf), (2 * nf, 4 * nf)]
    assert actual == sorted([*strided_shapes, *strided_shapes, (4 * nf, 40), (4 * nf, 20)])
    assert config.get_step_count(6400) == 100_000
    assert (config.learning_rate, config.num_samples) == (5e-4, 100)
