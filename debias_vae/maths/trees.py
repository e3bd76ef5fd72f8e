"""Operations on pytrees whose arrays share a leading batch axis."""

from collections.abc import Iterable

import jax
import numpy as np


def concatenate_trees[Tree](trees: Iterable[Tree]) -> Tree:
    """Concatenate corresponding leaves along the batch axis.

    Args:
      trees: at least one pytree, all of one structure.

    Returns:
      One pytree of that structure. NumPy leaves stay in NumPy, and JAX leaves in JAX.
    """
    return jax.tree.map(lambda *leaves: leaves[0].__array_namespace__().concat(leaves), *trees)


def index_tree[Tree](tree: Tree, indices: np.ndarray | slice) -> Tree:
    """Select rows of every leaf.

    Args:
      tree: a pytree of arrays.
      indices: a slice, a boolean mask or integer indices into the batch axis.

    Returns:
      A pytree of the same structure.
    """
    return jax.tree.map(lambda leaf: leaf[indices], tree)
