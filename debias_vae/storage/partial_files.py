"""Create the temporary files of atomic writes, and remove those that a killed process left.

A writer locks its file, and the operating system releases the lock when the writer dies. Windows
needs no lock, since it refuses to delete an open file.
"""

import contextlib
import os
import re
import sys
import uuid
from collections.abc import Iterator
from pathlib import Path

if sys.platform != "win32":
    import fcntl

_NAME_PATTERN = re.compile(r"\.[0-9a-f]{32}\.partial")


def make_name() -> str:
    """Return a unique, hidden name for a partial file."""
    return f".{uuid.uuid4().hex}.partial"


@contextlib.contextmanager
def create_locked(directory: Path) -> Iterator[Path]:
    """Create an empty partial file, which `remove_abandoned` skips until the block ends.

    Args:
        directory: An existing local directory.

    Yields:
        The file's path. The file is deleted at the end of the block, unless it was renamed.
    """
    with contextlib.ExitStack() as stack:
        while True:
            path = directory / make_name()
            stack.callback(path.unlink, missing_ok=True)
            if sys.platform != "win32":
                file = stack.enter_context(open(path, "xb"))
                with contextlib.suppress(OSError):  # without locks, nothing is removed either
                    fcntl.flock(file, fcntl.LOCK_EX)
                if not path.exists():  # another run removed it before it was locked
                    continue
            yield path
            return


def remove_abandoned(directory: Path) -> None:
    """Delete the partial files that no running process is writing.

    Args:
        directory: A local directory. Its subdirectories are not searched.
    """
    with contextlib.suppress(PermissionError), os.scandir(directory) as entries:
        for entry in entries:
            if _NAME_PATTERN.fullmatch(entry.name) and entry.is_file(follow_symlinks=False):
                with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
                    if sys.platform != "win32":
                        file = stack.enter_context(open(entry, "rb"))
                        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                    os.unlink(entry)
