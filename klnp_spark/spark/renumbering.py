"""How shots' numbers move when shots are added among them or removed."""

from typing import Any, NamedTuple

import numpy as np

from klnp_spark.core.arrays import spans
from klnp_spark.core.keys import CELL_BITS, shot_of
from klnp_spark.spark.ingest import first_numbers
from klnp_spark.spark.job import Job
from klnp_spark.store.messages import unpack
from klnp_spark.store.stage import Stage


class Renumbering(NamedTuple):
    dropped: np.ndarray  # old numbers, ascending
    added: np.ndarray  # new numbers, ascending

    def keys(self, old: np.ndarray) -> np.ndarray:
        """The same nodes' keys now, or −1 for a dropped shot. A key of −1 stays so."""
        flat, new = old.reshape(-1), np.empty(old.size, np.int64)
        # A table over the numbers met is far quicker than a search for each, if they are dense.
        span = int(shot_of(flat.max(initial=0))) + 1
        table = np.r_[self._shift(np.arange(span)), 0] if span < old.size else None
        for part in spans(old.size, 2**14):  # small enough to stay in the cache
            shot = shot_of(flat[part])
            shift = self._shift(shot) if table is None else table.take(shot)
            np.maximum(flat[part] + shift, -1, out=new[part])
        return new.reshape(old.shape)

    def shots(self, old: np.ndarray) -> np.ndarray:
        return shot_of(self.keys(old << CELL_BITS))

    def _shift(self, shot: np.ndarray) -> np.ndarray:
        rank = shot - np.searchsorted(self.dropped, shot)
        dropped = shot - rank < np.searchsorted(self.dropped, shot, side="right")
        new = rank + np.searchsorted(self.added - np.arange(len(self.added)), rank, side="right")
        return np.where(dropped, -(2**60), (new - shot) << CELL_BITS)


def edit_of(job: Job) -> dict[str, Any]:
    """How the job's shots differ from the published ones, if the published nodes still apply."""
    before, edit = job.writer.manifest.stages, job.stages["shots"].info.get("edit")
    if not edit or before["shots"].key != edit["of"]:
        return {}
    same_cells = before["cells"].identity == job.stages["cells"].identity
    return edit if same_cells and before["nodes"].whole else {}


def read_renumbering(job: Job) -> Renumbering:
    """From the published shots to the job's."""
    shots, before = job.stages["shots"], job.writer.manifest.stages["shots"]
    return Renumbering(_numbers(shots, "dropped", before), _numbers(shots, "added", shots))


def _numbers(shots: Stage, kind: str, among: Stage) -> np.ndarray:
    first = first_numbers(among)
    parts = [unpack(part)["row"] + first[part[0].block] for part in shots.parts(kind)]
    return np.sort(np.concatenate([np.empty(0, np.int64), *parts]))
