"""The study from data files to tables and figures, and its caches."""

import csv

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import roc_auc_score

from debias_vae import UserError
from debias_vae.baselines import BASELINES, Baseline
from debias_vae.baselines.inputs import BaselineInputs
from debias_vae.study import cells, grid, models, timing
from debias_vae.study.settings import load_study
from debias_vae.study.study_datasets import StudyDatasets
from tests.support.commands import run_cli

TINY_STUDY = {
    "steps": 10,
    "latents": 4,
    "filters": 2,
    "baseline_visible": "continuous_bernoulli",  # so that all models share compiled functions
    "baseline_latents": 4,
    "batch_size": 16,
    "seeds": 2,
    "slow_seeds": 1,
    "visible_steps": 4,
}
MINIMAL_STUDY = {**TINY_STUDY, "seeds": 1, "other_visibles": (), "baselines": ()}


def read_table_1(workdir):
    return list(csv.DictReader((workdir / "table1.csv").read_text().splitlines()))


@pytest.mark.slow
def test_grid_is_sharded_resumed_and_plotted(images, tmp_path):
    data_dir, workdir = tmp_path / "data", tmp_path / "run"
    data_dir.mkdir()
    for name, key in (("fashion_mnist", "fashion_train"), ("custom", "mnist")):
        np.savez(data_dir / f"{name}.npz", train=images[key][:100], test=images[key][100:132])
    fields = {**TINY_STUDY, "other_visibles": ("bernoulli",)}
    flags = [f"--config.{k}={v if k != 'other_visibles' else v[0]}" for k, v in fields.items()]
    study, config = load_study("smoke", **fields)

    def get_cell_mtimes():
        return {path: path.stat().st_mtime_ns for path in workdir.glob("cells/*.npz")}

    assert "2 of 5 cells remain" in grid.run_study(study, config, data_dir, workdir, 0, tasks=2)
    first_task_mtimes = get_cell_mtimes()
    table = run_cli(
        "benchmark", "--config", "smoke", *flags, "--data_dir", data_dir, "--workdir", workdir
    ).stdout
    assert first_task_mtimes.items() < get_cell_mtimes().items()
    assert "| CelebA | not run (73)" in table
    assert "| custom |" in table

    scores = np.load(workdir / "scores.npz")
    aurocs = [
        roc_auc_score(
            [1] * 32 + [0] * len(scores[f"{key}/{outliers}"]),
            [*scores[f"{key}/fashion_mnist"], *scores[f"{key}/{outliers}"]],
        )
        for key in ("fashion_mnist/bc/0/0", "fashion_mnist/bc/0/1")
        for outliers in ("custom", "noise")
    ]
    rows = {(row["inliers"], row["method"]): row for row in read_table_1(workdir)}
    assert float(rows["fashion_mnist", "bc"]["auroc"]) == pytest.approx(100 * np.mean(aurocs))
    assert rows["fashion_mnist", "bc"]["paper"] == "100"

    figure_paths = run_cli("figures", "--workdir", workdir).stdout.split()
    assert [path[-5] for path in figure_paths] == list("1234578")
    assert all(np.asarray(Image.open(path)).std() > 10 for path in figure_paths)

    # A change of config or of images misses the cache.
    def list_cache_hits(**overrides):
        study, config = load_study("smoke", **fields | overrides)
        datasets = StudyDatasets(study, config, data_dir)
        return [
            grid._get_cell_path(workdir, study, cell, datasets).exists()
            for cell in grid.generate_cells(study, config, datasets.names)
        ]

    assert all(list_cache_hits())
    assert not any(list_cache_hits(latents=5) + list_cache_hits(test_images=31))


def test_changed_score_code_recomputes_scores_without_retraining(images, tmp_path, monkeypatch):
    np.savez(tmp_path / "digits.npz", train=images["mnist"][:100], test=images["mnist"][100:132])

    def compute_aurocs(**overrides):
        study, config = load_study("smoke", **MINIMAL_STUDY | overrides)
        grid.run_study(study, config, tmp_path, tmp_path / "run")
        return {row["method"]: float(row["auroc"]) for row in read_table_1(tmp_path / "run")}

    initial = compute_aurocs()
    assert list(initial) == ["ll", "bc"]
    monkeypatch.setattr(models, "train_vaes", None)
    for sign in (1, -1):
        path = tmp_path / "custom.py"
        path.write_text(f"def custom(x): return {sign} * x.bias_corrected()")
        darkness = Baseline("Darkness", lambda x, sign=sign: -sign * x.pixels.mean((1, 2, 3)))
        monkeypatch.setitem(BASELINES, "darkness", darkness)
        actual = compute_aurocs(scores=[f"{path}:custom"], baselines=["darkness"])
        expected = {"custom": 50 + sign * (initial["bc"] - 50), "darkness": 50 + sign * 50}
        assert actual == pytest.approx(initial | expected)

    monkeypatch.setattr(grid, "compute_code_digest", lambda: "changed")
    monkeypatch.setattr(BaselineInputs, "bias_corrected", lambda x, _="": np.zeros(len(x.pixels)))
    assert compute_aurocs()["bc"] == 50
    with pytest.raises(UserError, match="The score id must return a finite number for each of 32"):
        compute_aurocs(scores=[id])


def test_timing_supports_a_distribution_with_an_empirical_correction():
    _, config = load_study("smoke", visible="truncated_gaussian", **TINY_STUDY)
    assert timing.measure_milliseconds(config, 1, ["ll", "bc"])["bc"] > 0


def test_default_column_equals_the_detectors_score(detector, images, tmp_path, monkeypatch):
    x = images["fashion_test"]
    np.savez(tmp_path / "custom.npz", train=x[:100], test=x[100:132])
    monkeypatch.setattr(cells, "fit", lambda *_, workdir, **__: detector.save(workdir) or detector)
    study, config = load_study("smoke", **MINIMAL_STUDY, default_score=True)
    grid.run_study(study, config, tmp_path, tmp_path / "run")
    actual = np.load(tmp_path / "run" / "scores.npz")["custom/default/0/0/custom"]
    np.testing.assert_allclose(actual, detector.score(x[100:132]).score, rtol=1e-4)
