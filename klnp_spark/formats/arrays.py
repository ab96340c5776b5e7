"""NumPy's .npy and .npz files as tables. Only the rows asked for are read, and no pickle."""

import io
import math
import re
import zipfile
from typing import IO, BinaryIO

import numpy as np
import pyarrow as pa
from numpy.lib import format as npy

from klnp_spark.errors import InputError
from klnp_spark.formats.columns import listing, plain_name
from klnp_spark.formats.features import SCALAR_VIEW, check_width, may_be_feature
from klnp_spark.formats.files import read_start
from klnp_spark.formats.vectors import as_lists

MAX_NPZ_BYTES = 4 << 30  # one task unpacks it all
_CONCEPT_NAMES = ("concepts", "classes", "label_names", "target_names")
_RENAMED = {"ids": "id", "y": "labels", "arr_0": SCALAR_VIEW}


class Arrays:
    """Each array is a column: of lists if it has two dimensions. A lone array is `alone`."""

    def __init__(self, stream: BinaryIO, source: str, alone: str = SCALAR_VIEW) -> None:
        self._source, self._arrays = source, {}
        self.packed = read_start(stream, 2) == b"PK"
        if not self.packed:
            self._arrays[alone] = _Array(stream, f"{source}: the array")
        else:
            archive = zipfile.ZipFile(stream)
            for name in self._check(archive):
                array = _Array(archive.open(f"{name}.npy"), f"{source}: the array {name!r}")
                column = _RENAMED.get(plain_name(name), name)
                if column in self._arrays:
                    raise InputError(f"{source}: two arrays hold the {column}. Keep one.")
                if array.shape:
                    self._arrays[column] = array
        named = [name for name in self._arrays if plain_name(name) in _CONCEPT_NAMES]
        self._concepts = [self._arrays.pop(name) for name in named]
        lengths = {name: (*array.shape, 1)[0] for name, array in self._arrays.items()}
        if len(set(lengths.values())) > 1:
            found = listing([f"{name}: {length}" for name, length in lengths.items()])
            raise InputError(
                f"{source}: the arrays differ in length ({found}). Give each a row a shot, and "
                "save each split in a file of its own."
            )
        self.rows = max(lengths.values(), default=0)
        self.row_bytes = sum(array.row_bytes for array in self._arrays.values())

    def table(self, start: int, stop: int) -> pa.Table:
        return pa.table({name: array.read(start, stop) for name, array in self._arrays.items()})

    def labels(self) -> pa.Table:
        """All but the views. Where an array names the concepts, each is a column."""
        columns = {
            name: array.read(0, self.rows)
            for name, array in self._arrays.items()
            if len(array.shape) == 1 or not may_be_feature(name)
        }
        matrices = [name for name in columns if len(self._arrays[name].shape) == 2]
        if not (self._concepts and len(matrices) == 1):
            return pa.table(columns)
        names = self._concepts[0].read(0, self._concepts[0].shape[0]).cast(pa.string())
        matrix = columns.pop(matrices[0])
        if len(names) != (width := matrix.type.list_size):
            raise InputError(
                f"{self._source}: {len(names)} concepts are named for {width} columns of labels."
            )
        cells = matrix.flatten().to_numpy(zero_copy_only=False).reshape(-1, width)
        return pa.table([*columns.values(), *cells.T], [*columns, *names.to_pylist()])

    def _check(self, archive: zipfile.ZipFile) -> list[str]:
        names = [name.removesuffix(".npy") for name in archive.namelist()]
        if {"data", "format", "shape"} <= set(names):
            fault = "this is a SciPy sparse matrix. Save it with sklearn's dump_svmlight_file"
        elif len(names) > 1 and any(re.fullmatch(r"arr_\d+", name) for name in names):
            fault = (
                "the arrays have no names, so labels cannot be told from features. Save them as "
                "in np.savez(file, id=ids, colour=X, labels=Y)"
            )
        elif sum(member.file_size for member in archive.infolist()) > MAX_NPZ_BYTES:
            fault = f"it unpacks to over {MAX_NPZ_BYTES >> 30} GiB. Save it as .npy or Parquet"
        else:
            return names
        raise InputError(f"{self._source}: {fault}.")


class _Array:
    def __init__(self, stream: IO[bytes], name: str) -> None:
        self._stream, self._name = stream, name
        try:
            first = npy.read_magic(stream) == (1, 0)
            header = npy.read_array_header_1_0 if first else npy.read_array_header_2_0
            self.shape, self._by_column, self._type = header(stream)
        except ValueError as error:
            raise InputError(f"{name} is damaged ({error}). Save it again.") from None
        self._offset, self._width = stream.tell(), math.prod(self.shape[1:])
        self.row_bytes = self._width * self._type.itemsize

    def read(self, start: int, stop: int) -> pa.Array:
        if self._type.kind not in "biufUS":
            raise InputError(
                f"{self._name} holds {self._type} values. Save it after .astype(float), or for "
                "text .astype(str)."
            )
        if len(self.shape) not in (1, 2) or not self._width:
            raise InputError(
                f"{self._name} has the shape {self.shape}. Give it a row of numbers a shot, as "
                "with .reshape(len(array), -1)."
            )
        check_width(self._width, self._name)
        count = min(stop, self.shape[0]) - start
        if self._by_column:
            runs = [self._run(at * self.shape[0] + start, count) for at in range(self._width)]
            values = np.column_stack(runs)
        else:
            values = self._run(start * self._width, count * self._width).reshape(-1, self._width)
        if self._type.kind in "US":
            text = np.char.decode(values, errors="replace") if self._type.kind == "S" else values
            values = text.astype(object)
        return as_lists(values) if len(self.shape) == 2 else pa.array(values[:, 0])

    def _run(self, first: int, count: int) -> np.ndarray:
        self._stream.seek(self._offset + first * self._type.itemsize, io.SEEK_SET)
        data = self._stream.read(count * self._type.itemsize)
        if len(data) < count * self._type.itemsize:
            raise InputError(f"{self._name} is cut short. Copy or save it again.")
        return np.frombuffer(data, self._type).astype(self._type.newbyteorder("="), copy=False)
