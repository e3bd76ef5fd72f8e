"""Collect the rows that a report shows from a stream of results, in bounded memory."""

import heapq
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from debias_vae.inference.batching import BatchResult, ImageMap
from debias_vae.report import chart

MAX_CARDS = 100
MAX_TABLE_ROWS = 5000
_TYPICAL_COUNT = 4


class Row(NamedTuple):
    """The output columns and the anomaly map of one image."""

    source_index: int
    columns: dict[str, Any]
    map: ImageMap | None = None


class _TopK:
    """The rows with the lowest keys so far."""

    def __init__(self, capacity: int, keep_maps: bool) -> None:
        self._capacity, self._keep_maps = capacity, keep_maps
        self._heap = list[tuple[float, int, Row]]()

    def push(
        self,
        start: int,
        result: BatchResult,
        keys: Float[np.ndarray, " N"],
        mask: Bool[np.ndarray, " N"],
    ) -> None:
        if len(self._heap) == self._capacity:
            mask = mask & (keys < -self._heap[0][0])
        columns = result.scores.columns() if mask.any() else {}
        for index in np.flatnonzero(mask).tolist():
            image_map = result.get_map(index, start + index) if self._keep_maps else None
            row = Row(start + index, {k: x.item(index) for k, x in columns.items()}, image_map)
            push = heapq.heappushpop if len(self._heap) == self._capacity else heapq.heappush
            push(self._heap, (-keys[index], -row.source_index, row))

    def get_rows(self) -> list[Row]:
        return [row for *_, row in sorted(self._heap, reverse=True)]


class RowCollector:
    """The histogram, the flagged rows and, for results with maps, the rows of the galleries."""

    def __init__(self) -> None:
        self.alpha, self.histogram, self._row_count = 0.0, chart.count_scores(np.zeros(0)), 0
        self.flagged = _TopK(MAX_TABLE_ROWS, keep_maps=False)
        self.anomalous, self.typical = (_TopK(k, True) for k in (MAX_CARDS, _TYPICAL_COUNT))

    def add(self, result: BatchResult) -> None:
        """Add the rows of one batch.

        Args:
          result: the next batch in source order.
        """
        scores, readable = result.scores, result.scores.error == ""
        self.alpha, keys = scores.alpha, np.where(readable, scores.score, -np.inf)
        self.histogram += chart.count_scores(scores.score[readable])
        self.flagged.push(self._row_count, result, keys, scores.outlier)
        if result.anomaly_map is not None:
            self.anomalous.push(self._row_count, result, keys, readable)
            self.typical.push(self._row_count, result, -keys, readable & ~scores.outlier)
        self._row_count += len(scores)
