import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from debias_vae.training import step


def test_mutation_replaces_a_fraction_of_values_by_uniform_noise():
    mutated = np.asarray(step.mutate_pixels(jax.random.key(0), jnp.full(20_000, 2.0), 0.2))
    assert np.mean(mutated != 2) == pytest.approx(0.2, abs=0.01)
    assert stats.kstest(mutated[mutated != 2], "uniform").pvalue > 0.01
