"""Sources that are Python collections or iterators, recognized by their protocols."""

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from typing import Any

import numpy as np
from PIL import Image

from debias_vae.data.batch import EncodedBatch, Source
from debias_vae.data.decoding import formats
from debias_vae.data.decoding.decoded_image import DecodedImage
from debias_vae.data.sources import arrays, files
from debias_vae.errors import UserError, summarize_error

_IMAGE_KEYS = ("image", "img", "pixel_values", "bytes", "path", "file", "filename")
_MAX_LEADING_FAILURES = 32  # a dataset whose first items are all invalid has the wrong structure


def is_path(item: Any) -> bool:
    """Check whether an item is a path.

    Args:
      item: Any object.

    Returns:
      Whether `item` is a string or path-like.
    """
    return isinstance(item, (str, os.PathLike))


def is_single_image(item: Any) -> bool:
    """Check whether an item is one image that is not an array.

    Args:
      item: Any object.

    Returns:
      Whether `item` is a PIL image, bytes or an open file.
    """
    return isinstance(item, (Image.Image, bytes, bytearray, memoryview)) or hasattr(item, "read")


def _is_image(item: Any) -> bool:
    if isinstance(item, Mapping):
        return any(map(_is_image, item.values()))
    if is_path(item):
        return formats.has_image_suffix(str(item))
    return is_single_image(item) or len(getattr(item, "shape", ())) >= 2


def _extract_image(item: Any, index: int) -> Any:
    """Return the image in an `(image, label)` pair or a record, or else `item` itself."""
    if not isinstance(item, (Mapping, tuple, list)):
        return item
    fields = item if isinstance(item, Mapping) else dict(enumerate(item))
    image_keys = [key for key, value in fields.items() if _is_image(value)]
    for key in _IMAGE_KEYS:
        if key in image_keys or (not image_keys and fields.get(key) is not None):
            return _extract_image(fields[key], index)
    if not image_keys and any(fields.get(key, "") is None for key in (*_IMAGE_KEYS, 0)):
        return None
    if len(image_keys) != 1:
        keys = ", ".join(map(str, image_keys or list(fields)[:8]))
        problem = "several images" if image_keys else "no image"
        raise UserError(f"Item {index} holds {problem}, among its fields {keys}. Give exactly one.")
    return _extract_image(fields[image_keys[0]], index)


def _infer_item_layout(
    shape: tuple[int, ...], previous_layout: arrays.Layout | None, is_listed: bool
) -> arrays.Layout:
    """Return the layout of `shape`, using the preceding items to disambiguate `[3, H, W]`."""
    if len(shape) == 2:
        return arrays.Layout(False, None)
    if len(shape) == 3 and shape[0] in (3, 4):
        if previous_layout == arrays.Layout(True, None):
            return previous_layout
        if is_listed and shape[0] == 3 and shape[2] > 4:
            return arrays.Layout(False, 0)
    return arrays.infer_layout(shape)


def _materialize_item(item: Any, index: int) -> Any:
    """Return the contents of `item`, read at once because a generator may close its file."""
    if item is None or (isinstance(item, float) and np.isnan(item)):
        return UserError("The row holds no image.")
    if not is_single_image(item):
        raise UserError(
            f"Item {index} is a {type(item).__name__}. Give paths, PIL images, arrays, bytes "
            "or open files."
        )
    try:
        if isinstance(item, Image.Image):
            return formats.from_image(item)
        if hasattr(item, "seekable") and item.seekable():
            item.seek(0)  # an upload has often been read or written to its end
        return bytes(item.read() if hasattr(item, "read") else item)
    except Exception as error:
        return UserError(f"The file cannot be read: {summarize_error(error)}")


def _iterate_dataset(dataset: Any) -> Iterator[Any]:
    """Yield the entries of a map-style dataset, with an error for each that fails to load."""
    start, iteration_error = 0, None
    if isinstance(dataset, Iterable):  # its iterator may be faster, but ends at the first error
        try:
            for entry in dataset:
                yield entry
                start += 1
            return
        except Exception as error:
            iteration_error = error
    for index in range(start, len(dataset)):
        try:
            yield dataset[index]
        except Exception as error:
            # PyTorch's IterableDataset inherits a `__getitem__` that is not implemented.
            is_unimplemented = isinstance(error, NotImplementedError)
            if is_unimplemented and iteration_error and type(iteration_error) is not type(error):
                raise iteration_error from None
            reason = f"{type(error).__name__}: {summarize_error(error)}"
            yield UserError(f"Item {index} cannot be loaded: {reason}")


def _convert_entry(
    entry: Any, index: int, layout: arrays.Layout | None, is_listed: bool
) -> tuple[Sequence[Any], arrays.Layout | None]:
    """Return the items for one entry of a collection, and the layout of the last array."""
    item = _extract_image(entry, index)
    if is_path(item):
        return [str(item)], layout
    if not hasattr(item, "__array__") or is_single_image(item):
        return [item if isinstance(item, UserError) else _materialize_item(item, index)], layout
    values = np.array(np.asarray(item))  # a generator may reuse its buffer
    layout = _infer_item_layout(values.shape, layout, is_listed or item is not entry)
    return list(arrays.to_channels_last(values if layout.stacked else values[None], layout)), layout


def iterate_images(items: Any) -> Iterator[tuple[str | int, Any]]:
    """Normalize the elements of a collection to the items of an `EncodedBatch`.

    Args:
      items: An iterable or indexable collection of images, paths, pairs or records.

    Yields:
      The id and the item of each image. The id is its path if it has one, and otherwise its index.

    Raises:
      UserError: If an element is not an image, or is ambiguous. In a map-style dataset such an
        element gets an error row, unless all of the first elements are invalid.
    """
    index, layout, failure_count, is_listed = 0, None, 0, isinstance(items, Sized)
    is_dataset = (
        is_listed and hasattr(items, "__getitem__") and not isinstance(items, (list, tuple))
    )
    for entry in _iterate_dataset(items) if is_dataset else items:
        try:
            images, new_layout = _convert_entry(entry, index, layout, is_listed)
            if is_dataset and len(images) != 1 and layout and not layout.stacked:
                raise UserError(f"Item {index} has the shape of {len(images)} images, not of one.")
            layout = new_layout
        except UserError as error:
            failure_count += 1
            if not is_dataset or failure_count == index + 1 == min(
                len(items), _MAX_LEADING_FAILURES
            ):
                raise
            images = [error]
        for image in images:
            if is_dataset and isinstance(image, np.ndarray):
                image = DecodedImage(image)  # its values are then validated on their own
            yield image if isinstance(image, str) else index, image
            index += 1


def batch_images(images: Iterable[tuple[str | int, Any]]) -> Iterator[EncodedBatch]:
    """Batch images, stacking consecutive arrays of one shape and dtype for faster resizing.

    Args:
      images: The output of `iterate_images`.

    Yields:
      The batches, in order.
    """

    def get_array_format(image: tuple[str | int, Any]) -> Any:
        return isinstance(image[1], np.ndarray) and (image[1].shape, image[1].dtype)

    for are_arrays, group in itertools.groupby(images, get_array_format):
        for encoded_batch in files.batch_items(group):
            yield (
                EncodedBatch(encoded_batch.ids, np.stack(encoded_batch.items))
                if are_arrays
                else encoded_batch
            )


def from_iterable(items: Any) -> Source:
    """Build a source for a Python collection.

    Args:
      items: A list, a dataset or an iterator.

    Returns:
      A source that is repeatable if `items` is a list or tuple with no open files.
    """
    is_listed = isinstance(items, (list, tuple))
    is_length_known = is_listed and all(is_path(item) or is_single_image(item) for item in items)
    return Source(
        "a list" if is_listed else "a Python iterable",
        len(items) if is_length_known else None,
        lambda shard: files.select_shard(batch_images(iterate_images(items)), shard),
        repeatable=is_listed and not any(hasattr(item, "read") for item in items),
    )
