"""Hue histograms, and the limits that they keep to where the inliers' hues are stable."""

from typing import Any

import numpy as np
from jaxtyping import Float

from debias_vae.maths.shapes import AnyArray

_BIN_COUNT = 18
_MIN_CHROMA = 0.06  # of the image's peak; a drift of the white balance stays below it
_MIN_AREA = 0.005  # of the frame; smaller areas are noise
_AREA_FACTOR = 3.0  # a hue that the inliers have may cover this many times their area
_NATS_PER_UNIT = 20.0


def compute_histograms(images: Float[AnyArray, "N S S C"]) -> Float[AnyArray, "N B"]:
    """Measure how much of each frame has each hue.

    Args:
      images: gray or RGB, in NumPy or JAX.

    Returns:
      The logarithm of each bin's area, in which pixels that are nearly gray do not count.
    """
    xp: Any = images.__array_namespace__()
    planes = images.reshape(len(images), images.shape[1] ** 2, images.shape[3]).swapaxes(1, 2)
    planes = planes / (planes.max((1, 2), keepdims=True) + 1e-6)
    red, green, blue = planes[:, 0], planes[:, images.shape[3] // 2], planes[:, -1]
    x, y = red - (green + blue) / 2, (green - blue) * 0.75**0.5
    chroma = xp.sqrt(x**2 + y**2) + 1e-6
    angles = np.linspace(0, 2 * np.pi, _BIN_COUNT, endpoint=False, dtype=np.float32)[None, :, None]
    cosines = (x / chroma)[:, None] * np.cos(angles) + (y / chroma)[:, None] * np.sin(angles)
    edge = float(np.cos(2 * np.pi / _BIN_COUNT))  # a bin reaches to the centers of its neighbors
    weights = (chroma / _MIN_CHROMA - 1).clip(0, 1)[:, None] * (cosines - edge).clip(0)
    return xp.log(weights.mean(2) / (1 - edge) + _MIN_AREA)


def fit_limits(histograms: Float[np.ndarray, "N B"]) -> Float[np.ndarray, " B"]:
    """Bound the area of each hue.

    Args:
      histograms: the inliers'.

    Returns:
      Each bin's limit. A bin may have the area of its neighbors, so a slight shift of hue
      passes. The margin grows with how far the inliers themselves exceed one another, so the
      limits cannot be reached where their hues vary.
    """
    ranked = np.sort(histograms, axis=0)[::-1]
    largest = ranked[0]
    variability = np.max(largest - ranked[max(len(ranked) // 20, min(2, len(ranked) - 1))])
    areas = np.exp(largest) - _MIN_AREA
    allowed = np.max([_AREA_FACTOR * areas, np.roll(areas, 1), np.roll(areas, -1)], axis=0)
    return np.log(allowed + 1.5 * _MIN_AREA) + 2 * variability


def compute_violation(
    limits: Float[AnyArray, "#N B"], histograms: Float[AnyArray, "N B"]
) -> Float[AnyArray, " N"]:
    """Score hues.

    Args:
      limits: from `fit_limits`.
      histograms: from `compute_histograms`.

    Returns:
      Zero within the limits, and otherwise nats that grow with the largest excess.
    """
    return _NATS_PER_UNIT * (histograms - limits).max(1).clip(0)
