"""`debias-vae demo`: reproduce the paper's main result in under a minute."""

import warnings

import numpy as np

from debias_vae import Config, Notice, demo, fit, storage
from debias_vae.data import sources
from debias_vae.jobs.scoring import score_to_file
from debias_vae.maths import metrics
from debias_vae.study import plots

STEPS = 250
_OUTLIER_COUNT = 12  # in the report

_COLUMN_TITLES = {
    "log_likelihood": "Log-likelihood, before the correction",
    "bias_corrected": "Log-likelihood, after the correction",
    "score": "This package's default score",
}


def run_demo(workdir: storage.PathLike, steps: int = STEPS) -> str:
    """Train on Fashion-MNIST, and score MNIST as outliers.

    Args:
      workdir: the directory for the detector, histograms.png, report.html and scores.csv.
      steps: the VAE's training steps.

    Returns:
      The text to print: the AUROCs, a summary of the report, and the output paths.

    Raises:
      UserError: if `workdir` cannot be written or holds another run.
    """
    images, directory = demo.images(), storage.as_path(workdir)
    # The data has no invalid images or duplicates, and digits need only a brief transform training.
    config = Config(
        steps=steps, pose_steps=1.6, validations=1, screen=False, group_duplicates=False
    )
    detector = fit(images["fashion_train"], workdir=directory, config=config)
    with warnings.catch_warnings(action="ignore", category=Notice):  # MNIST would report drift
        fashion, mnist = (detector.score(images[name]) for name in ("fashion_test", "mnist"))
    lines = ["AUROC % with Fashion-MNIST as inliers and MNIST as outliers:"]
    figure = plots.create_figure(1, len(_COLUMN_TITLES), (4.2, 3.2))
    for axes, (column, title) in zip(figure.axes, _COLUMN_TITLES.items(), strict=True):
        inliers, outliers = getattr(fashion, column), getattr(mnist, column)
        lines.append(
            f"  {title:40}{100 * metrics.compute_detection_metrics(inliers, outliers).auroc:6.1f}"
        )
        plots.histograms(axes, title, {"Fashion-MNIST": inliers, "MNIST": outliers})
    plots.save_figure(figure, directory / "histograms.png")

    mixed = np.concatenate(
        [images["fashion_test"], images["mnist"][:: 1000 // _OUTLIER_COUNT][:_OUTLIER_COUNT]]
    )
    source = sources.open_source(mixed)._replace(
        name=f"1,000 Fashion-MNIST images and {_OUTLIER_COUNT} MNIST digits"
    )
    summary = score_to_file(detector, source, directory / "scores.csv", directory / "report.html")
    paths = [f"  {directory / name}" for name in ("histograms.png", "report.html", "scores.csv")]
    return "\n".join([*lines, "", f"The report covers {source.name}. {summary}", *paths])
