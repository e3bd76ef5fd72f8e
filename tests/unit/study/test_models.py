from typing import NamedTuple

import numpy as np

from debias_vae.study import models
from debias_vae.study.settings import Cell, load_study
from debias_vae.training.step import Corruption


def test_splits_hold_out_the_last_and_the_first_tenth():
    actual = [models.split_train_validation(np.arange(20), split)[1].tolist() for split in (0, 1)]
    assert actual == [[18, 19], [0, 1]]


def test_background_with_the_best_validation_auroc_is_selected(tmp_path, monkeypatch):
    class FakeVae(NamedTuple):
        corruption: Corruption

        def log_likelihood(self, x, _):
            # Only this corruption gives the outliers, which follow the inliers, higher likelihoods.
            return np.arange(len(x)) * (1.0 if self.corruption == (0.3, 10) else -1.0)

    def create_fakes(_, spec):
        return [FakeVae(spec.corruption)] * len(spec.seeds)

    monkeypatch.setattr(models.ModelCache, "_load_or_train", create_fakes)
    x = np.zeros((100, 32, 32, 1), "f4")
    study, config = load_study("paper")
    cache = models.ModelCache(tmp_path, study, Cell("baselines", "custom", 0, (0, 1, 2), config), x)
    assert cache.get_group("background") == [FakeVae(Corruption(0.3, 10))] * 3


def test_each_group_has_its_own_step_count(tmp_path):
    study, config = load_study("cpu", steps=1, plain_steps=2, foreground_steps=3)
    x = np.zeros((9, 32, 32, 1))
    cache = models.ModelCache(tmp_path, study, Cell("baselines", "custom", 0, (0, 1), config), x)
    expected = {"stretched": 1, "plain": 2, "ensemble": 2, "foreground": 3, "background": 1}
    assert {group: cache._build_spec(group).config.steps for group in expected} == expected
