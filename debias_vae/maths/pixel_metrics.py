"""Pixel AUROC and AUPRO of anomaly maps, from histograms whose size is fixed."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from PIL import Image

from debias_vae.maths import components

MAX_FPR = 0.3  # the false positive rate up to which AUPRO integrates

# A bin is a float32's sign, exponent and first 11 fraction bits, so no range has to be known.
_BIN_BITS = 20
_MAX_STRIP_PIXELS = 1 << 20


class PixelMetrics(NamedTuple):
    """Fractions in [0, 1], with anomalous pixels as the positive class.

    Attributes:
      pixel_auroc: the area under the ROC curve of all pixels.
      aupro: the area under the curve of the mean per-region overlap, up to `MAX_FPR` and divided by
        it. Each 8-connected region of the ground truth has the same weight.
    """

    pixel_auroc: float
    aupro: float


class LabeledMap(NamedTuple):
    """An anomaly map, and the ground truth of its frame."""

    values: Float[np.ndarray, "h w"]  # higher is more anomalous
    size: tuple[int, int]  # the height and width of the frame
    mask: Bool[np.ndarray, "H W"] | None = None  # of that size; None if no pixel is anomalous


class PixelHistograms(NamedTuple):
    """Histograms of map values, in ascending order. Those of two sets of images can be added."""

    normal: Float[np.ndarray, " B"]
    anomalous: Float[np.ndarray, " B"]
    overlap: Float[np.ndarray, " B"]  # of the anomalous pixels, each weighted by 1 / region size


def _compute_bins(values: Float[np.ndarray, "H W"]) -> Int[np.ndarray, "H W"]:
    """Return the bin of each float32, which does not decrease with its value."""
    bits = (values + np.float32(0)).view(np.int32)  # the addition turns -0.0 into 0.0
    ordered = bits ^ ((bits >> 31) & 0x7FFFFFFF)
    return (ordered >> (32 - _BIN_BITS)) + (1 << (_BIN_BITS - 1))


def _iterate_strips(item: LabeledMap) -> Iterator[tuple[int, int, Int[np.ndarray, "rows W"]]]:
    """Yield the row range and the bins of each strip of the map, resized bilinearly."""
    image, (height, width) = Image.fromarray(item.values.astype(np.float32)), item.size
    row_count = max(_MAX_STRIP_PIXELS // width, 1)
    for top in range(0, height, row_count):
        bottom = min(top + row_count, height)
        box = (0, top * image.height / height, image.width, bottom * image.height / height)
        strip = image.resize((width, bottom - top), Image.Resampling.BILINEAR, box)
        yield top, bottom, _compute_bins(np.asarray(strip))


def compute_histograms(items: Iterable[LabeledMap]) -> PixelHistograms:
    """Count every pixel of some frames, one strip at a time.

    Args:
      items: the maps, each of which is resized bilinearly to its frame.

    Returns:
      The histograms.
    """
    normal, anomalous, overlap = np.zeros((3, 1 << _BIN_BITS))
    for item in items:
        if item.mask is None:
            for *_, bins in _iterate_strips(item):
                np.add.at(normal, bins.ravel(), 1.0)
            continue
        runs = components.find_runs(item.mask)
        labels, lengths = components.label_runs(runs), runs.lengths
        weights = 1 / np.bincount(labels, lengths)[labels]
        for top, bottom, bins in _iterate_strips(item):
            mask, in_strip = (
                item.mask[top:bottom],
                slice(*np.searchsorted(runs.rows, [top, bottom])),
            )
            np.add.at(normal, bins[~mask], 1.0)
            np.add.at(anomalous, bins[mask], 1.0)
            np.add.at(overlap, bins[mask], np.repeat(weights[in_strip], lengths[in_strip]))
    return PixelHistograms(normal, anomalous, overlap)


def compute_pixel_metrics(*histograms: PixelHistograms) -> PixelMetrics:
    """Compute the metrics of the pooled pixels of some sets of images.

    Args:
      *histograms: results of `compute_histograms`, with some normal and some anomalous pixels.

    Returns:
      The metrics. Values in one bin, which differ by less than 0.05%, count as ties.
    """
    counts = np.array([sum(parts) for parts in zip(*histograms, strict=True)])
    cumulative = np.pad(counts[:, counts.any(0)][:, ::-1].cumsum(1), [(0, 0), (1, 0)])
    fpr, tpr, overlap = cumulative / cumulative[:, -1:]
    stop = np.searchsorted(fpr, MAX_FPR, side="right")
    last_overlap = np.interp(MAX_FPR, fpr[stop - 1 : stop + 1], overlap[stop - 1 : stop + 1])
    area = np.trapezoid(np.append(overlap[:stop], last_overlap), np.append(fpr[:stop], MAX_FPR))
    return PixelMetrics(float(np.trapezoid(tpr, fpr)), float(area / MAX_FPR))
