"""AUROC, recall and false alarms of the default detector on small images."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

import debias_vae
from benchmarks.harness import datasets
from benchmarks.harness.datasets import COLOR_DATASETS, GRAY_DATASETS, ImageArray, load_dataset
from benchmarks.harness.detectors import fit_detector
from benchmarks.harness.metrics import compute_auroc
from benchmarks.harness.options import Options
from benchmarks.harness.tables import Row, Rows, Section, Table

_COLUMNS = ("log_likelihood", "bias_corrected", "score")
_HEADER = (*(f"`{column}`" for column in _COLUMNS), "Recall %", "False alarms %", "Alpha %")

# Each task names a data set, and the classes that are held out of training as its outliers.
type _ClassTasks = Mapping[str, tuple[str, Sequence[int]]]

_CLASS_TASKS: _ClassTasks = {
    "MNIST: 5 to 9": ("mnist", range(5, 10)),
    "SVHN: 5 to 9": ("svhn", range(5, 10)),
}
# The score was designed on the first three of these.
_OTHER_CLASS_TASKS: _ClassTasks = {
    "Fashion-MNIST: trousers, sandals, bags": ("fashion_mnist", [1, 5, 8]),
    "CIFAR-10: vehicles": ("cifar10", datasets.CIFAR10_VEHICLES),
    "CIFAR-10: animals": ("cifar10", datasets.CIFAR10_ANIMALS),
    "KMNIST: classes 5 to 9": ("kmnist", range(5, 10)),
    "GTSRB: the triangular warnings": ("gtsrb", [11, *range(18, 32)]),
}


class Task(NamedTuple):
    """A trained detector with its test images."""

    detector: debias_vae.Detector
    inliers: ImageArray
    outlier_sets: Sequence[ImageArray | str]  # arrays, or the source "noise"


def generate_grid_tasks(options: Options) -> Iterator[tuple[str, Task]]:
    """Train a detector on each data set. The outliers are noise and the other sets of its kind.

    Args:
      options: Supplies the data root and the cache directory.

    Yields:
      The name of the inlier set, and its task.
    """
    for name in GRAY_DATASETS + COLOR_DATASETS:
        dataset = load_dataset(options, name)
        detector = fit_detector(options, name, dataset.train)
        same_kind = GRAY_DATASETS if name in GRAY_DATASETS else COLOR_DATASETS
        outlier_sets = [load_dataset(options, other).test for other in same_kind if other != name]
        yield name, Task(detector, dataset.test, [*outlier_sets, "noise"])


def _measure_task(task: Task) -> list[float]:
    """Return the columns of `_HEADER`. The AUROCs and the recall are means over outlier sets."""
    inliers = task.detector.score(task.inliers)
    by_outlier_set = [
        [
            *(compute_auroc(getattr(inliers, name), getattr(outliers, name)) for name in _COLUMNS),
            100 * outliers.outlier.mean(),
        ]
        for outliers in map(task.detector.score, task.outlier_sets)
    ]
    return [*np.mean(by_outlier_set, axis=0), 100 * inliers.outlier.mean(), 100 * inliers.alpha]


def _measure_grid(options: Options) -> Table:
    def generate_rows() -> Rows:
        all_metrics = []
        for name, task in generate_grid_tasks(options):
            all_metrics.append(_measure_task(task))
            yield [name, *all_metrics[-1]]
        yield ["Mean", *np.mean(all_metrics, axis=0)]

    return Table(["Inliers", *_HEADER], generate_rows())


def _measure_class_tasks(tasks: _ClassTasks, options: Options) -> Table:
    def measure_row(label: str) -> Row:
        name, outlier_classes = tasks[label]
        dataset = load_dataset(options, name)
        train, inliers, outliers = datasets.split_by_class(dataset, outlier_classes)
        detector = fit_detector(options, name, train)
        return [label, *_measure_task(Task(detector, inliers, [outliers]))]

    return Table(["Held out", *_HEADER], map(measure_row, tasks))


SECTIONS: Mapping[str, Section] = {
    "grid": _measure_grid,
    "classes": functools.partial(_measure_class_tasks, _CLASS_TASKS),
    "other_classes": functools.partial(_measure_class_tasks, _OTHER_CLASS_TASKS),
}
