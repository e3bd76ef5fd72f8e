"""Regenerate the notebooks' outputs and the report that the README shows."""

import contextlib
import pathlib
import tempfile
from collections.abc import Mapping

import debias_vae
from benchmarks.harness.options import REPOSITORY_ROOT, Options
from benchmarks.harness.tables import Row, Section, Table
from debias_vae.demo import bricks
from debias_vae.jobs.scoring import score_to_file


def _execute_notebook(path: pathlib.Path) -> Row:
    """Return the notebook's row, after saving its outputs without the progress bars."""
    import nbclient
    import nbformat

    notebook = nbformat.read(path, as_version=4)
    with tempfile.TemporaryDirectory() as directory:
        nbclient.execute(notebook, cwd=directory, timeout=None, record_timing=False)
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
    nbformat.write(notebook, path)
    return [path]


def _execute_notebooks(options: Options) -> Table:
    """Return the updated notebooks. `--tasks` selects them by stem."""
    directory = REPOSITORY_ROOT / "colabs"
    paths = [directory / f"{stem}.ipynb" for stem in options.tasks]
    return Table(["Written"], map(_execute_notebook, paths or sorted(directory.glob("*.ipynb"))))


def _write_report(options: Options) -> Table:
    directory = options.cache_directory / "readme_report"
    directory.mkdir(parents=True, exist_ok=True)
    settings: dict = {**options.overrides}
    with contextlib.chdir(directory):  # keeps the paths in the report short
        train_directory, test_directory = bricks.write(".")
        detector = debias_vae.fit(train_directory, **settings)
        score_to_file(detector, test_directory, "scores.csv", "report.html")
    return Table(["Written"], [[directory / "report.html"]])


SECTIONS: Mapping[str, Section] = {"notebooks": _execute_notebooks, "report": _write_report}
