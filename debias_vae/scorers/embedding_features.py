"""Run the backbone over training images."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

import numpy as np
from jaxtyping import Int

from debias_vae.config import Config
from debias_vae.data import datasets
from debias_vae.data.batch import Batch, rebatch
from debias_vae.data.views import PatchView
from debias_vae.devices import backend, executor
from debias_vae.maths import trees
from debias_vae.maths.framing import Framing
from debias_vae.models import backbone
from debias_vae.models.backbone import BackboneFeatures
from debias_vae.models.pretrained import BackboneWeights
from debias_vae.scorers.base import Views, build_views

_JITTER, _SIZE_TOLERANCE = 0.015, 0.03  # fractions of a side
_MAX_8_BIT_GAIN = 2


def get_view(framing: Framing, weights: BackboneWeights) -> PatchView:
    """Return the view that the backbone takes.

    Args:
      framing: the detector's.
      weights: give the patch size.

    Returns:
      A view with 8 bits, unless a large or variable gain needs finer levels.
    """
    is_8_bit = 0 < framing.gain <= _MAX_8_BIT_GAIN
    side, grid = weights.patch_size, framing.tiled_grid
    return PatchView(framing.cell_count, side, 0.0, framing.region, grid, is_8_bit)


def has_fixed_size(sizes: Int[np.ndarray, "N 2"]) -> bool:
    """Detect a fixed camera.

    Args:
      sizes: each frame's height and width.

    Returns:
      Whether most frames have about the same size.
    """
    deviations = np.abs(np.log(sizes / np.median(sizes, axis=0)[None])).max(1)
    return bool(np.median(deviations) < _SIZE_TOLERANCE)


def _embed_views(framing: Framing, weights: BackboneWeights, views: Views) -> BackboneFeatures:
    return backbone.extract_features(framing, weights, views.frames, views.grids)


def build_extractor(
    framing: Framing, weights: BackboneWeights
) -> Callable[[Batch], BackboneFeatures]:
    """Put the backbone on the local devices.

    Args:
      framing: selects the patches.
      weights: as stored.

    Returns:
      A function from a batch with a `PatchView` to its features.
    """
    batch_size = backend.get_backend().get_backbone_batch_size(framing.patch_count)
    run = executor.BatchExecutor(framing, backbone.cast_weights(weights), batch_size)
    return lambda batch: run(_embed_views, build_views(batch)._replace(pixels=None))


def embed_batches(
    framing: Framing, weights: BackboneWeights, batches: Iterable[Batch]
) -> Iterator[BackboneFeatures]:
    """Embed decoded images, in device calls of the backend's batch size.

    Args:
      framing: selects the patches.
      weights: as stored.
      batches: with the framing's view.

    Returns:
      The features of each call, in order.
    """
    size = backend.get_backend().get_backbone_batch_size(framing.patch_count)
    return executor.map_concurrently(build_extractor(framing, weights), rebatch(batches, size))


def extract_training_features(
    config: Config,
    weights: BackboneWeights,
    dataset: datasets.Dataset,
    indices: Int[np.ndarray, " M"],
    framing: Framing,
    allow_jitter: bool = True,
) -> BackboneFeatures:
    """Embed training images.

    Frames of one size are jittered, or the score would learn where the patch borders fall.

    Args:
      config: with `backbone_size` resolved.
      weights: the backbone.
      dataset: the images, which are decoded again.
      indices: ascending indices into `dataset`.
      framing: selects the patches.
      allow_jitter: false to embed the frames exactly as they are scored.

    Returns:
      The features of those images.
    """
    jitter = _JITTER if allow_jitter and has_fixed_size(dataset.images.sizes) else 0.0
    view = get_view(framing, weights)._replace(jitter=jitter)
    batches = dataset.read_batches(
        datasets.build_decode_options(config, view), indices, "Running the backbone"
    )
    return trees.concatenate_trees(embed_batches(framing, weights, batches))
