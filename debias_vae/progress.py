"""Progress bars, log messages and warnings. All go to stderr; stdout is reserved for results."""

import sys
import warnings
from typing import Any

_BAR_DELAY_SECONDS = 1.0  # shorter tasks show no progress bar
_INTERACTIVE_REFRESH_SECONDS = 0.2
_LOG_FILE_REFRESH_SECONDS = 10.0


class Notice(UserWarning):
    """A warning about results, which the user should read before acting on them."""


def is_primary_host() -> bool:
    """Return whether this is process 0 of the run, without importing JAX."""
    jax = sys.modules.get("jax")
    return not (jax and jax.distributed.is_initialized() and jax.process_index())


def create_progress_bar(label: str, unit: str, total: int | None = None, initial: int = 0) -> Any:
    """Create a progress bar, which only the primary host displays.

    Args:
      label: the text before the bar.
      unit: the name of one item, such as "image".
      total: the number of items if it is known, which enables the remaining time.
      initial: the number of items already done.

    Returns:
      A `tqdm` instance.
    """
    from tqdm import tqdm

    is_interactive = sys.stderr.isatty() or "ipykernel" in sys.modules
    return tqdm(
        desc=label,
        unit=unit,
        total=total,
        initial=initial,
        mininterval=_INTERACTIVE_REFRESH_SECONDS if is_interactive else _LOG_FILE_REFRESH_SECONDS,
        delay=_BAR_DELAY_SECONDS,
        disable=not is_primary_host(),
    )


def log_message(message: str) -> None:
    """Print a line on the primary host, above any active progress bar.

    Args:
      message: the text, without a trailing newline.
    """
    from tqdm import tqdm

    if is_primary_host():
        tqdm.write(message, file=sys.stderr)


def emit_warning(message: str) -> None:
    """Issue a `Notice`, which programs can filter or record with the `warnings` module.

    Args:
      message: the text of the warning.
    """
    warnings.warn(message, Notice, stacklevel=2)
