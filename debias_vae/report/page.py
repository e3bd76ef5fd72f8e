"""Render the report's template."""

import base64
import hashlib
import importlib.resources
import math
import os
from collections.abc import Sequence

import jinja2

from debias_vae import storage
from debias_vae.inference import drift
from debias_vae.inference.description import describe_backbone, describe_region
from debias_vae.inference.state import DetectorState
from debias_vae.maths import conformal, regions
from debias_vae.provenance import Provenance
from debias_vae.report import chart
from debias_vae.report.collector import RowCollector
from debias_vae.report.galleries import Gallery

_MAX_NAMED_DUPLICATES = 5


def _find_common_directory(ids: Sequence[str | int]) -> str:
    """Return the directory prefix, with its separator, that all paths among `ids` share."""
    paths = [name for name in ids if isinstance(name, str) and name]
    prefix = os.path.commonprefix(paths)  # noqa: RUF071 (commonpath would rewrite gs://)
    return prefix[: max(prefix.rfind("/"), prefix.rfind(os.sep)) + 1]


def render_report(
    state: DetectorState,
    source_name: str,
    collector: RowCollector,
    galleries: Sequence[Gallery],
    statistics: drift.BatchStatistics,
    rule: str | None,
    audit_warnings: Sequence[str] = (),
    provenance: Provenance | None = None,
) -> str:
    """Render the whole page.

    Args:
      state: the detector's.
      source_name: what was scored.
      collector: has received every row.
      galleries: the images to show.
      statistics: of all rows.
      rule: how images were flagged, such as 'alpha 0.01'. None marks an audit.
      audit_warnings: the sentences that an audit shows above its galleries.
      provenance: that of a scoring job.

    Returns:
      The HTML.
    """
    calibration, table_rows = state.calibration, collector.flagged.get_rows()
    if rule is None:
        histogram = chart.build_chart(collector.histogram, None, math.log(collector.alpha))
    else:
        threshold = conformal.compute_score_threshold(
            collector.alpha, calibration.scores, calibration.steps
        )
        histogram = chart.build_chart(collector.histogram, calibration, threshold)
    shown = [card.row for gallery in galleries for card in gallery.cards]
    ids = [row.columns.get(key, "") for row in shown + table_rows for key in ("id", "duplicate_of")]
    directory = _find_common_directory(ids)

    def shorten_id(name: str | int) -> str:
        is_path = isinstance(name, str)
        return (
            storage.escape_path(str(name).removeprefix(directory)) if is_path else f"Image {name}"
        )

    script = importlib.resources.files(__package__).joinpath("report.js").read_text("utf-8")
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("debias_vae.report", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters |= {
        "short": shorten_id,
        "escape_path": storage.escape_path,
        "number": "{:,}".format,
    }
    return environment.get_template("report.html.jinja").render(
        is_audit=rule is None,
        source=source_name,
        directory=directory,
        metadata=state.metadata,
        backbone=describe_backbone(state.config),
        region=None if state.region == regions.FULL_FRAME else state.region,
        region_text=describe_region(state),
        calibration=calibration,
        counts=statistics,
        rule=rule,
        provenance=provenance,
        false_alarms=drift.estimate_false_alarms(calibration, statistics, collector.alpha),
        warnings=audit_warnings if rule is None else drift.build_warnings(state, statistics),
        chart=histogram,
        galleries=galleries,
        table_rows=table_rows,
        shown_indices={row.source_index for row in shown},
        max_named_duplicates=_MAX_NAMED_DUPLICATES,
        script=script,
        script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
