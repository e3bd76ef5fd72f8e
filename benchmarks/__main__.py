"""Run the sections of a benchmark suite, and print a Markdown table for each."""

import argparse
import importlib
import os
import pathlib
import sys
import tempfile
import textwrap
import time
import traceback
import warnings
from collections.abc import Sequence

import debias_vae
from benchmarks.harness import page
from benchmarks.harness.options import REPOSITORY_ROOT, add_options, build_options, format_flags
from benchmarks.harness.tables import format_table
from benchmarks.suites import PUBLISHED_SECTIONS, SUITES, load_sections

type _SectionKey = tuple[str, str]  # the names of the suite and the section


class _Parser(argparse.ArgumentParser):
    """A parser that imports every suite only when it prints its help."""

    def format_help(self) -> str:
        lines = [super().format_help(), "suites, each followed by its sections:"]
        lines.append(f"  {'all':13}Renew every table of the page that needs no GPU.")
        for name, module_name in SUITES.items():
            module, indent = importlib.import_module(module_name), " " * 15
            lines.append(f"  {name:13}{(module.__doc__ or '').splitlines()[0]}")
            sections = " ".join(module.SECTIONS)
            lines += textwrap.wrap(sections, 100, initial_indent=indent, subsequent_indent=indent)
        return "\n".join([*lines, ""])


def _build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suite", choices=["all", *SUITES], metavar="SUITE", help="see below")
    parser.add_argument("sections", nargs="*", default=[], metavar="SECTION", help="default: all")
    parser.add_argument("--write", action="store_true", help="replaces the tables in the page")
    parser.add_argument(
        "--resume", action="store_true", help="with `all`, runs only the sections without a table"
    )
    parser.add_argument(
        "--page",
        type=pathlib.Path,
        default=REPOSITORY_ROOT / "docs" / "benchmarks.md",
        metavar="FILE",
        help="the page that `all` and --write change (default: docs/benchmarks.md)",
    )
    add_options(parser)
    return parser


def _select_sections(arguments: argparse.Namespace) -> list[_SectionKey]:
    if arguments.suite != "all":
        names = load_sections(arguments.suite)
        if unknown := [name for name in arguments.sections if name not in names]:
            raise debias_vae.UserError(
                f"Suite {arguments.suite!r} has no section {unknown[0]!r}. "
                f"Use one of {', '.join(names)}."
            )
        return [(arguments.suite, name) for name in arguments.sections or names]
    if arguments.sections or arguments.tasks:
        raise debias_vae.UserError("`all` takes no sections and no --tasks. Run a suite instead.")
    for name in ("data_root", "release"):
        if not (path := getattr(arguments, name)) or not path.is_dir():
            raise debias_vae.UserError(f"`all` needs a directory as --{name}, not {path}.")
    return [
        key
        for key in PUBLISHED_SECTIONS
        if not (arguments.resume and page.read_block(arguments.page, " ".join(key)))
    ]


def _prepare_page(arguments: argparse.Namespace, keys: Sequence[_SectionKey]) -> None:
    """Check the markers before any measurement. `all` clears the tables of an earlier run."""
    for name in (page.MACHINE_BLOCK, *map(" ".join, keys)):
        page.read_block(arguments.page, name)
    if arguments.suite == "all" and len(keys) == len(PUBLISHED_SECTIONS):
        for key in keys:
            page.write_block(arguments.page, " ".join(key), "")
        page.write_block(arguments.page, page.MACHINE_BLOCK, page.describe_machine())


def _write_table(arguments: argparse.Namespace, key: _SectionKey, lines: Sequence[str]) -> None:
    name, flags = " ".join(key), format_flags(arguments, PUBLISHED_SECTIONS.get(key))
    caption = [f"Command: `{' '.join(['python -m benchmarks', name, *flags])}`."]
    if "--reference_python PYTHON" in flags:
        caption.append(page.describe_references(arguments.reference_python))
    if (machine := page.describe_machine()) != page.read_block(arguments.page, page.MACHINE_BLOCK):
        caption.append(machine)
    page.write_block(arguments.page, name, "\n".join([*lines, "", *caption]))


def _run_section(arguments: argparse.Namespace, key: _SectionKey) -> list[str]:
    """Return the lines of the section's table, after printing each as soon as it is measured."""
    (suite, name), start, lines = key, time.perf_counter(), []
    print(f"\n## {suite} {name}\n", flush=True)
    with tempfile.TemporaryDirectory() as scratch_directory:
        options = build_options(arguments, pathlib.Path(scratch_directory))
        if options.max_images or options.overrides:
            print("With --max_images or --override, figures differ from the published ones.\n")
        for line in format_table(load_sections(suite)[name](options)):
            print(line, flush=True)
            lines.append(line)
    print(f"\nThis section took {time.perf_counter() - start:.0f} s.", flush=True)
    return lines


def _run_sections(arguments: argparse.Namespace) -> list[str]:
    """Return a message for each section that failed. A failure does not stop later sections."""
    keys, should_write = _select_sections(arguments), arguments.write or arguments.suite == "all"
    if should_write:
        _prepare_page(arguments, keys)
    messages = []
    for key in keys:
        try:
            lines = _run_section(arguments, key)
            if should_write:
                _write_table(arguments, key, lines)
        except Exception as error:
            is_expected = isinstance(error, debias_vae.UserError)
            print(error if is_expected else traceback.format_exc(), file=sys.stderr, flush=True)
            messages.append(f"error in {' '.join(key)}: {error}")
    return messages


def main() -> None:
    """Run the sections that the command line names, or all sections of its suite."""
    arguments = _build_parser().parse_intermixed_args()
    # A reference implementation runs on the same GPU, so JAX must not reserve most of its memory.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    warnings.simplefilter("ignore", debias_vae.Notice)
    try:
        if messages := _run_sections(arguments):
            sys.exit("\n".join(messages))
    except debias_vae.UserError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
