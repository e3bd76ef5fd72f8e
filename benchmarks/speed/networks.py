"""The paper's VAE against PyTorch, on JAX's default device."""

import functools
import json
from collections.abc import Callable, Mapping

import jax

from benchmarks.harness import tables
from benchmarks.harness.options import Options
from benchmarks.harness.processes import run_reference
from benchmarks.harness.tables import Rows, Section, Table
from benchmarks.harness.timing import run_interleaved
from benchmarks.harness.vae_timers import VaeTimers

_CHANNEL_COUNTS = {"gray": 1, "color": 3}
_OPERATIONS = {"train": "A training step", "score": "An image at 100 samples"}


def get_torch_device() -> str:
    """Return the PyTorch device that corresponds to JAX's default backend."""
    return "cuda" if jax.default_backend() == "gpu" else "cpu"


def _compare_operation(options: Options, label: str, operation: str, channel_count: int) -> Rows:
    vae = VaeTimers(channel_count, repeats=1 if options.max_images else 3)
    flags = ["--channels", channel_count, "--device", get_torch_device()]
    flags += ["--repeats", 1] if options.max_images else []

    def time_pytorch() -> float:
        return json.loads(run_reference(options, "torch_vae", operation, *flags))["milliseconds"]

    timer = vae.build_step_timer() if operation == "train" else vae.build_likelihood_timer()
    ours, pytorch = run_interleaved(
        {"jax": timer, "pytorch": time_pytorch}, options.rounds
    ).values()
    yield tables.compare_durations(label, ours, pytorch, "ms")


def list_comparisons(options: Options) -> dict[str, Callable[[], Rows]]:
    """List the comparisons with PyTorch, for `isolate_failures`.

    Args:
      options: Supplies the reference's interpreter. With `max_images`, only gray images are timed.

    Returns:
      Functions that each yield one row of `COMPARISON_HEADER`, by label.
    """
    comparisons: dict[str, Callable[[], Rows]] = {}
    for kind in ["gray"] if options.max_images else _CHANNEL_COUNTS:
        for operation, description in _OPERATIONS.items():
            label = f"{description}, {kind}"
            arguments = options, label, operation, _CHANNEL_COUNTS[kind]
            comparisons[label] = functools.partial(_compare_operation, *arguments)
    return comparisons


def _compare_with_pytorch(options: Options) -> Table:
    return Table(tables.COMPARISON_HEADER, tables.isolate_failures(list_comparisons(options)))


SECTIONS: Mapping[str, Section] = {"pytorch": _compare_with_pytorch}
