"""Load the data sets below `--data_root`, in the layout of docs/benchmarks.md."""

import pathlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Int, UInt8

from benchmarks.harness.options import Options

GRAY_DATASETS = ("mnist", "fashion_mnist", "emnist_letters", "kmnist")
COLOR_DATASETS = ("svhn", "gtsrb", "cifar10")
CIFAR10_VEHICLES = (0, 1, 8, 9)
CIFAR10_ANIMALS = (2, 3, 4, 5, 6, 7)

PHOTO_TASKS = (
    "bottle",
    "pill",
    "screw",
    "commutator",
    "magnetic_tile",
    "juice_bottle",
    "chest_xray",
    "daisy",
    "circuit_board",
    "steel_surface",
)
# These tasks use photos/flowers: one species is the inliers, and the others are the outliers.
_FLOWER_TASKS = ("dandelion", "roses", "sunflowers", "tulips")

type ImageArray = UInt8[np.ndarray, "N H W C"]


class LabeledDataset(NamedTuple):
    """The two splits of a data set of small images."""

    train: ImageArray
    test: ImageArray
    train_labels: Int[np.ndarray, " N"]
    test_labels: Int[np.ndarray, " M"]


class PhotoTask(NamedTuple):
    """The files of a photo task."""

    train: list[pathlib.Path]  # inliers to fit on
    good: list[pathlib.Path]  # test inliers
    bad: list[pathlib.Path]  # test outliers


def load_dataset(options: Options, name: str) -> LabeledDataset:
    """Load a data set of small images.

    Args:
      options: Supplies the data root and the size limit.
      name: One of `GRAY_DATASETS` or `COLOR_DATASETS`.

    Returns:
      The images and labels.

    Raises:
      UserError: If the file does not exist.
    """
    with np.load(options.get_data_path("data", f"{name}.npz")) as arrays:
        return LabeledDataset(
            *(arrays[key][: options.max_images] for key in LabeledDataset._fields)
        )


def list_files(options: Options, *parts: str) -> list[pathlib.Path]:
    """List a directory below the data root.

    Args:
      options: Supplies the data root and the size limit.
      *parts: The components of the directory's relative path.

    Returns:
      Its entries, sorted by name.

    Raises:
      UserError: If the directory does not exist.
    """
    return sorted(options.get_data_path(*parts).iterdir())[: options.max_images]


def list_solar_cells(options: Options) -> tuple[list[pathlib.Path], list[pathlib.Path]]:
    """List the electroluminescence images of solar cells.

    Args:
      options: Supplies the data root and the size limit.

    Returns:
      The files of the normal cells, and those of the defective cells.

    Raises:
      UserError: If a directory does not exist.
    """
    parts = ("files", "solar_cells")
    return list_files(options, *parts, "sound"), list_files(options, *parts, "defective")


def load_photo_task(options: Options, name: str) -> PhotoTask:
    """List the files of a photo task.

    Args:
      options: Supplies the data root and the size limit.
      name: A directory in photos/, "solar_cells", or a flower species other than "daisy".

    Returns:
      The training, inlier and outlier files.

    Raises:
      UserError: If a directory does not exist.
    """
    if name == "solar_cells":
        normal, defective = list_solar_cells(options)
        return PhotoTask(sorted({*normal} - {*normal[::3]}), normal[::3], defective)
    if name in _FLOWER_TASKS:
        inliers = list_files(options, "photos", "flowers", name)
        outliers = [
            path
            for species in ("daisy", *_FLOWER_TASKS)
            if species != name
            for path in list_files(options, "photos", "flowers", species)[::10]
        ]
        train_count = 2 * len(inliers) // 3
        return PhotoTask(inliers[:train_count], inliers[train_count:], outliers)
    return PhotoTask(*(list_files(options, "photos", name, split) for split in PhotoTask._fields))


def subsample_task(options: Options, task: PhotoTask) -> PhotoTask:
    """Reduce the test sets of a task to a seeded random sample.

    Args:
      options: Supplies the size of each sample, `test_images`.
      task: The files.

    Returns:
      The task with all of its training files.
    """

    def sample_paths(paths: list[pathlib.Path]) -> list[pathlib.Path]:
        indices = np.random.default_rng(0).permutation(len(paths))[: options.test_images]
        return [paths[index] for index in sorted(indices)]

    return task._replace(good=sample_paths(task.good), bad=sample_paths(task.bad))


def split_by_class(
    dataset: LabeledDataset, outlier_classes: Sequence[int]
) -> tuple[ImageArray, ImageArray, ImageArray]:
    """Hold some classes out of a data set, to serve as outliers.

    Args:
      dataset: The images and labels.
      outlier_classes: The labels to hold out.

    Returns:
      The training inliers, the test inliers and the test outliers.
    """
    train_mask = np.isin(dataset.train_labels.ravel(), outlier_classes)
    test_mask = np.isin(dataset.test_labels.ravel(), outlier_classes)
    return dataset.train[~train_mask], dataset.test[~test_mask], dataset.test[test_mask]
