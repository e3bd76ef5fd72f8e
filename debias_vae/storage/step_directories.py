"""Copy numbered directories to and from a bucket, where no directory can be replaced atomically.

`STEP/` is valid only while it holds a commit file, which is written last and deleted first. Orbax
uses the same layout in a bucket.
"""

import re
from collections.abc import Callable, Iterable
from pathlib import Path

from debias_vae import parallel, storage
from debias_vae.storage import lock

_COMMIT_FILE = "commit_success.txt"
_MAX_CONCURRENT_REQUESTS = 16


def _run_requests(request: Callable[[str], object], names: Iterable[str]) -> None:
    list(parallel.map_ordered(request, names, _MAX_CONCURRENT_REQUESTS))


def _list_files(directory: Path) -> dict[int, list[str]]:
    """Return the paths of each step's files, relative to that step's directory."""
    prefix, names_by_step = str(directory).partition("://")[2].strip("/"), dict[int, list[str]]()
    for path in storage.get_filesystem(directory).find(str(directory)):
        # A name that ends with a slash is the placeholder of a directory.
        if match := re.fullmatch(rf"/?{re.escape(prefix)}/(\d+)/(.*[^/])", path):
            names_by_step.setdefault(int(match[1]), []).append(match[2])
    return names_by_step


def _delete_step(step_directory: Path, names: list[str]) -> None:
    lock.require_held(step_directory)
    filesystem = storage.get_filesystem(step_directory)
    for group in ({*names} & {_COMMIT_FILE}, {*names} - {_COMMIT_FILE}):
        _run_requests(lambda name: filesystem.rm_file(f"{step_directory}/{name}"), group)


def download_latest(directory: Path, local_directory: Path) -> None:
    """Download the committed step with the highest number, if there is one.

    Args:
        directory: A prefix in a bucket.
        local_directory: The directory in which `STEP/` is created.

    Raises:
        UserError: If the bucket cannot be read.
    """

    def download_file(name: str) -> None:
        (local_directory / name).parent.mkdir(parents=True, exist_ok=True)
        storage.get_filesystem(directory).get_file(
            f"{directory}/{name}", str(local_directory / name)
        )

    with storage.translate_remote_errors(directory):
        names_by_step = _list_files(directory)
        if steps := [step for step, names in names_by_step.items() if _COMMIT_FILE in names]:
            step = max(steps)
            _run_requests(download_file, (f"{step}/{name}" for name in names_by_step[step]))


def upload_step(local_directory: Path, directory: Path, step: int) -> None:
    """Upload and commit a step, and then delete all others.

    Args:
        local_directory: The directory that holds `STEP/`.
        directory: A prefix in a bucket.
        step: The number of the step. If the bucket has committed it, it is not uploaded again.

    Raises:
        UserError: If the bucket cannot be written, or the lease that covers it is lost.
    """
    source, target = local_directory / str(step), directory / str(step)
    names = {path.relative_to(source).as_posix() for path in source.rglob("*") if path.is_file()}
    with storage.translate_remote_errors(directory):
        filesystem, names_by_step = storage.get_filesystem(directory), _list_files(directory)
        if _COMMIT_FILE not in (existing_names := names_by_step.pop(step, [])):
            _delete_step(target, existing_names)  # left by a killed upload
            _run_requests(
                lambda name: filesystem.put_file(str(source / name), f"{target}/{name}"),
                names - {_COMMIT_FILE},
            )
            lock.require_held(target)
            filesystem.pipe_file(f"{target}/{_COMMIT_FILE}", b"")
        for other_step, other_names in names_by_step.items():
            _delete_step(directory / str(other_step), other_names)
