"""Combine the patch score with the scores of an image's global embedding, within its mode."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from debias_vae.maths import gaussian, modes, tails
from debias_vae.maths.modes import Modes
from debias_vae.maths.shapes import AnyArray
from debias_vae.models import backbone
from debias_vae.scorers import base
from debias_vae.scorers.base import FitInputs

_NAMES = ("patches", "whole", "surface")
# For each score: its weight, and its onset in standard deviations. A small defect moves only the
# first score, so the other two count only where they are high themselves.
_PART_WEIGHTS, _ONSETS = np.array([1.25, 1.9, 0.9]), (-1.5, 1.5, 0.5)
# Every photo of a varied scene has details that no other has, so its subject counts for more. The
# weights change between these total variances of the inliers' class tokens.
_SCENE_WEIGHTS, _SCENE_VARIANCES = np.array([0.6, 2.4, 0.45]), (0.35, 0.55)
MIN_STDS = np.array([1e-3, 0.05, 0.05])  # rounding is smaller
# A few photos underestimate the standard deviations, and so cannot weigh the scores.
_FEW_SHOT_MIN_STDS = np.array([0.015, 0.2, 0.2])
_ONE_SHOT_RIDGE = 0.05  # one photo has no covariance, so its distances are nearly Euclidean


class ImageModels(NamedTuple):
    """The fields of `EmbeddingState` that describe whole images."""

    global_gaussian: gaussian.Gaussian
    texture_gaussian: gaussian.Gaussian | None
    modes: Modes | None
    pinned_embeddings: Float[np.ndarray, "P G"] | None


class FittedImageScores(NamedTuple):
    """The result of `fit_image_scores` for N samples."""

    models: ImageModels
    normalizers: Mapping[str, tails.ScoreNormalizer]
    scores: base.AnomalyScores  # held out, and not normalized
    mode_ids: Int[np.ndarray, " N"]


def _standardize_embeddings(
    state: Modes | None, embeddings: Float[AnyArray, "N D"]
) -> tuple[Int[AnyArray, " N"], Float[AnyArray, "N D"]]:
    """Return each embedding's mode, and its offset from that mode's mean in units of its scale."""
    if state is None:
        return embeddings.__array_namespace__().zeros(embeddings.shape[:1], dtype=int), embeddings
    ids = modes.assign_modes(state.embedding_means, embeddings)
    return ids, (embeddings - state.embedding_means[ids]) / state.embedding_scales[ids, None]


def _standardize_scores(
    state: Modes | None, mode_ids: Int[AnyArray, " N"], scores: Float[AnyArray, "N S"]
) -> base.AnomalyScores:
    """Return the scores by name. With several modes, each is standardized within its mode."""
    if state is not None:
        scores = (scores - state.score_means[mode_ids]) / state.score_stds[mode_ids]
    return dict(zip(_NAMES, scores.T, strict=False))


def _fit_modes(inputs: FitInputs) -> Modes | None:
    """Return the modes' embedding statistics, without those of the scores, if there are several."""
    embeddings = inputs.global_embeddings
    members = [embeddings[x] for x in modes.find_modes(backbone.get_cls_embedding(embeddings))]
    means = np.array([x.mean(0) for x in members])
    scales = [np.sqrt(np.median(((x - x.mean(0)) ** 2).sum(1))) + 1e-3 for x in members]
    return Modes(means, np.array(scales), means[:, :0], means[:, :0]) if len(members) > 1 else None


def _fit_score_moments(
    state: Modes, mode_ids: Int[np.ndarray, " N"], scores: np.ndarray, is_typical: np.ndarray
) -> Modes:
    """Return `state` with its score statistics. A mode of atypical samples uses all of them."""
    moments = []
    for members in (mode_ids == mode for mode in range(len(state.embedding_means))):
        has_typical = np.sum(members & is_typical) >= modes.MIN_MODE_SIZE
        selected = members & is_typical if has_typical else members
        moments.append(modes.compute_score_moments(scores[selected], MIN_STDS))
    means, stds = np.stack(moments, axis=1)
    return state._replace(score_means=means, score_stds=stds)


def _fit_gaussian(
    inputs: FitInputs, state: Modes | None, select: Callable[[np.ndarray], np.ndarray]
) -> tuple[gaussian.Gaussian, Float[np.ndarray, " N"]]:
    """Return the Gaussian of a part of the global embeddings, and its held-out scores."""
    # One photo does not show that a rotated part is normal, so the Gaussian still detects one.
    copy_count = len(inputs.copy_indices) - inputs.rotated_count * inputs.is_one_shot
    originals, groups = inputs.copy_indices[:copy_count], inputs.groups
    mode_ids, embeddings = _standardize_embeddings(state, inputs.global_embeddings)
    copies = _standardize_embeddings(state, inputs.copy_embeddings[:copy_count])[1]
    model, distances = gaussian.fit_gaussian(
        select(embeddings),
        groups,
        select(copies - embeddings[originals]),
        groups[originals],
        mode_ids,
    )
    ridge = np.asarray(_ONE_SHOT_RIDGE, np.float32) if inputs.is_one_shot else model.ridge
    return model._replace(axes=model.axes.astype(np.float16), ridge=ridge), np.log1p(distances)


def _choose_weights(
    embeddings: Float[np.ndarray, "N G"], mode_ids: Int[np.ndarray, " N"]
) -> Float[np.ndarray, " 3"]:
    """Return the scores' weights, by how much the subject varies within a mode."""
    tokens, ids = backbone.get_cls_embedding(embeddings), np.unique(mode_ids)
    squares = sum(tokens[mode_ids == x].var(0).sum() * np.sum(mode_ids == x) for x in ids)
    fraction = np.interp(squares / max(len(tokens) - len(ids), 1), _SCENE_VARIANCES, (0, 1))
    return _PART_WEIGHTS + fraction * (_SCENE_WEIGHTS - _PART_WEIGHTS)


def fit_image_scores(inputs: FitInputs, patch_score: Float[np.ndarray, " N"]) -> FittedImageScores:
    """Fit the modes, the Gaussians and the normalizers.

    Args:
      inputs: the inliers' embeddings.
      patch_score: each sample's, from a search without its group.

    Returns:
      The models, and each sample's scores from a fit without its group.
    """
    is_typical = inputs.is_typical
    mode_state = _fit_modes(inputs)
    mode_ids = _standardize_embeddings(mode_state, inputs.global_embeddings)[0]
    model, global_score = _fit_gaussian(inputs, mode_state, backbone.get_cls_embedding)
    texture_model, texture_score = _fit_gaussian(inputs, mode_state, backbone.get_texture_embedding)
    raw_scores = np.column_stack([patch_score, global_score, texture_score])
    raw_scores *= not inputs.is_one_shot  # the photo matches itself, and nothing is held out
    if mode_state is not None:
        mode_state = _fit_score_moments(mode_state, mode_ids, raw_scores, is_typical)
    scores = _standardize_scores(mode_state, mode_ids, raw_scores)
    min_stds = _FEW_SHOT_MIN_STDS if inputs.is_few_shot else MIN_STDS
    min_stds = min_stds if mode_state is None else np.ones(len(scores))
    score_weights = _choose_weights(inputs.global_embeddings[is_typical], mode_ids[is_typical])
    normalizers = {
        name: tails.fit_softplus_normalizer(scores[name][is_typical], *settings)
        for name, *settings in zip(scores, score_weights, _ONSETS, min_stds, strict=True)
    }
    pinned = inputs.global_embeddings[inputs.is_pinned].astype(np.float16)
    models = ImageModels(model, texture_model, mode_state, pinned if len(pinned) else None)
    return FittedImageScores(models, normalizers, scores, mode_ids)


def _compute_global_score(
    model: gaussian.Gaussian, x: Float[AnyArray, "N D"], pinned: Float[Array, "P D"]
) -> Float[Array, " N"]:
    """Return the log distance from the inliers' mean, or from a false alarm that is nearer."""
    centers = jnp.concatenate([model.mean[None], pinned])
    distances = jax.vmap(lambda mean: gaussian.squared_distance(model._replace(mean=mean), x))
    return jnp.log1p(distances(centers).min(0))


def compute_image_scores(
    models: ImageModels, embeddings: Float[AnyArray, "N G"], patch_score: Float[AnyArray, " N"]
) -> base.AnomalyScores:
    """Score a batch. This is a pure JAX function.

    Args:
      models: in float32.
      embeddings: the images' global embeddings.
      patch_score: each image's.

    Returns:
      The anomaly scores by name, before normalization.
    """
    mode_ids, embeddings = _standardize_embeddings(models.modes, embeddings)
    pinned: Any = embeddings[:0]
    if models.pinned_embeddings is not None:
        pinned = _standardize_embeddings(models.modes, jnp.float32(models.pinned_embeddings))[1]
    if models.texture_gaussian is None:
        global_scores = [_compute_global_score(models.global_gaussian, embeddings, pinned)]
    else:
        selectors = backbone.get_cls_embedding, backbone.get_texture_embedding
        global_scores = [
            _compute_global_score(model, select(embeddings), select(pinned))
            for model, select in zip(
                (models.global_gaussian, models.texture_gaussian), selectors, strict=True
            )
        ]
    return _standardize_scores(models.modes, mode_ids, jnp.stack([patch_score, *global_scores], 1))
