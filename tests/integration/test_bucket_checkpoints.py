"""Checkpoints in a bucket, through gcsfs and a server on loopback."""

import pathlib
import socket
import subprocess
import sys
import zipfile

import pytest

ARCHIVE = pathlib.Path(__file__).parents[1] / "compatibility/fixtures/version_2_runs.zip"

HOST_SCRIPT = """
import contextlib, sys, numpy as np
from debias_vae import distributed, storage
from debias_vae.training.checkpoints import CheckpointStore
distributed.initialize_runtime(False, sys.argv[1], 2, int(sys.argv[2]))
for _ in range(2):
    with contextlib.closing(CheckpointStore(storage.as_path("gs://bucket/run/vae"))) as store:
        step, [values] = store.restore([np.zeros(1)])
        for offset in (1, 2):
            store.save(step + offset, [values + offset])
print("restored", step, values)
"""
RESUME_SCRIPT = """
import debias_vae
from tests.compatibility.fixtures import write_version_2_runs as fixture
debias_vae.fit(fixture.make_small_images()[0], workdir="gs://bucket/run", **fixture.SMALL_CONFIG)
"""


@pytest.fixture(autouse=True)
def reject_tensorstore_requests(bucket, monkeypatch):
    monkeypatch.setenv("TENSORSTORE_GCS_HTTP_URL", f"{bucket.url}/tensorstore/forbidden")
    yield
    assert not [path for path in bucket.requests if "tensorstore" in path]


def test_two_hosts_save_and_restore(bucket):
    bucket.put("run/vae/7/default/_METADATA", b"never committed")
    bucket.put("run/vae_2/9/commit_success.txt", b"")
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    hosts = [
        subprocess.Popen([sys.executable, "-c", HOST_SCRIPT, address, i], **pipes) for i in "01"
    ]
    try:
        for host in hosts:
            output = host.communicate(timeout=120)[0]
            assert "restored 2 [2.]" in output, output
    finally:
        for host in hosts:
            host.kill()
    assert {name.split("/")[2] for name in bucket.objects if "/vae/" in name} == {"4"}
    assert {"run/vae/4/commit_success.txt", "run/vae_2/9/commit_success.txt"} <= {*bucket.objects}


def test_a_released_run_resumes(bucket):
    with zipfile.ZipFile(ARCHIVE) as archive:
        for name in archive.namelist():  # directories become placeholder objects
            if name.startswith("small_stopped/"):
                bucket.put(name.replace("small_stopped", "run"), archive.read(name))
    command = [sys.executable, "-c", RESUME_SCRIPT]
    process = subprocess.run(command, capture_output=True, text=True, cwd=ARCHIVE.parents[3])
    assert process.returncode == 0, process.stderr
    assert "Resuming vae at step 8" in process.stderr
    assert "Resuming pose at step" in process.stderr
    assert "run/detector.npz" in bucket.objects
