"""Partitions groups of images into disjoint subsets."""

import numpy as np
from jaxtyping import Int

Indices = Int[np.ndarray, " rows"]

# Of the groups. It exceeds one half since some of 200 independent images may be grouped.
_MAX_CALIBRATION_FRACTION = 0.6


def split_groups(
    rng: np.random.Generator,
    groups: Int[np.ndarray, " N"],
    validation_count: int,
    calibration_count: int,
    calibration_groups: int = 0,
) -> list[Indices]:
    """Partition the images at random, keeping each group within one subset.

    If there are too few groups for three subsets, the groups are ignored.

    Args:
      rng: the source of the order of the groups.
      groups: each image's group id, in `range(N)`.
      validation_count: the minimum number of validation images.
      calibration_count: the minimum number of calibration images. 0 gives an empty subset.
      calibration_groups: the minimum number of calibration groups. If it exceeds 60% of the
        groups, half of the groups is the minimum.

    Returns:
      The ascending indices of the validation, calibration and training images.
    """
    ranks = rng.permutation(len(groups))[groups]
    order = np.argsort(ranks, kind="stable")
    starts = np.append(np.flatnonzero(np.diff(ranks[order], prepend=-1)), len(groups))
    group_count = len(starts) - 1
    if calibration_groups > _MAX_CALIBRATION_FRACTION * group_count:
        calibration_groups = group_count // 2
    validation_end = int(np.searchsorted(starts, validation_count))
    calibration_end = max(
        int(np.searchsorted(starts, starts[validation_end] + calibration_count)),
        validation_end + calibration_groups * bool(calibration_count),
    )
    if calibration_end >= group_count:
        return split_groups(rng, np.arange(len(groups)), validation_count, calibration_count)
    return [np.sort(part) for part in np.split(order, starts[[validation_end, calibration_end]])]


def interleave_groups(
    rng: np.random.Generator, groups: Int[np.ndarray, " N"]
) -> Int[np.ndarray, " N"]:
    """Shuffle the images in round-robin order of their groups.

    Args:
      rng: the source of the order.
      groups: each image's group id.

    Returns:
      A permutation in which no group appears twice before every group has appeared once.
    """
    shuffled = rng.permutation(len(groups))
    by_group = shuffled[np.argsort(groups[shuffled], kind="stable")]
    rank_in_group, sorted_groups = np.empty(len(groups), int), groups[by_group]
    rank_in_group[by_group] = np.arange(len(groups)) - np.searchsorted(sorted_groups, sorted_groups)
    return shuffled[np.argsort(rank_in_group[shuffled], kind="stable")]
