"""The commands, and the jobs that write their outputs."""

import csv
import json
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pyarrow.parquet
import pytest

import debias_vae
from debias_vae.jobs.scoring import score_to_file
from launch.main import COMMANDS
from tests.support.commands import build_command, run_cli
from tests.support.configs import TINY_FLAGS
from tests.support.images import write_pngs

COLUMNS = [
    "id",
    "score",
    "p_value",
    "outlier",
    "log_likelihood",
    "bias_corrected",
    "error",
    "reason",
    "boxes",
    "anomaly_area",
]


def read_csv_rows(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def image_directory(tmp_path, images):
    """Write 70 Fashion-MNIST images, of which the second is unreadable, and one blank image."""
    paths = write_pngs(tmp_path / "images", [*images["fashion_test"][:70], 0 * images["mnist"][0]])
    paths[1].write_bytes(b"")
    return tmp_path / "images"


@pytest.mark.parametrize("name", COMMANDS)
def test_help_does_not_load_jax(name):
    arguments = [sys.executable, "-X", "importtime", "-m", f"launch.{name}", "--help"]
    process = subprocess.run(arguments, capture_output=True, text=True, check=True)
    assert "--workdir" in process.stdout
    assert " jax" not in process.stderr


@pytest.mark.parametrize("name", ["train", "audit", "benchmark"])
def test_help_lists_command_flags_before_config_fields_with_defaults(name):
    entries = re.findall(r"(?m)^  --(?:\[no\])?(\S+)(.*)", run_cli(name, "--help").stdout)
    is_config_field = [flag.startswith("config.") for flag, _ in entries]
    assert is_config_field == sorted(is_config_field)
    assert entries[0][0] == ("config" if name == "benchmark" else "data")
    defaults = dict(entries)
    assert defaults["config.batch_size"] == f" (default: {debias_vae.Config.batch_size})"
    assert defaults["tasks" if name == "benchmark" else "config.num_samples"] == " (default: 1)"


@pytest.mark.parametrize("name", ["--help", "train", "benchmark"])
def test_help_prints_to_a_cp1252_pipe(name):
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    process = run_cli(name, "--help", env=environment, encoding="cp1252")
    assert len(process.stdout.splitlines()) == len(run_cli(name, "--help").stdout.splitlines())


def test_results_print_to_a_cp1252_pipe(workdir, images, tmp_path):
    np.save(tmp_path / "λ.npy", images["mnist"][:8])
    np.save(tmp_path / "good.npy", images["fashion_test"][:8])
    flags = ["--workdir", workdir, "--inliers=good.npy", "--outliers=λ.npy"]
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    process = run_cli("evaluate", *flags, env=environment, encoding="cp1252", cwd=tmp_path)
    assert r"\u03bb.npy" in process.stdout


def test_score(workdir, detector, image_directory, tmp_path):
    out = tmp_path / "new" / "scores.csv"
    arguments = ["--workdir", workdir, "--data", image_directory, "--out", out, "--alpha", 0.05]
    process = run_cli("score", *arguments, status=3, env=os.environ | {"JAX_NUM_CPU_DEVICES": "2"})
    assert "Scored 70 of 71 images" in process.stdout
    rows, expected = read_csv_rows(out), detector.score(image_directory)
    assert list(rows[0]) == COLUMNS
    assert [row["id"] for row in rows] == expected.id.tolist()
    np.testing.assert_allclose(
        [float(row["score"] or "nan") for row in rows], expected.score, rtol=1e-4
    )
    assert [name for name, value in rows[1].items() if value] == [
        "id",
        "outlier",
        "error",
        "reason",
    ]
    assert (rows[-1]["outlier"], rows[-1]["error"]) == ("true", "")
    assert {row["outlier"] for row in rows} == {"true", "false"}


@pytest.mark.parametrize("options", [{"alpha": 0.05}, {"fdr": 0.5}])
def test_jsonl_and_parquet_have_the_same_rows(detector, image_directory, tmp_path, options):
    for suffix in ("jsonl", "parquet"):
        summary = score_to_file(detector, image_directory, tmp_path / f"out.{suffix}", **options)
    lines = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    assert lines == pyarrow.parquet.read_table(tmp_path / "out.parquet").to_pylist()
    expected = detector.score(image_directory, **options).outlier
    assert [bool(line["outlier"]) for line in lines] == expected.tolist()
    assert summary.counts.flagged == expected.sum() - 1 > 0
    assert (lines[1]["score"], lines[1]["outlier"]) == (None, True)


def test_csv_ids_are_escaped_and_remain_valid_paths(detector, image_directory, monkeypatch):
    monkeypatch.chdir(image_directory)
    names = ["=SUM(1).png", "+1.png", "-1.png", "@a.png", 'é, "b"\n.png', os.fsdecode(b"\xe9.png")]
    for name in names:
        shutil.copy("0000.png", name)
    score_to_file(detector, names, "out.csv")
    *ids, non_utf8_id = (row["id"] for row in read_csv_rows("out.csv"))
    assert all(name[0] not in "=+-@" for name in ids)
    assert all(map(os.path.samefile, ids, names[:-1], strict=True))
    assert non_utf8_id == r"\xe9.png"


def test_a_full_disk_preserves_the_previous_output(workdir, tmp_path):
    out, environment = tmp_path / "out.csv", os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    out.write_text("old")
    arguments = [
        "--workdir",
        workdir,
        "--data",
        "noise",
        "--out",
        out,
        "--scores",
        "log_likelihood",
    ]
    limited_command = [
        "bash",
        "-c",
        'ulimit -f 4 && exec "$@"',
        "-",
        *build_command("score", *arguments),
    ]
    process = subprocess.run(limited_command, capture_output=True, text=True, env=environment)
    assert (process.returncode, process.stderr.splitlines()[-1][:19]) == (1, "error: Cannot write")
    assert out.read_text() == "old"
    assert os.listdir(tmp_path) == ["out.csv"]


def test_a_late_error_preserves_the_previous_output(detector, tmp_path):
    x, out = np.zeros((2000, 8, 8)), tmp_path / "out.parquet"
    x[-1] = np.nan
    out.write_text("old")
    with pytest.raises(debias_vae.UserError, match="NaN"):
        score_to_file(detector, x, out)
    assert (out.read_text(), os.listdir(tmp_path)) == ("old", ["out.parquet"])


@pytest.mark.parametrize(
    ("line", "status", "expected_text"),
    [
        ("trian", 1, "Use one of demo"),
        ("score --data noise", 2, "--workdir is required"),
        ("train --data noise --workdir w --config.stepz=1", 2, "config.steps"),
        ("train --data noise --workdir w --config.image_size=48", 1, "32, 64, 128"),
        ("train --data noise --workdir w --config fast", 1, "default, paper"),
        ("train --data noise --workdir w --config.visible=gauss", 1, "truncated_gaussian"),
        ("train --data noise --workdir w --baselines magic", 1, "lreg"),
        ("train --data . --workdir w", 1, "no images"),
        ("train --data few.npy --workdir w", 1, "at least 16"),
        ("train --data noise --workdir few.npy/w", 1, "Cannot write"),
        ("score --data noise --workdir w --out o.csv", 1, "Run train first"),
        ("score --data noise --workdir RUN --out o.xlsx", 1, ".parquet"),
        ("audit --data noise --workdir w --out few.npy/o.csv", 1, "Cannot write"),
    ],
)
def test_user_errors_print_one_line(workdir, tmp_path, line, status, expected_text):
    np.save(tmp_path / "few.npy", np.zeros((5, 8, 8)))
    process = run_cli(*line.replace("RUN", str(workdir)).split(), status=status, cwd=tmp_path)
    (message,) = process.stderr.splitlines()
    assert expected_text in message


def test_train_with_skipped_files_a_config_file_and_a_calibration_set(
    image_directory, images, tmp_path
):
    (tmp_path / "custom.py").write_text("def get_config():\n    return {'seed': 3, 'steps': 9}\n")
    np.save(tmp_path / "calibration.npy", images["fashion_train"][:30])
    flags = [
        "--config",
        tmp_path / "custom.py",
        *TINY_FLAGS,
        "--calibration",
        tmp_path / "calibration.npy",
    ]
    run_cli(
        "train", "--data", image_directory, "--workdir", image_directory / "run", *flags, status=3
    )
    skipped = (image_directory / "run" / "skipped.txt").read_text()
    assert "0001.png: The file is empty" in skipped
    assert "0070.png: it is blank" in skipped
    detector = debias_vae.load(image_directory / "run")
    assert (detector.config.seed, detector.config.steps, len(detector.calibration)) == (3, 120, 30)
    assert detector.state.metadata.training_count + detector.state.metadata.validation_count == 69


def test_calibrate_inspect_and_evaluate(workdir, images, tmp_path):
    run, data = shutil.copytree(workdir, tmp_path / "run"), tmp_path / "data.npz"
    np.savez(data, inliers=images["fashion_test"][:49], digits=images["mnist"][:64])
    calibrate_arguments = ["calibrate", "--workdir", run, "--data", f"{data}:inliers"]
    assert "--add" in run_cli(*calibrate_arguments, status=1).stderr
    assert (run / "detector.npz").read_bytes() == (workdir / "detector.npz").read_bytes()
    assert "Calibrated on 49 images" in run_cli(*calibrate_arguments, "--alpha", 0.05).stdout
    description = run_cli("inspect", "--workdir", run).stdout
    assert "train.npy" in description
    assert re.search(r"Minimum alpha: +0.02\d* \(supports 0.1, 0.05, 0.025\)", description)
    assert "Default alpha:  0.05" in description
    source_flags = [
        "--inliers",
        f"{data}:inliers",
        "--outliers",
        f"{data}:digits",
        "--outliers",
        "noise",
    ]
    assert (
        "AUROC"
        in run_cli("evaluate", "--workdir", run, *source_flags, "--out", tmp_path / "m.json").stdout
    )
    metrics = json.loads((tmp_path / "m.json").read_text())
    assert metrics["positive_class"] == "outliers"
    assert metrics["outliers"]["noise"]["score"]["auroc"] > 0.99
    digits = debias_vae.load(run).score(images["mnist"][:64])
    (point,) = (p for p in metrics["operating_points"][f"{data}:digits"] if p["alpha"] == 0.05)
    assert point["outliers_caught"] == digits.outlier.sum()
    assert {miss["id"] for miss in metrics["misses"][f"{data}:digits"]} == {
        *digits.id[~digits.outlier]
    }


def test_several_sources_to_stdout(workdir, image_directory, tmp_path):
    sources = ["--data", image_directory / "007*.png", "--data", image_directory / "0001.png"]
    flagged = ["--flagged", tmp_path / "flagged.txt"]
    process = run_cli(
        "score", "--workdir", workdir / "detector.npz", *sources, "--out", "-", *flagged, status=3
    )
    expected = [str(image_directory / "0070.png"), str(image_directory / "0001.png")]
    assert [row["id"] for row in csv.DictReader(process.stdout.splitlines())] == expected
    assert (tmp_path / "flagged.txt").read_text().splitlines() == expected
    assert "Scored 1 of 2" in process.stderr


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_beam_rows_equal_score_rows(workdir, detector, image_directory, tmp_path, suffix):
    pytest.importorskip("apache_beam")
    workers = ["--direct_running_mode=multi_processing", "--direct_num_workers=2"]
    options = [f"--pipeline_option={option}" for option in workers if suffix == "csv"]
    out = tmp_path / f"shard.{suffix}"
    (tmp_path / f"shard-00006-of-00007.{suffix}").write_text("id\nfrom an earlier run")
    flags, home = (
        ["--data", image_directory, f"--out=~/{out.name}", *options],
        {"HOME": str(tmp_path)},
    )
    process = run_cli("beam", "--workdir", workdir, *flags, status=3, env=os.environ | home)
    assert process.stdout.splitlines()[-1] == str(score_to_file(detector, image_directory, out))
    read_rows = (
        read_csv_rows if suffix == "csv" else lambda p: pyarrow.parquet.read_table(p).to_pylist()
    )
    rows = [row for shard in tmp_path.glob("shard-*") for row in read_rows(shard)]
    for actual, expected in zip(
        sorted(rows, key=lambda row: row["id"]), read_rows(out), strict=True
    ):
        for name in ("score", "log_likelihood", "bias_corrected"):
            assert float(actual.pop(name) or 0) == pytest.approx(
                float(expected.pop(name) or 0), rel=1e-4
            )
        assert actual == expected


def test_the_beam_handler_yields_one_row_per_path(workdir, detector, image_directory):
    handler = pytest.importorskip("debias_vae.jobs.beam").DetectorHandler(workdir)
    expected = detector.score(image_directory)
    rows = list(handler.run_inference(expected.id.tolist(), handler.load_model()))
    assert [row.id.tolist() for row in rows] == [[path] for path in expected.id]
    np.testing.assert_allclose([row.score[0] for row in rows], expected.score, rtol=1e-4)
