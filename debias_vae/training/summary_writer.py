"""TensorBoard scalar summaries: one run per ensemble member, written by the primary host.

tensorboardX's writer is not used, because it fails in a background thread on a full disk, and
requires a cloud project to write to a bucket.
"""

import struct
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from debias_vae.storage import saving


def _encode_event(**fields: Any) -> bytes:
    """Return an `Event` with `fields`, framed as a TFRecord."""
    from tensorboardX.proto.event_pb2 import Event
    from tensorboardX.record_writer import masked_crc32c

    event = Event(wall_time=time.time(), **fields).SerializeToString()
    chunks = (struct.pack("<Q", len(event)), event)
    return b"".join(chunk + struct.pack("<I", masked_crc32c(chunk)) for chunk in chunks)


class SummaryWriter:
    """A buffered writer of event files under `workdir/logs/NAME_seed_SEED/`.

    Args:
      workdir: the run's directory, or None to write nothing.
      name: the model's name.
      seeds: the seed of each member.
      first_step: the number of steps already taken.
    """

    def __init__(
        self, workdir: Path | None, name: str, seeds: Sequence[int], first_step: int
    ) -> None:
        self._buffers: dict[Path, bytearray] = {}
        self._flushed_bytes = 0
        if workdir is not None and jax.process_index() == 0:
            header = _encode_event(file_version="brain.Event:2")
            # START makes TensorBoard discard what a killed run logged after its last checkpoint.
            header += _encode_event(step=first_step + 1, session_log={"status": "START"})
            filename = f"events.out.tfevents.{time.time_ns()}"
            directories = (workdir / "logs" / f"{name}_seed_{seed}" for seed in seeds)
            self._buffers = {directory / filename: bytearray(header) for directory in directories}
            self.flush()

    def write_scalar(self, tag: str, values: Float[np.ndarray, " members"], step: int) -> None:
        """Buffer one value for each member.

        Args:
          tag: the name of the curve.
          values: the values, in the order of `seeds`.
          step: the training step.
        """
        for buffer, value in zip(self._buffers.values(), values, strict=False):
            buffer += _encode_event(
                step=step, summary={"value": [{"tag": tag, "simple_value": float(value)}]}
            )

    def flush(self) -> None:
        """Append the buffered events to the files."""
        for path, buffer in self._buffers.items():
            saving.append_bytes(path, bytes(buffer), self._flushed_bytes)
        self._flushed_bytes = max(map(len, self._buffers.values()), default=0)
