"""Labels on spans of footage, turned into labels on subshots.

The label log holds subshots' ids. An entry that was worked out from spans has those spans beside
it, as they were given, so that shots which are detected later get their labels from the originals.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import groupby

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from klnp_spark.errors import ArchiveError, InputError, did_you_mean
from klnp_spark.footage.coverage import Coverage
from klnp_spark.footage.files import Names
from klnp_spark.formats.columns import listing
from klnp_spark.labels import UNKNOWN, LabelTable
from klnp_spark.media.times import Span, clock
from klnp_spark.store.catalogue import Catalogue, File, files_by_source, load_table, save_table
from klnp_spark.store.files import Location
from klnp_spark.store.label_log import LabelLog
from klnp_spark.store.stage import digest

_LONG = pa.schema({"id": pa.string(), "concept": pa.string(), "label": pa.int8()})


class SpanLog:
    def __init__(self, root: Location) -> None:
        self._root, self._folder = root, root / "labels" / "spans"

    def has(self, spans: LabelTable) -> bool:
        return _key(spans) in (name.partition(".")[2] for name in self._names())

    def add(self, entry: str, spans: LabelTable) -> None:
        name = f"{entry}.{_key(spans)}"
        save_table(spans.to_long(), self._folder / f"{name}.parquet")
        (self._folder / f"{name}.done").write(b"")

    def ids_of(self, concept: str) -> list[str]:
        """The spans that have ever had a label for it."""
        tables = (self._load(name).filter(pc.field("concept") == concept) for name in self._names())
        return [id_ for table in tables for id_ in table["id"].to_pylist()]

    def history(self, published: Sequence[str]) -> Iterator[tuple[pa.Table, bool]]:
        """All labels as they were given, in order, and whether they were given as spans."""
        log, names = LabelLog(self._root), {name.partition(".")[0]: name for name in self._names()}
        for derived, entries in groupby(log.entries(published), names.__contains__):
            if derived:
                yield from ((self._load(names[e]), True) for e in entries)
            else:
                yield from ((rows, False) for rows in log.history(list(entries)))

    def _load(self, name: str) -> pa.Table:
        try:
            return load_table(file := self._folder / f"{name}.parquet")
        except ArchiveError:
            raise ArchiveError(f"The label log is damaged. Restore {file} from a backup.") from None

    def _names(self) -> list[str]:
        return [entry.name[:-5] for entry in self._folder.entries() if entry.name.endswith(".done")]


def _key(spans: LabelTable) -> str:
    return digest(spans.ids.to_pylist(), spans.concepts, spans.matrix.tobytes().hex())


def check_sources(given: LabelTable, files: list[File], given_in: str) -> None:
    """Refuse a label that names none of the `files` now, and not after hours of decoding."""
    sources, names = {file.source for file in files}, Names({file.path: file for file in files})
    for source in sorted({Span.of(id_).source for id_ in given.ids.to_pylist()} - sources):
        try:
            found = names.find(source, given_in)
        except InputError:
            continue  # the two that it could be may yet prove to be one file, moved
        if not found:
            raise _no_such_file(source, sources, given_in)


def _no_such_file(source: str, known: Iterable[str], given_in: str) -> InputError:
    return InputError(
        f"{given_in}: {source!r} has a label, but the archive has no such file."
        f"{did_you_mean(source, sorted(known)[:5000])} Correct it, or add the file."
    )


def resolve(
    given: LabelTable, catalogue: Catalogue, given_in: str, strict: bool = True
) -> tuple[LabelTable, LabelTable | None]:
    """The labels by subshot; and by span, under the archive's names, if any was given so.

    If `strict`, a label for footage that the archive has never met is refused.
    """
    known = pc.is_in(given.ids, catalogue.subshots["id"].combine_chunks()).to_numpy(False)
    if known.all():
        return given, None
    files = files_by_source(catalogue.files)
    find, coverage = cache(Names(files).find), Coverage(catalogue.subshots)
    ids = given.ids.to_pylist()
    for at in np.flatnonzero(~known):
        span = Span.of(ids[at])
        if file := find(span.source, given_in):
            ids[at] = span._replace(source=file.source).id
        elif strict:
            raise _no_such_file(span.source, files, given_in)
    named = pa.array(ids, pa.string())
    pairs = coverage.pairs(named)
    bare = set()
    for at in np.setdiff1d(np.arange(len(ids)), pairs["place"].to_numpy()) if strict else ():
        file = files[(span := Span.of(ids[at])).source]
        if (
            file.status == "done"
            and not file.listed
            and (end := coverage.past_end(span)) is not None
        ):
            raise InputError(
                f"{given_in}: a label for {file.source!r} starts at "
                f"{clock(span.milliseconds(25)[0] / 1000)}, but its shots end at {clock(end)}. "
                "Give times from the start of the file, in seconds or as H:MM:SS."
            )
        bare.add(file.source)
    notices = given.notices
    if bare:
        notices += (
            f"Some labels for {listing(sorted(bare))} fall on no shot. They are kept, unused.",
        )
    subshots = coverage.ids.take(pairs["subshot"].to_numpy())
    labels = _merged(subshots, given, pairs["place"].to_numpy(), notices)
    if given.pooled:
        listed = given.pooled.append_column(
            "place", pc.index_in(given.pooled["id"].cast(pa.string()), given.ids).cast(pa.int64())
        )
        listed = listed.join(pairs, "place", join_type="inner")
        pooled = {
            "id": coverage.ids.take(listed["subshot"].to_numpy()),
            "concept": listed["concept"],
        }
        labels = replace(labels, pooled=pa.table(pooled))
    return labels, _merged(named, given, np.arange(len(ids)), ())


def _merged(ids: pa.Array, given: LabelTable, rows: np.ndarray, notices: tuple) -> LabelTable:
    """These rows of `given` under these ids. Where one repeats, a yes wins."""
    distinct = pc.unique(ids).sort()
    matrix = np.full((len(distinct), len(given.concepts)), UNKNOWN, np.int8)
    np.maximum.at(matrix, pc.index_in(ids, distinct).to_numpy(), given.matrix[rows])
    return LabelTable(distinct, given.concepts, matrix, notices)


def carry_over(
    history: Iterator[tuple[pa.Table, bool]], subshots: pa.Table, new: pa.Array
) -> LabelTable:
    """The labels that the `new` ids among `subshots` get from what was said of their footage."""
    coverage, said = Coverage(subshots), []
    is_new = pc.is_in(coverage.ids, new).to_numpy(False)
    for step, (rows, as_spans) in enumerate(history):
        rows = rows.select(_LONG.names).cast(_LONG)
        rows = rows.set_column(2, "label", rows["label"].fill_null(UNKNOWN))  # one taken back
        rows = rows.group_by(["id", "concept"], use_threads=False).aggregate([("label", "last")])
        places = rows["id"].combine_chunks().dictionary_encode()
        pairs = coverage.pairs(places.dictionary)
        pairs = pairs.filter(is_new[pairs["subshot"].to_numpy()])
        rows = rows.append_column("place", places.indices.cast(pa.int64()))
        rows = rows.join(pairs, "place", join_type="inner")
        label = rows["label_last"].to_numpy().astype(np.int64)
        # A no for a short subshot says nothing of the rest of a longer one.
        holds = rows["middle"].to_numpy() | (label != 0) | as_spans
        word = pa.array(3 * step + label + 1)  # the latest is the greatest, and then a yes
        said.append(rows.select(["subshot", "concept"]).append_column("word", word).filter(holds))
    if not said:
        return LabelTable.empty()
    last = pa.concat_tables(said).group_by(["subshot", "concept"]).aggregate([("word", "max")])
    label = last["word_max"].to_numpy() % 3 - 1
    long = [coverage.ids.take(last["subshot"].to_numpy()), last["concept"], label]
    return LabelTable.from_long(pa.table(long, _LONG.names).filter(label >= 0), "The label log")


def in_use(labels: LabelTable, catalogue: Catalogue) -> LabelTable:
    """Less the labels of subshots that have been removed, or detected otherwise since."""
    if not catalogue.stage:
        return labels
    kept = pc.is_in(labels.ids, catalogue.subshots["id"].combine_chunks())
    return LabelTable(labels.ids.filter(kept), labels.concepts, labels.matrix[kept.to_numpy(False)])
