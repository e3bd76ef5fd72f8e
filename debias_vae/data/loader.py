"""Read a source as decoded batches: in full, by index, or as frames arrive."""

import contextlib
import functools
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from jaxtyping import Int

from debias_vae import parallel
from debias_vae.data.batch import (
    ALL_SHARDS,
    Batch,
    EncodedBatch,
    Source,
    concatenate_batches,
    rebatch,
)
from debias_vae.data.decoding import decode_batch
from debias_vae.data.sources import files, iterables, stacks
from debias_vae.data.views import DecodeOptions, DisplayView, SquareView
from debias_vae.storage import spool

_MAX_THREAD_COUNT = 16
_LARGE_VIEW_BATCH_SIZE = 4  # a PatchView is about 15 times the size of a SquareView


def _count_threads() -> int:
    return min(parallel.count_usable_cores(), _MAX_THREAD_COUNT)


def _limit_batch_size(batches: Iterable[EncodedBatch], max_size: int) -> Iterator[EncodedBatch]:
    for batch in batches:
        indices = range(len(batch.ids))
        yield from (batch.take(indices[start : start + max_size]) for start in indices[::max_size])


def _decode_batches(
    batches: Iterable[EncodedBatch], decode_options: DecodeOptions
) -> Iterator[Batch]:
    """Return the decoded batches in order, from a thread pool."""
    if not all(isinstance(view, SquareView) for view in decode_options.views):
        is_display = isinstance(decode_options.views[0], DisplayView)
        batches = _limit_batch_size(batches, 1 if is_display else _LARGE_VIEW_BATCH_SIZE)
    decode = functools.partial(decode_batch, decode_options=decode_options)
    return parallel.map_ordered(decode, batches, _count_threads())


def _decode_with_stacks(batch: EncodedBatch, decode_options: DecodeOptions) -> Iterator[Batch]:
    """Return the rows of a source's batch, decoded in the calling thread."""
    parts = stacks.expand_stacks(stacks.count_frames(batch))
    return (decode_batch(part, decode_options) for part in parts)


def split_encoded_batch(encoded_batch: EncodedBatch, max_batch_size: int) -> Iterator[EncodedBatch]:
    """Split a batch of a source into smaller ones, with an item for each frame of a stack.

    Args:
      encoded_batch: The batch to split.
      max_batch_size: The maximum number of images in each part.

    Returns:
      The parts, in order.
    """
    parts = stacks.expand_stacks(stacks.count_frames(encoded_batch))
    return _limit_batch_size(parts, max_batch_size)


def read_batches(
    source: Source, decode_options: DecodeOptions, shard: slice = ALL_SHARDS
) -> Iterator[Batch]:
    """Decode a source in threads that work ahead of the caller.

    Args:
      source: The images.
      decode_options: The views to decode.
      shard: The slice of the source's batches to read.

    Returns:
      The decoded batches, in order. If `shard` is a proper subset, there is exactly one for each
      of the source's batches, so that hosts can interleave theirs.
    """
    if shard.start or shard.stop is not None or shard.step not in (None, 1):
        return parallel.map_ordered(
            lambda batch: concatenate_batches([*_decode_with_stacks(batch, decode_options)]),
            source.iterate_batches(shard),
            _count_threads(),
        )
    parts = map(stacks.expand_stacks, stacks.iterate_counted_batches(source))
    return _decode_batches(itertools.chain.from_iterable(parts), decode_options)


def select_encoded(source: Source, indices: Int[np.ndarray, " M"]) -> Iterator[EncodedBatch]:
    """Select images of a source, without decoding them.

    Args:
      source: A repeatable source.
      indices: The indices of the images in `source`, in increasing order.

    Yields:
      The encoded batches, in order.
    """
    start = 0
    for counted in stacks.iterate_counted_batches(source) if len(indices) else ():
        first, last = np.searchsorted(indices, [start, start + counted.row_count])
        if last > first:
            yield from stacks.expand_stacks(counted, (indices[first:last] - start).tolist())
        if last == len(indices):
            return
        start += counted.row_count


def read_indices(
    source: Source, decode_options: DecodeOptions, indices: Int[np.ndarray, " M"]
) -> Iterator[Batch]:
    """Decode selected images of a source.

    Args:
      source: A repeatable source.
      decode_options: The views to decode.
      indices: The indices of the images in `source`, in increasing order.

    Returns:
      The decoded batches, in order. With a `DisplayView`, each has one image.
    """
    return _decode_batches(select_encoded(source, indices), decode_options)


def read_stream(
    frames: Iterable[Any], decode_options: DecodeOptions, max_batch_size: int
) -> Iterator[Batch]:
    """Decode frames as they arrive, so that none waits for a later frame.

    Args:
      frames: An iterable of images that may block.
      decode_options: The views to decode.
      max_batch_size: The maximum number of images in a batch.

    Yields:
      Batches of the frames that have arrived.
    """
    for images in parallel.prefetch_batches(iterables.iterate_images(frames), max_batch_size):
        batches = iterables.batch_images(images)
        parts = (part for batch in batches for part in _decode_with_stacks(batch, decode_options))
        yield from rebatch(parts, max_batch_size)


@contextlib.contextmanager
def spool_source(source: Source, enabled: bool = True) -> Iterator[Source]:
    """Make a source repeatable, by keeping an iterator's images in a temporary file.

    Args:
      source: Any source.
      enabled: Whether a second pass is needed. If not, `source` is yielded unchanged.

    Yields:
      A source that can be read any number of times inside the `with` block.
    """
    if source.repeatable or not enabled:
        yield source
        return
    with spool.open_spool(list[EncodedBatch]()) as spooled:
        unread = source.iterate_batches(ALL_SHARDS)

        def iterate_batches() -> Iterator[EncodedBatch]:
            yield from spooled
            for encoded_batch in unread:
                spooled.append(encoded_batch)
                yield encoded_batch

        yield source._replace(
            iterate_batches=lambda shard: files.select_shard(iterate_batches(), shard),
            repeatable=True,
        )
