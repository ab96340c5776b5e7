"""A recipe says how scores are made: which graphs are walked, how, and how the results add up."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from klnp_spark.learn.audit import Audit
from klnp_spark.learn.prior import Term


@dataclass(frozen=True)
class Walk:
    """One propagation: f = α·W f + (1 − α)·prior with the labels clamped, or else f = α·W f + y."""

    view: str
    weight: np.ndarray  # of its scores, by concept
    alpha: float = 1.0
    symmetric: bool = False
    clamped: bool = True
    guided: bool = False  # whether the prior has its part above, or is taken as zero

    @property
    def slow(self) -> bool:
        """Whether only a label ends it."""
        return self.alpha == 1

    @property
    def kind(self) -> tuple[str, float, bool]:
        return self.view, self.alpha, self.symmetric

    @property
    def stage(self) -> str:
        return "links" if self.symmetric else "weights"


@dataclass(frozen=True)
class Recipe:
    walks: list[Walk]
    ap: np.ndarray  # cross-validated, by concept; NaN where there is none
    prior: list[Term] = field(default_factory=list)  # it predicts differences from `base`
    prior_weight: np.ndarray | None = None
    base: np.ndarray | None = None  # each concept's score where nothing is known
    experts: list[dict[str, Any]] = field(default_factory=list)  # the prior, in words
    audit: Audit | None = None  # a check that the walks must still pass

    def describe(self) -> dict[str, Any]:
        """What was chosen, with weights averaged over the concepts."""
        walks = [
            {name: getattr(w, name) for name in ("view", "alpha", "symmetric", "guided")}
            | {"weight": w.weight.mean()}
            for w in self.walks
        ]
        share = 0.0 if self.prior_weight is None else self.prior_weight.mean()
        return {"walks": walks, "prior_weight": share, "prior": self.experts}

    def of(self, concept: int) -> dict[str, Any]:
        ap = float(self.ap[concept])
        weights = [round(float(walk.weight[concept]), 6) for walk in self.walks]
        return {"validated_ap": None if np.isnan(ap) else ap, "walk_weights": weights}


def squash(scores: np.ndarray) -> np.ndarray:
    """Bring scores into (0, 1), keeping their order, and leaving those well inside as they are."""
    return (1 + np.hypot(scores, 0.05) - np.hypot(scores - 1, 0.05)) / 2
