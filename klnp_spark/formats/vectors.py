"""Vector columns: Spark ML's struct of dense and sparse rows, and matrices as lists."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from klnp_spark.errors import InputError

SPARK_VECTOR = pa.struct(
    {
        "type": pa.int8(),  # 0 for sparse, 1 for dense
        "size": pa.int32(),
        "indices": pa.list_(pa.int32()),
        "values": pa.list_(pa.float64()),
    }
)


def is_spark_vector(kind: pa.DataType) -> bool:
    return pa.types.is_struct(kind) and kind.names == SPARK_VECTOR.names


def as_lists(matrix: np.ndarray) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(matrix.reshape(-1), matrix.shape[1])


def padded(vectors: pa.ChunkedArray, width: int) -> pa.Array:
    """Lists of one length, with zeros added up to `width`."""
    matrix = pc.list_flatten(vectors).to_numpy().reshape(len(vectors), -1)
    return as_lists(np.pad(matrix, [(0, 0), (0, width - matrix.shape[1])]))


def vector_lengths(vectors: pa.Array) -> np.ndarray:
    kind, size, _, values = vectors.flatten()
    lengths = pc.if_else(pc.equal(kind, 0), size, pc.list_value_length(values))
    return lengths.fill_null(0).to_numpy()


def densify(vectors: pa.Array, width: int, refuse: Callable[[int, str], InputError]) -> np.ndarray:
    """Spark vectors, none null and all of this width, as a matrix. A null value becomes NaN."""
    kind, _, indices, values = vectors.flatten()
    sparse = pc.equal(kind, 0).to_numpy(zero_copy_only=False)
    if not sparse.any():
        return values.flatten().to_numpy(zero_copy_only=False).reshape(-1, width)
    matrix = np.zeros((len(vectors), width))
    dense = values.filter(~sparse).flatten().to_numpy(zero_copy_only=False)
    matrix[~sparse] = dense.reshape(-1, width)
    rows, indices, values = np.flatnonzero(sparse), indices.filter(sparse), values.filter(sparse)
    counts = [pc.list_value_length(lists).fill_null(0).to_numpy() for lists in (indices, values)]
    if (uneven := counts[0] != counts[1]).any():
        raise refuse(rows[uneven.argmax()], "unequal numbers of sparse indices and values")
    rows, columns = np.repeat(rows, counts[0]), indices.flatten().fill_null(-1).to_numpy()
    if (outside := (columns < 0) | (columns >= width)).any():
        at = outside.argmax()
        raise refuse(rows[at], f"the index {columns[at]} in a sparse vector of size {width}")
    matrix[rows, columns] = values.flatten().to_numpy(zero_copy_only=False)
    return matrix
