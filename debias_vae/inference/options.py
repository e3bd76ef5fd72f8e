"""Validate the options of `score`, and resolve their defaults."""

import dataclasses
from collections.abc import Iterable
from typing import NamedTuple

from debias_vae.baselines import BASELINES
from debias_vae.config import parse_names, require_choice
from debias_vae.errors import UserError
from debias_vae.inference.scores import LIKELIHOODS
from debias_vae.inference.state import DetectorState

BUILTIN_SCORES = ("score", *LIKELIHOODS)
_DERIVED_COLUMNS = ("p_value", "outlier", "reason", "boxes", "anomaly_area")  # from `score`


class ScoreOptions(NamedTuple):
    """The scores to compute, and the rate at which images are flagged."""

    scores: tuple[str, ...] = ("score",)
    num_samples: int = 1
    alpha: float = 0.0  # 0 flags nothing
    fdr: float | None = None
    keep_hashes: bool = False  # whether the results hold the perceptual hashes


def get_available_scores(state: DetectorState) -> tuple[str, ...]:
    """List the scores that a detector can compute.

    Args:
      state: the state of a fitted detector.

    Returns:
      The built-in scores, and the baselines whose models it has.
    """
    groups = state.likelihood_models.keys()
    return (
        *BUILTIN_SCORES,
        *(k for k, baseline in BASELINES.items() if groups >= set(baseline.needs)),
    )


def validate_rates(alpha: float | None, fdr: float | None = None) -> None:
    """Check rates independently of any detector.

    Args:
      alpha: a false-alarm rate, or None.
      fdr: a false-discovery rate, or None.

    Raises:
      UserError: if both are given, or one is not between 0 and 1.
    """
    if alpha is not None and fdr is not None:
        raise UserError(f"Give alpha or fdr, not both (alpha={alpha}, fdr={fdr}).")
    for name, rate in (("alpha", alpha), ("fdr", fdr)):
        if rate is not None and not 0 < rate < 1:
            raise UserError(f"{name} must lie between 0 and 1, not {rate}.")


def resolve_score_names(
    state: DetectorState, scores: Iterable[str] | None = None, num_samples: int | None = None
) -> ScoreOptions:
    """Resolve requested columns to the scores that they need.

    Args:
      state: the state of a fitted detector.
      scores: column names. None means the built-in scores.
      num_samples: the number of importance samples. None uses `config.num_samples`.

    Returns:
      Options that flag nothing.

    Raises:
      UserError: if the detector cannot compute a score, or `num_samples` is out of range.
    """
    names = ["score" if n in _DERIVED_COLUMNS else n for n in parse_names(scores) or BUILTIN_SCORES]
    for name in names:
        if name in BASELINES and name not in get_available_scores(state):
            raise UserError(f"This detector lacks {name}. Train again with --baselines {name}.")
        require_choice("Each of scores", name, get_available_scores(state))
    samples = state.config.num_samples if num_samples is None else num_samples
    validated = dataclasses.replace(state.config, num_samples=samples)
    return ScoreOptions(tuple(dict.fromkeys(names)), validated.num_samples)


def resolve_options(
    state: DetectorState,
    alpha: float | None = None,
    fdr: float | None = None,
    scores: Iterable[str] | None = None,
    num_samples: int | None = None,
) -> ScoreOptions:
    """Resolve the options of `Detector.score`.

    Args:
      state: the state of a fitted detector.
      alpha: the false-alarm rate. None uses the detector's default.
      fdr: the false-discovery rate, in place of `alpha`.
      scores: column names. None means the built-in scores.
      num_samples: the number of importance samples. None uses `config.num_samples`.

    Returns:
      The options.

    Raises:
      UserError: if a rate, a score or `num_samples` is invalid for this detector.
    """
    validate_rates(alpha, fdr)
    options, calibration = resolve_score_names(state, scores, num_samples), state.calibration
    require_default_score(options, alpha, fdr)
    if "score" not in options.scores or fdr is not None:
        return options._replace(fdr=fdr)
    return options._replace(alpha=calibration.validate_alpha(alpha or calibration.default_alpha))


def require_default_score(options: ScoreOptions, *dependents: object) -> None:
    """Check that the default score is computed if anything depends on it.

    Args:
      options: the resolved options.
      *dependents: rates and outputs, each None if it was not requested.

    Raises:
      UserError: if one is requested without `score`.
    """
    if "score" not in options.scores and any(value is not None for value in dependents):
        raise UserError(
            "alpha, fdr, flags, maps, masks and reports need the default score, but scores is "
            f"{','.join(options.scores)}. Add score to the scores."
        )
