"""Running lists of each row's k nearest, fed by float32 matrix products yet ordered as in float64.

A list holds rough distances. Where two of them are too close to call, both are measured again in
float64 from the raw vectors, and a true tie goes to the lower key, which is the lower id.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.core import cgutils

from klnp_spark.core.arrays import spans
from klnp_spark.core.jit import bare_kernel, intrinsic
from klnp_spark.core.prefetch import prefetch

_TILE = 2**16  # distances in one product: few enough to be scanned from the L2 cache
_AHEAD = 6  # rows whose memory is asked for early
_TRUST = 32  # a rough distance is kept if its error bound is at most this many roundings of it


class Found(NamedTuple):
    """Candidate neighbours: `row` has the node `key` at squared `distance`."""

    row: np.ndarray
    key: np.ndarray
    distance: np.ndarray


class Lists:
    """The nearest k among (n, d) raw `points`, for each of them, within its squared `radius`."""

    def __init__(
        self, points: np.ndarray, keys: np.ndarray, radius: np.ndarray, scale: np.ndarray, k: int
    ) -> None:
        self.points, self.keys, self.scale = points, keys, scale
        # The error of |x|² + |y|² − 2x·y in float32, as a share of |x|² + |y|².
        self.rounding = np.float32(2.0**-24 * (12 + 2 * np.sqrt(points.shape[1])))
        self.bound = (radius * (1 + 1e-6)).astype(np.float32)
        self._size = np.zeros(len(points), np.int32)
        self._rough = np.full((len(points), k), np.inf, np.float32)
        self._index = np.empty((len(points), k), np.int32)
        self._narrow_scale = scale.astype(points.dtype)

    def compare(self, cell: slice, centre: np.ndarray, visitors: np.ndarray, mutual: bool) -> None:
        """Offer the rows of `cell` to each visitor's list and, if `mutual`, the reverse too."""
        # Centring on the cell keeps the norms, and so the rounding error, near the distances.
        centre = centre.astype(self.points.dtype)
        for part in spans(cell.stop - cell.start, 512):
            start, stop = cell.start + part.start, cell.start + part.stop
            hosts, host_norms = self._centred(np.arange(start, stop, dtype=np.int32), centre)
            scratch = np.empty_like(host_norms), np.zeros(len(hosts) // 8 + 1, np.uint64)
            for batch in spans(len(visitors), min(_TILE // len(hosts), 512)):
                guests, norms = self._centred(visitors[batch], centre)
                products = guests @ hosts.T
                if not mutual:
                    self._tighten(visitors[batch], products, norms, host_norms)
                _scan(
                    products, visitors[batch], norms, start, host_norms, mutual,
                    self.rounding, self.bound, self._size, self._rough, self._index,
                    self.points, self.scale, self.keys, *scratch,
                )  # fmt: skip

    def found(self) -> Found:
        """The lists' entries, row by row and nearest first, with float64 distances."""
        row = np.repeat(np.arange(len(self._size), dtype=np.int32), self._size)
        other = self._index[np.arange(self._index.shape[1]) < self._size[:, None]]
        return Found(row, self.keys[other], measure_pairs(self.points, self.scale, row, other))

    def _tighten(
        self, rows: np.ndarray, products: np.ndarray, norms: np.ndarray, host_norms: np.ndarray
    ) -> None:
        """Bound empty lists by a tile's nearest, which spares them entries that would not last."""
        k = self._rough.shape[1]
        if k < len(host_norms) and not self._size[rows].any():
            margin = 1 + 2 * self.rounding
            most = host_norms * margin - 2 * products
            most.partition(k, axis=1)  # one of these k + 1 may be the row itself
            self.bound[rows] = np.minimum(self.bound[rows], most[:, k] + norms * margin)

    def _centred(self, rows: np.ndarray, centre: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        out = np.empty((len(rows), len(centre)), np.float32)
        norms = np.empty(len(rows), np.float32)
        _centre(self.points, rows, centre, self._narrow_scale, out, norms)
        return out, norms


class Nearest:
    """The best k of all the candidates offered for n rows. Missing entries have key −1."""

    def __init__(self, rows: int, k: int) -> None:
        self.key = np.full((rows, k), -1, np.int64)
        self.distance = np.full((rows, k), np.inf)

    def offer(self, found: Found) -> None:
        if self.key.size:
            _merge(found.row, found.key, found.distance, self.key, self.distance)


def measure_pairs(
    points: np.ndarray, scale: np.ndarray, first: np.ndarray, second: np.ndarray
) -> np.ndarray:
    """The float64 squared distances by which all candidates are finally ordered."""
    distance = np.empty(len(first))
    _measure_all(points, scale, first, second, distance)
    return distance


@bare_kernel
def _centre(
    points: np.ndarray,
    rows: np.ndarray,
    centre: np.ndarray,
    scale: np.ndarray,
    out: np.ndarray,
    norms: np.ndarray,
) -> None:
    for at in range(len(rows)):
        prefetch(points, rows[min(at + _AHEAD, len(rows) - 1)])
        point, norm = points[rows[at]], np.float32(0)
        for column in range(len(centre)):
            value = np.float32((point[column] - centre[column]) * scale[column])
            out[at, column] = value
            norm += value * value
        norms[at] = norm


@bare_kernel
def _measure(points: np.ndarray, scale: np.ndarray, first: int, second: int) -> float:
    total = 0.0
    for column in range(len(scale)):
        gap = (np.float64(points[first, column]) - points[second, column]) * scale[column]
        total += gap * gap
    # Dropping the last bits makes equal distances equal in whatever order their terms were added.
    return np.int64((np.float64(total).view(np.int64) + 2048) & ~4095).view(np.float64)


@bare_kernel
def _measure_all(
    points: np.ndarray, scale: np.ndarray, first: np.ndarray, second: np.ndarray, out: np.ndarray
) -> None:
    for pair in range(len(out)):
        out[pair] = _measure(points, scale, np.int64(first[pair]), np.int64(second[pair]))


@intrinsic
def _first_flag(_: Any, word: Any) -> Any:
    """The position of the lowest byte of a uint64 that is not zero."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.lshr(builder.cttz(values[0], cgutils.false_bit), values[0].type(3))

    return types.int64(word), generate


@intrinsic
def _insert(_: Any, array: Any, place: Any, last: Any, value: Any) -> Any:
    """Move array[place:last] up by one and put `value` in the gap. numba's own slices allocate."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        gap = builder.gep(context.make_array(array)(context, builder, values[0]).data, [values[1]])
        count, size = builder.sub(values[2], values[1]), array.dtype.bitwidth // 8
        cgutils.raw_memmove(builder, builder.gep(gap, [count.type(1)]), gap, count, size)
        builder.store(values[3], gap)

    return types.none(array, types.intp, types.intp, array.dtype), generate


@bare_kernel
def _scan(
    products: np.ndarray,
    visitors: np.ndarray,
    norms: np.ndarray,
    start: int,
    host_norms: np.ndarray,
    mutual: bool,
    rounding: np.float32,
    bound: np.ndarray,
    size: np.ndarray,
    rough: np.ndarray,
    index: np.ndarray,
    points: np.ndarray,
    scale: np.ndarray,
    keys: np.ndarray,
    host_bound: np.ndarray,
    words: np.ndarray,
) -> None:
    """Turn a (visitors, hosts) tile of dot products into list entries. The last two are scratch."""
    hosts, k = len(host_norms), rough.shape[1]
    shrink, doubt = np.float32(1) - rounding, np.float32(2.5 * _TRUST) * rounding
    for at in range(hosts):
        host_bound[at] = bound[start + at] if mutual else -1
    # Flag the few hopeful pairs in one vector pass, then read the flags eight at a time.
    flags = words.view(np.uint8)
    for slot in range(len(visitors)):
        soon = visitors[min(slot + _AHEAD, len(visitors) - 1)]
        prefetch(bound, soon)
        prefetch(size, soon)
        prefetch(keys, soon)
        prefetch(rough, soon)
        prefetch(index, soon)
        visitor, norm = np.int64(visitors[slot]), norms[slot]
        limit = bound[visitor]
        for at in range(hosts):
            least = (norm + host_norms[at]) * shrink - np.float32(2) * products[slot, at]
            flags[at] = (least <= limit) | (least <= host_bound[at])
        for word in range(len(words)):
            pending = words[word]
            while pending:
                at = 8 * word + _first_flag(pending)
                pending &= pending - np.uint64(1)
                host = start + at
                if keys[host] == keys[visitor]:
                    continue
                both = norm + host_norms[at]
                distance = both - np.float32(2) * products[slot, at]
                if distance * _TRUST < both:
                    distance = np.float32(_measure(points, scale, visitor, host))
                low, high = distance - distance * doubt, distance + distance * doubt
                for side in range(1 + mutual):
                    row, other = (host, visitor) if side else (visitor, host)
                    if low > bound[row]:
                        continue
                    # Pass the entries that are surely farther, then settle the close calls.
                    distances, others, held, nearer = rough[row], index[row], size[row], np.int32(0)
                    for entry in range(len(distances)):
                        nearer = np.int32(nearer + (distances[entry] <= high))
                    place = np.int64(nearer)
                    while place > 0 and rough[row, place - 1] >= low:
                        rival = np.int64(index[row, place - 1])
                        if rival == other:
                            place = k
                            break
                        ours = _measure(points, scale, row, other)
                        theirs = _measure(points, scale, row, rival)
                        if theirs < ours or (theirs == ours and keys[rival] < keys[other]):
                            break
                        place -= 1
                    if place == k:
                        continue
                    _insert(distances, place, min(held, k - 1), distance)
                    _insert(others, place, min(held, k - 1), other)
                    size[row] = min(held + 1, k)
                    if held + 1 >= k:
                        bound[row] = min(bound[row], rough[row, k - 1] * (np.float32(1) + doubt))
                        if side:
                            host_bound[at] = bound[row]


@bare_kernel
def _merge(
    rows: np.ndarray,
    keys: np.ndarray,
    distances: np.ndarray,
    best_key: np.ndarray,
    best_distance: np.ndarray,
) -> None:
    k = best_key.shape[1]
    for entry in range(len(rows)):
        row, key, distance = rows[entry], keys[entry], distances[entry]
        if distance > best_distance[row, k - 1]:
            continue
        place = again = 0
        for at in range(k):
            held = best_distance[row, at]
            place += (held < distance) | ((held == distance) & (best_key[row, at] < key))
            again += best_key[row, at] == key
        if place == k or again:
            continue
        _insert(best_key[row], place, k - 1, key)
        _insert(best_distance[row], place, k - 1, distance)
