"""Plotting functions shared by the paper's figures, the demo and the notebooks."""

from collections.abc import Mapping

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from debias_vae import storage
from debias_vae.maths import metrics
from debias_vae.storage import saving

BLUE, ORANGE, GREEN = "#3b75af", "#e8853a", "#3f9b55"


def create_figure(row_count: int, column_count: int, panel_size: tuple[float, float]) -> Figure:
    """Create a grid of panels without pyplot's global state.

    Args:
      row_count: the number of rows of panels.
      column_count: the number of columns.
      panel_size: the width and height of each panel, in inches.

    Returns:
      The figure, whose `axes` are in row-major order.
    """
    figure = Figure((panel_size[0] * column_count, panel_size[1] * row_count), layout="constrained")
    for axes in np.ravel(figure.subplots(row_count, column_count, squeeze=False)):
        axes.spines[["top", "right"]].set_visible(False)
    return figure


def save_figure(figure: Figure, path: storage.PathLike) -> None:
    """Write a figure atomically as PNG.

    Args:
      figure: the figure.
      path: the output file.

    Raises:
      UserError: if `path` cannot be written.
    """
    with saving.open_atomic(path) as file:
        figure.savefig(file, format="png", dpi=100)


def histograms(axes: Axes, title: str, scores: Mapping[str, Float[np.ndarray, " N"]]) -> None:
    """Plot the score distributions of inliers and outliers.

    Args:
      axes: the panel to draw on.
      title: the panel's title, to which the AUROC is appended.
      scores: two entries by legend label: the inliers' scores, then the outliers'.
    """
    inliers, outliers = scores.values()
    span = np.quantile(np.concatenate([inliers, outliers]), [0.005, 1.0])
    for (label, values), color in zip(scores.items(), (BLUE, ORANGE), strict=True):
        axes.hist(values, 60, range=tuple(span), density=True, alpha=0.7, color=color, label=label)
    auroc = 100 * metrics.compute_detection_metrics(inliers, outliers).auroc
    axes.set(title=f"{title}\nAUROC {auroc:.1f}", xlabel="nats (higher is more typical)", yticks=[])
    axes.margins(y=0.3)  # space for the legend
    axes.legend(frameon=False)


def image_rows(axes: Axes, title: str, rows: Mapping[str, Float[np.ndarray, "N S S C"]]) -> None:
    """Plot labeled rows of images.

    Args:
      axes: the panel to draw on.
      title: the panel's title.
      rows: the images of each row in [0, 1], by label. All rows have the same shape.
    """
    tiles = np.pad(
        np.stack([*rows.values()]), [(0, 0), (0, 0), (1, 1), (1, 1), (0, 0)], constant_values=1
    )
    montage = np.concatenate([np.concatenate(row, axis=1) for row in tiles])
    axes.imshow(montage.squeeze(), cmap="gray", vmin=0, vmax=1)
    axes.set_yticks(tiles.shape[2] * (np.arange(len(rows)) + 0.5), list(rows))
    axes.set(title=title, xticks=[], frame_on=False)
    axes.tick_params(length=0)
