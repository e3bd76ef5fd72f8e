"""The provenance of a job's outputs, and digests of settings and source code for cache keys."""

import datetime
import functools
import hashlib
import json
import pathlib
from typing import NamedTuple

from debias_vae import __version__


class Provenance(NamedTuple):
    """What produced a scoring job's outputs. The field names are keys in those outputs."""

    detector_digest: str
    # The applied threshold on p-values. It is 0 if `fdr` flags nothing, and None without p-values.
    alpha: float | None
    fdr: float | None
    date: str  # the job's start, from `format_current_time`
    package_version: str = __version__


def format_current_time() -> str:
    """Return the UTC date and time in RFC 3339 format, such as '2027-01-08T02:00:00Z'."""
    return datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


@functools.cache
def compute_code_digest(*relative_paths: str) -> str:
    """Hash the package's source code.

    Args:
      *relative_paths: files and directories under `debias_vae/`. By default, the whole package.

    Returns:
      The first 12 hexadecimal digits of the SHA-256 of their Python files.

    Raises:
      FileNotFoundError: if a path does not exist.
    """
    package, hasher = pathlib.Path(__file__).parent, hashlib.sha256()
    for path in (package / name for name in relative_paths or [""]):
        for source_file in sorted(path.rglob("*.py")) if path.is_dir() else [path]:
            hasher.update(source_file.read_bytes())
    return hasher.hexdigest()[:12]


def compute_digest(*values: object) -> str:
    """Hash values by their JSON encoding.

    Args:
      *values: JSON-serializable values, which may contain dataclass instances.

    Returns:
      The first 12 hexadecimal digits of the SHA-256.
    """
    return hashlib.sha256(json.dumps(values, default=vars).encode()).hexdigest()[:12]
