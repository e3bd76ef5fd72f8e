"""The sections `host` and `memory` of the accelerator suite, which need no accelerator."""

import concurrent.futures
import contextlib
import functools
import os
import pathlib
from collections.abc import Callable, Iterator

import debias_vae
from benchmarks.harness import internals, synthetic
from benchmarks.harness.options import Options
from benchmarks.harness.tables import Row, Rows, Table, isolate_failures
from benchmarks.harness.timing import run_interleaved, time_call
from benchmarks.references.pillow_decoding import decode_and_resize

_BACKBONE_SIZES = (252, 512, 1024, 4096)
_SPLIT_SIZE = 4
_PHOTOS_PER_CORE = 128
_HOST_ROUND_COUNT = 3


def fit_small_workdir(options: Options) -> tuple[pathlib.Path, list[pathlib.Path]]:
    """Train a detector on a few photos, for measurements that depend only on array shapes.

    Args:
      options: Supplies the backbone, the task and the cache directory.

    Returns:
      The workdir, and some test photos.
    """
    task = synthetic.prepare_task(options, _SPLIT_SIZE)
    return synthetic.fit_offline_workdir(options, task), task.good + task.bad


def measure_each_size(options: Options, measure_size: Callable[[int], Rows]) -> Rows:
    """Run a measurement at each `backbone_size`, also after a failure at another size.

    Args:
      options: With `max_images`, only the two smallest sizes are measured.
      measure_size: Yields the rows of one size.

    Returns:
      The rows.
    """
    sizes = _BACKBONE_SIZES[: 2 if options.max_images else None]
    return isolate_failures({str(size): functools.partial(measure_size, size) for size in sizes})


@contextlib.contextmanager
def _limit_cores(core_count: int) -> Iterator[None]:
    """Restrict this thread, and the threads that it starts, to `core_count` cores."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(cores)[:core_count])
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def measure_host_time(options: Options) -> Table:
    """Time the preparation of photos for the device, against plain Pillow.

    Args:
      options: Supplies the backbone and the task.

    Returns:
      A row for one core, and one for all cores.
    """
    workdir, photos = fit_small_workdir(options)
    detector = debias_vae.load(workdir)
    megabytes = internals.prepare_inputs(detector, photos) / len(photos) / 1e6

    def measure_row(core_count: int) -> Row:
        paths = photos * max(options.limit_count(_PHOTOS_PER_CORE * core_count) // len(photos), 1)

        def run_pillow() -> None:
            with concurrent.futures.ThreadPoolExecutor(core_count) as pool:
                list(pool.map(decode_and_resize, paths))

        timers = {
            "ours": lambda: time_call(lambda: internals.prepare_inputs(detector, paths)),
            "pillow": lambda: time_call(run_pillow),
        }
        with _limit_cores(core_count):
            seconds = run_interleaved(timers, max(options.rounds, _HOST_ROUND_COUNT))
        ours, pillow = (1e3 * x / len(paths) for x in seconds.values())
        return [core_count, ours, pillow, ours / pillow, megabytes]

    header = ["Threads", "ms per photo", "Pillow, ms per photo", "Ratio", "MB sent per photo"]
    return Table(header, map(measure_row, sorted({1, len(os.sched_getaffinity(0))})), 2)


def measure_device_memory(options: Options) -> Table:
    """Compile the predict function with an accelerator's settings, and read XLA's memory analysis.

    Args:
      options: Supplies the backbone and the task.

    Returns:
      A row for each `backbone_size`.
    """
    workdir, photos = fit_small_workdir(options)

    def measure_size(size: int) -> Rows:
        batch_size, *byte_counts = internals.analyze_device_memory(workdir, size, photos[0])
        yield [size, batch_size, *(x / 1e9 for x in (*byte_counts, sum(byte_counts)))]

    header = [
        "`backbone_size`",
        "Batch",
        "Arguments and outputs, GB",
        "Temporaries, GB",
        "Total, GB",
    ]
    return Table(header, measure_each_size(options, measure_size), 2)
