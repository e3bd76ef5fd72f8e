"""Tell the user which training images were excluded, and show them."""

import numpy as np
from jaxtyping import Shaped

from debias_vae import progress, storage
from debias_vae.fitting.run import Run
from debias_vae.fitting.screening import SUSPECTED
from debias_vae.inference import batching, overlay_directory
from debias_vae.inference.predict import Predictor
from debias_vae.inference.state import DetectorState
from debias_vae.maths.modes import MIN_MODE_FRACTION
from debias_vae.quality.filters import FOREIGN
from debias_vae.storage import saving, spool

SKIPPED_FILE, OVERLAY_DIRECTORY = "skipped.txt", "excluded"
_MAX_NAMED_COUNT, _MAX_OVERLAY_COUNT = 10, 100


def _write_overlays(run: Run, state: DetectorState, indices: np.ndarray) -> None:
    assert run.workdir is not None
    path, source = saving.create_directory(run.workdir / OVERLAY_DIRECTORY), run.dataset.source
    mask = np.bincount(run.dataset.source_indices[indices[:_MAX_OVERLAY_COUNT]]) > 0
    with spool.open_spool(batching.compute_maps(Predictor(state), source, mask)) as maps:
        directory = overlay_directory.OverlayDirectory(path, run.metadata.fingerprint[:12], "maps")
        overlay_directory.write_overlays(state, source, directory, maps, [])
    progress.log_message(f"{path} shows the anomalous ones under their anomaly maps.")


def report_exclusions(run: Run, state: DetectorState, reasons: Shaped[np.ndarray, " N"]) -> None:
    """Log what is excluded and why, and list it in the workdir with the unreadable images.

    Args:
      run: the images and the workdir.
      state: the detector of the other images, which draws the anomaly maps.
      reasons: for each of the run's images, or "".
    """
    ids, unreadable, excluded = run.dataset.images.ids, run.dataset.unreadable, reasons != ""
    for reason in np.unique(reasons[excluded]):
        names = [storage.escape_path(name) for name in ids[reasons == reason]]
        listing = ", ".join(names[:_MAX_NAMED_COUNT] + ["..."] * (len(names) > _MAX_NAMED_COUNT))
        progress.log_message(
            f"Excluded {len(names):,} of the images, each because {reason}: {listing}"
        )
    if len(anomalous := np.flatnonzero((reasons == SUSPECTED) | (reasons == FOREIGN))):
        progress.log_message(
            "If they are normal, train in a new workdir with --config.screen=false, which keeps "
            f"them. Another product is kept once it makes up {MIN_MODE_FRACTION:.0%} of the images."
        )
    entries = zip(
        [*unreadable.ids, *ids[excluded]], [*unreadable.errors, *reasons[excluded]], strict=True
    )
    text = "".join(f"{storage.escape_path(name)}: {reason}\n" for name, reason in entries)
    if run.workdir is not None and text and progress.is_primary_host():
        saving.write_text(run.workdir / SKIPPED_FILE, text)
        progress.log_message(f"The skipped images are listed in {run.workdir / SKIPPED_FILE}.")
        if len(anomalous):
            _write_overlays(run, state, anomalous)
