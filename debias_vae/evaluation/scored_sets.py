"""Score the sets of an evaluation, and leave out the images that would bias it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from debias_vae import progress, storage
from debias_vae.data import datasets
from debias_vae.data.batch import Source
from debias_vae.data.duplicates import matching
from debias_vae.errors import UserError
from debias_vae.inference import batching
from debias_vae.inference.options import ScoreOptions
from debias_vae.inference.predict import Predictor
from debias_vae.inference.scores import Scores, concatenate_scores
from debias_vae.inference.state import DetectorState
from debias_vae.maths import trees


class ScoredSet(NamedTuple):
    """The readable images of a source."""

    name: str
    rows: Scores
    hashes: Float[np.ndarray, "N 33"]
    source_indices: Int[np.ndarray, " N"]
    unreadable_count: int


def score_set(
    predictor: Predictor,
    options: ScoreOptions,
    source: Source,
    add_map: Callable[[batching.ImageMap], None] | None = None,
) -> ScoredSet:
    """Score a source.

    Args:
      predictor: the detector's compiled predict function.
      options: the scores to compute.
      source: the images.
      add_map: receives the anomaly map of each readable image, as soon as it is computed.

    Returns:
      The readable images.

    Raises:
      UserError: if there are none.
    """
    options, results, start = options._replace(keep_hashes=True), [], 0
    for result in batching.score_source(predictor, options, source, add_map is not None):
        if add_map is not None:
            for row in np.flatnonzero(result.scores.error == "").tolist():
                add_map(result.get_map(row, start + row))
        results.append(result._replace(anomaly_map=None))
        start += len(result.scores)
    rows = concatenate_scores(result.scores for result in results)
    hashes, readable = trees.concatenate_trees(x.hashes for x in results), rows.error == ""
    if not readable.any():
        raise datasets.build_unreadable_error(source.name, rows.error[0])
    name, unreadable_count = storage.escape_path(source.name), int(np.sum(~readable))
    if unreadable_count:
        progress.log_message(f"Leaving out {unreadable_count:,} unreadable images of {name}.")
    assert hashes is not None
    indices = np.flatnonzero(readable)
    return ScoredSet(name, rows.take(indices), hashes[indices], indices, unreadable_count)


def _find_identical(
    hashes: Float[np.ndarray, "N 33"], references: Float[np.ndarray, "M 33"]
) -> Bool[np.ndarray, " N"]:
    """Return which hashes are among `references` exactly: a defect may be the only difference."""
    known = {row.tobytes() for row in references}
    return np.array([row.tobytes() in known for row in hashes], bool)


def _leave_out(scored: ScoredSet, mask: Bool[np.ndarray, " N"], reason: str) -> ScoredSet:
    """Return the images outside `mask` after a warning, or raise if there are none."""
    images = f"{len(mask):,} images of {scored.name}"
    if mask.all():
        raise UserError(f"All {images} {reason}. Evaluate on other images.")
    if mask.any():
        progress.emit_warning(f"Leaving out {mask.sum():,} of the {images}, which {reason}.")
    return scored._replace(
        rows=scored.rows.take(~mask),
        hashes=scored.hashes[~mask],
        source_indices=scored.source_indices[~mask],
    )


def select_held_out(
    state: DetectorState, inliers: ScoredSet, *outlier_sets: ScoredSet
) -> list[ScoredSet]:
    """Leave out the training images, and the images that are on both sides, with a warning.

    Args:
      state: the detector's state.
      inliers: the normal images.
      *outlier_sets: the anomalous images.

    Returns:
      The remaining inliers, followed by the remaining images of each set of outliers.

    Raises:
      UserError: if no image of a set remains.
    """
    own_calibration = [] if state.metadata.calibration_source else [state.calibration.hashes]
    known = np.concatenate([state.training_hashes, state.excluded_hashes, *own_calibration])
    trained, shared = "were given to train", "are among both the inliers and the outliers"
    inliers = _leave_out(inliers, matching.is_duplicate(inliers.hashes, known), trained)
    outliers = [_leave_out(x, _find_identical(x.hashes, known), trained) for x in outlier_sets]
    outlier_hashes = np.concatenate([x.hashes for x in outliers])
    return [
        _leave_out(inliers, _find_identical(inliers.hashes, outlier_hashes), shared),
        *(_leave_out(x, _find_identical(x.hashes, inliers.hashes), shared) for x in outliers),
    ]
