"""The suites, and the sections whose tables docs/benchmarks.md publishes."""

import importlib
from collections.abc import Collection, Mapping

from benchmarks.harness.tables import Section

# A suite is a module with a one-line docstring summary and a `SECTIONS` mapping.
SUITES = {
    "accuracy": "benchmarks.accuracy.small_images",
    "photos": "benchmarks.accuracy.photos",
    "decisions": "benchmarks.accuracy.decisions",
    "calibration": "benchmarks.accuracy.calibration",
    "screening": "benchmarks.accuracy.screening",
    "updates": "benchmarks.accuracy.updates",
    "audit": "benchmarks.accuracy.audit",
    "duplicates": "benchmarks.accuracy.duplicates",
    "release": "benchmarks.speed.release",
    "interfaces": "benchmarks.speed.interfaces",
    "networks": "benchmarks.speed.networks",
    "photo_speed": "benchmarks.speed.photos",
    "scale": "benchmarks.speed.scale",
    "accelerator": "benchmarks.speed.accelerator",
    "docs": "benchmarks.documentation",
}

# The sections of `all` in their order, each with the path options that it reads. The first one
# fills the cache of detectors and features that the other photo sections use.
PUBLISHED_SECTIONS: Mapping[tuple[str, str], Collection[str]] = {
    ("photos", "accuracy"): ["data_root"],
    ("photos", "test_tasks"): ["data_root"],
    ("photos", "localization"): ["data_root"],
    ("photos", "smallest_defect"): ["data_root"],
    ("photos", "perturbations"): ["data_root"],
    ("photo_speed", "anomalib"): ["data_root", "reference_python"],
    ("photo_speed", "small_jobs"): ["data_root"],
    ("release", "photos"): ["data_root", "release"],
    ("accelerator", "host"): ["backbone"],
    ("accelerator", "memory"): ["backbone"],
    ("photo_speed", "backbone_size"): ["backbone"],
    ("updates", "few_shot"): ["data_root", "reference_python"],
    ("updates", "update"): ["data_root"],
    ("accuracy", "grid"): ["data_root"],
    ("accuracy", "classes"): ["data_root"],
    ("screening", "defects"): ["data_root"],
    ("calibration", "photos"): ["data_root"],
    ("calibration", "bursts"): ["data_root"],
    ("photos", "variants"): ["data_root"],
    ("audit", "flowers"): ["data_root"],
}


def load_sections(suite: str) -> Mapping[str, Section]:
    """Import a suite.

    Args:
      suite: A key of `SUITES`.

    Returns:
      Its sections by name.
    """
    return importlib.import_module(SUITES[suite]).SECTIONS
