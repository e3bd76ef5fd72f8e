"""Read and replace the generated blocks of docs/benchmarks.md, and describe this machine."""

import importlib.metadata
import os
import pathlib
import platform
import re
import subprocess

import jax

from benchmarks.harness import internals
from debias_vae import UserError

MACHINE_BLOCK = "machine"
_LIBRARIES = ("jax", "flax", "numpy", "pillow")
_REFERENCE_VERSIONS_PROGRAM = """
from importlib.metadata import distributions
names = "anomalib", "torch", "transformers"
print(", ".join(sorted({f"{x.name} {x.version}" for x in distributions() if x.name in names})))
"""


def _find_block(page: pathlib.Path, name: str) -> re.Match[str]:
    """Return a match whose first group is the text between the block's markers."""
    begin, end = f"<!-- begin {name} -->", f"<!-- end {name} -->"
    pattern = f"{re.escape(begin)}\n(.*?){re.escape(end)}"
    if not (match := re.search(pattern, page.read_text("utf-8"), re.DOTALL)):
        raise UserError(f"{page} has no block {name!r}. Add the lines `{begin}` and `{end}`.")
    return match


def read_block(page: pathlib.Path, name: str) -> str:
    """Read a generated block.

    Args:
      page: The Markdown file.
      name: The name in the block's markers.

    Returns:
      Its text, which is empty if it has not been written.

    Raises:
      UserError: If the page has no such markers.
    """
    return _find_block(page, name)[1].strip()


def write_block(page: pathlib.Path, name: str, text: str) -> None:
    """Replace a generated block atomically.

    Args:
      page: The Markdown file.
      name: The name in the block's markers.
      text: The new text, or "" to clear the block.

    Raises:
      UserError: If the page has no such markers.
    """
    match, temporary_path = _find_block(page, name), page.with_suffix(".tmp")
    before, after = match.string[: match.start(1)], match.string[match.end(1) :]
    temporary_path.write_text(before + (f"\n{text}\n\n" if text else "") + after, "utf-8")
    temporary_path.replace(page)


def describe_machine() -> str:
    """Return one line with the hardware and the library versions."""
    model = re.search(r"model name\s*: (.*)", pathlib.Path("/proc/cpuinfo").read_text())
    hardware = f"{len(os.sched_getaffinity(0))} cores ({model[1] if model else platform.machine()})"
    if jax.default_backend() != "cpu":
        hardware = f"{jax.device_count()} × {jax.devices()[0].device_kind} and {hardware}"
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in _LIBRARIES)
    return (
        f"Measured on {hardware}, with the backbone in {internals.get_backbone_dtype_name()}: "
        f"Python {platform.python_version()}, {versions}."
    )


def describe_references(python: str) -> str:
    """Return one line with the versions of the reference implementations.

    Args:
      python: Their interpreter.

    Returns:
      The line.
    """
    versions = subprocess.check_output([python, "-c", _REFERENCE_VERSIONS_PROGRAM], text=True)
    return f"`PYTHON` has {versions.strip()}."
