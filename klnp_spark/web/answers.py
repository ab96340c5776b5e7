"""What the page is told, as JSON values."""

from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np

from klnp_spark.feedback.ledger import Labels, tally
from klnp_spark.feedback.session import Session
from klnp_spark.feedback.standing import Standing
from klnp_spark.labels import UNKNOWN
from klnp_spark.store.label_files import has_news
from klnp_spark.web.studio import Studio

BATCH, PAGE = 20, 60
_DEPTHS = 10, 100  # precision is estimated in the top tenth of the archive, within these
_GLIMPSE, _REASONS = 12, 4

Json = dict[str, Any]


def archive(studio: Studio) -> Json:
    library = studio.library
    counts = library.ledger.counts()
    return {
        "name": str(library.root).rpartition("/")[2],
        "shots": library.shots.count,
        "concepts": [{"name": name, "yes": yes, "no": no} for name, (yes, no) in counts.items()],
        "takes_words": bool(library.text_view),
        "takes_pictures": library.knows_pictures,
        "news": has_news(library.root, studio.manifest.label_entries),
    }


def batch(studio: Studio, concept: str, skipped: Sequence[str]) -> Json:
    session = studio.informed(concept)
    (ever := studio.hints_of(session).skipped).update(skipped)
    session.skip(ever - session.library.missing(list(ever)))  # a run may have removed some
    ids = session.batch(now := session.standing(), BATCH)
    return summary(studio, session, now) | {"shots": cards(session, ids, now)}


def summary(studio: Studio, session: Session, now: Standing) -> Json:
    hints = studio.hints_of(session)
    depth = int(np.clip(session.library.shots.count // 100 * 10, *_DEPTHS))
    unlabelled = now.ranking(max(depth, _GLIMPSE), [UNKNOWN])
    guided = now.wishes is not None
    return counts(now.labels) | {
        "concept": session.concept,
        "depth": depth,
        "precision": now.precision(now.ranking(depth)) if guided else None,
        "next_precision": now.precision(unlabelled[:depth]) if guided and unlabelled else None,
        "top": cards(session, unlabelled[:_GLIMPSE] if guided else [], now),
        "words": hints.words,
        "pictures": list(hints.previews.values()),
        "searching": session.searching,
    }


def counts(labels: Labels) -> Json:
    return dict(zip(("yes", "no"), tally(labels), strict=True))


def listing(studio: Studio, concept: str, kind: str, text: str, start: int) -> Json:
    """A page of the ranking, of past labels with the newest first, or of ids that hold `text`."""
    session = studio.informed(concept)
    now, end = session.standing(), start + PAGE
    if kind == "ranking":
        ids = now.ranking(end + 1)
    elif kind == "unlabelled":
        ids = now.ranking(end + 1, [UNKNOWN])
    elif kind == "found":
        ids = session.library.shots.containing(text.strip(), end + 1)
    else:
        wanted = {"yes": [True], "no": [False]}.get(kind, [True, False])
        past = (id_ for id_, label in reversed(now.labels.items()) if label in wanted)
        ids = list(islice(past, end + 1))
    shots = cards(session, ids[start:end], now)
    return summary(studio, session, now) | {"shots": shots, "more": len(ids) > end}


def reasons(studio: Studio, concept: str, id: str) -> Json:
    session = studio.informed(concept)
    now, previews = session.standing(), studio.hints_of(session).previews
    found = now.reasons(id, _REASONS)
    shots = iter(cards(session, [key for key, _ in found if isinstance(key, str)], now))
    listed = [
        (next(shots) if isinstance(key, str) else {"picture": previews.get(key), "label": True})
        | {"pull": pull}
        for key, pull in found
    ]
    return {"reasons": listed, "chance": now.chance(id)}


def cards(session: Session, ids: Sequence[str], now: Standing) -> list[Json]:
    shots = session.library.catalogue.shots(ids).drop_columns("path").to_pylist()
    return [s | {"label": now.labels.get(s["id"]), "chance": now.chance(s["id"])} for s in shots]
