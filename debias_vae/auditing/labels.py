"""Reads each image's class label from its directory, a table's column or a list."""

import os
from collections.abc import Sequence

import numpy as np
from jaxtyping import Shaped

from debias_vae.data import sources
from debias_vae.data.batch import Source
from debias_vae.data.datasets import Dataset
from debias_vae.errors import UserError
from debias_vae.quality import checks

Labels = str | Sequence[object] | None


def read_labels(source: Source, labels: Labels) -> Sequence[object] | None:
    """Read the labels that are available before any image is decoded, so that errors are early.

    Args:
      source: the images.
      labels: "folders", the name of a column of `source`, one label per image, or None.

    Returns:
      One label per image, or None for "folders" and None.

    Raises:
      UserError: if `source` has no such column.
    """
    if isinstance(labels, str):
        return None if labels == "folders" else sources.get_column(source, labels)
    return None if labels is None else list(labels)


def resolve_labels(
    dataset: Dataset, labels: Sequence[object] | None, from_directories: bool
) -> Shaped[np.ndarray, " N"]:
    """Return the label of every image in the source, readable or not.

    Args:
      dataset: the images.
      labels: the result of `read_labels`.
      from_directories: whether each file's label is the name of its parent directory.

    Returns:
      An object array of strings in source order, with "" for an unlabeled image.

    Raises:
      UserError: if the images are not files though `from_directories` is set, or if the number of
        labels is not the number of images.
    """
    ids = dataset.scatter_to_source_order(dataset.images.ids, dataset.unreadable.ids)
    if from_directories:
        if not all(isinstance(name, str) for name in ids):
            raise UserError("labels='folders' needs images that are files. Pass a list of labels.")
        labels = [os.path.basename(os.path.dirname(name)) for name in ids]
    labels = [""] * len(ids) if labels is None else labels
    if len(labels) != len(ids):
        raise UserError(f"There are {len(labels):,} labels for {len(ids):,} images.")
    return np.array(["" if label is None else str(label) for label in labels], object)


def encode_labels(labels: Shaped[np.ndarray, " N"]) -> checks.Classes:
    """Encode labels as integers.

    Args:
      labels: strings, with "" for an unlabeled image.

    Returns:
      Each label's index among the sorted distinct labels, or -1 for "".
    """
    return np.where(labels == "", -1, np.searchsorted(np.unique(labels[labels != ""]), labels))
