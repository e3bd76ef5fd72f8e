"""Find the calibration scores that lie beyond the tail that the others support."""

import numpy as np
from jaxtyping import Float

# The tail is an exponential through these two quantiles, which a few outliers hardly move.
_LOWER_LEVEL, _UPPER_LEVEL = 0.5, 0.85
# Its scale is about as precise as a mean of this fraction of the samples. With that uncertainty,
# a new sample has a Lomax distribution.
_EFFECTIVE_FRACTION = 0.2
_MIN_SCALE = 0.5  # nats; identical inliers differ by less
_MAX_TAIL_PROBABILITY = 0.03  # a more probable score is kept, however many others are excluded
_MIN_GROUP_COUNT = 10
_MAX_ITERATIONS = 5
_MAX_LEVEL, _MAX_LEVEL_GROUP_COUNT = 0.1, 300

STRICT_LEVEL = 0.03  # excludes only the extremes


def compute_trimming_level(group_count: float) -> float:
    """Choose the Benjamini-Hochberg level at which a training set is trimmed.

    A clean set whose tail is exponential loses `level / (1 - level)**2` groups on average. Real
    tails are heavier, and a higher level excludes rare but normal kinds of images. In a large set,
    the error of the tail's model exceeds the sampling error, so the level falls further.

    Args:
      group_count: the number of independent samples.

    Returns:
      0.1 for up to 300 groups, and less for more.
    """
    return float(
        np.clip(_MAX_LEVEL * _MAX_LEVEL_GROUP_COUNT / group_count, STRICT_LEVEL, _MAX_LEVEL)
    )


def _apply_benjamini_hochberg(
    scores: Float[np.ndarray, " N"], weights: Float[np.ndarray, " N"], level: float
) -> float:
    """Return the highest of the ascending `scores` that is rejected, or minus infinity."""
    limit, ranks = -np.inf, np.maximum(weights.cumsum(), 1) / weights.sum()
    for _ in range(_MAX_ITERATIONS):
        kept = scores > limit
        if (count := weights[kept].sum()) < _MIN_GROUP_COUNT:
            break
        fractions = (weights[kept].cumsum() - weights[kept] / 2) / count
        median, start = np.interp([1 - _LOWER_LEVEL, 1 - _UPPER_LEVEL], fractions, scores[kept])
        scale = max((median - start) / np.log((1 - _LOWER_LEVEL) / (1 - _UPPER_LEVEL)), _MIN_SCALE)
        samples, excess = _EFFECTIVE_FRACTION * count, (start - scores).clip(0) / scale
        probabilities = (1 - _UPPER_LEVEL) * (1 + excess / samples) ** -samples
        is_rejected = probabilities <= np.minimum(level * ranks, _MAX_TAIL_PROBABILITY)
        limit = scores[is_rejected].max(initial=limit)
    return float(limit)


def find_score_limit(
    scores: Float[np.ndarray, " N"], weights: Float[np.ndarray, " N"], level: float
) -> float:
    """Test each score against the others' tail, at a false-discovery rate.

    The more scores lie far out, the less extreme each needs to be, so a set with many subtle
    defects is cut deeper than a clean one. Extreme scores are removed first, at `STRICT_LEVEL`, so
    that obvious defects cost no inliers.

    Args:
      scores: held-out scores, where higher is more typical.
      weights: those of a group sum to one.
      level: of the Benjamini-Hochberg procedure.

    Returns:
      The highest score to exclude, or minus infinity.
    """
    order, limit = np.argsort(scores), -np.inf
    for pass_level in (STRICT_LEVEL, level):
        order = order[scores[order] > limit]
        limit = max(limit, _apply_benjamini_hochberg(scores[order], weights[order], pass_level))
    return limit
