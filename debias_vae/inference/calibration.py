"""The inlier scores from which p-values are computed, and the alphas that they support."""

from __future__ import annotations

import dataclasses
import functools

import numpy as np
from jaxtyping import Float, Int

from debias_vae.errors import UserError
from debias_vae.maths import conformal

DEFAULT_ALPHA = 0.01
COMMON_ALPHAS = (0.1, 0.05, 0.025, 0.01, 0.005, 0.001, 0.0001)
_CONFIDENCE = 0.9
_MIN_SCORE_RANGE = 1.0  # identical inliers differ by rounding, which must not flag one


@dataclasses.dataclass(frozen=True, eq=False)
class Calibration:
    """Inliers' scores in ascending order, each from a fit without that image's group."""

    scores: Float[np.ndarray, " M"]
    weights: Float[np.ndarray, " M"]  # those of a group sum to one
    hashes: Float[np.ndarray, "K 33"]  # of the images, so that none is added twice
    alpha: float = 0.0  # the user's default, or 0
    # The groups that screening excluded. They set no threshold, and still count as samples: an
    # inlier has `p <= alpha` with a probability of at most alpha plus their fraction.
    excluded_weight: float = 0.0

    def __len__(self) -> int:
        return len(self.scores)

    @functools.cached_property
    def steps(self) -> Float[np.ndarray, " M+1"]:
        """The p-values that can occur."""
        return conformal.steps(np.append(self.weights, self.excluded_weight))[:-1]

    @functools.cached_property
    def group_count(self) -> int:
        """The number of independent samples, or 1 if there is none."""
        return max(round(float(self.weights.sum()) + self.excluded_weight), 1)

    @property
    def is_empty(self) -> bool:
        """Whether no score is held out, as with one training photo. Every p-value is then 1."""
        return not self.weights.any()

    @property
    def min_alpha(self) -> float:
        """The smallest p-value."""
        return conformal.compute_min_alpha(self.group_count)

    @property
    def default_alpha(self) -> float:
        """The alpha that applies where none is given."""
        return max(self.alpha or DEFAULT_ALPHA, self.min_alpha)

    def compute_p_values(self, scores: Float[np.ndarray, " N"]) -> Float[np.ndarray, " N"]:
        """Rank scores among the calibration scores.

        Args:
          scores: default scores, or NaN.

        Returns:
          The fraction of the inliers that score at most as high, or NaN.
        """
        margin = max(_MIN_SCORE_RANGE - (self.scores[-1] - self.scores[0]), 0) * (len(self) > 1)
        return conformal.compute_p_values(scores + margin, self.scores, self.steps)

    def format_sample_size(self) -> str:
        """Return a phrase such as '200 images in 10 groups of near-duplicates'."""
        if self.is_empty:
            return "0 images"
        count = round(float(self.weights.sum()))
        groups = f" in {count:,} groups of near-duplicates" if count < len(self) else ""
        excluded = f" and {self.excluded_weight:,.0f} excluded" if self.excluded_weight else ""
        return f"{len(self):,} images{groups}{excluded}"

    def format_alpha_error(self, alpha: float) -> str:
        """Explain why an alpha is not supported.

        Args:
          alpha: a value below `min_alpha`.

        Returns:
          A clause with the required and the actual sample size.
        """
        return (
            f"alpha {alpha:.3g} needs {conformal.compute_min_group_count(alpha):,} calibration "
            f"images that are not duplicates, and there are {self.format_sample_size()}"
        )

    def validate_alpha(self, alpha: float) -> float:
        """Check that a p-value can reach `alpha`.

        Args:
          alpha: the requested false-alarm rate.

        Returns:
          `alpha`.

        Raises:
          UserError: if it is below `min_alpha`.
        """
        if alpha < self.min_alpha:
            raise UserError(
                f"{self.format_alpha_error(alpha)}. Use an alpha above {self.min_alpha:.3g}, or "
                "add images with calibrate --add."
            )
        return alpha

    def format_supported_alphas(self) -> str:
        """Return the minimum alpha, and the common values above it."""
        alphas = ", ".join(f"{alpha:g}" for alpha in COMMON_ALPHAS if alpha >= self.min_alpha)
        return f"{self.min_alpha:.3g}" + (f" (supports {alphas})" if alphas else "")

    def format_fpr_interval(self) -> str:
        """Return the interval in which this detector's own false-alarm rate probably lies."""
        if self.is_empty:
            return "0%, as nothing is flagged"
        alpha, count = self.default_alpha, self.group_count
        low = conformal.compute_fpr_interval(alpha, count, _CONFIDENCE)[0]
        # At worst, every excluded image was an inlier.
        high = conformal.compute_fpr_interval(
            alpha + self.excluded_weight / (count + 1), count, _CONFIDENCE
        )[1]
        excluded = f"; it includes the {self.excluded_weight / max(count, 1):.1%} excluded"
        return (
            f"{100 * low:.2g}% to {100 * high:.2g}% of inliers at alpha {alpha:.3g} "
            f"({_CONFIDENCE:.0%} interval{excluded if self.excluded_weight else ''})"
        )

    def __str__(self) -> str:
        if self.is_empty:
            return (
                "One training photo leaves no score to calibrate on: scores rank images, but every "
                "p-value is 1 and nothing is flagged. Add inliers with `debias-vae update`."
            )
        return (
            f"Calibrated on {self.format_sample_size()}. "
            f"The minimum alpha is {self.format_supported_alphas()}.\n"
            f"The true false-alarm rate is probably {self.format_fpr_interval()}."
        )


def build_calibration(
    scores: Float[np.ndarray, " M"],
    groups: Int[np.ndarray, " M"],
    hashes: Float[np.ndarray, "M 33"],
    base: Calibration | None = None,
) -> Calibration:
    """Build a calibration in which each group has a total weight of one.

    Args:
      scores: held-out inliers' default scores.
      groups: each image's group.
      hashes: the images' perceptual hashes.
      base: a calibration to extend.

    Returns:
      The calibration, with no stored alpha.
    """
    arrays = [(scores, conformal.compute_group_weights(groups), hashes)]
    arrays += [] if base is None or base.is_empty else [(base.scores, base.weights, base.hashes)]
    scores, weights, hashes = map(np.concatenate, zip(*arrays, strict=True))
    order = np.argsort(scores)
    excluded_weight = 0.0 if base is None else base.excluded_weight
    return Calibration(scores[order].astype(float), weights[order], hashes, 0.0, excluded_weight)
