"""The geometry of the report's histogram, in a 1000×200 frame with outliers on the left."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from debias_vae.inference.calibration import Calibration

WIDTH, HEIGHT = 1000, 200
_BIN_EDGES = np.linspace(0.0, 12.0, 181)  # of log(1 - score)
_TICKS = (0, 1, 3, 10, 30, 100, 300, 1_000, 10_000, 100_000)
_MAX_BARS = 48
_MAX_DENSITY_SAMPLES = 2000


class Bar(NamedTuple):
    """One bar of the histogram, with its image count."""

    x: float
    width: float
    height: float
    images: int


class Chart(NamedTuple):
    """The SVG geometry that the template renders."""

    bars: list[Bar]
    reference: str  # SVG points: the calibration images' density, scaled to as many images
    threshold: float | None
    ticks: list[tuple[float, str]]


def count_scores(scores: Float[np.ndarray, " N"]) -> Int[np.ndarray, " bins"]:
    """Bin scores.

    Args:
      scores: finite default scores.

    Returns:
      The count in each bin. The last bin also includes all lower scores.
    """
    return np.histogram(np.log1p(-scores).clip(max=_BIN_EDGES[-1]), _BIN_EDGES)[0]


def _estimate_density(
    calibration: Calibration, points: Float[np.ndarray, " P"]
) -> Float[np.ndarray, " P"]:
    """Return a kernel density estimate. Unlike SciPy's, it accepts identical scores."""
    values = np.log1p(-calibration.scores[:: -(-len(calibration) // _MAX_DENSITY_SAMPLES)])
    bandwidth = max(0.9 * np.ptp(np.quantile(values, [0.25, 0.75])) * len(values) ** -0.2, 0.05)
    kernels = np.exp(-0.5 * ((points[:, None] - values) / bandwidth) ** 2)
    return kernels.mean(1) / (bandwidth * np.sqrt(2 * np.pi))


def build_chart(
    counts: Int[np.ndarray, " bins"], calibration: Calibration | None, threshold: float | None
) -> Chart:
    """Lay out the histogram. Heights are square roots, so that a single outlier is visible.

    Args:
      counts: the result of `count_scores`.
      calibration: the source of the reference line, or None to omit it.
      threshold: the score below which images are flagged, if any.

    Returns:
      The geometry.
    """
    bin_width, last_edge = _BIN_EDGES[1], _BIN_EDGES[np.flatnonzero(counts).max(initial=0)]
    bin_count = min(
        int(max(last_edge, np.log1p(-(threshold or 0)), 2.5) / bin_width) + 4, len(counts)
    )
    bins_per_bar = -(-bin_count // _MAX_BARS)
    bars = np.add.reduceat(counts[:bin_count], np.arange(0, bin_count, bins_per_bar))
    end, width = len(bars) * bins_per_bar * bin_width, WIDTH / len(bars)
    points, expected = np.linspace(0, end, 200), np.zeros(0)
    if calibration is not None:
        expected = _estimate_density(calibration, points) * counts.sum() * end / len(bars)
    max_count = max(bars.max(), expected.max(initial=1))

    def to_x(logarithm: float) -> float:
        return round(WIDTH * (1 - float(logarithm / end)), 1)

    def to_height(count: float) -> float:
        return round(HEIGHT * float(np.sqrt(count / max_count)), 1)

    return Chart(
        [
            Bar(
                round(WIDTH - (i + 1) * width, 1),
                round(0.9 * width, 1),
                max(to_height(n), 2),
                int(n),
            )
            for i, n in enumerate(bars)
            if n
        ],
        " ".join(
            f"{to_x(x)},{HEIGHT - to_height(n):.1f}" for x, n in zip(points, expected, strict=False)
        ),
        None if threshold is None else to_x(np.log1p(-threshold)),
        [(to_x(np.log1p(tick)), f"{-tick:,}") for tick in _TICKS if np.log1p(tick) <= end],
    )
