"""The command-line options that every section receives."""

import argparse
import ast
import dataclasses
import pathlib
import shlex
import shutil
import sys
from collections.abc import Collection, Mapping, Sequence

from debias_vae import UserError

REPOSITORY_ROOT = pathlib.Path(__file__).resolve().parents[2]
# A published command shows these in place of the paths of one machine.
_PATH_PLACEHOLDERS = {
    "data_root": "DIR",
    "reference_python": "PYTHON",
    "release": "CHECKOUT",
    "backbone": "BACKBONE",
}


@dataclasses.dataclass(frozen=True)
class Options:
    """The parsed options. All paths are absolute, since subprocesses change directory."""

    data_root: pathlib.Path | None
    cache_directory: pathlib.Path
    scratch_directory: pathlib.Path  # empty when the section starts, and deleted when it ends
    reference_python: str
    release: pathlib.Path | None
    backbone: pathlib.Path | None  # if None, the sections without data use random weights
    tasks: Sequence[str]  # if empty, each section uses its own list
    rounds: int
    test_images: int  # of each kind, in the sections that subsample a task
    max_images: int | None
    overrides: Mapping[str, object]  # config fields, for every detector that is trained

    @property
    def override_flags(self) -> list[str]:
        """The `overrides` as flags of `debias-vae`."""
        return [f"--config.{name}={value}" for name, value in self.overrides.items()]

    def get_data_path(self, *parts: str) -> pathlib.Path:
        """Return a path below `--data_root`.

        Args:
          *parts: The components of the relative path.

        Returns:
          The absolute path.

        Raises:
          UserError: If `--data_root` is not set, or the path does not exist.
        """
        if self.data_root is None:
            raise UserError(
                "This section needs --data_root. See docs/benchmarks.md for the layout."
            )
        if not (path := self.data_root.joinpath(*parts)).exists():
            raise UserError(f"{path} does not exist. See docs/benchmarks.md for the data layout.")
        return path

    def limit_count(self, image_count: int) -> int:
        """Apply `--max_images` to the size of an image set.

        Args:
          image_count: The size that the published figure uses.

        Returns:
          The size to use.
        """
        return min(image_count, self.max_images or image_count)


def _parse_path(text: str) -> pathlib.Path:
    return pathlib.Path(text).expanduser().absolute()


def _parse_executable(text: str) -> str:
    """Return an absolute path, with symbolic links kept so that a virtual environment applies."""
    if (path := shutil.which(text)) is None:
        raise argparse.ArgumentTypeError(f"{text!r} is not an executable")
    return str(_parse_path(path))


def _parse_count(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"expected a positive integer, got {text!r}")
    return int(text)


def _parse_override(text: str) -> tuple[str, object]:
    """Return the field name, and the value as a Python literal or else as a string."""
    name, separator, value = text.partition("=")
    if not separator:
        raise argparse.ArgumentTypeError(f"expected FIELD=VALUE, got {text!r}")
    try:
        return name, ast.literal_eval(value)
    except (SyntaxError, ValueError):
        return name, value


def add_options(parser: argparse.ArgumentParser) -> None:
    """Define the flags behind `Options`.

    Args:
      parser: The parser that receives the flags.
    """
    parser.add_argument(
        "--data_root",
        type=_parse_path,
        metavar="DIR",
        help="the directory with data/, photos/ and files/, as in docs/benchmarks.md",
    )
    parser.add_argument(
        "--cache_directory",
        type=_parse_path,
        default="runs/benchmarks",
        metavar="DIR",
        help="keeps trained detectors between runs (default: %(default)s)",
    )
    parser.add_argument(
        "--reference_python",
        type=_parse_executable,
        default=sys.executable,
        metavar="PYTHON",
        help="the interpreter of the reference implementations (default: this one)",
    )
    parser.add_argument(
        "--release",
        type=_parse_path,
        metavar="CHECKOUT",
        help="another checkout of this repository, which the release suite compares with",
    )
    parser.add_argument(
        "--backbone",
        type=_parse_path,
        metavar="DIR",
        help="a DINOv2 checkpoint for the sections that otherwise use random weights",
    )
    parser.add_argument(
        "--tasks",
        type=lambda text: text.split(","),
        default=[],
        metavar="NAME,...",
        help="the photo tasks to use (default: those of each section)",
    )
    parser.add_argument(
        "--rounds",
        type=_parse_count,
        default=1,
        metavar="N",
        help="the number of rounds of an interleaved timing (default: %(default)s)",
    )
    parser.add_argument(
        "--test_images",
        type=_parse_count,
        default=20,
        metavar="N",
        help="the test inliers, and the outliers, of a subsampled task (default: %(default)s)",
    )
    parser.add_argument(
        "--max_images",
        type=_parse_count,
        metavar="N",
        help="truncates every image set, for a smoke test",
    )
    parser.add_argument(
        "--override",
        type=_parse_override,
        action="append",
        default=[],
        metavar="FIELD=VALUE",
        help="sets a config field of every trained detector, and can be repeated",
    )


def build_options(arguments: argparse.Namespace, scratch_directory: pathlib.Path) -> Options:
    """Build the options of one section.

    Args:
      arguments: The parsed flags of `add_options`.
      scratch_directory: An empty directory for the section's temporary files.

    Returns:
      The options.
    """
    values: dict = vars(arguments) | {
        "scratch_directory": scratch_directory,
        "overrides": dict(arguments.override),
    }
    return Options(**{field.name: values[field.name] for field in dataclasses.fields(Options)})


def format_flags(arguments: argparse.Namespace, path_names: Collection[str] | None) -> list[str]:
    """List the flags that reproduce a run on another machine.

    Args:
      arguments: The parsed flags of `add_options`.
      path_names: The path options that the section reads, or None for all that were given.

    Returns:
      Each flag with its value, unless that is the default. Paths become placeholders.
    """
    add_options(parser := argparse.ArgumentParser())
    changed = {k for k, x in vars(parser.parse_args([])).items() if getattr(arguments, k) != x}
    # Only `--backbone` is optional in a section that reads it, and `--tasks` needs `--data_root`.
    shown = changed if path_names is None else {*path_names} - ({"backbone"} - changed)
    shown = shown | ({"data_root"} if arguments.tasks else set())
    flags = [f"--{name} {text}" for name, text in _PATH_PLACEHOLDERS.items() if name in shown]
    flags += [f"--tasks {shlex.quote(','.join(arguments.tasks))}"] if arguments.tasks else []
    counts = [name for name in ("rounds", "test_images", "max_images") if name in changed]
    flags += [f"--{name} {getattr(arguments, name)}" for name in counts]
    return flags + [f"--override {shlex.quote(f'{k}={x}')}" for k, x in arguments.override]
