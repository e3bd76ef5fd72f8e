"""No command or function destroys an input, and overlays are replaced but never read."""

import os
import pathlib
import shutil

import numpy as np
import pytest
from PIL import Image

import debias_vae
from debias_vae import UserError
from debias_vae.jobs.scoring import score_to_file
from tests.support.commands import run_cli
from tests.support.images import write_pngs

ALPHA = 0.05


def read_tree(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def list_stems(directory):
    return sorted(path.stem.rpartition("_")[0] for path in pathlib.Path(directory).glob("*_*.png"))


@pytest.fixture
def outliers():
    return np.random.default_rng(0).integers(0, 256, (4, 28, 28), np.uint8)


@pytest.fixture
def inlier(detector, images):
    candidates = images["fashion_test"][:8]
    return candidates[detector.score(candidates).score.argmax()]


@pytest.fixture(autouse=True)
def data_directory(tmp_path, monkeypatch, outliers):
    monkeypatch.chdir(tmp_path)
    write_pngs(tmp_path / "data", outliers[:3])


@pytest.mark.parametrize(
    "line",
    [
        "score --workdir run --data m.csv:path --out data/../m.csv",
        "score --workdir run --data data --out o.csv --flagged run/detector.npz",
        "audit --workdir new --data m.csv --out m.csv",
        "audit --workdir new --data data --out o.csv --config c.py --flagged c.py",
        "audit --workdir new --data data --out o.csv --report new/excluded/r.html",
        "train --workdir run --data run/skipped.txt",
        "evaluate --workdir run --inliers data --outliers noise --out run/debias_vae.json",
        "beam --workdir run --data m-*.csv --out m.csv",
    ],
)
def test_commands_refuse_before_writing_anything(line, workdir, tmp_path):
    if line.startswith("beam"):
        pytest.importorskip("apache_beam")
    shutil.copytree(workdir, "run")
    for name in ("m.csv", "m-00000-of-00001.csv"):
        pathlib.Path(name).write_text("path,note\ndata/0000.png,keep\n")
    pathlib.Path("run/skipped.txt").write_text("data/0000.png\n")
    pathlib.Path("c.py").write_text("def get_config():\n    return {}\n")
    before = read_tree(tmp_path)
    assert "Choose another path" in run_cli(*line.split(), status=1).stderr.splitlines()[-1]
    assert read_tree(tmp_path) == before


def test_python_functions_refuse_before_any_work(detector, workdir):
    with pytest.raises(UserError, match="names an image"):
        score_to_file(detector, "data", "o.csv", flagged="data/0000.png")
    with pytest.raises(UserError, match="reserved for a workdir"):
        detector.score("data", maps=workdir / "checkpoints")
    with pytest.raises(UserError, match="reserved for a workdir"):
        debias_vae.audit("data", workdir="new", maps="new/logs")
    with pytest.raises(UserError, match="Cannot write"):
        debias_vae.audit("data", maps="data/0000.png")


@pytest.mark.parametrize(
    ("source", "maps"), [("data", "data/maps"), ("data", "data"), ("data/**/*.png", "data/maps")]
)
def test_overlays_in_the_data_directory_are_not_inputs(detector, source, maps):
    first = detector.score(source, alpha=ALPHA, maps=maps)
    names = sorted(os.listdir(maps))
    assert list_stems(maps) == ["0000", "0001", "0002"]
    assert detector.score(source, alpha=ALPHA, maps=maps).id.tolist() == first.id.tolist()
    assert sorted(os.listdir(maps)) == names


def test_a_rerun_replaces_its_overlays_and_removes_stale_ones(detector, outliers, inlier, tmp_path):
    write_pngs(tmp_path / "other", outliers[:1])
    detector.score("other", alpha=ALPHA, maps="maps")
    detector.score("data", alpha=ALPHA, maps="maps")
    before = read_tree(tmp_path / "maps")
    assert list_stems("maps") == ["0000", "0000", "0001", "0002"]

    os.unlink("data/0000.png")
    Image.fromarray(inlier).save("data/0001.png")
    Image.fromarray(outliers[3]).save("data/0002.png")
    detector.score(tmp_path / "data", alpha=ALPHA, maps="maps")
    after = read_tree(tmp_path / "maps")
    assert list_stems("maps") == ["0000", "0002"]
    assert [after[path] == before[path] for path in sorted(after)] == [True, False]

    Image.fromarray(inlier).save("data/0002.png")
    detector.score("data/0002.png", alpha=ALPHA, maps="maps")
    assert list_stems("maps") == ["0000"]


def test_overlays_of_arrays_are_named_by_their_pixels(detector, outliers, images):
    for batch in (outliers[:2], outliers[2:], outliers[:2]):
        detector.score(batch, alpha=ALPHA, maps="maps")
    assert list_stems("maps") == ["0", "0", "1", "1"]

    batch = images["fashion_test"][:20]
    counts = [detector.score(batch, alpha=a, maps="rerun").outlier.sum() for a in (0.9, 0.2)]
    assert len(os.listdir("rerun")) == counts[1] < counts[0]


def test_files_that_are_not_overlays_are_never_replaced_or_deleted(detector, inlier, tmp_path):
    detector.score("data", alpha=ALPHA, maps="maps")
    edited = sorted(pathlib.Path("maps").iterdir())[0]
    for path in (edited, "maps/0001.png", f"maps/0001_{'0' * 20}.png"):
        Image.fromarray(inlier).save(path)
    before = read_tree(tmp_path / "maps")
    detector.score("data", alpha=ALPHA, maps="maps")
    Image.fromarray(inlier).save("data/0000.png")
    detector.score("data", alpha=ALPHA, maps="maps")
    assert read_tree(tmp_path / "maps") == before
    assert len(detector.score("maps")) == 2


def test_an_overlay_that_is_named_as_an_input_is_kept(detector, inlier):
    detector.score("data", alpha=ALPHA, maps="maps")
    overlay = sorted(pathlib.Path("maps").iterdir())[0]
    Image.fromarray(inlier).save("data/0000.png")
    detector.score(["data", overlay], alpha=ALPHA, maps="maps")
    assert overlay.exists()
