"""Patch scores and anomaly maps from a memory bank, in pure JAX.

A patch's distance to the inliers' nearest is biased as a likelihood is, since textured patches lie
far from everything. As in the paper's equation 1, the score of a perfect match is subtracted: the
distance that the matched patch itself has to the other inliers.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from debias_vae.devices import backend
from debias_vae.maths import blur, framing, memory_bank
from debias_vae.maths.memory_bank import MemoryBank, PatchMatches
from debias_vae.maths.shapes import AnyArray

_CORRECTION_WEIGHT = 0.9
_MAP_MEDIAN_WEIGHT = 0.5  # an unusual image raises its whole map, which does not localize anything
_BLUR_SIGMA, _WIDE_BLUR_SIGMA = 0.5, 3.0  # in cells
_WIDE_BLUR_WEIGHT = 3.0  # a large defect is anomalous only at its edges, and this fills it in


class Pooling(NamedTuple):
    """How the cells' values become a score and an anomaly map. It is static under `jax.jit`."""

    map_shape: tuple[int, int]
    top_count: int  # the score is the mean of this many windows with the highest values
    window: int = 2  # the side of a window, in cells; a defect spans cells, and noise does not
    median_weight: float = _MAP_MEDIAN_WEIGHT  # this much of a map's median is subtracted from it


def search_bank(
    _: None,
    bank: MemoryBank,
    patches: Int[AnyArray, "N T D"],
    excluded_groups: Int[Array, " N"],
    rank: int = 1,
) -> PatchMatches:
    """Match a batch of images, tile by tile.

    Args:
      _: unused; the executor's static argument.
      bank: the inliers' patches.
      patches: the images' quantized patch embeddings.
      excluded_groups: for each image, a group that is not searched.
      rank: as for `find_nearest_patches`.

    Returns:
      The nearest patch for each patch.
    """
    settings, tile_bank = backend.get_backend(), memory_bank.split_into_tiles(bank)
    tile_count, (tile_length, width) = bank.tile_count, tile_bank.patches.shape[1:]

    def search_image(image: Int[Array, "T D"], excluded_group: Int[Array, ""]) -> PatchMatches:
        matches = settings.map_tiles(
            lambda tile: memory_bank.find_nearest_patches(tile_bank, tile, excluded_group, rank),
            image.reshape(tile_count, tile_length, width),
        )
        matches = jax.tree.map(jnp.ravel, matches)
        images, tiles = jnp.divmod(matches.image_indices, tile_count)
        return matches._replace(
            image_indices=images, patch_indices=tiles * tile_length + matches.patch_indices
        )

    return settings.map_batch(search_image)(patches, excluded_groups)


def _render_map(
    shape: tuple[int, int], values: Float[Array, " G"], grid: Int[Array, " 2"]
) -> Float[Array, "h w"]:
    """Return the cells' values, resized bilinearly to `shape` and smoothed."""

    def compute_taps(axis: int) -> list[tuple[Int[Array, " size"], Float[Array, " size"]]]:
        centers = (jnp.arange(shape[axis]) + 0.5) * grid[axis] / shape[axis] - 0.5
        weights, starts = jnp.modf(centers.clip(0, grid[axis] - 1))
        indices = starts.astype(int)
        return [(indices, 1 - weights), (jnp.minimum(indices + 1, grid[axis] - 1), weights)]

    def smooth(image: Float[Array, "h w"], sigma: float) -> Float[Array, "h w"]:
        rows, columns = (
            blur.build_blur_matrix(size, sigma * size / grid[axis], "nearest")
            for axis, size in enumerate(shape)
        )
        return rows @ image @ columns.T

    terms = [
        values[rows[:, None] * grid[1] + columns[None]] * jnp.outer(row_weights, column_weights)
        for rows, row_weights in compute_taps(0)
        for columns, column_weights in compute_taps(1)
    ]
    resized = functools.reduce(jnp.add, terms)
    wide = smooth(resized.clip(0), _WIDE_BLUR_SIGMA)
    return smooth(resized, _BLUR_SIGMA) + _WIDE_BLUR_WEIGHT * wide


def _pool_cells(
    pooling: Pooling, values: Float[Array, " G"], grid: Int[Array, " 2"]
) -> Float[Array, ""]:
    """Return the mean of the windows with the highest means."""
    offsets = np.ndindex(pooling.window, pooling.window)
    means = jnp.stack([framing.shift_cells(values, grid, *offset) for offset in offsets]).mean(0)
    rows, columns = jnp.divmod(jnp.arange(len(values)), grid[1])
    limits = jnp.maximum(grid - pooling.window + 1, 1)
    is_inside = (rows < limits[0]) & (columns < limits[1])
    return jax.lax.top_k(jnp.where(is_inside, means, -1), pooling.top_count)[0].mean()


class PatchScores(NamedTuple):
    """The result of the patch search for N images."""

    scores: Float[AnyArray, " N"]
    ranked_scores: Float[AnyArray, " N"]  # of `PatchMatches.ranked_distances`, not corrected
    maps: Float[AnyArray, "N h w"]


def score_matches(
    settings: tuple[Pooling, int],
    reference_distances: Float[AnyArray, "M T"],
    matches: PatchMatches,
    cells: Int[AnyArray, "N T"],
    grids: Int[AnyArray, "N 2"],
) -> PatchScores:
    """Correct and pool the patch distances.

    Args:
      settings: the pooling, and the framing's `cell_count`.
      reference_distances: of each bank patch to the other groups.
      matches: from `search_bank`.
      cells: the cell of each patch.
      grids: each image's rows and columns of cells.

    Returns:
      The scores and the maps.
    """
    pooling, cell_count = settings
    scatter = jax.vmap(functools.partial(framing.scatter_to_cells, cell_count=cell_count))
    pool = jax.vmap(functools.partial(_pool_cells, pooling))
    references = reference_distances[matches.image_indices, matches.patch_indices]
    corrected = scatter(matches.distances - _CORRECTION_WEIGHT * references, cells)
    maps = jax.vmap(functools.partial(_render_map, pooling.map_shape))(corrected, grids)
    medians = jnp.median(maps[:, 1::2, 1::2], axis=(1, 2), keepdims=True)
    return PatchScores(
        pool(corrected, grids),
        pool(scatter(matches.ranked_distances, cells), grids),
        maps - pooling.median_weight * medians,
    )
