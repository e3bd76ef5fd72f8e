"""Select the images that a report shows, and encode them with their anomaly maps."""

import base64
import io
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from PIL import Image

from debias_vae.auditing.findings import ISSUES
from debias_vae.data import display
from debias_vae.data.batch import Source
from debias_vae.inference import batching, overlays
from debias_vae.inference.predict import Predictor
from debias_vae.inference.scores import Scores
from debias_vae.inference.state import DetectorState
from debias_vae.report.collector import MAX_CARDS, Row, RowCollector

_PHOTO_SIDE = 512
_MAX_PHOTO_BYTES = 80_000
_MAX_SMALL_SIDE = 128
_MAX_LAYER_PIXELS = 144 * 144  # bounds the page's size for any size of map
_MIN_STRIP_RATIO = 4  # of the long side to the short side
_BORDERLINE_COUNT = 4  # unflagged images that are shown after the flagged ones


class Card(NamedTuple):
    """One image in a gallery. The three images are data URLs."""

    row: Row
    photo: str
    overlay: str
    nearest: str  # the most similar inlier, or ""
    is_small: bool  # it is then enlarged without smoothing
    outline: str  # of the mask, as an SVG path in thousandths of the frame
    is_strip: bool  # it then gets the full width of the page
    is_rotated: bool  # a vertical strip is turned counterclockwise by 90 degrees
    duplicates: Sequence[str | int] = ()


class Gallery(NamedTuple):
    """A titled list of cards."""

    title: str
    note: str
    cards: list[Card]
    show_overlays: bool = True


def _build_data_url(subtype: str, data: bytes) -> str:
    return f"data:image/{subtype};base64,{base64.b64encode(data).decode()}"


def _build_png_url(image: Image.Image) -> str:
    image.save(data := io.BytesIO(), "PNG")
    return _build_data_url("png", data.getvalue())


def _build_svg_path(segments: Float[np.ndarray, "S 4"]) -> str:
    return "".join("M{:.4g} {:.4g} {:.4g} {:.4g}".format(*x) for x in (1000 * segments).tolist())


def _build_card(state: DetectorState, row: Row, photo: Image.Image) -> Card:
    assert row.map is not None
    values, nearest = row.map.values, row.map.nearest_index
    scale = min(2, math.sqrt(_MAX_LAYER_PIXELS / values.size))
    height, width = (math.ceil(scale * side) for side in values.shape)
    layer = overlays.colorize_anomaly_map(state, values, (width, height))
    outline = overlays.compute_outline(state, row.map)
    thumbnail = state.thumbnails[nearest] if nearest is not None and state.thumbnails else b""
    is_small = max(photo.size) <= _MAX_SMALL_SIDE
    if is_rotated := photo.height >= _MIN_STRIP_RATIO * photo.width:
        photo, layer = (image.rotate(90, expand=True) for image in (photo, layer))
        outline = np.abs(outline[:, [1, 0, 3, 2]] - [0, 1, 0, 1])  # (x, y) becomes (y, 1 - x)
        if thumbnail:
            rotated = Image.open(io.BytesIO(thumbnail)).rotate(90, expand=True)
            thumbnail = display.encode_jpeg(rotated, 2 * len(thumbnail))
    return Card(
        row,
        _build_png_url(photo)
        if is_small
        else _build_data_url("jpeg", display.encode_jpeg(photo, _MAX_PHOTO_BYTES)),
        _build_png_url(layer),
        _build_data_url("jpeg", thumbnail) if thumbnail else "",
        is_small,
        _build_svg_path(outline),
        photo.width >= _MIN_STRIP_RATIO * photo.height,
        is_rotated,
    )


def _build_cards(state: DetectorState, source: Source, rows: Sequence[Row]) -> dict[int, Card]:
    """Return the card of each row by its source index."""
    rows = sorted(rows, key=lambda row: row.source_index)
    photos = overlays.read_photos(state, source, (row.source_index for row in rows), _PHOTO_SIDE)
    return {
        row.source_index: _build_card(state, row, x) for row, x in zip(rows, photos, strict=True)
    }


def build_score_galleries(
    state: DetectorState, source: Source, collector: RowCollector, flagged_count: int
) -> list[Gallery]:
    """Build the galleries of flagged, borderline and typical images.

    Args:
      state: the detector's.
      source: can be read again.
      collector: has received every result, with its maps.
      flagged_count: the number of readable images that were flagged.

    Returns:
      The galleries that are not empty.
    """
    anomalous = collector.anomalous.get_rows()[: flagged_count + _BORDERLINE_COUNT]
    shown = {row.source_index for row in anomalous}
    typical = [row for row in collector.typical.get_rows() if row.source_index not in shown]
    cards = _build_cards(state, source, anomalous + typical)
    note = f"The {MAX_CARDS} most anomalous of {flagged_count:,} are shown; the table has the rest."
    groups = (
        ("Flagged", note if flagged_count > MAX_CARDS else "", anomalous[:flagged_count]),
        (
            "Borderline",
            "The most anomalous of those that are not flagged.",
            anomalous[flagged_count:],
        ),
        ("Most typical", "For comparison.", typical),
    )
    return [
        Gallery(title, text, [cards[r.source_index] for r in rows])
        for title, text, rows in groups
        if rows
    ]


def _select_audit_rows(scores: Scores, representatives: Int[np.ndarray, " N"]) -> list[int]:
    """Return one flagged row for each picture, taking the worst of each issue round robin."""
    order, issues = np.argsort(scores.extra["rank"]), scores.extra["issue"]
    order = order[scores.outlier[order] & (scores.error[order] == "")]
    # A picture whose representative has an issue of its own is shown under that issue.
    order = order[np.argsort(scores.extra["duplicate_of"][order] != "", kind="stable")]
    rows = order[np.sort(np.unique(representatives[order], return_index=True)[1])]
    rank_in_issue = sum(np.cumsum(issues[rows] == x) * (issues[rows] == x) for x in ISSUES)
    return rows[np.argsort(rank_in_issue, kind="stable")[:MAX_CARDS]].tolist()


def build_audit_galleries(
    predictor: Predictor, source: Source, scores: Scores, representatives: Int[np.ndarray, " N"]
) -> list[Gallery]:
    """Build a gallery for each issue, in which the duplicates of a picture share one card.

    Args:
      predictor: computes the anomaly maps.
      source: can be read again.
      scores: the audit's rows.
      representatives: for each row, that of the duplicate that is kept.

    Returns:
      The galleries that are not empty.
    """
    selected, columns = _select_audit_rows(scores, representatives), scores.columns()
    rows = [
        Row(x.source_index, {k: column.item(x.source_index) for k, column in columns.items()}, x)
        for x in batching.compute_maps(predictor, source, np.isin(np.arange(len(scores)), selected))
    ]
    cards = _build_cards(predictor.state, source, rows)

    def add_duplicates(index: int) -> Card:
        same = np.flatnonzero((representatives == representatives[index]) & scores.outlier)
        return cards[index]._replace(duplicates=scores.id[same[same != index]].tolist())

    return [
        Gallery(
            f"{issue.capitalize()}: {np.sum(columns['issue'] == issue):,}",
            f"Flagged because {reason}. Duplicates share one card; the table lists every image.",
            issue_cards,
            issue == "foreign",
        )
        for issue, reason in ISSUES.items()
        if (issue_cards := [add_duplicates(i) for i in selected if columns["issue"][i] == issue])
    ]
