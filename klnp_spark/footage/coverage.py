"""Which subshots a span of footage covers."""

from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from klnp_spark.labels import find_ids
from klnp_spark.media.times import Span


class Coverage:
    """A span covers the subshots whose middles it holds, as their keyframes are there.

    One that holds no middle, such as an instant, covers the subshot that it lies in.
    """

    def __init__(self, subshots: pa.Table) -> None:
        self._rows = subshots.sort_by([("source", "ascending"), ("start_s", "ascending")])
        self.ids = self._rows["id"].combine_chunks()
        self._start, self._end = (
            np.round(self._rows[name].to_numpy() * 1000) for name in ("start_s", "end_s")
        )
        self._middle = (self._start + self._end) / 2

    @cached_property
    def _sources(self) -> dict[str, tuple[int, int]]:
        runs = pc.run_end_encode(self._rows["source"].combine_chunks())
        ends = runs.run_ends.to_pylist()
        return dict(zip(runs.values.to_pylist(), zip([0, *ends], ends, strict=False), strict=True))

    def pairs(self, ids: pa.Array) -> pa.Table:
        """Each `place` in `ids`, each `subshot` that it covers, and if it holds the `middle`."""
        at = find_ids(ids, self.ids)
        first, count, middle = at.astype(np.int64), (at >= 0).astype(int), np.ones(len(at), bool)
        others = np.flatnonzero(at < 0)
        for row, id_ in zip(others, ids.take(others).to_pylist(), strict=True):
            first[row], count[row], middle[row] = self._cover(Span.of(id_))
        place = np.repeat(np.arange(len(at)), count)
        subshot = first[place] + np.arange(len(place)) - (np.cumsum(count) - count)[place]
        return pa.table({"place": place, "subshot": subshot, "middle": middle[place]})

    def past_end(self, span: Span) -> float | None:
        """Where the file's last subshot ends, in seconds, if the span starts after that."""
        low, high = self._sources[span.source]
        late = span.milliseconds(self._rate(low))[0] > self._end[high - 1]
        return self._end[high - 1] / 1000 if late else None

    def _rate(self, row: int) -> float:
        return self._rows["rate"][row].as_py() or 1

    def _cover(self, span: Span) -> tuple[int, int, bool]:
        low, high = self._sources.get(span.source, (0, 0))
        if low == high:
            return 0, 0, False
        start, end = span.milliseconds(self._rate(low))
        first, stop = low + np.searchsorted(self._middle[low:high], [start, end])
        if first < stop:
            return first, stop - first, True
        centre = (start + min(end, self._end[high - 1])) / 2
        row = low + int(np.searchsorted(self._start[low:high], centre, "right")) - 1
        return row, int(row >= low and centre <= self._end[row] and start <= self._end[row]), False
