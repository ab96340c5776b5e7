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
from klnp_spark.media.shots import Entry, PartScan, Subshot
from klnp_spark.media.views import WIDTHS, describe

STILL = Fraction(0)  # a picture's rate


def extract(
    path: str, source: str, listed: str, part: video.Part | None, part_s: float, spool: str
) -> PartScan | list[video.Part]:
    """The scan of `part`. With none, that of the whole file or, if it is long, its parts.

    Keyframes and vectors go to the file `spool`, so that memory stays flat, and a subshot's `kept`
    is its place there. `listed` is the arguments of a ShotList as JSON, or empty.
    """
    with open(spool, "wb") as file:
        places = count()

        def keep(picture: np.ndarray) -> int:
            # All five cost a millisecond, and then adding one of them later needs no decoding.
            pickle.dump((keyframe(picture), describe(picture, WIDTHS)), file)
            return next(places)

        try:
            # Motion JPEG starts just as one picture does.
            if not source.lower().endswith((".mjpeg", ".mjpg")) and is_still(path):
                subshot = Subshot(0, 1, 0, 0, STILL, 0, 0, keep(read_picture(path, "it")))
                return PartScan([Entry(subshot, True, None)])
            shots = ShotList(*json.loads(listed)) if listed else None
            divisible = not part and not (shots and shots.unit == "frames")
            if divisible and len(parts := video.split(video.probe(path), part_s)) > 1:
                return parts
            return video.scan_part(path, keep, part or video.WHOLE, shots)
        except InputError as error:
            return PartScan(lost=str(error).removesuffix("."))
        except OSError:
            raise  # the spool's disk, as the decoders report their own
        except Exception as error:  # one odd file must not cost the run
            return PartScan(lost=f"it cannot be decoded ({type(error).__name__}: {error})")


def fingerprint(path: str) -> str:
    """Empty if the file cannot be read, for which `extract` gives the reason."""
    with suppress(OSError), open(path, "rb") as file:
        return content_digest(file)
    return ""


def read_spool(spool: str) -> Iterator[tuple[bytes, dict[str, np.ndarray]]]:
    with open(spool, "rb") as file:
        while file.peek(1):
            yield pickle.load(file)
