"""Run `debias-vae` commands and reference drivers as subprocesses."""

import json
import os
import pathlib
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from benchmarks.harness.datasets import PhotoTask
from benchmarks.harness.options import REPOSITORY_ROOT, Options
from debias_vae import UserError

# Linux resets VmHWM on exec, whereas getrusage would include the memory of the parent process.
_LAUNCHER = (
    "import atexit; from launch.main import main; "
    "atexit.register(lambda: print(open('/proc/self/status').read())); main()"
)


class ResourceUsage(NamedTuple):
    """The wall-clock time and the peak resident memory of a process."""

    seconds: float
    megabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.0f} s, {self.megabytes:,.0f} MB"


def _run_process(
    label: str,
    command: Sequence[object],
    checkout: pathlib.Path,
    environment: Mapping[str, str],
    expected_status: int = 0,
) -> str:
    """Return the standard output of `command`, which imports its modules from `checkout`."""
    search_path = os.pathsep.join(filter(None, [str(checkout), os.environ.get("PYTHONPATH")]))
    process = subprocess.run(
        list(map(str, command)),
        capture_output=True,
        text=True,
        cwd=checkout,
        env={**os.environ, "PYTHONPATH": search_path, **environment},
    )
    if process.returncode != expected_status:
        sys.stderr.write(process.stderr)
        raise UserError(
            f"{label} exited with status {process.returncode}, expected {expected_status}."
        )
    return process.stdout


def run_command(
    *arguments: object,
    checkout: pathlib.Path = REPOSITORY_ROOT,
    environment: Mapping[str, str] | None = None,
    expected_status: int = 0,
) -> ResourceUsage:
    """Run `debias-vae` as a whole process, start-up included.

    Args:
      *arguments: The command and its flags. Paths must be absolute.
      checkout: The checkout whose code runs, on the libraries of this interpreter.
      environment: Additional environment variables.
      expected_status: The exit status of a successful measurement.

    Returns:
      The time and memory of the process.

    Raises:
      UserError: If the exit status is not `expected_status`.
    """
    command = [sys.executable, "-c", _LAUNCHER, *arguments]
    label, start = f"`{arguments[0]}` in {checkout}", time.perf_counter()
    output = _run_process(label, command, checkout, environment or {}, expected_status)
    seconds = time.perf_counter() - start
    return ResourceUsage(seconds, int(output.rpartition("VmHWM:")[2].split()[0]) / 1024)


def run_training_command(
    options: Options, *arguments: object, checkout: pathlib.Path = REPOSITORY_ROOT
) -> tuple[ResourceUsage, pathlib.Path]:
    """Run a command that trains, with a new workdir and an empty compilation cache.

    Args:
      options: Supplies the scratch directory and the config overrides.
      *arguments: The command and its flags, without `--workdir`.
      checkout: The checkout whose code runs.

    Returns:
      The time and memory of the process, and its workdir.

    Raises:
      UserError: If the command fails.
    """
    directory = pathlib.Path(tempfile.mkdtemp(dir=options.scratch_directory))
    workdir, environment = directory / "run", {"JAX_COMPILATION_CACHE_DIR": f"{directory}/xla"}
    flags = ["--workdir", workdir, *options.override_flags]
    return run_command(*arguments, *flags, checkout=checkout, environment=environment), workdir


def run_reference(options: Options, driver: str, *arguments: object) -> str:
    """Run a reference driver under `--reference_python`.

    Args:
      options: Supplies the interpreter.
      driver: The name of a module in `benchmarks.references`.
      *arguments: The driver's command line.

    Returns:
      The last line of its output, which is a JSON object.

    Raises:
      UserError: If the driver fails.
    """
    command = [options.reference_python, "-m", f"benchmarks.references.{driver}", *arguments]
    label = f"{driver} under --reference_python={options.reference_python}"
    return _run_process(label, command, REPOSITORY_ROOT, {}).splitlines()[-1]


def run_anomaly_dino(
    options: Options, metric: str, tasks: Mapping[str, PhotoTask], train_counts: Sequence[int]
) -> dict[str, list[float]]:
    """Fit and evaluate AnomalyDINO in one process.

    Args:
      options: Supplies the interpreter and the scratch directory.
      metric: "auroc", or "milliseconds" for the scoring time per image.
      tasks: The image files by task name.
      train_counts: The sizes of the training sets, which are each task's first training files.

    Returns:
      For each task, the metric at each of `train_counts`.

    Raises:
      UserError: If the driver fails.
    """
    path = options.scratch_directory / "tasks.json"
    path.write_text(json.dumps({name: x._asdict() for name, x in tasks.items()}, default=str))
    output = run_reference(options, "anomaly_dino", metric, path, "--train_counts", *train_counts)
    return {name: [x[str(n)] for n in train_counts] for name, x in json.loads(output).items()}
