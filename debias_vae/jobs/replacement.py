"""Replace the detector of a workdir, as `calibrate` and `update` do."""

from collections.abc import Callable

from debias_vae import storage
from debias_vae.detector import Detector, load
from debias_vae.errors import UserError
from debias_vae.serialization.workdir import lock_workdir, save_detector


def replace_detector(
    workdir: storage.PathLike, transform: Callable[[Detector], Detector]
) -> tuple[Detector, Detector]:
    """Load, transform and atomically save a detector, under its workdir's lock.

    Args:
      workdir: the directory that holds the detector.
      transform: computes the new detector. If it keeps the state, nothing is written.

    Returns:
      The old detector and the new one.

    Raises:
      UserError: if `workdir` holds no detector, is locked or cannot be written.
    """
    load(workdir)  # fails before a directory is created for the lock
    if storage.as_path(workdir).is_file():
        raise UserError(f"workdir must be the directory that holds {workdir}, to write to it.")
    with lock_workdir(workdir) as directory:
        old = load(directory)
        if (new := transform(old)).state is not old.state:
            save_detector(directory, new.state)
    return old, new
