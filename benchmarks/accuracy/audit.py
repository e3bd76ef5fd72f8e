"""The audit's recall of injected faults, alone and against cleanvision and cleanlab."""

import collections
import functools
import json
import pathlib
import tempfile
from collections.abc import Mapping

import numpy as np

import debias_vae
from benchmarks.accuracy.fault_injection import FAULT_COUNTS, write_faulty_collection
from benchmarks.harness import internals
from benchmarks.harness.datasets import load_dataset
from benchmarks.harness.options import Options
from benchmarks.harness.processes import run_reference
from benchmarks.harness.tables import Row, Section, Table

# The checks were tuned on seeds 0 to 3, with daisies, dandelions and sunflowers or roses.
_CLASSES_BY_SEED = {
    10: ("roses", "sunflowers", "tulips"),
    11: ("daisy", "dandelion", "tulips"),
    12: ("daisy", "sunflowers", "tulips"),
}
_OUTLIER_DATASETS = {"fashion_mnist": "mnist", "emnist_letters": "fashion_mnist", "svhn": "cifar10"}
_SMALL_IMAGE_COUNT = 5000


def _run_data_cleaners(options: Options, directory: pathlib.Path) -> dict[str, set[str]]:
    """Return the files that each tool flags. cleanlab receives the audit's embeddings."""
    paths, embeddings = internals.compute_audit_embeddings(directory)
    labels = [pathlib.Path(path).parent.name for path in paths]
    input_path = options.scratch_directory / "collection.npz"
    np.savez(input_path, paths=paths, labels=labels, embeddings=embeddings)
    results = json.loads(run_reference(options, "data_cleaners", input_path))
    flagged = {tool: set(tool_paths) for tool, tool_paths in results.items()}
    return flagged | {"both together": set.union(*flagged.values())}


def _measure_flowers(options: Options, with_cleaners: bool = False) -> Table:
    # For each tool, the flagged files by kind of fault. The key None counts unmodified files.
    counts = collections.defaultdict[str, collections.Counter[str | None]](collections.Counter)
    settings: dict = {"steps": 2, **options.overrides}  # the flags do not depend on the networks
    for seed, classes in _CLASSES_BY_SEED.items():
        directory = options.scratch_directory / str(seed)
        faults = write_faulty_collection(options, seed, classes, directory)
        result = debias_vae.audit(directory, labels="folders", **settings)
        flagged = {"Injected": set(result.id), "audit": set(result.id[result.outlier])}
        # Either copy of an injected duplicate may be the better one, which is kept.
        for path, kept in zip(result.id, result.duplicate_of, strict=True):
            if faults.get(kept) == "duplicate" and path not in faults:
                flagged["audit"] = flagged["audit"] - {path} | {kept}
        flagged |= _run_data_cleaners(options, directory) if with_cleaners else {}
        for tool, paths in flagged.items():
            counts[tool].update(map(faults.get, paths))
    totals = counts.pop("Injected")
    rows: list[Row] = [["Injected", *(totals[fault] for fault in FAULT_COUNTS), "", ""]]
    for tool, count in counts.items():
        recall = (count.total() - count[None]) / (totals.total() - totals[None])
        rates = 100 * recall, 100 * count[None] / totals[None]
        rows.append([tool, *(count[fault] for fault in FAULT_COUNTS), *rates])
    return Table(["", *FAULT_COUNTS, "Flagged %", "Of the rest %"], rows)


def _measure_mixture(options: Options, inlier_name: str, outlier_fraction: float) -> Row:
    """Return a row. Only its last cell needs trained networks, and only at 10% outliers."""
    outlier_name, count = _OUTLIER_DATASETS[inlier_name], options.limit_count(_SMALL_IMAGE_COUNT)
    inliers, outliers = load_dataset(options, inlier_name), load_dataset(options, outlier_name)
    is_outlier = np.random.default_rng(0).permutation(count) < outlier_fraction * count
    images = inliers.train[-count:].copy()
    images[is_outlier] = outliers.train[-count:][is_outlier]
    needs_detector, test_recall = outlier_fraction > 0.05, None
    settings: dict = {"steps": 0 if needs_detector else 2, **options.overrides}
    with tempfile.TemporaryDirectory() as workdir:
        flagged = debias_vae.audit(images, workdir=workdir, **settings).outlier
        if needs_detector:
            test_recall = 100 * debias_vae.load(workdir).score(outliers.test[:1000]).outlier.mean()
    false_alarm_rate = 100 * flagged[~is_outlier].mean()
    if not outlier_fraction:
        return [f"{inlier_name}, clean", false_alarm_rate, "", ""]
    label = f"{outlier_fraction:.0%} {outlier_name} in {inlier_name}"
    recall = 100 * flagged[is_outlier].mean()
    return [label, false_alarm_rate, recall, "" if test_recall is None else test_recall]


def _measure_small_images(options: Options) -> Table:
    header = ["Collection", "Of the rest %", "Foreign flagged %", "New foreign, by its detector %"]
    rows = (
        _measure_mixture(options, name, outlier_fraction)
        for name in _OUTLIER_DATASETS
        for outlier_fraction in (0, 0.02, 0.1)
    )
    return Table(header, rows, 2)


SECTIONS: Mapping[str, Section] = {
    "flowers": _measure_flowers,
    "cleaners": functools.partial(_measure_flowers, with_cleaners=True),
    "small_images": _measure_small_images,
}
