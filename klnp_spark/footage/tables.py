"""The tables that come from the catalogue."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from klnp_spark.errors import InputError, did_you_mean
from klnp_spark.footage.files import Names
from klnp_spark.labels import find_ids
from klnp_spark.media.times import timecode
from klnp_spark.store.catalogue import Catalogue, files_by_source, readable_paths

_ENDS = {"start_s": "min", "end_s": "max", "start_frame": "min", "end_frame": "max"}
_ORDER = [("source", "ascending"), ("start_frame", "ascending")]


def shots(catalogue: Catalogue) -> pa.Table:
    """The shots as they were detected or listed. One that was not split has its subshot's id."""
    table = catalogue.subshots.group_by(["shot", "source"]).aggregate(list(_ENDS.items()))
    table = table.select(["shot", "source", *map("_".join, _ENDS.items())])
    return table.rename_columns(["id", "source", *_ENDS]).sort_by(_ORDER)


def subshots(catalogue: Catalogue) -> pa.Table:
    return catalogue.subshots.select(["id", "source", *_ENDS, "shot"]).sort_by(_ORDER)


def files(catalogue: Catalogue) -> pa.Table:
    table = catalogue.files.select(["source", "size", "status", "reason"])
    return table.add_column(1, "path", readable_paths(catalogue.files))


def by_shot(catalogue: Catalogue, scores: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Each shot with the row of its best subshot, from batches that each hold one concept."""
    split = catalogue.subshots.filter(pc.field("id") != pc.field("shot"))
    ids, shots = split["id"].combine_chunks(), split["shot"].combine_chunks().dictionary_encode()
    shot_of = shots.indices.to_numpy()
    sizes = np.bincount(shot_of)
    waiting: dict[str, pa.RecordBatch] = {}  # the subshots of shots that go on in a later batch
    for batch in scores:
        concept = batch["concept"][0].as_py()
        batch = pa.concat_batches([waiting.get(concept, batch[:0]), batch])
        at = find_ids(batch["id"], ids)
        rows = np.flatnonzero(at >= 0)
        rows = rows[np.argsort(-batch["score"].to_numpy()[rows], kind="stable")]
        shot, best, own, seen = np.unique_all(shot_of[at[rows]])
        whole = seen == sizes[shot]
        waiting[concept] = batch.take(rows[~whole[own]])
        joined = batch.take(rows[best[whole]]).set_column(
            0, "id", shots.dictionary.take(shot[whole])
        )
        yield (
            pa.concat_batches([batch.filter(at < 0), joined]).sort_by("id") if len(rows) else batch
        )


def with_places(catalogue: Catalogue, table: pa.Table) -> pa.Table:
    """The table, and where each row's `id` is. A picture has no timecode."""
    rows = catalogue.rows(table["id"].combine_chunks())
    starts = zip(rows["start_s"].to_pylist(), rows["rate"].to_pylist(), strict=True)
    codes = [rate and timecode(round(start * rate), rate) for start, rate in starts]
    rows = rows.append_column("timecode", pa.array(codes, pa.string()))
    for name in "source", "start_s", "end_s", "timecode", "shot":
        table = table.append_column(name, rows[name])
    return table


def ids_in(catalogue: Catalogue, source: str) -> pa.Array:
    """The subshots of a file, or of the folder that their sources start with."""
    known, rows = files_by_source(catalogue.files), catalogue.subshots
    if file := Names(known).find(source, "--source"):
        inside = pc.equal(rows["source"], file.source)
    elif not pc.any(inside := pc.starts_with(rows["source"], source.rstrip("/") + "/")).as_py():
        raise InputError(
            f"The archive has no file or folder {source!r}.{did_you_mean(source, known)}"
        )
    return rows["id"].filter(inside).combine_chunks()
