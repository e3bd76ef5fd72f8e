import os
import subprocess
import sys

import pytest

from debias_vae.storage import saving

WRITER = """
import sys
from debias_vae.storage import saving
with saving.open_atomic(sys.argv[1]) as file:
    file.write(b"complete")
    print(flush=True), input()
"""


def start_writer(path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    process = subprocess.Popen([sys.executable, "-c", WRITER, path], **pipes)
    process.stdout.readline()
    return process


@pytest.mark.parametrize("output", ["out.csv", "links/out.csv"])
def test_only_the_partial_files_of_killed_runs_are_removed(tmp_path, output):
    (tmp_path / "links").mkdir()
    (tmp_path / "links" / "out.csv").symlink_to(tmp_path / "out.csv")
    (tmp_path / ".download.partial").write_text("the user's")
    with start_writer(tmp_path / "running.csv") as running:
        with start_writer(tmp_path / output) as killed:
            killed.kill()
        assert len(list(tmp_path.glob(".*.partial"))) == 3
        saving.write_text(tmp_path / output, "rerun")
        assert len(list(tmp_path.glob(".*.partial"))) == 2
        running.communicate(b"\n")
    assert (tmp_path / "running.csv").read_text() == "complete"
    assert (tmp_path / "out.csv").read_text() == "rerun"
    assert set(os.listdir(tmp_path)) == {".download.partial", "links", "out.csv", "running.csv"}


def test_two_outputs_of_one_process_keep_their_partial_files(tmp_path):
    with saving.open_atomic(tmp_path / "a") as file:
        file.write(b"a")
        saving.write_text(tmp_path / "b", "b")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"a": "a", "b": "b"}
