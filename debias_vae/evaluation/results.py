"""The results of an evaluation, and their table."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from debias_vae import storage

_MAX_LISTED_MISSES = 20
_TITLES = ("AUROC %", "AUPRC %", "FPR@80 %", "FPR@95 %", "Best F1 %")


class ScoreMetrics(NamedTuple):
    """The metrics of one score on one set of outliers, as fractions."""

    auroc: float
    auprc: float  # the average precision
    fpr_at_80_tpr: float
    fpr_at_95_tpr: float
    best_f1: float  # the maximum over all thresholds
    pixel_auroc: float | None = None  # given for the default score, with masks
    aupro: float | None = None  # likewise; up to a false positive rate of 0.3


class OperatingPoint(NamedTuple):
    """The result of flagging at one alpha."""

    alpha: float
    outliers_caught: int
    outliers: int
    inliers_flagged: int
    inliers: int


class Miss(NamedTuple):
    """An outlier that is not flagged."""

    id: str | int
    p_value: float


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """The results for each set of outliers, which are the positive class. Print it for a table."""

    metrics: Mapping[str, Mapping[str, ScoreMetrics]]  # by outlier set, then by score
    unreadable: int  # these are left out too
    operating_points: Mapping[str, list[OperatingPoint]]
    misses: Mapping[str, list[Miss]]  # at `alpha`, in ascending order of p-value
    alpha: float  # the detector's default
    left_out: int = 0  # training images, and images that were on both sides

    def _format_decisions(self, name: str) -> Iterator[str]:
        yield f"  {'alpha':16}{'Outliers caught':>24}{'Inliers flagged':>24}"
        for alpha, caught, outliers, flagged, inliers in self.operating_points[name]:
            label = f"{alpha:.3g}" + " (default)" * (alpha == self.alpha)
            cells = (
                f"{k:,} of {n:,} ({k / n:.1%})" for k, n in ((caught, outliers), (flagged, inliers))
            )
            yield f"  {label:16}" + "".join(f"{cell:>24}" for cell in cells)
        if misses := self.misses[name]:
            yield f"  Missed at alpha {self.alpha:.3g}:"
        for miss in misses[:_MAX_LISTED_MISSES]:
            yield f"    p {miss.p_value:<8.3g}{storage.escape_path(miss.id)}"
        if len(misses) > _MAX_LISTED_MISSES:
            yield f"    and {len(misses) - _MAX_LISTED_MISSES:,} more, which --out lists."

    def __str__(self) -> str:
        lines = []
        for name, by_score in self.metrics.items():
            lines.append(f"Outliers (the positive class): {name}")
            lines.append(f"  {'':16}" + "".join(f"{title:>10}" for title in _TITLES))
            for score, values in by_score.items():
                cells = (
                    f"{100 * value:10.2f}" for value in values[: len(_TITLES)] if value is not None
                )
                lines.append(f"  {score:16}" + "".join(cells))
            lines += (
                f"  Pixel AUROC {100 * x.pixel_auroc:.2f}%, AUPRO {100 * x.aupro:.2f}%"
                for x in by_score.values()
                if x.pixel_auroc is not None and x.aupro is not None
            )
            lines += self._format_decisions(name) if name in self.misses else ()
        if self.left_out:
            lines.append(
                f"Left out {self.left_out:,} images that were trained on, or on both sides."
            )
        return "\n".join(lines)
