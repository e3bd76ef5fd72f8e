"""The notebooks in colabs/."""

import re
import subprocess
import tomllib
import venv
import zipfile

import nbclient
import nbformat
import pytest

from tests.support.paths import ROOT

NOTEBOOK_PATHS = sorted(ROOT.glob("colabs/*.ipynb"))


def list_image_outputs(notebook):
    outputs = (output for cell in notebook.cells for output in cell.get("outputs", []))
    return [
        mime_type
        for output in outputs
        for mime_type in output.get("data", {})
        if "image/" in mime_type
    ]


@pytest.mark.parametrize(
    "path",
    [*NOTEBOOK_PATHS[:2], pytest.param(NOTEBOOK_PATHS[2], marks=pytest.mark.slow)],
    ids=lambda path: path.stem,
)
def test_notebook_has_saved_outputs_and_runs_at_small_size(path, tmp_path, unoptimized):
    notebook = nbformat.read(path, as_version=4)
    saved_outputs = list_image_outputs(notebook)
    assert saved_outputs
    assert path.stat().st_size < 300_000
    for cell in notebook.cells:
        cell.source = re.sub(r"(?m)^(STEPS|TEST_IMAGES) = \d+", r"\1 = 5", cell.source)
        cell.source = cell.source.replace(
            "steps=STEPS", "filters=2, baseline_visible='', baseline_latents=0, steps=STEPS"
        )
        call = r"(debias_vae\.(fit|audit)\(\[?train_images.*)\)"
        cell.source = re.sub(call, r"\1, filters=2, steps=4, backbone='none')", cell.source)
    nbclient.execute(notebook, cwd=tmp_path, timeout=600)
    assert list_image_outputs(notebook) == saved_outputs


def test_install_cell_installs_the_package_or_reports_the_cause(tmp_path):
    (source,) = {nbformat.read(path, as_version=4).cells[2].source for path in NOTEBOOK_PATHS}
    venv.create(tmp_path / "empty", with_pip=True)
    (tmp_path / "debias_vae").mkdir()  # a clone beside the notebook is not the package
    # The real wheel's dependencies would need the network.
    with zipfile.ZipFile(tmp_path / (wheel := "debias_vae-0-py3-none-any.whl"), "w") as file:
        file.write(ROOT / "debias_vae" / "errors.py", "debias_vae/__init__.py")
        metadata_files = {
            "METADATA": "Name: debias_vae\nVersion: 0",
            "WHEEL": "Wheel-Version: 1.0",
            "RECORD": "",
        }
        for name, text in metadata_files.items():
            file.writestr(f"debias_vae-0.dist-info/{name}", text)

    def run_install_cell(package):
        script = source.replace('""', repr(package), 1) + "\nfrom debias_vae import UserError"
        python, offline = tmp_path / "empty" / "bin" / "python", {"PIP_NO_INDEX": "1"}
        process = subprocess.run(
            [python, "-c", script], cwd=tmp_path, env=offline, capture_output=True
        )
        return process.stderr.decode()

    assert "RuntimeError: Set PACKAGE" in run_install_cell("")
    assert "RuntimeError: pip could not install missing.zip" in run_install_cell("missing.zip")
    assert run_install_cell(wheel) == ""


def test_lower_bounds_equal_the_versions_on_colab():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    requirements = project["dependencies"] + project["optional-dependencies"]["tfds"]
    bounds = dict(re.findall(r"(\S+)>=([\d.]+)", " ".join(requirements)))
    colab = dict(re.findall(r"(\S+)==(\S+)", (ROOT / ".ci" / "colab.txt").read_text()))
    different = {name for name in bounds.keys() & colab.keys() if bounds[name] != colab[name]}
    assert different == {"absl-py", "flax"}
