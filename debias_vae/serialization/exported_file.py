"""The file that `export` writes: a serialized `jax.export` artifact, with nothing around it."""

import jax

from debias_vae import storage
from debias_vae.data import output_paths
from debias_vae.errors import UserError
from debias_vae.storage import saving


def _is_exported(path: storage.PathLike) -> bool:
    try:
        with storage.open_binary(storage.as_path(path)) as file:
            return bool(jax.export.deserialize(bytearray(file.read())).platforms)
    except Exception:  # the format has no signature, and its parser raises all kinds
        return False


def validate_path(path: storage.PathLike) -> None:
    """Check that an export cannot destroy a file.

    Args:
      path: where it is to be written. An earlier export may be replaced.

    Raises:
      UserError: if `path` names an image, a file of a workdir or another binary file.
    """
    if path == output_paths.STDOUT:
        raise UserError("An exported detector is binary, and cannot go to stdout. Name a file.")
    if not _is_exported(path):
        output_paths.validate_outputs({"out": path})


def write_exported(path: storage.PathLike, exported: jax.export.Exported) -> None:
    """Replace a file atomically with an artifact.

    Args:
      path: a local path or a URL.
      exported: from `export_detector`.

    Raises:
      UserError: if `path` cannot be written.
    """
    with saving.open_atomic(path) as file:
        file.write(exported.serialize())
