"""Normalize anomaly scores to one scale: the negative log of the inliers' survival function."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from debias_vae.maths import shapes

_PROBABILITIES = np.linspace(0.0, 0.98, 50)
_NORMALIZED_SCORES = -np.log1p(-_PROBABILITIES)
_TAIL_START = 0.9
_MIN_SCALE = 0.25  # nats; smaller differences are insignificant, however similar the inliers are


class ScoreNormalizer(NamedTuple):
    """The inliers' quantiles, and the scale of an exponential tail beyond the last one."""

    quantiles: Float[np.ndarray, " 50"]
    tail_scale: Float[np.ndarray, ""]


def fit_normalizer(scores: Float[np.ndarray, " N"]) -> ScoreNormalizer:
    """Estimate the survival function of an anomaly score.

    Args:
      scores: held-out inliers' scores in nats, higher for more anomalous images.

    Returns:
      A normalizer that follows the empirical quantiles.

    Raises:
      ValueError: if `scores` is not a vector.
    """
    shapes.require_vector("scores", scores)
    scores = scores.astype(float)
    tail_start = np.quantile(scores, _TAIL_START)
    mean_excess = np.mean(scores[scores >= tail_start] - tail_start)
    quantiles = np.quantile(scores, _PROBABILITIES) + _MIN_SCALE * _NORMALIZED_SCORES
    return ScoreNormalizer(quantiles, np.asarray(mean_excess + _MIN_SCALE))


def fit_softplus_normalizer(
    scores: Float[np.ndarray, " N"], weight: float, onset: float, min_std: float
) -> ScoreNormalizer:
    """Standardize an anomaly score, and suppress the values below an onset.

    In a sum, a score whose value is ordinary then adds little noise to the others. The scores are
    winsorized, so no single one moves the result far, and those that it was fitted on rank as new
    ones do.

    Args:
      scores: inliers' scores, higher for more anomalous images.
      weight: the increase of the normalized score for each standard deviation beyond the onset.
      onset: in standard deviations above the mean.
      min_std: the lower bound of the standard deviation.

    Returns:
      A normalizer that interpolates `weight * softplus(2 * (z - onset)) / 2` of the z-score.
    """
    winsorized = scores.astype(float).clip(*np.quantile(scores, [0.02, 0.98]))
    std = max(winsorized.std(), min_std)
    values = _NORMALIZED_SCORES.clip(_NORMALIZED_SCORES[1] / 100) / weight
    z_scores = onset + np.log(np.expm1(2 * values)) / 2
    return ScoreNormalizer(winsorized.mean() + std * z_scores, np.asarray(std / weight))


def surprise(
    normalizer: ScoreNormalizer, scores: Float[np.ndarray, " N"]
) -> Float[np.ndarray, " N"]:
    """Return the negative log tail probability of each anomaly score.

    Args:
      normalizer: fitted to the inliers' scores.
      scores: a NumPy or JAX array.

    Returns:
      Near 0 for the most typical inlier, 4.6 for one in a hundred, and unbounded above.
    """
    xp: Any = scores.__array_namespace__()
    tail = xp.maximum(scores - normalizer.quantiles[-1], 0) / normalizer.tail_scale
    return xp.interp(scores, normalizer.quantiles, _NORMALIZED_SCORES) + tail
