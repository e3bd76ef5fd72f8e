"""Run the command line in a subprocess."""

import subprocess
import sys


def build_command(*arguments):
    return [sys.executable, "-m", "launch.main", *map(str, arguments)]


def run_cli(*arguments, status=0, **options):
    process = subprocess.run(build_command(*arguments), capture_output=True, text=True, **options)
    assert process.returncode == status, process.stderr
    assert "Traceback" not in process.stderr, process.stderr
    return process
