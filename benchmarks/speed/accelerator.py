"""Speed, agreement with the CPU, host time and memory. It needs no data and no network."""

import csv
import functools
import json
import math
import pathlib
from collections.abc import Mapping

import jax
import numpy as np

import debias_vae
from benchmarks.harness import synthetic, tables
from benchmarks.harness.detectors import fit_workdir
from benchmarks.harness.images import copy_files
from benchmarks.harness.options import Options
from benchmarks.harness.processes import run_command, run_reference
from benchmarks.harness.tables import Row, Rows, Section, Table
from benchmarks.harness.timing import time_call
from benchmarks.speed import networks, resources
from debias_vae import demo

_TIMED_PHOTO_COUNT = 16_000  # amortizes the start of PyTorch's worker processes
_LATENCY_REPEATS = 50
_MIN_SMALL_IMAGE_COUNT = 32  # without a backbone, `fit` refuses a few images
_MIN_AGREEMENT = 0.99
_COLUMNS = ("score", "bias_corrected")


def _compare_rates(label: str, rate: float, reference_rate: float) -> Row:
    return [label, f"{rate:,.1f}/s", f"{reference_rate:,.1f}/s", f"{rate / reference_rate:.2f}×"]


def _measure_speed(options: Options) -> Table:
    """Return the comparisons. Each side is measured once, however many rows show it."""
    task, backbone = synthetic.prepare_task(options), synthetic.prepare_backbone(options)
    paths, is_cpu = task.good + task.bad, jax.default_backend() == "cpu"
    pass_count = 1 if is_cpu else math.ceil(options.limit_count(_TIMED_PHOTO_COUNT) / len(paths))

    @functools.cache
    def load_detector() -> debias_vae.Detector:
        return debias_vae.load(synthetic.fit_offline_workdir(options, task))

    @functools.cache
    def measure_throughput() -> float:
        load_detector().score(timed_paths := paths * pass_count)  # compiles every batch size
        seconds = time_call(lambda: load_detector().score(timed_paths), options.rounds)
        return len(timed_paths) / seconds

    @functools.cache
    def run_patch_knn() -> dict[str, float]:
        flags = ["--backbone", backbone, "--device", networks.get_torch_device()]
        flags += ["--passes", pass_count, "--train", *task.train]
        flags += ["--good", *task.good, "--bad", *task.bad]
        return json.loads(run_reference(options, "torch_patch_knn", *flags))

    def compare_with_decoding() -> Rows:
        output = run_reference(options, "pillow_decoding", *paths, "--passes", pass_count)
        for key, work in {"resize": "decoding and resizing", "decode": "only decoding"}.items():
            label = f"Photos, against all cores {work}"
            yield _compare_rates(label, measure_throughput(), json.loads(output)[key])

    def compare_throughput() -> Rows:
        rates = measure_throughput(), run_patch_knn()["images_per_second"]
        yield _compare_rates("Photos, against the patch k-NN", *rates)

    def compare_latency() -> Rows:
        score = functools.partial(load_detector().score, paths[0])
        seconds = time_call(score, options.limit_count(_LATENCY_REPEATS), warmups=1)
        reference = run_patch_knn()["latency_milliseconds"]
        yield tables.compare_durations("One frame's latency", 1e3 * seconds, reference, "ms")

    measurements = {
        "Photos, against all cores decoding": compare_with_decoding,
        "Photos, against the patch k-NN": compare_throughput,
        "One frame's latency": compare_latency,
        **networks.list_comparisons(options),
    }
    return Table(tables.COMPARISON_HEADER, tables.isolate_failures(measurements))


def _compare_with_cpu(
    options: Options, label: str, workdir: pathlib.Path, source: pathlib.Path
) -> Rows:
    """Yield one detector's row, and then raise if too few flags agree or all flags are equal."""
    actual, output_path = (
        debias_vae.load(workdir).score(source),
        options.scratch_directory / "x.csv",
    )
    flags = ["--workdir", workdir, "--data", source, "--out", output_path]
    run_command("score", *flags, environment={"JAX_PLATFORMS": "cpu"})
    with output_path.open(newline="") as file:
        cpu_rows = list(csv.DictReader(file))
    cpu_flags = np.array([row["outlier"] == "true" for row in cpu_rows])
    agreement = np.mean(actual.outlier == cpu_flags)
    differences = (
        np.abs(getattr(actual, name) - [float(row[name]) for row in cpu_rows]).max()
        for name in _COLUMNS
    )
    flagged = f"{cpu_flags.sum():,} of {len(cpu_flags):,}"
    yield [label, 100 * agreement, flagged, *(f"{x:.2g}" for x in differences)]
    if agreement < _MIN_AGREEMENT:
        raise ValueError(f"{agreement:.1%} of the flags agree, expected {_MIN_AGREEMENT:.0%}")
    if not options.max_images and cpu_flags.min() == cpu_flags.max():
        raise ValueError(f"{flagged} images are flagged, so the agreement shows nothing")


def _compare_photo_flags(options: Options) -> Rows:
    task, source = synthetic.prepare_task(options), options.scratch_directory / "test"
    source.mkdir()
    copy_files(source / "good", task.good)
    copy_files(source / "bad", task.bad)
    workdir = synthetic.fit_offline_workdir(options, task)
    yield from _compare_with_cpu(options, "Photos", workdir, source)


def _compare_small_image_flags(options: Options) -> Rows:
    count = options.max_images and max(options.max_images, _MIN_SMALL_IMAGE_COUNT)
    images = {name: array[:count] for name, array in demo.images().items()}
    workdir = fit_workdir(options, "demo", images["fashion_train"])
    source = options.scratch_directory / "test.npy"
    np.save(source, np.concatenate([images["fashion_test"], images["mnist"][:200]]))
    yield from _compare_with_cpu(options, "Small images", workdir, source)


def _measure_agreement(options: Options) -> Table:
    measurements = {
        "Photos": functools.partial(_compare_photo_flags, options),
        "Small images": functools.partial(_compare_small_image_flags, options),
    }
    differences = (f"Largest difference in `{name}`" for name in _COLUMNS)
    header = ["Detector", "Flags that agree %", "Flagged on the CPU", *differences]
    return Table(header, tables.isolate_failures(measurements), 2)


SECTIONS: Mapping[str, Section] = {
    "speed": _measure_speed,
    "agreement": _measure_agreement,
    "host": resources.measure_host_time,
    "memory": resources.measure_device_memory,
}
