"""Proposes pairs whose 32×32 thumbnails match under a rotation, mirroring, small shift or crop.

This covers what keypoints cannot: small images, smooth ones, and changes of aspect ratio.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from debias_vae.data import pixels
from debias_vae.data.duplicates import alignment, polar
from debias_vae.maths import neighbors
from debias_vae.maths.blur import build_blur_matrix

_SIZE = 32
# The scale and the center of each window that a copy may show. The first is the whole frame.
_WINDOWS = np.array([*itertools.product((1, 0.9, 0.8), (0, -0.1, 0.1), (0, -0.1, 0.1))], "f4")
_REGION_RADIUS = 0.85
_MAX_CELL_SIZE = 8192
_CHUNK_SIZE = 512
# The neighbors that are aligned: the candidates, then those that stand for different pictures.
_NEIGHBOR_COUNT, _CANDIDATE_COUNT, _BACKGROUND_COUNT = 96, 3, 2
_MAX_DISTANCE, _MAX_DISTANCE_RATIO = 0.05, 0.15  # of one minus the correlation, and to background
_STEP_COUNT = 4


class Thumbnails(NamedTuple):
    """The smoothed luma of every image, and the descriptors of its windows."""

    planes: Float[np.ndarray, "N 32 32"]
    descriptors: Float[np.ndarray, "N windows D"]


def _get_sample_points(windows: Float[np.ndarray, "P 3"]) -> alignment.Points:
    return _REGION_RADIUS * windows[:, :1, None] * polar.SAMPLE_POINTS + windows[:, 1:, None]


def describe_thumbnails(images: Float[np.ndarray, "N S S C"]) -> Thumbnails:
    """Smooth the images and describe their windows.

    Args:
      images: pixels in [0, 1].

    Returns:
      The thumbnails.
    """
    blur, wider = (build_blur_matrix(_SIZE, sigma, "nearest") for sigma in (0.7, 1.0))
    planes = blur @ pixels.to_gray(images, _SIZE) @ blur.T
    # One matrix blurs and samples every window: the outer product of each point's axis weights.
    coordinates = (np.hstack([*_get_sample_points(_WINDOWS)]) + 1) * (_SIZE / 2) - 0.5
    hats = 1 - abs(coordinates.clip(0, _SIZE - 1)[..., None] - np.arange(_SIZE, dtype="f4"))
    sampler = np.einsum("mx,my->yxm", *(hats.clip(0) @ wider)).reshape(_SIZE**2, -1)
    chunks = np.array_split(planes.reshape(len(planes), -1), -(-len(planes) // _CHUNK_SIZE))
    samples = ((chunk @ sampler).reshape(len(chunk), len(_WINDOWS), -1) for chunk in chunks)
    descriptors = [polar.compute_descriptors(polar.compute_harmonics(x)) for x in samples]
    return Thumbnails(planes, np.concatenate(descriptors))


def _align_windows(
    fixed: alignment.Planes, moving: alignment.Planes, windows: Float[np.ndarray, "P 3"]
) -> tuple[alignment.Transforms, Float[np.ndarray, " P"]]:
    """Return the transform and the distance from each of `fixed` to a window of `moving`."""
    rotations = polar.estimate_rotations(
        polar.compute_harmonics(alignment.sample_planes(fixed, _get_sample_points(_WINDOWS[:1]))),
        polar.compute_harmonics(alignment.sample_planes(moving, _get_sample_points(windows))),
    )
    transforms = np.tile(np.eye(3), (len(fixed), 1, 1))
    transforms[:, :2] = np.dstack([windows[:, :1, None] * rotations, windows[:, 1:]])
    return alignment.refine_transforms(fixed, moving, transforms, _STEP_COUNT)


def propose_pairs(
    thumbnails: Thumbnails,
    groups: Int[np.ndarray, " N"],
    query_mask: Bool[np.ndarray, " N"],
    eager_mask: Bool[np.ndarray, " N"],
) -> Iterator[alignment.Proposal]:
    """Find for each query an image of another group that is far closer than its other neighbors.

    Args:
      thumbnails: the result of `describe_thumbnails`.
      groups: each image's group.
      query_mask: the images to find a candidate for.
      eager_mask: the queries whose nearest neighbor is a candidate even if others are as close.
        Each group gets one such candidate.

    Yields:
      A query's index, its candidate's index, and the transform from the query to the candidate.
    """
    planes, descriptors = thumbnails
    queries, references = np.flatnonzero(query_mask), descriptors.reshape(-1, descriptors.shape[2])
    ids, k = groups.astype(np.int32), min(_NEIGHBOR_COUNT, len(references))
    nearest = neighbors.find_approximate_neighbors(
        descriptors[queries, 0],
        references,
        k,
        _MAX_CELL_SIZE,
        (ids[queries], ids.repeat(len(_WINDOWS))),
    )
    nearest_of_group: dict[int, tuple[float, alignment.Proposal]] = {}
    for start in range(0, len(queries), _CHUNK_SIZE // 4):
        chunk = queries[start : start + _CHUNK_SIZE // 4]
        owners, windows = np.divmod(nearest[start : start + len(chunk)], len(_WINDOWS))
        is_repeat = np.tril(owners[:, :, None] == owners[:, None], -1).any(2)
        last = np.sum(~is_repeat, axis=1, keepdims=True) - 1
        candidate_ranks = np.tile(np.arange(_CANDIDATE_COUNT), (len(chunk), 1))
        background_ranks = (last - np.arange(_BACKGROUND_COUNT)).clip(_CANDIDATE_COUNT)
        ranks = np.hstack([candidate_ranks, background_ranks]).clip(max=last)
        columns = np.take_along_axis(is_repeat.argsort(1, stable=True), ranks, 1)
        owners, windows = (np.take_along_axis(x, columns, 1) for x in (owners, windows))
        transforms, distances = _align_windows(
            planes[chunk.repeat(ranks.shape[1])], planes[owners.ravel()], _WINDOWS[windows.ravel()]
        )
        distances = distances.reshape(ranks.shape)
        limits = np.minimum(
            _MAX_DISTANCE_RATIO * distances[:, _CANDIDATE_COUNT:].min(1), _MAX_DISTANCE
        )
        for row, column in enumerate(distances.argmin(1).tolist()):
            query, distance = int(chunk[row]), distances[row, column]
            proposal = query, int(owners[row, column]), transforms[row * ranks.shape[1] + column]
            if distance < limits[row]:
                yield proposal
            elif (
                eager_mask[query]
                and distance < nearest_of_group.get(ids[query], [_MAX_DISTANCE])[0]
            ):
                nearest_of_group[ids[query]] = distance, proposal
    yield from (proposal for _, proposal in nearest_of_group.values())
