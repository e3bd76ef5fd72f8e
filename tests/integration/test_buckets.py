"""`gs://` paths, through the real clients and a server on loopback.

The clients read their settings when they are imported, so every use runs in a subprocess.
"""

import io
import json
import os
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from tests.support.commands import run_cli
from tests.support.configs import TINY_FLAGS


@pytest.fixture
def fake_tensorflow(monkeypatch, tmp_path):
    """Provide a TensorFlow, as Colab does. Importing it fails, since it would bypass the mock."""
    (tmp_path / "tensorflow.py").write_text("raise SystemExit('TensorFlow was imported')")
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path}{os.pathsep}{os.environ['PYTHONPATH']}")


def encode_png(image):
    Image.fromarray(image).save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


def run_python(script):
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return process.stdout


def test_a_run_in_a_bucket_resumes_and_matches_a_local_one(bucket, workdir):
    bucket.put("train.npy", (workdir.parent / "train.npy").read_bytes())
    arguments = ["train", "--data=gs://bucket/train.npy", "--workdir=gs://bucket/run", *TINY_FLAGS]
    run_cli(*arguments)
    logs = [data for name, (data, _) in bucket.objects.items() if name.startswith("run/logs/vae")]
    assert b"validation/loss" in logs[0]

    # As if killed while saving: the transform classifier's checkpoint was never committed.
    del bucket.objects["run/detector.npz"]
    for name in [name for name in bucket.objects if "pose" in name and "commit" in name]:
        del bucket.objects[name]
    progress = run_cli(*arguments).stderr
    assert "Resuming vae" in progress
    assert "Resuming pose" not in progress
    assert not [name for name in bucket.objects if "/." in name]
    remote = np.load(io.BytesIO(bucket.objects["run/detector.npz"][0]))
    local = np.load(workdir / "detector.npz")
    for name in set(local) - {"header"}:
        np.testing.assert_array_equal(remote[name], local[name], err_msg=name)


def test_scoring_makes_one_request_per_image_and_lists_new_images(
    bucket, fake_tensorflow, workdir, detector, images
):
    bucket.put("train.npy", (workdir.parent / "train.npy").read_bytes())
    names = ["images/a #?[1]%20é.png", "images/deep/b.png"]
    for name, image in zip(names, images["mnist"], strict=False):
        bucket.put(name, encode_png(image))
    bucket.put("images/deep/", b"")  # the placeholder that the console makes for a directory
    bucket.put("run/detector.npz", (workdir / "detector.npz").read_bytes())
    stdout = run_python(f"""
import urllib.request, debias_vae
from debias_vae.jobs.scoring import score_to_file
detector = debias_vae.load("gs://bucket/run")
score_to_file(detector, "gs://bucket/images", "gs://bucket/o.jsonl")
upload = "{bucket.url}/upload/storage/v1/b/bucket/o?uploadType=media&name=images/new.png"
urllib.request.urlopen(upload, {encode_png(images["mnist"][2])!r})
print(*detector.score("gs://bucket/images").error == "", len(detector.score("gs://bucket/train.npy")))
""")
    assert stdout.split() == ["True"] * 3 + ["1000"]
    rows = [json.loads(line) for line in bucket.objects["o.jsonl"][0].splitlines()]
    assert [row["id"] for row in rows] == [f"gs://bucket/{name}" for name in names]
    assert [row["score"] for row in rows] == detector.score(images["mnist"][:2]).score.tolist()
    assert sum(path.endswith("new.png") for path in bucket.requests) == 1


@pytest.mark.parametrize(
    "overrides",
    [
        {"data": "gs://private/images"},
        {"workdir": "gs://private/run"},
        {"out": "gs://missing/o.csv"},
    ],
)
def test_an_unreachable_bucket_fails_before_any_work(overrides, bucket, workdir, tmp_path):
    bucket.put("images/a.png", b"")
    flags = {
        "workdir": workdir,
        "data": "gs://bucket/images",
        "out": tmp_path / "o.csv",
    } | overrides
    process = run_cli("score", *(f"--{name}={value}" for name, value in flags.items()), status=1)
    assert "error: Cannot reach gs://" in process.stderr
    assert not any(
        path.endswith(("a.png", "/v1/b")) for path in bucket.requests
    )  # no bucket is created


PREAMBLE = """
import sys, time
from debias_vae.storage import lock, saving
from debias_vae.serialization import workdir
lock._HEARTBEAT_SECONDS = 0.3
sys.modules["tensorstore"] = None  # it does not find all the credentials that gcsfs finds
def print_error(action):
    try:
        action()
    except ValueError as error:
        print(error)
"""


def test_an_active_lease_blocks_a_second_run_and_an_expired_one_does_not(bucket):
    bucket.put("run/.lease", b"left by a run that was killed")
    stdout = run_python(f"""{PREAMBLE}
with workdir.lock_workdir("gs://bucket/run"):
    print_error(workdir.lock_workdir("gs://bucket/run").__enter__)
""")
    assert "Another run is writing" in stdout
    assert not bucket.objects


def test_a_lease_survives_server_errors_and_blocks_writes_once_lost(bucket):
    script = f"""{PREAMBLE}
with workdir.lock_workdir("gs://bucket/run") as directory:
    for name in ("kept", "lost"):
        print(flush=True), input(), time.sleep(1.5)
        print_error(lambda: saving.write_text(directory / name, ""))
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as run:
        run.stdout.readline()
        bucket.lease_error_statuses += [429, 503, 403]
        print(file=run.stdin, flush=True)
        run.stdout.readline()
        assert not bucket.lease_error_statuses
        with bucket.lock:
            bucket.put("run/.lease", b"another run's")
        assert "Another run has taken over" in run.communicate("\n")[0]
    assert bucket.objects.keys() == {"run/.lease", "run/kept"}
    assert bucket.objects["run/.lease"][0] == b"another run's"


def test_outputs_in_a_bucket_spare_inputs_and_replace_overlays(bucket, workdir):
    noise = np.random.default_rng(0).integers(0, 256, (2, 28, 28), np.uint8)
    for name, image in zip("ab", noise, strict=True):
        bucket.put(f"images/{name}.png", encode_png(image))
    bucket.put("m.csv", b"path\ngs://bucket/images/a.png\n")
    bucket.put("run/detector.npz", (workdir / "detector.npz").read_bytes())
    stdout = run_python(f"""{PREAMBLE}
import debias_vae
from debias_vae import storage
from debias_vae.jobs.scoring import score_to_file
detector = debias_vae.load("gs://bucket/run")
print_error(lambda: score_to_file(detector, "gs://bucket/m.csv:path", "gcs://bucket//m.csv"))
print_error(lambda: score_to_file(detector, "noise", "-", flagged="gs://bucket/run/skipped.txt"))
for name in "ab":
    print(len(detector.score("gs://bucket/images", alpha=0.05, maps="gs://bucket/images/maps")))
    storage.as_path(f"gs://bucket/images/{{name}}.png").unlink()
""")
    input_error, workdir_error, *counts = stdout.splitlines()
    assert "would overwrite the input gs://bucket/m.csv" in input_error
    assert "reserved for a workdir" in workdir_error
    assert counts == ["2", "1"]
    assert [name[:14] for name in bucket.objects if "maps" in name] == ["images/maps/b_"]


def test_beam_writes_to_a_new_directory_in_a_bucket(bucket, workdir, images, tmp_path):
    pytest.importorskip("apache_beam")
    np.save(tmp_path / "x.npy", images["mnist"][:8])
    run_cli(
        "beam", "--workdir", workdir, "--data", tmp_path / "x.npy", "--out=gs://bucket/new/o.csv"
    )
    assert bucket.objects.keys() == {"new/o-00000-of-00001.csv"}
    assert bucket.objects["new/o-00000-of-00001.csv"][0].count(b"\n") == 9
