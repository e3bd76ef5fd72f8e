"""Builds the nearest-neighbor graph of small images, by the correlation of their edges."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from debias_vae.data import pixels
from debias_vae.data.duplicates.matching import Pixels
from debias_vae.maths import neighbors
from debias_vae.maths.blur import build_blur_matrix

_SIZE = 32
_CANDIDATE_COUNT = 32
_MAX_SHIFT = 4  # pixels
_FREQUENCY_COUNT = 12
_MAX_CELL_SIZE = 16384  # images that are compared exhaustively


class NeighborGraph(NamedTuple):
    """Each query image's nearest neighbors, at their best shift and mirroring."""

    query_indices: Int[np.ndarray, " Q"]
    neighbor_indices: Int[np.ndarray, "Q K"]
    distances: Float[np.ndarray, "Q K"]  # one minus the correlation of their edges


def _normalize_rows(vectors: Float[np.ndarray, "... D"]) -> Float[np.ndarray, "... D"]:
    return vectors / (np.sqrt(np.einsum("...d,...d->...", vectors, vectors))[..., None] + 1e-9)


def compute_edges(images: Pixels) -> Float[np.ndarray, "N 32 32"]:
    """Apply a band-pass filter that removes both illumination and noise.

    Args:
      images: pixels in [0, 1].

    Returns:
      The difference of Gaussians of each image's luma.
    """
    gray = pixels.to_gray(images, _SIZE)
    fine, coarse = (build_blur_matrix(_SIZE, sigma, "renormalize") for sigma in (0.7, 1.6))
    return fine @ gray @ fine.T - coarse @ gray @ coarse.T


def _compute_spectra(edges: Float[np.ndarray, "N 32 32"]) -> Float[np.ndarray, "N D"]:
    """Return descriptors that are invariant to shifts and mirroring."""
    angles = 2 * np.pi * np.outer(np.arange(_FREQUENCY_COUNT), np.arange(_SIZE)) / _SIZE
    window = np.hanning(_SIZE + 8)[4:-4] ** 0.5
    basis = (np.concatenate([np.cos(angles), np.sin(angles)]) * window).astype(np.float32)
    quadrants = (basis @ edges @ basis.T).reshape(-1, 2, _FREQUENCY_COUNT, 2, _FREQUENCY_COUNT)
    (cc, cs), (sc, ss) = quadrants.transpose(1, 3, 0, 2, 4)
    magnitudes = np.sqrt((cc - ss) ** 2 + (cs + sc) ** 2) + np.sqrt((cc + ss) ** 2 + (cs - sc) ** 2)
    roots = np.sqrt(_normalize_rows(magnitudes.reshape(len(edges), -1)))
    return _normalize_rows((roots - roots.mean(0)) / (roots.std(0) + 1e-3))


def _compute_aligned_distances(
    image: Float[np.ndarray, "32 32"], candidates: Float[np.ndarray, "K 32 32"]
) -> Float[np.ndarray, " K"]:
    """Return one minus each candidate's best correlation with `image` over shifts and mirrors."""
    size = _SIZE - 2 * _MAX_SHIFT
    shifted = np.lib.stride_tricks.sliding_window_view(image, (size, size)).reshape(-1, size**2)
    centers = candidates[:, _MAX_SHIFT:-_MAX_SHIFT, _MAX_SHIFT:-_MAX_SHIFT]
    mirrored = [centers[:, ::y_step, ::x_step] for y_step in (1, -1) for x_step in (1, -1)]
    correlations = _normalize_rows(np.reshape(mirrored, (-1, size**2))) @ _normalize_rows(shifted).T
    return 1 - correlations.max(1).reshape(len(mirrored), -1).max(0)


def build_neighbor_graph(edges: Float[np.ndarray, "N 32 32"], stride: int = 1) -> NeighborGraph:
    """Find the nearest neighbors of images under shifts and mirroring.

    Args:
      edges: the result of `compute_edges`.
      stride: one in this many images is a query.

    Returns:
      Up to 33 neighbors per query. The query itself may be among them, at distance 1.
    """
    spectra, k = _compute_spectra(edges), min(_CANDIDATE_COUNT + 1, len(edges))
    rng = np.random.default_rng(0)
    cells = neighbors.partition_by_random_projection(rng, spectra, _MAX_CELL_SIZE)
    queries = np.concatenate([cell[::stride] for cell in cells])
    nearest = np.concatenate(
        [
            c[neighbors.find_euclidean_neighbors(spectra[c[::stride]], spectra[c], k)[1]]
            for c in cells
        ]
    )
    pairs = zip(queries, nearest, strict=True)
    distances = np.array([_compute_aligned_distances(edges[i], edges[j]) for i, j in pairs])
    return NeighborGraph(
        queries, nearest, np.where(nearest == queries[:, None], 1, distances.clip(0, 1))
    )
