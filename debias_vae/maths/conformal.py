"""Conformal p-values, and the decisions based on them.

The unit of calibration is a group of images, such as a burst, whose weights sum to one
(hierarchical conformal prediction; Lee, Barber and Willett). Higher scores are more typical.
"""

import math
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from debias_vae.maths import shapes

# Scores this close count as equal, so that rounding cannot flag a copy of a calibration image.
_TIE_TOLERANCE = 1e-3


def compute_group_weights(group_ids: Int[np.ndarray, " M"]) -> Float[np.ndarray, " M"]:
    """Compute the calibration weight of each image.

    Args:
      group_ids: the group of each image.

    Returns:
      The reciprocal of the size of each image's group.
    """
    _, group_indices, group_sizes = np.unique(group_ids, return_inverse=True, return_counts=True)
    return 1 / group_sizes[group_indices]


def steps(weights: Float[np.ndarray, " M"]) -> Float[np.ndarray, " M+1"]:
    """Compute the values of the step function from scores to p-values.

    Args:
      weights: the weights of the calibration images, in ascending order of score.

    Returns:
      At index `k`, the p-value of a score that is at or above exactly `k` calibration scores.
    """
    cumulative_weights = np.cumsum(np.append(0.0, weights)).round(9)
    return (1 + cumulative_weights) / (1 + cumulative_weights[-1])


def compute_p_values(
    scores: Float[np.ndarray, " N"],
    calibration_scores: Float[np.ndarray, " M"],
    p_value_steps: Float[np.ndarray, " M+1"],
) -> Float[np.ndarray, " N"]:
    """Compute the conformal p-value of each score.

    For an image whose group is exchangeable with the calibration groups, P(p <= alpha) <= alpha.

    Args:
      scores: the scores of the test images, in NumPy or JAX.
      calibration_scores: the scores of the calibration images, in ascending order.
      p_value_steps: the result of `steps` for the calibration weights.

    Returns:
      The normalized rank of each score among the calibration groups and itself, or NaN for NaN.

    Raises:
      UserError: if `p_value_steps` is not one element longer than `calibration_scores`.
    """
    step_count = len(calibration_scores) + 1
    shapes.require_shape(
        np.shape(p_value_steps) == (step_count,),
        "p_value_steps",
        f"[{step_count}], as `steps` returns it",
        p_value_steps,
    )
    xp: Any = scores.__array_namespace__()
    ranks = xp.searchsorted(calibration_scores, scores + _TIE_TOLERANCE, side="right")
    return xp.where(xp.isnan(scores), np.nan, xp.asarray(p_value_steps)[ranks])


def compute_score_threshold(
    alpha: float,
    calibration_scores: Float[np.ndarray, " M"],
    p_value_steps: Float[np.ndarray, " M+1"],
) -> float | None:
    """Compute the score below which p-values are at most `alpha`.

    Args:
      alpha: the significance level.
      calibration_scores: the scores of the calibration images, in ascending order.
      p_value_steps: the result of `steps` for the calibration weights.

    Returns:
      The threshold, or None if `alpha` flags no score or every score.
    """
    rank = int(np.sum(p_value_steps <= alpha))
    return float(calibration_scores[rank - 1]) if 0 < rank <= len(calibration_scores) else None


def compute_fpr_interval(alpha: float, group_count: int, confidence: float) -> tuple[float, float]:
    """Compute an interval for the false positive rate of one calibrated detector.

    Over draws of the calibration set, that rate follows a beta distribution.

    Args:
      alpha: the significance level.
      group_count: the number of calibration groups.
      confidence: the probability that the interval contains the rate.

    Returns:
      The lower and upper bounds of the equal-tailed interval.
    """
    from scipy.special import betaincinv

    rank = max(math.floor(round(alpha * (1 + group_count), 6)), 1)
    lower, upper = betaincinv(
        rank, group_count + 1 - rank, [(1 - confidence) / 2, (1 + confidence) / 2]
    )
    return float(lower), float(upper)


def compute_min_alpha(group_count: int) -> float:
    """Compute the lowest significance level at which an image can be flagged.

    Args:
      group_count: the number of calibration groups.

    Returns:
      The minimum p-value.
    """
    return 1 / (1 + group_count)


def compute_min_group_count(alpha: float) -> int:
    """Compute the size of the calibration set that a significance level requires.

    Args:
      alpha: the significance level.

    Returns:
      The minimum number of groups with which a p-value can be at most `alpha`.
    """
    return math.ceil(round(1 / alpha, 6)) - 1


def compute_fdr_threshold(p_values: Float[np.ndarray, " N"], fdr: float) -> float:
    """Compute the p-value threshold of the Benjamini-Hochberg procedure.

    The procedure is valid for conformal p-values that share a calibration set (Bates et al., 2023).

    Args:
      p_values: the p-values of the test images. NaN is ignored.
      fdr: the upper bound on the false discovery rate.

    Returns:
      The largest p-value to flag, or 0 if there is none.

    Raises:
      UserError: if `p_values` is not one-dimensional.
    """
    shapes.require_vector("p_values", p_values)
    # Discrete p-values tie with the boundary, where SciPy's implementation rounds differently.
    sorted_p = np.sort(p_values[~np.isnan(p_values)])
    discoveries = sorted_p[sorted_p * len(sorted_p) <= fdr * np.arange(1, len(sorted_p) + 1)]
    return float(discoveries.max(initial=0.0))


def compute_min_discoveries(image_count: int, group_count: int, fdr: float) -> int:
    """Compute the minimum number of images that `compute_fdr_threshold` flags, if it flags any.

    Args:
      image_count: the number of test images.
      group_count: the number of calibration groups.
      fdr: the upper bound on the false discovery rate.

    Returns:
      The minimum nonzero number of discoveries.
    """
    return math.ceil(round(image_count * compute_min_alpha(group_count) / fdr, 6))


def count_p_value_bins(p_values: Float[np.ndarray, " N"], group_count: int) -> tuple[int, int]:
    """Count p-values in two bins of equal width, which exclude the extreme p-values.

    Args:
      p_values: the p-values of the test images.
      group_count: the number of calibration groups.

    Returns:
      The counts in the lower and the upper half of `(max(0.05, minimum p-value), 1]`.
    """
    lower_edge = max(0.05, compute_min_alpha(group_count))
    return (
        int(np.sum((p_values > lower_edge) & (p_values <= (1 + lower_edge) / 2))),
        int(np.sum(p_values > (1 + lower_edge) / 2)),
    )


def detect_drift(image_count: int, lower_count: int, upper_count: int, group_count: int) -> bool:
    """Test whether the inliers of a batch have shifted away from the calibration set.

    Outliers mixed with inliers leave the two bins of `count_p_value_bins` equally populated,
    whatever their fraction. Drift empties the upper bin first, and eventually both.

    Args:
      image_count: the number of scored images.
      lower_count: the number of p-values in the lower bin.
      upper_count: the number of p-values in the upper bin.
      group_count: the number of calibration groups.

    Returns:
      Whether the counts indicate drift.
    """
    binned_count = lower_count + upper_count
    if image_count >= 8 and group_count >= 8 and binned_count < 0.1 * image_count:
        return True
    margin = 2 * math.sqrt(1 / max(binned_count, 1) + 1 / group_count)  # four standard errors
    return binned_count > 0 and upper_count / binned_count < min(0.25, 0.5 - margin)


def _compute_log_binomial(total: int, chosen: int) -> float:
    return math.lgamma(total + 1) - math.lgamma(chosen + 1) - math.lgamma(total - chosen + 1)


def compute_rank_count_cdf(
    count: int, image_count: int, rank_count: int, other_rank_count: int
) -> float:
    """Compute the probability that at most `count` inliers have one of a set of calibration ranks.

    Over draws of the calibration set and the inliers, their number is beta-binomial. Its CDF equals
    a hypergeometric tail, whose number of terms does not grow with `image_count`.

    Args:
      count: the observed number of images with a rank in the set.
      image_count: the number of independent images with a rank in the set or among the others.
      rank_count: the number of ranks in the set, at least 1.
      other_rank_count: the number of other ranks, at least 1.

    Returns:
      The CDF at `count` of BetaBinomial(`image_count`, `rank_count`, `other_rank_count`).
    """
    if count >= image_count:
        return 1.0
    # The first `draw_count` of all sorted scores must include `rank_count` calibration scores.
    calibration_count, draw_count = rank_count + other_rank_count - 1, count + rank_count
    log_total = _compute_log_binomial(calibration_count + image_count, draw_count)
    log_terms = (
        _compute_log_binomial(calibration_count, k)
        + _compute_log_binomial(image_count, draw_count - k)
        for k in range(rank_count, min(calibration_count, draw_count) + 1)
    )
    return min(math.fsum(math.exp(term - log_total) for term in log_terms), 1.0)


def compute_drift_test(
    image_count: int, lower_count: int, upper_count: int, group_count: int, excluded_count: int = 0
) -> tuple[float, float] | None:
    """Quantify the drift that `detect_drift` tests for, from the same counts.

    The null hypothesis is that at least half of the images are independent and exchangeable with
    the calibration groups, and that the others are outliers below both bins.

    Args:
      image_count: the number of scored images.
      lower_count: the number of p-values in the lower bin of `count_p_value_bins`.
      upper_count: the number of p-values in its upper bin.
      group_count: the number of calibration groups.
      excluded_count: how many of those groups have no score, which lowers every p-value.

    Returns:
      The statistic and its p-value, or None if there is no image or a bin has no calibration rank.
      The statistic is the missing fraction of the upper bin's expected count: about 0 without
      drift, and 1 if that bin is empty. The p-value combines two exact tests by Bonferroni's
      correction: for too few images in the upper bin, and for too few in both bins.
    """
    rank_p_values = np.arange(1, group_count - excluded_count + 2) / (group_count + 1)
    lower_ranks, upper_ranks = count_p_value_bins(rank_p_values, group_count)
    if not (image_count and lower_ranks and upper_ranks):
        return None
    binned_count, binned_ranks = lower_count + upper_count, lower_ranks + upper_ranks
    min_inlier_count = math.ceil(image_count / 2)
    expected_count = upper_ranks * max(
        binned_count / binned_ranks, min_inlier_count / (group_count + 1)
    )
    p_value = 2 * min(
        compute_rank_count_cdf(upper_count, binned_count, upper_ranks, lower_ranks),
        compute_rank_count_cdf(
            binned_count, min_inlier_count, binned_ranks, group_count + 1 - binned_ranks
        ),
    )
    return 1 - upper_count / expected_count, min(p_value, 1.0)
