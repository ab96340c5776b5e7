"""Cells: k-means clusters of a view, numbered so that nearby cells have nearby numbers.

A block is a run of cells, and neighbour search compares a row with whole cells. Cells come from a
fixed sample, so they do not depend on how the rows were partitioned.
"""

from dataclasses import dataclass, replace

import numpy as np

from klnp_spark.core.arrays import groups, spans
from klnp_spark.core.jit import kernel
from klnp_spark.core.space import Space, squared_distances

NEARBY = 512  # the most cells that a row can choose its probes from
_REFINE = 24  # the cells that may take a row from the one that its region chose
_ITERATIONS = 4


@dataclass(frozen=True)
class Cells:
    space: Space
    centres: np.ndarray  # (cells, d) float32, in the embedded space
    region: np.ndarray  # (cells,) the coarse cluster that each cell subdivides
    region_centres: np.ndarray  # (regions, d)
    nearby: np.ndarray  # (cells, m) the nearest cells to each, itself first

    def __len__(self) -> int:
        return len(self.centres)

    def raw_centre(self, cell: int) -> np.ndarray:
        """A cell's centre in the coordinates of the raw vectors."""
        scale = self.space.scale
        return self.space.mean + self.centres[cell] / np.where(scale > 0, scale, np.inf)

    def assign(self, points: np.ndarray) -> np.ndarray:
        """The cell of each raw point: nearest region, nearest cell in it, then a look around."""
        cell = np.zeros(len(points), np.int32)
        for region, rows in groups(_nearest(points, self.space, self.region_centres)):
            inside = np.flatnonzero(self.region == region)
            held = points[rows]
            cell[rows] = inside[_nearest(held, self.space, self.centres[inside])]
            cell[rows] = self._closest(held, cell[rows], 0, _REFINE, 1)[:, 0]
        return cell

    def probes(self, points: np.ndarray, cell: np.ndarray, count: int) -> np.ndarray:
        """(n, count) the other cells that lie nearest to each point, nearest first."""
        return self._closest(points, cell, 1, 48 + 5 * count, count)

    def _closest(
        self, points: np.ndarray, cell: np.ndarray, first: int, last: int, count: int
    ) -> np.ndarray:
        last = min(last, self.nearby.shape[1])
        out = np.empty((len(points), min(count, last - first)), np.int32)
        if out.size:
            space = self.space
            _rank(
                points, space.mean, space.scale, self.centres, self.nearby, cell, first, last, out
            )
        return out


def train_cells(sample: np.ndarray, space: Space, count: int) -> Cells:
    """About `count` cells of similar size, from distinct raw points."""
    rng = np.random.default_rng(0)
    coarse = sample[:: max(1, len(sample) // (64 * int(np.sqrt(count))))]
    region_centres = _kmeans(space.embed(coarse), int(np.sqrt(count)), rng)
    members = dict(groups(_nearest(sample, space, region_centres)))
    parts = [
        _kmeans(space.embed(sample[rows]), round(count * len(rows) / len(sample)), rng)
        for rows in members.values()
    ]
    centres = np.concatenate(parts)
    region = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
    order = _by_locality(centres, np.arange(len(centres)), rng)
    centres = centres[order].astype(np.float32)
    cells = Cells(space, centres, region[order], region_centres[list(members)], _nearby(centres))
    # One more step over all cells together smooths the seams between regions.
    moved = centres.copy()
    for cell, rows in groups(cells.assign(sample)):
        moved[cell] = space.embed(sample[rows].mean(axis=0, dtype=np.float64))
    return replace(cells, centres=moved)


def _nearest(points: np.ndarray, space: Space, centres: np.ndarray) -> np.ndarray:
    centres = centres.astype(np.float64)
    batches = spans(len(points), 2**17 // points.shape[1])
    return np.concatenate([_argmin(space.embed(points[rows]), centres) for rows in batches])


def _argmin(placed: np.ndarray, centres: np.ndarray) -> np.ndarray:
    return (0.5 * np.einsum("ij,ij->i", centres, centres) - placed @ centres.T).argmin(axis=1)


def _kmeans(placed: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Lloyd's steps from random points, which spends centres in proportion to the rows."""
    centres = placed[rng.choice(len(placed), np.clip(count, 1, len(placed)), replace=False)]
    for _ in range(_ITERATIONS):
        member = _argmin(placed, centres) == np.arange(len(centres))[:, None]
        member = member[member.any(axis=1)]
        centres = member @ placed / member.sum(axis=1, keepdims=True)
    return centres


def _by_locality(centres: np.ndarray, cells: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """`cells` in the leaf order of a tree that splits them in two by k-means, again and again."""
    if len(cells) <= 8:
        return cells
    placed = centres[cells] - centres[cells].mean(axis=0)
    axis = rng.standard_normal(placed.shape[1])
    for _ in range(6):
        axis = (placed @ axis) @ placed
        axis /= np.abs(axis).max() or 1.0
    along = placed @ axis
    order = np.argsort(along, kind="stable")
    # The cut that best separates the two sides, kept off the ends so that the tree stays shallow.
    sizes = np.arange(len(cells) // 5, len(cells) - len(cells) // 5)
    between = np.cumsum(along[order])[sizes - 1] ** 2 / (sizes * (len(cells) - sizes))
    halves = np.split(cells[order], [sizes[between.argmax()]])
    return np.concatenate([_by_locality(centres, half, rng) for half in halves])


def _nearby(centres: np.ndarray) -> np.ndarray:
    placed = centres.astype(np.float64)
    count = min(NEARBY, len(placed))
    nearby = np.empty((len(placed), count), np.min_scalar_type(max(len(placed), 256)))
    for rows in spans(len(placed), 256):
        distances = squared_distances(placed[rows], placed)
        np.fill_diagonal(distances[:, rows], -np.inf)
        best = np.argpartition(distances, count - 1, axis=1)[:, :count]
        order = np.take_along_axis(distances, best, axis=1).argsort(axis=1)
        nearby[rows] = np.take_along_axis(best, order, axis=1)
    return nearby


@kernel
def _rank(
    points: np.ndarray,
    mean: np.ndarray,
    scale: np.ndarray,
    centres: np.ndarray,
    nearby: np.ndarray,
    cell: np.ndarray,
    first: int,
    last: int,
    out: np.ndarray,
) -> None:
    """out[i] = the cells among nearby[cell[i], first:last] that are closest to point i."""
    placed = np.empty(points.shape[1], np.float32)
    best = np.empty(out.shape[1], np.float32)
    for row in range(len(points)):
        for column in range(len(placed)):
            placed[column] = (points[row, column] - mean[column]) * scale[column]
        for choice in range(first, last):
            other, distance = nearby[cell[row], choice], np.float32(0)
            for column in range(len(placed)):
                gap = placed[column] - centres[other, column]
                distance += gap * gap
            at = choice - first
            if at >= len(best):
                at = len(best) - 1
                if distance >= best[at]:
                    continue
            while at > 0 and best[at - 1] > distance:
                best[at], out[row, at] = best[at - 1], out[row, at - 1]
                at -= 1
            best[at], out[row, at] = distance, other
