"""Measuring an archive's rankings against the truth, in memory set by the truth and one block."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow.compute as pc

from klnp_spark.core.ranking import average_precision
from klnp_spark.errors import InputError
from klnp_spark.formats.columns import listing
from klnp_spark.labels import UNKNOWN, LabelTable
from klnp_spark.tables import Column

DENOMINATORS = ("capped", "relevant")


@dataclass(frozen=True)
class Evaluation:
    ap: dict[str, float]  # by concept, for those with a relevant shot left to find
    relevant: dict[str, int]
    skipped: list[str]  # the truth's other concepts: not ranked, or with nothing left to find
    unjudged: int  # the most unlabelled shots of any concept that the truth does not mention
    cutoff: int | None
    denominator: str
    judged_only: bool

    @property
    def map(self) -> float:
        return float(np.mean(list(self.ap.values())))

    def as_json(self) -> dict[str, Any]:
        return {"map": self.map} | vars(self)


def evaluate(
    columns: Callable[[], Iterator[Column]],
    truth: LabelTable,
    source: str,
    cutoff: int | None,
    denominator: str,
    judged_only: bool,
) -> Evaluation:
    """AP over the unlabelled shots: one pass finds the relevant ones, and one ranks them."""
    if denominator not in DENOMINATORS:
        raise InputError(f"The denominator must be capped or relevant, not {denominator!r}.")
    if cutoff is not None and cutoff < 1:
        raise InputError(f"The cut-off must be at least 1, not {cutoff}.")
    hits, unjudged = defaultdict(list), defaultdict[str, int](int)
    for concept, place, label in _candidates(columns(), truth):
        hits[concept].append(place[label == 1])
        unjudged[concept] += int((label == UNKNOWN).sum())
    places = {concept: np.sort(np.concatenate(parts)) for concept, parts in hits.items()}
    places = {concept: found for concept, found in sorted(places.items()) if len(found)}
    if not places:
        raise InputError(
            f"{source}: none of its positives is an unlabelled shot of the archive, for any ranked "
            f"concept. Its concepts are {listing(truth.concepts)}. Shots whose labels were used "
            "never count, so give the truth for others."
        )
    ranks = {concept: np.zeros(len(found), np.int64) for concept, found in places.items()}
    for concept, place, label in _candidates(columns(), truth):
        if concept in places:
            rivals = np.sort(place[label != UNKNOWN] if judged_only else place)
            ranks[concept] += len(rivals) - np.searchsorted(rivals, places[concept])
    capped = denominator == "capped"
    return Evaluation(
        ap={name: average_precision(at, len(at), cutoff, capped) for name, at in ranks.items()},
        relevant={name: len(at) for name, at in ranks.items()},
        skipped=[name for name in truth.concepts if name not in ranks],
        unjudged=max(unjudged.values()),
        cutoff=cutoff,
        denominator=denominator,
        judged_only=judged_only,
    )


def _candidates(
    columns: Iterator[Column], truth: LabelTable
) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Each block's unlabelled shots: an integer that orders them by score and id, and the truth."""
    seen: dict[str, int] = defaultdict(int)
    ids = None
    for column in columns:
        if column.concept not in truth.concepts:
            continue
        if column.id is not ids:
            ids = column.id
            row = pc.index_in(ids, value_set=truth.ids).fill_null(-1).to_numpy()
        label = np.where(row >= 0, truth.matrix[row, truth.concepts.index(column.concept)], UNKNOWN)
        bits = (column.score + np.float32(0)).view(np.int32).astype(np.int64)
        ordered = np.where(bits < 0, bits ^ 0x7FFFFFFF, bits)  # floats, as integers in their order
        place = (ordered << 32) + seen[column.concept] + np.arange(len(row))
        seen[column.concept] += len(row)
        yield column.concept, place[~column.labelled], label[~column.labelled]
