"""Sources of image files, and batching for sources that are read sequentially."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from debias_vae.data.batch import EncodedBatch, Source, iterate_shard_ranges

FILES_PER_BATCH = 32  # small, so that a few large photos are still decoded by several threads
_MAX_BYTES_PER_BATCH = 1 << 24


def from_paths(
    name: str, paths: Sequence[str], skipped_counts: Mapping[str, int], prefix: str = ""
) -> Source:
    """Build a source of image files.

    Args:
      name: The name of the source.
      paths: The paths of the files, in order.
      skipped_counts: The number of skipped entries, by reason.
      prefix: A prefix for each of `paths`.

    Returns:
      A source whose ids are the prefixed paths.
    """

    def iterate_batches(shard: slice) -> Iterator[EncodedBatch]:
        for indices in iterate_shard_ranges(len(paths), FILES_PER_BATCH, shard):
            ids = [prefix + paths[index] for index in indices]
            yield EncodedBatch(ids, ids)

    return Source(name, len(paths), iterate_batches, skipped_counts)


def _count_bytes(item: Any) -> int:
    return len(item) if isinstance(item, bytes) else getattr(item, "nbytes", 0)


def batch_items(images: Iterable[tuple[str | int, Any]]) -> Iterator[EncodedBatch]:
    """Group images into batches that are bounded in length and in bytes.

    Args:
      images: Pairs of an id and an item of an `EncodedBatch`.

    Yields:
      The batches, in order.
    """
    ids: list[str | int] = []
    items: list[Any] = []
    byte_count = 0
    for image_id, item in images:
        ids.append(image_id)
        items.append(item)
        byte_count += _count_bytes(item)
        if len(ids) == FILES_PER_BATCH or byte_count >= _MAX_BYTES_PER_BATCH:
            yield EncodedBatch(ids, items)
            ids, items, byte_count = [], [], 0
    if ids:
        yield EncodedBatch(ids, items)


def select_shard(batches: Iterable[EncodedBatch], shard: slice) -> Iterator[EncodedBatch]:
    """Select one host's shard of batches that can only be produced in sequence.

    Args:
      batches: All batches of a source.
      shard: The slice to select.

    Returns:
      The batches in `shard`.
    """
    return itertools.islice(batches, shard.start, shard.stop, shard.step)
