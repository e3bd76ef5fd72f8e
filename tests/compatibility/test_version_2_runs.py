"""Workdirs written by commit 2b4db44. Never regenerate the archive."""

import pathlib
import shutil

import numpy as np
import pytest

import debias_vae
from debias_vae import UserError
from tests.compatibility.fixtures import write_version_2_runs as fixture

pytestmark = [
    pytest.mark.filterwarnings("ignore::debias_vae.Notice"),
    pytest.mark.usefixtures("float32_backbone"),
]

RUNS = {
    "small": (fixture.make_small_images, fixture.SMALL_CONFIG),
    "photos": (fixture.make_photos, fixture.PHOTO_CONFIG),
    "audit": (fixture.make_photos, fixture.PHOTO_CONFIG),
}


@pytest.fixture(autouse=True)
def unpacked_archive(tmp_path, monkeypatch):
    shutil.unpack_archive(pathlib.Path(fixture.__file__).with_name("version_2_runs.zip"), tmp_path)
    monkeypatch.chdir(tmp_path)


def assert_recorded_outputs(detector, name):
    test_images, expected = RUNS[name][0]()[1], np.load(f"{name}_expected.npz")
    actual = detector.score(test_images, alpha=0.1)
    np.testing.assert_allclose(actual.score, expected["score"], rtol=0.01, atol=0.05)
    np.testing.assert_allclose(actual.p_value, expected["p_value"], atol=0.04)
    for column in ("log_likelihood", "bias_corrected"):
        np.testing.assert_allclose(getattr(actual, column), expected[column], rtol=1e-4, atol=0.01)
    assert actual.reason.tolist() == expected["reason"].tolist()
    assert actual.outlier.tolist() == expected["outlier"].tolist()
    tolerance = 0.01 * np.abs(expected["maps"]).max()
    np.testing.assert_allclose(detector.explain(test_images), expected["maps"], atol=tolerance)


@pytest.mark.parametrize("name", RUNS)
def test_detector_gives_its_recorded_outputs_also_after_saving_again(name):
    shutil.rmtree("backbone")
    detector = debias_vae.load(name)
    assert_recorded_outputs(detector, name)
    detector.save("copy")
    assert_recorded_outputs(debias_vae.load("copy"), name)


@pytest.mark.parametrize("workdir", ["small", "photos", "photos_copy"])
def test_finished_run_is_reused_by_the_same_call(workdir, capsys):
    make_images, config = RUNS[name := workdir.removesuffix("_copy")]
    debias_vae.load(name).save(f"{name}_copy")
    detector = debias_vae.fit(make_images()[0], workdir=workdir, **config)
    assert "already holds" in capsys.readouterr().err
    assert_recorded_outputs(detector, name)


@pytest.mark.parametrize(("name", "network"), [("small", "pose"), ("photos", "vae")])
def test_stopped_run_resumes_to_the_weights_of_the_finished_run(name, network, capsys):
    make_images, config = RUNS[name]
    training, test_images = make_images()
    detector = debias_vae.fit(training, workdir=f"{name}_stopped", **config)
    assert f"Resuming {network} at step" in capsys.readouterr().err
    expected = np.load(f"{name}_expected.npz")["bias_corrected"]
    np.testing.assert_allclose(detector.score(test_images).bias_corrected, expected, rtol=1e-3)


def test_audit_runs_again_in_its_workdir():
    actual = debias_vae.audit(fixture.make_audit_photos(), workdir="audit", **fixture.PHOTO_CONFIG)
    assert actual.issue.tolist() == np.load("audit_issues.npy").tolist()


def test_training_hashes_still_recognize_the_training_photos():
    with pytest.raises(UserError, match="all 20 images"):
        debias_vae.load("photos").calibrate(fixture.make_photos()[0][:20], add=True)


def test_report_shows_the_stored_thumbnails(tmp_path):
    from debias_vae.jobs.scoring import score_to_file

    score_to_file(debias_vae.load("photos"), fixture.make_photos()[1], "rows.csv", "report.html")
    assert "Most similar inlier" in (tmp_path / "report.html").read_text()
