"""How shots' numbers move when shots are added among them or removed."""

from typing import Any, NamedTuple

import numpy as np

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
        shot = shot_of(old)
        if not shot.size:
            return old
        # A table over the numbers met is far quicker than a search for each, if they are dense.
        if (span := int(shot.max()) + 2) <= shot.size:
            shift = self._shift(np.arange(-1, span - 1))[shot + 1]
        else:
            shift = self._shift(shot)
        return np.maximum(old + shift, -1)

    def shots(self, old: np.ndarray) -> np.ndarray:
        return shot_of(self.keys(old << CELL_BITS))

    def _shift(self, shot: np.ndarray) -> np.ndarray:
        rank = shot - np.searchsorted(self.dropped, shot)
        new = rank + np.searchsorted(self.added - np.arange(len(self.added)), rank, side="right")
        return np.where(np.isin(shot, self.dropped), -(2**60), (new - shot) << CELL_BITS)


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
