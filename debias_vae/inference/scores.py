"""The results of scoring: one row for each input image."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping

import numpy as np
from jaxtyping import Bool, Float, Shaped

LIKELIHOODS = ("log_likelihood", "bias_corrected")
UNREADABLE = "it is unreadable"
_COLUMNS = ("id", "score", "p_value", "outlier", *LIKELIHOODS, "error", "reason")


@dataclasses.dataclass(frozen=True, eq=False)
class Scores:
    """One array for each output column. Higher always means more typical.

    A number is NaN where the image was unreadable or the column was not requested. The columns in
    `extra` are attributes too: baselines, an audit's columns, and `boxes` and `anomaly_area`.
    `boxes` holds a list of `[left, top, right, bottom]` for each image, which is empty unless the
    image is flagged, or None if it has no score.
    """

    id: Shaped[np.ndarray, " N"]  # the file's path, or the image's index
    score: Float[np.ndarray, " N"]
    p_value: Float[np.ndarray, " N"]
    log_likelihood: Float[np.ndarray, " N"]
    bias_corrected: Float[np.ndarray, " N"]
    error: Shaped[np.ndarray, " N"]  # why the image could not be read, or ""
    top_reason: Shaped[np.ndarray, " N"]  # what is most anomalous about it, flagged or not
    extra: Mapping[str, Shaped[np.ndarray, " N"]]
    alpha: float  # the threshold on `p_value`

    @property
    def outlier(self) -> Bool[np.ndarray, " N"]:
        """Whether `p_value <= alpha`, or the image is unreadable and so must not pass as good."""
        return (self.p_value <= self.alpha) | (self.error != "")

    @property
    def reason(self) -> Shaped[np.ndarray, " N"]:
        """Why each outlier was flagged, and "" for the other images."""
        return np.where(self.error != "", UNREADABLE, np.where(self.outlier, self.top_reason, ""))

    def columns(self) -> dict[str, np.ndarray]:
        """Return the output file's columns in order, ready for `pandas.DataFrame`."""
        return {**{name: getattr(self, name) for name in _COLUMNS}, **self.extra}

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the arrays that `from_arrays` takes."""
        return {**{k: v for k, v in vars(self).items() if isinstance(v, np.ndarray)}, **self.extra}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], alpha: float) -> Scores:
        """Build scores from their arrays.

        Args:
          arrays: by field name. Any other name becomes an extra column.
          alpha: the threshold on `p_value`.

        Returns:
          The scores. Ids that are all indices become an integer array.
        """
        fields = {name: x for name, x in arrays.items() if name in cls.__dataclass_fields__}
        if all(isinstance(value, int) for value in fields["id"]):
            fields["id"] = fields["id"].astype(np.int64)
        return cls(
            **fields, extra={k: x for k, x in arrays.items() if k not in fields}, alpha=alpha
        )

    def take(self, indices: np.ndarray | slice) -> Scores:
        """Select rows.

        Args:
          indices: a slice, a boolean mask or integer indices.

        Returns:
          The scores of those rows.
        """
        return Scores.from_arrays({k: x[indices] for k, x in self.to_arrays().items()}, self.alpha)

    def __len__(self) -> int:
        return len(self.id)

    def __getattr__(self, name: str) -> np.ndarray:
        if name not in vars(self).get("extra", ()):
            raise AttributeError(f"These scores have no column {name!r}.")
        return self.extra[name]


def concatenate_scores(batches: Iterable[Scores]) -> Scores:
    """Concatenate the rows of several batches.

    Args:
      batches: at least one `Scores`, all with the same columns and alpha.

    Returns:
      All rows in order, with the columns in their order.
    """
    arrays, alphas = zip(*((batch.to_arrays(), batch.alpha) for batch in batches), strict=True)
    columns = {name: np.concatenate([batch[name] for batch in arrays]) for name in arrays[0]}
    return Scores.from_arrays(columns, alphas[0])
