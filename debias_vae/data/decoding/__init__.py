"""Decode batches of files or arrays to pixels. An unreadable file gets a row with its error."""

import io
import itertools
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import IO, Any

import numpy as np

from debias_vae import storage
from debias_vae.data import pixel_encoding, resizing
from debias_vae.data.batch import Batch, EncodedBatch, concatenate_batches
from debias_vae.data.decoding import formats, profiles
from debias_vae.data.decoding.decoded_image import (
    DecodedImage,
    apply_exif_orientation,
    get_upright_size,
)
from debias_vae.data.views import DecodeOptions, DisplayView, PatchView, Size, SquareView, View
from debias_vae.errors import UserError, summarize_error
from debias_vae.maths import regions

_MAX_STACKED_PIXELS = 128 * 128  # images up to this area are resized in stacks, which is faster
_PLACEHOLDER = DecodedImage(np.zeros((1, 1, 1), np.uint8))


def open_item(image_id: str | int, item: str | bytes | Future[IO[bytes]]) -> IO[bytes]:
    """Open an item of an `EncodedBatch` as a seekable file.

    Args:
      image_id: The item's id. A file in memory gets it as its name, which OME-XML may refer to.
      item: A path, an encoded image, or a download.

    Returns:
      The open file.

    Raises:
      UserError: If the file does not exist.
    """
    try:
        if isinstance(item, Future):
            file = item.result()
        else:
            file = io.BytesIO(item) if isinstance(item, bytes) else storage.open_buffered(item)
    except FileNotFoundError:
        is_undecodable = isinstance(item, str) and storage.escape_path(item) != item
        remedy = " Its name is not UTF-8: if it came from a list, save that as UTF-8."
        raise UserError(f"The file does not exist.{remedy if is_undecodable else ''}") from None
    if isinstance(file, io.BytesIO):
        file.name = str(image_id)
    return file


def _decode_item(image_id: str | int, item: Any, views: Sequence[View]) -> Iterable[DecodedImage]:
    """Return the decoded image for each view. They differ only for a downscaled JPEG."""
    if isinstance(item, Exception):
        raise item
    if isinstance(item, DecodedImage):
        return [item] * len(views)
    with open_item(image_id, item) as file:
        first = formats.read_image(file, views[0])
        return [first, *(formats.read_image(file, v) if first.extent else first for v in views[1:])]


def _is_8_bit(view: View) -> bool:
    return isinstance(view, PatchView) and view.is_8_bit


def _prepare_image(
    decoded: DecodedImage, view: View, decode_options: DecodeOptions
) -> tuple[Size, DecodedImage]:
    """Return the upright size, and the image: validated, upright, and resized if it is large."""
    size, intensity_range = get_upright_size(decoded), decode_options.intensity_range
    pixel_encoding.check_values(decoded.values, decoded.encoding, intensity_range)
    region = decode_options.get_region(view)
    # Rounding to 8 bits depends on the order of the axes, so such a view is turned upright first.
    if region != regions.FULL_FRAME or (_is_8_bit(view) and not decoded.extent):
        upright = apply_exif_orientation(decoded.values, decoded.orientation)
        cropped = regions.crop_to_region(upright, region)
        decoded = decoded._replace(values=cropped, orientation=1, extent=None)
    values = profiles.to_srgb(decoded, decode_options.colour_profiles and not intensity_range)
    if size[0] * size[1] <= _MAX_STACKED_PIXELS and not intensity_range and not decoded.extent:
        return size, DecodedImage(
            apply_exif_orientation(values, decoded.orientation), decoded.encoding
        )
    height, width = view.get_resized_shape(size)
    stored_shape = (width, height) if decoded.orientation > 4 else (height, width)
    resized = resizing.resize_images(
        values[None],
        stored_shape,
        decoded.extent,
        decoded.encoding,
        intensity_range,
        view.resampling,
        _is_8_bit(view),
    )[0]
    return size, DecodedImage(apply_exif_orientation(resized, decoded.orientation))


def _resize_to_view(
    values: np.ndarray,
    view: View,
    size: Size,
    encoding: pixel_encoding.PixelEncoding,
    intensity_range: tuple[float, ...],
) -> np.ndarray:
    shape, is_8_bit = view.get_resized_shape(size), _is_8_bit(view)
    return resizing.resize_images(
        values, shape, None, encoding, intensity_range, view.resampling, is_8_bit
    )


def _build_batch(ids: Iterable[str | int], size: Size, views: dict[View, np.ndarray]) -> Batch:
    count = len(next(iter(views.values())))
    sizes = np.tile(np.array(size, np.int32), (count, 1))
    packed = {view: view.pack(resized) for view, resized in views.items()}
    return Batch(np.fromiter(ids, object, count), sizes, np.full(count, "", object), packed)


def _decode_items(
    ids: Sequence[str | int], items: Sequence[Any], decode_options: DecodeOptions
) -> Batch:
    images, errors, (left, top, right, bottom) = [], [], decode_options.region
    zoom = 1 / min(right - left, bottom - top)  # a JPEG must be decoded large enough for the region
    draft_views = [
        SquareView(round(zoom * view.side)) if isinstance(view, SquareView) else view
        for view in decode_options.views
    ]
    for image_id, item in zip(ids, items, strict=True):
        try:
            decoded_views = zip(
                _decode_item(image_id, item, draft_views),
                decode_options.views,
                strict=True,
            )
            images.append(
                [_prepare_image(decoded, view, decode_options) for decoded, view in decoded_views]
            )
            errors.append("")
        except Exception as error:  # decoders raise all kinds on damaged files
            images.append([((1, 1), _PLACEHOLDER)] * len(decode_options.views))
            is_user_error = isinstance(error, UserError)
            reason = (
                str(error)
                if is_user_error
                else f"The file cannot be read: {summarize_error(error)}"
            )
            errors.append(storage.escape_path(reason))
    parts, names = [], iter(ids)
    for _, same_format in itertools.groupby(
        images,
        lambda image: [(size, p.values.shape, p.values.dtype, p.encoding) for size, p in image],
    ):
        views = {}
        for view, group in zip(decode_options.views, zip(*same_format, strict=True), strict=True):
            size, first = group[0]
            values = np.stack([decoded.values for _, decoded in group])
            views[view] = _resize_to_view(values, view, size, first.encoding, ())
        parts.append(_build_batch(names, size, views))
    return concatenate_batches(parts)._replace(errors=np.array(errors, object))


def decode_batch(encoded_batch: EncodedBatch, decode_options: DecodeOptions) -> Batch:
    """Decode and resize a batch.

    Args:
      encoded_batch: The images.
      decode_options: The views to decode.

    Returns:
      A batch with one row for each item.

    Raises:
      UserError: If the items are an array whose values are out of range.
    """
    if isinstance(values := encoded_batch.items, np.ndarray):
        size, intensity_range = (values.shape[1], values.shape[2]), decode_options.intensity_range
        pixel_encoding.check_values(values, pixel_encoding.DEFAULT_ENCODING, intensity_range)
        views = {
            view: _resize_to_view(
                regions.crop_to_region(values, decode_options.get_region(view)),
                view,
                size,
                pixel_encoding.DEFAULT_ENCODING,
                intensity_range,
            )
            for view in decode_options.views
        }
        return _build_batch(encoded_batch.ids, size, views)
    with ThreadPoolExecutor(len(encoded_batch.items)) as downloads:  # overlaps a bucket's latencies
        items = [
            downloads.submit(storage.open_buffered, item)
            if isinstance(item, str) and storage.is_remote(item)
            else item
            for item in encoded_batch.items
        ]
        return _decode_items(encoded_batch.ids, items, decode_options)


def read_stored_values(encoded_batch: EncodedBatch) -> Iterator[tuple[np.ndarray, int]]:
    """Decode readable images without scaling their intensities.

    Args:
      encoded_batch: The images.

    Yields:
      Each image's values `[H, W, C]` without any alpha channel, and the value of white.
    """
    for image_id, item in zip(encoded_batch.ids, encoded_batch.items, strict=True):
        item = DecodedImage(item) if isinstance(item, np.ndarray) else item
        (decoded,) = _decode_item(image_id, item, [DisplayView(1024)])
        values = decoded.values[..., : 3 if decoded.values.shape[2] > 2 else 1]
        yield values, pixel_encoding.get_white_level(values, decoded.encoding)
