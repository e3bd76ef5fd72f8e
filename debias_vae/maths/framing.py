"""How a frame becomes the backbone's patches: its grid of cells, tiles, and foreground selection.

A frame is resized to a grid of square cells, and travels as one flat buffer of pixels, so one
compiled function serves frames of every shape. Cells are indexed in row-major order.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Shaped

from debias_vae.maths.regions import FULL_FRAME

_BLUR_WEIGHT = 0.1  # the outer taps of a 3-tap blur kernel
_SALIENCY_BLUR_WEIGHT, _SALIENCY_BLUR_PASSES = 0.2, 2  # keeps a margin around the foreground
MAX_CORRECTION = 1.2  # of a frame's brightness, in either direction
# In cells. Attention is quadratic in the patch count, so a larger grid is cut into tiles.
MAX_UNTILED_SIDE = 32
_MAX_TILE_STRIDE, _TILE_OVERLAP = 24, 4


class Framing(NamedTuple):
    """What a detector's backbone sees of each frame. All fields are static under `jax.jit`."""

    cell_count: int  # the maximum size of the grid
    patch_count: int  # that are embedded: fewer with foreground selection, more with tiles
    region: tuple[float, float, float, float] = FULL_FRAME  # the part of the frame under the grid
    gain: float = 1.0  # on the intensities; 0 normalizes each frame by its own brightest patches
    brightness: float = 0.0  # the inliers' mean intensity, toward which each frame's is corrected
    tile_counts: tuple[int, int] = (1, 1)  # down and across
    tiled_grid: tuple[int, int] = (0, 0)  # with tiles, the rows and columns of every frame

    @property
    def tile_count(self) -> int:
        """The number of separate passes through the backbone."""
        return math.prod(self.tile_counts)

    @property
    def selects_foreground(self) -> bool:
        """Whether only the cells that differ most from the background are embedded."""
        return self.patch_count < self.cell_count

    @property
    def tile_shape(self) -> tuple[int, int]:
        """With tiles, the rows and columns of each."""
        rows, columns = (np.array(self.tiled_grid) - _TILE_OVERLAP) // self.tile_counts
        return int(rows) + _TILE_OVERLAP, int(columns) + _TILE_OVERLAP


def add_tiles(framing: Framing, grid: tuple[int, int]) -> Framing:
    """Cover a grid with overlapping tiles of one shape.

    Args:
      framing: without tiles.
      grid: the minimum rows and columns of cells.

    Returns:
      The framing of a grid that is enlarged to fit the tiles.
    """
    spans = np.maximum(np.array(grid) - _TILE_OVERLAP, 1)
    counts = -(-spans // _MAX_TILE_STRIDE)
    strides = -(-spans // counts)
    sides = counts * strides + _TILE_OVERLAP
    return framing._replace(
        cell_count=int(sides.prod()),
        patch_count=int((counts * (strides + _TILE_OVERLAP)).prod()),
        tile_counts=tuple(counts.tolist()),
        tiled_grid=tuple(sides.tolist()),
    )


def list_tile_cells(framing: Framing) -> Int[np.ndarray, "K T"]:
    """Index the cells of each tile.

    Args:
      framing: with tiles.

    Returns:
      The indices, with the tiles and their cells in row-major order.
    """
    cells = np.arange(framing.cell_count, dtype=np.int32).reshape(framing.tiled_grid)
    windows = np.lib.stride_tricks.sliding_window_view(cells, framing.tile_shape)
    row_stride, column_stride = np.array(framing.tile_shape) - _TILE_OVERLAP
    return windows[::row_stride, ::column_stride].reshape(framing.tile_count, -1)


def _get_white_level(frame: Shaped[Array, "L 3"]) -> np.float32:
    return np.float32(255 if frame.dtype == "u1" else 1)


def compute_gain(
    framing: Framing, frame: Shaped[Array, "L 3"], pixel_count: Int[Array, ""]
) -> Float[Array, ""]:
    """Cancel a small change of the light.

    The correction is limited, since a frame's mean also changes with its highlights and content.

    Args:
      framing: with a nonzero `gain`.
      frame: its pixels, then zeros. They are uint8, or floats in [0, 1].
      pixel_count: without the zeros.

    Returns:
      The factor on the frame's intensities.
    """
    mean = frame.sum(dtype=jnp.float32) / (3 * _get_white_level(frame) * pixel_count)
    correction = framing.brightness / jnp.maximum(mean, 1e-9)
    return framing.gain * correction.clip(1 / MAX_CORRECTION, MAX_CORRECTION)


def extract_patches(
    frame: Shaped[Array, "L 3"], grid: Int[Array, " 2"], cells: Int[Array, " T"], side: int
) -> Float[Array, "T side side 3"]:
    """Cut patches out of a frame, blurred slightly so that fine patterns are stable under shifts.

    Args:
      frame: its pixels in row-major order, then padding. They are uint8, or floats in [0, 1].
      grid: its rows and columns of cells.
      cells: the indices to extract.
      side: of a cell, in pixels.

    Returns:
      Intensities in [0, 1], which are 0 for an index beyond the grid.
    """
    height, width = grid * side
    tops, lefts = (side * x[:, None] for x in jnp.divmod(cells, grid[1]))
    rows = tops + np.arange(-1, side + 1)[None]  # with a border of one pixel, for the blur
    values = jnp.pad(frame.ravel(), 3)
    read_line = jax.vmap(lambda start: jax.lax.dynamic_slice(values, [start], [3 * (side + 2)]))
    lines = read_line(3 * (rows.clip(0, height - 1) * width + lefts).ravel())
    x = lines.reshape(len(cells), side + 2, -1) / _get_white_level(frame)

    def get_blur_weights(positions: Int[Array, "T P"], size: Int[Array, ""]) -> Float[Array, "T P"]:
        return _BLUR_WEIGHT * ((positions > 0) & (positions < size - 1))

    x = x[:, 1:-1] + get_blur_weights(rows[:, 1:-1], height)[..., None] * jnp.diff(x, 2, axis=1)
    weights = get_blur_weights(lefts + np.arange(3 * side)[None] // 3, width)[:, None]
    x = x[..., 3:-3] + weights * (x[..., :-6] - 2 * x[..., 3:-3] + x[..., 6:])
    return (x * (cells < grid.prod())[:, None, None]).reshape(-1, side, side, 3)


def shift_cells(
    values: Float[Array, " G"], grid: Int[Array, " 2"], down: int, right: int
) -> Float[Array, " G"]:
    """Read each cell's neighbor, with the grid's edge repeated.

    Args:
      values: of the cells, then padding.
      grid: the rows and columns of cells.
      down: the neighbor's offset in rows.
      right: its offset in columns.

    Returns:
      The neighbors' values. Those of padding are meaningless.
    """
    rows, columns = jnp.divmod(jnp.arange(len(values)), grid[1])
    rows, columns = (rows + down).clip(0, grid[0] - 1), (columns + right).clip(0, grid[1] - 1)
    return values[rows * grid[1] + columns]


def select_foreground(
    patches: Float[Array, "G P P 3"], grid: Int[Array, " 2"], count: int
) -> Int[Array, " count"]:
    """Find the cells that differ most from the background, which is the frame's median color.

    Args:
      patches: those of every cell, then padding.
      grid: the rows and columns of cells.
      count: the number of cells to select.

    Returns:
      Their indices, in ascending order.
    """
    is_cell, pixels = jnp.arange(len(patches)) < grid.prod(), patches.reshape(len(patches), -1, 3)
    means = pixels.mean(1)
    background = jnp.sort(jnp.where(is_cell[:, None], means, jnp.inf), axis=0)[grid.prod() // 2]
    saliency = jnp.sqrt(((pixels - background[None, None]) ** 2).mean((1, 2)))
    for down, right in [(1, 0), (0, 1)] * _SALIENCY_BLUR_PASSES:
        neighbors = sum(shift_cells(saliency, grid, x * down, x * right) for x in (-1, 1))
        saliency += _SALIENCY_BLUR_WEIGHT * (neighbors - 2 * saliency)
    return jnp.sort(jax.lax.top_k(jnp.where(is_cell, saliency, -1), count)[1])


def scatter_to_cells(
    values: Float[Array, " T"], cells: Int[Array, " T"], cell_count: int
) -> Float[Array, " cell_count"]:
    """Place the patches' values on the grid.

    Args:
      values: one for each patch.
      cells: each patch's cell, or `cell_count` for padding.
      cell_count: the length of the result.

    Returns:
      The mean where tiles overlap, and 0 for a cell that was not embedded.
    """
    zeros = jnp.zeros(cell_count)
    sums, counts = (zeros.at[cells].add(x, mode="drop") for x in (values, 1))
    return sums / jnp.maximum(counts, 1)
