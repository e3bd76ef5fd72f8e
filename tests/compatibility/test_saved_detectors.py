"""Detectors of every released format, and workdirs of version 1."""

import json
import pathlib
import shutil

import numpy as np
import pytest

import debias_vae
from debias_vae import Config, UserError
from debias_vae.serialization import workdir as workdirs
from debias_vae.serialization.migrations import VERSION_1_CONFIG
from tests.compatibility.fixtures import write_version_1_runs as version_1

FIXTURES = pathlib.Path(__file__).parent / "fixtures"


@pytest.mark.parametrize(
    "directory", sorted(FIXTURES.glob("version_?")), ids=lambda path: path.name
)
def test_every_released_format_scores_as_it_did(directory, images):
    """Never regenerate these. A new format version adds a directory."""
    expected = json.loads((directory / "expected.json").read_text())
    x = np.stack([images["fashion_test"][0], images["fashion_test"][1], images["mnist"][0]])
    result = debias_vae.load(directory).score(x[..., None], alpha=0.1, scores=list(expected))
    for name, values in expected.items():
        np.testing.assert_allclose(getattr(result, name), values, rtol=1e-3, err_msg=name)


def test_detector_file_loads_alone_and_loading_writes_nothing(workdir, detector, images, tmp_path):
    shutil.copy(workdir / "detector.npz", tmp_path)
    tmp_path.chmod(0o555)
    x = images["mnist"][:2]
    assert (debias_vae.load(tmp_path).score(x).score == detector.score(x).score).all()
    assert [path.name for path in tmp_path.iterdir()] == ["detector.npz"]
    tmp_path.chmod(0o755)


def test_damaged_and_newer_detectors_are_refused(workdir, tmp_path):
    path, data = tmp_path / "detector.npz", (workdir / "detector.npz").read_bytes()
    for damaged in (b"", data[:-100], data[:50_000] + b"oops" + data[50_004:]):
        path.write_bytes(damaged)
        with pytest.raises(UserError, match=r"detector\.npz is damaged"):
            debias_vae.load(tmp_path)
    np.savez(path, header=np.frombuffer(b'{"format_version": 99}', np.uint8))
    with pytest.raises(UserError, match="format version 99, newer"):
        debias_vae.load(tmp_path)


@pytest.mark.filterwarnings("ignore::debias_vae.Notice")
@pytest.mark.parametrize("name", ["stopped", "finished", "detector alone"])
def test_version_1_run_resumes_with_the_same_call(name, tmp_path, capsys, images):
    shutil.unpack_archive(FIXTURES / "version_1_runs.zip", tmp_path)
    (tmp_path / "detector alone").mkdir()
    shutil.copy(tmp_path / "finished" / "detector.npz", tmp_path / "detector alone")
    photos = version_1.photos()
    debias_vae.fit(photos[:100], workdir=tmp_path / name, **version_1.SETTINGS)
    assert (
        "Resuming vae at step 4" if name == "stopped" else "already holds"
    ) in capsys.readouterr().err
    loaded = debias_vae.load(tmp_path / name)
    result = loaded.score(photos[100:])
    expected = json.loads((tmp_path / "expected.json").read_text())
    # A stopped run ends with its own networks, and with the current scorers.
    for column in ["bias_corrected"] if name == "stopped" else expected:
        np.testing.assert_allclose(getattr(result, column), expected[column], rtol=0.01, atol=0.05)
    with pytest.raises(UserError, match=r"all 100 images|was trained on"):
        loaded.calibrate(photos[:100], add=True)
    assert len(loaded.calibrate(images["fashion_test"][:64]).calibration) == 64


def test_a_run_of_version_1_keeps_the_defaults_that_have_changed(tmp_path):
    old_fields = {
        k: v
        for k, v in vars(Config(max_steps=2400, validations=10)).items()
        if k not in VERSION_1_CONFIG
    }
    (tmp_path / "debias_vae.json").write_text(
        json.dumps({f"config.{k}": v for k, v in old_fields.items()})
    )
    assert workdirs.restore_config(tmp_path, debias_vae.load_config()) == Config(
        **old_fields, **VERSION_1_CONFIG
    )
