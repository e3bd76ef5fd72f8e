"""Give one run exclusive use of a directory: a file lock on a disk, or a lease in a bucket."""

import contextlib
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from debias_vae import progress, storage
from debias_vae.errors import UserError

_LEASE_NAME = ".lease"
_OBJECT_URL = "b/{}/o/{}"  # in Cloud Storage's JSON API
_ABSENT = "0"  # as a precondition, the generation of an object that does not exist
_HEARTBEAT_SECONDS, _REQUEST_TIMEOUT_SECONDS = 5.0, 30.0
_MAX_MISSED_HEARTBEATS = 4  # after this many, the lease has expired


def _build_locked_error(directory: Path) -> UserError:
    return UserError(f"Another run is writing {directory}. Wait for it, or use another workdir.")


@contextlib.contextmanager
def _hold_file_lock(directory: Path) -> Iterator[None]:
    """Hold a lock that the operating system releases if the process dies."""
    import filelock

    try:
        acquired_lock = filelock.FileLock(str(directory / ".lock")).acquire(timeout=0)
    except filelock.Timeout:
        raise _build_locked_error(directory) from None
    with acquired_lock:
        yield


class _Lease:
    """An object in a bucket that its owner rewrites on every heartbeat, and that otherwise expires.

    Each write requires the generation that was last seen, so only one of two runs can succeed.
    The requests go through gcsfs, with its credentials and retries. They use its `call` method,
    since Colab's version has no generation precondition in `pipe_file`, and none has it in `rm`.
    """

    def __init__(self, directory: Path) -> None:
        self._directory, self._owner_id = directory, uuid.uuid4().hex.encode()
        self._filesystem = storage.get_filesystem(directory)
        self._bucket, self._key, _ = self._filesystem.split_path(str(directory / _LEASE_NAME))
        self._generation, self._valid_until, self._mutex = _ABSENT, 0.0, threading.Lock()

    def _request(self, method: str, *arguments: str, **options: object) -> Any:
        return self._filesystem.call(
            method, *arguments, timeout=_REQUEST_TIMEOUT_SECONDS, **options
        )

    def _read(self) -> tuple[bytes | None, str]:
        """Return the id of the current owner and the object's generation."""
        try:
            headers, contents = self._request(
                "GET", _OBJECT_URL, self._bucket, self._key, alt="media"
            )
        except FileNotFoundError:
            return None, _ABSENT
        return contents, headers["x-goog-generation"]

    def _write(self) -> bool:
        """Return whether the write met its precondition."""
        start_time = time.monotonic()
        url = self._filesystem.base.removesuffix("storage/v1/") + "upload/storage/v1/b/{}/o"
        try:
            self._generation = self._request(
                "POST",
                url,
                self._bucket,
                uploadType="media",
                name=self._key,
                ifGenerationMatch=self._generation,
                data=self._owner_id,
                json_out=True,
            )["generation"]
        except FileExistsError:  # gcsfs's exception for a failed precondition
            # An earlier write may have succeeded although its response was lost.
            owner_id, generation = self._read()
            if owner_id != self._owner_id:
                return False
            self._generation = generation
            return self._write()
        self._valid_until = start_time + (_MAX_MISSED_HEARTBEATS - 1) * _HEARTBEAT_SECONDS
        return True

    def acquire(self) -> None:
        _, self._generation = self._read()
        if self._generation != _ABSENT:
            progress.log_message(
                f"Checking whether another run is still writing {self._directory}."
            )
            time.sleep(_MAX_MISSED_HEARTBEATS * _HEARTBEAT_SECONDS)
            if self._read()[1] == _ABSENT:  # the other run has finished
                self._generation = _ABSENT
        if not self._write():
            raise _build_locked_error(self._directory)

    def renew(self) -> None:
        with self._mutex, storage.translate_remote_errors(self._directory):
            if not self._write():
                self._valid_until = 0.0
                raise UserError(f"Another run has taken over the lease on {self._directory}.")

    def require_valid(self) -> None:
        if time.monotonic() > self._valid_until:
            self.renew()

    def release(self) -> None:
        with contextlib.suppress(Exception):  # the lease then expires
            self._request(
                "DELETE", _OBJECT_URL, self._bucket, self._key, ifGenerationMatch=self._generation
            )


_LEASE_BY_PREFIX: dict[str, _Lease] = {}


def require_held(path: storage.PathLike) -> None:
    """Check, before a write, that this process still holds any lease that covers `path`.

    Args:
        path: The file or directory that is about to be written.

    Raises:
        UserError: If another run holds the lease, or it has expired and cannot be renewed.
    """
    for prefix, lease in list(_LEASE_BY_PREFIX.items()):
        if f"{path}/".startswith(prefix):
            lease.require_valid()


@contextlib.contextmanager
def _hold_lease(directory: Path) -> Iterator[None]:
    if not str(directory).startswith(("gs://", "gcs://")):
        raise UserError(f"workdir={directory} must be a local directory or a gs:// path.")
    stop_event, prefix = threading.Event(), f"{str(directory).rstrip('/')}/"
    with storage.translate_remote_errors(directory):
        (lease := _Lease(directory)).acquire()

    def send_heartbeats() -> None:
        while not stop_event.wait(_HEARTBEAT_SECONDS):
            with contextlib.suppress(UserError):  # `require_held` raises if the failure persists
                lease.renew()

    _LEASE_BY_PREFIX[prefix] = lease
    (heartbeat_thread := threading.Thread(target=send_heartbeats, daemon=True)).start()
    try:
        yield
    finally:
        stop_event.set()
        heartbeat_thread.join()
        _LEASE_BY_PREFIX.pop(prefix).release()


def acquire_exclusive(directory: Path) -> AbstractContextManager[None]:
    """Lock a directory against other runs.

    Args:
        directory: An existing local directory, or a prefix in a bucket.

    Returns:
        A context manager that holds the lock for its block.

    Raises:
        UserError: On entering the block, if a running process holds the lock.
    """
    return _hold_lease(directory) if storage.is_remote(directory) else _hold_file_lock(directory)
