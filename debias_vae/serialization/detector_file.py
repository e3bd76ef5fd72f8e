"""The saved detector: one .npz of plain arrays and a JSON header. docs/format.md describes it."""

import dataclasses
import json
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
from flax import traverse_util

from debias_vae import storage
from debias_vae.baselines.groups import GROUPS
from debias_vae.config import Config
from debias_vae.errors import UserError, summarize_error
from debias_vae.inference.calibration import Calibration
from debias_vae.inference.state import DetectorState, TrainingMetadata
from debias_vae.maths.tails import ScoreNormalizer
from debias_vae.models.likelihood import TrainedVae
from debias_vae.scorers import ScorerStates
from debias_vae.scorers.samples import UpdateState
from debias_vae.serialization import migrations, thumbnails, validation
from debias_vae.serialization.keys import STORED_KEYS, decode_record, encode_record

FILE_NAME = "detector.npz"
FORMAT_VERSION = 3


def write_detector(file: IO[bytes], state: DetectorState) -> None:
    """Serialize a detector, without its thumbnails.

    Args:
      file: open for writing.
      state: the detector's.
    """
    tree = {
        "vae": state.vae.variables,
        "correction": {} if state.vae.table is None else state.vae.table,
        "parts": encode_record(state.scorer_states),
        "tails": encode_record(state.normalizers),
        "calibration": encode_record(state.calibration),
        "learned": state.training_hashes,
        "excluded": state.excluded_hashes,
        "update": encode_record(state.update_state or {}),
        "baselines": {
            group: {f"{index:02}": member.variables for index, member in enumerate(members)}
            for group, members in state.likelihood_models.items()
            if group != "stretched"
        },
    }
    arrays = traverse_util.flatten_dict(tree, sep="/")
    header = {
        "format_version": FORMAT_VERSION,
        "arrays": len(arrays),
        "shape_digest": validation.compute_shape_digest(arrays),
        "config": dataclasses.asdict(state.config),
        "channels": state.vae.channels,
        "origin": encode_record(state.metadata),
    }
    np.savez(file, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)


def _decode_state(header: Mapping[str, Any], tree: Mapping[str, Any]) -> DetectorState:
    config, channels = Config(**header["config"]), header["channels"]
    if unknown := tree["parts"].keys() - STORED_KEYS[ScorerStates].values():
        raise UserError(f"This detector has the unknown scorer {min(unknown)!r}.")
    vae = TrainedVae(config, channels, tree["vae"], tree.get("correction"))
    baselines = {
        group: [
            TrainedVae(GROUPS[group](config).config, channels, members[k]) for k in sorted(members)
        ]
        for group, members in tree.get("baselines", {}).items()
    }
    return DetectorState(
        config,
        decode_record(ScorerStates, tree["parts"], vae=vae),
        decode_record(Mapping[str, ScoreNormalizer], tree["tails"]),
        decode_record(Calibration, tree["calibration"]),
        decode_record(TrainingMetadata, header["origin"]),
        {"stretched": [vae], **baselines},
        tree["learned"],
        tree["excluded"],
        tree.get("thumbnails", ()),
        decode_record(UpdateState, tree["update"]) if "update" in tree else None,
    )


def read_detector(location: Path) -> DetectorState:
    """Read a detector of any released format version.

    Args:
      location: its file, or the directory that holds it.

    Returns:
      Its state.

    Raises:
      UserError: if the file is missing, is damaged, or has a newer format.
    """
    with storage.translate_remote_errors(location):
        path = location if location.is_file() else location / FILE_NAME
        exists = path.exists()
    if not exists:
        is_stopped = (location / storage.WORKDIR_MARKER).exists()
        advice = "Run the same train command to finish it" if is_stopped else "Run train first"
        raise UserError(f"There is no trained detector in {location}. {advice}, or check the path.")
    try:
        with storage.open_buffered(path) as file, np.load(file, allow_pickle=False) as archive:
            header = json.loads(archive["header"].tobytes())
            if header["format_version"] > FORMAT_VERSION:
                raise UserError(
                    f"{path} has format version {header['format_version']}, newer than this "
                    f"release's {FORMAT_VERSION}. Upgrade debias_vae."
                )
            arrays = {key: archive[key] for key in archive.keys() - {"header"}}
        if len(arrays) != header["arrays"]:
            raise ValueError(f"it has {len(arrays)} of {header['arrays']} arrays")
        validation.validate_finite(arrays)
        tree = traverse_util.unflatten_dict(dict(sorted(arrays.items())), sep="/")
        state = _decode_state(*migrations.migrate_detector(header, tree))
        if header.get("shape_digest") != validation.compute_shape_digest(arrays):
            validation.validate_shapes(state)
    except UserError:
        raise
    except Exception as error:
        raise UserError(
            f"{path} is damaged ({summarize_error(error)}). Restore it from a copy, or delete it "
            "and run the same train command."
        ) from error
    return thumbnails.attach_thumbnails(state, path.parent)
