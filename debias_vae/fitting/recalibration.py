"""Replace or extend a detector's calibration, with inliers that it was not fitted on."""

import dataclasses

import numpy as np
from jaxtyping import Bool, Float, Int

from debias_vae import progress, storage
from debias_vae.data import datasets, loader
from debias_vae.data.batch import Source
from debias_vae.data.duplicates import matching
from debias_vae.devices import executor
from debias_vae.errors import UserError
from debias_vae.inference.calibration import Calibration, build_calibration
from debias_vae.inference.options import validate_rates
from debias_vae.inference.predict import Predictor, get_decode_options
from debias_vae.inference.state import DetectorState
from debias_vae.maths import conformal, trimming

MAX_FLAGGED_FRACTION = 0.3
_MAX_NAMED_COUNT = 10


def drop_known_images(
    dataset: datasets.Dataset, known_hashes: Float[np.ndarray, "M 33"]
) -> datasets.Dataset:
    """Exclude duplicates of images that a detector knows, with a warning.

    Args:
      dataset: the candidates.
      known_hashes: the perceptual hashes of the known images.

    Returns:
      The other images.

    Raises:
      UserError: if none remain.
    """
    hashes, name = (
        matching.compute_perceptual_hashes(dataset.images.pixels),
        storage.escape_path(dataset.source.name),
    )
    is_known = matching.is_duplicate(hashes, known_hashes)
    if is_known.all():
        raise UserError(
            f"The detector was trained or calibrated on all {len(hashes):,} images of {name}. "
            "Give inliers that it has not seen."
        )
    if is_known.any():
        progress.emit_warning(
            f"Leaving out {is_known.sum():,} of the {len(hashes):,} images of {name}, which the "
            "detector was trained or calibrated on."
        )
    return dataset.take(~is_known)


def _find_suspected(
    old: Calibration, scores: Float[np.ndarray, " N"], groups: Int[np.ndarray, " N"], add: bool
) -> Bool[np.ndarray, " N"]:
    """Return which new calibration images must not set the threshold."""
    weights = conformal.compute_group_weights(groups)
    if not add:  # the user vouches for a set of their own
        return scores <= trimming.find_score_limit(scores, weights, trimming.STRICT_LEVEL)
    # A random sample of inliers is not mostly flagged, so such images were picked for their flags.
    is_flagged = old.compute_p_values(scores) <= old.default_alpha
    if np.average(is_flagged, weights=weights) >= MAX_FLAGGED_FRACTION:
        return is_flagged
    level = trimming.compute_trimming_level(old.group_count + weights.sum())
    pooled = np.append(old.scores, scores), np.append(old.weights, weights)
    return scores <= trimming.find_score_limit(*pooled, level)


def _report_suspected(dataset: datasets.Dataset, is_suspected: Bool[np.ndarray, " N"]) -> None:
    """Warn about the images that are left out, or raise if they are all."""
    names = ", ".join(map(storage.escape_path, dataset.images.ids[is_suspected][:_MAX_NAMED_COUNT]))
    message = (
        f"{is_suspected.sum():,} of the {len(is_suspected):,} images of "
        f"{storage.escape_path(dataset.source.name)} score far lower than inliers do ({names}), "
        "and as calibration images they would let defects pass. If they are false alarms, learn "
        "them with `debias-vae update`. If the camera has changed, calibrate without --add."
    )
    if is_suspected.all():
        raise UserError(f"The calibration is unchanged: {message}")
    progress.emit_warning(f"Leaving out some images: {message}")


def score_dataset(
    predictor: Predictor, dataset: datasets.Dataset, progress_label: str
) -> Float[np.ndarray, " N"]:
    """Compute default scores.

    Args:
      predictor: the detector's.
      dataset: at least one image.
      progress_label: the label of the progress bar.

    Returns:
      The score of each image.
    """
    options, indices = get_decode_options(predictor.state), np.arange(len(dataset.images.ids))
    batches = dataset.read_batches(options, indices, progress_label)
    return np.concatenate([x.score for x in executor.map_concurrently(predictor, batches)])


def fit_calibration(
    predictor: Predictor, dataset: datasets.Dataset, add: bool = False
) -> DetectorState:
    """Calibrate a detector on held-out inliers.

    Args:
      predictor: the detector's.
      dataset: inliers that it was not fitted on.
      add: whether to extend the calibration in place of replacing it.

    Returns:
      The state with the new calibration, and the same default alpha.

    Raises:
      UserError: if screening excludes every image.
    """
    from debias_vae.data.duplicates import grouping  # imports SciPy, which scoring does not need

    state, images = predictor.state, dataset.images.pixels
    scores = score_dataset(predictor, dataset, "Calibrating")
    config = dataclasses.replace(state.config, group_variants=True)
    groups = grouping.find_groups(np.random.default_rng(config.seed), config, dataset)
    hashes, metadata = matching.compute_perceptual_hashes(images), state.metadata
    is_suspected = _find_suspected(state.calibration, scores, groups, add) & state.config.screen
    if is_suspected.any():
        _report_suspected(dataset, is_suspected)
    arrays = (x[~is_suspected] for x in (scores, groups, hashes))
    calibration = build_calibration(*arrays, base=state.calibration if add else None)  # type: ignore[misc]
    excluded_weight = calibration.excluded_weight + len(set(groups) - set(groups[~is_suspected]))
    earlier = f"{metadata.calibration_source or metadata.source} and " if add else ""
    return dataclasses.replace(
        state,
        calibration=dataclasses.replace(
            calibration, alpha=state.calibration.alpha, excluded_weight=excluded_weight
        ),
        metadata=metadata._replace(
            calibration_source=earlier + storage.escape_path(dataset.source.name),
            calibration_unreadable_count=len(dataset.unreadable.ids),
        ),
    )


def _read_new_images(state: DetectorState, source: Source, add: bool) -> datasets.Dataset:
    """Return the images of `source` that were not fitted on and, with `add`, not calibrated on."""
    dataset, known = datasets.read_dataset(source, state.config, 1), state.training_hashes
    if not len(known):
        if datasets.compute_fingerprint(dataset.images.pixels) == state.metadata.fingerprint:
            raise UserError(f"The detector was trained on {source.name}. Give other inliers.")
        progress.emit_warning(
            "This detector has no hashes of its training images, and cannot recognize single ones. "
            "Make sure that none is among these."
        )
    counted = [state.calibration.hashes] if add else []
    return drop_known_images(dataset, np.concatenate([known, state.excluded_hashes, *counted]))


def recalibrate_detector(
    predictor: Predictor, source: Source | None, add: bool, alpha: float | None
) -> DetectorState:
    """Implement `Detector.calibrate`.

    Args:
      predictor: the detector's.
      source: inliers, or None to change only the alpha.
      add: whether to extend the calibration in place of replacing it.
      alpha: the new default, or None to keep it.

    Returns:
      The new state.

    Raises:
      UserError: if the new calibration does not support the default alpha.
    """
    validate_rates(alpha)
    state, old = predictor.state, predictor.state.calibration
    if source is None and (add or alpha is None):
        raise UserError("Give images to calibrate on (--data), or an alpha to store (--alpha).")
    if source is not None:
        with loader.spool_source(source) as source:
            state = fit_calibration(predictor, _read_new_images(state, source, add), add)
    new = state.calibration
    if alpha is None and new.min_alpha > old.default_alpha:
        raise UserError(
            f"The calibration is unchanged: {new.format_alpha_error(old.default_alpha)}. Extend it "
            f"with --add, give more images, or accept an --alpha above {new.min_alpha:.3g}."
        )
    stored_alpha = old.alpha if alpha is None else new.validate_alpha(alpha)
    return dataclasses.replace(state, calibration=dataclasses.replace(new, alpha=stored_alpha))
