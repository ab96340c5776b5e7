import numpy as np
import pytest
import reference
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import blobs

from klnp_spark.core.qp import solve_qps
from klnp_spark.core.space import Space
from klnp_spark.core.weights import Rule


@settings(max_examples=40)
@given(
    width=st.sampled_from([1, 3, 60]),
    k=st.integers(1, 40),
    gamma=st.sampled_from([None, 1e-6, 0.05, 500.0]),
    ridge=st.sampled_from([1e-4, 1e-3, 0.1]),
    dtype=st.sampled_from([np.float32, np.float64]),
)
def test_weights_match_osqp(width, k, gamma, ridge, dtype):
    points = (blobs(60, width, seed=k)[0] + 100).astype(dtype)
    near = reference.neighbours(points, k)[:8].astype(np.int32)
    space = Space(np.zeros(width), np.ones(width), 1.0, False)
    found, _ = Rule(gamma=gamma, ridge=ridge).weights(points, np.arange(8), near, space)
    wide = points.astype(np.float64)
    for row in range(8):
        expected = reference.simplex_qp(reference.gram(wide, row, near[row], gamma, ridge))
        assert found[row] == pytest.approx(expected, abs=1e-4)


def test_a_singular_row_goes_to_osqp():
    offsets = np.array([[1.0], [-1.0], [2.0]])
    weights, rescued = solve_qps(np.array([offsets @ offsets.T, np.diag([1.0, 2.0, 2.0])]))
    assert rescued == 1
    assert weights[0].sum() == pytest.approx(1)
    assert weights[0] @ offsets == pytest.approx(0, abs=1e-6)
    assert weights[1] == pytest.approx([0.5, 0.25, 0.25])
