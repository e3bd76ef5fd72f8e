"""Learn more inliers from a detector's stored samples, without its training set."""

import dataclasses

import numpy as np
from jaxtyping import Float

from debias_vae import progress, scorers
from debias_vae.data import datasets, loader
from debias_vae.data.batch import Source
from debias_vae.data.duplicates import matching
from debias_vae.errors import UserError
from debias_vae.fitting import new_images, sampling, screening
from debias_vae.fitting.new_images import Mask, format_images
from debias_vae.inference.calibration import Calibration
from debias_vae.inference.predict import Predictor
from debias_vae.inference.state import DetectorState
from debias_vae.maths import trimming
from debias_vae.scorers import background, embedding, image_quality
from debias_vae.scorers.base import Split
from debias_vae.scorers.samples import Samples


def require_updatable(state: DetectorState) -> None:
    """Check that a detector can learn more inliers.

    Args:
      state: the detector's.

    Raises:
      UserError: if it cannot. The message gives the reason and the remedy.
    """
    remedy = "Train in a new workdir on the old and the new images together"
    if state.scorer_states.embedding is None:
        raise UserError(
            "This detector cannot be updated: it has config.backbone=none, so its networks would "
            f"need the original training set. {remedy}."
        )
    if state.update_state is None:
        raise UserError(
            "This detector cannot be updated: it was trained by an earlier release, which did not "
            f"store its images' embeddings. {remedy}; that detector can be updated."
        )


def _refit_scorers(state: DetectorState, merged: sampling.MergedSamples) -> screening.FitResults:
    """Return the detector's scorers, fitted to the stored and the new samples."""
    states, samples = state.scorer_states, merged.samples
    assert states.embedding is not None
    inputs = merged.inputs._replace(is_typical=samples.weights > 0)
    results: dict = {
        "embedding": embedding.fit_embeddings(
            states.embedding.backbone, states.embedding.framing, states.embedding.pooling, inputs
        ),
        "image_quality": image_quality.update(states.image_quality, samples),
    }
    if states.background is not None:
        results["background"] = background.update(states.background, samples)
    return results


def _find_extreme(samples: Samples, scores: Float[np.ndarray, " N"]) -> Mask:
    """Return the typical samples whose held-out scores lie beyond the tail of the others."""
    is_typical = samples.weights > 0
    level = trimming.compute_trimming_level(max(samples.weights.sum(), 1))
    limit = trimming.find_score_limit(scores[is_typical], samples.weights[is_typical], level)
    return is_typical & (scores <= limit)


def _update_calibration(
    state: DetectorState, samples: Samples, hashes: Float[np.ndarray, "K 33"], excluded: float
) -> Calibration:
    """Return the calibration with the samples' new scores. Other rows cannot be scored again."""
    assert state.update_state is not None
    old, stored = state.calibration, state.update_state.samples
    is_retained = ~np.isin(old.scores, stored.scores[stored.weights > 0])
    # The scores of a one-photo detector have another scale.
    if state.update_state.is_few_shot and not np.ptp(stored.groups):
        old = dataclasses.replace(old, excluded_weight=0.0)
        is_retained[:] = False
    if state.metadata.calibration_source:
        progress.emit_warning(
            f"Your calibration images cannot be scored again, and {is_retained.sum():,} earlier "
            "scores are kept. For exact p-values, run calibrate on those images again."
        )
    if is_retained.all():  # the user's own set replaced the training images
        return old
    is_typical = samples.weights > 0
    scores = np.append(old.scores[is_retained], samples.scores[is_typical])
    weights = np.append(old.weights[is_retained], samples.weights[is_typical])
    order, hashes = np.argsort(scores), np.concatenate([old.hashes, hashes])
    return Calibration(
        scores[order], weights[order], hashes, old.alpha, old.excluded_weight + excluded
    )


def _learn_samples(state: DetectorState, split: Split, new: Samples) -> DetectorState:
    """Return the detector that is fitted and calibrated with the new samples."""
    merged = sampling.merge_samples(state, split, new)
    samples, results = merged.samples, _refit_scorers(state, merged)
    new_rows = slice(-len(new.groups), None)
    is_extreme = _find_extreme(samples, screening.combine_held_out_scores(results))
    is_extreme[: new_rows.start] = False
    is_extreme &= state.config.screen
    excluded_weight = float(samples.weights[is_extreme].sum())
    if is_extreme.any():
        samples = samples._replace(weights=np.where(is_extreme, 0, samples.weights))
        results = _refit_scorers(state, merged._replace(samples=samples))
    if (is_reported := (is_extreme | samples.is_pinned & (samples.weights == 0))[new_rows]).any():
        progress.log_message(
            f"Learned {format_images(split.dataset, is_reported)} as false alarms: similar images "
            "will pass, and they do not set the threshold."
        )
    samples = samples._replace(scores=screening.combine_held_out_scores(results).astype(float))
    hashes = matching.compute_perceptual_hashes(split.dataset.images.pixels)
    known_hashes, inputs = (
        np.concatenate([state.training_hashes, hashes]),
        results["embedding"].embeddings,
    )
    assert inputs is not None
    is_typical = samples.weights[new_rows] > 0
    return dataclasses.replace(
        state,
        scorer_states=scorers.ScorerStates(**{name: x.state for name, x in results.items()}),
        normalizers=results["embedding"].normalizers,
        calibration=_update_calibration(state, samples, hashes[is_typical], excluded_weight),
        metadata=state.metadata._replace(learned_count=state.metadata.learned_count + len(hashes)),
        training_hashes=known_hashes,
        excluded_hashes=state.excluded_hashes[
            ~matching.is_duplicate(state.excluded_hashes, hashes)
        ],
        thumbnails=merged.thumbnails,
        update_state=sampling.build_update_state(state.config, samples, inputs, len(known_hashes)),
    )


def _report_limitations(
    old: DetectorState, new: DetectorState, split: Split, rows: Samples
) -> None:
    """Warn about images outside the learned region, and false alarms that are still flagged."""
    if (scorer := old.scorer_states.background) and any(rows.edge_lengths > scorer.limit):
        progress.emit_warning(
            f"{format_images(split.dataset, rows.edge_lengths > scorer.limit)} have an object "
            "outside the learned region, where objects of that size can now pass. An update keeps "
            "the region: if the part has moved, train in a new workdir."
        )
    if (is_flagged := new_images.find_flagged(Predictor(new), split.dataset, rows.is_pinned)).any():
        progress.emit_warning(
            f"{format_images(split.dataset, is_flagged)} are still flagged after the update. "
            "Train in a new workdir on the old and the new images together."
        )


def update_detector(predictor: Predictor, source: Source) -> DetectorState:
    """Implement `Detector.update`.

    Args:
      predictor: of a detector that `require_updatable` accepts.
      source: inliers.

    Returns:
      The new state, which is `predictor.state` itself if nothing has changed.

    Raises:
      UserError: if no image can be read.
    """
    state = predictor.state
    with loader.spool_source(source) as source:
        dataset = datasets.read_dataset(source, state.config, 1)
        if (count := len(dataset.unreadable.ids)) != state.metadata.update_unreadable_count:
            metadata = state.metadata._replace(update_unreadable_count=count)
            state = dataclasses.replace(state, metadata=metadata)
        dataset, is_flagged = new_images.select_new_images(predictor, dataset)
        if not len(is_flagged):
            return state
        split, samples = new_images.embed_images(state, dataset, is_flagged)
        updated = _learn_samples(state, split, samples)
        _report_limitations(state, updated, split, samples)
    return updated
