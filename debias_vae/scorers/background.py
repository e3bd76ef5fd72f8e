"""Detect an extra or displaced part outside the learned region, which the backbone does not see.

The check looks for edges as strong as the part's in the small square view, so dust and crumbs on
the background pass.
"""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from debias_vae.config import Config
from debias_vae.maths import regions
from debias_vae.maths.shapes import AnyArray
from debias_vae.scorers import base
from debias_vae.scorers.base import FitResult, ScorerOutput, Split, Views
from debias_vae.scorers.samples import Samples

REASONS = {"background": "it has an object outside the region where the part should be"}
REASON_THRESHOLD = 4.0

_MIN_EDGE_LENGTH = 0.06  # of a side, at the part's edge strength; shorter edges are noise
_MARGIN = 0.7  # lengths are logarithms, so this allows twice the inliers'
_PINNED_MARGIN = 0.2  # beyond a confirmed false alarm
_NATS_PER_UNIT = 20.0


class BackgroundState(NamedTuple):
    """The inliers' background."""

    weights: Float[np.ndarray, "E E"]  # outside the region, one over the part's edge strength
    limit: float  # of the logarithmic edge length


def measure_edges(
    weights: Float[AnyArray, "E E"], images: Float[AnyArray, "N S S C"]
) -> Float[AnyArray, " N"]:
    """Measure the strong edges in the background.

    Args:
      weights: those of `BackgroundState`.
      images: the square views, in NumPy or JAX.

    Returns:
      The logarithm of their total length in each image.
    """
    xp: Any = images.__array_namespace__()
    excess = (regions.compute_edges(images) * weights[None] - regions.EDGE_FRACTION).clip(0, 1)
    return xp.log(excess.sum((1, 2)) / images.shape[1] + _MIN_EDGE_LENGTH)


def _fit_limit(lengths: Float[np.ndarray, " N"]) -> Float[np.ndarray, ""]:
    return np.quantile(lengths, 0.9) + _MARGIN + np.ptp(np.quantile(lengths, [0.5, 0.9]))


def is_enabled(config: Config, split: Split) -> bool:
    """Implement `Scorer.is_enabled`: an explicit region ignores everything outside it."""
    return split.framing.region != config.get_explicit_region()


def fit(config: Config, split: Split) -> FitResult[BackgroundState]:
    """Implement `Scorer.fit`."""
    images = split.dataset.images.pixels[split.calibration]
    strength = np.median(regions.compute_edge_strengths(regions.compute_edges(images)))
    weights = regions.find_outside_corners(split.framing.region, config.image_size) / np.float32(
        strength
    )
    lengths = measure_edges(weights, images)
    limit, held_out_limits = base.cross_fit_limits(_fit_limit, split, lengths[:0], lengths)
    scores = {"background": _NATS_PER_UNIT * (lengths - held_out_limits).clip(0)}
    return FitResult(BackgroundState(weights, float(limit)), {}, scores)


def update(state: BackgroundState, samples: Samples) -> FitResult[BackgroundState]:
    """Fit the limit to the typical samples, and raise it if a pinned sample violates it.

    Args:
      state: the fitted scorer.
      samples: the stored ones and the new ones.

    Returns:
      The scorer, and each sample's held-out score.
    """
    lengths = samples.edge_lengths
    limit, held_out_limits = base.refit_limits(_fit_limit, samples, lengths)
    longest = lengths[samples.is_pinned].max(initial=-np.inf)
    scores = {"background": _NATS_PER_UNIT * (lengths - held_out_limits).clip(0)}
    new_limit = float(longest + _PINNED_MARGIN if longest > limit else limit)
    return FitResult(state._replace(limit=new_limit), {}, scores)


def prepare(config: Config, state: BackgroundState) -> BackgroundState:
    """Implement `Scorer.prepare`: the stored form needs no conversion."""
    return state


def apply(config: Config, state: BackgroundState, views: Views) -> ScorerOutput:
    """Implement `Scorer.apply`."""
    excess = measure_edges(state.weights, views.pixels) - state.limit
    return ScorerOutput({"background": _NATS_PER_UNIT * excess.clip(0)})
