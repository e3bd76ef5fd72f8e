import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from debias_vae.maths import bounds, trees


def create_tree(rows):
    return {"posterior": bounds.Posterior(rows, 2 * rows), "absent": None}


ROWS = np.arange(8, dtype="f4").reshape(4, 2)


@pytest.mark.parametrize(
    ("convert", "array_type"), [(np.asarray, np.ndarray), (jnp.asarray, jax.Array)]
)
def test_concatenation_preserves_structure_and_array_type(convert, array_type):
    actual = trees.concatenate_trees(create_tree(convert(rows)) for rows in np.split(ROWS, [1, 1]))
    assert isinstance(actual["posterior"].mean, array_type)
    jax.tree.map(assert_array_equal, actual, create_tree(ROWS))


def test_concatenation_under_jit():
    actual = jax.jit(trees.concatenate_trees)([create_tree(ROWS[:1]), create_tree(ROWS[1:])])
    jax.tree.map(assert_array_equal, actual, create_tree(ROWS))


@pytest.mark.parametrize("indices", [slice(1, 3), np.array([1, 2]), np.array([0, 1, 1, 0], bool)])
def test_indexing_selects_rows_of_every_leaf(indices):
    jax.tree.map(
        assert_array_equal, trees.index_tree(create_tree(ROWS), indices), create_tree(ROWS[1:3])
    )
