"""A user's own shots: a table, or the CSV files of PySceneDetect's `list-scenes`."""

import io
import json
import posixpath
import re
from collections import defaultdict
from typing import Any, NamedTuple

import pyarrow as pa

from klnp_spark.errors import InputError
from klnp_spark.formats.any_table import read_stream
from klnp_spark.formats.columns import excerpt, listing
from klnp_spark.formats.files import File, reading
from klnp_spark.formats.label_times import (
    END,
    SOURCE,
    START,
    first_column,
    read_seconds,
    read_sources,
)

_KEYS = (*SOURCE, "scene number", "start_frame", "start_s", "start")


class Listed(NamedTuple):
    given_in: str
    name: str  # a source, or else the name of the list's own file, less its endings
    by_stem: bool
    shots: str  # the arguments of a ShotList, as JSON


def read_shot_lists(location: File) -> list[Listed]:
    """A folder with PySceneDetect's files may hold the videos too, so its others are left."""
    files = location.files()
    files = [file for file in files if str(file).lower().endswith("-scenes.csv")] or files
    lists = [listed for file in files for listed in _read(file)]
    if not lists:
        raise InputError(f"{location} lists no shots. Give a row for each.")
    return lists


def _read(file: File) -> list[Listed]:
    from klnp_spark.media.boundaries import ShotList

    source, table = str(file), _table(file)
    names = table.column_names
    frames = [first_column(names, [name]) for name in ("start_frame", "end_frame")]
    seconds = [first_column(names, START), first_column(names, END)]
    by_frame = all(frames)
    if not by_frame and not all(seconds):
        raise InputError(
            f"{source}: a list of shots needs 'start_s' and 'end_s', or 'start_frame' and "
            f"'end_frame', and it has {listing(names)}."
        )
    # PySceneDetect counts frames from 1, and a scene's end is its last frame.
    shift = int(bool(first_column(names, ["scene_number"])))
    column = first_column(names, SOURCE)
    stem = re.sub(r"(?i)(-scenes)?\.\w+$", "", posixpath.basename(source))
    videos = read_sources(table, column, source) if column else [stem] * len(table)
    cells = (table[name].to_pylist() for name in (frames if by_frame else seconds))
    spans = defaultdict(list)
    for row, (video, *ends) in enumerate(zip(videos, *cells, strict=True), 1):
        where = f"{source}: row {row} below the header"
        start, end = (
            _frame(cell, where) if by_frame else read_seconds(cell, where) for cell in ends
        )
        if start is None or end is None:
            raise InputError(f"{where} lacks a start or an end. Fill it in.")
        if end or start:  # a picture's row, in an exported table, has no length
            spans[video].append((start - shift * by_frame, end))
    lists = []
    for video, shots in spans.items():
        try:
            ShotList(shots, "frames" if by_frame else "seconds")
        except InputError as error:
            raise InputError(f"{source}, for {video!r}: {error}") from None
        arguments = json.dumps([sorted(shots), "frames" if by_frame else "seconds"])
        lists.append(Listed(source, video, not column, arguments))
    return lists


def _table(file: File) -> pa.Table:
    with reading(file), file.open() as stream:
        # The line of cuts can be as wide as the header, and would then be taken for a row.
        data = re.sub(rb"\A\W*Timecode List:[^\r\n]*", b"", stream.read())
        return read_stream(io.BytesIO(data), str(file), _KEYS).table


def _frame(cell: Any, where: str) -> int | None:
    if cell in (None, ""):
        return None
    if not (found := re.fullmatch(r"(\d+)(\.0)?", str(cell))):
        raise InputError(f"{where} has the frame {excerpt(str(cell))}. Give a whole number.")
    return int(found[1])
