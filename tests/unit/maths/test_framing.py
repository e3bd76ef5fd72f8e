import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

from debias_vae.data.views import PatchView
from debias_vae.maths import framing, regions


@pytest.mark.parametrize("dtype", ["u1", "f4"])
def test_patches_are_cut_from_the_blurred_frame(dtype):
    image = np.random.default_rng(0).integers(0, 256, (8, 12, 3), "u1")
    expected = image / 255
    for axis in (0, 1):
        lines = np.moveaxis(expected, axis, 0)
        lines[1:-1] = ndimage.convolve1d(lines, [0.1, 0.8, 0.1], axis=0)[1:-1]
    expected = expected.reshape(2, 4, 3, 4, 3).swapaxes(1, 2).reshape(6, 4, 4, 3)
    frame = PatchView(7, 4).pack((image if dtype == "u1" else image / 255).astype(dtype)[None])[0]
    actual = framing.extract_patches(jnp.asarray(frame), jnp.array([2, 3]), jnp.arange(7), 4)
    assert_allclose(actual[:6], expected, atol=1e-6)
    assert not actual[6].any()


@given(st.integers(1, 400), st.integers(1, 400))
def test_tiles_cover_the_grid_with_bounded_size(rows, columns):
    tiled = framing.add_tiles(framing.Framing(0, 0), (rows, columns))
    cells = framing.list_tile_cells(tiled)
    assert_array_equal(np.unique(cells), np.arange(tiled.cell_count))
    assert cells.size == tiled.patch_count and max(tiled.tile_shape) <= 28
    for actual, requested in zip(tiled.tiled_grid, (rows, columns), strict=True):
        assert requested <= actual <= 1.05 * requested + 4
    assert tiled.patch_count <= 1.6 * tiled.cell_count


def test_the_foreground_includes_a_smooth_interior_and_no_padding():
    cells = np.full((9, 9), 0.8)
    cells[2:6, 4:8] = 0.3
    patches = jnp.broadcast_to(np.append(cells, [0, 0])[:, None, None, None], (83, 2, 2, 3))
    actual = framing.select_foreground(patches, jnp.array([9, 9]), 16)
    assert_array_equal(actual, np.flatnonzero(cells == 0.3))


@pytest.mark.parametrize(
    ("level", "expected"), [(100, 2), (110, 2 / 1.1), (10, 2.4), (250, 2 / 1.2)]
)
def test_the_gain_cancels_only_a_small_change_of_light(level, expected):
    frame = jnp.zeros((10, 3), "u1").at[:8].set(level)
    settings = framing.Framing(1, 1, gain=2.0, brightness=100 / 255)
    assert framing.compute_gain(settings, frame, jnp.array(8)) == pytest.approx(expected)


def test_overlapping_values_are_averaged_and_padding_is_dropped():
    actual = framing.scatter_to_cells(jnp.array([1.0, 3, 5, 9]), jnp.array([0, 0, 2, 3]), 3)
    assert_array_equal(actual, [2, 0, 5])


def test_only_a_part_on_a_plain_background_has_a_foreground():
    rng = np.random.default_rng(0)
    frames = rng.normal(0.2, 0.005, (20, 32, 32, 3))
    stripes = frames + (np.arange(32) % 12 == 0)[:, None, None] * 0.5
    for frame, (top, left) in zip(frames, rng.integers(2, 20, (20, 2)), strict=True):
        frame[top : top + 10, left : left + 10] = 0.7
    assert regions.measure_foreground(frames) == pytest.approx(1.1 * 10**2 / 32**2)
    frames[:4] = 0.2
    frames[:4, :10, :10] = 0.7  # a part that sometimes touches the border
    assert regions.measure_foreground(frames) == pytest.approx(1.1 * 10**2 / 32**2)
    assert regions.measure_foreground(stripes) == 1
    assert regions.measure_foreground(rng.random((20, 32, 32, 3))) == 1
