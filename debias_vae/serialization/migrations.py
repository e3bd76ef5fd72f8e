"""Convert the detectors and workdirs of earlier format versions, without changing their scores."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from debias_vae.inference.state import TrainingMetadata
from debias_vae.serialization.thumbnails import split_thumbnails

type Tree = Mapping[str, Any]

# For the config fields that version 1 lacks, the values that reproduce its behavior.
VERSION_1_CONFIG: Mapping[str, Any] = {
    "intensity_range": (),
    "colour_profiles": False,
    "backbone": "none",
    "backbone_size": 0,
    "pose_width": 1.0,
    "pose_steps": 1.5,
    "pose_max_steps": 3600,
    "pose_learning_rate": 3e-3,
    "group_variants": False,
    "calibration_groups": 0,
    "screen": False,
    "categorical_share": 1.0,
    "categorical_smoothing": 0.0,
    "baseline_visible": "",
    "baseline_latents": 0,
}
# The same for the fields that version 2 lacks.
_VERSION_2_CONFIG = {"region": "full", "photo_batch_size": 0}
_VERSION_1_CHANGED_DEFAULTS = {"validations": 10}
_VERSION_2_CHANGED_DEFAULTS = {"max_steps": 800}
_VERSION_1_TEST_TRANSFORMS = "01111 10120 22012 31201 40002 52100 60221 72210 01022"


def _migrate_version_1(header: Tree, tree: Tree) -> tuple[Tree, Tree]:
    """Return version 2, in which each calibration image is a group and the maps stay in nats."""
    side, scores = header["config"]["image_size"], tree["calibration"]
    networks = {
        "pose": tree["pose"],
        "probes": np.array([*map(list, _VERSION_1_TEST_TRANSFORMS.split())]).astype("f4"),
        "noise": np.zeros(header["config"]["latents"], "f4"),  # decodes the posterior's mean
        "white": header["white"],
        "mixtures": tree["mixtures"],
        "usual_map": np.stack([np.zeros((side, side), "f4"), np.ones((side, side), "f4")]),
        "heat_range": header["channels"] * np.array([2.0, 6.0]),
    }
    parts = {
        "networks": networks,
        "capture": {"white": header["white"], "usual": tree["usual_traits"]},
    }
    no_hashes, groups = np.zeros((0, 33), np.float16), dict(tree.get("baselines", {}))
    calibration = {"scores": scores, "weights": np.ones(len(scores)), "signatures": no_hashes}
    if "plain" in groups:  # it served every baseline
        groups["foreground"] = groups["plain"]
    config, origin = (
        {**VERSION_1_CONFIG, **header["config"]},
        header["origin"] | {"first_format": 1},
    )
    return (
        {**header, "config": config, "origin": origin},
        {
            **tree,
            "parts": parts,
            "calibration": calibration,
            "learned": no_hashes,
            "baselines": groups,
        },
    )


def _migrate_version_2(tree: Tree) -> Tree:
    """Return the arrays of version 3, and the thumbnails that version 2 kept among them."""
    # Version 1 has no color balance, also after version 2 saved it. Zero never suggests BGR order.
    parts = tree["parts"] | {"capture": {"warmth": np.zeros(2)} | tree["parts"]["capture"]}
    tree = {**tree, "parts": parts, "excluded": tree["learned"][:0]}
    if embedding := parts.get("features"):
        tree["thumbnails"] = split_thumbnails(
            embedding["thumbnails"], embedding["thumbnail_starts"]
        )
        # Version 2 embeds every cell in one pass, at each frame's own gain, and pools single cells.
        count = embedding["bank"]["patches"].shape[1]
        pooling = {"top_count": max(round(0.025 * count), 1), "window": 1, "median_weight": 0.0}
        parts["features"] = embedding | {
            "framing": {"cell_count": count, "patch_count": count, "gain": 0.0},
            "pooling": pooling | {"map_shape": embedding["map_shape"]},
        }
    return tree


def migrate_detector(header: Tree, tree: Tree) -> tuple[Tree, Tree]:
    """Convert the contents of a detector file to the current format.

    Args:
      header: its JSON header.
      tree: its arrays, as nested dicts.

    Returns:
      The header and the arrays.
    """
    if header["format_version"] == 1:
        header, tree = _migrate_version_1(header, tree)
    if header["format_version"] <= 2:
        origin = header["origin"] | {"first_format": header["origin"].get("first_format") or 2}
        header = {**header, "config": _VERSION_2_CONFIG | header["config"], "origin": origin}
        tree = _migrate_version_2(tree)
    return header, tree


def get_absent_fields(metadata: TrainingMetadata) -> Mapping[str, Any]:
    """List the config fields that did not exist when a detector was trained.

    Args:
      metadata: the detector's.

    Returns:
      The fields, which its run metadata omits so that its original command still matches.
    """
    absent = {1: {**VERSION_1_CONFIG, **_VERSION_2_CONFIG}, 2: _VERSION_2_CONFIG}
    return absent.get(metadata.original_format, {})


def get_inherited_fields(run_metadata: Tree) -> dict[str, Any]:
    """List the config values that a run of an earlier version keeps when it resumes.

    Args:
      run_metadata: as its workdir holds it.

    Returns:
      The fields that it lacks, and those that it left at a default that has since changed.
    """
    absent = {k: v for k, v in VERSION_1_CONFIG.items() if f"config.{k}" not in run_metadata}
    changed: Mapping[str, int] = {}
    if absent:
        changed = _VERSION_1_CHANGED_DEFAULTS
    elif "config.region" not in run_metadata:
        changed = _VERSION_2_CHANGED_DEFAULTS
    absent |= {k: v for k, v in _VERSION_2_CONFIG.items() if f"config.{k}" not in run_metadata}
    return absent | {k: v for k, v in changed.items() if run_metadata.get(f"config.{k}") == v}
