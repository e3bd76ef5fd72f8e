"""The digest that identifies a detector in the outputs of its jobs."""

import dataclasses
import hashlib
import json

import numpy as np
from flax import traverse_util

from debias_vae.inference.state import DetectorState
from debias_vae.serialization.keys import encode_record


def compute_detector_digest(state: DetectorState) -> str:
    """Hash the parts of a detector that determine its output rows.

    Stored keys are hashed in place of field names, and config fields at their defaults are omitted,
    so that renaming a record's field or adding a config field keeps the digest.

    Args:
      state: the detector's.

    Returns:
      The first 16 hexadecimal digits of a SHA-256, which saving and loading do not change.
    """
    config = {
        field.name: value
        for field in dataclasses.fields(state.config)
        if (value := getattr(state.config, field.name)) != field.default
    }
    models = {
        f"{group}/{index}": {"variables": member.variables, "table": member.table}
        for group, members in state.likelihood_models.items()
        for index, member in enumerate(members)
    }
    tree = {
        "models": models,
        "scorers": state.scorer_states,
        "normalizers": state.normalizers,
        "calibration": state.calibration,
    }
    hasher = hashlib.sha256(json.dumps(config, sort_keys=True).encode())
    for key, leaf in sorted(traverse_util.flatten_dict(encode_record(tree), sep="/").items()):
        if leaf is not None:
            # Loading converts some scalars and vectors to Python numbers, which loses their dtype.
            array = np.asarray(leaf, np.float64 if np.ndim(leaf) < 2 else None, order="C")
            hasher.update(json.dumps([key, array.dtype.str, array.shape]).encode())
            hasher.update(array.reshape(-1).view(np.uint8).data)
    return hasher.hexdigest()[:16]
