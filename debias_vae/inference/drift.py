"""Counts that accumulate while scoring, and the warnings about a whole batch that they support."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from debias_vae.data import pixels
from debias_vae.data.batch import Batch
from debias_vae.inference.calibration import Calibration
from debias_vae.inference.predict import Predictor
from debias_vae.inference.scores import Scores
from debias_vae.inference.state import DetectorState
from debias_vae.maths import conformal
from debias_vae.scorers import image_quality

_SCALE_FACTOR = 3.0  # 14 bits in a 16-bit file are a factor of 4
_MIN_IMAGE_COUNT = 5
_SCALE_WARNING = (
    f"Most images are over {_SCALE_FACTOR:g} times {{}} than the training images. They may be on "
    "another intensity scale, such as 12 bits in a 16-bit file."
)
# The keys are the values of `drift.causes` in a job's JSON summary.
_WARNING_BY_CAUSE = {
    "darker": _SCALE_WARNING.format("darker"),
    "brighter": _SCALE_WARNING.format("brighter"),
    "bgr": (
        "Most images look as if red and blue were exchanged. If they come from OpenCV, whose "
        "channel order is BGR, give frame[..., ::-1] for RGB."
    ),
    "few_inliers": (
        "Hardly any of these images score as inliers do. That is expected of a batch of outliers. "
        "If most are normal, the camera or the data has drifted."
    ),
    "score_shift": (
        "The images that are not flagged score lower than the calibration images did. The camera "
        "or the data may have drifted."
    ),
}
_MIN_SHIFT_IMAGE_COUNT = 100  # a smaller batch is often one lot, whose images are alike


class BatchStatistics(NamedTuple):
    """The number of images of each kind. Adding two gives those of both batches."""

    images: int = 0
    unreadable: int = 0
    flagged: int = 0  # of the readable ones
    converted: int = 0  # color for a gray model, or gray for a color one
    darker: int = 0
    brighter: int = 0
    bgr: int = 0  # anomalous, and normal with red and blue exchanged
    lower_bin: int = 0  # these two are from `conformal.count_p_value_bins`
    upper_bin: int = 0
    # Flagged at the default alpha. Under `fdr`, `flagged` is not known when warnings are issued.
    anomalous: int = 0

    @property
    def readable(self) -> int:
        """The number of images that were scored."""
        return self.images - self.unreadable

    def __add__(self, other: BatchStatistics) -> BatchStatistics:  # type: ignore[override]
        return BatchStatistics(*map(sum, zip(self, other, strict=True)))


def count_rows(scores: Scores) -> BatchStatistics:
    """Count the images, and the unreadable and flagged ones.

    Args:
      scores: output rows.

    Returns:
      Statistics with the other counts at zero.
    """
    unreadable = int(np.sum(scores.error != ""))
    return BatchStatistics(len(scores), unreadable, int(np.sum(scores.outlier)) - unreadable)


def _count_bgr_images(predictor: Predictor, batch: Batch, p_values: np.ndarray) -> int:
    """Return how many anomalous images score as inliers with red and blue exchanged."""
    quality, calibration = predictor.state.scorer_states.image_quality, predictor.state.calibration
    threshold = max(0.05, calibration.min_alpha)
    indices = np.flatnonzero(p_values <= threshold)
    indices = indices[image_quality.detect_bgr_order(quality, batch.pixels[indices])]
    if len(indices) <= len(p_values) / 2:  # the warning needs a majority
        return 0
    exchanged = batch.take(indices)
    exchanged = exchanged._replace(views={k: x[..., ::-1] for k, x in exchanged.views.items()})
    return int(
        np.sum(calibration.compute_p_values(predictor(exchanged).score) > calibration.default_alpha)
    )


def compute_statistics(predictor: Predictor, batch: Batch, scores: Scores) -> BatchStatistics:
    """Count the images of each kind in one batch.

    Args:
      predictor: the detector's.
      batch: the decoded images.
      scores: their rows.

    Returns:
      The counts.
    """
    state = predictor.state
    images, p_values = batch.pixels[batch.readable], scores.p_value[batch.readable]
    peaks = images.max((1, 2, 3)) / state.scorer_states.image_quality.white_level
    lower_bin, upper_bin = conformal.count_p_value_bins(p_values, state.calibration.group_count)
    return count_rows(scores)._replace(
        converted=pixels.count_conversions(images, state.vae.channels),
        darker=int(np.sum(peaks < 1 / _SCALE_FACTOR)),
        brighter=int(np.sum(peaks > _SCALE_FACTOR)),
        bgr=_count_bgr_images(predictor, batch, scores.p_value),
        lower_bin=lower_bin,
        upper_bin=upper_bin,
        anomalous=int(np.sum(p_values <= state.calibration.default_alpha)),
    )


def estimate_false_alarms(
    calibration: Calibration, statistics: BatchStatistics, alpha: float
) -> float:
    """Estimate how many images would be flagged if all were inliers.

    Args:
      calibration: the detector's.
      statistics: of all the images.
      alpha: the applied threshold on p-values.

    Returns:
      The expected number.
    """
    return 0.0 if calibration.is_empty else alpha * statistics.readable


def measure_drift(
    calibration: Calibration, statistics: BatchStatistics
) -> tuple[float, float] | None:
    """Quantify the drift of the default score.

    Args:
      calibration: the detector's.
      statistics: of all the images, which must have p-values.

    Returns:
      The result of `conformal.compute_drift_test`.
    """
    bins, excluded = (statistics.lower_bin, statistics.upper_bin), calibration.excluded_weight
    return conformal.compute_drift_test(
        statistics.readable, *bins, calibration.group_count, round(excluded)
    )


def detect_drift_causes(
    calibration: Calibration, statistics: BatchStatistics, has_p_values: bool = True
) -> list[str]:
    """Decide whether a whole batch has drifted, for its warnings, its report and its summary.

    Args:
      calibration: the detector's.
      statistics: of all the images.
      has_p_values: whether the default score was computed.

    Returns:
      The keys of `_WARNING_BY_CAUSE` that apply, which are none without drift.
    """
    readable, bins = statistics.readable, (statistics.lower_bin, statistics.upper_bin)
    counts = {"darker": statistics.darker, "brighter": statistics.brighter, "bgr": statistics.bgr}
    min_count = max(readable // 2 + 1, min(_MIN_IMAGE_COUNT, readable))
    if causes := [cause for cause, count in counts.items() if count >= min_count]:
        return causes
    if not (has_p_values and conformal.detect_drift(readable, *bins, calibration.group_count)):
        return []
    if statistics.anomalous > readable / 2:
        return ["few_inliers"]
    return ["score_shift"] if readable >= _MIN_SHIFT_IMAGE_COUNT else []


def build_warnings(
    state: DetectorState, statistics: BatchStatistics, has_p_values: bool = True
) -> list[str]:
    """Describe channel conversions, and drift of the whole batch with its cause if that is known.

    Args:
      state: the detector's.
      statistics: of all the images.
      has_p_values: whether the default score was computed.

    Returns:
      The messages, if any.
    """
    causes = detect_drift_causes(state.calibration, statistics, has_p_values)
    messages = [_WARNING_BY_CAUSE[cause] for cause in causes]
    if statistics.converted:
        given, model = ("color", "gray") if state.vae.channels == 1 else ("gray", "color")
        messages.append(
            f"{statistics.converted:,} {given} images were converted for this {model} model."
        )
    return messages
