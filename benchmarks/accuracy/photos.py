"""AUROC, recall, false alarms and anomaly maps on photos."""

import functools
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from PIL import Image

from benchmarks.accuracy import localization, smallest_defect, variants
from benchmarks.harness import datasets, metrics
from benchmarks.harness.datasets import PHOTO_TASKS, load_photo_task
from benchmarks.harness.detectors import fit_detector, fit_photo_detector
from benchmarks.harness.fast_fitting import cache_features
from benchmarks.harness.images import ImageTransform, halve_size
from benchmarks.harness.metrics import DecisionMetrics
from benchmarks.harness.options import Options
from benchmarks.harness.processes import run_anomaly_dino
from benchmarks.harness.tables import Rows, Section, Table

_TEST_TASKS = ("solar_cells", "sunflowers", "tulips")  # no design decision used these
_NO_BACKBONE_TASKS = ("pill", "screw", "magnetic_tile", "juice_bottle")
_PERTURBED_TASKS = ("bottle", "pill", "screw", "juice_bottle", "commutator", "magnetic_tile")
_PERTURBED_IMAGE_COUNT = 30


def _tabulate_decisions(results: Iterable[tuple[str, DecisionMetrics]]) -> Table:
    def generate_rows() -> Rows:
        all_metrics = []
        for name, task_metrics in results:
            all_metrics.append(task_metrics)
            yield [name, *task_metrics]
        yield metrics.summarize_decisions(all_metrics)

    return Table(["Task", *metrics.DECISION_HEADER], generate_rows())


def _measure_decisions(tasks: Sequence[str], options: Options, backbone: bool = True) -> Table:
    def measure_task(name: str) -> tuple[str, DecisionMetrics]:
        task, detector = load_photo_task(options, name), fit_photo_detector(options, name, backbone)
        return name, metrics.evaluate_detector(detector, task.good, task.bad)

    return _tabulate_decisions(map(measure_task, options.tasks or tasks))


def _scale_brightness(gain: float, image: Image.Image) -> Image.Image:
    return image.point(lambda value: min(round(gain * value), 255))


def _shift_image(image: Image.Image) -> Image.Image:
    """Return the image translated down and to the right by 1%, with its edge repeated."""
    padding = [(round(0.01 * image.height), 0), (round(0.01 * image.width), 0), (0, 0)]
    padded = np.pad(np.asarray(image.convert("RGB")), padding, "edge")
    return Image.fromarray(padded[: image.height, : image.width])


_PERTURBATIONS: Mapping[str, ImageTransform] = {
    "unchanged": lambda image: image,
    "3% less light": functools.partial(_scale_brightness, 0.97),
    "3% more light": functools.partial(_scale_brightness, 1.03),
    "shifted 1%": _shift_image,
    "half size": halve_size,
}


def _measure_perturbations(options: Options) -> Table:
    p_values = {}  # each has the shape [perturbations, images]
    for name in options.tasks or _PERTURBED_TASKS:
        detector = fit_photo_detector(options, name)
        paths = load_photo_task(options, name).good[:_PERTURBED_IMAGE_COUNT]
        image_sets = ([f(Image.open(path)) for path in paths] for f in _PERTURBATIONS.values())
        p_values[name] = np.array([detector.score(x, scores=["score"]).p_value for x in image_sets])
    p_values["all"] = np.concatenate(list(p_values.values()), axis=1)
    rows = [
        [f"{name}, of {p.shape[1]}", *(f"{sum(row <= 0.01)} / {sum(row <= 0.05)}" for row in p)]
        for name, p in p_values.items()
    ]
    return Table(["Flagged at alpha 0.01 / 0.05", *_PERTURBATIONS], rows)


def _measure_small_images(options: Options) -> Table:
    dataset = datasets.load_dataset(options, "cifar10")
    dataset = dataset._replace(test=dataset.test[:600], test_labels=dataset.test_labels[:600])
    outlier_classes = {"vehicles": datasets.CIFAR10_VEHICLES, "animals": datasets.CIFAR10_ANIMALS}

    def measure_task(name: str) -> tuple[str, DecisionMetrics]:
        train, inliers, outliers = datasets.split_by_class(dataset, outlier_classes[name])
        fields = {"backbone": "facebook/dinov2-small", "steps": 2}
        detector = fit_detector(options, "cifar10", train[:2000], **fields)
        return f"CIFAR-10: {name}", metrics.evaluate_detector(detector, inliers, outliers)

    return _tabulate_decisions(map(measure_task, outlier_classes))


def _measure_anomaly_dino(options: Options) -> Table:
    tasks = {name: load_photo_task(options, name) for name in options.tasks or PHOTO_TASKS}
    train_count = max(len(task.train) for task in tasks.values())
    aurocs = run_anomaly_dino(options, "auroc", tasks, [train_count])
    rows = [[name, *values] for name, values in aurocs.items()]
    return Table(["Task", "AnomalyDINO's AUROC %"], [*rows, ["Mean", np.mean([*aurocs.values()])]])


SECTIONS: Mapping[str, Section] = {
    "accuracy": cache_features(functools.partial(_measure_decisions, PHOTO_TASKS)),
    "test_tasks": cache_features(functools.partial(_measure_decisions, _TEST_TASKS)),
    "localization": cache_features(localization.measure_localization),
    "smallest_defect": cache_features(smallest_defect.measure_smallest_defect),
    "perturbations": cache_features(_measure_perturbations),
    "variants": cache_features(variants.measure_variants),
    "no_backbone": functools.partial(_measure_decisions, _NO_BACKBONE_TASKS, backbone=False),
    "small_images": _measure_small_images,
    "anomaly_dino": _measure_anomaly_dino,
}
