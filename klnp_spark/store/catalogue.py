"""The `catalogue` stage: the files that an archive has met, and where each of its shots lies.

What is ranked is a picture, or a subshot of a video. Reading a local catalogue needs no JVM.
"""

import os
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, Literal, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from klnp_spark.store.files import Location
from klnp_spark.store.manifest import Manifest
from klnp_spark.store.messages import unpack
from klnp_spark.store.parts import Part, reading_part

KEYFRAMES_A_MESSAGE = 32


class File(NamedTuple):
    source: str  # its path below the input folder when it was first met
    path: str  # where it was last seen
    size: int
    modified: float
    status: Literal["done", "partial", "failed", "skipped"] = "failed"
    reason: str = ""
    digest: str = ""
    listed: str = ""  # the user's shots, as JSON
    scan: str = ""  # the stage with its keyframes, if it has any


_TEXT, _WHOLE, _REAL = pa.string(), pa.int64(), pa.float64()
# A path is kept as bytes, since old disks have names that are not UTF-8.
FILES = pa.schema(zip(File._fields, [_TEXT, pa.binary(), _WHOLE, _REAL, *[_TEXT] * 5], strict=True))
SUBSHOTS = pa.schema(
    {
        "id": _TEXT,
        "shot": _TEXT,  # the id of the whole shot
        "source": _TEXT,
        "start_s": _REAL,  # a picture starts and ends at 0
        "end_s": _REAL,
        "start_frame": _WHOLE,
        "end_frame": _WHOLE,
        "rate": _REAL,  # frames a second; null for a picture
        "scan": _TEXT,  # the stage, block and row of its keyframe and vectors
        "block": _WHOLE,
        "row": _WHOLE,
    }
)


class Catalogue:
    """Empty for an archive that was made from a feature table."""

    def __init__(self, root: Location, manifest: Manifest) -> None:
        self._root, self._stages = root, manifest.stages
        self.stage = manifest.stages.get("catalogue")

    @cached_property
    def subshots(self) -> pa.Table:
        """In order of id."""
        return self._read("part-subshots.parquet", SUBSHOTS)

    @cached_property
    def files(self) -> pa.Table:
        """In order of source."""
        return self._read("part-files.parquet", FILES)

    def rows(self, ids: Sequence[str] | pa.Array) -> pa.Table:
        """The `subshots` with these ids, in this order, and nulls where there is none."""
        wanted = pa.array(ids, _TEXT)
        # Hashing the few that are wanted is far quicker than hashing them all.
        found = self.subshots.filter(pc.is_in(self.subshots["id"], wanted))
        return found.take(pc.index_in(wanted, found["id"].combine_chunks())).set_column(
            0, "id", wanted
        )

    def shots(self, ids: Sequence[str] | pa.Array) -> pa.Table:
        """`id`, `source`, `path`, `start_s` and `end_s`. A picture starts and ends at 0."""
        rows = self.rows(ids).select(["id", "source", "start_s", "end_s"])
        files = self.files.filter(pc.is_in(self.files["source"], rows["source"].combine_chunks()))
        at = pc.index_in(rows["source"], files["source"].combine_chunks())
        return rows.add_column(2, "path", readable_paths(files).take(at))

    def keyframe(self, id: str) -> bytes | None:
        """A JPEG whose shorter side has at most 256 pixels."""
        ids = self.subshots["id"]
        at = bisect_left(ids, id, key=lambda cell: cell.as_py())
        if at == len(ids) or ids[at].as_py() != id:
            return None
        (place,) = self.subshots.slice(at, 1).to_pylist()
        message, row = divmod(place["row"], KEYFRAMES_A_MESSAGE)
        scan = self._stages[place["scan"]]
        # Only the block's own file is opened, where `Stage.rows` would go through them all.
        file = scan.folder / next(n for n in scan.files if n[5:10] == f"{place['block']:05}")
        with reading_part(file), file.open() as stream:
            return unpack(Part(stream).records((f"keyframes:{message}",), None))["jpeg"][
                row
            ].as_py()

    def thumbnail(self, id: str) -> bytes | None:
        """A JPEG that fits in a square of 320 pixels."""
        from klnp_spark.media.pictures import read_keyframe, thumbnail

        keyframe = self.keyframe(id)
        return keyframe and thumbnail(read_keyframe(keyframe))

    def model(self, view: str) -> dict[str, Any] | None:
        """The fields of the `media.models.Model` that made a deep view."""
        return self.stage.info["models"].get(view) if self.stage else None

    def _read(self, name: str, schema: pa.Schema) -> pa.Table:
        return load_table(self.stage.folder / name) if self.stage else schema.empty_table()


def files_table(files: Iterable[File]) -> pa.Table:
    rows = [file._asdict() | {"path": os.fsencode(file.path)} for file in files]
    return pa.Table.from_pylist(rows, FILES)


def files_by_source(table: pa.Table) -> dict[str, File]:
    columns = table.to_pydict()
    columns["path"] = map(os.fsdecode, columns["path"])
    return {row[0]: File(*row) for row in zip(*columns.values(), strict=True)}


def readable_paths(files: pa.Table) -> pa.Array:
    paths = files["path"].to_pylist()
    return pa.array([path.decode(errors="backslashreplace") for path in paths], _TEXT)


def save_table(table: pa.Table, file: Location) -> None:
    sink, texts = pa.BufferOutputStream(), [f.name for f in table.schema if f.type == _TEXT]
    pq.write_table(table, sink, use_dictionary=texts, write_page_checksum=True)
    file.write(sink.getvalue().to_pybytes())


def load_table(file: Location) -> pa.Table:
    with reading_part(file), file.open() as stream:
        return pq.ParquetFile(stream, page_checksum_verification=True).read().combine_chunks()
