"""Messages: the one form in which arrays are stored, and travel between blocks.

A message is a set of named arrays with the same number of rows, addressed to a block. In a
DataFrame or a Parquet file it is one record for each couple of megabytes:

    block  origin  kind     turn  part  data
    3      0       "halo"   0     0     Arrow IPC stream of {key: int64, point: float32[225]}
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from klnp_spark.core.arrays import Room, front

Rows = dict[str, Any]  # one- or two-dimensional NumPy arrays, or Arrow arrays of text or lists

_INT = pa.int32()
ARROW_SCHEMA = pa.schema(
    {
        "block": _INT,
        "origin": _INT,
        "kind": pa.string(),
        "turn": _INT,
        "part": _INT,
        "data": pa.binary(),
    }
)
PART_BYTES = 2 * 2**20  # small enough for the JVM to treat as an ordinary object


class Message(NamedTuple):
    block: int
    kind: str
    rows: Rows
    turn: int = 0  # a receiver can ask for its messages in order of turn


class Deferred(NamedTuple):
    """A record's data, left on disk until it is unpacked."""

    load: Callable[[], pa.Buffer]
    size: int  # or more


class Record(NamedTuple):
    block: int
    origin: int
    kind: str
    turn: int
    part: int
    data: Any

    @property
    def rows(self) -> Rows:
        return unpack([self])


def read_records(batch: pa.RecordBatch | pa.Table) -> Iterator[Record]:
    """A batch's records, whose data is not copied."""
    heads = (batch[name].to_pylist() for name in Record._fields[:-1])
    return map(Record._make, zip(*heads, (cell.as_buffer() for cell in batch["data"]), strict=True))


def as_batch(records: list[Record]) -> pa.RecordBatch:
    *heads, data = map(list, zip(*records, strict=True))
    ends = np.cumsum([0, *map(len, data)], dtype=np.int32)
    buffers = [
        None,
        pa.py_buffer(ends),
        pa.py_buffer(data[0] if len(data) == 1 else b"".join(data)),
    ]
    cells = pa.Array.from_buffers(pa.binary(), len(data), buffers)
    return pa.record_batch([*heads, cells], ARROW_SCHEMA)


def take(rows: Rows, index: Any) -> Rows:
    """The same positions, or the same slice, of every array."""
    return {
        name: array[index]
        if isinstance(array, np.ndarray) or isinstance(index, slice)
        else array.take(index)
        for name, array in rows.items()
    }


def join(parts: Sequence[Rows]) -> Rows:
    return {name: _concatenate([part[name] for part in parts]) for name in parts[0]}


def pack(rows: Rows) -> Iterator[pa.Buffer]:
    """The rows as one or more Arrow streams. No rows still give one, which keeps the types."""
    batch = pa.record_batch({name: to_arrow(array) for name, array in rows.items()})
    size = max(1, len(batch) * PART_BYTES // max(batch.nbytes, 1))
    for start in range(0, max(len(batch), 1), size):
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, batch.schema) as writer:
            writer.write_batch(batch.slice(start, size))
        yield sink.getvalue()


def unpack(records: Iterable[Record], spare: float = 0) -> Rows:
    """The rows of these records as new arrays, in an order that does not depend on arrival.

    A share `spare` of more rows can be stacked under them without a copy.
    """
    ordered = sorted(records, key=lambda record: (record.origin, record.part))
    sizes = [r.data.size if isinstance(r.data, Deferred) else len(r.data) for r in ordered]
    left, count, arrays, others = sum(sizes), 0, dict[str, np.ndarray](), defaultdict(list)
    for (*_, data), size in zip(ordered, sizes, strict=True):
        stream = pa.ipc.open_stream(data.load() if isinstance(data, Deferred) else data)
        batch = stream.read_next_batch()
        stop, left = count + len(batch), left - size
        # Each part is copied straight into room for all, whose unused end is never touched.
        room = stop + left * len(batch) * 9 // (8 * max(batch.nbytes, 1))
        for name, array in zip(batch.schema.names, map(_from_arrow, batch.columns), strict=True):
            if not isinstance(array, np.ndarray):
                others[name].append(array)
                continue
            held = arrays.setdefault(name, array[:0].copy())
            if len(held) < stop or not np.can_cast(array.dtype, held.dtype):
                shape = int(room * (1 + spare)), *array.shape[1:]
                arrays[name] = Room(shape, np.result_type(held, array))
                arrays[name][:count] = held[:count]
            arrays[name][count:stop] = array
        count = stop
    names = batch.schema.names
    return {
        n: pa.concat_arrays(others[n]) if n in others else front(arrays[n], count) for n in names
    }


def to_arrow(array: Any) -> pa.Array:
    if isinstance(array, np.ndarray) and array.ndim == 2:
        kind = pa.list_(pa.from_numpy_dtype(array.dtype), array.shape[1])
        return pa.Array.from_buffers(kind, len(array), [None], children=[pa.array(array.ravel())])
    return array if isinstance(array, pa.Array) else pa.array(array)


def _from_arrow(array: pa.Array) -> Any:
    if pa.types.is_fixed_size_list(array.type):
        values = array.values.to_numpy(zero_copy_only=False)
        return values.reshape(len(array), array.type.list_size)
    return array.to_numpy(zero_copy_only=False) if pa.types.is_primitive(array.type) else array


def _concatenate(arrays: list[Any]) -> Any:
    if len(arrays) == 1:
        return arrays[0]
    return np.concatenate(arrays) if isinstance(arrays[0], np.ndarray) else pa.concat_arrays(arrays)
