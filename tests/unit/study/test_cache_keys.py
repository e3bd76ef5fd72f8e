"""Each cache key covers the modules that its computation imports."""

import ast

import pytest

from debias_vae.provenance import compute_code_digest
from debias_vae.study.cells import DETECTOR_CODE_PATHS
from debias_vae.study.models import TRAINING_CODE_PATHS
from tests.support.paths import ROOT

PACKAGE = ROOT / "debias_vae"
# I/O, concurrency and argument checks, which do not change the weights.
INFRASTRUCTURE_PATHS = (
    "distributed.py",
    "errors.py",
    "maths/shapes.py",
    "parallel.py",
    "progress.py",
    "storage",
)


def collect_imports(path, visited):
    """Return `visited` with `path` and the package's files that it imports transitively."""
    visited.add(path)
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("debias_vae"):
            module = ROOT.joinpath(*node.module.split("."))
            for alias in node.names:
                candidates = (
                    candidate
                    for base in (module / alias.name, module)
                    for candidate in (base.with_suffix(".py"), base / "__init__.py")
                )
                if (imported := next(c for c in candidates if c.is_file())) not in visited:
                    collect_imports(imported, visited)
    return visited


@pytest.mark.parametrize(
    ("entry_point", "key_paths", "exempt_paths"),
    [
        # Algorithm 1 runs after the weights are loaded, so its result is not cached.
        ("training/vaes.py", TRAINING_CODE_PATHS, ["maths/empirical.py", "maths/trees.py"]),
        # The study's default detector trains no baseline.
        ("detector.py", DETECTOR_CODE_PATHS, ["baselines"]),
    ],
)
def test_cache_key_covers_the_imported_code(entry_point, key_paths, exempt_paths):
    assert compute_code_digest(*key_paths)  # raises if a path does not exist
    covered = [PACKAGE / path for path in (*key_paths, *exempt_paths, *INFRASTRUCTURE_PATHS)]
    imported = collect_imports(PACKAGE / entry_point, set())
    assert PACKAGE / "maths" / "bounds.py" in imported
    assert [path for path in imported if not any(map(path.is_relative_to, covered))] == []
