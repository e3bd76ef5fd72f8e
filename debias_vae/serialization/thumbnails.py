"""Thumbnails of the training photos. They lie beside the detector file, which holds no pixels."""

import dataclasses
import hashlib
from pathlib import Path
from typing import IO

import numpy as np
from jaxtyping import Int, UInt8

from debias_vae import storage
from debias_vae.inference.state import DetectorState

FILE_NAME = "thumbnails.npz"


def _compute_bank_digest(state: DetectorState) -> str:
    """Return what ties thumbnails to one memory bank."""
    assert state.scorer_states.embedding is not None
    return hashlib.sha256(state.scorer_states.embedding.bank.means.tobytes()).hexdigest()


def split_thumbnails(
    data: UInt8[np.ndarray, " B"], offsets: Int[np.ndarray, " M+1"]
) -> tuple[bytes, ...]:
    """Separate concatenated JPEGs.

    Args:
      data: their bytes.
      offsets: the start of each, and the end of the last.

    Returns:
      The JPEGs.
    """
    return tuple(chunk.tobytes() for chunk in np.split(data, offsets)[1:-1])


def write_thumbnails(file: IO[bytes], state: DetectorState) -> None:
    """Serialize a detector's thumbnails.

    Args:
      file: open for writing.
      state: of a detector that has thumbnails.
    """
    data = np.frombuffer(b"".join(state.thumbnails), np.uint8)
    offsets = np.cumsum([0, *map(len, state.thumbnails)])
    np.savez(file, data=data, offsets=offsets, bank_digest=_compute_bank_digest(state))


def attach_thumbnails(state: DetectorState, directory: Path) -> DetectorState:
    """Read a detector's thumbnails. Only reports use them, so they are optional.

    Args:
      state: the detector's.
      directory: holds the detector file.

    Returns:
      `state`, with the thumbnails unless they are missing, damaged or another detector's.
    """
    if state.scorer_states.embedding is None:
        return state
    try:
        with storage.open_buffered(directory / FILE_NAME) as file, np.load(file) as archive:
            if archive["bank_digest"] != _compute_bank_digest(state):
                return state
            return dataclasses.replace(
                state, thumbnails=split_thumbnails(archive["data"], archive["offsets"])
            )
    except Exception:  # zipfile, NumPy and a bucket's client raise all kinds
        return state
