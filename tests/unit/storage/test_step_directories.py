"""A kill at any request leaves one complete step to download."""

import itertools

import pytest
from fsspec.implementations.memory import MemoryFileSystem

from debias_vae import storage
from debias_vae.storage import step_directories

COMMIT_FILE = "commit_success.txt"


def read_files(directory):
    paths = (path for path in directory.rglob("*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def write_step(directory, step, name):
    (directory / f"{step}/default").mkdir(parents=True)
    for path in (f"default/{name}", f"default/{COMMIT_FILE}", "metadata"):
        (directory / str(step) / path).write_text(name)
    (directory / str(step) / COMMIT_FILE).touch()
    return directory


@pytest.mark.parametrize("request_count", range(8))  # four uploads and four deletions
def test_a_killed_upload_leaves_a_complete_step(request_count, tmp_path, monkeypatch):
    monkeypatch.setattr(MemoryFileSystem, "store", {})
    remote = storage.as_path("memory://bucket/run[1]/vae")
    old, new = write_step(tmp_path / "old", 9, "a"), write_step(tmp_path / "new", 10, "b")
    step_directories.upload_step(old, remote, 9)
    counter = itertools.count()

    class InterruptedStore(dict):
        def __setitem__(self, key, value):
            if next(counter) >= request_count:
                raise SystemExit
            super().__setitem__(key, value)

        def __delitem__(self, key):
            if next(counter) >= request_count:
                raise SystemExit
            super().__delitem__(key)

    monkeypatch.setattr(MemoryFileSystem, "store", InterruptedStore(MemoryFileSystem.store))
    with pytest.raises(SystemExit):
        step_directories.upload_step(new, remote, 10)
    monkeypatch.setattr(MemoryFileSystem, "store", dict(MemoryFileSystem.store))
    step_directories.download_latest(remote, tmp_path / "resumed")
    assert read_files(tmp_path / "resumed") == read_files(old if request_count < 4 else new)

    retry = write_step(tmp_path / "retry", 10, "c")
    step_directories.upload_step(retry, remote, 10)
    names = {name.partition("/vae/")[2] for name in MemoryFileSystem.store}
    assert names == read_files(retry if request_count < 4 else new).keys()
