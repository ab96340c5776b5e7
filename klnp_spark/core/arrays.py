"""Small array idioms that several modules share."""

from collections.abc import Iterator

import numpy as np


def spans(total: int, size: int) -> Iterator[slice]:
    """Consecutive slices of at most `size` that cover range(total)."""
    for start in range(0, total, max(size, 1)):
        yield slice(start, min(start + max(size, 1), total))


def groups(labels: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each distinct non-negative label, in order, with the ascending positions that hold it."""
    if len(labels):
        # NumPy sorts 16-bit integers by radix, several times faster than wider ones.
        order = np.argsort(labels.astype(np.min_scalar_type(labels.max())), kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(labels[order])) + 1):
            yield int(labels[rows[0]]), rows


class Room(np.ndarray):
    """Memory whose first `used` rows are taken. The rest costs nothing until it is written."""

    used = 0


def front(room: np.ndarray, used: int) -> np.ndarray:
    """The first rows, as a plain array."""
    if isinstance(room, Room):
        room.used = used
    return np.ndarray((used, *room.shape[1:]), room.dtype, room)


def stacked(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """One above the other. If `first` fills the front of a Room, only `second` is copied.

    The result then lasts until the next call with the same `first`.
    """
    room, total = first.base, len(first) + len(second)
    if not (
        isinstance(room, Room)
        and first.flags.c_contiguous
        and first.shape == (room.used, *room.shape[1:])
        and first.dtype == second.dtype == room.dtype
        and total <= len(room)
    ):
        return np.concatenate([first, second])
    both = np.asarray(room)[:total]
    both[len(first) :] = second
    return both


def locate(ascending: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The positions in `wanted` of the values that `ascending` holds, and their positions there."""
    at = np.searchsorted(ascending, wanted)
    inside = np.flatnonzero(at < len(ascending))
    found = inside[ascending[at[inside]] == wanted[inside]]
    return found, at[found]


def uniform(numbers: np.ndarray) -> np.ndarray:
    """A fixed pseudo-random value in [0, 1) for each integer, the same in any process."""
    mixed = numbers.astype(np.uint64) + np.uint64(1)
    for _ in range(3):
        mixed *= np.uint64(0x9E3779B97F4A7C15)
        mixed ^= mixed >> np.uint64(31)
    return (mixed >> np.uint64(11)) / 2.0**53


def pack_bits(flags: np.ndarray) -> np.ndarray:
    """One uint64 for each row of at most 64 booleans."""
    packed = np.zeros((len(flags), 8), np.uint8)
    packed[:, : -(-flags.shape[1] // 8)] = np.packbits(flags, axis=1, bitorder="little")
    return packed.view("<u8").ravel()


def unpack_bits(bits: np.ndarray, count: int) -> np.ndarray:
    octets = np.ascontiguousarray(bits, "<u8").view(np.uint8).reshape(-1, 8)
    return np.unpackbits(octets, axis=1, count=count, bitorder="little").view(bool)
