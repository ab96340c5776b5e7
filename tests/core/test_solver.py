import numpy as np
import pytest
import reference
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.metrics import average_precision_score

from klnp_spark.core import solver
from klnp_spark.core.ranking import average_precision, best_rows
from klnp_spark.core.traps import bypass_traps
from klnp_spark.errors import ConvergenceError


def solve(matrix, labels, tolerance=1e-5):
    matrix, free = sparse.csr_array(matrix), labels < 0
    block = solver.Solver(matrix.indptr, matrix.indices, matrix.data, 0)
    no_halo = np.empty((0, labels.shape[1]))
    return block.solve(
        free,
        (slice(None), np.where(free, 0, labels)),
        no_halo,
        tolerance / block.longest_walk(free),
    )


def ring_with_shortcuts(rng, rows):
    matrix = rng.random((rows, rows)) ** 4 * (rng.random((rows, rows)) < 4 / rows)
    matrix += np.roll(np.eye(rows), 1, axis=1) * 0.1
    np.fill_diagonal(matrix, 0)
    return matrix / matrix.sum(axis=1, keepdims=True)


def chain(rows):
    labels = np.full((rows, 1), -1)
    labels[0], labels[-1] = 1, 0
    return sparse.diags_array([0.5, 0.5], offsets=[-1, 1], shape=(rows, rows)), labels


@settings(max_examples=25)
@given(st.integers(3, 300), st.integers(1, 19), st.floats(0, 0.9))
def test_each_concept_equals_a_direct_solve(rows, concepts, share):
    rng = np.random.default_rng(rows)
    matrix = ring_with_shortcuts(rng, rows)
    labels = np.where(
        rng.random((rows, concepts)) < share, rng.integers(0, 2, (rows, concepts)), -1
    )
    labels[0], labels[1], labels[2] = 1, 0, -1
    assert solve(matrix, labels) == pytest.approx(reference.harmonic(matrix, labels), abs=1e-5)


def test_a_long_chain_is_a_straight_line():
    assert solve(*chain(3000), 1e-4)[:, 0] == pytest.approx(np.linspace(1, 0, 3000), abs=1e-4)


@pytest.mark.parametrize("step", [-1, 1])
@pytest.mark.parametrize("rows", [30, 100, 1000])
def test_a_one_way_path_carries_its_label_to_the_end(rows, step):
    labels = np.full((rows, 2), -1)
    labels[0 if step < 0 else -1] = 1
    labels[rows // 2, 1] = 0
    matrix = np.eye(rows, k=step)
    assert solve(matrix, labels) == pytest.approx(reference.harmonic(matrix, labels), abs=1e-5)


def test_not_converging_is_an_error(monkeypatch):
    monkeypatch.setattr(solver, "_PRODUCTS", 8)
    with pytest.raises(ConvergenceError, match="did not converge"):
        solve(*chain(3000))


def test_bypassing_traps_keeps_the_scores_and_shortens_the_walks():
    rng = np.random.default_rng(0)
    matrix = ring_with_shortcuts(rng, 200)
    for start, size in (20, 2), (40, 2), (60, 25), (120, 7):
        trap = slice(start, start + size)
        matrix[trap] *= 1e-6
        matrix[trap, trap] += 1 - np.eye(size)
    matrix /= matrix.sum(axis=1, keepdims=True)
    labels = np.full((200, 1), -1)
    labels[:5], labels[195:] = 1, 0
    bypassed = bypass_traps(sparse.csr_array(matrix), labels[:, 0] < 0)
    assert solve(bypassed, labels) == pytest.approx(reference.harmonic(matrix, labels), abs=1e-5)
    block = solver.Solver(bypassed.indptr, bypassed.indices, bypassed.data, 0)
    assert block.longest_walk(labels < 0)[0] < 500


def test_both_denominators():
    assert average_precision(np.array([1, 2, 9]), 3, cutoff=2) == 1
    assert average_precision(np.array([1, 2, 9]), 3, cutoff=2, capped=False) == pytest.approx(2 / 3)


@given(st.lists(st.booleans(), min_size=1, max_size=60).filter(any))
def test_average_precision_agrees_with_scikit_learn(relevant):
    expected = average_precision_score(relevant, -np.arange(len(relevant)))
    assert average_precision(np.flatnonzero(relevant) + 1, sum(relevant)) == pytest.approx(expected)


def test_equal_scores_rank_by_id_descending():
    score, eligible = np.array([0.5, 0.9, 0.5, 0.5, 1.0]), np.array([1, 1, 1, 1, 0], bool)
    assert best_rows(score, eligible, 3).tolist() == [1, 3, 2]
