"""A stage's part files, read and written with pyarrow."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from klnp_spark.store.messages import ARROW_SCHEMA, Record, as_batch, read_records
from klnp_spark.store.stage import damaged


class Part:
    """An open part file. A row group is a couple of megabytes, and is read whole."""

    def __init__(self, stream: BinaryIO | str) -> None:
        self._file = pq.ParquetFile(stream, page_checksum_verification=True, pre_buffer=False)
        self._last: tuple[int, pa.ChunkedArray | None] = -1, None

    def records(self, kinds: tuple[str, ...], block: int | None) -> Iterator[Record]:
        """The records of these kinds, for one block or for all."""

        def wanted(record_block: int, kind: str) -> bool:
            return kind in kinds and block in (None, record_block)

        for group in range(self._file.num_row_groups):
            heads = self._file.read_row_group(group, ["block", "kind"], use_threads=False)
            if any(map(wanted, *heads.to_pydict().values(), strict=True)):
                records = read_records(self._file.read_row_group(group, use_threads=False))
                yield from (record for record in records if wanted(record.block, record.kind))

    def data(self, row: int) -> pa.Buffer:
        """The `data` of one record."""
        group, (held, column) = self._group(row), self._last
        if column is None or held != group:
            column = self._file.read_row_group(group, ["data"], use_threads=False)["data"]
            self._last = group, column
        return column[row - int(self._starts[group])].as_buffer()

    def size(self, row: int) -> int:
        """The bytes of a record's row group."""
        return self._file.metadata.row_group(self._group(row)).total_byte_size

    def _group(self, row: int) -> int:
        return int(np.searchsorted(self._starts, row, side="right")) - 1

    @cached_property
    def _starts(self) -> np.ndarray:
        footer = self._file.metadata
        return np.cumsum([0, *(footer.row_group(g).num_rows for g in range(footer.num_row_groups))])


@contextmanager
def reading_part(file: object) -> Iterator[None]:
    try:
        yield
    except (OSError, pa.ArrowException) as error:
        raise damaged(file, f"cannot be read ({error})") from None


def write_part(path: Path, batches: Iterable[list[Record]]) -> None:
    """A row group for each batch. No batches make no file."""
    with ExitStack() as opened:
        writer = None
        for records in batches:
            writer = writer or opened.enter_context(
                pq.ParquetWriter(
                    path,
                    ARROW_SCHEMA,
                    compression="none",
                    use_dictionary=False,
                    write_statistics=["block", "kind"],
                    write_page_checksum=True,
                )
            )
            writer.write_batch(as_batch(records))
