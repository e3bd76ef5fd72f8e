"""The section `localization` of the photo suite: maps and boxes against ground-truth masks."""

import pathlib

import numpy as np
from PIL import Image

import debias_vae
from benchmarks.harness.datasets import load_photo_task
from benchmarks.harness.detectors import fit_photo_detector
from benchmarks.harness.options import Options
from benchmarks.harness.tables import Rows, Table

# The constants of the mask rule were chosen on pill and magnetic_tile only.
MASK_TASKS = ("bottle", "pill", "magnetic_tile", "steel_surface")
_HEADER = ("Task", "Pixel AUROC %", "AUPRO %", "First box on the defect %", "Flagged defective")


def _touches_defect(box: list[int], mask_path: pathlib.Path) -> bool:
    left, top, right, bottom = box
    with Image.open(mask_path) as mask:
        return bool((np.asarray(mask.convert("L"))[top:bottom, left:right] > 127).any())


def _measure_task(options: Options, name: str) -> tuple[list[float], list[bool]]:
    """Return the pixel metrics in percent, and whether each flagged outlier's first box hits."""
    task, detector = load_photo_task(options, name), fit_photo_detector(options, name)
    masks = options.get_data_path("photos", name, "masks")
    result = debias_vae.evaluate(detector, task.good, task.bad, scores=["score"], masks=masks)
    metrics = result.metrics["outliers"]["score"]
    assert metrics.pixel_auroc is not None and metrics.aupro is not None
    hits = [
        _touches_defect(boxes[0], masks / f"{path.stem}.png")
        for path, boxes in zip(
            task.bad, detector.score(task.bad, scores=["score"]).boxes, strict=True
        )
        if boxes
    ]
    return [100 * metrics.pixel_auroc, 100 * metrics.aupro], hits


def _summarize_hits(hits: list[bool]) -> list[object]:
    return [100 * sum(hits) / len(hits) if hits else "", len(hits)]


def measure_localization(options: Options) -> Table:
    """Measure the default detector's anomaly maps, and its boxes at the default alpha.

    Args:
      options: Supplies the data root and the tasks, which must have masks.

    Returns:
      A row for each task, and one with the mean of the pixel metrics and the pooled boxes.
    """

    def generate_rows() -> Rows:
        all_metrics, all_hits = [], []
        for name in options.tasks or MASK_TASKS:
            metrics, hits = _measure_task(options, name)
            all_metrics.append(metrics)
            all_hits += hits
            yield [name, *metrics, *_summarize_hits(hits)]
        yield ["Mean; boxes pooled", *np.mean(all_metrics, 0), *_summarize_hits(all_hits)]

    return Table(_HEADER, generate_rows())
