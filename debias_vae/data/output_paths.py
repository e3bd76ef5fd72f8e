"""Refuse an output path that would overwrite an input, another output or a workdir's own file."""

import contextlib
import glob
import itertools
import os
import posixpath
import re
import sys
from collections.abc import Hashable, Iterator, Mapping
from pathlib import Path

from debias_vae import storage
from debias_vae.data.decoding.formats import has_image_suffix
from debias_vae.data.sources import Images
from debias_vae.errors import UserError

STDOUT = "-"

_DETECTOR_FILE = "detector.npz"
_WORKDIR_FILES = (
    _DETECTOR_FILE,
    storage.WORKDIR_MARKER,
    "skipped.txt",
    "thumbnails.npz",
    ".lock",
    ".lease",
)
_WORKDIR_DIRECTORY_PATTERN = r"checkpoints|excluded|logs|kept_[0-9a-f]+"
_BACKBONE_FILES = ("config.json", "preprocessor_config.json", "model.safetensors")
# Parquet, and text that an editor saved as UTF-16: earlier outputs that contain null bytes.
_OUTPUT_SIGNATURES = (b"PAR1", b"\xff\xfe", b"\xfe\xff")
_HEADER_SIZE = 1024


def resolve_path(path: storage.PathLike, follow_links: bool = True) -> Path:
    """Convert a path to its canonical spelling.

    Args:
        path: A local path or a URL, which need not exist.
        follow_links: Whether to resolve symbolic links.

    Returns:
        An absolute path without `~`, `..` or an alias of its URL scheme.
    """
    scheme, _, location = str(path).rpartition("://")
    if scheme in ("", "file", "local"):
        normalize = os.path.realpath if follow_links else os.path.abspath
        return Path(normalize(os.path.expanduser(location)))
    return storage.as_path(f"{scheme.replace('gcs', 'gs')}://{posixpath.normpath(location)}")


def _get_identity(path: storage.PathLike) -> Hashable:
    """Return a value that is equal for all paths of one file, which need not exist."""
    if storage.is_remote(resolved := resolve_path(path)):
        return str(resolved).rstrip("/")
    with contextlib.suppress(OSError):
        if (status := resolved.stat()).st_ino:  # some network file systems report 0
            return status.st_dev, status.st_ino
    return str(resolved).lower() if sys.platform in ("darwin", "win32") else str(resolved)


def list_collections(images: Images) -> list[str]:
    """List the names in an input that may refer to more than one image.

    Args:
        images: Any supported input, or nested lists of them.

    Returns:
        The names of directories, globs, tables and so on. Image files are left out.
    """
    if isinstance(images, (list, tuple)):
        return [name for item in images for name in list_collections(item)]
    if not isinstance(images, (str, os.PathLike)):
        return []
    name = os.path.expanduser(str(images))
    is_image = has_image_suffix(name) and (not glob.has_magic(name) or os.path.isfile(name))
    return [] if is_image else [name]


def _iterate_input_files(name: str) -> Iterator[str]:
    """Yield the tables, lists, archives and arrays that `name` may refer to."""
    # Any colon may be the one in FILE:COLUMN or FILE:KEY.
    for path in (name, *(name[: colon.start()] for colon in re.finditer(":(?!//)", name))):
        yield path
        if glob.has_magic(path) and not has_image_suffix(path):
            with storage.translate_remote_errors(path):
                matches = storage.expand_glob(path)
            if not any(map(has_image_suffix, matches)):  # else the glob skips its other matches
                yield from matches


def _is_workdir_entry(path: Path, workdir: storage.PathLike | None) -> bool:
    """Return whether training writes `path`, in `workdir` or in a workdir that exists."""
    name = path.name.lower()
    is_directory = re.fullmatch(_WORKDIR_DIRECTORY_PATTERN, name)
    if not is_directory and name not in _WORKDIR_FILES:
        return False
    if (path.parent / storage.WORKDIR_MARKER).exists():
        return True
    if (path.parent / _DETECTOR_FILE).exists():  # a copied detector, beside the user's own logs/
        return not is_directory
    return workdir is not None and _get_identity(path.parent) == _get_identity(workdir)


def _require_outside_workdirs(
    description: str, path: storage.PathLike, workdir: storage.PathLike | None
) -> None:
    """Raise if `path`, before or after following its links, is or lies in a workdir's entry."""
    for spelling in (resolve_path(path, follow_links=False), resolve_path(path)):
        if any(_is_workdir_entry(entry, workdir) for entry in (spelling, *spelling.parents)):
            raise UserError(
                f"{description} is reserved for a workdir's own files. Choose another path."
            )


def _require_replaceable(description: str, path: Path) -> None:
    """Raise unless `path` is missing or could be an earlier output.

    This protects the images that a source lists, which may be millions, without visiting them.
    """
    if has_image_suffix(path.name):
        raise UserError(f"{description} names an image file. Choose another path.")
    if not path.exists():
        return
    if not path.is_file():
        raise UserError(f"{description} is a directory, pipe or device. Name a regular file.")
    with contextlib.suppress(PermissionError), storage.open_binary(path) as file:
        if b"\0" in (header := file.read(_HEADER_SIZE)) and not header.startswith(
            _OUTPUT_SIGNATURES
        ):
            raise UserError(
                f"{description} would overwrite a binary file, such as an image, an archive or a "
                "detector. Choose another path."
            )


def _require_distinct(
    files: Mapping[str, storage.PathLike], directories: Mapping[str, storage.PathLike]
) -> None:
    """Raise if one of `files` is another output, or one of that output's parent directories."""
    name_by_identity = {_get_identity(path): name for name, path in reversed([*files.items()])}
    for other_name, other in {**files, **directories}.items():
        for path in (other, *resolve_path(other).parents):
            if (name := name_by_identity.get(_get_identity(path), other_name)) != other_name:
                raise UserError(f"{name} would overwrite {other_name}. Give each its own path.")


def list_backbone_files(backbone: str) -> list[str]:
    """List the files that are inputs if a backbone is a directory.

    Args:
        backbone: The value of `config.backbone`.

    Returns:
        Paths that need not exist.
    """
    return [storage.join_path(backbone, name) for name in _BACKBONE_FILES]


def validate_outputs(
    files: Mapping[str, storage.PathLike | None],
    maps: storage.PathLike | None = None,
    *,
    masks: storage.PathLike | None = None,
    inputs: Images = (),
    workdir: storage.PathLike | None = None,
    trains: bool = False,
) -> None:
    """Check that writing a job's outputs cannot destroy a file.

    Args:
        files: The output files by parameter name, each a path, `-` for stdout, or None.
        maps: The output directory for overlays, or None.
        masks: The output directory for masks, or None.
        inputs: The sources and other files that the job reads, in any nesting of lists.
        workdir: The job's workdir, which need not exist yet, or its detector file.
        trains: Whether the job writes the files of `workdir`.

    Raises:
        UserError: If an output is the same file as an input, another output or a file of any
            workdir, or if it names an image or another binary file.
    """
    if len(names := [name for name, path in files.items() if path == STDOUT]) > 1:
        raise UserError(f"{' and '.join(names)} cannot both be stdout. Name a file for one.")
    outputs = {f"{name}={path}": path for name, path in files.items() if path and path != STDOUT}
    directories = {
        f"{name}={path}": path for name, path in (("maps", maps), ("masks", masks)) if path
    }
    for description, path in (outputs | directories).items():
        with storage.translate_remote_errors(path):
            _require_outside_workdirs(description, path, workdir)
    _require_distinct(outputs, directories | ({f"workdir={workdir}": workdir} if workdir else {}))

    # The files that the job, or training in its workdir, would replace.
    replaced = {_get_identity(path): description for description, path in outputs.items()}
    for name in _WORKDIR_FILES if workdir else ():
        path = storage.join_path(str(workdir), name)
        if writer := replaced.get(_get_identity(path)):
            raise UserError(f"{writer} is the same file as {path}. Choose another path.")
        if trains:
            replaced[_get_identity(path)] = f"The workdir's {name}"
    for path in itertools.chain(*map(_iterate_input_files, list_collections(inputs))):
        if writer := replaced.get(_get_identity(path)):
            raise UserError(f"{writer} would overwrite the input {path}. Choose another path.")
    for description, path in outputs.items():
        with storage.translate_remote_errors(path):
            _require_replaceable(description, resolve_path(path))
