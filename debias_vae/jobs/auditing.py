"""`debias-vae audit`: write the rows, and optionally overlays and a report."""

import collections
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from debias_vae import storage
from debias_vae.auditing import findings, run
from debias_vae.config import Config
from debias_vae.data import output_paths
from debias_vae.data.sources import Images
from debias_vae.inference import batching, drift
from debias_vae.jobs.destinations import open_destinations
from debias_vae.report import collector, galleries, page


class AuditSummary(NamedTuple):
    """The counts of an audit."""

    counts: drift.BatchStatistics
    issues: Mapping[str, int]
    warnings: Sequence[str] = ()  # of leakage and label conflicts

    def __str__(self) -> str:
        clauses = [f"{count:,} {issue}" for issue, count in self.issues.items() if issue]
        total = f"Audited {self.counts.images:,} images: {', '.join(clauses) or 'no issues'}."
        return "\n".join([total, *self.warnings])


def _describe_shared_pictures(result: run.AuditResult) -> list[str]:
    """Return a sentence for each kind of picture or file that several rows share."""
    scores = result.scores

    def count_pictures(mask: np.ndarray) -> str:
        count = len(np.unique(result.representatives[mask]))
        return f"{count:,} pictures are" if count > 1 else "1 picture is"

    sentences = [
        f"Leakage: {count_pictures(scores.leakage == names)} in {storage.escape_path(names)}."
        for names in sorted(set(scores.leakage) - {""})
    ]
    if (is_conflict := scores.top_reason == findings.LABEL_CONFLICT).any():
        sentences.append(f"Label conflicts: {count_pictures(is_conflict)} under several labels.")
    if needed_count := np.sum(scores.outlier & ~result.is_removable):
        sentences.append(
            f"--flagged omits {needed_count:,} of the flagged rows, because a row that is kept has "
            "the same path or is a symbolic link to it."
        )
    return sentences


def audit_to_file(
    images: Images,
    config: Config,
    workdir: storage.PathLike,
    out: storage.PathLike,
    report: storage.PathLike | None = None,
    alpha: float | None = None,
    *,
    labels: str | None = None,
    maps: storage.PathLike | None = None,
    flagged: storage.PathLike | None = None,
    config_file: storage.PathLike = "default",
) -> AuditSummary:
    """Audit a collection as `debias_vae.audit` does, and write the rows to a file.

    Args:
      images: the collection.
      config: the detector's.
      workdir: receives a detector of the images that have no issue.
      out: a .csv, .jsonl or .parquet file, or - for CSV on stdout.
      report: an HTML file to write.
      alpha: the estimated fraction of the images flagged as foreign that may be inliers.
      labels: "folders", or a table's column.
      maps: a directory that receives each flagged image under its anomaly map.
      flagged: a file that receives the flagged images' ids, one on each line.
      config_file: where `config` was loaded from, so that no output overwrites it.

    Returns:
      The counts.

    Raises:
      UserError: if an input cannot be used, or an output cannot be written.
    """
    other_inputs = [config_file, *output_paths.list_backbone_files(config.backbone)]
    with (
        open_destinations(images, out, report, maps, flagged, workdir, other_inputs) as (
            row_writers,
            report_file,
            directories,
        ),
        run.run_audit(images, config, workdir, alpha, labels) as result,
    ):
        scores, predictor, source, representatives, is_removable = result
        counts, warnings = drift.count_rows(scores), _describe_shared_pictures(result)
        # The second writer, if any, lists the files to remove.
        for write_rows, table in zip(
            row_writers, (scores, scores.take(is_removable)), strict=False
        ):
            write_rows(table)
        for directory in directories:
            run.write_audit_overlays(result, directory)
        if report_file is not None:
            (rows := collector.RowCollector()).add(batching.BatchResult(scores, counts))
            shown = galleries.build_audit_galleries(predictor, source, scores, representatives)
            report_file.write(
                page.render_report(
                    predictor.state, source.name, rows, shown, counts, None, warnings
                ).encode()
            )
    return AuditSummary(counts, collections.Counter(scores.extra["issue"]), warnings)
