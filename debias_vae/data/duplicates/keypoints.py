"""Proposes pairs of photos that share keypoints under one similarity transform.

Keypoints are extrema of the difference of Gaussians (Lowe, 2004). They depend on local detail, so
they single out a cropped or rotated copy's original among parts that look alike.
"""

import functools
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Complex, Float, Int
from PIL import Image

from debias_vae.data.duplicates import alignment, polar
from debias_vae.maths import neighbors
from debias_vae.maths.blur import build_blur_matrix

_SIZE = 128  # every photo is resized to this many pixels squared
_SIGMAS = 1.1 * 2 ** (np.arange(7) / 3)
_KEYPOINT_COUNT = 64
_REGION_RADIUS = 6.0  # in units of the keypoint's sigma
_MAX_EDGE_RATIO = 12.0  # of the squared trace of the Hessian to its determinant
_MAX_CELL_SIZE = 1024
_MIN_MATCH_COUNT, _MAX_ERROR = 5, 2.0  # matches that agree with a transform, to so many pixels
_HYPOTHESIS_MATCH_COUNT = 12
_CANDIDATE_COUNT = 2


class Keypoints(NamedTuple):
    """The keypoints of one photo."""

    positions: Complex[np.ndarray, " K"]  # x + iy, in pixels from the center
    descriptors: Float[np.ndarray, "K D"]
    half_size: Float[np.ndarray, " 2"]  # half of the width and of the height, in those pixels


@functools.lru_cache(64)
def _get_blur_matrices(size: int) -> Float[np.ndarray, "levels size size"]:
    return np.stack([build_blur_matrix(size, sigma, "nearest") for sigma in _SIGMAS])


def _find_extrema(responses: Float[np.ndarray, "L H W"]) -> Float[np.ndarray, "3 K"]:
    """Return the subpixel level, row and column of the strongest extrema that are not on edges."""
    magnitudes = abs(responses)
    peaks = np.maximum(np.maximum(magnitudes[:-2], magnitudes[2:]), magnitudes[1:-1])
    peaks = np.maximum(np.maximum(peaks[:, :-2], peaks[:, 2:]), peaks[:, 1:-1])
    peaks = np.maximum(np.maximum(peaks[..., :-2], peaks[..., 2:]), peaks[..., 1:-1])
    is_peak = (magnitudes[1:-1, 1:-1, 1:-1] == peaks) & (peaks > 1e-3 * peaks.max())
    indices = np.array(np.unravel_index(np.flatnonzero(is_peak), is_peak.shape))
    cubes = np.lib.stride_tricks.sliding_window_view(responses, (3, 3, 3))[tuple(indices)]
    slopes = np.stack(np.gradient(cubes, axis=(1, 2, 3)), axis=1)
    hessians = np.stack([slopes[..., 2, 1, 1], slopes[..., 1, 2, 1], slopes[..., 1, 1, 2]], axis=2)
    hessians -= np.stack([slopes[..., 0, 1, 1], slopes[..., 1, 0, 1], slopes[..., 1, 1, 0]], axis=2)
    hessians *= (1 + np.eye(3, dtype=np.float32)) / 2  # the diagonal's slopes are one pixel apart
    trace = hessians[:, 1, 1] + hessians[:, 2, 2]
    is_blob = trace**2 < _MAX_EDGE_RATIO * np.linalg.det(hessians[:, 1:, 1:])
    is_blob &= np.linalg.det(hessians) != 0
    kept = np.flatnonzero(is_blob)[np.argsort(-peaks[is_peak][is_blob])[:_KEYPOINT_COUNT]]
    offsets = np.linalg.solve(hessians[kept], slopes[kept, :, 1, 1, 1, None])[..., 0]
    return indices[:, kept] + 1 - offsets.T.clip(-1, 1)


def detect_keypoints(luma: Float[np.ndarray, "H W"]) -> Keypoints:
    """Detect and describe up to 64 keypoints.

    Args:
      luma: a gray photo of any size.

    Returns:
      Its keypoints, the strongest first.
    """
    zoom = min(_SIZE / luma.size**0.5, 4 * _SIZE / max(luma.shape))
    height, width = (max(4 * round(zoom * side / 4), 16) for side in luma.shape)
    resized = np.asarray(Image.fromarray(luma).resize((width, height), Image.Resampling.BICUBIC))
    blurred = _get_blur_matrices(height) @ resized @ _get_blur_matrices(width).mT
    levels, rows, columns = _find_extrema(np.diff(blurred, axis=0))
    half_size, radii = (
        np.array([width, height]) / 2,
        _REGION_RADIUS * _SIGMAS[0] * 2 ** (levels / 3),
    )
    centers = np.column_stack([columns, rows]) + 0.5 - half_size
    points = (centers[..., None] + radii[:, None, None] * polar.SAMPLE_POINTS) / half_size[:, None]
    samples = np.zeros(points[:, 0].shape, np.float32)
    for level in np.unique(nearest := np.round(levels).astype(int) - 1).clip(0):
        selected = nearest.clip(0) == level
        samples[selected] = alignment.sample_planes(
            blurred[None, level], np.hstack(points[selected])[None]
        ).reshape(-1, samples.shape[1])
    descriptors = polar.compute_descriptors(polar.compute_harmonics(samples))
    return Keypoints(centers @ np.array([1, 1j]), descriptors, half_size)


def _fit_similarity(
    first: Complex[np.ndarray, " M"], second: Complex[np.ndarray, " M"]
) -> tuple[int, Float[np.ndarray, "3 3"]]:
    """Return the inlier count and the matrix of the similarity that most matches agree with."""
    i, j = np.triu_indices(min(len(first), _HYPOTHESIS_MATCH_COUNT), 1)
    sources = np.stack([first, first.conj()])  # without and with mirroring
    factors = ((second[i] - second[j]) / (sources[:, i] - sources[:, j] + 1e-9))[..., None]
    errors = factors * (sources[:, None] - sources[:, i, None]) + second[i, None] - second
    inliers = (abs(errors) < _MAX_ERROR) & (abs(factors) > 1 / 3) & (abs(factors) < 3)
    mirrored, best = np.unravel_index(inliers.sum(2).argmax(), inliers.shape[:2])
    mask, sign = inliers[mirrored, best], 1 - 2 * mirrored
    (a, b), *_ = np.linalg.lstsq(np.vander(sources[mirrored, mask], 2), second[mask])
    matrix = [[a.real, -a.imag * sign, b.real], [a.imag, a.real * sign, b.imag], [0, 0, 1]]
    return int(mask.sum()), np.array(matrix)


def propose_pairs(
    photos: Mapping[int, Keypoints],
    groups: Int[np.ndarray, " N"],
    query_mask: Bool[np.ndarray, " N"],
) -> Iterator[alignment.Proposal]:
    """Match each query's keypoints with their nearest neighbors in other groups.

    Args:
      photos: the keypoints of each photo, by ascending index.
      groups: each photo's group.
      query_mask: the photos to find candidates for.

    Yields:
      A query's index, a candidate's index, and the transform from the query to the candidate.
    """
    owners = np.repeat(np.fromiter(photos, int), [len(p.positions) for p in photos.values()])
    if not len(queries := np.flatnonzero(query_mask[owners])):
        return
    positions = np.concatenate([photo.positions for photo in photos.values()])
    descriptors = np.concatenate([photo.descriptors for photo in photos.values()])
    ids = groups[owners].astype(np.int32)
    nearest = neighbors.find_approximate_neighbors(
        descriptors[queries], descriptors, 1, _MAX_CELL_SIZE, (ids[queries], ids)
    )[:, 0]
    starts = np.flatnonzero(np.diff(owners[queries])) + 1
    for sources, targets in zip(np.split(queries, starts), np.split(nearest, starts), strict=True):
        candidates, votes = np.unique(owners[targets], return_counts=True)
        for rank in np.argsort(-votes)[: min(_CANDIDATE_COUNT, np.sum(votes >= _MIN_MATCH_COUNT))]:
            first, second = int(owners[sources[0]]), int(candidates[rank])
            mask = owners[targets] == second
            count, matrix = _fit_similarity(positions[sources[mask]], positions[targets[mask]])
            if count >= _MIN_MATCH_COUNT:
                scales = [np.append(photos[index].half_size, 1) for index in (first, second)]
                yield first, second, matrix * scales[0] / scales[1][:, None]
