"""Open any supported input as a `Source`. A new file type needs an opener and a line here."""

import collections
import dataclasses
import glob
import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from typing import Any

import numpy as np

from debias_vae import progress, storage
from debias_vae.data.batch import ALL_SHARDS, EncodedBatch, Source
from debias_vae.data.decoding.formats import has_image_suffix
from debias_vae.data.sources import (
    archives,
    array_files,
    arrays,
    directories,
    files,
    iterables,
    manifests,
    parquet,
    path_lists,
    stacks,
    tfds,
)
from debias_vae.errors import UserError

# A SOURCE or a list of them; an array, a PIL image, bytes or an open file; or a collection of any.
Images = Any

# Patterns for a SOURCE. The groups are the opener's arguments, and the first is a file's path.
FILE_TYPES: Mapping[str, Callable[..., Source]] = {
    r"(.+\.npy)": array_files.open_npy,
    r"(.+?\.npz)(?::(.+))?": array_files.open_npz,
    r"(.+\.txt)": path_lists.open_path_list,
    r"(.+?\.[ct]sv)(?::(.+))?": manifests.open_csv,
    r"(.+?\.parquet)(?::(.+))?": parquet.open_parquet,
    r"(.+\.zip)": archives.open_zip,
    r"(.+\.(?:tar|tgz|tar\.gz|tar\.bz2|tar\.xz))": archives.open_tar,
}
SCHEMES: Mapping[str, Callable[..., Source]] = {
    r"tfds:([^:]+(?::\d[\d.*]*)?):(.+)": tfds.open_tfds,
}


def _read_column(source: Source, name: str) -> Sequence[str]:
    """Return one cell for each item of `source`."""
    if source.column is None:
        raise UserError(f"{source.name} is not a table, so it has no column {name!r}.")
    return source.column(name)


def _concatenate_sources(
    name: str, parts: Sequence[Source], skipped_counts: Mapping[str, int]
) -> Source:
    """Return `parts` in sequence, with each integer id replaced by `NAME#INDEX`."""

    def iterate_batches() -> Iterator[EncodedBatch]:
        for part in parts:
            for encoded_batch in part.iterate_batches(ALL_SHARDS):
                ids = [i if isinstance(i, str) else f"{part.name}#{i}" for i in encoded_batch.ids]
                yield dataclasses.replace(encoded_batch, ids=ids)

    def read_column(column_name: str) -> list[str]:
        return [cell for part in parts for cell in _read_column(part, column_name)]

    lengths: list[Any] = [part.length for part in parts]
    counts = sum(
        (collections.Counter(part.skipped_counts) for part in parts), collections.Counter()
    )
    return Source(
        name,
        None if None in lengths else sum(lengths),
        lambda shard: files.select_shard(iterate_batches(), shard),
        counts + collections.Counter(skipped_counts),
        column=read_column,
    )


def _open_collection(name: str) -> Source | None:
    """Return the source that `name` refers to, or None if it is one image file or missing."""
    for pattern, opener in SCHEMES.items():
        if match := re.fullmatch(pattern, name):
            return opener(*match.groups())
    if name and storage.as_path(name).is_dir():
        return directories.open_directory(name)
    for pattern, opener in FILE_TYPES.items():
        match = re.fullmatch(pattern, name, re.IGNORECASE | re.DOTALL)
        if match and storage.as_path(match[1]).is_file():
            return opener(*match.groups())
        if match and match.lastindex == 2 and glob.has_magic(match[1]):  # GLOB:COLUMN or GLOB:KEY
            parts = [opener(path, match[2]) for path in sorted(storage.expand_glob(match[1]))]
            return _concatenate_sources(name, parts, {}) if parts else None
    if name and storage.as_path(name).is_file():
        is_idx = not has_image_suffix(name) and array_files.is_idx(name)
        return array_files.open_idx(name) if is_idx else None
    return _open_pattern(name) if glob.has_magic(name) else None


def _open_pattern(pattern: str) -> Source | None:
    """Return a glob's images or, if it matches none, the collections that it matches."""
    matches = sorted(storage.expand_glob(pattern))
    if images := directories.select_images(matches):
        other_count = len(matches) - len(images)
        return files.from_paths(pattern, images, {"non-image": other_count} if other_count else {})
    parts = [source for source in map(_open_collection, matches) if source]
    return (
        _concatenate_sources(pattern, parts, {"non-image": len(matches) - len(parts)})
        if matches
        else None
    )


def _open_name(name: str) -> Source:
    name = os.path.expanduser(name)
    with storage.translate_remote_errors(name):
        if source := _open_collection(name):
            return source
        if name and storage.as_path(name).is_file():
            return files.from_paths(name, [name], {})
    raise UserError(
        f"{name!r} does not exist. Name a directory, an image, a glob, a .txt list, a CSV or "
        "Parquet table, a zip or tar archive, FILE.npy, FILE.npz:KEY, an IDX file, "
        "tfds:NAME:SPLIT or noise."
    )


def _open_names(names: Sequence[str]) -> Source | None:
    """Return the concatenated sources of `names`, or None if none of them is a collection."""

    def is_collection(name: str) -> bool:
        is_image_file = has_image_suffix(name) and (
            not glob.has_magic(name) or os.path.exists(name)
        )
        return not is_image_file and _open_collection(os.path.expanduser(name)) is not None

    if not any(map(is_collection, names)):
        return None
    parts = [_open_name(name) for name in names]
    return _concatenate_sources(", ".join(names), parts, {})._replace(parts=parts)


def _dispatch_source(images: Images, image_size: int, channels: int) -> Source:
    if isinstance(images, Source):
        return images
    if isinstance(images, str) and images == "noise":
        return arrays.noise(image_size, channels or 1)
    if iterables.is_path(images):
        return _open_name(str(images))
    if iterables.is_single_image(images):
        return iterables.from_iterable([images])
    if hasattr(images, "__array__"):
        values = np.asarray(images)
        # An array of strings or objects, such as a data frame's column, is a list of items.
        if values.dtype.kind not in "OUT":
            return arrays.from_array(values)
        images = values.tolist()
    if isinstance(images, (list, tuple)) and all(map(iterables.is_path, images)):
        return _open_names([*map(str, images)]) or iterables.from_iterable(images)
    is_indexable = isinstance(images, Sized) and hasattr(images, "__getitem__")
    if (is_indexable or isinstance(images, Iterable)) and not isinstance(images, Mapping):
        return iterables.from_iterable(images)
    raise UserError(f"Expected a path, images or an array, not a {type(images).__name__}.")


def is_stream(images: Images) -> bool:
    """Check whether an input is an iterator, which may block between images.

    Args:
      images: Any supported input.

    Returns:
      Whether `images` is iterable and is neither sized, a path nor a single image.
    """
    is_materialized = isinstance(images, (Sized, os.PathLike)) or iterables.is_single_image(images)
    return isinstance(images, Iterable) and not is_materialized


def get_column(source: Source, name: str) -> Sequence[str]:
    """Read a column of a table source.

    Args:
      source: A CSV, TSV or Parquet source.
      name: The name of the column.

    Returns:
      One cell for each image, in Unicode NFC. The frames of a stack share the cell of its row.

    Raises:
      UserError: If `source` is not a table or has no such column.
    """
    cells = [unicodedata.normalize("NFC", cell) for cell in _read_column(source, name)]
    frame_counts = (
        count
        for batch, counts in stacks.iterate_counted_batches(source)
        for count in counts or [1] * len(batch.ids)
    )
    return [cell for cell, count in zip(cells, frame_counts, strict=True) for _ in range(count)]


def validate_training_source(images: Images) -> None:
    """Reject the root of an MVTec-style category or dataset, which also holds its test images.

    Args:
      images: Any supported input. Only directories, alone or in a list, are examined.

    Raises:
      UserError: If a directory, or one inside it, holds both `train/good` and `test`.
    """
    for name in images if isinstance(images, (list, tuple)) else [images]:
        if not iterables.is_path(name) or has_image_suffix(name := os.path.expanduser(name)):
            continue
        with storage.translate_remote_errors(name):
            splits = directories.find_benchmark_splits(name) if name else []
        if splits:
            scope = f"one of its {len(splits)} categories, such as " * (len(splits) > 1)
            raise UserError(
                f"{name} also holds test images, which must not be trained on. "
                f"Train on {scope}{splits[0]}."
            )


def open_source(images: Images, image_size: int = 32, channels: int = 0) -> Source:
    """List the images of an input, and validate what can be validated without decoding them.

    Args:
      images: Any supported input.
      image_size: The size of the images of the `noise` source.
      channels: Their number of channels, or 0 for gray.

    Returns:
      The source.

    Raises:
      UserError: If the input is missing, malformed or has no images.
    """
    source = _dispatch_source(images, image_size, channels)
    skipped_summary = ", ".join(
        f"{n:,} {reason}" for reason, n in sorted(source.skipped_counts.items())
    )
    if source.length == 0:
        raise UserError(
            f"There are no images in {source.name}"
            + (f" (skipped: {skipped_summary})" if skipped_summary else "")
            + ". Check the path and the files' suffixes."
        )
    if skipped_summary and source is not images:
        progress.log_message(f"Skipped in {storage.escape_path(source.name)}: {skipped_summary}.")
    return source if source.frame_count_cache is not None else source._replace(frame_count_cache={})
