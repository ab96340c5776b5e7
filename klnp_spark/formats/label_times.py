"""Rows that name a file and a time or range. They get ids such as a subshot has."""

import re
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import pyarrow as pa

from klnp_spark.errors import InputError
from klnp_spark.formats.cells import NUMBER
from klnp_spark.formats.columns import as_text, excerpt, first_missing, one_chunk, plain_name
from klnp_spark.formats.label_values import holds_labels
from klnp_spark.labels import LabelTable
from klnp_spark.media.times import TIMECODE, Span, moment

SOURCE = ("source", "file", "filename", "file_name", "video", "image", "path")
START = ("start_s", "start", "start_time", "time_s", "time", "timestamp", "seconds", "timecode")
END = ("end_s", "end", "end_time", "stop")
_TIMELIKE = (
    r"(^|[-_ ])(time|start|begin|end|stop|finish|frame|dur|length|sec|offset|tc)"
    r"|^(from|to|in|out|t)$"
)
_CLOCK = r"(?:0 days )?(?:(\d+):(?=[0-5]?\d:))?(\d+):([0-5]?\d(?:\.\d+)?)"
_MOST_S = 10**7


def first_column(names: Sequence[str], wanted: Sequence[str]) -> str | None:
    spelt = {re.sub(r"[ -]+", "_", plain_name(name)): name for name in names}
    return next((spelt[name] for name in wanted if name in spelt), None)


def read_sources(table: pa.Table, column: str, source: str) -> list[str]:
    names = as_text(one_chunk(table[column]), column, source)
    if (row := first_missing(names)) is not None:
        raise InputError(f"{source}: row {row + 1} below the header has no {column!r}. Fill it in.")
    return names.to_pylist()


def read_seconds(cell: Any, where: str) -> float | None:
    """Seconds, M:SS or H:MM:SS, each with any fraction. None for an empty cell."""
    if isinstance(cell, timedelta):
        return cell.total_seconds()
    text = "" if cell is None else str(cell).strip().replace(",", ".")
    if text.lower() in ("", "nan", "na"):
        return None
    if found := re.fullmatch(_CLOCK, text):
        return int(found[1] or 0) * 3600 + int(found[2]) * 60 + float(found[3])
    if (found := re.fullmatch(rf"({NUMBER}) ?s?", text)) and 0 <= float(found[1]) < _MOST_S:
        return float(found[1])
    raise InputError(
        f"{where} has the time {excerpt(str(cell))}. Give seconds from the start of the file, such "
        "as 83.5, or 1:23.5, or 00:01:23.500."
    )


def span_ids(table: pa.Table, source: str) -> tuple[pa.Array, pa.Table] | None:
    """The rows' ids and the other columns, if the table has sources. No time means a whole file."""
    names = table.column_names
    if not (files := first_column(names, SOURCE)):
        return None
    starts, ends = first_column(names, START), first_column(names, END)
    rest = table.drop_columns([name for name in (files, starts, ends) if name])
    is_wide = not first_column(names, ["concept"])
    for name in rest.column_names if not (starts and ends) else ():
        # Left unread, such a column would put the label on the wrong footage.
        timelike = re.search(_TIMELIKE, plain_name(name)) and plain_name(name) not in START
        if timelike and not (is_wide and holds_labels(one_chunk(rest[name]), strict=True)):
            raise InputError(
                f"{source}: the column {name!r} looks like a time, but is not read. Give 'time', "
                "or 'start_s' and 'end_s', in seconds or as timecodes."
            )
    ids = []
    cells = (table[name].to_pylist() if name else [None] * len(table) for name in (starts, ends))
    for row, (file, *times) in enumerate(
        zip(read_sources(table, files, source), *cells, strict=True), 1
    ):
        where = f"{source}: row {row} below the header, for {file!r},"
        start, end = (_moment(time, where) for time in times)
        span = Span(file, start, end or start)
        first, last = span.milliseconds(1000)
        if (end and not start) or last < first - _slack(span):
            fault = "ends before it starts" if start else "has an end but no start"
            raise InputError(f"{where} {fault}. Correct its times.")
        ids.append(span.id)
    return pa.array(ids, pa.string()), rest


def _slack(span: Span) -> int:
    """A timecode cannot be compared exactly with a time until the file's rate is known."""
    return 1000 * ((":" in span.start) != (":" in span.end))


def _moment(cell: Any, where: str) -> str:
    if isinstance(cell, str) and re.fullmatch(TIMECODE, cell):
        return cell
    seconds = read_seconds(cell, where)
    return "" if seconds is None else moment(seconds)


def check_no_contradictions(labels: LabelTable, source: str) -> None:
    """A yes may lie in a longer no, as its exception. A no that lies in a yes would be lost."""
    spans = map(Span.of, labels.ids.to_pylist())
    ordered = sorted((s.source, *s.milliseconds(30), row) for row, s in enumerate(spans))
    running: list[tuple[str, float, float, int]] = []
    for span in ordered:
        running = [other for other in running if other[0] == span[0] and other[2] > span[1]]
        for other in running:
            shared = min(span[2], other[2]) - span[1]
            for no, yes in (span, other), (other, span):
                opposed = (labels.matrix[no[3]] == 0) & (labels.matrix[yes[3]] == 1)
                if 2 * shared >= no[2] - no[1] and opposed.any():
                    concept = labels.concepts[opposed.argmax()]
                    raise InputError(
                        f"{source}: there are opposite labels for {concept!r} in {span[0]!r} "
                        f"at {span[1] / 1000:g} s. Keep one, or shorten the yes."
                    )
        running.append(span)
