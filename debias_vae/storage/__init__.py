"""Locate and read files, on a local disk or, through fsspec, in a bucket.

`saving` writes files atomically, and `lock` gives one run exclusive use of a directory.
"""

import contextlib
import glob
import io
import os
import posixpath
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, cast

from debias_vae.errors import UserError, summarize_error
from debias_vae.storage import overlay_files

PathLike = str | os.PathLike[str]

# The file that identifies a directory as a workdir.
WORKDIR_MARKER = "debias_vae.json"


def is_remote(path: PathLike) -> bool:
    """Test whether a path is in a bucket, which has no renames, links or locks.

    Args:
        path: A local path or a URL.

    Returns:
        Whether `path` is a URL.
    """
    return "://" in str(path)


def as_path(path: PathLike) -> Path:
    """Convert a local path or a URL to a path object.

    Args:
        path: A local path, in which `~` is expanded, or a URL.

    Returns:
        A `Path`, or for a URL a `UPath`, which has the same methods.
    """
    if not is_remote(path):
        return Path(os.path.expanduser(path))
    from upath import UPath

    # fsspec's cache of listings never expires.
    return cast(Path, UPath(str(path), use_listings_cache=False))


def join_path(directory: str, name: str) -> str:
    """Join two path components, with a forward slash in a URL on Windows too.

    Args:
        directory: A local path or a URL.
        name: A path relative to `directory`.

    Returns:
        The joined path.
    """
    return (posixpath if is_remote(directory) else os.path).join(directory, name)


def open_binary(path: PathLike) -> IO[bytes]:
    """Open a file for reading. A remote file is downloaded as it is read.

    Args:
        path: A local path or a URL.

    Returns:
        A seekable binary file.
    """
    return get_filesystem(path).open(str(path), "rb") if is_remote(path) else open(path, "rb")


def get_filesystem(path: PathLike) -> Any:
    """Get the fsspec file system that serves a remote path.

    Args:
        path: A URL.

    Returns:
        An `fsspec.AbstractFileSystem`.
    """
    return cast(Any, as_path(path)).fs


def open_buffered(path: PathLike) -> IO[bytes]:
    """Open a file for many small reads. A remote file is downloaded in one request.

    Args:
        path: A local path or a URL.

    Returns:
        A seekable binary file.
    """
    return (
        io.BytesIO(get_filesystem(path).cat_file(str(path)))
        if is_remote(path)
        else open(path, "rb")
    )


def expand_glob(pattern: str) -> list[str]:
    """Find the paths that match a glob, except the overlays that `maps` wrote.

    Args:
        pattern: A local or remote glob, in which `**` matches any number of directories.

    Returns:
        The matching paths, in no particular order.
    """
    if is_remote(pattern):
        scheme = pattern.partition("://")[0]
        paths = [f"{scheme}://{path}" for path in get_filesystem(pattern).glob(pattern)]
    else:
        paths = glob.glob(pattern, recursive=True)
    return [path for path in paths if overlay_files.parse_stem(path) is None]


def list_names(directory: PathLike) -> list[str]:
    """List an output directory, which in a bucket does not exist until it holds a file.

    Args:
        directory: A local path or a URL.

    Returns:
        The names of its entries, or none if it does not exist.
    """
    with translate_remote_errors(directory), contextlib.suppress(FileNotFoundError):
        return [name for name, _, _ in list_directory(str(as_path(directory)))]
    return []


def list_directory(directory: str) -> Iterator[tuple[str, bool, bool]]:
    """List the regular files, subdirectories and symbolic links in a directory.

    Args:
        directory: A local path or a URL.

    Yields:
        `(name, is_directory, is_symlink)` for each entry.
    """
    if is_remote(directory):
        for info in get_filesystem(directory).ls(directory, detail=True):
            # A bucket also lists the placeholder object of the directory itself.
            if (path := info["name"].rstrip("/")) != directory.partition("://")[2].rstrip("/"):
                yield path.rpartition("/")[2], info["type"] == "directory", False
        return
    with os.scandir(directory) as entries:
        for entry in entries:
            if entry.is_symlink():
                yield entry.name, os.path.isdir(entry), True
            elif entry.is_dir() or entry.is_file():  # reading a named pipe would block
                yield entry.name, entry.is_dir(), False


@contextlib.contextmanager
def translate_remote_errors(path: PathLike) -> Iterator[None]:
    """Convert the many exception types of a bucket's client to `UserError`.

    Args:
        path: The path that the block accesses. For a local path, exceptions pass unchanged.

    Yields:
        Nothing.

    Raises:
        UserError: If `path` is remote and the block raises.
    """
    try:
        yield
    except Exception as error:
        if not is_remote(path) or isinstance(error, UserError):
            raise
        raise UserError(
            f"Cannot reach {path} ({type(error).__name__}: {summarize_error(error)}). Check the "
            "bucket's name and your credentials: gcloud auth application-default login."
        ) from error


def escape_path(name: str | int) -> str:
    r"""Convert a file name to valid Unicode text.

    Args:
        name: A file name, or an image's index.

    Returns:
        `name`, with each byte that is not UTF-8 written as `\xNN`.
    """
    return str(name).encode(errors="surrogateescape").decode(errors="backslashreplace")
