"""A comparison as a picture: for each view, MAP as bars above each concept's AP as dots."""

from __future__ import annotations

import io
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from klnp_spark.evaluation.measures import mean
from klnp_spark.formats.writers import output_format, write_bytes

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

ByMethod = Mapping[str, Mapping[str, float]]  # AP, by method and then by concept
Looks = Mapping[str, tuple[str, str]]  # each method's colour and marker

# Okabe and Ito's colours, which colour-blind readers can tell apart. Markers serve print.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7", "#56B4E9", "#000000")
_MARKERS = "osD^vPX*"
_ROW_INCHES, _MOST_NAMES, _LONGEST_NAME = 0.27, 200, 32
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a $ in a user's name is a $
    "svg.fonttype": "none",
    "pdf.fonttype": 42,
    "font.size": 9,
    "axes.axisbelow": True,
    "axes.edgecolor": "0.7",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.color": "0.88",
    "xtick.major.size": 0,
    "ytick.major.size": 0,
}


def picture_format(out: Path) -> str:
    """The format that the extension names. Ask before long work, as any other is an error."""
    return output_format(out, formats=("png", "svg", "pdf"))


def draw(views: Mapping[str, ByMethod], out: Path) -> None:
    from matplotlib import style

    chosen, data = picture_format(out), io.BytesIO()
    with style.context(["default", _STYLE]):
        _figure(views).savefig(data, format=chosen, dpi=130)
    write_bytes(data.getvalue(), out)


def _figure(views: Mapping[str, ByMethod]) -> Figure:
    from matplotlib.figure import Figure

    methods = list(dict.fromkeys(method for table in views.values() for method in table))
    looks = {
        method: (_COLOURS[at % len(_COLOURS)], _MARKERS[at % len(_MARKERS)])
        for at, method in enumerate(methods)
    }
    last = list(list(views.values())[-1].values())
    concepts = sorted(last[0], key=lambda concept: -sum(values[concept] for values in last))
    # A few concepts get taller rows, so that their dots stand apart.
    rows = min(max(len(concepts), min(1.7 * len(concepts), 14)), _MOST_NAMES)
    heights = [_ROW_INCHES * len(methods), _ROW_INCHES * rows]
    margin = 0.6 + 0.07 * max(len(_short(name)) for name in (*concepts, *methods))
    width = margin + max(2.8 * len(views), 5.5)
    figure = Figure((width, sum(heights) + 1.3), layout="constrained")
    axes = figure.subplots(2, len(views), sharey="row", squeeze=False, height_ratios=heights)
    every = [ap for table in views.values() for ap in table.values()]
    # Bars and dots share one scale, which leaves room for the figure beside a bar.
    highest = max(max(*ap.values(), 1.3 * mean(ap)) for ap in every) or 1
    for (view, table), (bars, dots) in zip(views.items(), axes.T, strict=True):
        bars.set_title(_short(view), fontweight="bold")
        for each in (bars, dots):
            each.set_xlim(-0.08 * highest, 1.04 * highest)
        _bars(bars, table, looks, highest)
        _dots(dots, table, looks, concepts)
    axes[0, 0].set_yticks(range(len(methods)), map(_short, methods))
    step = -(-len(concepts) // _MOST_NAMES)
    axes[1, 0].set_yticks(range(0, len(concepts), step), map(_short, concepts[::step]))
    axes[0, 0].set_ylabel("MAP", fontweight="bold")
    axes[1, 0].set_ylabel("AP", fontweight="bold")
    figure.align_ylabels()
    return figure


def _bars(axes: Axes, table: ByMethod, looks: Looks, highest: float) -> None:
    """The marker at the foot of each bar is the key to the dots."""
    maps = {method: mean(values) for method, values in table.items()}
    for row, (method, (colour, marker)) in enumerate(looks.items()):
        if method in maps:
            bar = axes.barh(row, maps[method], 0.7, color=colour)
            weight = "bold" if maps[method] == max(maps.values()) else "normal"
            axes.bar_label(bar, fmt="%.4f", padding=3, fontweight=weight)
            axes.plot(-0.045 * highest, row, marker=marker, color=colour, markersize=5)
    axes.set(ylim=(len(looks) - 0.5, -0.5), xticks=[])
    axes.spines[:].set_visible(False)


def _dots(axes: Axes, table: ByMethod, looks: Looks, concepts: list[str]) -> None:
    rows = np.arange(len(concepts))
    if len(rows) <= _MOST_NAMES:
        axes.barh(rows[::2], 3, 1, left=-1, color="0.955", zorder=0)
    for at, (method, (colour, marker)) in enumerate(looks.items()):
        if method in table:
            shift = 0.8 * ((at + 0.5) / len(looks) - 0.5)  # equal values must not hide each other
            values = [table[method][concept] for concept in concepts]
            axes.plot(values, rows + shift, marker, color=colour, markersize=4.5, mew=0)
    axes.set(ylim=(len(rows) - 0.5, -0.5))
    axes.locator_params(axis="x", nbins=6, steps=[1, 2, 5])
    axes.set_xticks(
        [tick for tick in axes.get_xticks() if 0 <= tick <= min(1.001, axes.get_xlim()[1])]
    )
    axes.grid(axis="x")
    axes.tick_params(labeltop=len(rows) > 15)


def _short(name: str) -> str:
    """On one line, and with the middle cut from a long name, as names often differ at the end."""
    name, half = "".join(c if c.isprintable() else " " for c in name), _LONGEST_NAME // 2
    return name if len(name) <= _LONGEST_NAME else f"{name[: half - 1]}…{name[-half:]}"
