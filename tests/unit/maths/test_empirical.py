import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from debias_vae import UserError
from debias_vae.maths import empirical


def run_algorithm_1(probabilities, levels):
    """Return the correction table as a dict, computed with the paper's loops."""
    a = {}
    for image, probability in zip(levels, probabilities, strict=True):
        b = {}
        for i, j, k in np.ndindex(image.shape):
            b.setdefault((image[i, j, k], k), []).append(probability[i, j, k])
        for key, values in b.items():
            a.setdefault(key, []).append(np.mean(values))
    return {key: np.log(np.mean(values)) for key, values in a.items()}


def test_correction_table_matches_the_papers_loops():
    rng = np.random.default_rng(0)
    levels = rng.choice([3, 10, 20, 200, 250], (7, 3, 3, 3), p=[0.6, 0.1, 0.1, 0.1, 0.1])
    log_probs = rng.normal(-200, 3, levels.shape).astype("f4")  # these underflow outside log space
    x = (levels / 255).astype("f4")

    @jax.jit
    def compute_table(log_probs, x):
        level_statistics = jax.vmap(empirical.accumulate_levels)(log_probs, x)
        return empirical.compute_correction_table(empirical.merge_statistics(level_statistics))

    table = np.asarray(compute_table(log_probs, x))
    expected = run_algorithm_1(np.exp(log_probs.astype(float)), levels)
    assert_allclose([table[key] for key in expected], list(expected.values()), rtol=1e-6)
    assert_allclose(table[15], (table[10] + table[20]) / 2, rtol=1e-6)
    assert_allclose(table[[0, 255]], table[[3, 250]])
    expected_sum = sum(expected[levels[0, i, j, k], k] for i, j, k in np.ndindex(3, 3, 3))
    assert jax.jit(empirical.correction)(table, x[0]).sum() == pytest.approx(expected_sum)


def test_invalid_shapes_raise():
    images = np.zeros((8, 8, 8, 1), "f4")
    with pytest.raises(UserError, match="vmap over a batch"):
        empirical.accumulate_levels(images, images)
    with pytest.raises(UserError, match=r"\[256, 1\]"):
        empirical.correction(np.zeros((256, 3)), images[0])
