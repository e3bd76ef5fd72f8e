"""`debias-vae evaluate`: measure a detector, and optionally write the results as JSON."""

import contextlib
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from debias_vae import storage
from debias_vae.data import output_paths
from debias_vae.data.sources import Images
from debias_vae.detector import Detector
from debias_vae.evaluation.results import Evaluation, ScoreMetrics
from debias_vae.evaluation.run import evaluate
from debias_vae.jobs import outputs
from debias_vae.storage import saving


def _to_records(by_set: Mapping[str, Sequence[Any]]) -> dict[str, list[dict[str, Any]]]:
    return {name: [record._asdict() for record in records] for name, records in by_set.items()}


def _to_record(metrics: ScoreMetrics) -> dict[str, float]:
    return {name: value for name, value in metrics._asdict().items() if value is not None}


def evaluate_to_file(
    detector: Detector,
    inliers: Images,
    outliers: Sequence[str],
    out: storage.PathLike | None,
    scores: Iterable[str] | None = None,
    num_samples: int | None = None,
    workdir: storage.PathLike | None = None,
    masks: storage.PathLike | None = None,
) -> Evaluation:
    """Measure a detector as `debias_vae.evaluate` does.

    Args:
      detector: the detector to measure.
      inliers: one or several SOURCEs of normal images.
      outliers: SOURCEs of anomalous images, each measured separately.
      out: a JSON file to write.
      scores: the scores to measure.
      num_samples: the importance samples of the likelihoods.
      workdir: where `detector` was loaded from, so that `out` is no link to its files.
      masks: a directory with each outlier's ground-truth mask.

    Returns:
      The results.

    Raises:
      UserError: if a source has no readable image, a mask cannot be used, or `out` cannot be
        written.
    """
    if out is not None:
        outputs.require_suffix(out, [".json"])
        output_paths.validate_outputs({"out": out}, inputs=[inliers, outliers], workdir=workdir)
    with contextlib.nullcontext() if out is None else saving.open_atomic(out) as file:
        named = {storage.escape_path(source): source for source in outliers}
        result = evaluate(
            detector, inliers, named, scores=scores, num_samples=num_samples, masks=masks
        )
        metrics = {
            name: {score: _to_record(values) for score, values in by_score.items()}
            for name, by_score in result.metrics.items()
        }
        document = {
            "positive_class": "outliers",
            "inliers": storage.escape_path(
                inliers if isinstance(inliers, str) else ", ".join(inliers)
            ),
            "outliers": metrics,
            "alpha": result.alpha,
            "left_out": result.left_out,
            "operating_points": _to_records(result.operating_points),
            "misses": _to_records(result.misses),
        }
        if file is not None:
            file.write(json.dumps(document, indent=2).encode() + b"\n")
    return result
