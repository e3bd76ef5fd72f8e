"""Run a notebook's install cell, and fail unless it upgrades exactly flax and absl-py.

Usage, in an environment with the packages of colab.txt: python install_from_notebook.py PACKAGE
"""

import importlib.metadata
import json
import pathlib
import sys

NOTEBOOK = pathlib.Path(__file__).parents[1] / "colabs" / "2_your_own_images.ipynb"


def get_versions() -> dict[str, str]:
    """Return the version of each installed package, by name."""
    return {package.name: package.version for package in importlib.metadata.distributions()}


if __name__ == "__main__":
    cells = json.loads(NOTEBOOK.read_bytes())["cells"]
    source = next("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
    before = get_versions()
    exec(source.replace('PACKAGE = ""', f"PACKAGE = {sys.argv[1]!r}"), {})
    after = get_versions()
    changed = {name for name in before if after.get(name) != before[name]}
    if changed != {"absl-py", "flax"}:
        sys.exit(f"The install cell changed {sorted(changed)}, expected absl-py and flax.")
