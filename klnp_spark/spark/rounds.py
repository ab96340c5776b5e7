"""Propagation when W is in many blocks: rounds of distributed products on the blocks' edges.

A block's *boundary* is its rows that other blocks read, and its *halo* is the rows that it reads
from them. Solving each block for given halo values g gives new boundary values T(g), and the answer
is the g with g = T(g). Orthomin finds it with one Spark job for each product. W stays pinned on the
executors, and only boundary and halo values move.

What is slow to cross blocks is smooth, so the driver also solves the problem with one value for
each *region* of cells, and adds that to every direction. It sees only sums, by region.

Extra columns solve t = 1 + T(t), the expected number of crossings before a walk meets a label. That
turns a residual into a bound on the error, which a last, exact round confirms.
"""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from klnp_spark.core.arrays import unpack_bits
from klnp_spark.core.keys import cell_of, rows_of
from klnp_spark.core.orthomin import Iterate, Step
from klnp_spark.spark.labelling import Known
from klnp_spark.spark.system import Share, System, assemble
from klnp_spark.spark.task import Inbox, Note, Output, scatter
from klnp_spark.store.messages import Message


class Order(NamedTuple):
    """What the driver asks of one system's blocks in a round."""

    accuracy: np.ndarray  # for the local solves, by column
    step: Step | None = None  # the update that the last round's product calls for
    last_shift: np.ndarray | None = None  # (regions, columns) what that round added to the residual
    shift: np.ndarray | None = None  # what this one adds


class Report(NamedTuple):
    """What a block tells the driver. All are by column."""

    residual: np.ndarray  # the largest on its boundary
    crossings: np.ndarray  # the longest walk so far, by mask
    pull: np.ndarray  # (regions, columns) what the values just sent add to each region's rows
    sums: Any  # for Orthomin's next step, after a product


def prepare(inbox: Inbox, shares: list[Share], known: Known) -> Output:
    """Assemble a block, and tell other blocks which of their rows it reads, and how much."""
    share = shares[inbox.block]
    system = assemble(inbox.block, share, inbox.gather(), known)
    for kind, rows in system.parts.items():
        yield Message(inbox.block, kind, rows)
    halo = system.parts["halo"]["key"]
    owner = share.owner[cell_of(halo)]
    yield from scatter("wanted", owner, {"key": halo, "reader": np.full(len(halo), inbox.block)})
    by_region = _summing(share, system.parts["rows"]["key"], np.ones(len(system)))
    pull = (by_region @ system.matrix[:, len(system) :]).tocoo()
    rows = {"key": halo[pull.col], "region": pull.row, "weight": pull.data.astype(np.float32)}
    yield from scatter("pull", owner[pull.col], rows)


def _summing(share: Share, key: np.ndarray, counted: np.ndarray) -> sparse.csr_array:
    """(regions, nodes) adds up the nodes that are `counted`, by region."""
    places = share.region_of(key), np.arange(len(key))
    return sparse.csr_array((counted.astype(np.float64), places), (share.regions, len(key)))


class _Block:
    """A block's view of a round. Values on its *edge* are for its boundary and then its halo."""

    def __init__(self, inbox: Inbox, shares: list[Share]) -> None:
        self.number, self.held, self.share = inbox.block, inbox.gather(), shares[inbox.block]
        self.group, self.key = self.share.group, self.held["rows"]["key"]
        self.name = self.share.name
        self.system = System(self.share, self.held)
        self.concepts = len(self.group.columns)
        nobody = dict.fromkeys(("key", "reader", "region", "weight"), np.empty(0, int))
        self._wanted, self._pull = (self.held.get(kind, nobody) for kind in ("wanted", "pull"))
        read = rows_of(self.key, self._wanted["key"])
        self.boundary, self._sent = np.unique(read, return_inverse=True)
        self.edge_key = np.concatenate([self.key[self.boundary], self.held["halo"]["key"]])

    def send(self, values: np.ndarray, topic: str = "") -> Output:
        """Keep values for the boundary, and pass them to the blocks that read them."""
        yield Message(self.number, f"kept{topic}", {"value": values})
        yield from scatter(f"sent{topic}", self._wanted["reader"], {"value": values[self._sent]})

    def received(self, topic: str = "") -> np.ndarray:
        """What `send` gave last round, for the whole edge."""
        kinds = f"kept{topic}", f"sent{topic}"
        return np.concatenate([self.held[kind]["value"] for kind in kinds if kind in self.held])

    def halo(self, values: np.ndarray) -> np.ndarray:
        return values[len(self.boundary) :]

    def by_column(self, bits: np.ndarray) -> np.ndarray:
        flags = unpack_bits(bits, self.concepts)
        return np.hstack([flags, flags[:, self.group.first_of_mask]])

    @cached_property
    def free(self) -> np.ndarray:
        return self.by_column(self.system.free_bits(self.held["reached"]["bits"]))

    def direction(self, residual: np.ndarray, shift: Any) -> np.ndarray:
        region = self.share.region_of(self.edge_key)
        return residual + shift[region] * self.by_column(self.held["free"]["bits"])

    def iterate(self, order: Order) -> Iterate:
        """The iteration, brought up to date with last round's residual or product."""
        if order.step is None:
            return Iterate.start(self.received())
        held = Iterate.from_rows(self.held.pop("iterate"))
        return held.advance(order.step, self.direction(held.r, order.last_shift), self.received())

    def report(self, residual: np.ndarray, values: np.ndarray, sent: np.ndarray, sums: Any) -> Note:
        places = self._pull["region"], rows_of(self.key[self.boundary], self._pull["key"])
        pull = sparse.csr_array((self._pull["weight"], places), (self.share.regions, len(sent)))
        largest = np.abs(residual[: len(sent)]).max(axis=0, initial=0)
        crossings = values[:, self.concepts :].max(axis=0, initial=0)
        return Note("round", (self.name, Report(largest, crossings, pull @ sent, sums)))

    def coarsen(self) -> Note:
        """For each mask, this block's part of I − W among free rows, summed by region."""
        matrix, keys = self.system.matrix, np.concatenate([self.key, self.held["halo"]["key"]])
        halo = self.by_column(self.halo(self.held["free"]["bits"]))
        parts, free = [], np.vstack([self.free, halo])[:, self.concepts :]
        for moves in free.T:
            summing = _summing(self.share, keys, moves)
            own = summing[:, : len(self.key)]
            parts.append(
                (sparse.diags_array(own.sum(axis=1)) - own @ matrix @ summing.T, own.sum(1))
            )
        pulling = _summing(self.share, self.key, np.diff(matrix.indptr) > 0).sum(axis=1)
        return Note("coarse", (self.name, (parts, pulling)))


def reach(inbox: Inbox, shares: list[Share]) -> Output:
    """Spread, across one more edge, the knowledge of which rows have a path to a label."""
    block = _Block(inbox, shares)
    system, before = block.system, np.zeros((len(block.edge_key), 2), np.uint64)
    if "kept" in block.held:
        before = block.received()
    reached = system.solver.reach(system.anchors, block.halo(before)[:, 0])
    after = np.column_stack([reached, system.free_bits(reached)])[block.boundary]
    yield Message(block.number, "reached", {"bits": reached})
    yield Message(block.number, "free", {"bits": before[:, 1]})  # final once nothing changes
    yield from block.send(after)
    if block.share.walk.slow:
        none = {"value": np.zeros((len(block.key), block.concepts), np.float16)}
        start = block.held.get("start", none)["value"][block.boundary]
        yield from block.send(start * unpack_bits(after[:, 0], block.concepts), " start")
    yield Note("round", (block.name, bool((after != before[: len(after)]).any())))


def multiply(inbox: Inbox, shares: list[Share], orders: dict[Any, Order]) -> Output:
    """One product with I − T."""
    block = _Block(inbox, shares)
    order = orders[block.name]
    iterate = block.iterate(order)
    direction = block.direction(iterate.r, order.shift)
    inside = block.system.solver.solve(block.free, None, block.halo(direction), order.accuracy)
    product = direction[: len(block.boundary)] - inside[block.boundary]
    yield block.report(iterate.r, iterate.x, product, iterate.sums(product))
    yield Message(block.number, "iterate", iterate.as_rows())
    yield from block.send(product)


def evaluate(
    inbox: Inbox, shares: list[Share], orders: dict[Any, Order], scores: dict[str, Any] | None
) -> Output:
    """Solve the block for the values so far, to a proven accuracy, and find their true residual."""
    block = _Block(inbox, shares)
    order, system, concepts = orders[block.name], block.system, block.concepts
    base = np.zeros((len(block.edge_key), len(order.accuracy)))
    if order.step is None:
        yield block.coarsen()
        if block.share.walk.slow:
            base[:, :concepts] = block.received(" start")
    else:
        # Adding the residual is one step of g ← T(g), which cannot fail to help.
        iterate = block.iterate(order)
        base = block.held["base"]["value"] + iterate.x + iterate.r
    halo, accuracy, reached = block.halo(base), order.accuracy, block.held["reached"]["bits"]
    values, walk = system.solve(reached, halo[:, :concepts], accuracy[:concepts])
    free, local = block.free[:, concepts:], accuracy[concepts:] / walk[block.group.first_of_mask]
    crossings = system.solver.solve(free, None, halo[:, concepts:], local) + free
    residual = np.hstack([values[block.boundary], crossings[block.boundary]])
    residual = (residual - base[: len(residual)]).astype(np.float32)
    yield block.report(residual, base, residual, None)
    yield Message(block.number, "base", {"value": base})
    yield from block.send(residual)
    if scores:
        yield from system.send_scores(values, reached, **scores)
