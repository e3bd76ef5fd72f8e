"""Filters for blank images, masks and extreme outliers, which need no trained model."""

import math
import os
import re
from collections.abc import Callable

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

from debias_vae.data import pixels
from debias_vae.data.batch import Batch
from debias_vae.maths import neighbors, pooling, statistics
from debias_vae.maths.modes import MIN_MODE_FRACTION, MIN_MODE_SIZE
from debias_vae.quality.outlier_clusters import OutlierClusters, find_outlier_clusters

Mask = Bool[np.ndarray, " N"]

BLANK = "it is blank"
MASK = "it is the mask of another image"
FOREIGN = "it is nothing like the other images"

_MAX_BLANK_CONTRAST = 0.02  # relative to the upper quartile, so half of a data set may be blank
_MASK_WORDS = "masks?|gt|ground[_ -]?truth|seg|segmentation|labels?|annotations?"
_MASK_AFFIX = re.compile(rf"[_. -](?:{_MASK_WORDS})$|^(?:{_MASK_WORDS})[_. -]", re.IGNORECASE)
_CLUSTER_SAMPLE_SIZE = 2500
_MIN_IMAGE_COUNT = 40  # for the statistical outlier search
_EXTREME_ANOMALY_SCORE = 40.0
# An embedding outlier's maximum similarity, relative to the median, and its minimum z-score.
_STRICT_OUTLIER_LIMITS = (0.55, 6.0)
# Diverse clean photos exceed the loose limits at up to this rate, so only a higher rate counts.
_LOOSE_OUTLIER_LIMITS, _MAX_CLEAN_OUTLIER_RATE = (0.3, 2.2), 0.025
_MAX_REFERENCE_COUNT = 8192


def find_blank_images(images: Float[np.ndarray, "N S S C"]) -> Mask:
    """Find the images that have almost no contrast, relative to the others.

    Args:
      images: pixels in [0, 1].

    Returns:
      True for each blank image.
    """
    contrast = pixels.to_gray(images, 16).std((1, 2))
    return contrast < _MAX_BLANK_CONTRAST * np.quantile(contrast, 0.75) - 1e-6


def find_mask_images(images: Batch) -> Mask:
    """Find the files that are named as another image's mask and have two intensity levels.

    Args:
      images: the images, with their paths as ids.

    Returns:
      True for each mask.
    """
    paths = [os.path.split(os.path.splitext(str(name))[0]) for name in images.ids]
    base_names = [_MASK_AFFIX.sub("", stem) for _, stem in paths]
    has_mask_name = np.array(
        [
            stem != base or bool(re.fullmatch(_MASK_WORDS, os.path.basename(directory), re.I))
            for (directory, stem), base in zip(paths, base_names, strict=True)
        ]
    )
    image_names = {base_names[index] for index in np.flatnonzero(~has_mask_name)}
    candidates = np.flatnonzero(has_mask_name & [base in image_names for base in base_names])
    luma = pixels.to_gray(images.pixels[candidates])
    low, high = luma.min((1, 2), keepdims=True), luma.max((1, 2), keepdims=True)
    is_saturated = np.minimum(luma - low, high - luma) <= 0.05 * (high - low)
    return np.isin(np.arange(len(paths)), candidates[is_saturated.mean((1, 2)) > 0.6])


def _compute_features(
    images: Float[np.ndarray, "N S S C"], indices: Int[np.ndarray, " M"], white_level: float
) -> tuple[Float[np.ndarray, "M A"], Float[np.ndarray, "M L"]]:
    """Return the acquisition features and the layout features of `images[indices]`."""

    def map_chunks(function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        chunks = np.array_split(indices, -(-len(indices) // 256))
        return np.concatenate([function(images[chunk] / white_level) for chunk in chunks])

    acquisition = map_chunks(lambda x: statistics.compute_acquisition_features(pixels.to_gray(x)))
    if (is_color := map_chunks(pixels.is_color)).mean() > 0.5:
        chroma = map_chunks(
            lambda x: statistics.compute_chroma_features(
                pooling.average_pool(np.moveaxis(x, 3, 1), 32)
            )
        )
        chroma[~is_color] = np.median(chroma[is_color], axis=0)  # a gray photo is not an outlier
        acquisition = np.column_stack([acquisition, chroma])
    return acquisition, map_chunks(lambda x: statistics.compute_layout_features(pixels.to_gray(x)))


def find_statistical_outliers(
    images: Float[np.ndarray, "N S S C"], indices: Int[np.ndarray, " M"], exhaustive: bool = True
) -> OutlierClusters:
    """Score and cluster images by their low-level statistics.

    Args:
      images: pixels in [0, 1].
      indices: the images to examine. With fewer than 40, all are inliers.
      exhaustive: if false, the search stops when a random sample has almost no extreme outliers.

    Returns:
      The anomaly score and the outlier cluster of each of `indices`.
    """
    from threadpoolctl import threadpool_limits

    result = OutlierClusters(np.zeros(len(indices)), np.zeros(len(indices), int))
    order = np.random.default_rng(0).permutation(len(indices))
    sample = order[:_CLUSTER_SAMPLE_SIZE]
    white_level = pixels.compute_median_max(images[indices[sample]])
    stages = [order] if exhaustive or len(order) == len(sample) else [sample, order]
    for subset in stages if len(indices) >= _MIN_IMAGE_COUNT else ():
        with threadpool_limits(1):  # BLAS threads slow down matrices this small
            result.anomaly_scores[subset], result.cluster_ids[subset] = find_outlier_clusters(
                *_compute_features(images, indices[subset], white_level), _CLUSTER_SAMPLE_SIZE
            )
        if np.mean(is_extreme_outlier(result)[subset]) < 0.002:
            break
    return result


def is_extreme_outlier(clusters: OutlierClusters) -> Mask:
    """Test which images belong to an outlier cluster or have an extreme anomaly score.

    Args:
      clusters: the result of `find_statistical_outliers`.

    Returns:
      True for each extreme outlier.
    """
    return (clusters.cluster_ids > 0) | (clusters.anomaly_scores > _EXTREME_ANOMALY_SCORE)


def compute_knn_similarities(
    embeddings: Float[np.ndarray, "N D"], reference_mask: Mask, k: int
) -> Float[np.ndarray, "N K"]:
    """Compute each image's cosine similarity to its nearest reference images, except itself.

    Args:
      embeddings: one unit vector per image.
      reference_mask: the images that may serve as neighbors. At most 8,192 are sampled.
      k: the number of neighbors, which is reduced if there are too few references.

    Returns:
      The similarities in descending order.
    """
    references = np.flatnonzero(reference_mask)
    if len(references) > _MAX_REFERENCE_COUNT:
        references = np.random.default_rng(0).choice(references, _MAX_REFERENCE_COUNT, False)
    ids, k = (np.arange(len(embeddings)), references), max(min(k, len(references) - 1), 1)
    similarities, _ = neighbors.find_nearest_neighbors(
        embeddings, embeddings[references], k, 0, ids
    )
    return similarities.clip(-1)


def compute_robust_z(
    values: Float[np.ndarray, " N"], reference_mask: Mask, min_std: float
) -> Float[np.ndarray, " N"]:
    """Standardize values by the median and the 80th percentile of the reference values.

    Args:
      values: the values to standardize.
      reference_mask: the values that give the median and the standard deviation.
      min_std: a lower bound on the standard deviation.

    Returns:
      The z-score of each value.
    """
    median, upper = np.quantile(values[reference_mask], [0.5, 0.8])
    return (values - median) / max((upper - median) / 0.84, min_std)


def find_embedding_outliers(embeddings: Float[np.ndarray, "N D"]) -> Mask:
    """Find the images whose subject is unrelated to that of any 8% of the data set.

    Args:
      embeddings: the backbone's class-token embedding of each image, as a unit vector.

    Returns:
      True for each outlier.
    """
    all_images = np.ones(len(embeddings), bool)
    k = max(math.ceil(MIN_MODE_FRACTION * len(embeddings)), MIN_MODE_SIZE) - 1
    similarity = compute_knn_similarities(embeddings, all_images, k)[:, -1]
    z_scores = compute_robust_z(-similarity, all_images, 0.02)
    strict, loose = (
        (similarity < max_ratio * np.median(similarity)) & (z_scores > min_z)
        for max_ratio, min_z in (_STRICT_OUTLIER_LIMITS, _LOOSE_OUTLIER_LIMITS)
    )
    return strict | (loose & (loose.mean() > _MAX_CLEAN_OUTLIER_RATE))


def select_reasons(*checks: tuple[Mask, str]) -> Shaped[np.ndarray, " N"]:
    """Select the reason of the first check that is true for each image.

    Args:
      *checks: pairs of a mask and its reason, in order of precedence.

    Returns:
      An object array of reasons, with "" where no check is true.
    """
    return np.select([mask for mask, _ in checks], [text for _, text in checks], "").astype(object)


def find_blanks_and_masks(images: Batch) -> Shaped[np.ndarray, " N"]:
    """Find the images that have no content to learn from.

    Args:
      images: the images, with their paths as ids.

    Returns:
      `MASK`, `BLANK` or "" for each image.
    """
    return select_reasons(
        (find_mask_images(images), MASK), (find_blank_images(images.pixels), BLANK)
    )


def find_outlier_groups(
    images: Float[np.ndarray, "N S S C"], groups: Int[np.ndarray, " N"]
) -> Mask:
    """Find the extreme outliers among small images.

    Args:
      images: pixels in [0, 1].
      groups: each image's duplicate group. A group counts once, or a burst would form a cluster.

    Returns:
      True for each image of an outlier group.
    """
    _, first_indices, inverse = np.unique(groups, return_index=True, return_inverse=True)
    clusters = find_statistical_outliers(images, first_indices, exhaustive=False)
    # A second product is as anomalous as foreign images are. Only its size distinguishes it.
    ids = clusters.cluster_ids
    fractions = np.minimum(np.bincount(ids) / len(ids), np.bincount(ids[inverse]) / len(inverse))
    is_inlier_mode = (ids > 0) & (fractions[ids] >= MIN_MODE_FRACTION)
    return (is_extreme_outlier(clusters) & ~is_inlier_mode)[inverse]
