"""Training checkpoints, which are committed atomically.

Orbax only accesses local directories. In a bucket it would use TensorStore, which finds fewer kinds
of credentials than gcsfs, so each host stages a bucket's checkpoint in a temporary directory.
"""

import contextlib
import os
import re
import tempfile
from pathlib import Path

import jax
import orbax.checkpoint as ocp

from debias_vae import distributed, errors, storage
from debias_vae.storage import lock, saving, step_directories


def _open_manager(directory: Path, is_shared: bool) -> ocp.CheckpointManager:
    """Return the manager of an absolute local path, which all hosts share or only this one uses."""
    host, hosts = jax.process_index(), ocp.options.MultiprocessingOptions()
    if not is_shared:
        hosts = ocp.options.MultiprocessingOptions(primary_host=host, active_processes={host})
    options = ocp.CheckpointManagerOptions(
        max_to_keep=1,
        enable_async_checkpointing=False,
        cleanup_tmp_directories=is_shared,
        create=is_shared,
        multiprocessing_options=hosts,
    )
    handler = ocp.StandardCheckpointHandler(multiprocessing_options=hosts)
    return ocp.CheckpointManager(directory, options=options, item_handlers=handler)


class CheckpointStore:
    """The latest checkpoint of one training run.

    Leaves are NumPy arrays, so a run can resume on any devices. They are stored by position, so
    the order of a pytree's fields and keys is part of the format.

    Args:
      directory: a local or `gs://` directory, which is created if it is missing.

    Raises:
      UserError: if `directory` cannot be created or downloaded.
    """

    def __init__(self, directory: Path) -> None:
        self._is_remote = storage.is_remote(directory)
        self._directory = directory if self._is_remote else Path(os.path.abspath(directory))
        self._local_directory = self._directory
        with contextlib.ExitStack() as stack, saving.translate_write_errors(directory):
            if self._is_remote:
                self._local_directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
                distributed.run_on_all_hosts(
                    lambda: step_directories.download_latest(directory, self._local_directory)
                )
            self._manager = _open_manager(self._local_directory, is_shared=not self._is_remote)
            stack.callback(self._manager.close)
            self._resources = stack.pop_all()

    def _write_locally(self, step: int, tree: object) -> None:
        lock.require_held(self._directory)
        leaves = {str(i): leaf for i, leaf in enumerate(jax.tree.leaves(tree))}
        try:
            if step != self._manager.latest_step():
                self._manager.save(step, args=ocp.args.StandardSave(leaves), force=True)
        except (OSError, ValueError) as error:  # TensorStore raises ValueError for every failure
            errno = re.search(r"os_error_code='(\d+)'", str(error))
            cause = os.strerror(int(errno[1])) if errno else errors.summarize_error(error)[:200]
            raise errors.UserError(
                f"Cannot write a checkpoint in {self._local_directory}: {cause}. Free disk space, "
                "and run the same command again."
            ) from error

    def save(self, step: int, tree: object) -> None:
        """Write a checkpoint synchronously, replacing the previous one.

        Args:
          step: the number of completed training steps. Saving the same step again does nothing.
          tree: a pytree of NumPy arrays.

        Raises:
          UserError: if the write fails or the workdir's lock has been lost.
        """

        def write_and_upload() -> None:
            self._write_locally(step, tree)
            step_directories.upload_step(self._local_directory, self._directory, step)

        if self._is_remote:
            distributed.run_on_primary_host(write_and_upload)
        else:
            self._write_locally(step, tree)

    def restore[Tree](self, initial_tree: Tree) -> tuple[int, Tree]:
        """Read the latest checkpoint.

        Args:
          initial_tree: a pytree with the expected structure and shapes.

        Returns:
          The saved step and pytree, or 0 and `initial_tree` if there is no checkpoint.

        Raises:
          UserError: if the checkpoint is corrupt or has other shapes.
        """
        step = self._manager.latest_step()
        if step is None:
            return 0, initial_tree
        leaves, structure = jax.tree.flatten(initial_tree)
        target = {str(i): leaf for i, leaf in enumerate(leaves)}
        try:
            saved = self._manager.restore(step, args=ocp.args.StandardRestore(target))
            # Orbax does not check the shapes of NumPy targets.
            if any(saved[name].shape != leaf.shape for name, leaf in target.items()):
                raise ValueError("its array shapes do not match the model")
        except Exception as error:
            raise errors.UserError(
                f"The checkpoint in {self._directory} cannot be read "
                f"({errors.summarize_error(error)}). Delete that directory to train from the start."
            ) from error
        return step, jax.tree.unflatten(structure, [saved[name] for name in target])

    def close(self) -> None:
        """Wait for old checkpoints to be deleted, and remove the staging directory."""
        self._resources.close()
