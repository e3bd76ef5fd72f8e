import numpy as np
import pytest
import tifffile

from debias_vae import Config
from debias_vae.data import datasets, sources
from debias_vae.fitting.intensity import learn_intensity_range

PATTERN = np.random.default_rng(0).random((20, 8, 8)).repeat(8, 1).repeat(8, 2)


def learn_range(images):
    return learn_intensity_range(datasets.read_dataset(sources.open_source(images), Config()))


def test_a_narrow_band_is_learned_in_stored_units(tmp_path):
    counts = (51_000 + 1000 * PATTERN).astype(np.uint16)
    counts[:, 0, 0], counts[3] = 0, 0  # a dead pixel, and a blank frame
    for index, frame in enumerate(counts):
        tifffile.imwrite(tmp_path / f"{index}.tif", frame)
    frames = np.delete(counts, 3, 0)
    for images in (frames, list(frames), tmp_path):
        assert learn_range(images) == pytest.approx((50_900, 52_100), abs=30)
    assert learn_range(0.7 + 0.01 * PATTERN) == pytest.approx((0.699, 0.711), abs=3e-4)


def test_display_images_and_data_that_start_near_zero_keep_their_range():
    pale = (200 + 20 * PATTERN).astype(np.uint8)
    for images in (pale, pale / 255, 257 * pale.astype("u2"), (4095 * PATTERN).astype("u2")):
        assert learn_range(images) == ()
