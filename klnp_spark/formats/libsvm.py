"""LIBSVM multilabel files: `2,5 1:0.5 7:-1` is a shot with concepts 2 and 5."""

import io
import re
from dataclasses import dataclass
from typing import Any, BinaryIO

import pyarrow as pa

from klnp_spark.formats.features import SCALAR_VIEW, check_width
from klnp_spark.formats.lines import chunks, parse_or_blame, without
from klnp_spark.formats.vectors import as_lists

_SIZES = r"(\d+) +(\d+) +(\d+)\s*$"  # rows, features and labels, as some collections put first
_FIRST_INDEX = re.compile(rb"[^:]*?(?:qid:\S+\s+)?(?<!\S)(\d+):")


@dataclass(frozen=True)
class LibsvmLayout:
    """The lowest and highest index. Zeros are left out, so only the whole file shows them."""

    low: int = 1
    high: int = 1

    @staticmethod
    def rows(lines: pa.Array) -> pa.Array:
        return without(lines, f"#|{_SIZES}")

    def widened(self, lines: pa.Array, source: str) -> LibsvmLayout:
        """A layout that also fits these lines, in each of which the indices ascend."""
        low, high = self.low, self.high
        for line in lines.to_pylist():
            line = line.partition(b"#")[0]
            if first := _FIRST_INDEX.match(line):
                last = line.rpartition(b":")[0].rsplit(None, 1)[-1]
                low, high = min(low, int(first[1])), max(high, int(last) if last.isdigit() else 0)
            elif sizes := re.match(_SIZES.encode(), line):
                low, high = 0, max(high, int(sizes[2]) - 1)
        check_width(high + 1 - low, source)
        return LibsvmLayout(low, high)

    def parse(self, lines: pa.Array, source: str) -> pa.Table:
        matrix, _ = _load(self.rows(lines), source)
        matrix.resize(matrix.shape[0], self.high + 1)
        return pa.table({SCALAR_VIEW: as_lists(matrix[:, self.low :].toarray())})


def libsvm_labels(stream: BinaryIO, source: str) -> pa.Table:
    """The column `tags`: each row's concepts, named by their numbers."""
    tags = [
        [f"{number:.15g}" for number in numbers]
        for _, _, lines in chunks(stream)
        for numbers in _load(LibsvmLayout.rows(lines), source)[1]
    ]
    return pa.table({"tags": pa.array(tags, pa.list_(pa.string()))})


def _load(rows: pa.Array, source: str) -> tuple[Any, list[tuple[float, ...]]]:
    from sklearn.datasets import load_svmlight_file

    return parse_or_blame(
        rows,
        lambda text: load_svmlight_file(io.BytesIO(text), multilabel=True, zero_based=True),
        source,
        "Write labels, then index:value in ascending order, as in '2,5 1:0.5 7:-1'",
    )
