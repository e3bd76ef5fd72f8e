"""Exclude the training images that the detector's own score finds anomalous, and fit again."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int, Shaped

from debias_vae import scorers
from debias_vae.config import Config
from debias_vae.fitting import splitting
from debias_vae.maths import conformal, trimming
from debias_vae.quality import filters, foreign_clusters
from debias_vae.scorers.base import FitResult, Split

SUSPECTED = "its score lies far beyond the others', so it may be defective"
_MAX_REFITS = 3
_MIN_CLUSTERED_COUNT = 100

type FitResults = Mapping[str, FitResult[Any]]


class ScreenedFit(NamedTuple):
    """The scorers of the images that remain."""

    split: Split
    results: FitResults  # by scorer name
    reasons: Shaped[np.ndarray, " N"]  # for each image of `split.dataset`; "" if it is kept
    excluded_weight: float = 0.0  # of the calibration images that were excluded


def combine_held_out_scores(results: FitResults) -> np.ndarray:
    """Compute the calibration images' default scores.

    Args:
      results: of every scorer.

    Returns:
      Each image's score from a fit without its group.
    """
    return scorers.combine_scores(
        {k: x for r in results.values() for k, x in r.held_out_scores.items()}
    )


def _exclude(
    config: Config, fit: ScreenedFit, indices: Int[np.ndarray, " K"], reason: str
) -> ScreenedFit:
    """Return the fit without the images at `indices`."""
    split, calibration = splitting.drop_images(fit.split, indices), fit.split.calibration
    results = {
        name: result.refit(split) if result.refit else scorers.SCORERS[name].fit(config, split)
        for name, result in fit.results.items()
    }
    reasons = np.where(np.isin(np.arange(len(fit.reasons)), indices), reason, fit.reasons)
    lost_count = len(set(split.groups[calibration])) - len(set(split.groups[split.calibration]))
    return ScreenedFit(split, results, reasons, fit.excluded_weight + lost_count)


def _find_clustered(fit: ScreenedFit) -> Int[np.ndarray, " K"]:
    """Return the members of foreign clusters. A group of duplicates counts once."""
    fitted = next((x.fitted_images for x in fit.results.values() if x.fitted_images), None)
    if fitted is None:
        return np.zeros(0, int)
    groups, rows = np.unique(fit.split.groups[fitted.indices], return_index=True)
    if len(groups) < _MIN_CLUSTERED_COUNT:
        return np.zeros(0, int)
    is_foreign = foreign_clusters.find_foreign_clusters(
        [x[rows] for x in fitted.vectors], [x[rows] for x in fitted.network_scores]
    )
    return np.flatnonzero(np.isin(fit.split.groups, groups[is_foreign]))


def _find_suspected(fit: ScreenedFit) -> Int[np.ndarray, " K"]:
    """Return the images whose scores lie beyond the tail of the calibration images."""
    calibration, scores = fit.split.calibration, combine_held_out_scores(fit.results)
    weights = conformal.compute_group_weights(fit.split.groups[calibration])
    level = trimming.compute_trimming_level(max(weights.sum(), 1))
    limit = trimming.find_score_limit(scores, weights, level)
    # An image that was fitted on scores higher than it would if held out, so this cut is lenient.
    fitted = [x.fitted_images for x in fit.results.values() if x.fitted_images]
    others = [np.setdiff1d(x.indices[x.scores <= limit], calibration) for x in fitted]
    unsupported = [
        calibration[x <= trimming.find_score_limit(x, weights, trimming.STRICT_LEVEL)]
        for x in (result.support_scores for result in fit.results.values())
        if x is not None
    ]
    return np.concatenate([calibration[scores <= limit], *others, *unsupported])


def fit_scorers(config: Config, split: Split, screen: bool) -> ScreenedFit:
    """Fit every enabled scorer.

    Args:
      config: resolved.
      split: the images.
      screen: whether to exclude foreign clusters and suspected defects. Networks are not trained
        again; the memory bank, the mixtures, the normalizers and the ranges are.

    Returns:
      The scorers, and what was excluded.
    """
    enabled = {name: x for name, x in scorers.SCORERS.items() if x.is_enabled(config, split)}
    results = {name: scorer.fit(config, split) for name, scorer in enabled.items()}
    fit = ScreenedFit(split, results, np.full(len(split.groups), "", object))
    if screen and len(clustered := _find_clustered(fit)):
        fit = _exclude(config, fit, clustered, filters.FOREIGN)
    # Defects excuse one another while they are in the model, so each refit can reveal more.
    for _ in range(_MAX_REFITS if screen else 0):
        if not len(suspected := _find_suspected(fit)):
            break
        fit = _exclude(config, fit, suspected, SUSPECTED)
    return fit
