"""Connected components of binary masks, in run-length encoding.

Unlike `scipy.ndimage.label`, this needs no label image of four bytes a pixel, and scoring does not
have to import SciPy.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int


class Runs(NamedTuple):
    """The horizontal runs of true pixels in a mask, in row-major order."""

    rows: Int[np.ndarray, " R"]
    starts: Int[np.ndarray, " R"]
    stops: Int[np.ndarray, " R"]  # exclusive

    @property
    def lengths(self) -> Int[np.ndarray, " R"]:
        """The number of pixels in each run."""
        return self.stops - self.starts


def find_runs(mask: Bool[np.ndarray, "H W"]) -> Runs:
    """Encode a mask as runs.

    Args:
      mask: a binary image.

    Returns:
      Its runs.
    """
    padded = np.zeros((mask.shape[0], mask.shape[1] + 2), bool)
    padded[:, 1:-1] = mask
    flat = padded.ravel()
    rows, columns = np.divmod(np.flatnonzero(flat[1:] != flat[:-1]), padded.shape[1])
    return Runs(rows[::2], columns[::2], columns[1::2])


def _find_adjacent_runs(runs: Runs) -> Int[np.ndarray, "2 E"]:
    """Return the index pairs of the runs that touch across two rows, diagonally too."""
    stride = runs.stops.max(initial=0) + 1
    starts, stops = runs.rows * stride + runs.starts, runs.rows * stride + runs.stops
    first = np.searchsorted(stops, starts + stride)
    counts = np.searchsorted(starts, stops + stride, side="right") - first
    upper = np.repeat(np.arange(len(counts)), counts)
    return np.stack([upper, np.arange(len(upper)) + (first + counts - np.cumsum(counts))[upper]])


def label_runs(runs: Runs) -> Int[np.ndarray, " R"]:
    """Find the 8-connected components with a vectorized union-find.

    Args:
      runs: the result of `find_runs`.

    Returns:
      Each run's component, numbered from 0 in the row-major order of their first pixels.
    """
    roots, edges = np.arange(len(runs.rows)), _find_adjacent_runs(runs)
    while edges.size:
        np.minimum.at(roots, edges.max(0), edges.min(0))
        while ((parents := roots[roots]) != roots).any():
            roots = parents
        edges = roots[edges]
        edges = edges[:, edges[0] != edges[1]]
    return (np.cumsum(roots == np.arange(len(roots))) - 1)[roots]
