"""Array sources: layout inference and batching."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Shaped

from debias_vae.data import pixel_encoding
from debias_vae.data.batch import EncodedBatch, Source, iterate_shard_ranges
from debias_vae.errors import UserError

_CHANNEL_COUNTS = (1, 3, 4)
_VALUES_PER_BATCH = 1 << 19
_NOISE_IMAGE_COUNT = 1000


class Layout(NamedTuple):
    """The batch and channel axes of an array of images."""

    stacked: bool  # whether the first axis is the batch axis
    channel_axis: int | None  # within one image


def _looks_flattened(rows: int, columns: int) -> bool:
    is_square_count = any(math.isqrt(columns // c) ** 2 * c == columns for c in (1, 3))
    is_elongated = not columns / 4 <= rows <= columns * 4
    return rows != columns and (
        columns == 28 * 28 or (is_square_count and columns >= 64 and is_elongated)
    )


def infer_layout(shape: tuple[int, ...]) -> Layout:
    """Infer the layout of an array from its shape.

    Args:
      shape: The shape of the array.

    Returns:
      The only layout that fits `shape`.

    Raises:
      UserError: If no layout fits, or more than one does.
    """
    match shape:
        case (rows, columns) if _looks_flattened(rows, columns):
            problem = "could be flattened images or one long image"
        case (_, _):
            return Layout(False, None)
        case (first, _, last) if last in _CHANNEL_COUNTS and first not in (3, 4):
            return Layout(False, 2)
        case (first, _, last) if first not in (3, 4) and last != 2:
            return Layout(True, None)
        case (_, _, _):
            problem = "could be several gray images or the channels of one"
        case (_, first, _, last) if last in _CHANNEL_COUNTS and (
            first not in _CHANNEL_COUNTS or first == last == 1
        ):
            return Layout(True, 2)
        case (_, first, _, last) if first in _CHANNEL_COUNTS and last not in _CHANNEL_COUNTS:
            return Layout(True, 0)
        case (_, first, _, _) if first in _CHANNEL_COUNTS:
            problem = "is ambiguous: its channels could be first or last"
        case _:
            problem = "is not one of images with 1, 3 or 4 channels"
    raise UserError(f"An array of shape {shape} {problem}. Reshape it to [N, H, W, C].")


def to_channels_last(rows: np.ndarray, layout: Layout) -> Shaped[np.ndarray, "N H W C"]:
    """Move the channel axis of a stack of images to the end.

    Args:
      rows: Images along the first axis.
      layout: The channel axis within one image.

    Returns:
      A view of the images with one channel axis, which is last.
    """
    axis = layout.channel_axis
    values = rows[..., None] if axis is None else np.moveaxis(rows, axis + 1, 3)
    pixel_encoding.check_size(*values.shape[1:3])
    return values


def from_rows(
    name: str,
    shape: tuple[int, ...],
    read_rows: Callable[[tuple[int, ...], Iterator[range]], Iterator[np.ndarray]],
    layout: Layout | None = None,
) -> Source:
    """Build a source for an array that may not fit in memory.

    Args:
      name: The name of the source.
      shape: The shape of the array.
      read_rows: Given a shape and index ranges, yields each range of the array in that shape.
      layout: The layout, or None to infer it from `shape`.

    Returns:
      A source whose ids are indices.
    """
    stacked, channel_axis = layout = layout or infer_layout(shape)
    shape = shape if stacked else (1, *shape)
    height, width = (side for axis, side in enumerate(shape[1:]) if axis != channel_axis)
    pixel_encoding.check_size(height, width)
    batch_size = max(1, min(_VALUES_PER_BATCH // math.prod(shape[1:]), 256))

    def iterate_batches(shard: slice) -> Iterator[EncodedBatch]:
        parts = read_rows(shape, iterate_shard_ranges(shape[0], batch_size, shard))
        for indices, rows in zip(
            iterate_shard_ranges(shape[0], batch_size, shard), parts, strict=True
        ):
            yield EncodedBatch(indices, to_channels_last(rows, layout))

    return Source(name, shape[0], iterate_batches)


def from_array(array: Any, name: str = "an array") -> Source:
    """Build a source for an array in memory.

    Args:
      array: Anything that `np.asarray` converts to an array of images.
      name: The name of the source.

    Returns:
      A source whose ids are indices.
    """
    values = np.asarray(array)

    def read_rows(shape: tuple[int, ...], index_ranges: Iterator[range]) -> Iterator[np.ndarray]:
        return (values.reshape(shape)[indices.start : indices.stop] for indices in index_ranges)

    return from_rows(name, values.shape, read_rows)


def noise(image_size: int, channels: int) -> Source:
    """Build a source of 1,000 seeded images whose values are uniform over 0..255.

    Args:
      image_size: Their height and width.
      channels: Their number of channels.

    Returns:
      The source.
    """
    shape = (_NOISE_IMAGE_COUNT, image_size, image_size, channels)
    return from_array(np.random.default_rng(0).integers(0, 256, shape, np.uint8), "noise")
