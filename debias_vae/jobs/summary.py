"""The summary of a scoring job, as a sentence and as JSON. docs/monitoring.md lists the keys."""

import collections
import json
from typing import NamedTuple

from debias_vae.inference import drift
from debias_vae.inference.calibration import Calibration
from debias_vae.inference.drift import BatchStatistics
from debias_vae.provenance import Provenance


class Summary(NamedTuple):
    """The counts of a scoring job."""

    counts: BatchStatistics
    alpha: float  # 0 if there were no p-values
    fdr: float | None = None

    def format_rule(self) -> str:
        """Return how images were flagged."""
        return f"a false-discovery rate of {self.fdr:g}" if self.fdr else f"alpha {self.alpha:.3g}"

    def __str__(self) -> str:
        counts = self.counts
        clauses = [f"{counts.flagged:,} flagged at {self.format_rule()}"] * bool(
            self.alpha or self.fdr
        )
        clauses.append(f"{counts.unreadable:,} unreadable")
        clauses += [f"{counts.converted:,} converted between gray and color"] * bool(
            counts.converted
        )
        return f"Scored {counts.readable:,} of {counts.images:,} images: {', '.join(clauses)}."


def encode_summary(
    provenance: Provenance,
    calibration: Calibration,
    counts: BatchStatistics,
    reason_counts: collections.Counter[str],
) -> bytes:
    """Encode the file that `score --summary` writes.

    Args:
      provenance: the job's. Its `alpha` is None if the default score was not computed.
      calibration: the detector's.
      counts: of all rows.
      reason_counts: the number of flagged, readable images with each reason.

    Returns:
      A JSON object in UTF-8. Values that were not computed are null.
    """
    has_p_values = provenance.alpha is not None
    flag_counts = {
        "flagged": counts.flagged,
        "expected_false_alarms": drift.estimate_false_alarms(
            calibration, counts, provenance.alpha or 0.0
        ),
        "flagged_by_reason": dict(reason_counts.most_common()),
    }
    causes = drift.detect_drift_causes(calibration, counts, has_p_values)
    drift_test = drift.measure_drift(calibration, counts) if has_p_values else None
    statistic, p_value = drift_test or (None, None)
    contents = {
        **provenance._asdict(),
        "counts": {
            "images": counts.images,
            "scored": counts.readable,
            "unreadable": counts.unreadable,
            **(flag_counts if has_p_values else dict.fromkeys(flag_counts)),
        },
        "drift": {
            "detected": bool(causes),
            "causes": causes,
            "statistic": statistic,
            "p_value": p_value,
        },
    }
    return (json.dumps(contents, indent=2, allow_nan=False) + "\n").encode()
