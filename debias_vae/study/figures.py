"""`debias-vae figures`: the paper's Figures 1 to 10, from a finished study."""

import functools
from collections.abc import Callable, Mapping

import numpy as np
from matplotlib.figure import Figure

from debias_vae import progress, storage
from debias_vae.data.sources.named import get_label
from debias_vae.study import plots, tables, timing
from debias_vae.study.results import Results, read_results
from debias_vae.study.study_datasets import CONTRAST_SWEEP, CONTRASTS, INTENSITIES, INTENSITY_SWEEP

_IMAGES_PER_ROW = 8
_CHANNEL_LABELS = {1: "Gray", 3: "Color"}


def _plot_extremes(method: str, title: str, results: Results) -> Figure:
    """Return each featured pair's score histograms, and its highest and lowest scoring inliers."""
    pairs = results.get_featured_pairs()
    figure = plots.create_figure(len(pairs), 2, (5.2, 2.9))
    for (inliers, outliers), left, right in zip(
        pairs, figure.axes[::2], figure.axes[1::2], strict=True
    ):
        scores = {
            get_label(name): results.get_first_run(inliers, method, name)
            for name in (inliers, outliers)
        }
        plots.histograms(left, f"{title}, {get_label(inliers)} VAE", scores)
        images = results.images[inliers] / 255
        ranked = images[np.argsort(scores[get_label(inliers)][: len(images)])]
        rows = {"highest": ranked[::-1][:_IMAGES_PER_ROW], "lowest": ranked[:_IMAGES_PER_ROW]}
        plots.image_rows(right, f"{get_label(inliers)} test images", rows)
    return figure


def _plot_intensity_sweep(results: Results) -> Figure:
    """Return the likelihood of constant images against their intensity."""
    inliers = results.get_featured_pairs()[0][0]
    uncorrected, corrected = (
        results.get_first_run(inliers, method, INTENSITY_SWEEP)
        for method in ("ll", "bc_unstretched")
    )
    figure = plots.create_figure(1, 1, (6.0, 3.8))
    (axes,) = figure.axes
    axes.plot(INTENSITIES, uncorrected, color=plots.BLUE, label="log-likelihood")
    axes.plot(
        INTENSITIES,
        uncorrected - corrected,
        "--",
        color=plots.GREEN,
        label="perfect reconstruction",
    )
    axes.plot(INTENSITIES, corrected, color=plots.ORANGE, label="bias-corrected")
    axes.set(title=f"Constant images, {get_label(inliers)} VAE", xlabel="intensity", ylabel="nats")
    axes.legend(frameon=False, loc="upper center")
    return figure


def _plot_contrast_sweep(results: Results) -> Figure:
    """Return the likelihood of smooth patterns against their contrast."""
    inliers = results.get_featured_pairs()[-1][0]
    figure = plots.create_figure(1, 1, (6.0, 3.8))
    (axes,) = figure.axes
    curves = (
        ("ll", plots.BLUE, "log-likelihood"),
        ("bc", plots.ORANGE, "stretched and bias-corrected"),
    )
    for method, color, label in curves:
        scores = results.get_first_run(inliers, method, CONTRAST_SWEEP)
        axes.plot(CONTRASTS, scores.reshape(len(CONTRASTS), -1).mean(1), color=color, label=label)
    axes.set(title=f"Smooth patterns, {get_label(inliers)} VAE", xlabel="contrast", ylabel="nats")
    axes.legend(frameon=False)
    return figure


def _plot_auroc_panels(
    results: Results, inlier_sets: list[str], methods: Mapping[str, str], title: str
) -> Figure | None:
    """Return one AUROC matrix of outlier sets by methods per inlier set, or None for no sets."""
    if not inlier_sets:
        return None
    column_count = min(len(inlier_sets), 2)
    figure = plots.create_figure(
        -(-len(inlier_sets) // column_count), column_count, (2.2 + 0.5 * max(len(methods), 4), 3.2)
    )
    figure.suptitle(title)
    for axes in figure.axes[len(inlier_sets) :]:
        axes.set_visible(False)
    for axes, inliers in zip(figure.axes, inlier_sets, strict=False):
        rows = [*results.list_outlier_sets(inliers), None]  # None selects the mean
        aurocs = np.array(
            [
                [results.get_aurocs(inliers, m, outliers).mean() for m in methods]
                for outliers in rows
            ]
        )
        axes.imshow(aurocs, cmap="RdBu", vmin=0, vmax=100, aspect="auto")
        for (row, column), value in np.ndenumerate(aurocs):
            text_color = "white" if abs(value - 50) > 30 else "black"
            axes.text(column, row, f"{value:.0f}", ha="center", va="center", color=text_color)
        axes.axhline(len(rows) - 1.5, color="white", linewidth=3)
        axes.set_xticks(range(len(methods)), methods.values(), rotation=30, ha="right")
        axes.set_yticks(range(len(rows)), [get_label(name) if name else "mean" for name in rows])
        axes.set(title=f"{get_label(inliers)} VAE", frame_on=False)
    return figure


def _plot_auroc_grid(channels: int, results: Results) -> Figure | None:
    """Return the AUROC matrices of the data sets with this number of `channels`."""
    title = f"{_CHANNEL_LABELS[channels]} images: AUROC % for each set of outliers"
    return _plot_auroc_panels(
        results, results.list_datasets(channels), tables.get_method_labels(results), title
    )


def _plot_inference_times(results: Results) -> Figure:
    """Return each method's time per image, which this measures on the current machine."""
    channel_counts = [channels for channels in _CHANNEL_LABELS if results.list_datasets(channels)]
    figure = plots.create_figure(2, len(channel_counts), (5.2, 3.0))
    methods = tables.get_method_labels(results)
    for channels, top, bottom in zip(
        channel_counts, figure.axes, figure.axes[len(channel_counts) :], strict=False
    ):
        times = timing.measure_milliseconds(results.config, channels, methods)
        labels = [methods[method].replace(" (", "\n(") for method in times]
        heights = np.array([*times.values()])
        top.bar_label(top.bar(labels, heights, color=plots.BLUE, log=True), fmt="{:.3g}")
        top.set(
            title=f"{_CHANNEL_LABELS[channels]}, {results.config.num_samples} samples",
            ylabel="ms per image",
        )
        bottom.bar_label(
            bottom.bar(labels, heights / times["bc"], color=plots.ORANGE, log=True), fmt="{:.1f}×"
        )
        bottom.set(ylabel="BC's speed-up")
    return figure


def _plot_other_visible(visible: str, results: Results) -> Figure | None:
    """Return the AUROCs before and after the correction, under the distribution `visible`."""
    methods = {f"{visible}_ll_stretched": "before", f"{visible}_bc": "corrected"}
    names = [name for name in results.images if len(results.get_aurocs(name, f"{visible}_bc"))]
    return _plot_auroc_panels(
        results, names, methods, f"{visible.replace('_', ' ').title()} VAE: AUROC %"
    )


FIGURES: Mapping[int, Callable[[Results], Figure | None]] = {
    1: functools.partial(_plot_extremes, "ll", "Log-likelihood"),
    2: _plot_intensity_sweep,
    3: _plot_contrast_sweep,
    4: functools.partial(_plot_extremes, "bc", "Bias-corrected"),
    5: functools.partial(_plot_auroc_grid, 1),
    6: functools.partial(_plot_auroc_grid, 3),
    7: _plot_inference_times,
    8: functools.partial(_plot_other_visible, "bernoulli"),
    9: functools.partial(_plot_other_visible, "categorical"),
    10: functools.partial(_plot_other_visible, "truncated_gaussian"),
}


def draw_figures(workdir: storage.PathLike) -> list[str]:
    """Write `figures/figure_N.png` for each figure that the study has data for.

    Figure 7 is timed during this call, so the machine should be idle.

    Args:
      workdir: the directory of a finished study.

    Returns:
      The paths of the written files.

    Raises:
      UserError: if `workdir` has no finished study or cannot be written.
    """
    root = storage.as_path(workdir)
    results, paths = read_results(root), []
    for number, plot_figure in FIGURES.items():
        if figure := plot_figure(results):
            paths.append(str(root / "figures" / f"figure_{number}.png"))
            plots.save_figure(figure, paths[-1])
        else:
            progress.log_message(f"The study has no data for Figure {number}.")
    return paths
