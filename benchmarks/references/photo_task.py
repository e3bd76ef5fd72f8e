"""The input flags and the AUROC that the drivers of photo detectors share."""

import argparse
import pathlib
from collections.abc import Sequence

from sklearn.metrics import roc_auc_score

# The channel statistics that the pretrained backbones expect of values in [0, 1].
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


def add_task_flags(parser: argparse.ArgumentParser) -> None:
    """Define `--train`, `--good` and `--bad`, which each take image files.

    Args:
      parser: The parser that receives the flags.
    """
    splits = {"train": "training inliers", "good": "test inliers", "bad": "test outliers"}
    for name, text in splits.items():
        parser.add_argument(
            f"--{name}", type=pathlib.Path, nargs="+", required=True, metavar="FILE", help=text
        )


def compute_auroc(anomaly_scores: Sequence[float], inlier_count: int) -> float:
    """Compute the area under the ROC curve.

    Args:
      anomaly_scores: The scores of the inliers, then of the outliers. Higher is more anomalous.
      inlier_count: The number of inliers.

    Returns:
      The AUROC in percent.
    """
    is_outlier = [index >= inlier_count for index in range(len(anomaly_scores))]
    return 100 * float(roc_auc_score(is_outlier, anomaly_scores))
