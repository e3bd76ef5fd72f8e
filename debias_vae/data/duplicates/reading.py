"""Decodes images again for comparison, within a memory budget, and processes them in threads."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from debias_vae import parallel
from debias_vae.config import Config
from debias_vae.data import datasets, pixels
from debias_vae.data.datasets import Dataset
from debias_vae.data.duplicates.verification import Picture
from debias_vae.data.views import DisplayView

MAX_HELD_VALUES = 1 << 26  # float32 pixel values in memory at a time
_MAX_THREAD_COUNT = 4  # the work holds the GIL too often for more


def map_in_threads[In, Out](function: Callable[[In], Out], items: Iterable[In]) -> list[Out]:
    """Apply a function to many small arrays in parallel.

    Args:
      function: NumPy work on one item.
      items: its arguments.

    Returns:
      The results in order.
    """
    from threadpoolctl import threadpool_limits

    thread_count = min(parallel.count_usable_cores(), _MAX_THREAD_COUNT)
    with threadpool_limits(1):  # BLAS threads slow down matrices this small
        return list(parallel.map_ordered(function, items, thread_count))


def read_pictures(
    dataset: Dataset, config: Config, indices: Iterable[int], size: int, gray: bool
) -> Iterator[tuple[int, Picture]]:
    """Decode images again in their own proportions.

    Args:
      dataset: the images. Its source must be repeatable.
      config: supplies the decoding options.
      indices: the images to decode, in any order.
      size: larger images are reduced to this many pixels squared.
      gray: whether to keep only the luma.

    Yields:
      Each distinct index with its pixels, in ascending order.
    """
    ordered, view = np.unique(np.fromiter(indices, int)), DisplayView(size)
    batches = dataset.read_batches(
        datasets.build_decode_options(config, view), ordered, "Comparing"
    )
    for index, picture in zip(
        ordered.tolist(), (x for b in batches for x in b.pixels), strict=True
    ):
        yield index, pixels.convert_channels(picture, 1) if gray else picture


def split_by_memory[Item](
    dataset: Dataset,
    items: Iterable[Item],
    get_indices: Callable[[Item], Iterable[int]],
    size: int,
    channels: int,
) -> Iterator[tuple[list[Item], set[int]]]:
    """Split work into chunks whose decoded images fit in 256 MB.

    Args:
      dataset: the images.
      items: the units of work.
      get_indices: returns the images that an item needs.
      size: as for `read_pictures`.
      channels: the number of channels that are kept.

    Yields:
      The items of each chunk, and the indices of its images.
    """
    costs = channels * dataset.images.sizes.prod(1, dtype=float).clip(max=size**2)
    chunk: list[Item] = []
    indices: set[int] = set()
    total = 0.0
    for item in items:
        chunk.append(item)
        total += costs[list(added := set(get_indices(item)) - indices)].sum()
        indices |= added
        if total > MAX_HELD_VALUES:
            yield chunk, indices
            chunk, indices, total = [], set(), 0.0
    if chunk:
        yield chunk, indices
