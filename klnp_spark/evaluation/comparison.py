"""Several methods on several views, side by side."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from klnp_spark.core.ranking import interval, resampled_means
from klnp_spark.errors import InputError
from klnp_spark.evaluation.chart import draw
from klnp_spark.evaluation.measures import Evaluation, mean

FUSION = "fusion"


class Gain(NamedTuple):
    """How far the best method's MAP is above another's, as a share of the other's."""

    share: float | None  # None if the other's MAP is 0
    interval: tuple[float, float] | None  # 95%, from the same draws of concepts for both


@dataclass(frozen=True)
class Comparison:
    """`results` is by method and view, or method and FUSION. Not every pair need be there."""

    results: Mapping[tuple[str, str], Evaluation]

    def __post_init__(self) -> None:
        if not self.concepts:
            raise InputError("No concept is ranked by every method. Compare fewer methods.")

    @property
    def methods(self) -> list[str]:
        return list(dict.fromkeys(method for method, _ in self.results))

    @property
    def views(self) -> list[str]:
        """In the order given, with the fusion last."""
        return sorted(dict.fromkeys(view for _, view in self.results), key=FUSION.__eq__)

    @cached_property
    def concepts(self) -> list[str]:
        """Those that every result has, so that all MAPs are means over the same concepts."""
        sets = [set(result.ap) for result in self.results.values()]
        return sorted(set.intersection(*sets)) if sets else []

    @property
    def skipped(self) -> list[str]:
        named = {name for result in self.results.values() for name in (*result.ap, *result.skipped)}
        return sorted(named.difference(self.concepts))

    def ap(self, view: str) -> dict[str, dict[str, float]]:
        """By method, and then by concept."""
        return {
            method: {concept: self.results[method, view].ap[concept] for concept in self.concepts}
            for method in self.methods
            if (method, view) in self.results
        }

    def map(self, view: str) -> dict[str, float]:
        """By method."""
        return {method: mean(values) for method, values in self.ap(view).items()}

    def best(self, view: str) -> str:
        maps = self.map(view)
        return max(maps, key=maps.__getitem__)

    def gains(self, view: str) -> dict[str, Gain]:
        """The best method's gain over each of the others."""
        maps, best = self.map(view), self.best(view)
        table = np.array([list(values.values()) for values in self.ap(view).values()]).T
        draws = dict(zip(maps, resampled_means(table).T, strict=True))
        return {
            method: Gain(
                maps[best] / value - 1 if value else None,
                interval(draws[best] / draws[method] - 1)
                if len(table) > 1 and draws[method].all()
                else None,
            )
            for method, value in maps.items()
            if method != best
        }

    @property
    def first(self) -> Evaluation:
        """One result, for the options that they all share."""
        return next(iter(self.results.values()))

    def as_json(self) -> dict[str, Any]:
        views = {
            view: {
                "map": self.map(view),
                "best": self.best(view),
                "gain": {method: gain._asdict() for method, gain in self.gains(view).items()},
                "ap": self.ap(view),
            }
            for view in self.views
        }
        options = {
            key: getattr(self.first, key) for key in ("cutoff", "denominator", "judged_only")
        }
        return {"views": views, "skipped": self.skipped} | options

    def draw(self, out: str | os.PathLike[str]) -> None:
        """Writes a PNG, SVG or PDF file, as the extension says."""
        draw({view: self.ap(view) for view in self.views}, Path(out))
