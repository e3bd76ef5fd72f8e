"""Find the modes of a training set, such as several products, and standardize within each."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from debias_vae.maths.shapes import AnyArray

MIN_MODE_FRACTION, MIN_MODE_SIZE = 0.08, 4  # fewer similar images are outliers
# Two clusters are separate modes if their mean cosine distance is that of unrelated subjects, or
# is beyond what defects cause and is a multiple of the distances within both.
_UNRELATED_DISTANCE, _MIN_DISTANCE, _MIN_GAP_RATIO = 0.8, 0.2, 2.0


class Modes(NamedTuple):
    """The statistics of K modes, which put their scores on one scale."""

    embedding_means: Float[np.ndarray, "K D"]
    embedding_scales: Float[np.ndarray, " K"]  # root mean square distances from the means
    score_means: Float[np.ndarray, "K C"]
    score_stds: Float[np.ndarray, "K C"]


def find_modes(embeddings: Float[np.ndarray, "N D"]) -> list[Int[np.ndarray, " _"]]:
    """Cluster embeddings at the clear gaps of their average-linkage dendrogram.

    Args:
      embeddings: unit vectors.

    Returns:
      The indices of each mode's members. Outliers may be in none. A set without a gap is one mode.
    """
    from scipy.cluster import hierarchy

    min_size = max(MIN_MODE_FRACTION * len(embeddings), MIN_MODE_SIZE)
    if len(embeddings) < 2 * min_size:
        return [np.arange(len(embeddings))]

    def skip_outliers(node: hierarchy.ClusterNode) -> hierarchy.ClusterNode:
        """Return the first descendant with two large children, or without a far small one."""
        while not node.is_leaf():
            small, large = sorted((node.left, node.right), key=lambda child: child.count)
            if small.count >= min_size or large.count < min_size:
                break
            node = large
        return node

    def split_node(node: hierarchy.ClusterNode) -> list[hierarchy.ClusterNode]:
        fork = skip_outliers(node)
        if min(fork.left.count, fork.right.count) < min_size or fork.dist < _MIN_DISTANCE:
            return [node]
        modes = [*split_node(fork.left), *split_node(fork.right)]
        within = max(skip_outliers(mode).dist for mode in modes)
        return modes if fork.dist > min(_UNRELATED_DISTANCE, _MIN_GAP_RATIO * within) else [node]

    distances = (1 - embeddings @ embeddings.T)[np.triu_indices(len(embeddings), 1)].clip(0)
    root = hierarchy.to_tree(hierarchy.linkage(distances, "average"))
    return [np.array(mode.pre_order()) for mode in split_node(root)]


def assign_modes(
    means: Float[AnyArray, "K D"], embeddings: Float[AnyArray, "N D"]
) -> Int[AnyArray, " N"]:
    """Assign embeddings to the nearest mode.

    Args:
      means: the modes' mean embeddings.
      embeddings: in NumPy or JAX.

    Returns:
      The index of each one's mode.
    """
    return ((means**2).sum(1)[None] - 2 * embeddings @ means.T).argmin(1)


def compute_score_moments(
    scores: Float[np.ndarray, "N C"], min_stds: Float[np.ndarray, " C"]
) -> Float[np.ndarray, "2 C"]:
    """Estimate the location and scale of one mode's scores.

    Args:
      scores: the members' held-out scores.
      min_stds: the lower bound of each column's scale.

    Returns:
      Each column's median, and its winsorized standard deviation. That is enlarged to the scale of
      a new sample's t distribution, so that a small mode does not get more false alarms.
    """
    winsorized = scores.clip(*np.quantile(scores, [0.05, 0.95], axis=0))
    inflation = np.sqrt((len(scores) + 1) / max(len(scores) - 3, 1))
    return np.stack(
        [np.median(scores, axis=0), np.maximum(inflation * winsorized.std(0), min_stds)]
    )
