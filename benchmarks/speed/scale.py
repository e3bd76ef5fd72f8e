"""Time and peak memory of the commands on large inputs."""

import os
import pathlib
import shutil
from collections.abc import Mapping

import numpy as np
from PIL import Image

from benchmarks.harness.datasets import load_dataset
from benchmarks.harness.detectors import fit_fashion_workdir
from benchmarks.harness.images import crop_randomly, write_pngs
from benchmarks.harness.options import Options
from benchmarks.harness.processes import ResourceUsage, run_command, run_training_command
from benchmarks.harness.tables import Rows, Section, make_timing_section


def _write_crops(options: Options, count: int) -> pathlib.Path:
    """Return a directory of distinct 400×400 crops of flower photos, with one per species in it."""
    root, rng = options.scratch_directory / f"crops_{count}", np.random.default_rng(0)
    paths = sorted(options.get_data_path("photos", "flowers").glob("*/*"))
    photos = [Image.open(path).convert("RGB") for path in paths]
    for index in range(count):
        directory = root / paths[index % len(paths)].parent.name
        directory.mkdir(parents=True, exist_ok=True)
        crop = crop_randomly(rng, photos[index % len(paths)], 50, (400, 400))
        crop.save(directory / f"{index:05}.jpg")
    return root


def _run_score(options: Options, workdir: pathlib.Path, source: pathlib.Path) -> ResourceUsage:
    output_path = options.scratch_directory / "scores.csv"
    return run_command("score", "--workdir", workdir, "--data", source, "--out", output_path)


def _measure_audits(options: Options) -> Rows:
    dataset, array_path = (
        load_dataset(options, "fashion_mnist"),
        options.scratch_directory / "x.npy",
    )
    images = np.concatenate([dataset.test, dataset.train])
    images = np.concatenate([images, images[:, :, ::-1]])
    audit = ["audit", "--out", options.scratch_directory / "findings.csv", "--data"]
    for sizes in ((500, 5000), (5000, 50_000)):
        photo_count, image_count = map(options.limit_count, sizes)
        directory = _write_crops(options, photo_count)
        usage, _ = run_training_command(options, *audit, directory, "--labels", "folders")
        yield [f"`audit`, {photo_count:,} photos, with labels", usage]
        np.save(array_path, images[:image_count])
        usage, _ = run_training_command(options, *audit, array_path)
        yield [f"`audit`, {image_count:,} small images", usage]


def _measure_many_photos(options: Options) -> Rows:
    count = options.limit_count(20_000)
    directory = _write_crops(options, count)
    usage, workdir = run_training_command(options, "train", "--data", directory)
    megabytes = (workdir / "detector.npz").stat().st_size / 1e6
    yield [f"`train`, {count:,} photos", f"{usage}; a file of {megabytes:.0f} MB"]
    for pattern in ("*/000*", "*/00*"):  # the first 100 and 1,000 files
        label = f"`score`, {len([*directory.glob(pattern)]):,} photos"
        yield [label, _run_score(options, workdir, directory / pattern)]


def _measure_memory(options: Options) -> Rows:
    (workdir, images), scratch = fit_fashion_workdir(options), options.scratch_directory
    originals = write_pngs(scratch / "originals", images[:1000])
    # Compilation would add to the peak memory of the first measurement and hide any growth.
    _run_score(options, workdir, scratch / "originals")
    array_path, directory = scratch / "images.npy", scratch / "links"
    for count in map(options.limit_count, (100_000, 1_000_000)):
        np.save(array_path, np.resize(images, (count, *images.shape[1:])))
        directory.mkdir()
        for index in range(count):
            os.link(originals[index % len(originals)], f"{directory}/{index:07}.png")
        for label, source in {"a .npy file": array_path, "a directory": directory}.items():
            yield [f"`score`, {count:,} images from {label}", _run_score(options, workdir, source)]
        shutil.rmtree(directory)


SECTIONS: Mapping[str, Section] = {
    "audits": make_timing_section(_measure_audits),
    "many_photos": make_timing_section(_measure_many_photos),
    "memory": make_timing_section(_measure_memory),
}
