"""Where the nodes of each view's graph live."""

from dataclasses import dataclass

import numpy as np

from klnp_spark.core.cells import Cells
from klnp_spark.core.keys import cell_of
from klnp_spark.core.search import Nodes
from klnp_spark.core.space import Space
from klnp_spark.store.messages import Rows
from klnp_spark.store.stage import Stage


def as_nodes(rows: Rows) -> Nodes:
    key = rows["key"]
    return Nodes(key, cell_of(key), rows["point"], rows.get("radius", np.full(len(key), np.inf)))


@dataclass(frozen=True)
class View:
    """One view's cells and blocks. Blocks are numbered across all views, so one job serves all."""

    name: str
    cells: Cells
    block: np.ndarray  # of each cell
    blocks: range
    copy_radius: float

    def block_of(self, key: np.ndarray) -> np.ndarray:
        return self.block[cell_of(key)]


def view_of(views: list[View], block: int) -> tuple[int, View]:
    return next((at, view) for at, view in enumerate(views) if block in view.blocks)


def cell_rows(cells: Cells, block: np.ndarray) -> dict[str, Rows]:
    """What the `cells` stage stores of a view, by kind of message."""
    return {
        "space": {"mean": cells.space.mean, "scale": cells.space.scale},
        "regions": {"centre": cells.region_centres},
        "cells": {
            "centre": cells.centres,
            "region": cells.region,
            "nearby": cells.nearby,
            "block": block,
        },
    }


def read_views(stage: Stage) -> list[View]:
    views, first = [], 0
    for at, (name, info) in enumerate(stage.info["views"].items()):
        space, regions, rows = (stage.rows(kind, at) for kind in ("space", "regions", "cells"))
        cells = Cells(
            Space(space["mean"], space["scale"], info["unit"], info["standardised"]),
            rows["centre"], rows["region"], regions["centre"], rows["nearby"],
        )  # fmt: skip
        blocks = range(first, first := first + info["blocks"])
        views.append(View(name, cells, rows["block"] + blocks.start, blocks, info["copy_radius"]))
    return views
