"""Sending a block to the partition with its own number."""

from functools import cache
from itertools import count

import numpy as np


@cache
def slots_for(blocks: int) -> list[int]:
    """For each partition, an integer that Spark's hash partitioning sends there.

    Spark keeps a union's partitions together only under hash partitioning.
    """
    for size in (blocks * 16**power for power in count(1)):
        partitions, slots = np.unique(_murmur(np.arange(size)) % blocks, return_index=True)
        if len(partitions) == blocks:
            break
    return slots.tolist()


def _murmur(values: np.ndarray) -> np.ndarray:
    """Spark's `hash` of 32-bit integers: MurmurHash3 with the seed 42."""
    mixed = values.astype(np.uint32) * np.uint32(0xCC9E2D51)
    mixed = (mixed << 15 | mixed >> 17) * np.uint32(0x1B873593) ^ np.uint32(42)
    mixed = (mixed << 13 | mixed >> 19) * np.uint32(5) + np.uint32(0xE6546B64) ^ np.uint32(4)
    mixed = (mixed ^ mixed >> 16) * np.uint32(0x85EBCA6B)
    mixed = (mixed ^ mixed >> 13) * np.uint32(0xC2B2AE35)
    return (mixed ^ mixed >> 16).view(np.int32)
