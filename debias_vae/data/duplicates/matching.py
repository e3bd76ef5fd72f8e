"""Perceptual hashes, by which a detector recognizes its training images without their pixels."""

import math
from collections.abc import Iterator

import numpy as np
from jaxtyping import Bool, Float

from debias_vae.data import pixels
from debias_vae.maths import neighbors
from debias_vae.maths.blur import build_blur_matrix

Pixels = Float[np.ndarray, "N S S C"]
Hashes = Float[np.ndarray, "N 33"]

_SIZE = 32
_PROJECTION_COUNT = 32  # random directions, which preserve distances to within about an eighth
# A duplicate's hash distance is within both limits of one pair: a fraction of the image's contrast,
# and a fraction of the background distance. Recompression moves a tiny image further, but it is
# also more distinct.
_DUPLICATE_LIMITS = ((0.002, 1.0), (0.03, 0.2), (0.12, 0.07))
_BACKGROUND_RANK = 8  # the neighbor whose distance represents different pictures

_MAX_CELL_SIZE = 16384  # images that are compared exhaustively


def compute_perceptual_hashes(images: Pixels) -> Hashes:
    """Compute a digest of each image that is robust to recompression and resizing.

    Saved detectors store these values, so the projections must never change.

    Args:
      images: pixels in [0, 1].

    Returns:
      In float16, each image's contrast and then 32 random projections of its luma.
    """
    gray = pixels.to_gray(images, _SIZE).reshape(len(images), _SIZE**2)
    signs = 2 * np.random.RandomState(0).randint(2, size=(_PROJECTION_COUNT, _SIZE, _SIZE)) - 1
    blur = build_blur_matrix(_SIZE, 0.8, "renormalize")
    directions = (blur.T @ signs @ blur).reshape(_PROJECTION_COUNT, -1).T
    scaled = directions / (_SIZE * math.sqrt(_PROJECTION_COUNT))
    return np.column_stack([gray.std(1), gray @ scaled.astype(np.float32)]).astype(np.float16)


def find_duplicate_pairs(queries: Hashes, references: Hashes) -> Iterator[tuple[int, int]]:
    """Match perceptual hashes.

    Parts from a production line are similar too, so a match must be far closer than the query's
    other neighbors.

    Args:
      queries: the hashes to look up.
      references: the hashes to search. Of equal ones, only the first is matched.

    Yields:
      The query index and the reference index of each match.
    """
    if not len(references) or not len(queries):
        return
    unique, first_indices = np.unique(references[:, 1:], axis=0, return_index=True)
    points, unique = queries[:, 1:].astype(np.float32), unique.astype(np.float32)
    k = min(_BACKGROUND_RANK, len(unique))
    nearest = neighbors.find_approximate_neighbors(points, unique, k, _MAX_CELL_SIZE)
    distances = np.linalg.norm(points[:, None] - unique[nearest], axis=2)
    contrast, background = queries[:, :1].astype(np.float32), distances.max(1, keepdims=True)
    limits = [np.minimum(a * contrast, b * background) for a, b in _DUPLICATE_LIMITS]
    rows, columns = np.nonzero(distances <= np.max(limits, axis=0))
    yield from zip(rows.tolist(), first_indices[nearest[rows, columns]].tolist(), strict=True)


def is_duplicate(queries: Hashes, references: Hashes) -> Bool[np.ndarray, " N"]:
    """Test which perceptual hashes match a reference.

    Args:
      queries: the hashes to look up.
      references: the hashes to search.

    Returns:
      True for each query that `find_duplicate_pairs` matches.
    """
    matched = [index for index, _ in find_duplicate_pairs(queries, references)]
    return np.isin(np.arange(len(queries)), matched)
