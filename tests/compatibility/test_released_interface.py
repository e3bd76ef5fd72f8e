"""Every Python name, flag and column that the docs of commit 2b4db44 show."""

import dataclasses
import inspect
import pkgutil
import re

import numpy as np
import pytest

import debias_vae
from tests.support.commands import run_cli

ATTRIBUTES = {
    "": "fit load audit evaluate debias Detector UserError Notice Config load_config Scores",
    ":Detector": "score stream explain calibrate save available_scores",
    ".maths.bounds": "elbo importance_weighted_bound kl_divergence Posterior",
    ".maths.conformal": "steps",
    ".maths.empirical": "correction",
    ".maths.mixture": "log_density",
    ".maths.stretch": "contrast_stretch",
    ".maths.tails": "surprise",
    ".maths.visible": "VISIBLE bernoulli categorical truncated_gaussian",
    ".maths.visible.continuous_bernoulli": "optimal_logit correction log_prob",
    ".baselines.inputs:BaselineInputs": "log_likelihoods bias_corrected seen_by",
    ".config": "read_file",
    ".demo": "images",
    ".demo.bricks": "write",
    ".jobs.beam": "DetectorHandler",
    ".jobs.scoring": "score_to_file",
    ".study.plots": "histograms image_rows",
}
PARAMETERS = {
    ":fit": "images config workdir calibration baselines",
    ":load": "workdir",
    ":audit": "images alpha labels maps config workdir",
    ":evaluate": "detector inliers outliers scores num_samples",
    ":debias": "encode decode visible training num_samples logit_bound seed",
    ":Detector.score": "self images alpha fdr scores num_samples maps",
    ":Detector.stream": "self images alpha scores num_samples",
    ":Detector.explain": "self images",
    ":Detector.calibrate": "self images add alpha",
    ":Detector.save": "self workdir",
    ".baselines.inputs:BaselineInputs": "models pixels",
    ".jobs.beam:DetectorHandler": "workdir",
    ".jobs.scoring:score_to_file": "detector images out report maps flagged",
}
CONFIG_FIELDS = """image_size channels contrast_stretch intensity_range colour_profiles backbone
    backbone_size visible filters colour_filters latents logit_bound num_samples steps epochs
    min_steps max_steps batch_size learning_rate warmup_steps cosine_decay batch_norm_momentum seed
    categorical_share categorical_smoothing validations pose_width pose_steps pose_max_steps
    pose_learning_rate validation_share calibration_share group_duplicates group_variants
    calibration_groups screen baseline_visible baseline_latents background_mutation background_l2
    ensemble_size"""
STUDY_FIELDS = """data_sets seeds splits baselines scores plain_steps foreground_steps
    foreground_seeds background_mutations background_l2s train_images test_images slow_test_images
    slow_seeds other_visibles visible_data_sets visible_steps default_score default_steps"""
CONFIG_FLAGS = " ".join(f"config.{name}" for name in CONFIG_FIELDS.split())
STUDY_FLAGS = " ".join(f"config.{name}" for name in STUDY_FIELDS.split())
FLAGS = {
    "demo": "workdir",
    "train": "data workdir config calibration baselines distributed coordinator_address "
    f"num_processes process_id {CONFIG_FLAGS}",
    "score": "workdir data out report maps flagged alpha fdr scores num_samples",
    "audit": f"data workdir out report maps flagged labels alpha config {CONFIG_FLAGS}",
    "evaluate": "workdir inliers outliers out scores num_samples",
    "calibrate": "workdir data add alpha",
    "inspect": "workdir",
    "beam": "workdir data out alpha scores num_samples pipeline_option",
    "benchmark": f"config data_dir workdir task tasks {CONFIG_FLAGS} {STUDY_FLAGS}",
    "figures": "workdir",
}
COLUMNS = "id score p_value outlier log_likelihood bias_corrected error reason"
AUDIT_COLUMNS = "rank issue duplicate_of label suggested_label"
ISSUES = "unreadable blank foreign blurry misfiled duplicate"


@pytest.mark.parametrize(("path", "names"), ATTRIBUTES.items(), ids=list(ATTRIBUTES))
def test_python_names(path, names):
    owner = pkgutil.resolve_name(f"debias_vae{path}")
    assert [name for name in names.split() if not hasattr(owner, name)] == []


@pytest.mark.parametrize(("path", "names"), PARAMETERS.items(), ids=list(PARAMETERS))
def test_parameters_keep_their_names_and_order(path, names):
    actual = inspect.signature(pkgutil.resolve_name(f"debias_vae{path}")).parameters
    assert [name for name in actual if name in names.split()] == names.split()


def test_config_fields():
    actual = {field.name for field in dataclasses.fields(debias_vae.Config)}
    assert set(CONFIG_FIELDS.split()) <= actual


def test_model_groups_and_baselines():
    from debias_vae.baselines import BASELINES
    from debias_vae.baselines.groups import GROUPS

    assert {"plain", "ensemble", "foreground", "background"} <= GROUPS.keys()
    assert {"ic", "ic_jpeg2000", "lrat", "lreg", "waic"} <= BASELINES.keys()


@pytest.mark.parametrize(("command", "flags"), FLAGS.items(), ids=list(FLAGS))
def test_flags(command, flags):
    actual = re.findall(r"--(?:\[no\])?([\w.]+)", run_cli(command, "--help").stdout)
    assert set(flags.split()) <= set(actual)


def test_score_columns_and_detector_attributes(detector, images):
    result = detector.score(images["mnist"][:2])
    assert list(result.columns())[:8] == COLUMNS.split()
    assert all(len(getattr(result, name)) == 2 for name in COLUMNS.split())
    assert detector.vae.channels == 1
    assert "Calibrated on" in str(detector.calibration)


def test_evaluation_keys(workdir, images, tmp_path):
    import json

    np.save(tmp_path / "good.npy", images["fashion_test"][:20])
    np.save(tmp_path / "bad.npy", images["mnist"][:20])
    flags = ["--inliers=good.npy", "--outliers=bad.npy", "--out=metrics.json"]
    run_cli("evaluate", "--workdir", workdir, *flags, cwd=tmp_path)
    actual = json.loads((tmp_path / "metrics.json").read_text())
    assert {"auroc", "auprc"} <= actual["outliers"]["bad.npy"]["score"].keys()
    assert "bad.npy" in actual["operating_points"].keys() & actual["misses"].keys()


def test_audit_columns_and_issues(images):
    from debias_vae.auditing import findings

    config = {"filters": 2, "latents": 2, "batch_size": 16, "steps": 8, "validations": 4}
    result = debias_vae.audit(images["fashion_train"][:60], **config)
    assert set(f"{COLUMNS} {AUDIT_COLUMNS}".split()) <= result.columns().keys()
    assert set(ISSUES.split()) <= findings.ISSUES.keys()
