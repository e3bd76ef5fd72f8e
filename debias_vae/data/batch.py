"""The records that all sources produce."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int, Shaped

from debias_vae.data.pixels import convert_channels
from debias_vae.data.views import View


class Batch(NamedTuple):
    """Resized images, before contrast stretching. An unreadable image is black, with an error."""

    ids: Shaped[np.ndarray, " N"]  # objects: a path, or an index
    sizes: Int[np.ndarray, "N 2"]  # upright height and width before resizing
    errors: Shaped[np.ndarray, " N"]  # objects: the decoding error, or ""
    views: Mapping[View, Shaped[np.ndarray, "N ... C"]]  # float32 in [0, 1], or uint8; C is 1 or 3

    @property
    def pixels(self) -> Float[np.ndarray, "N ... C"]:
        """The pixels of the first view, which for a detector is its `SquareView`."""
        return next(iter(self.views.values()))

    @property
    def readable(self) -> Shaped[np.ndarray, " N"]:
        """The mask of the images that were decoded without an error."""
        return self.errors == ""

    def take(self, indices: slice | np.ndarray) -> Batch:
        """Select images.

        Args:
          indices: A slice, an index array or a mask.

        Returns:
          A batch of the selected images.
        """
        views = {view: pixels[indices] for view, pixels in self.views.items()}
        return Batch(self.ids[indices], self.sizes[indices], self.errors[indices], views)


def concatenate_batches(batches: Sequence[Batch]) -> Batch:
    """Concatenate batches that have the same views.

    Args:
      batches: One or more batches.

    Returns:
      One batch, with three channels if any of `batches` has three.
    """
    if len(batches) == 1:
        return batches[0]
    channels = max(batch.pixels.shape[-1] for batch in batches)
    views = {
        view: np.concatenate([convert_channels(batch.views[view], channels) for batch in batches])
        for view in batches[0].views
    }
    ids, sizes, errors = map(np.concatenate, zip(*(batch[:3] for batch in batches), strict=True))
    return Batch(ids, sizes, errors, views)


def rebatch(batches: Iterable[Batch], batch_size: int) -> Iterator[Batch]:
    """Regroup images into batches of a fixed size, in the same order.

    Args:
      batches: Batches of any size.
      batch_size: The number of images in each output batch.

    Yields:
      Batches of `batch_size` images. The last may be smaller.
    """
    pending: list[Batch] = []
    pending_count = 0
    for batch in batches:
        pending.append(batch)
        pending_count += len(batch.ids)
        if pending_count >= batch_size:
            merged, full_count = (
                concatenate_batches(pending),
                pending_count - pending_count % batch_size,
            )
            yield from (
                merged.take(slice(start, start + batch_size))
                for start in range(0, full_count, batch_size)
            )
            pending_count -= full_count
            pending = [merged.take(slice(full_count, None))] if pending_count else []
    if pending_count:
        yield concatenate_batches(pending)


@dataclasses.dataclass(frozen=True)
class EncodedBatch:
    """A picklable batch of images that are not decoded yet.

    `items` is an array `[N, H, W, C]`, or a list of paths, encoded images, `DecodedImage`s and
    exceptions, each of which becomes an error row.
    """

    ids: Sequence[str | int]
    items: Any

    def take(self, indices: Sequence[int]) -> EncodedBatch:
        """Select images.

        Args:
          indices: The indices of the images in this batch.

        Returns:
          A batch of the selected images.
        """
        is_array = isinstance(self.items, np.ndarray)
        items = self.items[list(indices)] if is_array else [self.items[index] for index in indices]
        return EncodedBatch([self.ids[index] for index in indices], items)


ALL_SHARDS = slice(None)


class Source(NamedTuple):
    """A sequence of images that has been listed but not read."""

    name: str
    length: int | None  # counting a stack as one; None if unknown until the source is read
    # Yields the encoded batches in order. The slice selects one host's shard of them.
    iterate_batches: Callable[[slice], Iterator[EncodedBatch]]
    skipped_counts: Mapping[str, int] = MappingProxyType({})  # skipped entries, by reason
    repeatable: bool = True  # whether a second pass yields the same images
    column: Callable[[str], Sequence[str]] | None = None  # reads a table's column, by name
    # The frame counts of each batch that may hold stacks, kept from one pass to the next.
    frame_count_cache: dict[int, Sequence[int]] | None = None
    parts: Sequence[Source] = ()  # the sources that the user named, if there are several


def iterate_shard_ranges(length: int, batch_size: int, shard: slice) -> Iterator[range]:
    """Split `range(length)` into batches, and select a shard of them.

    Args:
      length: The number of images.
      batch_size: The number of images in a batch.
      shard: A slice of the sequence of batches.

    Returns:
      The index range of each batch in `shard`.
    """
    return (
        range(start, min(start + batch_size, length))
        for start in range(0, length, batch_size)[shard]
    )
