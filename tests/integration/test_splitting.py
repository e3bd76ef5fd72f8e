"""The training split: duplicate groups, and the exclusion of invalid images."""

import numpy as np
import pytest

from debias_vae import Config
from debias_vae.data import datasets, sources
from debias_vae.data.duplicates import grouping
from debias_vae.fitting import splitting
from debias_vae.fitting.run import Run, describe_dataset
from debias_vae.quality import filters
from tests.support.paths import require_shared_data
from tests.support.variants import add_noise, mirror_and_shift, repeat_images

pytestmark = pytest.mark.filterwarnings("ignore::debias_vae.Notice")
CONFIG = Config(backbone="none")


def build_run(images):
    dataset = datasets.read_dataset(sources.open_source(images), CONFIG)
    return Run(CONFIG, dataset, describe_dataset(dataset))


def find_exclusion_reasons(images):
    return splitting.filter_and_split(build_run(images))[1]


@pytest.mark.parametrize(
    ("scene_count", "frame_count", "transform"),
    [
        (50, 20, lambda _, x: x),
        (5, 100, lambda _, x: x),
        (60, 8, add_noise),
        (700, 8, add_noise),
        (200, 5, mirror_and_shift),
    ],
)
def test_a_scene_is_one_group_in_one_subset(images, scene_count, frame_count, transform):
    frames = repeat_images(images["fashion_train"][:scene_count], transform, frame_count)
    split = splitting.split_dataset(build_run(frames), np.ones(len(frames), bool))
    subsets = (split.training, split.validation, split.calibration)
    assert sorted(np.concatenate(subsets)) == [*range(len(frames))]
    assert 0.85 * scene_count <= len(set(split.groups)) <= 1.05 * scene_count
    assert np.isin(split.calibration // frame_count, split.training // frame_count).mean() < 0.05


def test_parts_from_one_lot_are_not_grouped():
    paths = sorted(require_shared_data("files/solar_cells/sound").iterdir())
    groups = grouping.find_groups(np.random.default_rng(0), Config(), build_run(paths).dataset)
    assert len(set(groups)) >= 0.9 * len(paths)


def test_blank_and_foreign_images_are_excluded(images):
    fashion, digits = images["fashion_train"], images["mnist"]
    x = np.concatenate([fashion[:1920], digits[::17][:60], 0 * digits[:20]])
    reasons = find_exclusion_reasons(x)
    assert np.mean(reasons[:1920] != "") < 0.003
    assert np.mean(reasons[1920:-20] == filters.FOREIGN) > 0.9
    assert set(reasons[-20:]) == {filters.BLANK}
    for clean in (fashion, digits, repeat_images(x[:100], add_noise, 20)):
        assert np.mean(find_exclusion_reasons(clean) != "") < 0.002


def test_a_second_inlier_mode_is_kept_while_noise_is_excluded(images):
    noise = (255 * np.random.default_rng(0).random((30, 28, 28))).astype(np.uint8)
    x = np.concatenate([images["fashion_train"][:1000], images["mnist"][::7][:140], noise])
    reasons = find_exclusion_reasons(x)
    assert np.mean(reasons[:-30] != "") < 0.003
    assert set(reasons[-30:]) == {filters.FOREIGN}


def test_solar_cells_of_several_types_are_kept():
    inliers = sorted(require_shared_data("files/solar_cells/sound").iterdir())
    for paths in (inliers, sorted({*inliers} - {*inliers[::3]})):
        assert np.mean(find_exclusion_reasons(paths) != "") < 0.01
