"""Give each frame of a multi-page TIFF or a multi-frame DICOM file a row, `FILE#FRAME`.

A source yields one item for each file. The loader counts the frames of the items that may be
stacks, and expands them. JPEG and PNG files are not opened for this.
"""

import contextlib
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any, NamedTuple

import numpy as np

from debias_vae import parallel, storage
from debias_vae.data import decoding
from debias_vae.data.batch import ALL_SHARDS, EncodedBatch, Source
from debias_vae.data.decoding import formats
from debias_vae.data.decoding.decoded_image import DecodedImage
from debias_vae.data.sources import files


class CountedBatch(NamedTuple):
    """A source's batch, with the number of rows that each of its items gives."""

    batch: EncodedBatch
    frame_counts: Sequence[int] | None = None  # None if no item can be a stack

    @property
    def row_count(self) -> int:
        """The number of rows after expansion."""
        return len(self.batch.ids) if self.frame_counts is None else sum(self.frame_counts)


def _may_be_stack(item: Any) -> bool:
    if isinstance(item, str):
        return not item.lower().endswith(formats.SINGLE_FRAME_SUFFIXES)
    return isinstance(item, bytes) and formats.has_stack_signature(item)


def _count_item_frames(image: tuple[str | int, Any]) -> tuple[Any, int]:
    """Return the item, as bytes if it was downloaded, and its number of frames."""
    image_id, item = image
    if not _may_be_stack(item):
        return item, 1
    with contextlib.suppress(Exception):  # decoding fails again, and gives the row its error
        if isinstance(item, str) and storage.is_remote(item):
            item = storage.open_buffered(item).read()
        with decoding.open_item(image_id, item) as file:
            return item, formats.count_frames(file)
    return item, 1


def count_frames(batch: EncodedBatch) -> CountedBatch:
    """Count the frames of each item of a batch.

    Args:
      batch: A batch of a source.

    Returns:
      The batch with its counts. Files that were downloaded to count them are now bytes.
    """
    if isinstance(batch.items, np.ndarray) or not any(map(_may_be_stack, batch.items)):
        return CountedBatch(batch)
    images = zip(batch.ids, batch.items, strict=True)
    if any(isinstance(item, str) and storage.is_remote(item) for item in batch.items):
        results = list(parallel.map_ordered(_count_item_frames, images, len(batch.ids)))
    else:
        results = list(map(_count_item_frames, images))
    items, frame_counts = zip(*results, strict=True)
    return CountedBatch(EncodedBatch(batch.ids, items), frame_counts)


def iterate_counted_batches(source: Source) -> Iterator[CountedBatch]:
    """Count the frames of a source, reusing the counts of an earlier pass.

    Args:
      source: The source.

    Yields:
      Each of its batches, with its counts.
    """
    cache = {} if source.frame_count_cache is None else source.frame_count_cache
    for index, batch in enumerate(source.iterate_batches(ALL_SHARDS)):
        counted = CountedBatch(batch, cache[index]) if index in cache else count_frames(batch)
        if counted.frame_counts is not None:
            cache[index] = counted.frame_counts
        yield counted


def _decode_frames(
    image_id: str | int, item: str | bytes, indices: Iterable[int]
) -> Iterator[tuple[str, DecodedImage | Exception]]:
    """Yield the id of each frame at `indices`, and the frame or its error."""
    with contextlib.ExitStack() as stack:
        file: IO[bytes] | None = None
        reader = None
        for index in indices:
            try:
                file = file or stack.enter_context(decoding.open_item(image_id, item))
                reader = reader or formats.open_frames(file)
                yield f"{image_id}#{index}", reader.read_frame(index)
            except Exception as error:  # decoders raise all kinds on damaged files
                yield f"{image_id}#{index}", error


def expand_stacks(
    counted: CountedBatch, row_indices: Sequence[int] | None = None
) -> Iterator[EncodedBatch]:
    """Replace each stack of a batch by its decoded frames, a few at a time.

    Args:
      counted: The batch and its counts.
      row_indices: The rows to keep, counted after expansion and increasing, or None for all.

    Returns:
      Batches with one item for each row.
    """
    batch, frame_counts = counted
    if frame_counts is None:
        return iter([batch if row_indices is None else batch.take(row_indices)])
    rows = np.arange(counted.row_count) if row_indices is None else np.asarray(row_indices)
    starts = np.cumsum([0, *frame_counts])
    item_indices = np.searchsorted(starts, rows, side="right") - 1

    def iterate_rows() -> Iterator[tuple[str | int, Any]]:
        pairs = zip(item_indices.tolist(), (rows - starts[item_indices]).tolist(), strict=True)
        for index, group in itertools.groupby(pairs, lambda pair: pair[0]):
            image_id, item, frames = batch.ids[index], batch.items[index], [f for _, f in group]
            if frame_counts[index] == 1:
                yield from [(image_id, item)] * len(frames)
            else:
                yield from _decode_frames(image_id, item, frames)

    return files.batch_items(iterate_rows())
