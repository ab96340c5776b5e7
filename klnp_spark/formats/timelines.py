"""A ranking for players and editors: WebVTT, a CMX 3600 edit list, or OpenTimelineIO.

Each takes the rows of `ranking`, with the `path` and `rate` of each shot's file.
"""

import json
from html import escape
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import quote

from klnp_spark.errors import InputError
from klnp_spark.media.times import clock, timecode

Row = dict[str, Any]

MAX_EVENTS = 999  # an edit list numbers them in three digits
_STILL_S, _STILL_RATE = 2, 25.0  # how a picture is cut in


def webvtt(rows: list[Row]) -> str:
    """A cue for each shot of a video, with a line for each concept. Pictures have no cue."""
    cues: dict[tuple, list[str]] = {}
    for row in rows:
        if row["rate"]:
            cues.setdefault((row["start_s"], row["end_s"], row["source"]), []).append(_caption(row))
    several = len({source for _, _, source in cues}) > 1
    blocks = ["WEBVTT"]
    for (start, end, source), lines in sorted(cues.items()):
        text = (escape(_one_line(line), quote=False) for line in [source] * several + lines)
        blocks.append("\n".join([f"{clock(start)} --> {clock(end)}", *text]))
    return "\n\n".join(blocks) + "\n"


def edl(rows: list[Row]) -> str:
    """The shots end to end. A list has one rate, which is that of its first video."""
    if len(rows) > MAX_EVENTS:
        raise InputError(
            f"An EDL holds {MAX_EVENTS} shots, and this ranking has {len(rows):,}. Lower --top, "
            "choose some --concepts, or export OpenTimelineIO."
        )
    rate = next((row["rate"] for row in rows if row["rate"]), _STILL_RATE)
    lines, record = ["TITLE: klnp ranking", "FCM: NON-DROP FRAME"], 0
    for number, row in enumerate(rows, 1):
        start, length = _frames(row, rate)
        times = " ".join(
            timecode(f, rate) for f in (start, start + length, record, record + length)
        )
        lines += [
            "",
            f"{number:03}  AX       V     C        {times}",
            f"* FROM CLIP NAME: {_one_line(PurePosixPath(row['source']).name)}",
            f"* FROM CLIP: {_one_line(row['path'])}",
            f"* COMMENT: {_one_line(_caption(row))}",
        ]
        record += length
    return "\r\n".join(lines) + "\r\n"


def otio(rows: list[Row]) -> str:
    """The shots end to end on one track, each at its own rate."""
    track = _schema("Track.1", name="ranking", kind="Video", children=list(map(_clip, rows)))
    stack = _schema("Stack.1", name="tracks", children=[track])
    return json.dumps(_schema("Timeline.1", name="klnp ranking", tracks=stack), indent=1) + "\n"


def _clip(row: Row) -> dict[str, Any]:
    rate = row["rate"] or _STILL_RATE
    start, length = (
        _schema("RationalTime.1", rate=rate, value=float(f)) for f in _frames(row, rate)
    )
    path = quote(row["path"], safe="/:@")
    url = f"file://{path}" if path.startswith("/") else path
    return _schema(
        "Clip.2",
        name=_caption(row),
        source_range=_schema("TimeRange.1", start_time=start, duration=length),
        media_references={"DEFAULT_MEDIA": _schema("ExternalReference.1", target_url=url)},
        active_media_reference_key="DEFAULT_MEDIA",
        metadata={"klnp": {name: row[name] for name in ("id", "concept", "rank", "score")}},
    )


def _schema(schema: str, **fields: Any) -> dict[str, Any]:
    return {"OTIO_SCHEMA": schema} | fields


def _frames(row: Row, rate: float) -> tuple[int, int]:
    """The first frame and the length."""
    start = round(row["start_s"] * rate)
    return start, max(1, round((row["end_s"] if row["rate"] else _STILL_S) * rate) - start)


def _caption(row: Row) -> str:
    return f"{row['concept']}: rank {row['rank']}, score {row['score']:.2f}"


def _one_line(text: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in text)
