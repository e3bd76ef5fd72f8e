"""Range checks on what preprocessing discards: brightness, contrast, color, hue and shape.

They add nothing to the score inside the range of the training images, so they detect a faulty
camera or pipeline without adding noise to the other scorers.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from debias_vae.config import Config
from debias_vae.data import pixels
from debias_vae.maths import hue
from debias_vae.scorers import base, few_shot
from debias_vae.scorers.base import AnomalyScores, FitResult, ScorerOutput, Split, Views
from debias_vae.scorers.samples import Samples

# For each statistic: too low, then too high.
_RANGE_REASONS = {
    "dark": "much darker than usual",
    "bright": "much brighter than usual",
    "flat": "blank or washed out: far less contrast than usual",
    "harsh": "far more contrast than usual",
    "pale": "far less colour than usual",
    "vivid": "far more colour than usual",
    "narrow": "a much narrower frame than usual",
    "wide": "a much wider frame than usual",
}
# A wrong hue also changes the luma and the colorfulness, so it comes first.
REASONS = {"hue": "it has a hue that the training images do not have", **_RANGE_REASONS}
REASON_THRESHOLD = 4.0

_TAIL_FRACTION = 0.001  # of the training images, beyond each end of the range
_MARGIN = 0.1  # the statistics are logarithms, so this allows about 10% more
_BACKBONE_MARGIN_STDS = 1.0  # a backbone detects all but the most extreme of these faults itself
_NATS_PER_UNIT = 20.0
_MAX_SAMPLE_SIZE, _MAX_HUE_SAMPLE_SIZE = 10_000, 2000


class ImageQualityState(NamedTuple):
    """The inliers' ranges."""

    white_level: float  # the median of their brightest values
    inlier_ranges: Float[np.ndarray, "4 2"]
    red_blue_balance: Float[np.ndarray, " 2"]  # mean and standard deviation
    hue_limits: Float[np.ndarray, " B"] | None = None  # only for a color model


def _compute_statistics(views: Views, white_level: float) -> Float[np.ndarray, "N 4"]:
    """Return the logarithms of brightness, contrast, colorfulness and aspect ratio."""
    xp: Any = views.pixels.__array_namespace__()
    gray = (
        pixels.convert_channels(views.pixels, 1).reshape(-1, views.pixels.shape[1] ** 2)
        / white_level
    )
    color = pixels.compute_colorfulness(views.pixels) / white_level
    aspect_ratio = views.sizes[:, 1] / views.sizes[:, 0]
    # Each offset is a level below which differences are noise.
    statistics = [gray.mean(1) + 0.004, gray.std(1) + 0.002, color + 0.01, aspect_ratio]
    return xp.log(xp.stack(statistics, 1))


def _fit_hue_limits(
    histograms: Float[np.ndarray, "N B"], margin_factor: float
) -> Float[np.ndarray, " B"]:
    return hue.fit_limits(histograms) + 2 * math.log(margin_factor)


def _fit_ranges(
    statistics: Float[np.ndarray, "N 4"], stds: float, margin_factor: float = 1.0
) -> Float[np.ndarray, "4 2"]:
    margins = np.outer(margin_factor * _MARGIN + stds * statistics.std(0), [-1, 1])
    return np.quantile(statistics, [_TAIL_FRACTION, 1 - _TAIL_FRACTION], axis=0).T + margins


def _compute_violations(
    ranges: Float[np.ndarray, "#N 4 2"], statistics: Float[np.ndarray, "N 4"]
) -> AnomalyScores:
    excess = ((statistics[..., None] - ranges) * np.array([[[-1, 1]]])).clip(0)
    return dict(
        zip(_RANGE_REASONS, _NATS_PER_UNIT * excess.reshape(-1, len(_RANGE_REASONS)).T, strict=True)
    )


def _compute_hue_histograms(images: Float[np.ndarray, "N S S C"]) -> Float[np.ndarray, "N B"]:
    starts = range(0, len(images) or 1, 64)
    return np.concatenate([hue.compute_histograms(images[i : i + 64]) for i in starts])


def _compute_red_blue_balance(images: Float[np.ndarray, "N S S C"]) -> Float[np.ndarray, " N"]:
    """Return red minus blue, relative to the brightness."""
    means = np.einsum("nhwc->nc", images)
    return (means[:, 0] - means[:, -1]) / (means.mean(1) + 1e-3)


def detect_bgr_order(
    state: ImageQualityState, images: Float[np.ndarray, "N S S C"]
) -> Bool[np.ndarray, " N"]:
    """Find the images whose red and blue channels may be exchanged.

    Args:
      state: holds the inliers' color balance.
      images: the square view.

    Returns:
      Whether each image's balance would be an inlier's after exchanging them, and is not now.
    """
    (mean, std), balance = state.red_blue_balance, _compute_red_blue_balance(images)
    distance = np.abs(balance + mean)  # from the inliers, after the exchange
    return (np.abs(balance - mean) > distance + std + 0.01) & (distance < 3 * std + 0.05)


def is_enabled(config: Config, split: Split) -> bool:
    """Implement `Scorer.is_enabled`: every detector has these checks."""
    return True


def fit(config: Config, split: Split) -> FitResult[ImageQualityState]:
    """Implement `Scorer.fit`."""
    images, stride = split.dataset.images, -(-len(split.training) // _MAX_SAMPLE_SIZE)
    sample, held_out = (
        Views(images.pixels[indices], images.sizes[indices])
        for indices in (split.training[::stride], split.calibration)
    )
    channels = split.dataset.get_channel_count(config)
    white_level = pixels.compute_median_max(pixels.convert_channels(sample.pixels, channels))
    training, calibration = (_compute_statistics(x, white_level) for x in (sample, held_out))
    stds = _BACKBONE_MARGIN_STDS if split.backbone else 0
    factor = few_shot.compute_margin_factor(len(split.groups))
    fit_ranges = functools.partial(_fit_ranges, stds=stds, margin_factor=factor)
    ranges, held_out_ranges = base.cross_fit_limits(fit_ranges, split, training, calibration)
    scores, hue_limits = dict(_compute_violations(held_out_ranges, calibration)), None
    if channels == 3:
        subsets = sample.pixels[:: -(-len(training) // _MAX_HUE_SAMPLE_SIZE)], held_out.pixels
        training, calibration = map(_compute_hue_histograms, subsets)
        hue_limits, held_out_limits = base.cross_fit_limits(
            functools.partial(_fit_hue_limits, margin_factor=factor), split, training, calibration
        )
        scores["hue"] = hue.compute_violation(held_out_limits, calibration)
    balance = _compute_red_blue_balance(sample.pixels)
    balance_moments = np.array([balance.mean(), balance.std()])
    return FitResult(
        ImageQualityState(white_level, ranges, balance_moments, hue_limits), {}, scores
    )


def measure_images(
    state: ImageQualityState, views: Views
) -> tuple[Float[np.ndarray, "N 4"], Float[np.ndarray, "N B"]]:
    """Compute what `update` needs of each image.

    Args:
      state: the fitted scorer.
      views: the square views and the sizes.

    Returns:
      The statistics of the ranges, and the hue histograms.
    """
    return _compute_statistics(views, state.white_level), _compute_hue_histograms(views.pixels)


def update(state: ImageQualityState, samples: Samples) -> FitResult[ImageQualityState]:
    """Fit the limits to the typical samples, and widen each one that a pinned sample violates.

    Args:
      state: the fitted scorer.
      samples: the stored ones and the new ones.

    Returns:
      The scorer, and each sample's held-out scores.
    """
    factor = few_shot.compute_margin_factor(int(np.count_nonzero(samples.weights)))
    fit_ranges = functools.partial(_fit_ranges, stds=_BACKBONE_MARGIN_STDS, margin_factor=factor)
    ranges, held_out_ranges = base.refit_limits(fit_ranges, samples, samples.statistics)
    scores = dict(_compute_violations(held_out_ranges, samples.statistics))
    pinned = samples.statistics[samples.is_pinned]
    low, high = pinned.min(0, initial=np.inf), pinned.max(0, initial=-np.inf)
    ranges[:, 0] = np.where(low < ranges[:, 0], low - _MARGIN, ranges[:, 0])
    ranges[:, 1] = np.where(high > ranges[:, 1], high + _MARGIN, ranges[:, 1])
    limits = None
    if state.hue_limits is not None:
        fit_limits = functools.partial(_fit_hue_limits, margin_factor=factor)
        limits, held_out_limits = base.refit_limits(fit_limits, samples, samples.hue_histograms)
        scores["hue"] = hue.compute_violation(held_out_limits, samples.hue_histograms)
        for histogram in samples.hue_histograms[samples.is_pinned]:
            if np.any(histogram > limits):
                limits = np.maximum(limits, hue.fit_limits(histogram[None]))
    return FitResult(state._replace(inlier_ranges=ranges, hue_limits=limits), {}, scores)


def prepare(config: Config, state: ImageQualityState) -> ImageQualityState:
    """Implement `Scorer.prepare`: the stored form needs no conversion."""
    return state


def apply(config: Config, state: ImageQualityState, views: Views) -> ScorerOutput:
    """Implement `Scorer.apply`."""
    statistics = _compute_statistics(views, state.white_level)
    scores = dict(_compute_violations(state.inlier_ranges[None], statistics))
    if state.hue_limits is not None:
        scores["hue"] = hue.compute_violation(
            state.hue_limits[None], hue.compute_histograms(views.pixels)
        )
    return ScorerOutput(scores)
