"""The Co-SVM paper's protocol, for all four strategies, on the same views.

python benchmarks/feedback.py FEATURES_OR_ARCHIVE RESULTS_FOLDER [--views A,B]

A shot's category is its id's folder. The first 10 shots of each are the queries, and each has five
rounds of 20 labels. Results are kept in the folder by category, so a stopped run goes on.
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from measure import verdict

from klnp_spark import Archive
from klnp_spark.feedback.library import Library
from klnp_spark.feedback.session import STRATEGIES, Session
from klnp_spark.media.models import MODELS
from klnp_spark.store.files import LocalLocation
from klnp_spark.store.manifest import read_manifest

QUERIES, ROUNDS, BATCH = 10, 5, 20
DEPTHS = np.arange(10, 101, 10)
TOP_50 = 4


def category(id_: str) -> str:
    return id_.rpartition("/")[0]


def follow(library: Library, query: str, strategy: str) -> np.ndarray:
    """By round from 0: precision at each depth, and the page's estimate for the top 100."""
    session, rounds = Session(library, [query], strategy), []
    for turn in range(ROUNDS + 1):
        if turn:
            session.mark({id_: category(id_) == category(query) for id_ in session.suggest(BATCH)})
        ranking, now = session.ranking(DEPTHS[-1]), session.standing()
        hits = np.cumsum([category(id_) == category(query) for id_ in ranking])
        estimate = now.precision(ranking) if now.ranker else np.nan
        rounds.append([*hits[DEPTHS - 1] / DEPTHS, estimate])
    return np.array(rounds)


def run(library: Library, results: Path, first: int) -> dict[str, np.ndarray]:
    """For each strategy, (categories, queries, rounds, depths)."""
    members: dict[str, list[str]] = {}
    for id_ in library.sample.ids:
        members.setdefault(category(id_), []).append(id_)
    found: dict[str, list[np.ndarray]] = {strategy: [] for strategy in STRATEGIES}
    for strategy in STRATEGIES:
        for number, ids in enumerate(members.values()):
            file = results / f"{'+'.join(library.views)}-{first}-{strategy}-{number}.npy"
            if not file.exists():
                queries = ids[first : first + QUERIES]
                np.save(file, [follow(library, query, strategy) for query in queries])
            found[strategy].append(np.load(file))
    return {strategy: np.array(parts) for strategy, parts in found.items()}


def interval(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and its 95% half-width, with these categories fixed and their queries as samples."""
    variance = values.var(axis=1, ddof=1).mean(axis=0) / np.prod(values.shape[:2])
    return values.mean(axis=(0, 1)), 1.96 * np.sqrt(variance)


def table(title: str, heads: list[str], rows: dict[str, np.ndarray], sign: str = "") -> None:
    print(f"\n| {title} | {' | '.join(heads)} |\n{'|---' * (len(heads) + 1)}|")
    for name, values in rows.items():
        cells = (f"{m:{sign}.3f} ± {h:.3f}" for m, h in zip(*interval(values), strict=True))
        print(f"| `{name}` | {' | '.join(cells)} |")


def draw(found: dict[str, np.ndarray], views: list[str], file: Path) -> None:
    figure, axes = plt.subplots(1, 3, figsize=(11, 3.3), layout="constrained")
    panels = [
        ("Top 50, by round", np.arange(ROUNDS + 1), np.s_[:, :, :, TOP_50]),
        ("Round 2, by depth", DEPTHS, np.s_[:, :, 2, :-1]),
        (f"Round {ROUNDS}, by depth", DEPTHS, np.s_[:, :, ROUNDS, :-1]),
    ]
    for axis, (title, steps, part) in zip(axes, panels, strict=True):
        for strategy, values in found.items():
            mean, half = interval(values[part])
            axis.plot(steps, mean, marker=".", linewidth=1, label=strategy)
            axis.fill_between(steps, mean - half, mean + half, alpha=0.2)
        axis.set_title(title, fontsize=10)
        axis.grid(alpha=0.3)
    axes[0].set_ylabel("precision")
    axes[0].legend()
    figure.suptitle(", ".join(views), fontsize=11)
    figure.savefig(file, dpi=90)


def main(source: Path, results: Path, views: list[str], first: int) -> None:
    results.mkdir(parents=True, exist_ok=True)
    if not (source / "manifests").is_dir():
        Archive(results / "archive").add(source)
        source = results / "archive"
    root = LocalLocation(source)
    library = Library(root, read_manifest(root), views)
    found = run(library, results, first)
    rounds = [f"round {turn}" for turn in range(1, ROUNDS + 1)]
    top = {strategy: values[:, :, 1:, TOP_50] for strategy, values in found.items()}
    table("Top 50", rounds, top)
    table("`auto` less", rounds, {s: top["auto"] - top[s] for s in STRATEGIES[1:]}, "+")
    last = {strategy: values[:, :, ROUNDS, :-1] for strategy, values in found.items()}
    table(f"Round {ROUNDS}", [f"top {depth}" for depth in DEPTHS], last)
    error = found["auto"][:, :, 1:, -1] - found["auto"][:, :, 1:, -2]
    print(f"\nEstimated precision: bias {error.mean():+.3f}, mean error {abs(error).mean():.3f}")
    turn, target = (2, 0.8) if set(library.views) & set(MODELS) else (ROUNDS, 0.7)
    verdict(f"Top 50 at round {turn}", top["auto"][:, :, turn - 1].mean(), target)
    draw(found, library.views, results / f"{'+'.join(library.views)}.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("--views", default="colour_histogram,wavelet_texture")
    parser.add_argument("--first", type=int, default=0, help="Start later, for queries to tune on.")
    given = parser.parse_args()
    main(given.source, given.results, given.views.split(","), given.first)
