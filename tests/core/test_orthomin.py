import numpy as np
import pytest

from klnp_spark.core.orthomin import Iterate, next_step


@pytest.mark.parametrize("memory", [2, 40])
def test_sums_over_two_blocks_solve_the_whole_system(memory):
    rng = np.random.default_rng(0)
    walk = rng.random((30, 30)) ** 8
    matrix = np.eye(30) - 0.95 * walk / walk.sum(axis=1, keepdims=True)
    source = np.column_stack([rng.random((30, 2)), np.zeros(30)])
    blocks, active = [Iterate.start(half) for half in np.split(source, 2)], np.ones(3, bool)
    for _ in range(150 if memory == 2 else 30):
        products = np.split(matrix @ np.vstack([block.r for block in blocks]), 2)
        step, active = next_step(
            sum(map(Iterate.sums, blocks, products, strict=True)), active, memory
        )
        moved = (b.advance(step, b.r, y) for b, y in zip(blocks, products, strict=True))
        blocks = [Iterate.from_rows(block.as_rows()) for block in moved]
    solution = np.vstack([block.x for block in blocks])
    assert solution == pytest.approx(np.linalg.solve(matrix, source), abs=1e-6)
