"""`debias-vae score`: write the rows, and optionally overlays, masks, a report and a summary."""

import collections
import contextlib
from typing import Any

from debias_vae import progress, storage
from debias_vae.data import loader
from debias_vae.data.sources import Images
from debias_vae.detector import Detector
from debias_vae.inference import batching, options, overlay_directory
from debias_vae.inference.drift import BatchStatistics
from debias_vae.jobs import outputs
from debias_vae.jobs.destinations import open_destinations
from debias_vae.jobs.summary import Summary, encode_summary
from debias_vae.provenance import Provenance, format_current_time
from debias_vae.report.collector import RowCollector


def score_to_file(
    detector: Detector,
    images: Images,
    out: storage.PathLike,
    report: storage.PathLike | None = None,
    *,
    maps: storage.PathLike | None = None,
    masks: storage.PathLike | None = None,
    flagged: storage.PathLike | None = None,
    summary: storage.PathLike | None = None,
    workdir: storage.PathLike | None = None,
    **keywords: Any,
) -> Summary:
    """Score images as `Detector.score` does, and stream the rows to a file.

    Args:
      detector: the detector.
      images: as for `Detector.score`.
      out: a .csv, .jsonl or .parquet file, or - for CSV on stdout.
      report: an HTML file to write.
      maps: a directory that receives each flagged image under its anomaly map.
      masks: a directory that receives each flagged image's mask, as a PNG of its frame's size.
      flagged: a file that receives the flagged images' ids, one on each line.
      summary: a .json file, or - for stdout, that receives the provenance, the counts and the
        drift statistic. It is replaced after all other outputs.
      workdir: where `detector` was loaded from, so that no link to its files is an output.
      **keywords: `alpha`, `fdr`, `scores` and `num_samples`.

    Returns:
      The counts.

    Raises:
      UserError: if there are no images, an option is invalid, or an output cannot be written.
    """
    resolved = detector.resolve_options(**keywords)
    needs_maps = any(path is not None for path in (report, maps, masks))
    options.require_default_score(resolved, report, maps, masks, flagged)
    opened_source, date = detector.open_source(images), format_current_time()

    def build_provenance(alpha: float) -> Provenance:
        applied_alpha = alpha if "score" in resolved.scores else None
        return Provenance(detector.digest, applied_alpha, resolved.fdr, date)

    destinations = open_destinations(
        images, out, report, maps, flagged, workdir, (), masks, summary, build_provenance
    )
    with (
        # This closes last, so a new summary implies that the other outputs are complete.
        contextlib.ExitStack() as summary_stack,
        destinations as (row_writers, report_file, directories),
        contextlib.ExitStack() as source_stack,
    ):
        summary_file = None if summary is None else outputs.open_output(summary_stack, summary)
        source = source_stack.enter_context(loader.spool_source(opened_source, needs_maps))
        results = batching.score_source(detector.predictor, resolved, source, needs_maps)
        results = overlay_directory.write_flagged_overlays(
            detector.state, source, directories, results
        )
        totals, collector, first_error = Summary(BatchStatistics(), 0), RowCollector(), ""
        reason_counts = collections.Counter[str]()
        for result in results:
            scores = result.scores
            for write_rows in row_writers:
                write_rows(scores)
            totals = Summary(totals.counts + result.statistics, scores.alpha, resolved.fdr)
            reason_counts.update(scores.top_reason[scores.outlier & (scores.error == "")])
            first_error = first_error or scores.error[0]
            if report_file is not None:
                collector.add(result)
        counts = totals.counts
        if not counts.readable:
            progress.log_message(
                f"No image in {storage.escape_path(source.name)} can be read: {first_error}"
            )
        if report_file is not None:
            from debias_vae.report import galleries, page  # slow to import

            html = page.render_report(
                detector.state,
                source.name,
                collector,
                galleries.build_score_galleries(detector.state, source, collector, counts.flagged),
                counts,
                totals.format_rule(),
                provenance=build_provenance(totals.alpha),
            )
            report_file.write(html.encode())
        if summary_file is not None:
            provenance = build_provenance(totals.alpha)
            summary_file.write(
                encode_summary(provenance, detector.calibration, counts, reason_counts)
            )
    return totals
