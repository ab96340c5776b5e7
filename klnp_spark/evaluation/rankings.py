"""The two things that can be measured: an archive's scores, and a run."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from klnp_spark.errors import InputError
from klnp_spark.evaluation.measures import (
    DEPTHS,
    Block,
    Evaluation,
    Options,
    find_relevant,
    places,
    summarise,
)
from klnp_spark.evaluation.truth import Truth
from klnp_spark.formats.columns import listing
from klnp_spark.labels import UNKNOWN, LabelTable
from klnp_spark.tables import Column


def evaluate(
    columns: Callable[[], Iterator[Column]],
    truth: LabelTable,
    source: str,
    cutoff: int | None,
    denominator: str,
    judged_only: bool,
    depths: Sequence[int] = DEPTHS,
    pooled: pa.Table | None = None,
) -> Evaluation:
    """The measures over the unlabelled shots. `columns` is called twice.

    `pooled` has the `id` and `concept` of each row of the truth that has no label.
    """
    options, known = Options(cutoff, denominator, judged_only, depths), Truth(truth, pooled)
    found = find_relevant(lambda: _archive_blocks(columns(), known))
    totals = {concept: each.counts for concept, each in found.items() if each.counts[-1]}
    if not totals:
        raise InputError(
            f"{source}: none of its positives is an unlabelled shot of the archive, for any ranked "
            f"concept. Its concepts are {listing(truth.concepts)}. Shots whose labels were used "
            "never count, so give the truth for others."
        )
    return summarise(found, totals, truth.concepts, options)


def evaluate_run(
    run: pa.Table,
    run_source: str,
    truth: LabelTable,
    source: str,
    cutoff: int | None,
    denominator: str,
    judged_only: bool,
    depths: Sequence[int] = DEPTHS,
    pooled: pa.Table | None = None,
    used: LabelTable | None = None,
) -> Evaluation:
    """The same for a table from `read_run`. A relevant shot that it does not list is a miss.

    Shots that it marks `labelled`, or that have a label in `used`, leave the run and the truth.
    """
    options, known = Options(cutoff, denominator, judged_only, depths), Truth(truth, pooled)
    used = used or LabelTable.empty()
    blocks = list(_run_blocks(run, run_source, known, Truth(used)))
    spent = used.to_long().drop_columns("label")
    flagged = run.select(spent.column_names).filter(run["labelled"]).cast(spent.schema)
    every = known.totals(without=pa.concat_tables([spent, flagged]))
    found = find_relevant(lambda: blocks)
    if not any(every[concept][-1] for concept in found):
        ranked = pc.unique(run["concept"].cast(pa.string())).to_pylist()
        raise InputError(
            f"{source}: it has no unlabelled positive for any concept of {run_source}. Its "
            f"concepts are {listing(truth.concepts)}, and the run's are {listing(ranked)}. "
            "Give the truth for those, on shots whose labels were not used."
        )
    # trec_eval gives 0 to a topic with nothing to find, where an archive leaves it out.
    totals = {c: every[c] for c in found if every[c][-1] or denominator == "relevant"}
    return summarise(found, totals, truth.concepts, options)


def _archive_blocks(columns: Iterator[Column], truth: Truth) -> Iterator[Block]:
    seen: dict[str, int] = defaultdict(int)
    ids = None
    for column in columns:
        if column.concept not in truth.concepts:
            continue
        if column.id is not ids:
            ids, rows = column.id, truth.rows(column.id)
        place = places(column.score, seen[column.concept] + np.arange(len(rows)))
        seen[column.concept] += len(rows)
        kept = ~column.labelled
        yield Block(column.concept, place[kept], truth.verdicts(rows[kept], column.concept))


def _run_blocks(run: pa.Table, source: str, truth: Truth, used: Truth) -> Iterator[Block]:
    """One block for each concept that the truth has too."""
    concepts = run["concept"].combine_chunks()
    codes = concepts.indices.to_numpy()
    if (codes[1:] < codes[:-1]).any():
        order = np.argsort(codes, kind="stable")
        roomy = run.schema.set(0, pa.field("id", pa.large_string()))
        run, codes = run.cast(roomy).take(order), codes[order]
    names, scores = concepts.dictionary.to_pylist(), run["score"].to_numpy()
    in_truth, in_used = truth.rows(run["id"]), used.rows(run["id"])
    free = ~run["labelled"].to_numpy()
    for start, stop in pairwise([0, *(np.flatnonzero(np.diff(codes)) + 1).tolist(), len(codes)]):
        concept, ids = names[codes[start]], run["id"][start:stop].combine_chunks()
        # A concept at a time, as the whole run's ids would not fit in the processor's cache.
        if len(ids.unique()) < len(ids):
            raise InputError(
                f"{source}: id {_repeated(ids)!r} is ranked more than once for concept "
                f"{concept!r}. Keep one of its rows, and give each run a file of its own."
            )
        if concept not in truth.concepts:
            continue
        rows = start + np.flatnonzero(free[start:stop])
        if concept in used.concepts:
            rows = rows[used.verdicts(in_used[rows], concept) == UNKNOWN]
        score, verdict = scores[rows], truth.verdicts(in_truth[rows], concept)
        ties = _tie_order(score, verdict == 1, ids, rows - start)
        yield Block(concept, places(score, ties), verdict)


def _repeated(ids: pa.Array) -> str:
    ascending = ids.sort()
    return ascending[1:].filter(pc.equal(ascending[1:], ascending[:-1]))[0].as_py()


def _tie_order(score: np.ndarray, hit: np.ndarray, ids: pa.Array, rows: np.ndarray) -> np.ndarray:
    """Rises with the id among shots that tie with a hit. Sorting the others' ids would be waste."""
    ascending, wanted = np.sort(score), score[hit]
    sharing = np.searchsorted(ascending, wanted, "right") - np.searchsorted(ascending, wanted)
    order = np.zeros(len(score), np.int64)
    if (sharing > 1).any():
        tied = np.flatnonzero(np.isin(score, wanted[sharing > 1]))
        order[tied[pc.sort_indices(ids.take(rows[tied])).to_numpy()]] = np.arange(len(tied))
    return order
