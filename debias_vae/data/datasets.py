"""A dataset: images held in memory at the model's size, and read again for larger views."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Int

from debias_vae import distributed, progress, storage
from debias_vae.config import Config
from debias_vae.data import loader, pixels
from debias_vae.data.batch import Batch, Source, concatenate_batches
from debias_vae.data.views import DecodeOptions, SquareView, View
from debias_vae.errors import UserError

MIN_IMAGE_COUNT = 16
MIN_PHOTO_SIDE = 96  # pixels; a photo has far more detail than the square view keeps
_MIN_COLOR_FRACTION = 0.05  # up to this, color images are outliers in a gray dataset
_MAX_LOGGED_ERRORS = 10
_BATCH_SIZE = 1024


def compute_fingerprint(images: np.ndarray) -> str:
    """Hash an array of images.

    Args:
      images: The resized images.

    Returns:
      The first 16 hexadecimal digits of the SHA-256 of their bytes.
    """
    return hashlib.sha256(np.ascontiguousarray(images).data).hexdigest()[:16]


def build_decode_options(config: Config, *views: View) -> DecodeOptions:
    """Build the options with which a detector decodes images.

    Args:
      config: The detector's config.
      *views: The views to decode. Duplicates are dropped.

    Returns:
      The decoding options.
    """
    return DecodeOptions(
        tuple(dict.fromkeys(views)),
        config.intensity_range,
        config.colour_profiles,
        config.get_explicit_region(),
    )


class Dataset(NamedTuple):
    """The decoded images of a source, with the unreadable ones kept separately."""

    source: Source
    images: Batch
    source_indices: Int[np.ndarray, " N"]  # of `images` in the source
    unreadable: Batch

    def take(self, indices: np.ndarray) -> Dataset:
        """Select readable images.

        Args:
          indices: A mask, or increasing indices into `images`.

        Returns:
          A dataset of the selected images, with the same source.
        """
        if indices.dtype == bool and indices.all():
            return self
        return self._replace(
            images=self.images.take(indices), source_indices=self.source_indices[indices]
        )

    def scatter_to_source_order(self, readable: np.ndarray, unreadable: Any) -> np.ndarray:
        """Merge values of the readable and unreadable images into one column.

        Args:
          readable: One value for each of `images`.
          unreadable: One value for each unreadable image, or a scalar for all of them.

        Returns:
          The column, in the order of the source.
        """
        column = np.empty(len(self.source_indices) + len(self.unreadable.ids), readable.dtype)
        column[self.source_indices] = readable
        column[np.delete(np.arange(len(column)), self.source_indices)] = unreadable
        return column

    def get_channel_count(self, config: Config) -> int:
        """Return `config.channels` if it is set, else 3 for color images and 1 for gray.

        Args:
          config: The run's config.

        Returns:
          The channel count of a model of these images.
        """
        return config.channels or 1 + 2 * int(
            pixels.is_color(self.images.pixels).mean() > _MIN_COLOR_FRACTION
        )

    def read_batches(
        self, decode_options: DecodeOptions, indices: Int[np.ndarray, " M"], progress_label: str
    ) -> Iterator[Batch]:
        """Decode selected images in other views, with a progress bar.

        Args:
          decode_options: The views to decode.
          indices: Increasing indices into `images`.
          progress_label: The label of the progress bar.

        Yields:
          The decoded batches, in order.

        Raises:
          UserError: If an image that was readable can no longer be decoded.
        """
        if set(decode_options.views) <= self.images.views.keys():
            parts = np.split(indices, range(_BATCH_SIZE, len(indices), _BATCH_SIZE))
            batches: Iterator[Batch] = map(self.images.take, parts)
        else:
            batches = loader.read_indices(self.source, decode_options, self.source_indices[indices])
        with progress.create_progress_bar(progress_label, "image", len(indices)) as bar:
            for batch in batches:
                if not batch.readable.all():
                    name, error = (c[~batch.readable][0] for c in (batch.ids, batch.errors))
                    raise UserError(f"{storage.escape_path(name)} changed during the run: {error}")
                yield batch
                bar.update(len(batch.ids))


def require_image_count(name: str, count: int | None, min_count: int, qualifier: str = "") -> None:
    """Validate the size of a dataset.

    Args:
      name: The name of the source.
      count: The number of images, or None if it is unknown.
      min_count: The minimum number.
      qualifier: An adjective for the images in the message, with a trailing space.

    Raises:
      UserError: If `count` is below `min_count`.
    """
    if count is not None and count < min_count:
        raise UserError(f"{name} has {count} {qualifier}images; give at least {min_count}.")


def build_unreadable_error(name: str, reason: str) -> UserError:
    """Build the error for a source in which no image can be decoded.

    Args:
      name: The name of the source.
      reason: The error of its first image.

    Returns:
      The error to raise.
    """
    return UserError(f"No image in {storage.escape_path(name)} can be read: {reason}")


def _gather_batches(local_batches: Sequence[Batch], view: View) -> Batch | None:
    """Return the batches of all hosts, concatenated in the order of the source."""
    if jax.process_count() == 1:
        return concatenate_batches(local_batches) if local_batches else None
    metadata = [
        (b.ids.tolist(), b.pixels.shape, b.sizes.tolist(), b.errors.tolist()) for b in local_batches
    ]
    all_metadata = distributed.all_gather_bytes(json.dumps(metadata).encode())
    all_pixels = distributed.all_gather_bytes(
        b"".join(batch.pixels.tobytes() for batch in local_batches)
    )
    batches = {}
    for host, (text, data) in enumerate(zip(all_metadata, all_pixels, strict=True)):
        offset = 0
        for batch_index, (ids, shape, sizes, errors) in enumerate(json.loads(text)):
            pixels = np.ndarray(shape, np.float32, data, offset)
            offset += pixels.nbytes
            columns = np.array(ids, object), np.array(sizes), np.array(errors, object)
            batches[batch_index, host] = Batch(*columns, {view: pixels})
    return concatenate_batches([batches[key] for key in sorted(batches)]) if batches else None


def read_dataset(source: Source, config: Config, min_image_count: int = MIN_IMAGE_COUNT) -> Dataset:
    """Decode a source at `config.image_size`. Each host decodes a shard and receives the rest.

    Args:
      source: The images.
      config: The detector's config.
      min_image_count: The minimum number of readable images.

    Returns:
      The dataset, which is the same on every host.

    Raises:
      UserError: If there are fewer than `min_image_count` readable images.
    """
    local_batches, view = [], SquareView(config.image_size)
    with progress.create_progress_bar("Reading", "image", source.length) as bar:
        for batch in loader.read_batches(
            source, build_decode_options(config, view), distributed.get_host_shard()
        ):
            local_batches.append(batch)
            bar.update(len(batch.ids))
    gathered = _gather_batches(local_batches, view)
    if gathered is None:
        raise UserError(f"There are no images in {source.name}.")
    del local_batches
    unreadable = gathered.take(~gathered.readable)
    if not gathered.readable.any():
        raise build_unreadable_error(source.name, unreadable.errors[0])
    images = gathered.take(gathered.readable) if len(unreadable.ids) else gathered
    for name, error in zip(unreadable.ids[:_MAX_LOGGED_ERRORS], unreadable.errors, strict=False):
        progress.log_message(f"Skipping {storage.escape_path(name)}: {error}")
    if len(unreadable.ids) > _MAX_LOGGED_ERRORS:
        progress.log_message(
            f"Skipping {len(unreadable.ids) - _MAX_LOGGED_ERRORS:,} more unreadable images."
        )
    require_image_count(
        source.name, len(images.ids), min_image_count, "readable " * bool(len(unreadable.ids))
    )
    return Dataset(source, images, np.flatnonzero(gathered.readable), unreadable)
