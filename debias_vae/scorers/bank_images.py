"""Choose the images of a memory bank, and embed augmented and rotated copies of them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from debias_vae.config import Config
from debias_vae.data import augmentation, datasets, display, splits
from debias_vae.data.batch import EncodedBatch
from debias_vae.data.decoding import decode_batch
from debias_vae.data.views import DisplayView
from debias_vae.maths import trees
from debias_vae.maths.regions import crop_to_region
from debias_vae.models.backbone import BackboneFeatures
from debias_vae.scorers import embedding_features, few_shot
from debias_vae.scorers.base import FitInputs, Split

_BYTE_BUDGET = 52.19e6  # what the default backbone and VAE leave of 100 MB, thumbnails included
_MIN_BANK_SIZE, _MAX_BANK_SIZE = 8, 1024
_AUGMENTED_IMAGE_COUNT = 56
_THUMBNAIL_BYTES = 8000
_SAMPLE_BYTES = 160  # of a stored sample, besides its global embedding
_THUMBNAIL_SIZE = 224, 224


class BankImages(NamedTuple):
    """The images of a memory bank, by their ascending indices in the dataset."""

    indices: Int[np.ndarray, " B"]
    thumbnails: tuple[bytes, ...]  # a JPEG of each
    augmented_indices: Int[np.ndarray, " A"]  # those that also have an augmented copy in the bank
    augmented_features: BackboneFeatures
    rotated_count: int = 0  # the last copies are rotated, and their indices repeat in any order

    def select(self, kept: Int[np.ndarray, " M"]) -> BankImages:
        """Return those whose dataset indices are among `kept`.

        Args:
          kept: dataset indices.

        Returns:
          The images, with their thumbnails and copies.
        """
        is_kept, is_copy_kept = np.isin(self.indices, kept), np.isin(self.augmented_indices, kept)
        return BankImages(
            self.indices[is_kept],
            tuple(itertools.compress(self.thumbnails, is_kept)),
            self.augmented_indices[is_copy_kept],
            trees.index_tree(self.augmented_features, is_copy_kept),
            int(is_copy_kept[len(is_copy_kept) - self.rotated_count :].sum()),
        )


class Capacity(NamedTuple):
    """The number of images that a detector file can hold."""

    bank_size: int  # copies included
    copy_count: int
    sample_count: int  # for updates; they take the bytes of the thumbnails, which lie elsewhere


def compute_capacity(count: int, width: int, patch_shape: tuple[int, ...]) -> Capacity:
    """Divide the byte budget that the Gaussians leave.

    Args:
      count: the number of images that the score is fitted on.
      width: the length of a global embedding.
      patch_shape: the number of patches in an image, and the length of their embeddings.

    Returns:
      The limits.
    """
    patch_count, depth = patch_shape
    budget = _BYTE_BUDGET - 4 * depth * min(count + _AUGMENTED_IMAGE_COUNT, depth) - 200 * count
    image_bytes = patch_count * (depth + 12) + 4 * depth
    size = int(np.clip(budget // (image_bytes + _THUMBNAIL_BYTES), _MIN_BANK_SIZE, _MAX_BANK_SIZE))
    copy_count = min(_AUGMENTED_IMAGE_COUNT, size // 4)
    row_count = int((budget - size * image_bytes) // (2 * width + _SAMPLE_BYTES))
    return Capacity(size, copy_count, max(row_count, size) - copy_count)


def choose_bank_images(config: Config, split: Split) -> BankImages:
    """Sample the memory bank's images.

    Args:
      config: with `backbone_size` resolved.
      split: with a backbone.

    Returns:
      As many images as fit, from as many groups as possible.
    """
    assert split.features is not None
    (count, width), groups = split.features.global_embedding.shape, split.groups[split.calibration]
    capacity = compute_capacity(count, width, split.features.patches.shape[1:])
    order = split.calibration[splits.interleave_groups(np.random.default_rng(config.seed), groups)]
    augmented = np.sort(order[: capacity.copy_count])
    banked = np.sort(order[: capacity.bank_size - len(augmented)])
    images = read_bank_images(config, split, banked, augmented)
    if split.is_few_shot and (not np.ptp(groups) or detect_rotation(config, split)):
        return add_rotated_copies(
            config, split, images, capacity.bank_size - len(banked) - len(augmented)
        )
    return images


def _read_photos(
    config: Config, split: Split, indices: Int[np.ndarray, " B"], progress_label: str
) -> Iterator[Float[np.ndarray, "H W C"]]:
    """Yield whole frames, with twice the backbone's resolution in the region."""
    left, top, right, bottom = split.framing.region
    assert split.backbone is not None
    cell_count = split.framing.cell_count / ((right - left) * (bottom - top))
    side = round(2 * split.backbone.patch_size * math.sqrt(cell_count))
    options = datasets.build_decode_options(config, DisplayView(side))
    for batch in split.dataset.read_batches(options, indices, progress_label):
        yield from batch.pixels


def _embed_copies(
    config: Config, split: Split, copies: Iterator[Float[np.ndarray, "H W C"]]
) -> BackboneFeatures:
    """Return the features of modified frames, of which there may be none."""
    assert split.backbone is not None and split.features is not None
    view = embedding_features.get_view(split.framing, split.backbone)
    options = datasets.build_decode_options(config, view)._replace(intensity_range=())
    batches = (decode_batch(EncodedBatch([0], copy[None]), options) for copy in copies)
    features = embedding_features.embed_batches(split.framing, split.backbone, batches)
    return trees.concatenate_trees([trees.index_tree(split.features, slice(0)), *features])


def detect_rotation(config: Config, split: Split) -> bool:
    """Apply `few_shot.detect_rotation` to the calibration images.

    Args:
      config: with `backbone_size` resolved.
      split: of a few photos in several groups.

    Returns:
      Whether they come in several orientations.
    """
    photos = _read_photos(config, split, split.calibration, "Comparing orientations")
    cropped = [crop_to_region(photo, split.framing.region) for photo in photos]
    return few_shot.detect_rotation(cropped, split.groups[split.calibration])


def add_rotated_copies(
    config: Config, split: Split, images: BankImages, max_count: int
) -> BankImages:
    """Add rotated copies of each of a few bank images.

    Args:
      config: with `backbone_size` resolved.
      split: with a backbone.
      images: without rotated copies.
      max_count: the number of free rows in the bank.

    Returns:
      The images, with as many angles of each as fit.
    """
    angles = few_shot.ROTATION_ANGLES[: max(max_count, 0) // max(len(images.indices), 1)]
    photos = _read_photos(config, split, images.indices, "Rotating the photos")
    copies = (augmentation.rotate_image(x, a, split.framing.region) for x in photos for a in angles)
    features = _embed_copies(config, split, copies)
    return images._replace(
        augmented_indices=np.append(images.augmented_indices, images.indices.repeat(len(angles))),
        augmented_features=trees.concatenate_trees([images.augmented_features, features]),
        rotated_count=len(features.patches),
    )


def read_bank_images(
    config: Config, split: Split, banked: Int[np.ndarray, " B"], augmented: Int[np.ndarray, " A"]
) -> BankImages:
    """Decode the memory bank's images again, for thumbnails and augmented copies.

    Args:
      config: with `backbone_size` resolved.
      split: with a backbone.
      banked: ascending indices into its dataset.
      augmented: those of `banked` that get a copy.

    Returns:
      The images.
    """
    rng, thumbnails = np.random.default_rng(config.seed), []

    def generate_copies() -> Iterator[Float[np.ndarray, "H W C"]]:
        photos = _read_photos(config, split, banked, "Filling the memory bank")
        for index, photo in zip(banked, photos, strict=True):
            thumbnail = display.to_image(display.rescale_for_display(photo))
            thumbnail.thumbnail(_THUMBNAIL_SIZE)
            thumbnails.append(display.encode_jpeg(thumbnail, _THUMBNAIL_BYTES))
            if index in augmented:
                yield augmentation.augment_image(rng, photo)

    features = _embed_copies(config, split, generate_copies())
    return BankImages(banked, tuple(thumbnails), augmented, features)


def build_fit_inputs(config: Config, split: Split, images: BankImages) -> FitInputs:
    """Arrange the embeddings of a split, with one sample for each calibration image.

    Args:
      config: with `backbone_size` resolved.
      split: with a backbone.
      images: those of the calibration images that enter the memory bank.

    Returns:
      The inputs, in which every sample is typical and has patches.
    """
    assert split.backbone is not None and split.features is not None
    view, count = (
        embedding_features.get_view(split.framing, split.backbone),
        len(split.calibration),
    )
    sizes = split.dataset.images.sizes[split.calibration].tolist()
    return FitInputs(
        groups=split.groups[split.calibration],
        is_typical=np.ones(count, bool),
        is_pinned=np.zeros(count, bool),
        grids=np.array([view.get_grid(size) for size in sizes], np.int32),
        global_embeddings=split.features.global_embedding,
        patch_scores=np.zeros(count, np.float32),
        patch_indices=np.arange(count),
        patches=split.features.patches,
        cells=split.features.cells,
        banked=np.searchsorted(split.calibration, images.indices),
        copy_indices=np.searchsorted(split.calibration, images.augmented_indices),
        copy_patches=images.augmented_features.patches,
        copy_embeddings=images.augmented_features.global_embedding,
        rotated_count=images.rotated_count,
        is_few_shot=split.is_few_shot,
    )
