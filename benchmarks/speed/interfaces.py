"""Latency and throughput of each command, method and source."""

import functools
import pathlib
import shutil
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pyarrow
import pyarrow.parquet
from PIL import Image

import debias_vae
from benchmarks.harness import datasets
from benchmarks.harness.detectors import fit_detector, fit_fashion_workdir
from benchmarks.harness.images import write_pngs
from benchmarks.harness.options import Options
from benchmarks.harness.processes import run_command
from benchmarks.harness.tables import Rows, Section, make_timing_section
from benchmarks.harness.timing import run_interleaved, time_call
from debias_vae.jobs.scoring import score_to_file


def _measure_latency(options: Options) -> Rows:
    (workdir, images), scratch = fit_fashion_workdir(options), options.scratch_directory
    write_pngs(scratch / "pngs", images[:10])
    score = [
        "score",
        "--workdir",
        workdir,
        "--data",
        scratch / "pngs",
        "--out",
        scratch / "out.csv",
    ]
    commands: Mapping[str, tuple[Sequence[object], int]] = {
        "`train --help`": (["train", "--help"], 0),
        "A usage error": (["score", "--nonsense"], 2),
        "`inspect`": (["inspect", "--workdir", workdir], 0),
        "`score`, 10 images, second run": (score, 0),
        "The same with `--report`": ([*score, "--report", scratch / "report.html"], 0),
    }
    for label, (arguments, status) in commands.items():
        run = functools.partial(run_command, *arguments, expected_status=status)
        yield [label, f"{time_call(run, options.rounds, warmups=1):.2f} s"]
    detector = debias_vae.load(workdir)
    for method in (detector.score, detector.explain):
        seconds = time_call(functools.partial(method, images[0]), 50, warmups=1)
        yield [f"`detector.{method.__name__}`, one image, warm", f"{1e3 * seconds:.1f} ms"]


def _write_sources(directory: pathlib.Path, images: datasets.ImageArray) -> dict[str, pathlib.Path]:
    """Return sources that hold `images` in each file format, by label."""
    png_directory, csv_path = directory / "pngs", directory / "paths.csv"
    parquet_path, paths = directory / "bytes.parquet", write_pngs(png_directory, images)
    csv_path.write_text("".join(f"{path},1\n" for path in paths))
    table = pyarrow.table({"image": [path.read_bytes() for path in paths]})
    pyarrow.parquet.write_table(table, parquet_path)

    def write_archive(archive_format: str) -> pathlib.Path:
        return pathlib.Path(shutil.make_archive(str(png_directory), archive_format, png_directory))

    return {
        "A directory of small PNGs": png_directory,
        "A CSV table of them": csv_path,
        "A Parquet file of their bytes": parquet_path,
        "A zip archive": write_archive("zip"),
        "A gzipped tar archive": write_archive("gztar"),
    }


def _measure_throughput(options: Options) -> Rows:
    (workdir, images), scratch = fit_fashion_workdir(options), options.scratch_directory
    detector, images = debias_vae.load(workdir), images[:3000]
    pairs = [(image, 0) for image in images]
    calls: Mapping[str, Callable[[], object]] = {
        "`detector.score`, an array": lambda: detector.score(images),
        **{
            label: functools.partial(detector.score, path)
            for label, path in _write_sources(scratch, images).items()
        },
        "A data set of (image, label) pairs": lambda: detector.score(pairs),
        "`detector.stream`, an iterator of single images": lambda: [*detector.stream(iter(images))],
        "An array to Parquet, with `fdr` and a report": lambda: score_to_file(
            detector, images, scratch / "out.parquet", scratch / "report.html", fdr=0.1
        ),
        "`detector.explain`": lambda: detector.explain(images),
    }
    for call in calls.values():
        call()  # compiles
    timers = {label: functools.partial(time_call, call) for label, call in calls.items()}
    for label, seconds in run_interleaved(timers, options.rounds).items():
        yield [label, f"{len(images) / seconds:,.0f} images/s"]


def _measure_reduced_decoding(options: Options) -> Rows:
    """Yield the agreement of the flags from JPEGs that are decoded at reduced and at full size."""

    def write_large_jpeg(source: pathlib.Path) -> pathlib.Path:
        path = options.scratch_directory / f"{source.parent.name}_{source.stem}.jpg"
        Image.open(source).resize((1413, 1413), Image.Resampling.BICUBIC).save(path, quality=90)
        return path

    normal, defective = ([*map(write_large_jpeg, x)] for x in datasets.list_solar_cells(options))
    detector = fit_detector(options, "solar_jpegs", normal[::2], steps=300, backbone="none")
    paths, inlier_count = normal[1::2] + defective, len(normal) // 2
    reduced, full = (detector.score(x).p_value <= 0.05 for x in (paths, map(Image.open, paths)))
    rates = f"{reduced[:inlier_count].mean():.1%} against {full[:inlier_count].mean():.1%}"
    yield [
        "Reduced against full JPEG decoding, at alpha 0.05",
        f"{np.mean(reduced == full):.1%} of flags agree; false alarms {rates}",
    ]


SECTIONS: Mapping[str, Section] = {
    "latency": make_timing_section(_measure_latency),
    "throughput": make_timing_section(_measure_throughput),
    "reduced_decoding": make_timing_section(_measure_reduced_decoding),
}
