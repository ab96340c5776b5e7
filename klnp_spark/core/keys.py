"""Keys, which name the nodes of a graph.

A *node* is a shot together with its copies. Its key holds the number of its first shot in the high
bits and its cell in the low ones. So keys sort as ids do, and a key says which block to ask:

    key = 1041 << 20 | 7   is shot 1041, in cell 7, in block view.block[7]
"""

import numpy as np
import pandas as pd

from klnp_spark.core.arrays import spans

CELL_BITS = 20


def make_keys(shot: np.ndarray, cell: np.ndarray) -> np.ndarray:
    return shot.astype(np.int64) << CELL_BITS | cell


def shot_of(key: np.ndarray) -> np.ndarray:
    return key >> CELL_BITS


def cell_of(key: np.ndarray) -> np.ndarray:
    return key.astype(np.int32) & np.int32(2**CELL_BITS - 1)


def rows_of(held: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """The position in `held` of each of `keys`, or −1. Hashing beats a binary search here."""
    index, rows = pd.Index(held), np.empty(keys.shape, np.int32)
    for part in spans(keys.size, 2**20):
        rows.reshape(-1)[part] = index.get_indexer(keys.reshape(-1)[part])
    return rows


def members(key: np.ndarray, copies: dict[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Every shot of these nodes, and the row of its node. `copies` has a `shot` and its `key`."""
    shot = np.concatenate([shot_of(key), copies["shot"]])
    return shot, np.concatenate([np.arange(len(key)), rows_of(key, copies["key"])])
