"""Open all outputs of a job before any long work, so that a mistake costs no time."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import IO, NamedTuple

from debias_vae import storage
from debias_vae.data import output_paths
from debias_vae.data.sources import Images
from debias_vae.inference.overlay_directory import OverlayDirectory, prepare_directories
from debias_vae.inference.scores import Scores
from debias_vae.jobs import outputs
from debias_vae.storage import saving


class Destinations(NamedTuple):
    """A job's open outputs."""

    row_writers: list[Callable[[Scores], object]]
    report_file: IO[bytes] | None
    directories: list[OverlayDirectory]  # of overlays and of masks


@contextlib.contextmanager
def open_destinations(
    images: Images,
    out: storage.PathLike,
    report: storage.PathLike | None,
    maps: storage.PathLike | None,
    flagged: storage.PathLike | None,
    workdir: storage.PathLike | None,
    other_inputs: Sequence[storage.PathLike] = (),
    masks: storage.PathLike | None = None,
    summary: storage.PathLike | None = None,
    build_provenance: outputs.BuildProvenance | None = None,
) -> Iterator[Destinations]:
    """Open the outputs. A file changes only if the block ends without an error.

    Args:
      images: the job's input.
      out: the file of rows.
      report: the HTML file, if any.
      maps: the directory of overlays, if any.
      flagged: the list of flagged ids, if any.
      workdir: the job's workdir or detector file, if it is known.
      other_inputs: other files that the job reads.
      masks: the directory of masks, if any.
      summary: the JSON summary, if any. It is validated here, and the caller opens it.
      build_provenance: returns the metadata of a Parquet `out`.

    Yields:
      The open outputs.

    Raises:
      UserError: if one would overwrite another file of the job, has an unknown suffix, or cannot
        be written.
    """
    files = {"out": out, "report": report, "flagged": flagged, "summary": summary}
    output_paths.validate_outputs(
        files, maps, masks=masks, inputs=[images, other_inputs], workdir=workdir
    )
    if summary is not None and summary != output_paths.STDOUT:
        outputs.require_suffix(summary, (".json",))
    with contextlib.ExitStack() as stack:
        row_writers = outputs.open_row_writers(stack, out, flagged, build_provenance)
        report_file = None
        if report is not None:
            outputs.require_suffix(report, (".html", ".htm"))
            report_file = stack.enter_context(saving.open_atomic(report))
        yield Destinations(row_writers, report_file, prepare_directories(images, maps, masks))
