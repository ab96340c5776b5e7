"""All that is taken from one file, or one part of a long one. It is meant to run under a Guard."""

import json
import pickle
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from itertools import count

import numpy as np

from klnp_spark.errors import InputError
from klnp_spark.media import video
from klnp_spark.media.boundaries import ShotList
from klnp_spark.media.content import content_digest
from klnp_spark.media.pictures import is_still, keyframe, read_picture
from klnp_spark.media.shots import WHOLE, Entry, Part, PartScan, Sharing, Subshot
from klnp_spark.media.views import WIDTHS, describe


def extract(
    path: str, source: str, listed: str, part: Part | Sharing, spool: str
) -> tuple[str, PartScan | list[Part]]:
    """The file's digest, and the scan of `part`. Given `Sharing`, a long file gives its parts.

    Keyframes and vectors go to the file `spool`, so that memory stays flat, and a subshot's `kept`
    is its place there. `listed` is the arguments of a ShotList as JSON, or empty.
    """
    # Truncating the spool would have the file system write each picture's few bytes to the disk.
    with open(spool, "r+b") as file:
        places = count()

        def keep(picture: np.ndarray) -> int:
            # All five cost a millisecond, and then adding one of them later needs no decoding.
            pickle.dump((keyframe(picture), describe(picture, WIDTHS)), file)
            return next(places)

        try:
            result = _scan(path, source, listed, part, keep)
        except InputError as error:
            result = PartScan(lost=str(error).removesuffix("."))
        except OSError:
            raise  # the spool's disk, as the decoders report their own
        except Exception as error:  # one odd file must not cost the run
            result = PartScan(lost=f"it cannot be decoded ({type(error).__name__}: {error})")
    return fingerprint(path), result


def _scan(
    path: str, source: str, listed: str, part: Part | Sharing, keep: video.Keep
) -> PartScan | list[Part]:
    # Motion JPEG starts just as one picture does.
    if not source.lower().endswith((".mjpeg", ".mjpg")) and is_still(path):
        subshot = Subshot(0, 1, 0, 0, Fraction(0), 0, keep(read_picture(path, "it")))
        return PartScan([Entry(subshot, True, None)])
    shots = ShotList(*json.loads(listed)) if listed else None
    if isinstance(part, Part):
        return video.scan_part(path, keep, part, shots)
    try:
        by_frame = shots and shots.unit == "frames"  # which can be counted only from the start
        return video.scan_part(path, keep, WHOLE, shots, None if by_frame else part)
    except video.TooLong:
        return video.split(video.probe(path), part)


def fingerprint(path: str) -> str:
    """Empty if the file cannot be read, for which the scan gives the reason."""
    with suppress(OSError), open(path, "rb") as file:
        return content_digest(file)
    return ""


def read_spool(spool: str, subshots: int) -> Iterator[tuple[bytes, dict[str, np.ndarray]]]:
    with open(spool, "rb") as file:
        yield from (pickle.load(file) for _ in range(subshots))
