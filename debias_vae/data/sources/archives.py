"""Zip and tar archives, read in place. An image's id is `ARCHIVE/MEMBER`."""

import collections
import contextlib
import functools
import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Self

from debias_vae import storage
from debias_vae.data.batch import EncodedBatch, Source
from debias_vae.data.decoding import formats
from debias_vae.data.sources import files
from debias_vae.data.sources.directories import is_hidden
from debias_vae.errors import UserError, summarize_error

_MAX_MEMBER_BYTES = 1 << 30
_READ_ERRORS = (
    zipfile.BadZipFile,
    NotImplementedError,  # for an invalid version in a zip header
    tarfile.TarError,
    EOFError,
    OSError,
    zlib.error,
    lzma.LZMAError,
)
_ZIP_ENTRY_SIGNATURE = b"PK\1\2"


class _StrictTarInfo(tarfile.TarInfo):
    """Raises at a damaged or missing header, which `TarFile` takes for the end of the archive."""

    @classmethod
    def fromtarfile(cls, tar: tarfile.TarFile) -> Self:
        try:
            member = super().fromtarfile(tar)
        except tarfile.EOFHeaderError:  # type: ignore[attr-defined]
            # Reading to the end also verifies the checksum of a compressed archive.
            while chunk := tar.fileobj.read(1 << 20):
                if chunk.strip(b"\0"):
                    message = f"data follows the empty header at byte {tar.offset:,}"
                    raise tarfile.ReadError(message) from None
            raise
        except tarfile.HeaderError as error:
            raise tarfile.ReadError(f"{error} at byte {tar.offset:,}") from None
        if not member.name and member.isfile():  # the block with its long name is zeroed
            raise tarfile.ReadError(f"the member at byte {member.offset:,} has no name")
        return member


@contextlib.contextmanager
def _translate_archive_errors(path: str) -> Iterator[None]:
    try:
        yield
    except _READ_ERRORS as error:
        raise UserError(
            f"{path} is damaged or truncated ({summarize_error(error)}). Copy or download it again."
        ) from error


def _classify_member(name: str, open_member: Callable[[], IO[bytes] | None]) -> str:
    """Return "image", or else the reason to skip the member."""
    if any(map(is_hidden, name.split("/"))):
        return "hidden"
    is_image = formats.has_image_suffix(name)
    if formats.lacks_suffix(name):
        try:
            file = open_member()
            is_image = bool(file and formats.has_image_signature(file.read(formats.HEADER_SIZE)))
        except KeyError:  # a link to a file outside a tar archive
            is_image = False
        except Exception:  # it may be an image, so it gets an error row
            is_image = True
    return "image" if is_image else "non-image"


def _read_member(size: int, read: Callable[[], bytes]) -> bytes | UserError:
    if size > _MAX_MEMBER_BYTES:
        return UserError("The member exceeds 1 GB. Extract the archive, and name its directory.")
    try:
        return read()
    except Exception as error:  # a bad checksum, a password, or a dangling link
        return UserError(f"The file cannot be extracted: {summarize_error(error)}")


def _list_zip_entries(archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    """Return the entries. `ZipFile` lets a field with a damaged length absorb those after it."""
    for index, info in enumerate(archive.infolist()):
        if _ZIP_ENTRY_SIGNATURE in info.orig_filename.encode() + info.extra + info.comment:
            raise zipfile.BadZipFile(f"entry {index} of its directory overlaps the next")
    return archive.infolist()


def open_zip(path: str, include_member: Callable[[str], bool] = bool) -> Source:
    """Open a zip archive.

    Args:
      path: The path of the archive.
      include_member: A predicate on member names.

    Returns:
      A source of the included images, sorted by name.

    Raises:
      UserError: If the archive is damaged.
    """
    with (
        _translate_archive_errors(path),
        storage.open_binary(path) as file,
        zipfile.ZipFile(file) as archive,
    ):
        entries = [
            info
            for info in _list_zip_entries(archive)
            if not info.is_dir() and include_member(info.filename)
        ]
        kinds = [_classify_member(i.filename, functools.partial(archive.open, i)) for i in entries]
    entry_counts = collections.Counter(kinds)
    images = (info for info, kind in zip(entries, kinds, strict=True) if kind == "image")
    members = sorted(images, key=lambda info: info.filename)

    def iterate_members() -> Iterator[tuple[str, bytes | UserError]]:
        with (
            _translate_archive_errors(path),
            storage.open_binary(path) as file,
            zipfile.ZipFile(file) as archive,
        ):
            for info in members:
                read = functools.partial(archive.read, info)
                yield f"{path}/{info.filename}", _read_member(info.file_size, read)

    def iterate_batches(shard: slice) -> Iterator[EncodedBatch]:
        return files.select_shard(files.batch_items(iterate_members()), shard)

    return Source(path, entry_counts.pop("image", 0), iterate_batches, entry_counts)


def _read_tar_image(tar: tarfile.TarFile, member: tarfile.TarInfo) -> bytes | UserError | None:
    """Return an image's contents or its error, or None for any other member."""
    # One buffered file serves both reads, because seeking backward restarts decompression.
    open_member = functools.cache(functools.partial(tar.extractfile, member))
    if member.isdir() or _classify_member(member.name, open_member) != "image":
        return None

    def read() -> bytes:
        file = open_member()
        if file is None:
            raise tarfile.ExtractError("it is not a regular file")
        file.seek(0)
        return file.read()

    return _read_member(member.size, read)


def open_tar(path: str) -> Source:
    """Open a tar archive.

    Args:
      path: The path of the archive.

    Returns:
      A source of its images: sorted by name, or in archive order if it is compressed. Reading
      it raises a `UserError` if the archive is damaged.
    """

    def iterate_members() -> Iterator[tuple[str, bytes | UserError]]:
        with (
            _translate_archive_errors(path),
            storage.open_binary(path) as file,
            tarfile.open(fileobj=file, tarinfo=_StrictTarInfo) as tar,
        ):
            for member in sorted(tar, key=lambda m: m.name) if tar.fileobj is file else tar:
                if (item := _read_tar_image(tar, member)) is not None:
                    yield f"{path}/{member.name.removeprefix('./')}", item

    return Source(
        path, None, lambda shard: files.select_shard(files.batch_items(iterate_members()), shard)
    )
