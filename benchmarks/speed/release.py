"""Whole `train` and `score` processes, against the checkout in --release."""

import functools
import pathlib
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from benchmarks.harness import processes
from benchmarks.harness.datasets import load_dataset, load_photo_task
from benchmarks.harness.images import copy_files
from benchmarks.harness.options import REPOSITORY_ROOT, Options
from benchmarks.harness.tables import (
    COMPARISON_HEADER,
    Row,
    Rows,
    Section,
    Table,
    compare_durations,
)
from benchmarks.harness.timing import run_interleaved
from debias_vae import UserError

_SCORED_PHOTO_COUNT = 80
_SMALL_DATASETS = {"emnist_letters": "gray", "svhn": "color"}


class _Workload(NamedTuple):
    """The `--data` of a command."""

    label: str
    source: pathlib.Path


def _get_checkouts(options: Options) -> dict[str, pathlib.Path]:
    if options.release is None or not (options.release / "launch" / "main.py").is_file():
        raise UserError(
            f"--release={options.release} is not a checkout of this repository. "
            "Create one with `git worktree add CHECKOUT COMMIT`."
        )
    return {"current": REPOSITORY_ROOT, "release": options.release}


def _compare_commands(options: Options, train: _Workload, test: _Workload) -> Rows:
    """Yield the rows of `train` and `score`. Each checkout scores with its own detector."""
    checkouts, workdirs = _get_checkouts(options), {}
    output_path = options.scratch_directory / "scores.csv"

    def time_training(checkout: pathlib.Path) -> float:
        usage, workdirs[checkout] = processes.run_training_command(
            options, "train", "--data", train.source, checkout=checkout
        )
        return usage.seconds

    def time_scoring(checkout: pathlib.Path) -> float:
        flags = ["--workdir", workdirs[checkout], "--data", test.source, "--out", output_path]
        return processes.run_command("score", *flags, checkout=checkout).seconds

    def compare_checkouts(label: str, time_checkout: Callable[[pathlib.Path], float]) -> Row:
        timers = {name: functools.partial(time_checkout, path) for name, path in checkouts.items()}
        current, release = run_interleaved(timers, options.rounds).values()
        return compare_durations(label, current, release, "s")

    yield compare_checkouts(f"`train`, {train.label}", time_training)
    for checkout in checkouts.values():
        time_scoring(checkout)  # fills the compilation cache
    yield compare_checkouts(f"`score`, {test.label}", time_scoring)


def _compare_photos(options: Options) -> Rows:
    for name in options.tasks or ["juice_bottle"]:
        task = load_photo_task(options, name)
        splits = {"train": task.train, "test": task.bad[:_SCORED_PHOTO_COUNT]}
        workloads = (
            _Workload(
                f"{len(paths):,} photos of {name}",
                copy_files(options.scratch_directory / f"{name}_{split}", paths),
            )
            for split, paths in splits.items()
        )
        yield from _compare_commands(options, *workloads)


def _compare_small_images(options: Options) -> Rows:
    for name, kind in _SMALL_DATASETS.items():
        images, path = load_dataset(options, name).train, options.scratch_directory / f"{name}.npy"
        np.save(path, images)
        workload = _Workload(f"{len(images):,} {kind} images", path)
        yield from _compare_commands(options, workload, workload)


def _tabulate_comparisons(generate_rows: Callable[[Options], Rows], options: Options) -> Table:
    _get_checkouts(options)  # reports a wrong --release before any data is read
    return Table(COMPARISON_HEADER, generate_rows(options))


SECTIONS: Mapping[str, Section] = {
    "photos": functools.partial(_tabulate_comparisons, _compare_photos),
    "small_images": functools.partial(_tabulate_comparisons, _compare_small_images),
}
