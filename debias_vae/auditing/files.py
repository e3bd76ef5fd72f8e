"""Relates the audit's rows to files: repeated paths, symbolic links, and data set splits."""

import os
import re
from collections.abc import Hashable

import numpy as np
from jaxtyping import Bool, Int, Shaped

from debias_vae.data.datasets import Dataset
from debias_vae.data.duplicates.search import Groups
from debias_vae.data.sources import stacks

Mask = Bool[np.ndarray, " N"]
Strings = Shaped[np.ndarray, " N"]

# A directory such as train, val2017, seg_test or test_set.
_SPLIT_DIRECTORY = re.compile(
    r"(?:^|[_ -])(?:train(?:ing)?|test(?:ing)?|val(?:id(?:ation)?)?|dev|eval(?:uation)?)(?![a-z])",
    re.IGNORECASE,
)
_MAX_LINK_DEPTH = 40  # as in Linux


def _identify_entry(path: str) -> Hashable:
    """Return a key that is equal for all spellings of one directory entry."""
    if os.path.lexists(path) and (status := os.lstat(path)).st_nlink == 1:
        return status.st_dev, status.st_ino
    return os.path.realpath(os.path.dirname(path)), os.path.basename(path)


def resolve_entries(ids: Strings, groups: Groups) -> dict[int, list[Hashable]]:
    """Find the directory entries through which each image that has copies is read.

    Args:
      ids: each image's path or index.
      groups: its group of copies.

    Returns:
      By image index, the image's own entry and then each target of its chain of symbolic links.
    """
    chains: dict[int, list[Hashable]] = {}
    for index in np.flatnonzero(np.bincount(groups)[groups] > 1).tolist():
        if isinstance(path := ids[index], str):
            chains[index] = [_identify_entry(path)]
            while os.path.islink(path) and len(chains[index]) < _MAX_LINK_DEPTH:
                path = os.path.join(os.path.dirname(path), os.readlink(path))
                chains[index].append(_identify_entry(path))
    return chains


def find_repeated_rows(
    chains: dict[int, list[Hashable]], groups: Groups, classes: Int[np.ndarray, " N"]
) -> Groups:
    """Find the rows that list one file again, under the same label.

    Args:
      chains: the result of `resolve_entries`.
      groups: each image's group of copies.
      classes: each image's class.

    Returns:
      For each image, the index of the first row of its file and class.
    """
    first_rows: dict[Hashable, int] = {}
    indices = np.arange(len(groups))
    for index, chain in chains.items():
        indices[index] = first_rows.setdefault((chain[0], groups[index], classes[index]), index)
    return indices


def find_needed_files(chains: dict[int, list[Hashable]], is_kept: Mask) -> Mask:
    """Find the rows whose file a kept row reads, directly or through a symbolic link.

    Args:
      chains: the result of `resolve_entries`.
      is_kept: the rows that have no issue.

    Returns:
      True for each row whose file must not be removed.
    """
    needed = {entry for index, chain in chains.items() if is_kept[index] for entry in chain}
    indices = [index for index, chain in chains.items() if chain[0] in needed]
    return is_kept | np.isin(np.arange(len(is_kept)), indices)


def _infer_splits(dataset: Dataset) -> list[str]:
    """Return each image's split directory, or else its source if there are several, or ""."""
    directories = [re.split(r"[/\\]", str(name))[:-1] for name in dataset.images.ids]
    depth = len(os.path.commonprefix(directories))  # noqa: RUF071 (of components)
    names = np.full(len(dataset.source_indices) + len(dataset.unreadable.ids), "", object)
    start = 0
    for part in dataset.source.parts:
        names[start:] = part.name
        start += sum(batch.row_count for batch in stacks.iterate_counted_batches(part))
    return [
        next(filter(_SPLIT_DIRECTORY.search, components[depth:]), name)
        for components, name in zip(directories, names[dataset.source_indices], strict=True)
    ]


def find_leakage(dataset: Dataset, groups: Groups) -> Strings:
    """Find the pictures that occur in several splits.

    Args:
      dataset: the images.
      groups: each image's group of copies.

    Returns:
      For each image of such a picture, the names of all those splits, and "" for the others.
    """
    splits: dict[int, set[str]] = {group: set() for group in groups.tolist()}
    if len(splits) < len(groups):
        for group, name in zip(groups.tolist(), _infer_splits(dataset), strict=True):
            splits[group] |= {name} - {""}
    names = (sorted(splits[group]) for group in groups.tolist())
    return np.array([" and ".join(x) if len(x) > 1 else "" for x in names], object)
