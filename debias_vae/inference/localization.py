"""Convert anomaly maps to masks, and to boxes in pixels of the upright frame.

A mask is computed on the map's own grid, and a pixel belongs to the cell that holds its center.
Boxes and areas are therefore exact for the full-size mask, at a cost that ignores the frame's size.
"""

import itertools
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped, UInt8

from debias_vae.data.views import Size
from debias_vae.inference.state import DetectorState
from debias_vae.maths import components

# A component keeps the cells above this fraction of the way from the threshold to its own peak.
# That removes the halo of a strong defect, and keeps a weaker defect elsewhere.
_PEAK_FRACTION = 0.35
# A component's peak must exceed the threshold by this many `MapRange.length`. For a map whose
# highest value does not, the threshold is lowered.
_MIN_PEAK_MARGIN = 0.125


class MapRange(NamedTuple):
    """The scale of a detector's anomaly maps."""

    threshold: float  # the 99.8th percentile of the held-out inliers' values
    length: float  # of the interval above `threshold` that counts as clearly anomalous


class Localization(NamedTuple):
    """The output columns for N images."""

    boxes: Shaped[np.ndarray, " N"]  # objects: lists of [left, top, right, bottom], or None
    anomaly_area: Float[np.ndarray, " N"]  # the mask's fraction of the frame


def get_map_range(state: DetectorState) -> MapRange:
    """Return the scale that a detector learned from its inliers.

    Args:
      state: the state of a fitted detector.

    Returns:
      The pixel threshold, and the unit of values above it.
    """
    scorer_state = state.scorer_states.embedding or state.scorer_states.reconstruction
    assert scorer_state is not None
    low, high = map(float, scorer_state.colormap_range)
    return MapRange(low, high - low)


def _compute_edges(cell_count: int, pixel_counts: Int[np.ndarray, " N"]) -> Int[np.ndarray, "N K"]:
    """Return the first pixel of each cell along an axis, followed by the number of pixels."""
    products = np.arange(cell_count + 1) * pixel_counts[:, None].astype(np.int64)
    return (2 * products + cell_count - 1) // (2 * cell_count)


def _subsample_maps(maps: Float[np.ndarray, "N h w"], size: Size) -> Float[np.ndarray, "N y x"]:
    """Return `maps` without the cells that hold no pixel, because the frame is smaller."""
    for axis, pixel_count in enumerate(size, 1):
        if pixel_count < maps.shape[axis]:
            edges = _compute_edges(maps.shape[axis], np.array([pixel_count]))[0]
            maps = maps.compress(np.diff(edges) > 0, axis)
    return maps


def _find_components(
    masks: Bool[np.ndarray, "N h w"],
) -> tuple[components.Runs, Int[np.ndarray, " R"]]:
    """Return the runs and labels of the masks, stacked with an empty row after each."""
    runs = components.find_runs(masks.reshape(-1, masks.shape[2]))
    runs = runs._replace(rows=runs.rows + runs.rows // masks.shape[1])
    return runs, components.label_runs(runs)


def _reduce_by_label(
    ufunc: np.ufunc, labels: Int[np.ndarray, " R"], values: Shaped[np.ndarray, " R"]
) -> Shaped[np.ndarray, " K"]:
    """Return the minimum or maximum of `values` in each component."""
    result = np.empty(labels.max(initial=-1) + 1, values.dtype)
    result[labels] = values
    ufunc.at(result, labels, values)
    return result


def _segment_maps(
    map_range: MapRange, maps: Float[np.ndarray, "N h w"]
) -> tuple[Bool[np.ndarray, "N h w"], Float[np.ndarray, " M"]]:
    """Return the masks, and the excess over the threshold of each of their cells."""
    margin = _MIN_PEAK_MARGIN * map_range.length
    min_peaks = np.minimum(map_range.threshold + margin, maps.max((1, 2), keepdims=True))
    offsets = maps - min_peaks  # exactly 0 at the peak of a map whose threshold is lowered
    masks = offsets >= -margin
    (runs, labels), values = _find_components(masks), offsets[masks] + margin
    run_peaks = np.maximum.reduceat(values, np.cumsum(runs.lengths) - runs.lengths)
    peaks = _reduce_by_label(np.maximum, labels, run_peaks)
    cutoffs = np.where(peaks >= margin, _PEAK_FRACTION * peaks, np.inf)
    is_kept = values >= np.repeat(cutoffs[labels], runs.lengths)
    masks[masks.copy()] = is_kept
    return masks, values[is_kept]


def compute_cell_mask(
    map_range: MapRange, values: Float[np.ndarray, "h w"], size: Size
) -> Bool[np.ndarray, "y x"]:
    """Compute the mask of one image at the resolution of its map.

    Args:
      map_range: the result of `get_map_range`.
      values: the anomaly map.
      size: the height and width of the upright frame.

    Returns:
      A mask over the whole frame, with no more cells than the frame has pixels. It is never empty:
      if no value reaches the threshold, it holds the surroundings of the peak.
    """
    return _segment_maps(map_range, _subsample_maps(values[None], size))[0][0]


def render_mask(cell_mask: Bool[np.ndarray, "y x"], size: Size) -> UInt8[np.ndarray, "H W"]:
    """Enlarge a mask to its frame.

    Args:
      cell_mask: the result of `compute_cell_mask`.
      size: the height and width of the upright frame.

    Returns:
      255 inside the mask, and 0 elsewhere.
    """
    heights, widths = (
        np.diff(_compute_edges(cell_count, np.array([pixel_count]))[0])
        for cell_count, pixel_count in zip(cell_mask.shape, size, strict=True)
    )
    return (cell_mask * np.uint8(255)).repeat(widths, 1).repeat(heights, 0)


def _localize_group(
    map_range: MapRange, maps: Float[np.ndarray, "N h w"], sizes: Int[np.ndarray, "N 2"]
) -> Localization:
    """Return the columns of images whose frames have at least one pixel for each cell."""
    (count, height, width), (masks, excess) = maps.shape, _segment_maps(map_range, maps)
    runs, labels = _find_components(masks)
    images, rows = np.divmod(runs.rows, height + 1)
    y_edges, x_edges = _compute_edges(height, sizes[:, 0]), _compute_edges(width, sizes[:, 1])
    left, right = x_edges[images, runs.starts], x_edges[images, runs.stops]
    top, bottom = y_edges[images, rows], y_edges[images, rows + 1]
    areas = np.bincount(images, (right - left) * (bottom - top), count) / sizes.prod(1, np.int64)

    corners = [_reduce_by_label(np.minimum, labels, x) for x in (left, top)]
    corners += [_reduce_by_label(np.maximum, labels, x) for x in (right, bottom)]
    strengths = np.bincount(np.repeat(labels, runs.lengths), excess)
    owners = _reduce_by_label(np.maximum, labels, images)
    boxes = np.stack(corners, 1)[np.lexsort([-strengths, owners])].tolist()
    bounds = itertools.pairwise(np.searchsorted(owners, np.arange(count + 1)).tolist())
    return Localization(np.fromiter((boxes[i:j] for i, j in bounds), object, count), areas)


def build_empty_localization(is_scored: Bool[np.ndarray, " N"]) -> Localization:
    """Build the columns of images that are not flagged.

    Args:
      is_scored: whether each image has a default score.

    Returns:
      No boxes and an area of 0, or None and NaN for an image without a score.
    """
    boxes = np.fromiter(([] if x else None for x in is_scored.tolist()), object, len(is_scored))
    return Localization(boxes, np.where(is_scored, 0.0, np.nan))


def localize_anomalies(
    map_range: MapRange,
    maps: Float[np.ndarray, "N h w"],
    sizes: Int[np.ndarray, "N 2"],
    selected: Bool[np.ndarray, " N"],
) -> Localization:
    """Compute the boxes and mask areas of a batch.

    Args:
      map_range: the result of `get_map_range`.
      maps: the anomaly maps. That of an unreadable image is NaN.
      sizes: the height and width of each upright frame.
      selected: the readable images to localize. The others get `build_empty_localization`.

    Returns:
      For each selected image, the bounding boxes of its mask's connected components, in descending
      order of their summed excess over the threshold. `right` and `bottom` are exclusive.
    """
    result = build_empty_localization(~np.isnan(maps[:, 0, 0]))
    shapes = np.minimum(sizes, maps.shape[1:])
    for shape in set(map(tuple, shapes[selected].tolist())):
        group = selected & (shapes == shape).all(1)
        result.boxes[group], result.anomaly_area[group] = _localize_group(
            map_range, _subsample_maps(maps[group], shape), sizes[group]
        )
    return result


def trace_outline(cell_mask: Bool[np.ndarray, "y x"]) -> Int[np.ndarray, "S 4"]:
    """Find the boundary of a mask.

    Args:
      cell_mask: the result of `compute_cell_mask`.

    Returns:
      Horizontal and vertical line segments `[x0, y0, x1, y1]`, in units of cells.
    """
    horizontal, vertical = (
        components.find_runs(np.diff(mask, axis=0, prepend=False, append=False))
        for mask in (cell_mask, cell_mask.T)
    )
    return np.concatenate(
        [
            np.stack([horizontal.starts, horizontal.rows, horizontal.stops, horizontal.rows], 1),
            np.stack([vertical.rows, vertical.starts, vertical.rows, vertical.stops], 1),
        ]
    )
