"""Places in footage as text: ids, clock times and timecodes.

An id such as `news.mp4#00012480-00016000` gives a span in milliseconds. So it means the same
footage however the shots are detected, and a label can outlive the shot that it was given to.
"""

import re
from typing import NamedTuple

TIMECODE = r"(\d+):([0-5]\d):([0-5]\d)([:;])(\d{2,3})"
_MOMENT = r"\d+(?::\d\d:\d\d[:;]\d+)?"
_SPAN = re.compile(rf"(.*)#({_MOMENT})-({_MOMENT})", re.DOTALL)


class Span(NamedTuple):
    """Its ends are milliseconds or timecodes, or both empty for a whole file."""

    source: str
    start: str = ""
    end: str = ""

    @classmethod
    def of(cls, id: str) -> Span:
        return cls(*found.groups()) if (found := _SPAN.fullmatch(id)) else cls(id)

    @property
    def id(self) -> str:
        return f"{self.source}#{self.start}-{self.end}" if self.start else self.source

    def milliseconds(self, rate: float) -> tuple[float, float]:
        if not self.start:
            return 0, float("inf")
        return _milliseconds(self.start, rate), _milliseconds(self.end, rate)


def moment(seconds: float) -> str:
    return f"{round(seconds * 1000):08}"


def span_id(source: str, start_s: float, end_s: float) -> str:
    return Span(source, moment(start_s), moment(end_s)).id


def clock(seconds: float) -> str:
    """HH:MM:SS.mmm"""
    whole, thousandths = divmod(round(seconds * 1000), 1000)
    return f"{_hours(whole)}.{thousandths:03}"


def timecode(frame: int, rate: float) -> str:
    """HH:MM:SS:FF, with no frames dropped, so that at 29.97 a second it lags the clock."""
    whole, rest = divmod(frame, max(1, round(rate)))
    return f"{_hours(whole)}:{rest:02}"


def _hours(seconds: int) -> str:
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"


def _milliseconds(text: str, rate: float) -> float:
    """A timecode gives the middle of its frame, which no rounding moves into another."""
    if not (found := re.fullmatch(TIMECODE, text)):
        return int(text)
    minutes = int(found[1]) * 60 + int(found[2])
    frame = (minutes * 60 + int(found[3])) * max(1, round(rate)) + int(found[5])
    if found[4] == ";":  # drop-frame skips numbers at the start of nine minutes in ten
        frame -= round(rate / 15) * (minutes - minutes // 10)
    return (frame + 0.5) / rate * 1000
