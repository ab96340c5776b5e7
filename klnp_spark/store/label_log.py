"""The append-only log of labels, the one part of an archive that cannot be computed again.

An entry is a Parquet file of `id`, `concept` and `label`. It counts once an empty `.done` file
stands beside it, so a torn write is never taken for damage, nor damage for a torn write.
"""

import uuid
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from klnp_spark.errors import ArchiveError
from klnp_spark.labels import LabelTable
from klnp_spark.store.files import Location


class LabelLog:
    def __init__(self, root: Location) -> None:
        self._folder = root / "labels"

    def entries(self, published: Sequence[str] = ()) -> list[str]:
        """Every entry in order. Those that a manifest has `published` must still be there."""
        names = [entry.name for entry in self._folder.entries()]
        return sorted({*published, *(name[:-5] for name in names if name.endswith(".done"))})

    def read(self, entries: Sequence[str]) -> LabelTable:
        """The labels as they stand after these entries: a later one corrects an earlier one."""
        labels = None
        for name in entries:
            file = self._folder / f"{name}.parquet"
            try:
                with file.open() as stream:
                    table = pq.ParquetFile(stream, page_checksum_verification=True).read()
            except (OSError, pa.ArrowException) as error:
                raise ArchiveError(
                    f"The label log is damaged: {file} cannot be read ({error}). Labels cannot be "
                    "computed again, so restore that file from a backup."
                ) from None
            entry = LabelTable.from_long(table, str(file))
            labels = entry if labels is None else labels.overlay(entry)
        return LabelTable.empty() if labels is None else labels

    def append(self, labels: LabelTable, after: Sequence[str]) -> str:
        number = int(after[-1].partition("-")[0]) + 1 if after else 1
        name = f"{number:08}-{uuid.uuid4().hex[:8]}"
        sink = pa.BufferOutputStream()
        pq.write_table(labels.to_long(), sink, write_page_checksum=True)
        (self._folder / f"{name}.parquet").write(sink.getvalue().to_pybytes())
        (self._folder / f"{name}.done").write(b"")
        return name
