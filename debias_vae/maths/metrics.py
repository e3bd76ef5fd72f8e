"""Metrics of how well a score separates outliers from inliers."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from debias_vae.maths import shapes


class Metrics(NamedTuple):
    """Fractions in [0, 1], with outliers as the positive class.

    Attributes:
      auroc: the area under the ROC curve.
      auprc: the average precision.
      fpr_at_80_tpr: the false positive rate at a true positive rate of 80%.
      fpr_at_95_tpr: the false positive rate at a true positive rate of 95%.
    """

    auroc: float
    auprc: float
    fpr_at_80_tpr: float
    fpr_at_95_tpr: float


def compute_detection_metrics(
    inliers: Float[np.ndarray, " N"], outliers: Float[np.ndarray, " M"]
) -> Metrics:
    """Compute the detection metrics of a score for which higher is more typical.

    Args:
      inliers: the scores of the inliers.
      outliers: the scores of the outliers.

    Returns:
      The metrics.

    Raises:
      UserError: if an argument is not one-dimensional.
    """
    from sklearn import metrics

    shapes.require_vector("inliers", inliers)
    shapes.require_vector("outliers", outliers)
    is_outlier = np.repeat([False, True], [len(inliers), len(outliers)])
    anomaly_scores = -np.concatenate([inliers, outliers])
    fpr, tpr, _ = metrics.roc_curve(is_outlier, anomaly_scores, drop_intermediate=False)
    return Metrics(
        float(metrics.auc(fpr, tpr)),
        float(metrics.average_precision_score(is_outlier, anomaly_scores)),
        *(float(fpr[np.searchsorted(tpr, min_tpr)]) for min_tpr in (0.8, 0.95)),
    )


def compute_best_f1(inliers: Float[np.ndarray, " N"], outliers: Float[np.ndarray, " M"]) -> float:
    """Compute the highest F1 score that any threshold gives, with outliers as the positive class.

    Args:
      inliers: the scores of the inliers. Higher is more typical.
      outliers: the scores of the outliers.

    Returns:
      A fraction in [0, 1].
    """
    true_positives, false_positives = (
        np.searchsorted(np.sort(scores), outliers, side="right") for scores in (outliers, inliers)
    )
    return float(np.max(2 * true_positives / (true_positives + false_positives + len(outliers))))
