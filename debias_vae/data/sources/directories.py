"""List the image files under a directory: recursively, in sorted order, following links."""

import collections
import glob
import itertools
import os
from collections.abc import Iterator, Sequence

from debias_vae import parallel, storage
from debias_vae.data.batch import Source
from debias_vae.data.decoding import formats
from debias_vae.data.sources import files
from debias_vae.errors import UserError
from debias_vae.storage import overlay_files

_SYSTEM_DIRECTORIES = ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information")
_WORKDIR_ENTRIES = ("checkpoints", "logs", "excluded", "histograms.png")


def is_hidden(name: str) -> bool:
    """Check whether an entry is hidden or belongs to the operating system.

    Args:
      name: The name of a file or directory.

    Returns:
      Whether a search should skip it.
    """
    return (name.startswith(".") and name not in (".", "..")) or name in _SYSTEM_DIRECTORIES


def _has_image_contents(path: str) -> bool:
    if storage.is_remote(path):
        with storage.get_filesystem(path).open(path, "rb", cache_type="none") as file:
            return formats.has_image_signature(file.read(formats.HEADER_SIZE))
    if not os.path.isfile(path):  # reading a pipe would block
        return False
    try:
        with open(path, "rb") as file:
            return formats.has_image_signature(file.read(formats.HEADER_SIZE))
    except OSError:  # it may be an image, so it gets an error row
        return True


def select_images(paths: Sequence[str], prefix: str = "") -> list[str]:
    """Select the image files: by suffix, or by signature if they have no suffix.

    Args:
      paths: The paths of files.
      prefix: A prefix for each of `paths`.

    Returns:
      Those of `paths` that are images, sorted.
    """
    images = [path for path in paths if formats.has_image_suffix(path)]
    unknown = [p for p in paths if not formats.has_image_suffix(p) and formats.lacks_suffix(p)]
    thread_count = (
        files.FILES_PER_BATCH if unknown and storage.is_remote(prefix + unknown[0]) else 1
    )
    results = parallel.map_ordered(_has_image_contents, (prefix + p for p in unknown), thread_count)
    return sorted([*images, *itertools.compress(unknown, results)])


def _list_entries(directory: str) -> Iterator[tuple[str, bool, bool]]:
    try:
        yield from storage.list_directory(directory)
    except OSError as error:
        raise UserError(
            f"Cannot list {directory}: {error.strerror or error}. "
            "Get access to it, or name another directory."
        ) from error


def _find_images(root: str) -> tuple[list[str], collections.Counter[str]]:
    """Return the images' paths relative to `root`, and the counts of the skipped entries."""
    paths: list[str] = []
    skipped_counts: collections.Counter[str] = collections.Counter()
    followed_links: set[tuple[str, str]] = set()
    # Each directory, with the real directories that hold the links on the way to it.
    pending = collections.deque[tuple[str, tuple[str, ...]]]([("", ())])
    while pending:
        directory, link_parents = pending.popleft()
        is_workdir = storage.as_path(root + directory + storage.WORKDIR_MARKER).exists()
        for name, is_directory, is_link in sorted(_list_entries(root + directory)):
            if is_hidden(name):
                skipped_counts["hidden"] += 1
            elif is_workdir and name in _WORKDIR_ENTRIES:
                skipped_counts["workdir's own"] += 1
            elif overlay_files.parse_stem(name) is not None:
                skipped_counts["overlay"] += 1
            elif not is_directory:
                paths.append(directory + name)
            elif not is_link:
                pending.appendleft((f"{directory}{name}/", link_parents))
            else:
                parents = (*link_parents, os.path.join(os.path.realpath(root + directory), ""))
                target = os.path.join(os.path.realpath(root + directory + name), "")
                # Following each link only once keeps mutual links from multiplying the paths.
                is_cycle = any(parent.startswith(target) for parent in parents)
                if is_cycle or (parents[-1], name) in followed_links:
                    skipped_counts["repeated link"] += 1
                else:
                    followed_links.add((parents[-1], name))
                    pending.append((f"{directory}{name}/", parents))
    images = select_images(paths, root)
    return images, skipped_counts + collections.Counter({"non-image": len(paths) - len(images)})


def open_directory(directory: str) -> Source:
    """Open a directory of images.

    Args:
      directory: The path of the directory.

    Returns:
      A source whose ids are paths that start with `directory`.

    Raises:
      UserError: If a directory cannot be listed.
    """
    root = storage.join_path(directory, "")
    return files.from_paths(directory, *_find_images(root), prefix=root)


def find_benchmark_splits(directory: str) -> list[str]:
    """Find the training splits of an MVTec-style category, or of a directory of categories.

    Args:
      directory: The path of a directory.

    Returns:
      The path of each `train/good` that has a `test` directory beside `train`.
    """
    pattern = storage.join_path(glob.escape(directory), "*/train/good")
    splits = [storage.join_path(directory, "train/good"), *sorted(storage.expand_glob(pattern))]
    return [
        split
        for split in splits
        if storage.as_path(split).is_dir() and (storage.as_path(split).parents[1] / "test").is_dir()
    ]
