"""Find small clusters of foreign images that a detector of small images would learn as inliers.

A mixture gives such a cluster a component of its own, so its members' held-out scores look normal.
Each candidate cluster is therefore scored by a model of the other images.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from debias_vae.maths.modes import MIN_MODE_FRACTION
from debias_vae.quality import outlier_clusters

type Mask = Bool[np.ndarray, " N"]

_SAMPLE_SIZE = 2500
_SEED_CLUSTER_COUNT, _SEED_QUANTILES = 12, (0.95, 0.975)
_ROWS_PER_COMPONENT, _MAX_COMPONENT_COUNT = 300, 5
_THRESHOLD_QUANTILE = 0.98  # of the other images' scores
_MIN_SIZE = 20
_GROWTH_PRIOR = 0.15  # samples of the whole set's covariance, for each dimension
_MAX_ROUNDS = 3


class _Criterion(NamedTuple):
    """The minimum values at which a cluster is foreign."""

    size_fraction: float  # smaller clusters also form in the inliers' own tails
    far_fraction: float  # of its members, above the threshold
    median_ranks: tuple[float, float]  # of its members, by each network score


# A cluster that is separate from the inliers needs an unfamiliar subject. One that overlaps them
# must be anomalous to both networks, since a rare class of inliers is hard for only one.
_SEPARATE, _OVERLAPPING = _Criterion(0.015, 0.75, (0.7, 0)), _Criterion(0.026, 0.25, (0.9, 0.9))


def _standardize(scores: Float[np.ndarray, " N"], reference: Mask) -> Float[np.ndarray, " N"]:
    median, upper = np.quantile(scores[reference], [0.5, 0.85])
    return (scores - median) / (upper - median + 1e-3)


def _find_in_sample(
    x: Float[np.ndarray, "N D"], vectors: Sequence[np.ndarray], scores: Sequence[np.ndarray]
) -> Mask:
    """Return the members of every foreign cluster. `scores[0]` measures the subject."""
    excluded, z = (
        np.zeros(len(x), bool),
        outlier_clusters.standardize_features(x, np.ones(len(x), bool)),
    )
    components = outlier_clusters.run_kmeans(
        z, min(len(x) // _ROWS_PER_COMPONENT, _MAX_COMPONENT_COUNT)
    )
    directions, ranks = (
        outlier_clusters.compute_directions(z, ~excluded),
        np.argsort(np.argsort(scores), axis=1) / len(x),
    )
    labels = outlier_clusters.run_kmeans(directions, _SEED_CLUSTER_COUNT)
    seeds = [*(labels == label for label in np.unique(labels)), ranks[0] > _SEED_QUANTILES[0]]
    joint_seeds = [ranks.min(0) > np.quantile(ranks.min(0), level) for level in _SEED_QUANTILES]

    def refine_all(starts: Sequence[Mask], prior: float) -> list[Mask]:
        refined = (
            outlier_clusters.refine_cluster(x, components, s & ~excluded, excluded, prior)
            for s in starts
        )
        return [cluster for cluster in refined if cluster is not None]

    def is_foreign(cluster: Mask, criterion: _Criterion) -> bool:
        is_large = cluster.sum() >= max(criterion.size_fraction * len(x), _MIN_SIZE)
        if not is_large or any(np.median(ranks[:, cluster], axis=1) < criterion.median_ranks):
            return False
        rest = ~cluster & ~excluded
        held_out = (outlier_clusters.compute_anomaly_scores(v, components, rest) for v in vectors)
        total = np.sum([_standardize(term, rest).clip(0) for term in (*scores, *held_out)], axis=0)
        is_far = total[cluster] > np.quantile(total[rest], _THRESHOLD_QUANTILE)
        return bool(is_far.mean() >= criterion.far_fraction)

    for _ in range(_MAX_ROUNDS):
        # A seed grows under the prior, and then only a separate cluster persists without it.
        overlapping = refine_all(joint_seeds, _GROWTH_PRIOR)
        separate = refine_all([*overlapping, *refine_all(seeds, _GROWTH_PRIOR)], 0.0)
        # A cluster of this size is a second kind of inlier, and so is every part of it.
        is_mode = np.any(
            [np.zeros_like(excluded), *(c for c in separate if c.mean() >= MIN_MODE_FRACTION)],
            axis=0,
        )
        foreign = [
            cluster
            for clusters, criterion in ((separate, _SEPARATE), (overlapping, _OVERLAPPING))
            for cluster in clusters
            if cluster.mean() < MIN_MODE_FRACTION
            and is_mode[cluster].mean() < 0.5
            and is_foreign(cluster, criterion)
        ]
        if not foreign:
            break
        excluded |= min(foreign, key=np.sum)  # a larger one has gathered inliers too
    return excluded


def find_foreign_clusters(
    vectors: Sequence[Float[np.ndarray, "N _"]], scores: Sequence[Float[np.ndarray, " N"]]
) -> Mask:
    """Find the clusters below `MIN_MODE_FRACTION` that the other images' model does not explain.

    Args:
      vectors: the features that mixtures are fitted to, one row for each group of duplicates.
      scores: two anomaly scores that no mixture affects. The first one measures the subject.

    Returns:
      Whether each row belongs to such a cluster.
    """
    from threadpoolctl import threadpool_limits

    everything = np.ones(len(scores[0]), bool)
    x = np.column_stack([*vectors, *(np.arcsinh(_standardize(s, everything)) for s in scores)])
    x, order = x.astype(np.float32), np.random.default_rng(0).permutation(len(x))
    sample, foreign = order[:_SAMPLE_SIZE], ~everything
    with threadpool_limits(1):  # threads contend on such small matrices
        foreign[sample] = _find_in_sample(
            x[sample], [v[sample] for v in vectors], [s[sample] for s in scores]
        )
        if foreign.any() and len(x) > _SAMPLE_SIZE:
            z = outlier_clusters.standardize_features(x, ~foreign)
            components, others = (
                outlier_clusters.run_kmeans(z, _MAX_COMPONENT_COUNT),
                order[_SAMPLE_SIZE:],
            )
            unseen = np.isin(np.arange(len(x)), others)
            foreign |= (
                unseen
                & outlier_clusters.assign_to_cluster(x, components, foreign, unseen, _GROWTH_PRIOR)[
                    0
                ]
            )
    return foreign
