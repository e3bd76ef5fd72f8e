"""Detection metrics, computed independently of the package."""

import pathlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from sklearn.metrics import roc_auc_score

import debias_vae
from benchmarks.harness.tables import Row

DECISION_HEADER = ("AUROC %", "Recall %", "False alarms", "Announced", "Test inliers")


class DecisionMetrics(NamedTuple):
    """The AUROC of a detector, and the outcome of its decisions at the default alpha."""

    auroc: float  # in percent
    recall: float  # in percent
    false_alarm_count: int
    announced_count: float  # alpha times `inlier_count`, the bound on the expected false alarms
    inlier_count: int


def compute_auroc(
    inlier_scores: Float[np.ndarray, " N"], outlier_scores: Float[np.ndarray, " M"]
) -> float:
    """Compute the area under the ROC curve.

    Args:
      inlier_scores: The scores of inliers. Higher means more typical.
      outlier_scores: The scores of outliers.

    Returns:
      The AUROC in percent.
    """
    is_inlier = np.repeat([True, False], [len(inlier_scores), len(outlier_scores)])
    return 100 * float(roc_auc_score(is_inlier, np.concatenate([inlier_scores, outlier_scores])))


def compute_decision_metrics(
    inliers: debias_vae.Scores, outliers: debias_vae.Scores
) -> DecisionMetrics:
    """Compute the columns of `DECISION_HEADER`.

    Args:
      inliers: The results of `Detector.score` on test inliers.
      outliers: Its results on test outliers.

    Returns:
      The metrics.
    """
    return DecisionMetrics(
        auroc=compute_auroc(inliers.score, outliers.score),
        recall=100 * float(outliers.outlier.mean()),
        false_alarm_count=int(inliers.outlier.sum()),
        announced_count=float(inliers.alpha * len(inliers)) * bool(inliers.p_value.min() < 1),
        inlier_count=len(inliers),
    )


def evaluate_detector(
    detector: debias_vae.Detector,
    inliers: Sequence[pathlib.Path] | np.ndarray,
    outliers: Sequence[pathlib.Path] | np.ndarray,
) -> DecisionMetrics:
    """Score test images with the default score, and compute the columns of `DECISION_HEADER`.

    Args:
      detector: The detector.
      inliers: The test inliers.
      outliers: The test outliers.

    Returns:
      The metrics.
    """
    results = (detector.score(images, scores=["score"]) for images in (inliers, outliers))
    return compute_decision_metrics(*results)


def summarize_decisions(metrics: list[DecisionMetrics]) -> Row:
    """Aggregate the metrics of several tasks.

    Args:
      metrics: The metrics of each task.

    Returns:
      A labeled row with the mean AUROC, the mean recall and the total of each count.
    """
    aurocs, recalls, *counts = zip(*metrics, strict=True)
    return ["Mean, or total count", np.mean(aurocs), np.mean(recalls), *map(sum, counts)]
