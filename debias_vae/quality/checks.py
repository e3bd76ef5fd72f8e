"""The audit's checks. Each estimates what is normal from the inlier majority of the data set."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from debias_vae.data import pixels
from debias_vae.data.duplicates import edge_graph
from debias_vae.maths import pooling, statistics, tails
from debias_vae.quality import filters
from debias_vae.quality.filters import Mask, compute_knn_similarities, compute_robust_z

Values = Float[np.ndarray, " N"]
Classes = Int[np.ndarray, " N"]  # -1 for an unlabeled image

# A blurry image meets both: a robust z-score, and a ratio to the median sharpness.
_MIN_BLUR_Z, _MAX_SHARPNESS_RATIO = 3.5, 0.55
_MIN_GRAPHIC_FLATNESS = 0.6  # fraction of an image that has no sensor noise
_MIN_NEIGHBOR_COUNT, _NEIGHBOR_FRACTION = 10, 0.06
_CLASS_NEIGHBOR_COUNT = 5
_MIN_SEPARABLE_FRACTION = 0.7  # of a class, that must be nearest to it for labels to be suggested
_NATS_PER_STD = 2.15  # a logistic tail, since real data sets are heavy-tailed
_CLUSTER_NATS = 9.0  # added to the score of each member of an outlier cluster


class SharpnessStatistics(NamedTuple):
    """`statistics.compute_sharpness` and `statistics.compute_flatness` of each image."""

    sharpness: Values
    flatness: Values


def compute_sharpness_statistics(images: Float[np.ndarray, "N S S C"]) -> SharpnessStatistics:
    """Measure the sharpness and the flatness of each image.

    Args:
      images: pixels in [0, 1], which are measured at their own resolution.

    Returns:
      Both statistics of each image.
    """
    gray = pixels.to_gray(images, images.shape[1])
    return SharpnessStatistics(
        statistics.compute_sharpness(gray), statistics.compute_flatness(gray)
    )


def find_blurry_images(sharpness: Values, reference_mask: Mask) -> Mask:
    """Find the images that are far less sharp than the reference images.

    Args:
      sharpness: the log sharpness of each image.
      reference_mask: the images that define normal sharpness.

    Returns:
      True for each blurry image.
    """
    is_low = sharpness < np.median(sharpness[reference_mask]) + np.log(_MAX_SHARPNESS_RATIO)
    return is_low & (compute_robust_z(-sharpness, reference_mask, 0.02) > _MIN_BLUR_Z)


def find_graphics(flatness: Values, reference_mask: Mask) -> Mask:
    """Find the drawings, screenshots and placeholders in a data set of photos.

    Args:
      flatness: the fraction of each image that has no sensor noise.
      reference_mask: the images that decide whether the data set consists of photos.

    Returns:
      True for each graphic. All false if the reference images are not photos.
    """
    return (flatness > _MIN_GRAPHIC_FLATNESS) & (
        np.quantile(flatness[reference_mask], 0.8) < _MIN_GRAPHIC_FLATNESS / 3
    )


def _select_eligible_classes(classes: Classes, reference_mask: Mask) -> Int[np.ndarray, " K"]:
    """Return the classes that have enough reference images for a nearest-neighbor search."""
    class_sizes = np.bincount(classes[reference_mask & (classes >= 0)], minlength=1)
    return np.flatnonzero(class_sizes > _CLASS_NEIGHBOR_COUNT)


def score_by_statistics(
    images: Float[np.ndarray, "N S S C"], reference_mask: Mask, classes: Classes
) -> Values:
    """Score how anomalous each reference image's low-level statistics are.

    Args:
      images: pixels in [0, 1].
      reference_mask: the images to fit and to score. The others score 0.
      classes: each image's class. A class that forms an outlier cluster is scored on its own,
        since it may come from another source.

    Returns:
      The negative log tail probability of each image under the inlier majority.
    """
    clusters = filters.find_statistical_outliers(images, np.flatnonzero(reference_mask))
    # An exponential tail on this scale is a power law, which gives conservative probabilities.
    compressed = 10 * np.arcsinh(clusters.anomaly_scores)
    normalizer = tails.fit_normalizer(compressed[~filters.is_extreme_outlier(clusters)])
    scores, is_clustered = np.zeros(len(images)), clusters.cluster_ids > 0
    scores[reference_mask] = tails.surprise(normalizer, compressed) + _CLUSTER_NATS * is_clustered
    for label in _select_eligible_classes(classes, reference_mask):
        members = reference_mask & (classes == label)
        if is_clustered[members[reference_mask]].mean() > 0.5:
            scores[members] = score_by_statistics(images, members, np.full_like(classes, -1))[
                members
            ]
    return scores


def _compute_knn_distance(vectors: Float[np.ndarray, "N D"], reference_mask: Mask) -> Values:
    """Return the negative log of each unit vector's mean similarity to its nearest references."""
    size = reference_mask.sum()
    k = min(max(_MIN_NEIGHBOR_COUNT, round(_NEIGHBOR_FRACTION * size)), 256, size // 2)
    return -np.log(compute_knn_similarities(vectors, reference_mask, k).mean(1).clip(0.02))


def score_by_embeddings(
    embeddings: Float[np.ndarray, "N D"], reference_mask: Mask, classes: Classes
) -> Values:
    """Score how far each image's embedding is from the nearest ones of its class.

    Args:
      embeddings: the backbone's global embedding of each image.
      reference_mask: the images that may serve as neighbors.
      classes: each image's class. An image that is unlabeled, or whose class is too small, is
        compared with all reference images.

    Returns:
      The negative log tail probability of each image under the inlier majority.
    """
    vectors, inliers = embeddings / np.linalg.norm(embeddings, axis=1)[:, None], reference_mask
    for _ in range(3):  # outliers mask one another until the most extreme are removed
        distances = _compute_knn_distance(vectors, inliers)
        for label in _select_eligible_classes(classes, inliers):
            members = classes == label
            distances[members] = _compute_knn_distance(vectors[members], inliers[members])
        z_scores = compute_robust_z(distances, inliers, 0.003)
        inliers = reference_mask & (z_scores < 3.5)
    return np.logaddexp(0, _NATS_PER_STD * z_scores)


def compute_edge_embeddings(images: Float[np.ndarray, "N S S C"]) -> Float[np.ndarray, "N D"]:
    """Compute embeddings from the images' edges, for use without a backbone.

    Args:
      images: pixels in [0, 1].

    Returns:
      One unit vector per image.
    """
    edges = pooling.average_pool(edge_graph.compute_edges(images), 16).reshape(len(images), -1)
    return edges / (np.linalg.norm(edges, axis=1, keepdims=True) + 1e-9)


def compute_label_fit(
    embeddings: Float[np.ndarray, "N D"], classes: Classes, reference_mask: Mask, query_mask: Mask
) -> Values:
    """Compute how similar some images are to the nearest members of their own class.

    Args:
      embeddings: one unit vector per image.
      classes: each image's class.
      reference_mask: the images that may serve as neighbors.
      query_mask: the images to judge.

    Returns:
      The mean cosine similarity of each query, or -1 if its class has no references. Unlabeled
      images and those that are not queries get -2.
    """
    fit = np.where(query_mask & (classes >= 0), -1.0, -2.0)
    for label in np.intersect1d(classes[fit == -1], classes[reference_mask]):
        members = classes == label
        fit[members & query_mask] = compute_knn_similarities(
            embeddings[members], reference_mask[members], _CLASS_NEIGHBOR_COUNT
        ).mean(1)[query_mask[members]]
    return fit


def suggest_labels(
    embeddings: Float[np.ndarray, "N D"], classes: Classes, reference_mask: Mask, min_z: float
) -> Int[np.ndarray, " N"]:
    """Find the images that clearly fit another class better than their own.

    Classes that the embeddings cannot separate give no suggestions.

    Args:
      embeddings: one unit vector per image.
      classes: each image's class.
      reference_mask: the images that may serve as neighbors.
      min_z: how many robust standard deviations an image's margin (similarity to its own class
        minus that to the nearest other class) must lie below the median margin of its class.

    Returns:
      The suggested class of each image, or -1.
    """
    eligible = _select_eligible_classes(classes, reference_mask)
    own_similarity, other_similarity = np.full((2, len(classes)), -1.0)
    nearest_other_class, suggested = np.full((2, len(classes)), -1)
    for label in eligible:
        members = classes == label
        similarity = compute_knn_similarities(
            embeddings, reference_mask & members, _CLASS_NEIGHBOR_COUNT
        ).mean(1)
        is_closer = ~members & (similarity > other_similarity)
        own_similarity[members] = similarity[members]
        other_similarity[is_closer], nearest_other_class[is_closer] = similarity[is_closer], label
    margins = own_similarity - other_similarity
    for label in eligible if len(eligible) > 1 else ():
        references = reference_mask & (classes == label)
        is_mislabeled = (
            (classes == label)
            & (compute_robust_z(-margins, references, 0.01) > min_z)
            & (margins < -np.median(margins[references]) / 3)
            & (np.mean(margins[references] > 0) > _MIN_SEPARABLE_FRACTION)
        )
        suggested[is_mislabeled] = nearest_other_class[is_mislabeled]
    for label in eligible:  # the image must also be as similar to that class as its members are
        min_similarity = np.quantile(own_similarity[reference_mask & (classes == label)], 0.02)
        suggested[(suggested == label) & (other_similarity < min_similarity)] = -1
    return suggested
