"""Build the samples that a detector stores for updates, and merge new images into them."""

import itertools
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from debias_vae.config import Config
from debias_vae.data import datasets, splits
from debias_vae.inference.state import DetectorState
from debias_vae.maths import conformal, trees
from debias_vae.scorers import (
    ScorerStates,
    background,
    bank_images,
    image_quality,
)
from debias_vae.scorers.base import FitInputs, Split, Views
from debias_vae.scorers.samples import Samples, UpdateState

_MIN_TYPICAL_FRACTION = 0.25  # of a full bank, which pinned samples cannot take


class MergedSamples(NamedTuple):
    """A detector's stored samples, followed by those of an update."""

    samples: Samples
    inputs: FitInputs
    thumbnails: tuple[bytes, ...]  # of `inputs.banked`, or none


def build_samples(states: ScorerStates, split: Split, inputs: FitInputs) -> Samples:
    """Describe the calibration images of a split.

    Args:
      states: the fitted scorers.
      split: the images.
      inputs: their embeddings.

    Returns:
      Samples that are not pinned, with scores of 0.
    """
    images, count = split.dataset.images, len(split.calibration)
    views = Views(images.pixels[split.calibration], images.sizes[split.calibration])
    statistics, histograms = image_quality.measure_images(states.image_quality, views)
    edge_lengths = np.zeros(count)
    if states.background is not None:
        edge_lengths = background.measure_edges(states.background.weights, views.pixels)
    return Samples(
        groups=inputs.groups,
        weights=conformal.compute_group_weights(inputs.groups),
        is_pinned=np.zeros(count, bool),
        scores=np.zeros(count),
        grids=inputs.grids,
        global_embeddings=inputs.global_embeddings.astype(np.float16),
        patch_scores=inputs.patch_scores,
        statistics=statistics.astype(np.float32),
        hue_histograms=histograms.astype(np.float32),
        edge_lengths=edge_lengths.astype(np.float32),
    )


def build_update_state(
    config: Config, samples: Samples, inputs: FitInputs, image_count: int
) -> UpdateState:
    """Select the samples that fit into the detector file.

    Args:
      config: gives the seed.
      samples: all samples of a fit.
      inputs: their embeddings, as the fit returned them.
      image_count: the number of images that the detector has been fitted on.

    Returns:
      The memory bank's samples, then pinned ones, then a random subset of the others.
    """
    width, rng = inputs.global_embeddings.shape[1], np.random.default_rng(config.seed)
    capacity = bank_images.compute_capacity(image_count, width, inputs.patches.shape[1:])
    others = rng.permutation(np.setdiff1d(np.arange(len(samples.groups)), inputs.banked))
    order = np.append(inputs.banked, others[np.argsort(~samples.is_pinned[others], kind="stable")])
    kept = order[: max(capacity.sample_count, len(inputs.banked))]
    samples = samples._replace(patch_scores=inputs.patch_scores)
    return UpdateState(
        trees.index_tree(samples, kept),
        inputs.copy_embeddings.astype(np.float16),
        inputs.cells[np.searchsorted(inputs.patch_indices, inputs.banked)],
        inputs.rotated_count,
        inputs.is_few_shot,
    )


def _needs_rotated_copies(config: Config, stored: UpdateState, split: Split) -> bool:
    """Return whether a few photos, old and new, are known or assumed to vary in orientation."""
    if not np.ptp(split.groups) or (stored.rotated_count and np.ptp(stored.samples.groups)):
        return stored.rotated_count > 0
    return bank_images.detect_rotation(config, split)


def _rank_bank_candidates(
    config: Config, samples: Samples, candidates: Int[np.ndarray, " Q"], bank_size: int
) -> Int[np.ndarray, " Q"]:
    """Return `candidates` by priority: pinned ones from the newest, then all groups in turn."""
    pinned = candidates[samples.is_pinned[candidates]][::-1]
    pinned = pinned[: round((1 - _MIN_TYPICAL_FRACTION) * bank_size)]
    others, rng = np.setdiff1d(candidates, pinned), np.random.default_rng(config.seed)
    others = others[splits.interleave_groups(rng, samples.groups[others])]
    return np.append(pinned, others[np.argsort(samples.is_pinned[others], kind="stable")])


def merge_samples(state: DetectorState, split: Split, new: Samples) -> MergedSamples:
    """Choose the memory bank's images among the stored and the new ones.

    Args:
      state: of a detector that can be updated.
      split: the new images, which are all calibration images.
      new: their samples, in groups that the stored samples do not have.

    Returns:
      Everything that a fit needs. Only new images were decoded.
    """
    config, scorer, stored = state.config, state.scorer_states.embedding, state.update_state
    assert scorer is not None and stored is not None and split.features is not None
    samples, old_count = trees.concatenate_trees([stored.samples, new]), len(stored.samples.groups)
    old_bank_count, patches = scorer.thumbnail_indices.max() + 1, np.asarray(scorer.bank.patches)
    candidates = np.append(np.arange(old_bank_count), np.arange(old_count, len(samples.groups)))
    capacity = bank_images.compute_capacity(
        len(state.training_hashes) + len(new.groups),
        new.global_embeddings.shape[1],
        patches.shape[1:],
    )
    original_count = capacity.bank_size - capacity.copy_count
    order = _rank_bank_candidates(config, samples, candidates, original_count)[:original_count]
    banked = np.sort(order)

    old_copy_indices = scorer.thumbnail_indices[old_bank_count:]
    is_rotated = np.arange(len(old_copy_indices))[::-1] < stored.rotated_count
    is_kept = np.isin(old_copy_indices, banked)
    kept_copies, rotated = np.flatnonzero(is_kept & ~is_rotated)[: capacity.copy_count], banked[:0]
    new_order = order[order >= old_count] - old_count
    augmented = np.sort(new_order[: capacity.copy_count - len(kept_copies)])
    images = bank_images.read_bank_images(config, split, np.sort(new_order), augmented)
    is_few_shot = stored.is_few_shot and len(samples.groups) < datasets.MIN_IMAGE_COUNT
    if is_few_shot and _needs_rotated_copies(config, stored, split):
        free_count = capacity.bank_size - len(banked) - len(kept_copies) - len(augmented)
        rotated = np.flatnonzero(is_kept & is_rotated)[:free_count]
        images = bank_images.add_rotated_copies(config, split, images, free_count - len(rotated))
    old_copies = (old_copy_indices, patches[old_bank_count:], stored.copy_embeddings)
    copy_indices, copy_patches, copy_embeddings = trees.concatenate_trees(
        [
            trees.index_tree(old_copies, kept_copies),
            (old_count + images.augmented_indices, *images.augmented_features[:2]),
            trees.index_tree(old_copies, rotated),
        ]
    )
    inputs = FitInputs(
        groups=samples.groups,
        is_typical=samples.weights > 0,
        is_pinned=samples.is_pinned,
        grids=samples.grids,
        global_embeddings=samples.global_embeddings.astype(np.float32),
        patch_scores=samples.patch_scores,
        patch_indices=candidates,
        patches=np.concatenate([patches[:old_bank_count], split.features.patches]),
        cells=np.concatenate([stored.cells, split.features.cells]),
        banked=banked,
        copy_indices=copy_indices,
        copy_patches=copy_patches,
        copy_embeddings=copy_embeddings,
        rotated_count=images.rotated_count + len(rotated),
        is_few_shot=is_few_shot,
    )
    kept = itertools.compress(state.thumbnails, np.isin(np.arange(old_bank_count), banked))
    return MergedSamples(samples, inputs, (*kept, *images.thumbnails) if state.thumbnails else ())
