"""One task's share of a propagation: some rows of one view's W, for one group of concepts.

Scores are solved for as differences from each concept's base rate. Nodes with no path to a label
then stay at exactly zero, which is the base rate: unreached, and neither positive nor negative.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from klnp_spark.core.arrays import pack_bits, spans, unpack_bits
from klnp_spark.core.keys import cell_of, members, rows_of, shot_of
from klnp_spark.core.lanes import LANES, MOST_LANES
from klnp_spark.core.solver import Solver, Source
from klnp_spark.core.traps import bypass_traps
from klnp_spark.learn.recipe import Walk
from klnp_spark.spark.labelling import Known
from klnp_spark.spark.task import Output, scatter
from klnp_spark.store.messages import Rows

_LANE_BYTES = 20  # of a block, for each row and concept that the solver works on at once
SEEDED_ALPHA = 0.95  # how much of a walk survives each step, for concepts ranked from seeds


@dataclass(frozen=True)
class Group:
    """At most 64 concepts that are solved together."""

    number: int
    columns: np.ndarray  # in the label matrix
    seeded: bool  # ranked by nearness to the positives
    base: np.ndarray  # each concept's score where nothing is known
    mask: np.ndarray  # concepts labelled on the same shots share a number here
    tolerance: float

    @cached_property
    def first_of_mask(self) -> np.ndarray:
        return np.unique(self.mask, return_index=True)[1]


@dataclass(frozen=True)
class Share:
    number: int  # of the walk
    walk: Walk
    group: Group
    owner: np.ndarray  # the task that solves each cell's rows
    block_bytes: int

    @property
    def name(self) -> tuple[int, int]:
        return self.number, self.group.number

    @property
    def alpha(self) -> float:
        return SEEDED_ALPHA if self.group.seeded else self.walk.alpha

    @property
    def regions(self) -> int:
        """How many runs of cells the coarse problem has. Each mask needs a dense matrix of them."""
        return min(len(self.owner), int(1024 / np.sqrt(len(self.group.first_of_mask))))

    def region_of(self, key: np.ndarray) -> np.ndarray:
        return cell_of(key) * np.int64(self.regions) // len(self.owner)


@dataclass(frozen=True)
class System:
    """`parts` are what `assemble` gives, and can be stored as messages."""

    share: Share
    parts: dict[str, Rows]

    @property
    def group(self) -> Group:
        return self.share.group

    @cached_property
    def solver(self) -> Solver:
        degree, edges = self.parts["rows"]["degree"], self.parts["edges"]
        indptr = np.cumulative_sum(degree, dtype=np.int32, include_initial=True)
        halo = len(self.parts["halo"]["key"])
        room = self.share.block_bytes // (_LANE_BYTES * LANES * (len(self) + halo))
        lanes = min(max(room // 2, 1) * 2 * LANES, MOST_LANES)
        return Solver(indptr, edges["column"], edges["weight"], halo, lanes)

    @property
    def matrix(self) -> sparse.csr_array:
        solver = self.solver
        shape = len(self), len(self) + solver.halo
        return sparse.csr_array((solver.data, solver.indices, solver.indptr), shape)

    def __len__(self) -> int:
        return len(self.parts["rows"]["key"])

    @property
    def anchors(self) -> np.ndarray:
        """For each row, a bit for each concept that has a label or a seed there."""
        bits = np.zeros(len(self), np.uint64)
        bits[self.parts["given"]["row"]] = self.parts["given"]["anchored"]
        return bits

    def free_bits(self, reached: np.ndarray) -> np.ndarray:
        """The concepts to solve each row for: not clamped, and reached or given a prior."""
        bits = np.full(len(reached), ~np.uint64(0)) if "prior" in self.parts else reached.copy()
        bits[self.parts["given"]["row"]] &= ~self.parts["given"]["clamped"]
        return bits

    def solve(
        self, reached: np.ndarray, halo: np.ndarray, error: np.ndarray | float
    ) -> tuple[np.ndarray, np.ndarray]:
        """(n, concepts) values within `error` for these `halo` values, and the longest walks."""
        group = self.group
        free = unpack_bits(self.free_bits(reached), len(group.columns))
        rows, terms = self.parts["given"]["row"], self.parts["given"]["source"]
        source: Source = rows, terms
        if "prior" in self.parts:
            dense = self.parts["prior"]["value"] * np.float32(1 - self.share.alpha)
            dense[rows] = np.where(free[rows], dense[rows], terms)
            source = slice(None), dense
        if self.share.walk.clamped and self.share.alpha < 1:
            walk = np.full(len(group.mask), 1 / (1 - self.share.alpha))
        else:
            walk = self.solver.longest_walk(free[:, group.first_of_mask])[group.mask]
        guess = self.parts.get("start", self.parts.get("prior", {})).get("value")
        return self.solver.solve(free, source, halo, error / walk, guess), walk

    def send_scores(
        self, values: np.ndarray, reached: np.ndarray, first: np.ndarray, groups: int
    ) -> Output:
        """Give every shot its node's score, addressed to its block of shots and this group."""
        shot, row = members(self.parts["rows"]["key"], self.parts["copies"])
        for part in spans(len(shot), 2**18):  # a node can have millions of copies
            block = np.searchsorted(first, shot[part], side="right") - 1
            score = values[row[part]].astype(np.float32)
            rows = {"row": shot[part] - first[block], "score": score, "reached": reached[row[part]]}
            yield from scatter(
                "scores", block * groups + self.group.number, rows, self.share.number
            )


def assemble(task: int, share: Share, stored: dict[str, Rows], known: Known) -> System:
    """Number the columns of these rows of W: own nodes first, then the halo by its owner."""
    key, group = stored["weights"]["key"], share.group
    matrix, halo = _local_matrix(task, share, stored.pop("weights"))
    pa.default_memory_pool().release_unused()
    given = _given(key, stored["copies"], share, known)
    moving = np.ones(len(key), bool)
    moving[given["row"][unpack_bits(given["clamped"], len(group.columns)).all(axis=1)]] = False
    matrix.data *= np.repeat(moving, np.diff(matrix.indptr))
    matrix.eliminate_zeros()
    if share.alpha == 1:
        moving[given["row"][given["clamped"] > 0]] = False
        matrix = bypass_traps(matrix, moving)
    parts = {
        "rows": {"key": key, "degree": np.diff(matrix.indptr)},
        "edges": {"column": matrix.indices.astype(np.int32, copy=False), "weight": matrix.data},
        "halo": {"key": halo},
        "given": given,
        "copies": stored["copies"],
    }
    for kind in {"prior", "start"} & set(stored):
        guess = stored.pop(kind)
        parts[kind] = {"value": np.zeros((len(key), len(group.columns)), guess["value"].dtype)}
        parts[kind]["value"][rows_of(shot_of(key), guess["shot"])] = guess["value"]
    return System(share, parts)


def _local_matrix(task: int, share: Share, rows: Rows) -> tuple[sparse.csr_array, np.ndarray]:
    read, key = rows.pop("neighbour").flatten().to_numpy(), rows["key"]
    halo = np.sort(pd.unique(read[(share.owner != task)[cell_of(read)]]))
    halo = halo[np.argsort(share.owner[cell_of(halo)], kind="stable")]
    columns = rows_of(np.concatenate([key, halo]), read)
    del read
    weight, indptr = rows["weight"].flatten().to_numpy(), np.array(rows["weight"].offsets)
    shape = len(key), len(key) + len(halo)
    matrix = sparse.csr_array((weight.astype(np.float64), columns, indptr), shape)
    # float32 weights sum to 1 only roughly, and a long walk would magnify the difference.
    sums = np.maximum(matrix.sum(axis=1), 1e-9) if share.walk.clamped else np.ones(len(key))
    matrix.data *= np.repeat(share.alpha / sums, np.diff(indptr))
    return matrix, halo


def _given(key: np.ndarray, copies: Rows, share: Share, known: Known) -> Rows:
    """The rows with a label or a seed: the source term of each, and which concepts clamp it."""
    group = share.group
    labelled = known.of_nodes(key, copies, group.columns)
    seeded = {}
    for lane, column in enumerate(group.columns.tolist()):
        if seeds := known.seeds.get(column, {}).get(share.walk.view):
            at = rows_of(key, seeds["key"])
            seeded[lane] = at[at >= 0], seeds["weight"][at >= 0]
    row = np.unique(np.concatenate([labelled["row"], *(at for at, _ in seeded.values())]))
    value = np.full((len(row), len(group.columns)), np.nan)
    value[np.searchsorted(row, labelled["row"])] = labelled["value"]
    clamped, source = ~np.isnan(value), np.zeros(value.shape)
    for lane, (at, weight) in seeded.items():
        np.maximum.at(source[:, lane], np.searchsorted(row, at), (1 - share.alpha) * weight)
    term = value - group.base if share.walk.clamped else 2 * value - 1
    return {
        "row": row,
        "source": np.where(clamped, term, source),
        "clamped": pack_bits(clamped & share.walk.clamped),
        "anchored": pack_bits(clamped | (source > 0)),
    }
