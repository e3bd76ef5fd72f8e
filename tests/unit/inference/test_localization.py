import numpy as np
import pytest
from scipy import ndimage

from debias_vae.inference import localization

MAP_RANGE = localization.MapRange(threshold=1.0, length=1.0)


def localize_map(values, size):
    result = localization.localize_anomalies(
        MAP_RANGE, values[None], np.array([size], np.int32), np.ones(1, bool)
    )
    return result.boxes[0], result.anomaly_area[0]


def test_boxes_are_in_frame_pixels_and_strongest_first():
    values = np.zeros((10, 10))
    values[0, 0], values[1, 9], values[5:8, 2:6] = 2, 1.1, 1.5
    assert localize_map(values, (100, 200)) == ([[40, 50, 120, 80], [0, 0, 20, 10]], 0.13)


def test_a_strong_defect_loses_its_halo_and_a_weak_one_is_kept():
    values = np.zeros((10, 10))
    values[:5, :5], values[2, 2], values[8, 8] = 2, 20, 1.5
    assert localize_map(values, (10, 10))[0] == [[2, 2, 3, 3], [8, 8, 9, 9]]


def test_a_map_below_the_threshold_gets_a_box_at_its_peak():
    values = np.zeros((10, 10))
    assert localize_map(values, (20, 30)) == ([[0, 0, 30, 20]], 1)
    values[3, 4] = 0.5
    assert localize_map(values, (10, 10)) == ([[4, 3, 5, 4]], 0.01)


def test_the_frame_size_costs_no_memory_and_does_not_overflow():
    values = np.zeros((10, 10))
    values[5:] = 2
    assert localize_map(values, (10**6, 10**6)) == ([[0, 500_000, 10**6, 10**6]], 0.5)


def test_columns_describe_the_rendered_masks_for_any_frame_size():
    sizes = np.array([(1, 1), (7, 300), (28, 28), (32, 24), (33, 25), (500, 9), (480, 640)] * 2)
    noise = np.random.default_rng(0).normal(0, 5, (len(sizes), 32, 24))
    maps = ndimage.gaussian_filter(noise, (0, 1, 1)).astype(np.float32)
    result = localization.localize_anomalies(MAP_RANGE, maps, sizes, np.ones(len(sizes), bool))
    for values, size, boxes, area in zip(maps, map(tuple, sizes), *result, strict=True):
        cell_mask = localization.compute_cell_mask(MAP_RANGE, values, size)
        mask = localization.render_mask(cell_mask, size)
        slices = ndimage.find_objects(ndimage.label(mask, np.ones((3, 3)))[0])
        assert mask.shape == size
        assert sorted(boxes) == sorted([x.start, y.start, x.stop, y.stop] for y, x in slices) != []
        assert area == pytest.approx(np.mean(mask == 255))
        assert (boxes, area) == localize_map(values, size)


def test_images_that_are_not_selected():
    maps = np.stack([np.full((4, 4), 5.0), np.full((4, 4), np.nan)])
    result = localization.localize_anomalies(MAP_RANGE, maps, np.full((2, 2), 8), np.zeros(2, bool))
    assert result.boxes.tolist() == [[], None]
    np.testing.assert_array_equal(result.anomaly_area, [0, np.nan])


def test_outline_of_a_rectangle_at_the_border():
    mask = np.zeros((4, 6), bool)
    mask[1:3, 3:] = True
    expected = [[3, 1, 3, 3], [3, 1, 6, 1], [3, 3, 6, 3], [6, 1, 6, 3]]
    assert sorted(localization.trace_outline(mask).tolist()) == expected
