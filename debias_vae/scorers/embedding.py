"""Score full-size images on a frozen backbone's patch embeddings and global embedding."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Float, Int

from debias_vae import progress
from debias_vae.config import Config
from debias_vae.devices import backend, executor
from debias_vae.maths import gaussian, memory_bank, modes, trees
from debias_vae.maths.framing import Framing
from debias_vae.maths.memory_bank import MemoryBank, PatchMatches
from debias_vae.maths.modes import Modes
from debias_vae.models import backbone
from debias_vae.models.pretrained import BackboneWeights
from debias_vae.scorers import bank_images, base, embedding_features, image_scores, patch_scores
from debias_vae.scorers.base import FitInputs, FitResult, ScorerOutput, Split, Views
from debias_vae.scorers.patch_scores import Pooling

REASONS = {
    "patches": "a spot in it is unlike any in the training images",
    "whole": "its subject or overall look is unusual",
    "surface": "its overall surface or texture is unusual",
}
REASON_THRESHOLD = np.inf

# Similar defects match one another. Screening therefore also measures the distance to the image of
# this rank among the bank, which is below the size of a mode.
_SUPPORT_FRACTION, _MAX_SUPPORT_RANK = 0.07, 16
_SUPPORT_WEIGHT = 2.0  # for each standard deviation, as in the default score
_MAP_PIXELS_PER_CELL, _MAX_MAP_SIDE = 4, 512  # a large grid gets fewer pixels, but at least one
_TOP_FRACTION, _MAX_TOP_COUNT = 0.02, 6  # more cells would dilute a small defect on a large grid
_NO_GROUP, _ROTATED_GROUP = -1, -2
# A large reference distance excuses whatever matches that patch, defects included. Those of an
# atypical sample are limited to this quantile of the other images' largest.
_MAX_REFERENCE_QUANTILE = 0.5


class EmbeddingState(struct.PyTreeNode):
    """The backbone, and the inliers' embeddings."""

    backbone: BackboneWeights
    bank: MemoryBank
    reference_distances: Float[np.ndarray, "M T"]  # of each bank patch to the other groups
    # Of the class token or, if there is no `texture_gaussian`, of the whole global embedding. With
    # several modes, the embeddings are standardized first.
    global_gaussian: gaussian.Gaussian
    thumbnail_indices: Int[np.ndarray, " M"]  # an augmented copy has its original's
    colormap_range: Float[np.ndarray, " 2"]
    framing: Framing = struct.field(pytree_node=False)
    pooling: Pooling = struct.field(pytree_node=False)
    texture_gaussian: gaussian.Gaussian | None = None
    modes: Modes | None = None  # only if there are several
    pinned_embeddings: Float[np.ndarray, "P G"] | None = None  # of confirmed false alarms, if any


def _summarize_patches(_: None, __: None, patches: Int[Array, "N T D"]) -> tuple[Array, Array]:
    return jax.vmap(memory_bank.compute_norms_and_mean)(patches)


def _match_held_out(
    bank: MemoryBank, patches: Int[np.ndarray, "N T D"], groups: Int[np.ndarray, " N"], rank: int
) -> PatchMatches:
    """Return each image's matches among the other groups."""
    batch_size = backend.get_backend().get_backbone_batch_size(patches.shape[1])
    run, chunks = executor.BatchExecutor(None, bank, batch_size), []
    with progress.create_progress_bar("Matching patches", "image", len(patches)) as bar:
        for indices in np.array_split(np.arange(len(patches)), -(-len(patches) // 64)):
            chunks.append(
                run(patch_scores.search_bank, patches[indices], groups[indices], rank=rank)
            )
            bar.update(len(indices))
    return trees.concatenate_trees(chunks)


def _fit_patches(
    inputs: FitInputs, tile_count: int
) -> tuple[MemoryBank, Float[np.ndarray, "M T"], PatchMatches]:
    """Return the bank, its reference distances, and the held-out matches of `inputs.patches`."""
    banked, count = np.searchsorted(inputs.patch_indices, inputs.banked), len(inputs.patches)
    rows = np.append(banked, count + np.arange(len(inputs.copy_indices)))
    groups = inputs.groups[np.append(inputs.patch_indices, inputs.copy_indices)].astype(np.int32)
    if inputs.is_one_shot:  # its distances to its rotated copies give the anomaly maps a scale
        groups[len(groups) - inputs.rotated_count :] = _ROTATED_GROUP
    queries = np.concatenate([inputs.patches, inputs.copy_patches])
    patches = queries[rows]
    tiles = patches.reshape(len(patches) * tile_count, -1, patches.shape[2])
    inverse_norms, means = executor.BatchExecutor(None, None, 4)(_summarize_patches, tiles)
    fields: Any = patches, inverse_norms.reshape(patches.shape[:2]), means, groups[rows]
    bank = MemoryBank(*fields)
    rank = int(np.clip(_SUPPORT_FRACTION * len(patches), 1, _MAX_SUPPORT_RANK))
    matches = _match_held_out(bank, queries, groups, rank)
    distances = np.array(matches.distances[rows]) * (not inputs.is_one_shot)
    is_typical = inputs.is_typical[np.append(inputs.banked, inputs.copy_indices)]
    if is_typical.any() and not is_typical.all():
        limit = np.quantile(distances[is_typical].max(1), _MAX_REFERENCE_QUANTILE)
        distances[~is_typical] = distances[~is_typical].clip(max=limit)
    return bank, distances, trees.index_tree(matches, slice(count))


def fit_embeddings(
    weights: BackboneWeights, framing: Framing, pooling: Pooling, inputs: FitInputs
) -> FitResult[EmbeddingState]:
    """Fit the memory bank, the Gaussians and the normalizers, without running the backbone.

    Args:
      weights: the backbone that computed `inputs`.
      framing: what it saw of the frames.
      pooling: that of the patch score and the anomaly maps.
      inputs: the inliers' embeddings.

    Returns:
      The scorer, with each sample's score from a fit without its group, and no thumbnails.
    """
    bank, reference_distances, matches = _fit_patches(inputs, framing.tile_count)
    queried, is_typical = inputs.patch_indices, inputs.is_typical
    batch_size = 16 if framing.tile_count == 1 else 1
    run = executor.BatchExecutor((pooling, framing.cell_count), reference_distances, batch_size)
    patch_score = inputs.patch_scores.copy()
    patch_score[queried], ranked_scores, maps = run(
        patch_scores.score_matches, matches, inputs.cells, inputs.grids[queried]
    )

    fitted = image_scores.fit_image_scores(inputs, patch_score)
    models, normalizers, mode_ids = fitted.models, fitted.normalizers, fitted.mode_ids
    is_mapped = np.isin(queried, inputs.banked) & is_typical[queried]
    state = EmbeddingState(
        weights,
        bank,
        reference_distances,
        models.global_gaussian,
        np.searchsorted(inputs.banked, np.append(inputs.banked, inputs.copy_indices)),
        base.compute_colormap_range(maps[is_mapped] if is_mapped.any() else maps),
        framing,
        pooling,
        models.texture_gaussian,
        models.modes,
        models.pinned_embeddings,
    )
    support = np.array(ranked_scores)
    for members in (mode_ids[queried] == mode for mode in np.unique(mode_ids[queried])):
        median, std = modes.compute_score_moments(support[members, None], image_scores.MIN_STDS[:1])
        support[members] = _SUPPORT_WEIGHT * (median - support[members]) / std
    return FitResult(
        state,
        normalizers,
        base.normalize_scores(normalizers, fitted.scores),
        support_scores=support,
        embeddings=inputs._replace(patch_scores=patch_score),
    )


def choose_pooling(
    weights: BackboneWeights, framing: Framing, sizes: Int[np.ndarray, "N 2"]
) -> Pooling:
    """Choose the pooling of a new detector.

    Args:
      weights: the backbone.
      framing: what it sees of the frames.
      sizes: the inliers' heights and widths.

    Returns:
      A pooling whose anomaly maps have the proportions of the median frame's grid.
    """
    view = embedding_features.get_view(framing, weights)
    rows, columns = view.get_grid(tuple(np.median(sizes, axis=0)))
    scale = int(np.clip(_MAX_MAP_SIDE // math.isqrt(rows * columns), 1, _MAP_PIXELS_PER_CELL))
    top_count = int(np.clip(round(_TOP_FRACTION * framing.patch_count), 1, _MAX_TOP_COUNT))
    return Pooling((scale * rows, scale * columns), top_count)


def _fit_to_bank_images(
    config: Config, candidates: bank_images.BankImages, split: Split
) -> FitResult[EmbeddingState]:
    assert split.backbone is not None
    images = candidates.select(split.calibration)
    pooling = choose_pooling(
        split.backbone, split.framing, split.dataset.images.sizes[split.calibration]
    )
    inputs = bank_images.build_fit_inputs(config, split, images)
    refit = functools.partial(_fit_to_bank_images, config, candidates)
    result = fit_embeddings(split.backbone, split.framing, pooling, inputs)
    return result._replace(thumbnails=images.thumbnails, refit=refit)


def is_enabled(config: Config, split: Split) -> bool:
    """Implement `Scorer.is_enabled`: this scorer serves detectors that have a backbone."""
    return config.backbone != "none"


def fit(config: Config, split: Split) -> FitResult[EmbeddingState]:
    """Implement `Scorer.fit`. Every calibration image is scored with its own group left out."""
    return _fit_to_bank_images(config, bank_images.choose_bank_images(config, split), split)


def prepare(config: Config, state: EmbeddingState) -> EmbeddingState:
    """Implement `Scorer.prepare`: convert the float16 arrays."""
    models = state.global_gaussian, state.texture_gaussian
    model, texture_model = jax.tree.map(lambda leaf: leaf.astype(np.float32), models)
    weights = backbone.cast_weights(state.backbone)
    return state.replace(backbone=weights, global_gaussian=model, texture_gaussian=texture_model)


def apply(config: Config, state: EmbeddingState, views: Views) -> ScorerOutput:
    """Implement `Scorer.apply`."""
    patches, embeddings, cells = backbone.extract_features(
        state.framing, state.backbone, views.frames, views.grids
    )
    groups = jnp.full(patches.shape[:1], _NO_GROUP)
    matches = patch_scores.search_bank(None, state.bank, patches, groups)
    settings = state.pooling, state.framing.cell_count
    patch_score, _, maps = patch_scores.score_matches(
        settings, state.reference_distances, matches, cells, views.grids
    )
    models = image_scores.ImageModels(
        state.global_gaussian, state.texture_gaussian, state.modes, state.pinned_embeddings
    )
    scores = image_scores.compute_image_scores(models, embeddings, patch_score)
    count_matches = functools.partial(jnp.bincount, length=len(state.thumbnail_indices))
    nearest = jax.vmap(count_matches)(state.thumbnail_indices[matches.image_indices]).argmax(1)
    return ScorerOutput(scores, maps, nearest)
