"""Write docs/api.md from the signatures and docstrings: python -m docs.generate_api."""

import ast
import inspect
import pathlib
import pkgutil
import re
import textwrap

PATH = pathlib.Path(__file__).with_name("api.md")
HEADER = """# API reference

`python -m docs.generate_api` writes this page from the docstrings, and a test keeps it current.
"""
SECTIONS = {
    "Detectors": ":fit :load :Detector :Scores :load_config :UserError :Notice",
    "Evaluation and audit": """:evaluate .evaluation.results:Evaluation
        .evaluation.results:ScoreMetrics :audit""",
    "Jobs": ".jobs.scoring:score_to_file .jobs.beam:DetectorHandler",
    "The JAX core": """.inference.state:DetectorState .inference.predict:build_predict_fn
        .inference.predict:build_params .inference.predict:get_decode_options
        .inference.predict:Prediction .scorers.base:Views .scorers.base:build_views
        .scorers.base:Scorer""",
    "The paper's method": """:debias .maths.stretch:contrast_stretch .maths.empirical:correction
        .maths.visible.continuous_bernoulli:optimal_logit
        .maths.visible.continuous_bernoulli:correction .maths.bounds:importance_weighted_bound
        .maths.tails:surprise .baselines.inputs:BaselineInputs""",
    "Sample data and plots": """.demo:images .demo.bricks:write .study.plots:histograms
        .study.plots:image_rows""",
}


def _format_docstring(node: ast.FunctionDef | ast.ClassDef) -> str:
    """Return a Google-style docstring as Markdown."""
    text = re.sub(r"\n {4}(?=\S)", " ", ast.get_docstring(node) or "")
    text = re.sub(r"(?m)^  ([\w*]+): ", r"- `\1`: ", text)
    text = re.sub(r"(?m)^(Returns|Yields):\n", r"**\1:**", text)
    text = re.sub(r"(?m)^(Args|Attributes|Raises):$", r"**\1:**\n", text)
    return re.sub(r"\n?  ", " ", text)


def _format_function(name: str, node: ast.FunctionDef, level: int) -> str:
    for argument in ast.walk(node.args):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    parameters = re.sub(r"^(self|cls)(, )?", "", ast.unparse(node.args))
    is_property = any("property" in ast.unparse(x) for x in node.decorator_list)
    signature = "" if is_property else f"```python\n{node.name}({parameters})\n```\n\n"
    return f"{'#' * level} `{name}`\n\n{signature}{_format_docstring(node)}\n"


def _format_object(path: str) -> list[str]:
    source = textwrap.dedent(inspect.getsource(pkgutil.resolve_name(f"debias_vae{path}")))
    name, node = f"debias_vae{path.replace(':', '.')}", ast.parse(source).body[0]
    if isinstance(node, ast.FunctionDef):
        return [_format_function(name, node, 3)]
    assert isinstance(node, ast.ClassDef)
    fields = [x for x in node.body if isinstance(x, ast.AnnAssign)]
    lines = source.splitlines()[fields[0].lineno - 1 : fields[-1].end_lineno] if fields else []
    listing = "\n```python\n" + textwrap.dedent("\n".join(lines)) + "\n```\n" if lines else ""
    return [
        f"### `{name}`\n\n{_format_docstring(node)}\n{listing}",
        *(
            _format_function(f"{node.name}.{method.name}", method, 4)
            for method in node.body
            if isinstance(method, ast.FunctionDef)
            and (method.name == "__init__" or not method.name.startswith("_"))
            and ast.get_docstring(method)
        ),
    ]


def render_reference() -> str:
    """Return the page as Markdown."""
    parts = [HEADER]
    for title, paths in SECTIONS.items():
        parts += [f"## {title}\n", *(x for path in paths.split() for x in _format_object(path))]
    return "\n".join(parts)


if __name__ == "__main__":
    PATH.write_text(render_reference(), "utf-8")
