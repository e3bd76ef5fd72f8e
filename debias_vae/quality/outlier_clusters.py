"""Finds outliers among feature vectors, even where they are numerous and mutually similar.

A mixture that is fitted to all rows learns a cluster of outliers as one more component. So each
candidate cluster is held out in turn and scored under a mixture of the other rows. It is an outlier
cluster if its score is high, or moderately high while its nearest neighbors are its own members.
"""

import warnings
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import linalg

from debias_vae.maths import neighbors

Features = Float[np.ndarray, "N D"]
Mask = Bool[np.ndarray, " N"]
ComponentIds = Int[np.ndarray, " N"]

_RIDGE, _SHRINKAGE, _MIN_STD = 0.03, 0.05, 0.05
_MIN_CLUSTER_SIZE, _MAX_CLUSTER_FRACTION = 5, 0.3
_ROWS_PER_COMPONENT, _MAX_COMPONENT_COUNT = 300, 8
_NEIGHBOR_COUNT = 10
_MAX_REFINEMENT_STEPS, _MAX_CLUSTER_COUNT = 10, 3
# Thresholds on the 10th percentile of a cluster's anomaly scores.
_MIN_SCORE, _MIN_ISOLATED_SCORE = 2.2, 1.5
_SMALL_SAMPLE_SIZE, _INLIER_TAIL_FRACTION = 200, 0.035
_MIN_ISOLATED_SIZE = 15  # a few near-duplicates are isolated too
_MIN_ISOLATION = 0.8  # fraction of the members' nearest neighbors that are members


class OutlierClusters(NamedTuple):
    """The anomaly score and the outlier cluster of each row."""

    anomaly_scores: Float[np.ndarray, " N"]  # 0 at the inliers' median, 1 at their 95th percentile
    cluster_ids: Int[np.ndarray, " N"]  # from 1, or 0 for a row in no outlier cluster


def _compute_log_density(z: Features, members: Mask, prior: float = 0.0) -> Float[np.ndarray, " N"]:
    """Return each row's leave-one-out log density under the members' size-weighted Gaussian."""
    count, dimension = int(members.sum()), z.shape[1]
    centered = z - z[members].mean(0)
    covariance = centered[members].T @ centered[members] / count
    own_weight = count / (count + prior * dimension)
    if prior:
        covariance = own_weight * covariance + (1 - own_weight) * np.cov(z.T, dtype=z.dtype)
    covariance[np.diag_indices(dimension)] += _RIDGE + _SHRINKAGE * dimension / count * (not prior)
    cholesky = np.linalg.cholesky(covariance)
    whitened = centered @ linalg.get_lapack_funcs("trtri", [cholesky])(cholesky, lower=True)[0].T
    squared_distances = np.einsum("nd,nd->n", whitened, whitened)
    squared_distances[members] /= np.maximum(
        1 - own_weight * squared_distances[members] / count, 0.05
    )
    return np.log(count) - np.log(cholesky.diagonal()).sum() - squared_distances / 2


def _compute_component_densities(
    z: Features, component_ids: ComponentIds, inlier_mask: Mask
) -> Float[np.ndarray, "K N"]:
    """Return each row's log density under each component that has enough inliers."""
    sizes = np.bincount(component_ids[inlier_mask])
    large = np.flatnonzero(sizes >= min(_ROWS_PER_COMPONENT // 5, int(sizes.max())))
    return np.array([_compute_log_density(z, inlier_mask & (component_ids == i)) for i in large])


def standardize_features(x: Features, inlier_mask: Mask) -> Features:
    """Scale features by the inliers' moments.

    Args:
      x: the features.
      inlier_mask: the rows that give the mean and the standard deviation.

    Returns:
      The standardized features of all rows.
    """
    return (x - x[inlier_mask].mean(0)) / (x[inlier_mask].std(0) + _MIN_STD)


def compute_anomaly_scores(
    x: Features, component_ids: ComponentIds, inlier_mask: Mask
) -> Float[np.ndarray, " N"]:
    """Score rows under a mixture of the inliers.

    Args:
      x: the features.
      component_ids: each row's mixture component.
      inlier_mask: the rows that the mixture is fitted to.

    Returns:
      Each row's negative log density, scaled as `OutlierClusters.anomaly_scores`.
    """
    z = standardize_features(x, inlier_mask)
    scores = -_compute_component_densities(z, component_ids, inlier_mask).max(0)
    median, upper = np.quantile(scores[inlier_mask], [0.5, 0.95])
    return (scores - median) / max(upper - median, 5.0)


def run_kmeans(z: Features, cluster_count: int) -> ComponentIds:
    """Cluster rows by k-means.

    Args:
      z: standardized features.
      cluster_count: is clipped to the range from one to the number of rows.

    Returns:
      Each row's cluster.
    """
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning

    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # few distinct rows
        return KMeans(min(max(cluster_count, 1), len(z)), n_init=1, random_state=0).fit_predict(z)


def compute_directions(z: Features, inlier_mask: Mask) -> Features:
    """Whiten rows, and scale them to unit length.

    Args:
      z: standardized features.
      inlier_mask: the rows that give the covariance.

    Returns:
      The direction in which each row deviates.
    """
    variances, axes = np.linalg.eigh(z[inlier_mask].T @ z[inlier_mask] / inlier_mask.sum())
    directions = z @ axes / np.sqrt(variances.clip(0) + _MIN_STD)
    return directions / (np.linalg.norm(directions, axis=1, keepdims=True) + 1e-9)


def assign_to_cluster(
    x: Features, component_ids: ComponentIds, cluster: Mask, excluded: Mask, prior: float = 0.0
) -> tuple[Mask, ComponentIds]:
    """Take one step of hard EM between a cluster and the inliers' mixture.

    Args:
      x: the features.
      component_ids: each row's mixture component.
      cluster: the current members.
      excluded: rows that the mixture is not fitted to.
      prior: samples of all rows' covariance, for each dimension, that widen the cluster's.

    Returns:
      The rows that the cluster explains best, and each row's best component.
    """
    z = standardize_features(x, ~cluster & ~excluded)
    densities = _compute_component_densities(z, component_ids, ~cluster & ~excluded)
    return _compute_log_density(z, cluster, prior) > densities.max(0), densities.argmax(0)


def refine_cluster(
    x: Features, component_ids: ComponentIds, cluster: Mask, excluded: Mask, prior: float = 0.0
) -> Mask | None:
    """Repeat `assign_to_cluster` until it converges.

    Args:
      x: the features.
      component_ids: each row's mixture component.
      cluster: the initial members.
      excluded: rows that belong to neither the cluster nor the inliers.
      prior: as for `assign_to_cluster`.

    Returns:
      The members, or None if their number leaves the allowed range.
    """
    for _ in range(_MAX_REFINEMENT_STEPS):
        if not _MIN_CLUSTER_SIZE <= cluster.sum() <= _MAX_CLUSTER_FRACTION * len(x):
            return None
        updated, component_ids = assign_to_cluster(x, component_ids, cluster, excluded, prior)
        updated &= ~excluded
        if np.sum(updated != cluster) <= 0.01 * cluster.sum():
            break
        cluster = updated
    return cluster if _MIN_CLUSTER_SIZE <= cluster.sum() <= _MAX_CLUSTER_FRACTION * len(x) else None


def _find_next_cluster(x: Features, scoring_columns: slice, excluded: Mask) -> Mask | None:
    """Return the strongest outlier cluster among the rows that are not `excluded`, or None."""
    z = standardize_features(x, ~excluded)
    directions = compute_directions(z, ~excluded)
    fine_ids, coarse_ids = (
        run_kmeans(z, min(len(x) // _ROWS_PER_COMPONENT, max_count))
        for max_count in (_MAX_COMPONENT_COUNT, _MAX_COMPONENT_COUNT // 2)
    )
    core = ~excluded
    for fraction in (0.5, 0.5, 0.75, 0.75):
        distances = -_compute_log_density(z, core)
        core = distances <= np.quantile(distances, fraction)
    seeds = [distances > np.quantile(distances[~excluded], level) for level in (0.9, 0.98)]
    for labels in (run_kmeans(directions, count) for count in (8, 24)):
        seeds += [labels == label for label in np.unique(labels)]

    best_strength, best_cluster = 0.0, None
    for seed in seeds:
        if (cluster := refine_cluster(x, fine_ids, seed & ~excluded, excluded)) is None:
            continue
        scores = compute_anomaly_scores(x[:, scoring_columns], coarse_ids, ~cluster & ~excluded)
        if (low_score := np.quantile(scores[cluster], 0.1)) < _MIN_ISOLATED_SCORE:
            continue
        k = min(_NEIGHBOR_COUNT, (size := int(cluster.sum())) // 2) + 1
        nearest = neighbors.find_nearest_neighbors(directions[cluster], directions, k)[1]
        # The inliers' own tail scores high too, and the higher the fewer rows are taken from it.
        tail_factor = np.clip(_INLIER_TAIL_FRACTION / cluster.mean(), 1, 2.5) ** 2
        threshold = (
            _MIN_ISOLATED_SCORE
            if (cluster | excluded)[nearest].mean() >= _MIN_ISOLATION and size >= _MIN_ISOLATED_SIZE
            else _MIN_SCORE * (1 + _SMALL_SAMPLE_SIZE / len(x)) * tail_factor
        )
        if low_score >= threshold and low_score * size**0.5 > best_strength:
            best_strength, best_cluster = low_score * size**0.5, cluster
    return best_cluster


def find_outlier_clusters(
    scoring_features: Features, clustering_features: Features, sample_size: int
) -> OutlierClusters:
    """Score every row, and assign the members of up to three outlier clusters.

    Args:
      scoring_features: the columns that determine a row's anomaly score.
      clustering_features: further columns, which only help to form clusters.
      sample_size: clusters are searched for among this many leading rows, which must be a random
        sample. The remaining rows are assigned to them afterwards.

    Returns:
      The anomaly score and the cluster of each row.
    """
    x = np.column_stack([scoring_features, clustering_features])
    scoring_columns, sample = slice(scoring_features.shape[1]), x[:sample_size]
    excluded, padding = np.zeros(len(sample), bool), (0, len(x) - len(sample))
    clusters: list[Mask] = []
    while (
        len(clusters) < _MAX_CLUSTER_COUNT
        and excluded.mean() <= _MAX_CLUSTER_FRACTION
        and (found := _find_next_cluster(sample, scoring_columns, excluded)) is not None
    ):
        clusters.append(np.pad(found, padding))
        excluded |= found
    inlier_mask = np.pad(~excluded, padding)
    z = standardize_features(x, inlier_mask)
    ids = run_kmeans(z, min(len(sample) // _ROWS_PER_COMPONENT, _MAX_COMPONENT_COUNT // 2))
    scores = compute_anomaly_scores(x[:, scoring_columns], ids, inlier_mask)
    # Refit without isolated extreme outliers, which would inflate the covariance.
    scores = compute_anomaly_scores(
        x[:, scoring_columns], ids, inlier_mask & (scores < 10 * _MIN_SCORE)
    )
    inlier_density = _compute_component_densities(z, ids, inlier_mask).max(0)
    cluster_ids = np.zeros(len(x), int)
    for cluster_id, cluster in enumerate(clusters, 1):
        is_closer = _compute_log_density(z, cluster) > inlier_density
        cluster_ids[
            cluster | (is_closer & (scores > _MIN_ISOLATED_SCORE / 3) & (cluster_ids == 0))
        ] = cluster_id
    return OutlierClusters(scores, cluster_ids)
