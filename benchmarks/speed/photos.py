"""The time of photo jobs: against AnomalyDINO, at each backbone size, and on a few photos."""

import functools
import pathlib
import shutil
import tempfile
from collections.abc import Mapping

import numpy as np

import debias_vae
from benchmarks.harness import internals, synthetic, tables
from benchmarks.harness.datasets import load_photo_task, subsample_task
from benchmarks.harness.detectors import fit_photo_detector
from benchmarks.harness.images import copy_files
from benchmarks.harness.options import Options
from benchmarks.harness.processes import run_anomaly_dino, run_command
from benchmarks.harness.tables import Row, Rows, Section, Table
from benchmarks.harness.timing import run_interleaved, time_call
from benchmarks.speed import resources

_DEFAULT_TASK = "juice_bottle"
_TRAIN_COUNTS = (200, 20)
_SMALL_TRAIN_COUNT, _UPDATE_COUNT = 4, 10
_MAX_REPEATED_SECONDS = 30  # a longer call is timed once, since compilation adds little to it


def _compare_task_with_anomaly_dino(options: Options, name: str) -> Rows:
    """Yield times that include reading the files, but neither loading a model nor compiling."""
    task = subsample_task(options, load_photo_task(options, name))
    paths = task.good + task.bad
    detectors = [fit_photo_detector(options, name, train_count=n) for n in _TRAIN_COUNTS]
    for detector in detectors:
        detector.score(paths)  # compiles

    def measure_round() -> tuple[list[float], list[float]]:
        reference = run_anomaly_dino(options, "milliseconds", {name: task}, _TRAIN_COUNTS)[name]
        seconds = (time_call(functools.partial(detector.score, paths)) for detector in detectors)
        return [1e3 * x / len(paths) for x in seconds], reference

    medians = np.median([measure_round() for _ in range(options.rounds)], axis=0)
    for count, ours, reference in zip(_TRAIN_COUNTS, *medians, strict=True):
        label = f"A photo of {name}, after training on {len(task.train[:count])}"
        yield tables.compare_durations(label, ours, reference, "ms")


def _compare_with_anomaly_dino(options: Options) -> Table:
    tasks = options.tasks or [_DEFAULT_TASK]
    rows = (row for name in tasks for row in _compare_task_with_anomaly_dino(options, name))
    return Table(tables.COMPARISON_HEADER, rows)


def _measure_backbone_sizes(options: Options) -> Table:
    workdir, _ = resources.fit_small_workdir(options)

    def measure_size(size: int) -> Rows:
        path, side = options.scratch_directory / f"{size}.jpg", max(size, synthetic.PHOTO_SIDE)
        synthetic.generate_texture(np.random.default_rng(0), side).save(path, quality=90)
        detector = internals.resize_detector(debias_vae.load(workdir), size)
        seconds = time_call(score := functools.partial(detector.score, path))
        if seconds < _MAX_REPEATED_SECONDS:
            seconds = time_call(score, repeats=5 if size <= synthetic.PHOTO_SIDE else 1)
        yield [size, seconds, seconds / (size**2 / 1e6)]

    rows = resources.measure_each_size(options, measure_size)
    return Table(["`backbone_size`", "Seconds for one frame", "Seconds per megapixel"], rows, 2)


def _measure_small_jobs(options: Options) -> Table:
    name, scratch = (options.tasks or [_DEFAULT_TASK])[0], options.scratch_directory
    task = load_photo_task(options, name)
    train, new = task.train[:_SMALL_TRAIN_COUNT], task.good[:_UPDATE_COUNT]
    sources = {
        "train": copy_files(scratch / "train", train),
        "update": copy_files(scratch / "update", new),
    }
    fit_photo_detector(options, name).save(scratch / "trained")

    def time_command(command: str) -> float:
        workdir = pathlib.Path(tempfile.mkdtemp(dir=scratch)) / "run"
        flags = ["--workdir", workdir, "--data", sources[command]]
        if command == "update":
            shutil.copytree(scratch / "trained", workdir)
        else:
            flags += options.override_flags
        environment = {"JAX_COMPILATION_CACHE_DIR": str(scratch / f"xla_{command}")}
        return run_command(command, *flags, environment=environment).seconds

    def measure_command(command: str, label: str) -> Row:
        timer = functools.partial(time_command, command)
        return [label, timer(), run_interleaved({command: timer}, options.rounds)[command]]

    labels = {
        "train": f"`train` on {len(train)} photos of {name}",
        "update": f"`update` with {len(new)} photos, after training on {len(task.train)}",
    }
    header = ["Process", "Seconds, empty compilation cache", "Seconds, warm cache"]
    return Table(header, (measure_command(*item) for item in labels.items()))


SECTIONS: Mapping[str, Section] = {
    "anomalib": _compare_with_anomaly_dino,
    "backbone_size": _measure_backbone_sizes,
    "small_jobs": _measure_small_jobs,
}
