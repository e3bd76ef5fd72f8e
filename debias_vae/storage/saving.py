"""Write files atomically, on a local disk or in a bucket."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from debias_vae.errors import UserError
from debias_vae.storage import (
    PathLike,
    as_path,
    get_filesystem,
    is_remote,
    lock,
    partial_files,
    translate_remote_errors,
)


@contextlib.contextmanager
def translate_write_errors(path: PathLike) -> Iterator[None]:
    """Convert an `OSError` from a write to `UserError`.

    Args:
        path: The file or directory that the block writes.

    Yields:
        Nothing.

    Raises:
        UserError: If the block raises `OSError`, or the lease that covers `path` is lost.
    """
    lock.require_held(path)
    try:
        yield
    except OSError as error:
        raise UserError(
            f"Cannot write {path}: {error.strerror or error}. Free disk space, or choose "
            "another path."
        ) from error


def create_directory(path: PathLike) -> Path:
    """Create a directory if it is missing, and check that it is writable.

    The partial files that killed runs left in it are removed.

    Args:
        path: A local path or a URL.

    Returns:
        `path` as a path object.

    Raises:
        UserError: If a file cannot be created in the directory.
    """
    directory = as_path(path)
    with translate_write_errors(directory), translate_remote_errors(directory):
        # A bucket has no directories, and fsspec's mkdir would create a missing bucket.
        if not is_remote(directory):
            directory.mkdir(parents=True, exist_ok=True)
            partial_files.remove_abandoned(directory)
        (probe_file := directory / partial_files.make_name()).write_bytes(b"")
        probe_file.unlink(missing_ok=True)  # another run may have removed it
    return directory


@contextlib.contextmanager
def open_atomic(path: PathLike, create_parent: bool = True) -> Iterator[IO[bytes]]:
    """Open a temporary file that replaces `path` if the block ends without an exception.

    Args:
        path: A local path or a URL. A symbolic link is followed.
        create_parent: Whether to call `create_directory` first. A caller that writes many files
            to one directory calls it once instead.

    Yields:
        A binary file that is open for writing.

    Raises:
        UserError: If `path` is a directory or cannot be written.
    """
    target = as_path(path)
    if not is_remote(path) and os.path.islink(target):
        target = Path(os.path.realpath(target))
    if create_parent:
        create_directory(target.parent)
    if target.is_dir():
        raise UserError(f"Cannot write {path}: it is a directory. Name a file.")
    with (
        translate_write_errors(path),
        (_write_and_upload if is_remote(path) else _write_and_rename)(target) as file,
    ):
        yield file


def write_text(path: PathLike, text: str) -> None:
    """Replace a file atomically with text.

    Args:
        path: A local path or a URL.
        text: The contents, which are encoded as UTF-8.

    Raises:
        UserError: If `path` cannot be written.
    """
    with open_atomic(path) as file:
        file.write(text.encode())


def append_bytes(path: Path, contents: bytes, written_size: int) -> None:
    """Extend a file to `contents`.

    A local file is appended to, so a reader's offset stays valid. A remote object is replaced.

    Args:
        path: The file, which is created if it is missing.
        contents: All bytes of the file, including those already written.
        written_size: The number of bytes that the file already holds.

    Raises:
        UserError: If `path` cannot be written.
    """
    with translate_write_errors(path), translate_remote_errors(path):
        if is_remote(path):
            path.write_bytes(contents)
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(path, "ab") as file:
            file.write(contents[written_size:])


@contextlib.contextmanager
def _write_and_rename(path: Path) -> Iterator[IO[bytes]]:
    with partial_files.create_locked(path.parent) as temporary_path:
        with open(temporary_path, "wb") as file:
            with contextlib.suppress(FileNotFoundError):
                shutil.copymode(path, temporary_path)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary_path, path)


@contextlib.contextmanager
def _write_and_upload(path: Path) -> Iterator[Any]:
    # An object appears only once its upload is complete, so write locally and then copy.
    with tempfile.TemporaryDirectory() as directory:
        with open(temporary_path := os.path.join(directory, "upload"), "wb") as file:
            yield file
        lock.require_held(path)
        with translate_remote_errors(path):
            get_filesystem(path).put_file(temporary_path, str(path))
