"""`debias-vae calibrate`: recalibrate a saved detector in place."""

from debias_vae import storage
from debias_vae.data.sources import Images
from debias_vae.detector import Detector
from debias_vae.jobs.replacement import replace_detector


def recalibrate_workdir(
    workdir: storage.PathLike, images: Images | None, add: bool = False, alpha: float | None = None
) -> Detector:
    """Apply `Detector.calibrate` to a workdir's detector, and replace it atomically.

    Args:
      workdir: the directory that holds the detector.
      images: inliers, or None to change only the alpha.
      add: extend the calibration in place of replacing it.
      alpha: the new default.

    Returns:
      The new detector.

    Raises:
      UserError: if `workdir` holds no detector, or the calibration is refused.
    """
    return replace_detector(workdir, lambda old: old.calibrate(images, add=add, alpha=alpha))[1]
