"""Run a command: parse its flags, print help and errors, handle signals and set the exit status."""

from __future__ import annotations

import gc
import importlib
import io
import logging as python_logging
import os
import re
import signal
import sys
import textwrap
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

from absl import app, flags, logging

import debias_vae
from debias_vae import progress

from . import compile_cache

if TYPE_CHECKING:
    from debias_vae.jobs.auditing import AuditSummary
    from debias_vae.jobs.scoring import Summary

_EXIT_FAILURE, _EXIT_USAGE, _EXIT_UNREADABLE_IMAGES = 1, 2, 3
_EXIT_SIGNAL_OFFSET = 128
_SIGPIPE = 13  # `signal` lacks it on Windows
_HELP_WIDTH = 80


def _exit_with_error(message: object, status: int) -> NoReturn:
    print("error:", " ".join(str(message).split("\n")), file=sys.stderr)
    sys.exit(status)


def _format_flag(flag: flags.Flag[Any]) -> str:
    """Return the entry of `flag` in `--help`: its name, its default and its description."""
    name = f"--[no]{flag.name}" if flag.boolean else f"--{flag.name}"
    default = ",".join(map(str, flag.default)) if isinstance(flag.default, list) else flag.default
    suffix = "" if default in (None, "") else f" (default: {default})"
    help_text = flag.help.partition(";\n")[0]  # absl appends a note to repeatable flags
    description = textwrap.fill(help_text, _HELP_WIDTH - 6, break_on_hyphens=False)
    return f"  {name}{suffix}\n{textwrap.indent(description, ' ' * 6)}\n"


def _format_help() -> str:
    """Return the command's docstring, its flags in definition order, and then the config fields."""
    defined_flags = flags.FLAGS.get_key_flags_for_module("__main__")
    command_flags = "".join(_format_flag(flag) for flag in defined_flags if "." not in flag.name)
    config_flags = "".join(_format_flag(flag) for flag in defined_flags if "." in flag.name)
    heading = "\nConfig fields (a flag overrides --config, which overrides the default):\n"
    docstring = sys.modules["__main__"].__doc__
    return f"{docstring}\nFlags:\n{command_flags}{config_flags and heading + config_flags}"


def _parse_flags(argv: list[str]) -> list[str]:
    if {"--help", "-h"} & set(argv):  # absl's help sorts flags by name and exits with status 1
        print(_format_help(), end="")
        sys.exit(0)
    try:
        positional_arguments = flags.FLAGS(argv)[1:]
    except flags.Error as error:
        message = re.sub(r"flag \S+=None: Flag (\S+) must .*", r"\1 is required.", str(error))
        _exit_with_error(f"{message} See --help.", _EXIT_USAGE)
    if positional_arguments:
        _exit_with_error(
            f"Unexpected positional argument {positional_arguments[0]!r}. Every value must "
            "follow a flag (see --help).",
            _EXIT_USAGE,
        )
    return argv


def _install_warning_handler() -> None:
    """Print each `Notice` on one line, and handle warnings about the compilation cache."""
    default_handler = warnings.showwarning

    def show_warning(
        message: Warning | str, category: type[Warning], *args: Any, **kwargs: Any
    ) -> None:
        if issubclass(category, debias_vae.Notice):
            progress.log_message(f"note: {message}")
        elif not compile_cache.evict_corrupt_entry(str(message)):
            default_handler(message, category, *args, **kwargs)

    warnings.showwarning = show_warning
    warnings.simplefilter("always", debias_vae.Notice)


def _suppress_pending_write_errors() -> None:
    """Hide the traceback that TensorStore prints for each pending write of a failed checkpoint."""
    default_hook = sys.unraisablehook

    def handle_unraisable(event: sys.UnraisableHookArgs) -> None:
        if (event.exc_type, str(event.exc_value)) != (RuntimeError, "Event loop is closed"):
            default_hook(event)

    sys.unraisablehook = handle_unraisable


def _import_without_gc() -> None:
    """Import the detector with garbage collection off, which saves a fifth of the start-up time."""
    gc.disable()
    importlib.import_module("debias_vae.detector")
    gc.freeze()
    gc.enable()


def print_summary(summary: Summary | AuditSummary, *output_paths: str | None) -> int:
    """Print a job's summary to stdout, or to stderr if an output uses stdout.

    Args:
        summary: The result of the job.
        *output_paths: The values of the output flags, where `-` is stdout.

    Returns:
        The number of unreadable images.
    """
    print(summary, file=sys.stderr if "-" in output_paths else sys.stdout)
    return summary.counts.unreadable


def run_command(command: Callable[[], int | None]) -> None:
    """Parse the flags, call `command` and exit.

    Args:
        command: Does the work, and returns the number of unreadable images, or None.
    """

    def main(_: list[str]) -> int:
        if not flags.FLAGS["verbosity"].present:
            logging.set_verbosity(logging.FATAL)  # Orbax logs every save and failure
            for name in ("gcsfs", "tifffile", "imagecodecs"):  # they log errors that we report
                python_logging.getLogger(name).disabled = True
            _suppress_pending_write_errors()
        compile_cache.enable_cache()
        _install_warning_handler()
        # Raise SystemExit, so that context managers delete incomplete outputs.
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(_EXIT_SIGNAL_OFFSET + number))
        try:
            _import_without_gc()
            return _EXIT_UNREADABLE_IMAGES if command() else 0
        except BrokenPipeError:  # the reader, such as `head`, closed the pipe
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return _EXIT_SIGNAL_OFFSET + _SIGPIPE
        except (debias_vae.UserError, OSError) as error:
            _exit_with_error(error, _EXIT_FAILURE)
        except KeyboardInterrupt:
            return _EXIT_SIGNAL_OFFSET + signal.SIGINT

    if isinstance(sys.stdout, io.TextIOWrapper):
        # A pipe on Windows is cp1252, which lacks characters of the help and of users' paths.
        sys.stdout.reconfigure(errors="backslashreplace")
    app.run(main, flags_parser=_parse_flags)
