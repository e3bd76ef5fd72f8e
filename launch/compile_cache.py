"""Configure JAX's persistent compilation cache, which saves seconds on every run but the first."""

import contextlib
import os
import pathlib
import re
import warnings

_CACHE_ERROR_PATTERN = (
    r"Error (reading|writing) persistent compilation cache entry for '(?P<function>[\w.-]+)'"
)


def enable_cache() -> None:
    """Set the cache's environment variables, which JAX reads once, when it is imported."""
    cache_home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    directory = os.path.join(cache_home, "debias_vae", "xla")
    with contextlib.suppress(OSError):
        os.makedirs(directory, exist_ok=True)
        if os.access(directory, os.W_OK):
            os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", directory)
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    warnings.filterwarnings("always", _CACHE_ERROR_PATTERN)


def evict_corrupt_entry(warning: str) -> bool:
    """Delete the cache entry that `warning` reports as corrupt.

    A killed process or a full disk can truncate an entry, and JAX never overwrites one. The
    warning names only the function, so all entries of that function are deleted.

    Args:
        warning: The text of any warning.

    Returns:
        Whether `warning` was about a cache entry.
    """
    if match := re.match(_CACHE_ERROR_PATTERN, warning):
        directory = pathlib.Path(os.environ.get("JAX_COMPILATION_CACHE_DIR", os.devnull))
        with contextlib.suppress(OSError):
            for entry in directory.glob(f"{match['function']}-*-cache"):
                entry.unlink()
    return bool(match)
