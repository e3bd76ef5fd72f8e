"""Imports run down the layers, no files form a cycle, and each heavy library has one importer."""

import ast
import graphlib

import pytest

import debias_vae
from tests.support.paths import ROOT

LAYERS = """errors config progress provenance parallel distributed storage maths devices models data
    training baselines scorers quality inference serialization fitting detector evaluation auditing
    report study jobs demo"""
SOURCES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (ROOT / "debias_vae").rglob("*.py")
}


def list_imports(text):
    """Yield every imported dotted name, also within functions and TYPE_CHECKING blocks."""
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from (prefix + alias.name for alias in node.names)


def resolve_module(name):
    """Return the package's module that defines an imported name, or None for a library."""
    if name.removeprefix("debias_vae.") in debias_vae.__all__:
        return getattr(debias_vae, name.removeprefix("debias_vae.")).__module__
    return next(
        (x for x in (name, name.rpartition(".")[0]) if x in SOURCES.keys() - {"debias_vae"}), None
    )


def build_import_graph(texts):
    return {
        module: set(map(resolve_module, list_imports(text))) - {None, module}
        for module, text in texts.items()
        if module != "debias_vae"
    }


def find_upward_imports(graph):
    def get_layer(module):
        return LAYERS.split().index(module.split(".")[1])

    return [(a, b) for a, targets in graph.items() for b in targets if get_layer(b) > get_layer(a)]


TEXTS = {module: path.read_text("utf-8") for module, path in SOURCES.items()}


@pytest.mark.parametrize(
    "line",
    ["from debias_vae import jobs", "import debias_vae.jobs.beam", "from debias_vae import fit"],
)
def test_the_check_finds_an_upward_import(line):
    assert find_upward_imports(build_import_graph({"debias_vae.data": line}))


def test_no_layer_imports_one_above_it():
    assert find_upward_imports(build_import_graph(TEXTS)) == []


def test_no_files_form_an_import_cycle():
    graphlib.TopologicalSorter(build_import_graph(TEXTS)).prepare()
    back_edge = {
        "debias_vae.inference.state": "def f():\n  from debias_vae.inference import predict"
    }
    with pytest.raises(graphlib.CycleError):
        graphlib.TopologicalSorter(build_import_graph(TEXTS | back_edge)).prepare()


def test_orbax_and_tfds_have_one_importer_each_and_torch_has_none():
    expected = {
        ("orbax", "debias_vae.training.checkpoints"),
        ("tensorflow_datasets", "debias_vae.data.sources.tfds"),
    }
    imports = {
        (x.split(".")[0], module) for module, text in TEXTS.items() for x in list_imports(text)
    }
    assert {x for x in imports if x[0] in ("orbax", "tensorflow_datasets", "torch")} == expected
