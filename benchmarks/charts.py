"""Draws the charts of docs/benchmarks.md from that page's own tables.

python benchmarks/charts.py
"""

import re
from itertools import pairwise
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

DOCS = Path(__file__).parent.parent / "docs"
COLOURS = "#0072B2", "#56B4E9", "#999999"


def table_under(heading: str) -> list[list[str]]:
    """The rows of the section's first table. An empty first cell repeats the one above."""
    section = (DOCS / "benchmarks.md").read_text("utf-8").partition(f"## {heading}\n")[2]
    lines = re.search(r"(^\|.*\n)+", section, re.MULTILINE)[0].splitlines()[2:]
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]
    for above, row in pairwise(rows):
        row[0] = row[0] or above[0]
    return rows


def number(cell: str) -> float:
    return float(re.search(r"\d+\.\d+", cell)[0])


def draw(file: str, unit: str, names: list[str], series: dict[str, list[float]]) -> None:
    figure = Figure((7.5, 0.9 + 0.42 * len(names)), layout="constrained")
    axes, places = figure.subplots(), np.arange(len(names))
    for at, (label, values) in enumerate(series.items()):
        bars = axes.barh(places + (at - 1) * 0.28, values, 0.26, color=COLOURS[at], label=label)
        axes.bar_label(bars, padding=2, fontsize=7)
    axes.set_yticks(places, names)
    axes.set(xlabel=unit, ylim=(len(names) - 0.5, -0.5))
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(DOCS / file, dpi=100)


def columns(rows: list[list[str]], first: int, *labels: str) -> dict[str, list[float]]:
    return {label: [number(row[at]) for row in rows] for at, label in enumerate(labels, first)}


if __name__ == "__main__":
    rows = table_under("Accuracy")
    names = [f"{re.split(r'[:(]', row[0])[0].strip()}, {row[1]}" for row in rows]
    draw("accuracy.png", "MAP", names, columns(rows, 2, "auto", "klnp", "the best rival"))
    rows = table_under("Other shapes of input")
    seconds = columns(rows, 1, "auto", "klnp", "the approximate script")
    draw("shapes.png", "Seconds, for the whole process", [row[0] for row in rows], seconds)
