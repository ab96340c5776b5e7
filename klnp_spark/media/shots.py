"""A file's parts, what a scan gives, and how the parts' scans are joined. Nothing here decodes."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, Literal, NamedTuple


class Part(NamedTuple):
    """The subshots that start in a span of time. The default is the whole file."""

    start_s: float = 0
    end_s: float = math.inf
    origin: int = 0


WHOLE = Part()


class Sharing(NamedTuple):
    """How far to split a file. Each part costs about 25 s of footage that is decoded twice."""

    part_s: float  # the usual length of a part
    cores: int = 1  # that the file should keep busy, even with shorter parts
    least_s: float = 60

    def count(self, duration_s: float) -> int:
        cores = max(1, min(self.cores, int(duration_s / self.least_s)))
        # A damaged header can claim years.
        return min(cores * max(1, round(duration_s / cores / self.part_s)), 1000)


class Subshot(NamedTuple):
    """Frames count from 0 and seconds from the file's first frame. Ends are exclusive."""

    start_frame: int
    end_frame: int
    start_s: float
    end_s: float
    rate: Fraction
    key_frame: int
    kept: Any  # what the caller made of the keyframe


class Shot(NamedTuple):
    start_frame: int
    end_frame: int
    start_s: float
    end_s: float
    rate: Fraction
    subshots: list[Subshot]
    row: int | None  # in the user's list, if there is one


class Scan(NamedTuple):
    status: Literal["done", "partial", "failed"]
    reason: str  # empty if done
    shots: list[Shot]


class Entry(NamedTuple):
    """A subshot, with frames counted from its part's first."""

    subshot: Subshot
    opens: bool  # whether it is its shot's first
    row: int | None


class PartScan(NamedTuple):
    """The subshots that start in one part of a file."""

    entries: Sequence[Entry] = ()
    frames: int = 0
    start_s: float = 0
    first: tuple | None = None  # the stamp of its first frame, if it has one
    after: tuple | None = None  # and of the frame after its last, unless the file ends
    faults: tuple[str, ...] = ()
    listed: int = 0  # how many shots the user listed for the whole file
    lost: str = ""  # why the part could not be scanned at all


def stitch(parts: Sequence[PartScan]) -> Scan | None:
    """Join the scans of all of a file's parts, in order, into the scan of the whole.

    None means that two parts disagree about the frame at which they meet, as when timestamps
    restart in the middle of a tape. The file must then be scanned in one part.
    """
    shots: list[Shot] = []
    faults: dict[str, None] = {}
    offset, before, broken = 0, None, False
    for part in parts:
        if before and not (before.lost or part.lost) and before.after != part.first:
            return None
        broken |= bool(part.lost)
        for subshot, opens, row in part.entries:
            if broken:
                offset = max(offset, round(part.start_s * subshot.rate))
                faults["frame numbers after the gap are reckoned from the rate"] = None
            subshot = subshot._replace(
                start_frame=subshot.start_frame + offset,
                end_frame=subshot.end_frame + offset,
                key_frame=subshot.key_frame + offset,
            )
            if opens or broken:
                shots.append(Shot(*subshot[:5], [], row))
            shots[-1].subshots.append(subshot)
            shots[-1] = shots[-1]._replace(end_frame=subshot.end_frame, end_s=subshot.end_s)
            broken = False
        # The first fault of each kind, as a scan in one part reports.
        for fault in (*part.faults, part.lost):
            kind = fault.partition(" at ")[0]
            if fault and not any(known.partition(" at ")[0] == kind for known in faults):
                faults[fault] = None
        offset, before = offset + part.frames, part
    listed = max(part.listed for part in parts)
    if missing := listed and listed - len({shot.row for shot in shots}):
        faults[f"{missing} of the {listed} listed shots hold no frame of it"] = None
    if not shots:
        return Scan("failed", "; ".join(faults) or "no shots are listed for it", [])
    return Scan("partial" if faults else "done", "; ".join(faults), shots)
