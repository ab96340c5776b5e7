"""Block search with torch: every pair by a half-precision product, then a float32 re-rank.

A GPU multiplies so fast that choosing cells to skip would cost more than it saves, so probes are
ignored. Without CUDA the same code runs on torch's CPU device.
"""

from typing import Any

import numpy as np

from klnp_spark.core.arrays import spans
from klnp_spark.core.cells import Cells
from klnp_spark.core.search import Nodes, together
from klnp_spark.core.topk import Found, measure_pairs
from klnp_spark.errors import PlatformError

try:
    import torch
except ImportError:
    raise PlatformError(
        "Searching on a GPU needs torch on the executors. Install klnp-spark with its `gpu` "
        "extra, or set graph.engine=numba."
    ) from None

_TILE = 2**28  # similarities held at once, in half precision
_RUN = 32  # similarities that are judged together by their maximum
_REACH = 64.0  # the length to which the longest query is scaled, well inside half's range


class TorchSearch:
    """The same interface as `Search`."""

    def __init__(
        self, cells: Cells, k: int, own: Nodes, guests: Nodes | None = None, gpu: str = "0"
    ) -> None:
        self._nodes, self._hosts = together(own, guests), len(own.key)
        self._k, self._scale = k, cells.space.scale
        self._device = torch.device(f"cuda:{gpu}" if torch.cuda.is_available() else "cpu")
        self._points = torch.empty(self._nodes.point.shape, device=self._device)
        for rows in spans(len(self._points), 2**14):
            self._points[rows] = torch.from_numpy(cells.space.embed(self._nodes.point[rows]))
        self._found: list[Found] = []
        self.radius = self._nodes.radius.astype(np.float64)

    def within(self, probes: np.ndarray | None) -> None:
        self._search(slice(0, self._hosts), slice(0, self._hosts))

    def receive(self, probes: np.ndarray | None, mutual: bool = True) -> None:
        own, guests = slice(0, self._hosts), slice(self._hosts, len(self._points))
        if mutual:
            self._search(own, guests)
        self._search(guests, own)

    def found(self) -> Found:
        return Found(*map(np.concatenate, zip(*self._found, strict=True)))

    def _search(self, queries: slice, among: slice) -> None:
        targets = self._points[among]
        for part in spans(queries.stop - queries.start, min(_TILE // len(targets), 4096)):
            rows = np.arange(part.start, part.stop, dtype=np.int32) + queries.start
            batch = self._points[queries][part]
            near = _shortlist(batch, targets, 2 * self._k + 2)
            gaps = targets[near] - batch[:, None]
            best = gaps.square_().sum(2).topk(min(self._k + 1, near.shape[1]), largest=False)
            other = (near.gather(1, best.indices).cpu().numpy() + among.start).astype(np.int32)
            self._keep(np.repeat(rows, other.shape[1]), other.ravel(), other.shape[1])

    def _keep(self, row: np.ndarray, other: np.ndarray, width: int) -> None:
        """Measure as the CPU does, since candidates from both kinds of task are merged."""
        distance = measure_pairs(self._nodes.point, self._scale, row, other)
        distance[row == other] = np.inf
        if width >= self._k:
            kth = np.sort(distance.reshape(-1, width), axis=1)[:, self._k - 1]
            self.radius[row[::width]] = np.minimum(self.radius[row[::width]], kth)
        kept = (distance <= self.radius[row]) & (row != other)
        self._found.append(Found(row[kept], self._nodes.key[other[kept]], distance[kept]))


def _shortlist(queries: Any, targets: Any, count: int) -> Any:
    """(queries, count) the targets that are nearest in half precision."""
    # Rows come sorted by cell, so centring on the queries keeps nearby norms, and errors, small.
    centre = queries.mean(0)
    queries, targets = queries - centre, targets - centre
    factor = _REACH / queries.norm(dim=1).max().clamp(min=1e-30)
    width, rows = queries.shape[1], len(targets)
    # Extra columns fold both norms into the product, which is then −distance²/2: small numbers,
    # where half is precise. Each norm is split in two halves for the same reason.
    padded = -(-(width + 4) // 8) * 8
    left = queries.new_zeros((len(queries), padded), dtype=torch.half)
    right = left.new_zeros((-(-rows // _RUN) * _RUN, padded))
    for side, points, norms, ones in (left, queries, 0, 2), (right[:rows], targets, 2, 0):
        side[:, :width] = (points * factor).clamp(-6e4, 6e4)
        norm = (side[:, :width].float().square().sum(1) / (-2 * _REACH)).clamp(min=-6e4)
        side[:, width + norms] = norm
        side[:, width + norms + 1] = norm - side[:, width + norms]
        side[:, width + ones : width + ones + 2] = _REACH
    # A CPU has no quick half product, so it multiplies the same halves in float32 and rounds.
    closeness = left @ right.T if left.is_cuda else (left.float() @ right.float().T).half()
    closeness.clamp_(min=-6e4)[:, rows:] = -torch.inf
    # The best `count` lie in the `count` runs with the best maxima, and maxima are cheap.
    runs = closeness.view(len(left), -1, _RUN)
    chosen = runs.amax(2).topk(min(count, runs.shape[1])).indices
    members = (chosen[:, :, None] * _RUN + torch.arange(_RUN, device=left.device)).flatten(1)
    return members.gather(1, closeness.gather(1, members).topk(min(count, rows)).indices)
