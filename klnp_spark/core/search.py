"""Neighbour search in one block: among its own nodes, and for guests from other blocks.

Both searches send a row to *visit* cells, and each distance serves the rows at both its ends.
Approximate search visits the few nearest cells. Exact search visits every cell that a bound
cannot rule out.
"""

from collections.abc import Iterator
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from klnp_spark.core.arrays import groups, spans, stacked
from klnp_spark.core.cells import Cells
from klnp_spark.core.kernels import DotKernel, KernelLists
from klnp_spark.core.space import Space, squared_distances
from klnp_spark.core.topk import Found, Lists

_FIRST_CELLS = 5  # exact search visits this many nearby cells first, to tighten its bounds
_WORTH_BOUNDING = 8  # visitors from each cell; for fewer, the bound costs more than the visits


class Nodes(NamedTuple):
    """Nodes of one view. A block's own nodes are sorted by cell."""

    key: np.ndarray  # (n,) int64, in the order of the ids
    cell: np.ndarray  # (n,)
    point: np.ndarray  # (n, d) raw vectors
    radius: np.ndarray  # (n,) no neighbour is farther than this squared distance


def together(own: Nodes, guests: Nodes | None) -> Nodes:
    return own if guests is None else Nodes(*map(stacked, own, guests, strict=True))


def make_lists(
    points: np.ndarray,
    keys: np.ndarray,
    radius: np.ndarray,
    space: Space,
    kernel: DotKernel | None,
    k: int,
) -> Lists | KernelLists:
    if kernel:
        return KernelLists(points, keys, radius, kernel, k)
    return Lists(points, keys, radius, space.scale, k)


class Search:
    """One pass over a block's `own` nodes. Guests take the rows that follow the block's own."""

    def __init__(
        self,
        cells: Cells,
        k: int,
        own: Nodes,
        guests: Nodes | None = None,
        kernel: DotKernel | None = None,
    ) -> None:
        nodes = together(own, guests)
        self._cells, self._cell, self._hosts = cells, nodes.cell, len(own.key)
        self._lists = make_lists(nodes.point, nodes.key, nodes.radius, cells.space, kernel, k)
        self._guests = np.arange(self._hosts, len(nodes.key), dtype=np.int32)
        self._held, starts = np.unique(own.cell, return_index=True)
        edges = [*starts.tolist(), self._hosts]
        self._rows = {int(cell): slice(*edges[at : at + 2]) for at, cell in enumerate(self._held)}

    @property
    def radius(self) -> np.ndarray:
        return self._lists.bound

    def found(self) -> Found:
        return self._lists.found()

    def within(self, probes: np.ndarray | None) -> None:
        """Search the block itself: exactly, or by the (n, p) cells that each row probes."""
        own = np.arange(self._hosts, dtype=np.int32)
        for cell, rows in self._rows.items():
            self._visit(cell, own[rows], mutual=False)
        if probes is not None:
            self._probe(own, probes)
            return
        # Each pair of cells meets once: the rows of the lower one visit the higher one.
        lower = self._held[:, None] < self._held
        first = np.array([np.isin(self._held, self._first(cell)) for cell in self._held])
        first |= first.T
        for at, cell in enumerate(self._held):
            parts = [own[self._rows[other]] for other in self._held[first[at] & lower[:, at]]]
            self._visit(cell, np.concatenate([own[:0], *parts]), mutual=True)
        self._sweep(own, lower & ~first, mutual=True)

    def receive(self, probes: np.ndarray | None, mutual: bool = True) -> None:
        """Search for the guests: exactly, or by the cells that each probes."""
        if probes is None:
            self._sweep(self._guests, None, mutual)
        else:
            self._probe(self._guests, probes)

    def _first(self, cell: int) -> np.ndarray:
        return self._cells.nearby[cell, 1 : 1 + _FIRST_CELLS]

    def _visit(self, cell: int, visitors: np.ndarray, mutual: bool) -> None:
        if len(visitors):
            self._lists.compare(self._rows[cell], self._cells.raw_centre(cell), visitors, mutual)

    def _probe(self, visitors: np.ndarray, probes: np.ndarray) -> None:
        here = np.zeros(len(self._cells), bool)
        here[self._held] = True
        visitor, rank = np.nonzero(here[probes])
        for cell, visits in groups(probes[visitor, rank]):
            self._visit(cell, visitors[visitor[visits]], mutual=True)

    def _sweep(self, visitors: np.ndarray, pairs: np.ndarray | None, mutual: bool) -> None:
        """Make every visit that could change a list, among the allowed `pairs` of held cells."""
        for batch in self._batches(visitors):
            homes, home = np.unique(self._cell[batch], return_inverse=True)
            hopeful: Iterator[Any] = repeat(slice(None), len(self._held))
            if pairs is not None or len(batch) >= _WORTH_BOUNDING * len(homes):
                hopeful = self._hopeful(batch, homes, home, pairs, mutual)
            for cell, wanted in zip(self._held, hopeful, strict=True):
                self._visit(cell, batch[wanted], mutual)

    def _batches(self, visitors: np.ndarray) -> Iterator[np.ndarray]:
        size = int(np.clip(2**22 // max(len(self._held), 1), 256, 2**14))
        for rows in spans(len(visitors) if self._hosts else 0, size):
            yield visitors[rows]

    def _hopeful(
        self,
        batch: np.ndarray,
        homes: np.ndarray,
        home: np.ndarray,
        pairs: np.ndarray | None,
        mutual: bool,
    ) -> Iterator[np.ndarray]:
        """For each held cell, which visitors may be a neighbour of a row in it, or have one there.

        Project both onto the line from that cell's centre to the centre of the visitor's home.
        Points are at least as far apart as their projections.
        """
        space, points = self._cells.space, self._lists.points
        held = self._cells.centres[self._held].astype(np.float64)
        centres = self._cells.centres[homes].astype(np.float64)
        apart = np.sqrt(np.maximum(squared_distances(held, centres), 0)) * (1 + 1e-6) + 1e-7
        allowed = np.ones(apart.shape, bool)
        if pairs is not None:
            allowed = pairs[np.searchsorted(self._held, homes)].T
        if isinstance(self._lists, KernelLists):  # the bound holds for Euclidean distance alone
            yield from (cell[home] for cell in allowed)
            return
        toward_held, toward_home = np.empty((len(held), len(batch))), np.empty(len(batch))
        for rows in spans(len(batch), 1024):
            placed = space.embed(points[batch[rows]])
            toward_held[:, rows] = held @ placed.T
            toward_home[rows] = np.einsum("ij,ij->i", placed, centres[home[rows]])
        for at, rows in enumerate(self._rows.values()):
            if not allowed[at].any():
                yield np.zeros(len(batch), bool)
                continue
            placed = space.embed(points[rows])
            along = placed @ (centres - held[at]).T
            visitor = toward_home - toward_held[at]
            reach = np.sqrt(self.radius[batch]) * apart[at, home]
            hopeful = visitor - reach <= along.max(axis=0)[home]
            if mutual:
                along += np.sqrt(self.radius[rows])[:, None] * apart[at]
                hopeful |= visitor <= along.max(axis=0)[home]
            yield hopeful & allowed[at, home]
