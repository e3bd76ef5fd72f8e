import csv
import shutil

import numpy as np
import pytest
from PIL import Image

import debias_vae
from debias_vae import UserError
from debias_vae.jobs import auditing
from tests.support.commands import run_cli
from tests.support.configs import TINY_CONFIG, TINY_FLAGS
from tests.support.images import write_pngs

pytestmark = pytest.mark.filterwarnings("ignore::debias_vae.Notice")


def test_the_audit_command_writes_consistent_outputs(images, tmp_path):
    root = tmp_path / "images"
    fashion = write_pngs(root / "=fashion", images["fashion_train"][:150])
    digits = write_pngs(root / "digits", images["mnist"][:150])
    fashion[7].write_bytes(b"")
    digits[9].rename(root / "=fashion" / "digit.png")
    Image.open(fashion[3]).resize((56, 56), Image.Resampling.LANCZOS).save(root / "=fashion/x.png")
    shutil.copy(fashion[3], root / "=fashion/y.png")
    Image.new("L", (28, 28)).save(root / "digits" / "black.png")
    paths = sorted(root.glob("*/*"))
    outputs = ["--out", "o.csv", "--report", "r.html", "--flagged", "-", "--maps", "maps"]
    flags = ["--data", root, "--workdir", "w", "--labels", "folders", *outputs, *TINY_FLAGS]
    process = run_cli("audit", *flags, status=3, cwd=tmp_path)

    rows = list(csv.DictReader((tmp_path / "o.csv").open()))
    assert [row["id"] for row in rows] == [*map(str, paths)]
    assert sorted(root.glob("*/*")) == paths
    flagged = {row["id"].removeprefix(f"{root}/"): row for row in rows if row["issue"]}
    expected = {
        "=fashion/0007.png": "unreadable",
        "=fashion/digit.png": "misfiled",
        "digits/black.png": "blank",
    }
    expected |= dict.fromkeys(["=fashion/0003.png", "=fashion/y.png"], "duplicate")
    assert expected.items() <= {name: row["issue"] for name, row in flagged.items()}.items()
    assert len(flagged) <= len(expected) + 4
    assert flagged["=fashion/y.png"]["duplicate_of"] == str(root / "=fashion/x.png")
    mislabeled = flagged["=fashion/digit.png"]
    assert (mislabeled["label"], mislabeled["suggested_label"]) == ("'=fashion", "digits")

    ranked = sorted(rows, key=lambda row: int(row["rank"]))
    is_outlier = [row["outlier"] == "true" for row in ranked]
    assert is_outlier == [index < len(flagged) for index in range(len(rows))]
    for column in ("score", "p_value"):
        assert (np.diff([float(row[column]) for row in ranked[1:]]) >= 0).all()
    assert process.stdout.splitlines() == [row["id"] for row in flagged.values()]
    assert len(list((tmp_path / "maps").iterdir())) == len(flagged) - 1
    page = (tmp_path / "r.html").read_text()
    assert "Duplicate: 2" in page and "1 more like it" in page
    detector = debias_vae.load(tmp_path / "w")
    fitted_count = detector.state.metadata.training_count + detector.state.metadata.validation_count
    assert fitted_count + len(detector.calibration) == len(rows) - len(flagged)


def test_leakage_and_label_conflicts_reach_every_output(images, tmp_path):
    for split, start in (("train", 0), ("test", 30)):
        write_pngs(tmp_path / split / "fashion", images["fashion_train"][start : start + 30])
        write_pngs(tmp_path / split / "digits", images["mnist"][start : start + 30])
    shutil.copy(tmp_path / "train/fashion/0000.png", tmp_path / "test/fashion/leak.png")
    (tmp_path / "train/digits/0001.png").rename(tmp_path / "train/fashion/target.png")
    (tmp_path / "train/digits/link.png").symlink_to("../fashion/target.png")
    summary = auditing.audit_to_file(
        [tmp_path / "train", tmp_path / "test"],
        debias_vae.load_config("default", **TINY_CONFIG | {"steps": 3}),
        *(tmp_path / name for name in ("w", "o.csv", "r.html")),
        labels="folders",
        flagged=tmp_path / "flagged.txt",
    )
    with (tmp_path / "o.csv").open() as file:
        rows = {row["id"].removeprefix(f"{tmp_path}/"): row for row in csv.DictReader(file)}
    leaks = {name: row["leakage"] for name, row in rows.items() if row["leakage"]}
    assert leaks == dict.fromkeys(
        ["train/fashion/0000.png", "test/fashion/leak.png"], "test and train"
    )
    conflict = rows["train/fashion/target.png"]
    assert (conflict["issue"], conflict["suggested_label"]) == ("misfiled", "digits")
    assert conflict["duplicate_of"] == str(tmp_path / "train/digits/link.png")
    listed = (tmp_path / "flagged.txt").read_text()
    assert "leak.png" in listed and "target.png" not in listed and "link.png" not in listed
    for text in (str(summary), (tmp_path / "r.html").read_text()):
        assert "Leakage: 1 picture is in test and train." in text
        assert "Label conflicts: 1 picture is" in text and "--flagged omits 1 " in text


def test_labels_must_match_the_images(images):
    cases = (("folders", "files"), ("kind", "not a table"), (["a"], "1 labels for 50"))
    for labels, message in cases:
        with pytest.raises(UserError, match=message):
            debias_vae.audit(images["mnist"][:50], labels=labels, **TINY_CONFIG)
