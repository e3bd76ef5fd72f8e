import tracemalloc

import numpy as np
import pytest
from scipy import ndimage

from debias_vae.maths import pixel_metrics
from tests.support.pixel_metrics import compute_reference_metrics


def compute_metrics(maps, masks):
    items = (
        pixel_metrics.LabeledMap(values, mask.shape, mask if mask.any() else None)
        for values, mask in zip(maps, masks, strict=True)
    )
    return pixel_metrics.compute_pixel_metrics(pixel_metrics.compute_histograms(items))


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
@pytest.mark.parametrize("strip_pixels", [150, 10**6])
def test_metrics_match_the_reference(monkeypatch, scale, strip_pixels):
    monkeypatch.setattr(pixel_metrics, "_MAX_STRIP_PIXELS", strip_pixels)
    rng, maps, masks = np.random.default_rng(0), [], []
    for size, cutoff in [((64, 48), 0.15), ((37, 90), 0.2), ((16, 16), 0.1), ((50, 50), np.inf)]:
        field = ndimage.gaussian_filter(rng.normal(size=(16, 16)), 1)
        masks.append(ndimage.zoom(field, np.divide(size, 16), order=1) > cutoff)
        maps.append(scale * (field + rng.normal(0, 0.3, field.shape)))
    expected = compute_reference_metrics(maps, masks)
    assert 0.3 < expected[1] < expected[0] < 0.95
    assert compute_metrics(maps, masks) == pytest.approx(expected, abs=1e-4)


def test_a_small_region_weighs_as_much_as_a_large_one():
    mask, values = np.zeros((20, 20), bool), np.zeros((20, 20))
    mask[:9, :11], mask[15, 15] = True, True
    values[:9, :11], values[15, 15] = 1, -1
    assert compute_metrics([values], [mask]) == pytest.approx((0.99, 0.5))


def test_a_constant_map_is_at_chance():
    mask = np.eye(8, dtype=bool)
    assert compute_metrics([np.where(mask, -0.0, 0.0)], [mask]) == pytest.approx((0.5, 0.15))


def test_memory_does_not_grow_with_the_frame():
    tracemalloc.start()
    try:
        item = pixel_metrics.LabeledMap(np.eye(8), (4000, 5000))
        assert pixel_metrics.compute_histograms([item]).normal.sum() == 4000 * 5000
        assert tracemalloc.get_traced_memory()[1] < 4000 * 5000 * 4
    finally:
        tracemalloc.stop()
