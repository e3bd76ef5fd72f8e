"""The components of the default score, which is minus the sum of their normalized scores.

To add one, write a module that implements `Scorer`, list it in `SCORERS` and `ScorerStates`, and
give its state's keys in `serialization.keys`. A saved detector keeps its own scorers.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Shaped

from debias_vae.config import Config
from debias_vae.maths.regions import Region
from debias_vae.scorers import background, embedding, image_quality, reconstruction
from debias_vae.scorers.background import BackgroundState
from debias_vae.scorers.base import AnomalyScores, Scorer
from debias_vae.scorers.embedding import EmbeddingState
from debias_vae.scorers.image_quality import ImageQualityState
from debias_vae.scorers.reconstruction import ReconstructionState

SCORERS: Mapping[str, Scorer[Any]] = {
    "reconstruction": reconstruction,
    "embedding": embedding,
    "background": background,
    "image_quality": image_quality,
}


class ScorerStates(NamedTuple):
    """The state of each of `SCORERS`, or None if the detector does not have it."""

    image_quality: ImageQualityState
    reconstruction: ReconstructionState | None = None
    embedding: EmbeddingState | None = None
    background: BackgroundState | None = None

    def get_region(self, config: Config) -> Region:
        """Return the part of the frame that is scored in detail.

        Args:
          config: the detector's.

        Returns:
          Its left, top, right and bottom, as fractions.
        """
        return self.embedding.framing.region if self.embedding else config.get_explicit_region()

    def get_enabled(self) -> dict[str, Any]:
        """Return the states that are not None, by scorer name."""
        return {name: state for name, state in self._asdict().items() if state is not None}


def combine_scores(normalized_scores: AnomalyScores) -> Float[np.ndarray, " N"]:
    """Compute the default score.

    Args:
      normalized_scores: those of every scorer, in NumPy or JAX.

    Returns:
      Minus their sum, so higher is more typical.
    """
    return -sum(normalized_scores.values())  # type: ignore[return-value]


def select_reasons(normalized_scores: AnomalyScores) -> Shaped[np.ndarray, " N"]:
    """Describe what is most anomalous about each image.

    Args:
      normalized_scores: those of every scorer.

    Returns:
      The text of the first score above its `REASON_THRESHOLD`, or else of the largest. Darkness
      also lowers contrast and color, so the order of `REASONS` puts causes first.
    """
    entries = [
        (text, normalized_scores[name], [scorer.REASON_THRESHOLD])
        for scorer in SCORERS.values()
        for name, text in scorer.REASONS.items()
        if name in normalized_scores
    ]
    texts, values, thresholds = map(np.array, zip(*entries, strict=True))
    exceeds = values > thresholds
    return texts.astype(object)[np.where(exceeds.any(0), exceeds.argmax(0), values.argmax(0))]
