""".npy, .npz and IDX files, read a batch at a time. Nothing is unpickled."""

import contextlib
import gzip
import math
import os
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import IO, Any, NamedTuple

import numpy as np

from debias_vae import storage
from debias_vae.data.batch import Source
from debias_vae.data.sources import arrays
from debias_vae.errors import UserError, summarize_error

_IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_GZIP_MAGIC = b"\x1f\x8b"


class _Header(NamedTuple):
    shape: tuple[int, ...]
    fortran_order: bool
    dtype: np.dtype
    layout: arrays.Layout | None = None  # if the format defines it


def _read_npy_header(stream: IO[bytes]) -> _Header:
    is_version_1 = np.lib.format.read_magic(stream) == (1, 0)
    read = (
        np.lib.format.read_array_header_1_0 if is_version_1 else np.lib.format.read_array_header_2_0
    )
    return _Header(*read(stream))


def _read_idx_header(stream: IO[bytes]) -> _Header:
    zeros, code, rank = struct.unpack(">HBB", stream.read(4))
    if zeros or code not in _IDX_TYPES:
        raise ValueError("it has no IDX header")
    shape = struct.unpack(f">{rank}I", stream.read(4 * rank))
    # An IDX file is always a stack, so three gray images are not mistaken for one in color.
    layout = arrays.Layout(True, None) if rank == 3 else None
    return _Header(shape, False, np.dtype(_IDX_TYPES[code]), layout)


@contextlib.contextmanager
def _translate_read_errors(name: str) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except (OSError, ValueError, EOFError, struct.error, zipfile.BadZipFile, zlib.error) as error:
        raise UserError(
            f"Cannot read {name}: {summarize_error(error)}. Check its type and integrity."
        ) from error


def _open_array_stream(
    name: str,
    open_stream: Callable[[], AbstractContextManager[Any]],
    read_header: Callable[[IO[bytes]], _Header],
    length: int | None = None,
) -> Source:
    with _translate_read_errors(name), open_stream() as stream:
        shape, fortran_order, dtype, layout = read_header(stream)
        if dtype.hasobject:
            raise UserError(
                f"{name} holds pickled objects, which are never loaded. Save a numeric dtype."
            )
        start, expected_bytes = stream.tell(), math.prod(shape) * dtype.itemsize
        actual_bytes = (length or stream.seek(0, os.SEEK_END)) - start
        if expected_bytes > actual_bytes:
            raise UserError(
                f"{name} is truncated: its shape {shape} needs {expected_bytes:,} bytes, "
                f"but it holds {actual_bytes:,}. Copy or save it again."
            )
        if fortran_order:  # no image is contiguous, so the whole array is loaded
            stream.seek(start)
            values = np.frombuffer(stream.read(expected_bytes), dtype).reshape(shape, order="F")
            return arrays.from_array(values, name)

    def read(shape: tuple[int, ...], index_ranges: Iterator[range]) -> Iterator[np.ndarray]:
        row_bytes = math.prod(shape[1:]) * dtype.itemsize
        with _translate_read_errors(name), open_stream() as stream:
            for indices in index_ranges:
                stream.seek(start + indices.start * row_bytes)
                data = stream.read(len(indices) * row_bytes)
                yield np.frombuffer(data, dtype).reshape(len(indices), *shape[1:])

    return arrays.from_rows(name, shape, read, layout)


def open_npy(path: str) -> Source:
    """Open a .npy file.

    Args:
      path: The path of the file.

    Returns:
      A source of the images in its array.

    Raises:
      UserError: If the file is damaged, or its array is not one of images.
    """
    return _open_array_stream(path, lambda: storage.open_binary(path), _read_npy_header)


def open_npz(path: str, key: str | None = None) -> Source:
    """Open one array of a .npz file.

    Args:
      path: The path of the file.
      key: The name of the array. It is optional if there is only one.

    Returns:
      A source of the images in the array.

    Raises:
      UserError: If the file is damaged, or `key` does not select an array of images.
    """
    with (
        _translate_read_errors(path),
        storage.open_binary(path) as file,
        zipfile.ZipFile(file) as archive,
    ):
        members = {info.filename.removesuffix(".npy"): info for info in archive.infolist()}
    if key is None and len(members) == 1:
        (key,) = members
    if key not in members:
        problem = f"has no array {key!r}" if key else "holds several arrays"
        raise UserError(f"{path} {problem}. Write {path}:KEY with one of {', '.join(members)}.")
    member = members[key]

    @contextlib.contextmanager
    def open_member() -> Iterator[IO[bytes]]:
        with storage.open_binary(path) as file, zipfile.ZipFile(file).open(member) as stream:
            yield stream

    return _open_array_stream(f"{path}:{key}", open_member, _read_npy_header, member.file_size)


def is_idx(path: str) -> bool:
    """Check a file for the IDX or gzip signature, since IDX files have no fixed suffix.

    Args:
      path: The path of the file.

    Returns:
      Whether the file starts with either signature.
    """
    with _translate_read_errors(path), storage.open_binary(path) as file:
        signature = file.read(3)
    return signature[:2] == _GZIP_MAGIC or signature in [bytes([0, 0, code]) for code in _IDX_TYPES]


def open_idx(path: str) -> Source:
    """Open an IDX file, which may be gzipped.

    Args:
      path: The path of the file.

    Returns:
      A source of its images.

    Raises:
      UserError: If the file is damaged, or its array is not one of images.
    """

    @contextlib.contextmanager
    def open_stream() -> Iterator[Any]:
        with storage.open_binary(path) as file:
            is_gzipped = file.read(2) == _GZIP_MAGIC
            file.seek(0)
            yield gzip.GzipFile(fileobj=file) if is_gzipped else file

    return _open_array_stream(path, open_stream, _read_idx_header)
