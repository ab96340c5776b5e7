"""The measures of a ranking that comes in blocks, in memory set by the truth and one block."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np

from klnp_spark.core import ranking
from klnp_spark.errors import InputError
from klnp_spark.evaluation.truth import POOLED, VERDICTS
from klnp_spark.labels import UNKNOWN

DENOMINATORS = ("capped", "relevant")
DEPTHS = (10, 100)


@dataclass(frozen=True)
class Evaluation:
    ap: dict[str, float]  # by concept, for those that count towards MAP
    inferred_ap: dict[str, float]
    precision: dict[int, dict[str, float]]  # by depth, and then by concept
    relevant: dict[str, int]
    skipped: list[str]  # the truth's other concepts: not ranked, or with nothing left to find
    unjudged: int  # the most unlabelled shots of any concept that the truth does not judge
    pooled: int  # unlabelled shots that the truth lists with no label, over all concepts
    missed: int  # relevant shots that a run does not list, over all concepts
    cutoff: int | None
    denominator: str
    judged_only: bool

    @property
    def map(self) -> float:
        return mean(self.ap)

    @property
    def inferred_map(self) -> float:
        return mean(self.inferred_ap)

    @property
    def mean_precision(self) -> dict[int, float]:
        return {depth: mean(values) for depth, values in self.precision.items()}

    @property
    def map_interval(self) -> tuple[float, float] | None:
        """95% of the MAPs of concepts drawn with replacement. One concept gives no interval."""
        values = np.array([list(self.ap.values())]).T
        return ranking.interval(ranking.resampled_means(values)) if len(values) > 1 else None

    def as_json(self) -> dict[str, Any]:
        means = ("map", "map_interval", "inferred_map", "mean_precision")
        return {name: getattr(self, name) for name in means} | asdict(self)


@dataclass(frozen=True)
class Options:
    cutoff: int | None
    denominator: str
    judged_only: bool
    depths: Sequence[int]

    def __post_init__(self) -> None:
        if self.denominator not in DENOMINATORS:
            raise InputError(
                f"The denominator must be capped or relevant, not {self.denominator!r}."
            )
        if self.cutoff is not None and self.cutoff < 1:
            raise InputError(f"The cut-off must be at least 1, not {self.cutoff}.")
        if min(self.depths, default=1) < 1:
            raise InputError(f"A depth for precision must be at least 1, not {min(self.depths)}.")


class Block(NamedTuple):
    """Some of one concept's unlabelled shots, in any order."""

    concept: str
    place: np.ndarray  # from `places`. A relevant shot shares its place with no other
    verdict: np.ndarray


class Found(NamedTuple):
    """Where one concept's relevant shots are ranked."""

    above: np.ndarray  # (3, relevant), best first: all, pooled and judged shots at or above each
    counts: np.ndarray  # how many ranked shots have each of VERDICTS


def mean(values: Mapping[str, float]) -> float:
    return float(np.mean(list(values.values())))


def places(score: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Integers that rise with the float32 score, and among equal scores with `order`."""
    bits = (score + np.float32(0)).view(np.int32).astype(np.int64)  # adding turns -0 into 0
    return (np.where(bits < 0, bits ^ 0x7FFFFFFF, bits) << 32) + order


def find_relevant(blocks: Callable[[], Iterable[Block]]) -> dict[str, Found]:
    """One pass finds the relevant shots, and one counts the shots above them."""
    hits = defaultdict(list)
    counts = defaultdict[str, np.ndarray](lambda: np.zeros(len(VERDICTS), np.int64))
    for concept, place, verdict in blocks():
        hits[concept].append(place[verdict == 1])
        counts[concept] += [np.count_nonzero(verdict == kind) for kind in VERDICTS]
    best = {concept: np.sort(np.concatenate(parts))[::-1] for concept, parts in hits.items()}
    above = {concept: np.zeros((3, len(found)), np.int64) for concept, found in best.items()}
    for concept, place, verdict in blocks():
        if len(best[concept]):
            kinds = place, place[verdict != UNKNOWN], place[verdict >= 0]
            for count, rivals in zip(above[concept], kinds, strict=True):
                count += len(rivals) - np.searchsorted(np.sort(rivals), best[concept])
    return {concept: Found(above[concept], counts[concept]) for concept in sorted(best)}


def summarise(
    found: Mapping[str, Found],
    totals: Mapping[str, np.ndarray],
    concepts: Iterable[str],
    options: Options,
) -> Evaluation:
    """Measures the concepts in `totals`, which counts VERDICTS among the shots there to find."""
    cutoff, capped = options.cutoff, options.denominator == "capped"
    ap, inferred, relevant = {}, {}, {}
    precision: dict[int, dict[str, float]] = {depth: {} for depth in sorted(options.depths)}
    for concept, (waiting, _, negatives, positives) in totals.items():
        ranks, pooled, judged = found[concept].above
        if options.judged_only:
            ranks, pooled, waiting = judged, judged, 0
        relevant[concept] = int(positives)
        ap[concept] = ranking.average_precision(ranks, positives, cutoff, capped)
        for depth, values in precision.items():
            values[concept] = ranking.precision_at(ranks, depth)
        expected = ranking.inferred_precisions(ranks, pooled - 1, judged - 1)
        divisor = max(positives, 1)
        if cutoff:
            expected = expected[ranks <= cutoff]
            if capped and positives:
                # A perfect top holds only as many judged shots as the pool's judged share allows.
                share = (negatives + positives) / (negatives + positives + waiting)
                divisor = min(divisor, max(cutoff * share, len(expected)))
        inferred[concept] = float(expected.sum() / divisor)
    return Evaluation(
        ap=ap,
        inferred_ap=inferred,
        precision=precision,
        relevant=relevant,
        skipped=[concept for concept in concepts if concept not in ap],
        unjudged=max(int(each.counts[:2].sum()) for each in found.values()),
        pooled=sum(int(counts[VERDICTS.index(POOLED)]) for counts in totals.values()),
        missed=sum(relevant[concept] - found[concept].above.shape[1] for concept in ap),
        cutoff=cutoff,
        denominator=options.denominator,
        judged_only=options.judged_only,
    )
