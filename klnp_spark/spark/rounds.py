"""Propagation when W is in many blocks: rounds of distributed products on the blocks' edges.

A block's *boundary* is its rows that other blocks read, and its *halo* is the rows that it reads
from them. Solving each block for given halo values g gives new boundary values T(g), and the answer
is the g with g = T(g). BiCGSTAB finds it with one Spark job for each product. W stays pinned on the
executors; only boundary and halo values move, and the driver sees only sums.

Extra columns solve t = 1 + T(t), the expected number of edge crossings before a walk meets a
label. That turns a residual into a bound on the error, which a last, exact round confirms.
"""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from klnp_spark.core.arrays import uniform
from klnp_spark.core.keys import cell_of, rows_of, shot_of
from klnp_spark.core.krylov import Step, Vectors
from klnp_spark.spark.labelling import Known
from klnp_spark.spark.system import Share, System, assemble
from klnp_spark.spark.task import Inbox, Note, Output, scatter
from klnp_spark.store.messages import Message


class Order(NamedTuple):
    """What the driver asks of one system's blocks in a round."""

    step: Step | None  # the update that the last round's product calls for
    accuracy: np.ndarray  # for the local solves, by column


def prepare(inbox: Inbox, shares: list[Share], known: Known) -> Output:
    """Assemble a block, and tell other blocks which of their rows it reads."""
    share = shares[inbox.block]
    parts = assemble(inbox.block, share, inbox.gather(), known).parts
    for kind, rows in parts.items():
        yield Message(inbox.block, kind, rows)
    halo = parts["halo"]["key"]
    wanted = {"key": halo, "reader": np.full(len(halo), inbox.block)}
    yield from scatter("wanted", share.owner[cell_of(halo)], wanted)


class _Block:
    """A block's view of a round. Vectors hold its boundary rows, followed by its halo."""

    def __init__(self, inbox: Inbox, shares: list[Share]) -> None:
        self.number, self.held = inbox.block, inbox.gather()
        self.group = shares[self.number].group
        self.name = shares[self.number].view, self.group.number
        self.system = System(self.group, self.held)
        self.concepts = len(self.group.columns)
        self._wanted = self.held.get("wanted") or dict.fromkeys(("key", "reader"), np.empty(0, int))
        read = rows_of(self.held["rows"]["key"], self._wanted["key"])
        self.boundary, self._sent = np.unique(read, return_inverse=True)

    def send(self, values: np.ndarray) -> Output:
        """Keep values for the boundary, and pass them to the blocks that read them."""
        yield Message(self.number, "kept", {"value": values})
        yield from scatter("sent", self._wanted["reader"], {"value": values[self._sent]})

    def received(self) -> np.ndarray:
        """What `send` gave last round, for the boundary and the halo."""
        kinds = [kind for kind in ("kept", "sent") if kind in self.held]
        return np.concatenate([self.held[kind]["value"] for kind in kinds])

    def halo(self, values: np.ndarray) -> np.ndarray:
        return values[len(self.boundary) :]

    @property
    def reached(self) -> np.ndarray:
        return self.held["reached"]["bits"]

    @cached_property
    def free(self) -> np.ndarray:
        free = self.system.free(self.reached)
        return np.hstack([free, free[:, self.group.first_of_mask]])

    def note(self, value: Any) -> Note:
        return Note("round", (self.name, value))

    def advanced(self, step: Step | None) -> Vectors:
        """The Krylov vectors, brought up to date with last round's residual or product."""
        if step is None:
            return Vectors.start(self.received())
        vectors = Vectors(**self.held["vectors"])
        vectors.advance(step, self.received())
        return vectors


def reach(inbox: Inbox, shares: list[Share]) -> Output:
    """Spread, across one more edge, the knowledge of which rows have a path to a label."""
    block = _Block(inbox, shares)
    system, before = (
        block.system,
        np.zeros(len(block.boundary) + block.system.solver.halo, np.uint64),
    )
    if "kept" in block.held:
        before = block.received()
    bits = system.solver.reach(system.anchors, block.halo(before))
    yield Message(block.number, "reached", {"bits": bits})
    yield from block.send(bits[block.boundary])
    yield block.note(bool((bits[block.boundary] != before[: len(block.boundary)]).any()))


def multiply(inbox: Inbox, shares: list[Share], orders: dict[Any, Order]) -> Output:
    """One product with I − T."""
    block = _Block(inbox, shares)
    order = orders[block.name]
    vectors = block.advanced(order.step)
    operand = vectors.operand(order.step)
    inside = block.system.solver.solve(block.free, None, block.halo(operand), order.accuracy)
    product = (operand[: len(block.boundary)] - inside[block.boundary]).astype(np.float32)
    shadow = uniform(shot_of(block.held["rows"]["key"][block.boundary])).astype(np.float32)
    sums = vectors.sums(np.repeat(shadow, product.shape[1]), product)
    yield block.note((sums, vectors.x[:, block.concepts :].max(axis=0, initial=0)))
    yield Message(block.number, "vectors", vars(vectors))
    yield from block.send(product)


def evaluate(
    inbox: Inbox, shares: list[Share], orders: dict[Any, Order], scores: dict[str, Any] | None
) -> Output:
    """Solve the block for the values so far, to a proven accuracy, and find their true residual."""
    block = _Block(inbox, shares)
    order, system, concepts = orders[block.name], block.system, block.concepts
    base = np.zeros((len(block.boundary) + system.solver.halo, len(order.accuracy)))
    if order.step is not None:
        base = block.held["base"]["value"] + block.advanced(order.step).x
    halo, accuracy = block.halo(base), order.accuracy
    values, walk = system.solve(block.reached, halo[:, :concepts], accuracy[:concepts])
    free, local = block.free[:, concepts:], accuracy[concepts:] / walk[block.group.first_of_mask]
    crossings = system.solver.solve(free, None, halo[:, concepts:], local) + free
    residual = np.hstack([values[block.boundary], crossings[block.boundary]])
    residual -= base[: len(block.boundary)]
    longest = base[:, concepts:].max(axis=0, initial=0)
    yield block.note((np.abs(residual).max(axis=0, initial=0), longest))
    yield Message(block.number, "base", {"value": base})
    yield from block.send(residual.astype(np.float32))
    if scores:
        yield from system.send_scores(values, block.reached, **scores)
