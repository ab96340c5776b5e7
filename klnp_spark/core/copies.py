"""Copies of a frame become one node, so that they neither trap labels nor crowd out neighbours."""

import numpy as np

from klnp_spark.core.jit import bare_kernel
from klnp_spark.core.space import Space, squared_distances

# A leader gives up after this many near misses, which keeps a dense cloud from going quadratic.
_PATIENCE = 128


def typical_distance(points: np.ndarray, space: Space) -> float:
    """A wide gap between neighbours: the 95th percentile of the distance to the 8th nearest.

    `points` are distinct. A high percentile stays meaningful when most rows are near-copies.
    """
    placed = space.embed(points[:: -(-len(points) // 4096)])
    rank = min(8, len(placed) // 4)
    distances = squared_distances(placed[:: -(-len(placed) // 256)], placed)
    nearest = np.partition(distances, rank, axis=1)[:, rank]
    return float(np.sqrt(max(np.quantile(nearest, 0.95), 0.0))) if rank else 0.0


def find_leaders(
    points: np.ndarray, space: Space, radius: float, turns: np.ndarray | None = None
) -> np.ndarray:
    """For each of the (n, d) points, the row of the first point within `radius` of it.

    Rows take `turns`, by default in order, and one that nobody has claimed claims all that lie
    within the radius. Two fixed projections narrow the search: close points have close projections.
    """
    axes = np.random.default_rng(0).standard_normal((2, points.shape[1]))
    axes *= space.scale / np.linalg.norm(axes, axis=1, keepdims=True)
    shadows = np.empty((2, len(points)))
    _project(points, space.mean, axes, shadows)
    # Strips across the first projection, each sorted along the second: complex numbers sort so.
    position = np.floor(shadows[0] / max(radius, 1e-12)) + 1j * shadows[1]
    order = np.argsort(position, kind="stable")
    position, place = position[order], np.argsort(order)
    starts = np.column_stack([np.searchsorted(position, position + side) for side in (-1, 0, 1)])
    leader, turns = np.full(len(points), -1), place if turns is None else place[turns]
    _claim(points, space.scale, float(radius), position, order, starts, turns, leader)
    return leader


@bare_kernel
def _project(points: np.ndarray, mean: np.ndarray, axes: np.ndarray, out: np.ndarray) -> None:
    # Not a BLAS call: that may round equal rows differently, by their position in the matrix.
    for row in range(len(points)):
        first = second = 0.0
        for column in range(points.shape[1]):
            value = points[row, column] - mean[column]
            first += value * axes[0, column]
            second += value * axes[1, column]
        out[0, row], out[1, row] = first, second


@bare_kernel
def _claim(
    points: np.ndarray,
    scale: np.ndarray,
    radius: float,
    position: np.ndarray,
    order: np.ndarray,
    starts: np.ndarray,
    turns: np.ndarray,
    leader: np.ndarray,
) -> None:
    """Walk both ways from each leader's place in its own strip and the two beside it."""
    for own in turns:
        row = order[own]
        if leader[row] >= 0:
            continue
        leader[row] = row
        for walk in range(6):
            side, backward = walk // 2, walk % 2
            at, misses = starts[own, side] - backward, 0
            while 0 <= at < len(order) and misses < _PATIENCE:
                gap = position[at] - position[own]
                if gap.real != side - 1 or abs(gap.imag) > radius:
                    break
                if leader[order[at]] < 0 and _within(points[row], points[order[at]], scale, radius):
                    leader[order[at]] = row
                else:
                    misses += 1
                at += 1 - 2 * backward


@bare_kernel
def _within(first: np.ndarray, second: np.ndarray, scale: np.ndarray, radius: float) -> bool:
    total = 0.0
    for column in range(len(scale)):
        total += ((first[column] - second[column]) * scale[column]) ** 2
        if total > radius * radius:
            return False
    return True
