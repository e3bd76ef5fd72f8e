import jax
import jax.numpy as jnp
import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial import distance

from debias_vae.maths import memory_bank


def test_search_returns_the_nearest_patch_outside_the_excluded_group():
    patches = np.asarray(
        memory_bank.quantize_int8(jax.random.normal(jax.random.key(0), (6, 9, 16)))
    )
    bank = memory_bank.MemoryBank(
        jnp.asarray(patches),
        *jax.vmap(memory_bank.compute_norms_and_mean)(patches),
        jnp.arange(6) // 2,
    )
    actual = memory_bank.find_nearest_patches(bank, patches[0], jnp.array(0))
    expected = distance.cdist(patches[0], patches[2:].reshape(-1, 16), "cosine")
    assert_allclose(actual.distances, expected.min(1), atol=1e-5)
    assert_array_equal((actual.image_indices - 2) * 9 + actual.patch_indices, expected.argmin(1))
