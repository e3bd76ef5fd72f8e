"""What a detector keeps of its inliers so that it can be fitted again. It holds no pixels."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int


class Samples(NamedTuple):
    """One row for each of N inliers."""

    groups: Int[np.ndarray, " N"]
    weights: Float[np.ndarray, " N"]  # in the calibration; 0 for one that sets no threshold
    is_pinned: Bool[np.ndarray, " N"]  # a confirmed false alarm, which the detector must accept
    scores: Float[np.ndarray, " N"]  # held-out default scores, which identify calibration rows
    grids: Int[np.ndarray, "N 2"]
    global_embeddings: Float[np.ndarray, "N G"]
    patch_scores: Float[np.ndarray, " N"]  # held out, and not normalized
    statistics: Float[np.ndarray, "N 4"]  # these two are from `image_quality.measure_images`
    hue_histograms: Float[np.ndarray, "N B"]
    edge_lengths: Float[np.ndarray, " N"]  # from `background.measure_edges`, or 0


class UpdateState(NamedTuple):
    """What an update needs besides the scorers' states."""

    samples: Samples  # the memory bank's originals in its order, then others
    copy_embeddings: Float[np.ndarray, "A G"]  # of the augmented copies, which follow the originals
    cells: Int[np.ndarray, "B T"]  # of the patches of the memory bank's originals
    rotated_count: int = 0  # of those copies, at their end
    is_few_shot: bool = False
