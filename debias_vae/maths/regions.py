"""Locate the part in the frames of a fixed camera, by its edges, and measure its size."""

from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from debias_vae.maths.shapes import AnyArray

type Region = tuple[float, float, float, float]  # left, top, right, bottom, as fractions
FULL_FRAME: Region = (0.0, 0.0, 1.0, 1.0)

EDGE_FRACTION = 0.25  # of the part's edge strength; weaker edges belong to the background
_STRENGTH_QUANTILE = 0.995
_OUTLIER_FRACTION = 0.02  # of the images, whose edges may lie beyond the region
_MARGIN = 0.02  # of the frame
_MAX_AREA = 0.6  # a larger region gains too little resolution
_FOREGROUND_QUANTILE = 0.95  # of the images
_FOREGROUND_MARGIN = 1.1  # a factor on the area
_CONTRAST_QUANTILE = 0.98  # of the pixels' distances from the background color
# A plain background varies far less than the part differs from it, and fills most images' border.
_MIN_CONTRAST_RATIO, _MAX_BORDER_FRACTION = 8.0, 0.1


def compute_edges(images: Float[AnyArray, "N S S C"]) -> Float[AnyArray, "N S-1 S-1"]:
    """Compute gradient magnitudes.

    Args:
      images: in NumPy or JAX, at a resolution that is low enough to average out noise.

    Returns:
      The magnitude at each corner between four pixels, in the channel where it is largest.
    """
    xp: Any = images.__array_namespace__()
    diagonals = images[:, 1:, 1:] - images[:, :-1, :-1], images[:, 1:, :-1] - images[:, :-1, 1:]
    return xp.sqrt((diagonals[0] ** 2 + diagonals[1] ** 2).max(3))


def compute_edge_strengths(edges: Float[np.ndarray, "N E E"]) -> Float[np.ndarray, " N"]:
    """Measure the part's edges.

    Args:
      edges: from `compute_edges`.

    Returns:
      The magnitude of each image's strongest edges.
    """
    return np.quantile(edges, _STRENGTH_QUANTILE, axis=(1, 2)) + 1e-6


def find_region(images: Float[np.ndarray, "N S S C"]) -> Region:
    """Find where the part can be.

    Args:
      images: the training frames.

    Returns:
      The box around the edges of nearly all images, enlarged by how much the part moves. It is the
      full frame for textures, scenes, large parts and parts that move about the frame.
    """
    edges, side = compute_edges(images), images.shape[1]
    is_edge = edges > EDGE_FRACTION * compute_edge_strengths(edges)[:, None, None]
    bounds = []
    for occupied in (is_edge.any(1), is_edge.any(2)):
        for margins in (occupied.argmax(1), occupied[:, ::-1].argmax(1)):
            smallest, median = np.quantile((margins + 0.5) / side, [_OUTLIER_FRACTION, 0.5])
            bounds.append(max(float(smallest - (median - smallest) / 2 - _MARGIN), 0.0))
    left, right, top, bottom = bounds
    if (1 - left - right) * (1 - top - bottom) > _MAX_AREA:
        return FULL_FRAME
    return round(left, 3), round(top, 3), round(1 - right, 3), round(1 - bottom, 3)


def measure_foreground(images: Float[np.ndarray, "N S S C"]) -> float:
    """Measure how much of the frame a part on a plain background covers, wherever it lies.

    Args:
      images: the training frames.

    Returns:
      The fraction that suffices for nearly all images, with a margin around the part. It is 1 for
      textures, scenes and parts that extend beyond the frame.
    """
    distances = np.linalg.norm(images - np.median(images, (1, 2), keepdims=True), axis=3)
    noise, contrast = np.quantile(distances, [0.5, _CONTRAST_QUANTILE], axis=(1, 2))
    is_part = distances > EDGE_FRACTION * contrast[:, None, None]
    border = np.concatenate([is_part[:, [0, -1]], is_part[:, :, [0, -1]].swapaxes(1, 2)], 1)
    if np.median(border.mean((1, 2))) > _MAX_BORDER_FRACTION:
        return 1.0
    is_plain = contrast > _MIN_CONTRAST_RATIO * noise
    fractions = np.where(is_plain, _FOREGROUND_MARGIN * is_part.mean((1, 2)), 1)
    return float(np.quantile(fractions, _FOREGROUND_QUANTILE))


def find_outside_corners(region: Region, side: int) -> Bool[np.ndarray, "side-1 side-1"]:
    """Select the background.

    Args:
      region: the part's.
      side: of the images.

    Returns:
      Which positions of `compute_edges` lie outside `region`.
    """
    (left, top, right, bottom), (y, x) = region, (np.indices((side - 1, side - 1)) + 1) / side
    return (x < left) | (x > right) | (y < top) | (y > bottom)


def crop_to_region(values: AnyArray, region: Region) -> AnyArray:
    """Crop images.

    Args:
      values: of shape `[..., H, W, C]`.
      region: the part to keep.

    Returns:
      A view of at least one pixel.
    """
    height, width = values.shape[-3:-1]
    top, left = min(round(region[1] * height), height - 1), min(round(region[0] * width), width - 1)
    bottom, right = max(round(region[3] * height), top + 1), max(round(region[2] * width), left + 1)
    return values[..., top:bottom, left:right, :]


def pad_to_frame(maps: Float[AnyArray, "N h w"], region: Region) -> Float[AnyArray, "N H W"]:
    """Place maps of a region in the whole frame.

    Args:
      maps: in NumPy or JAX.
      region: what they cover.

    Returns:
      Maps of the same resolution, which are zero outside `region`.
    """
    (left, top, right, bottom), (_, height, width) = region, maps.shape
    rows = [round(margin * height / (bottom - top)) for margin in (top, 1 - bottom)]
    columns = [round(margin * width / (right - left)) for margin in (left, 1 - right)]
    return maps.__array_namespace__().pad(maps, [(0, 0), rows, columns])
