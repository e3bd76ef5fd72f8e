import numpy as np

from debias_vae.data import splits


def test_too_few_groups_are_ignored():
    subsets = splits.split_groups(np.random.default_rng(0), np.zeros(20, int), 2, 4, 99)
    assert [*map(len, subsets)] == [2, 4, 14]


def test_200_images_in_170_groups_give_99_calibration_groups():
    groups = np.arange(200).clip(max=169)
    calibration = splits.split_groups(np.random.default_rng(0), groups, 20, 40, 99)[1]
    assert len(set(groups[calibration])) == 99
