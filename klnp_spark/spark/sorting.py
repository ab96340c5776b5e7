"""The steps of the `shots` stage, as they run in a task. `ingest.py` orders them."""

from bisect import bisect_left
from collections.abc import Iterator
from functools import reduce
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from klnp_spark.core.arrays import spans, stacked
from klnp_spark.core.space import moments, pool
from klnp_spark.errors import InputError
from klnp_spark.formats.columns import one_chunk, read_ids
from klnp_spark.formats.features import FeatureColumns, read_features
from klnp_spark.labels import find_ids
from klnp_spark.spark.reading import Read
from klnp_spark.spark.task import Inbox, Note, Output, scatter, send_rows
from klnp_spark.store.messages import Message, Rows, join

DRIFT = 0.25  # the share of its shots that may come and go before an archive is laid out afresh


class Edit(NamedTuple):
    """What a run does to the archive's own shots."""

    removing: tuple[str, ...] = ()  # ids, or the videos or folders that ids start with
    replacing: bool = False  # whether an id may come back with other features
    afresh: bool = False  # whether the input takes the place of them all
    concepts: tuple[str, ...] = ()  # columns with these names are labels, and never features


def view_kind(view: str) -> str:
    return f"view:{view}"


def moments_kind(kind: str) -> str:
    return f"moments:{kind}"


def added_kind(kind: str) -> str:
    return f"added:{kind}"


def sample_new(batches: Iterator[pa.RecordBatch], read: Read, id_: str, share: float) -> Output:
    rng = np.random.default_rng(0)
    for table, file in read(batches):
        yield _sample(read_ids(one_chunk(table[id_]), file), share, rng)


def sample_held(inbox: Inbox, share: float) -> Output:
    yield _sample(inbox.gather("ids")["ids"]["id"], share, np.random.default_rng(0))


def _sample(ids: pa.Array, share: float, rng: np.random.Generator) -> Note:
    return Note("ids", ids.filter(rng.random(len(ids)) < share).to_pylist())


def route_new(
    batches: Iterator[pa.RecordBatch],
    read: Read,
    columns: FeatureColumns,
    widths: dict[str, int],
    cuts: np.ndarray,
    hold: int,
) -> Output:
    """Check each batch, and hold rows back until they fill a message to each block."""
    waiting: list[Rows] = []
    for table, file in read(batches):
        ids, matrices = read_features(table, columns, file, widths)
        waiting.append({"id": ids} | {view_kind(view): matrices[view] for view in widths})
        if sum(len(rows["id"]) for rows in waiting) >= hold:
            yield from scatter("new", _blocks_of(rows := join(waiting), cuts), rows)
            waiting = []
    if waiting:
        yield from scatter("new", _blocks_of(rows := join(waiting), cuts), rows)


def route_held(inbox: Inbox, cuts: np.ndarray) -> Output:
    stored = inbox.gather()
    block = _blocks_of(stored["ids"], cuts)
    for kind in list(stored):
        yield from scatter(kind, block, stored.pop(kind))


def _blocks_of(rows: Rows, cuts: np.ndarray) -> np.ndarray:
    if not len(cuts):
        return np.zeros(len(rows["id"]), int)
    return np.searchsorted(cuts, rows["id"].to_numpy(zero_copy_only=False), side="right")


def merge(inbox: Inbox, source: str, kinds: list[str], edit: Edit, few: bool) -> Output:
    """Sort the new shots in among those held, and say which rows came and went.

    If they are `few`, their vectors are also stored apart, to be found without reading the rest.
    """
    stored, none = inbox.gather(spare=DRIFT), pa.array([], pa.string())
    held = stored.pop("ids", {"id": none})["id"]
    new = stored.pop("new", {"id": none})
    order = pc.sort_indices(new["id"]).to_numpy()
    given = new["id"].take(order)
    if again := pc.indices_nonzero(pc.equal(given[:-1], given[1:])):
        id_ = given[again[0].as_py()].as_py()
        raise InputError(f"{source}: id {id_!r} is repeated. Give each shot one row.")
    dropped, matched = _removed(held, edit.removing)
    twin = find_ids(new["id"], held)
    back = np.flatnonzero(twin >= 0)
    for kind in kinds if len(back) else ():
        # Text that was exported from float32 does not read back to the same float64.
        before, now = stored[kind]["point"][twin[back]], new[kind][back]
        differs = back[(before.astype(np.float32) != now.astype(np.float32)).any(axis=1)]
        if len(differs) and not edit.replacing:
            raise InputError(
                f"{source}: id {new['id'][differs[0]].as_py()!r} is in the archive with other "
                f"values in view {kind.partition(':')[2]!r}. To take the new ones, use "
                "`klnp add --replace`."
            )
        dropped[twin[differs]] = True
    kept, taken = np.flatnonzero(~dropped), order[np.r_[dropped, True][twin[order]]]
    ids = pa.concat_arrays([held.take(kept), new["id"].take(taken)])
    order = pc.sort_indices(ids).to_numpy() if len(kept) else np.arange(len(ids))
    ids, added = ids.take(order), np.argsort(order)[len(kept) :]
    taken = taken.astype(int) + len(held)  # rows now count the held shots, and then the new
    origin = np.r_[kept, taken][order]
    yield Note("block", (inbox.block, len(ids), len(given), len(added), int(dropped.sum())))
    yield Note("matched", matched)
    yield Message(inbox.block, "dropped", {"row": np.flatnonzero(dropped)})
    if not len(ids):
        return
    yield Message(inbox.block, "added", {"row": added})
    yield Message(inbox.block, "given", {"row": pc.index_in(given, value_set=ids).to_numpy()})
    yield Message(inbox.block, "ids", {"id": ids})
    for kind in kinds:
        parts = [stored.pop(kind)["point"]] if len(held) else []
        points = reduce(stacked, parts + ([new.pop(kind)] if len(given) else []))
        del parts
        known, size = stored.get(moments_kind(kind)), 2**19 // points.shape[1]
        summaries, rows = ([known], taken) if known and not dropped.any() else ([], origin)
        summaries += [moments(points[rows[run]]) for run in spans(len(rows), size)]
        if few:
            yield Message(inbox.block, added_kind(kind), {"row": added, "point": points[taken]})
        yield from send_rows(inbox.block, kind, {"point": points}, origin)
        yield Message(inbox.block, moments_kind(kind), pool(summaries))


def _removed(ids: pa.Array, names: tuple[str, ...]) -> tuple[np.ndarray, list[str]]:
    """The sorted `ids` that have one of these names or lie under it, and the names that matched."""
    dropped, matched = np.zeros(len(ids), bool), []
    texts = ids.to_pylist() if names else []
    for name in names:
        stem = name.rstrip("/")
        # "$" and "0" are the characters that follow "#" and "/".
        for low, high in (name, f"{name}\0"), (f"{name}#", f"{name}$"), (f"{stem}/", f"{stem}0"):
            start, stop = bisect_left(texts, low), bisect_left(texts, high)
            if start < stop:
                dropped[start:stop] = True
                matched.append(name)
                break
    return dropped, matched
