"""Groups small images by coarse appearance, which finds bursts and shuffled video frames."""

import math

import numpy as np
from jaxtyping import Float, Int
from scipy.cluster.hierarchy import DisjointSet

from debias_vae.maths.neighbors import partition_by_random_projection
from debias_vae.maths.stretch import contrast_stretch

_COARSE_SIZE = 8
_DESCRIPTOR_SIZE = 128
_NOISE_VARIANCE_FRACTION = 0.002  # whitening does not amplify directions with less variance
# A minimum cosine, and the maximum size of a group that pairs above it may form: a fraction of the
# images, and a count. Merely similar images can chain across a class, so their groups stay small.
_GROUP_SIZE_LIMITS = ((0.97, 1 / 10, math.inf), (0.8, 1 / 25, 32), (0.5, 1 / 200, 32))
# A pair are duplicates above this cosine, or below this ratio of the distance to the 20th neighbor.
_DUPLICATE_COSINE, _BACKGROUND_RANK, _MAX_DISTANCE_RATIO = 0.997, 20, 0.2
# If a larger fraction of the images has a duplicate, the data set was shot in bursts, and merely
# similar images are grouped too. In other data sets that would make p-values too large.
_MIN_BURST_FRACTION = 0.1
_MAX_CELL_SIZE = 4096  # images that are compared exhaustively
_PARTITION_COUNT = 3
_MAX_MERGE_ROUNDS = 6


def _compute_descriptors(images: Float[np.ndarray, "N S S C"]) -> Float[np.ndarray, "N D"]:
    """Return unit vectors, whitened to attenuate what all images have in common."""
    count, stride = len(images), images.shape[1] // _COARSE_SIZE
    rows = images.reshape(count, _COARSE_SIZE, stride, -1).mean(2)
    coarse = rows.reshape(count, _COARSE_SIZE, _COARSE_SIZE, stride, -1).mean(3)
    x = contrast_stretch(coarse).reshape(count, -1)
    x = x - x.mean(0)
    variances, axes = (part[..., -_DESCRIPTOR_SIZE:] for part in np.linalg.eigh(x.T @ x))
    x = x @ axes / np.sqrt(variances.clip(0) + _NOISE_VARIANCE_FRACTION * variances.sum() + 1e-6)
    return x / (np.linalg.norm(x, axis=1, keepdims=True) + 1e-12)


def _get_max_group_sizes(cosines: Float[np.ndarray, " M"], count: int) -> Float[np.ndarray, " M"]:
    """Return the size of the largest group that a pair at each cosine may form, of `count`."""
    limits = [min(fraction * count, max_size) for _, fraction, max_size in _GROUP_SIZE_LIMITS]
    return np.select([cosines > min_cosine for min_cosine, _, _ in _GROUP_SIZE_LIMITS], limits)


def _compute_duplicate_thresholds(cosines: Float[np.ndarray, "M M"]) -> Float[np.ndarray, " M"]:
    """Return the cosine above which a neighbor of each image is its duplicate."""
    rank = 1 + min(_BACKGROUND_RANK, len(cosines) // 2)  # the nearest is the image itself
    background = np.partition(cosines, -rank, axis=1)[:, -rank]
    return np.minimum(1 - _MAX_DISTANCE_RATIO * (1 - background), _DUPLICATE_COSINE)


def _estimate_duplicate_rate(rng: np.random.Generator, vectors: Float[np.ndarray, "N D"]) -> float:
    """Return the fraction of the images that have a duplicate."""
    cells = partition_by_random_projection(rng, vectors, _MAX_CELL_SIZE)
    rates = [
        np.mean(np.sum(cosines > _compute_duplicate_thresholds(cosines)[:, None], axis=1) > 1)
        for cosines in (vectors[cell] @ vectors[cell].T for cell in cells)
    ]
    return float(np.mean(rates))


def group_bursts(
    rng: np.random.Generator, images: Float[np.ndarray, "N S S C"], groups: Int[np.ndarray, " N"]
) -> Int[np.ndarray, " N"]:
    """Merge groups whose images belong to one burst, up to a tenth of the images per group.

    Args:
      rng: the source of the random partitions of a large data set.
      images: pixels in [0, 1].
      groups: for each image, the index of one member of its initial group.

    Returns:
      For each image, the index of one member of its merged group.
    """
    vectors, count = _compute_descriptors(images), len(images)
    has_bursts = _estimate_duplicate_rate(rng, vectors) > _MIN_BURST_FRACTION
    sets = DisjointSet(range(count))
    for index in np.flatnonzero(groups != np.arange(count)).tolist():
        sets.merge(index, int(groups[index]))
    for _ in range(1 if count <= _MAX_CELL_SIZE else _PARTITION_COUNT):
        for cell in partition_by_random_projection(rng, vectors, _MAX_CELL_SIZE):
            cosines, members = vectors[cell] @ vectors[cell].T, cell.tolist()
            min_cosines = 0.0 if has_bursts else _compute_duplicate_thresholds(cosines)
            # Each round links every image to its nearest neighbor in another group, closest first.
            for _ in range(_MAX_MERGE_ROUNDS):
                previous_group_count = sets.n_subsets
                labels = np.array([sets[member] for member in members], np.int32)
                np.putmask(cosines, labels[:, None] == labels, -1)
                nearest = cosines.argmax(1)
                nearest_cosines = cosines[np.arange(len(cell)), nearest]
                nearest_cosines[nearest_cosines <= min_cosines] = 0
                max_sizes = _get_max_group_sizes(nearest_cosines, count)
                for index in np.argsort(-nearest_cosines)[: np.sum(max_sizes >= 2)]:
                    first, second = members[index], members[nearest[index]]
                    if sets.subset_size(first) + sets.subset_size(second) <= max_sizes[index]:
                        sets.merge(first, second)
                if sets.n_subsets == previous_group_count:
                    break
    return np.array([sets[index] for index in range(count)])
