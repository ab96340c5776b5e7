"""Inputs of unusual shapes, from Fashion-MNIST, for timing the estimator and labelling."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import data
import numpy as np


class Shape(NamedTuple):
    shots: int
    width: int
    concepts: int
    labelled: int
    copies: int = 1  # of each distinct shot

    def __str__(self) -> str:
        copies = f" in {self.copies} copies each" * (self.copies > 1)
        return (
            f"{self.shots:,} shots{copies}, {self.width:,} dimensions, {self.concepts} "
            f"concept{'s' * (self.concepts > 1)}, {self.labelled:,} labelled"
        )

    @property
    def names(self) -> list[str]:
        return [f"c{number:03}" for number in range(self.concepts)]

    def features(self) -> np.ndarray:
        """Past the images' 784 dimensions, the leading components come again, made positive."""
        points = data.features(self.shots // self.copies, min(self.width, 784))
        wide = np.hstack([points, abs(points[:, : self.width - points.shape[1]])])
        return wide.repeat(self.copies, axis=0)

    def truth(self, rows: np.ndarray) -> np.ndarray:
        """Each concept is a union of three classes."""
        member = np.random.default_rng(0).random((self.concepts, 10)).argsort(axis=1) < 3
        return member.T[data.fashion()[1][rows // self.copies % 70_000]]

    def labelled_rows(self) -> np.ndarray:
        return np.random.default_rng(0).permutation(self.shots)[: self.labelled]


SHAPES = {
    "small": Shape(2000, 16, 1, 10),
    "wide": Shape(20_000, 1024, 1, 10),
    "concepts": Shape(5000, 16, 500, 4050),
    "copies": Shape(100_000, 64, 39, 1000, copies=50),
}


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    return work(), time.perf_counter() - start
