"""The accuracy of updated detectors, and of those trained on a few photos."""

import sys
from collections.abc import Mapping

import numpy as np

from benchmarks.harness.datasets import PHOTO_TASKS, load_photo_task, subsample_task
from benchmarks.harness.detectors import fit_photo_detector
from benchmarks.harness.fast_fitting import cache_features
from benchmarks.harness.metrics import DECISION_HEADER, evaluate_detector, summarize_decisions
from benchmarks.harness.options import Options
from benchmarks.harness.processes import run_anomaly_dino
from benchmarks.harness.tables import Row, Rows, Section, Table

_UPDATE_TASKS = ("pill", "screw")
_SHOT_COUNTS = (1, 4, 16)
_INITIAL_COUNT = 16
_CORRECTION_ALPHA = 0.1  # a detector that has seen all photos has few false alarms at its default


def _measure_stages(options: Options, name: str) -> Rows:
    """Yield the metrics of each stage. Corrected inliers stay among the test inliers."""
    train, good, bad = load_photo_task(options, name)
    initial = fit_photo_detector(options, name, train_count=_INITIAL_COUNT)
    yield [name, f"{_INITIAL_COUNT} photos", *evaluate_detector(initial, good, bad)]
    yield [name, "updated to all", *evaluate_detector(initial.update(train), good, bad)]
    full = fit_photo_detector(options, name)
    yield [name, "trained on all", *evaluate_detector(full, good, bad)]
    full = full.calibrate(alpha=_CORRECTION_ALPHA)
    yield [name, f"at alpha {_CORRECTION_ALPHA}", *evaluate_detector(full, good, bad)]
    inliers = full.score(good, scores=["score"])
    if false_alarms := list(inliers.id[inliers.outlier]):
        corrected = full.update(false_alarms)
        yield [name, "false alarms learned", *evaluate_detector(corrected, good, bad)]


def _measure_updates(options: Options) -> Table:
    tasks = options.tasks or _UPDATE_TASKS
    rows = (row for name in tasks for row in _measure_stages(options, name))
    return Table(["Task", "Detector", *DECISION_HEADER], rows)


def _measure_few_shot(options: Options) -> Table:
    """Return the means over the tasks, and log each task's AUROCs to standard error."""
    names = options.tasks or PHOTO_TASKS
    tasks = {name: subsample_task(options, load_photo_task(options, name)) for name in names}
    reference = run_anomaly_dino(options, "auroc", tasks, _SHOT_COUNTS)

    def measure_row(train_count: int) -> Row:
        reference_aurocs = [reference[name][_SHOT_COUNTS.index(train_count)] for name in tasks]
        all_metrics = []
        for (name, task), reference_auroc in zip(tasks.items(), reference_aurocs, strict=True):
            detector = fit_photo_detector(options, name, train_count=train_count)
            all_metrics.append(metrics := evaluate_detector(detector, task.good, task.bad))
            aurocs = f"AUROC {metrics.auroc:.1f}, AnomalyDINO {reference_auroc:.1f}"
            print(f"{name}, trained on {train_count}: {aurocs}", file=sys.stderr)
        return [train_count, np.mean(reference_aurocs), *summarize_decisions(all_metrics)[1:]]

    header = ["Training photos", "AnomalyDINO's AUROC %", *DECISION_HEADER]
    return Table(header, map(measure_row, _SHOT_COUNTS))


SECTIONS: Mapping[str, Section] = {
    "update": cache_features(_measure_updates),
    "few_shot": cache_features(_measure_few_shot),
}
