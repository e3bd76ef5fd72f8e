"""Multi-host initialization and collectives, on JAX's distributed runtime."""

import json
from collections.abc import Callable

import jax
import numpy as np
from jax.experimental import multihost_utils

from debias_vae.errors import UserError


def initialize_runtime(
    detect_cluster: bool,
    coordinator_address: str | None,
    num_processes: int | None,
    process_id: int | None,
) -> None:
    """Start the distributed runtime, if one is requested. Call this before any JAX computation.

    Args:
      detect_cluster: whether to read the settings from a TPU pod, SLURM or MPI environment, if
        they are not given.
      coordinator_address: HOST:PORT of process 0.
      num_processes: the number of processes in the run.
      process_id: the index of this process.

    Raises:
      UserError: if only some of the last three arguments are given, or no cluster is detected.
    """
    is_set = [value is not None for value in (coordinator_address, num_processes, process_id)]
    if any(is_set) and not all(is_set):
        raise UserError("Give --coordinator_address, --num_processes and --process_id together.")
    # The preemption service would replace the training loop's SIGTERM handler.
    jax.config.update("jax_enable_preemption_service", False)
    if coordinator_address:
        # By default JAX binds to all interfaces, which a single-machine run does not need.
        is_loopback = coordinator_address.startswith(("localhost:", "127.", "[::1]:"))
        jax.distributed.initialize(
            coordinator_address,
            num_processes,
            process_id,
            cluster_detection_method="deactivate",
            coordinator_bind_address=coordinator_address if is_loopback else None,
        )
    elif detect_cluster:
        try:
            jax.distributed.initialize()
        except ValueError as error:
            raise UserError(
                "--distributed found no TPU pod, SLURM or MPI job. Give --coordinator_address, "
                "--num_processes and --process_id."
            ) from error


def get_host_shard() -> slice:
    """Return the slice of a source's batches that this host reads."""
    return slice(jax.process_index(), None, jax.process_count())


def wait_for_all_hosts() -> None:
    """Block until every host has reached this barrier."""
    if jax.process_count() > 1:
        multihost_utils.sync_global_devices("debias_vae")


def all_gather_bytes(data: bytes) -> list[bytes]:
    """Gather a byte string from every host.

    Args:
      data: this host's bytes.

    Returns:
      Each host's bytes in process order, right-padded with spaces to a common length.
    """
    row_counts = multihost_utils.process_allgather(np.int32(-(-len(data) // 1024)))
    rows = np.frombuffer(data.ljust(1024 * int(row_counts.max())), np.uint8).reshape(-1, 1024)
    return [host_rows.tobytes() for host_rows in multihost_utils.process_allgather(rows)]


def run_on_all_hosts(action: Callable[[], object]) -> None:
    """Call a function on every host, and propagate a failure so that no host deadlocks.

    Args:
      action: the function. Its result is discarded.

    Raises:
      UserError: on every host, if `action` raised one on any host.
    """
    message = None
    try:
        action()
    except UserError as error:
        message = str(error)
    if jax.process_count() > 1:
        message = next(
            filter(None, map(json.loads, all_gather_bytes(json.dumps(message).encode()))), None
        )
    if message:
        raise UserError(message)


def run_on_primary_host(action: Callable[[], object]) -> None:
    """Call a function on process 0 while the other hosts wait.

    Args:
      action: the function. Its result is discarded.

    Raises:
      UserError: on every host, if `action` raised one.
    """
    run_on_all_hosts(action if jax.process_index() == 0 else lambda: None)
