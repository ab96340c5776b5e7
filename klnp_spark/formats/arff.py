"""The rows of an ARFF file, dense or sparse. SciPy reads neither sparse rows nor strings."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from klnp_spark.errors import InputError
from klnp_spark.formats.arff_header import ArffHeader, Attribute, split_cells, unquote
from klnp_spark.formats.cells import NUMBER
from klnp_spark.formats.columns import excerpt, first_true
from klnp_spark.formats.csv_numbers import to_numbers
from klnp_spark.formats.features import SCALAR_VIEW, check_width, may_be_feature
from klnp_spark.formats.lines import as_strings, chunks, without
from klnp_spark.formats.vectors import as_lists

_INDEXED = r"^(?P<index>\d{1,9})\s+(?P<value>.+)$"


@dataclass(frozen=True)
class ArffLayout:
    """Where the labels are named, the features are one list column. Otherwise the file is a table
    like any other, in which only numeric attributes can be features."""

    header: ArffHeader

    @staticmethod
    def rows(lines: pa.Array) -> pa.Array:
        return without(lines, "%|@(?i:relation|attribute|data)")

    def parse(self, lines: pa.Array, source: str) -> pa.Table:
        check_width(len(self._features), source)
        cells = _Cells(as_strings(self.rows(lines), source), self.header.attributes, source)
        columns = cells.texts(self._others)
        matrix = cells.numbers(self._features)
        if not self.header.labels:
            names = [attribute.name for attribute in self.header.attributes]
            columns |= zip([names[at] for at in self._features], matrix.T, strict=True)
            return pa.table(columns).select(names)
        return pa.table(columns | ({SCALAR_VIEW: as_lists(matrix)} if self._features else {}))

    def texts(self, stream: BinaryIO, source: str) -> pa.Table:
        """The whole file as text, less what are known to be features."""
        attributes = self.header.attributes
        wanted = list(range(len(attributes)))
        if self.header.labels:
            wanted = sorted(set(wanted) - set(self._features))
        rows = (as_strings(self.rows(lines), source) for _, _, lines in chunks(stream))
        return pa.concat_tables(
            pa.table(_Cells(lines, attributes, source).texts(wanted)) for lines in rows
        )

    @cached_property
    def _features(self) -> list[int]:
        labels = set(self.header.labels)
        return [
            at
            for at, (name, numeric, values) in enumerate(self.header.attributes)
            if name not in labels
            and ((numeric and may_be_feature(name)) or (labels and _are_numbers(values)))
        ]

    @cached_property
    def _others(self) -> list[int]:
        taken = {*self.header.labels, *(self.header.attributes[at].name for at in self._features)}
        return [at for at, (name, _, _) in enumerate(self.header.attributes) if name not in taken]


class _Cells:
    """The cells that some rows spell out: each one's row, attribute and text."""

    def __init__(self, lines: pa.Array, attributes: tuple[Attribute, ...], source: str) -> None:
        self._lines, self._attributes, self._source = lines, attributes, source
        if pc.match_substring_regex(lines, "['\"%]").true_count:
            split = [split_cells(line) for line in lines.to_pylist()]
            lines = pa.array([",".join(cells) for cells in split], pa.string())
            lists = pa.array([_unbraced(cells) for cells in split], pa.list_(pa.string()))
        else:
            lists = pc.split_pattern(pc.ascii_trim(lines, "{}, \t"), ",")
        sparse = pc.starts_with(lines, "{").to_numpy(zero_copy_only=False)
        counts, width = pc.list_value_length(lists).to_numpy(), len(attributes)
        if (wrong := ~sparse & (counts != width)).any():
            row = int(wrong.argmax())
            raise self._error(row, f"{counts[row]} values for {width} attributes")
        if (wrong := sparse != pc.ends_with(lines, "}").to_numpy(zero_copy_only=False)).any():
            raise self._error(int(wrong.argmax()), "unpaired braces")
        self._row = np.repeat(np.arange(len(lines), dtype=np.int32), counts)
        self._at = np.arange(len(self._row), dtype=np.int32) - lists.offsets.to_numpy()[self._row]
        self._text = pc.ascii_trim_whitespace(lists.flatten())
        if sparse.any():
            self._read_indices(sparse[self._row])

    def numbers(self, wanted: list[int]) -> np.ndarray:
        place, row, text = self._select(wanted)

        def refuse(cell: int, cause: str) -> InputError:
            name = self._attributes[wanted[place[cell]]].name
            return self._error(row[cell], f"in attribute {name!r} {cause}")

        if (cell := first_true(pc.is_in(text, pa.array(["?", ""])))) is not None:
            raise refuse(cell, "a missing value")
        matrix = np.empty((len(self._lines), len(wanted)))
        matrix[:] = [float(_left_out(self._attributes[at]) or 0) for at in wanted]
        matrix[row, place] = to_numbers(pc.ascii_trim(text, "'\""), ".", refuse).to_numpy()
        return matrix

    def texts(self, wanted: list[int]) -> dict[str, pa.Array]:
        place, row, text = self._select(wanted)
        encoded = text.dictionary_encode()
        words = [None if word == "?" else unquote(word) for word in encoded.dictionary.to_pylist()]
        codes = np.empty((len(wanted), len(self._lines)), np.int32)
        codes[:] = len(words) + np.arange(len(wanted))[:, None]
        codes[place, row] = encoded.indices.to_numpy()
        spelled = pa.array(words + [_left_out(self._attributes[at]) for at in wanted], pa.string())
        return {self._attributes[at].name: spelled.take(codes[n]) for n, at in enumerate(wanted)}

    def _read_indices(self, indexed: np.ndarray) -> None:
        keep = ~indexed | pc.not_equal(self._text, "").to_numpy(zero_copy_only=False)  # as in {}
        self._row, self._at, self._text = self._row[keep], self._at[keep], self._text.filter(keep)
        indexed = indexed[keep]
        index, value = pc.extract_regex(self._text.filter(indexed), _INDEXED).flatten()
        at, rows = index.cast(pa.int32()).fill_null(-1).to_numpy(), self._row[indexed]
        wrong = (at < 0) | (at >= len(self._attributes))
        wrong[1:] |= (at[1:] == at[:-1]) & (rows[1:] == rows[:-1])
        if wrong.any():
            cell = excerpt(self._text.filter(indexed)[int(wrong.argmax())].as_py())
            fault = f"{cell}, which is not a new index below {len(self._attributes)} and a value"
            raise self._error(rows[wrong.argmax()], fault)
        self._at[indexed] = at
        self._text = pc.replace_with_mask(self._text, indexed, value)

    def _select(self, wanted: list[int]) -> tuple[np.ndarray, np.ndarray, pa.Array]:
        """For each cell of these attributes, its place among them, its row and its text."""
        places = np.full(len(self._attributes), -1, np.int32)
        places[wanted] = range(len(wanted))
        place = places[self._at]
        chosen = place >= 0
        return place[chosen], self._row[chosen], self._text.filter(chosen)

    def _error(self, row: int, fault: str) -> InputError:
        line = excerpt(self._lines[int(row)].as_py())
        return InputError(f"{self._source}: the line {line} has {fault}. Correct or delete it.")


def _unbraced(cells: list[str]) -> list[str]:
    cells = [cell.strip("{}") for cell in cells]
    return cells if cells[-1] else cells[:-1]


def _are_numbers(values: tuple[str, ...]) -> bool:
    return bool(values) and all(re.fullmatch(NUMBER, value) for value in values)


def _left_out(attribute: Attribute) -> str | None:
    """What a sparse row means by leaving an attribute out."""
    return "0" if attribute.numeric else next(iter(attribute.values), None)
