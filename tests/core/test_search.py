import numpy as np
import pytest
import reference
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import blobs
from sklearn.datasets import load_digits

from klnp_spark.core.arrays import Room, front, stacked
from klnp_spark.core.cells import train_cells
from klnp_spark.core.copies import find_leaders
from klnp_spark.core.recall import Pairs, measure_recall
from klnp_spark.core.search import Nodes, Search
from klnp_spark.core.space import fit_space, moments, pool
from klnp_spark.core.topk import Nearest


def space_of(points, scaling="none"):
    return fit_space(pool([moments(points)]), scaling)


def search(points, k, cells=12, probes=None, split=False, engine=Search):
    """Each row's neighbours, found in one block or between two."""
    trained = train_cells(points, space_of(points), cells)
    cell = trained.assign(points)
    key = np.argsort(cell, kind="stable")
    nodes = Nodes(key, cell[key], points[key], np.full(len(key), np.inf))
    probed = trained.probes(nodes.point, nodes.cell, probes) if probes else None
    cut = np.searchsorted(nodes.cell, len(trained) // 2) if split else len(key)
    nearest = Nearest(len(key), k)
    halves = []
    for rows in (slice(0, cut), slice(cut, len(key))):
        half = Nodes(*(array[rows] for array in nodes))
        if len(half.key):
            home = engine(trained, k, half)
            home.within(None if probed is None else probed[rows])
            nearest.offer(home.found()._replace(row=home.found().row + np.int32(rows.start)))
            halves.append(half._replace(radius=home.radius))
    if len(halves) == 2:
        meeting = engine(trained, k, *halves)
        meeting.receive(None if probed is None else probed[cut:])
        nearest.offer(meeting.found())
    return nearest.key[np.argsort(key)]


@settings(max_examples=40)
@given(
    rows=st.integers(2, 400),
    width=st.sampled_from([1, 2, 7, 40]),
    k=st.integers(1, 35),
    offset=st.sampled_from([0, 1e4]),
    size=st.sampled_from([1e-20, 1, 1e8]),
    dtype=st.sampled_from([np.float32, np.float64]),
    split=st.booleans(),
)
def test_exact_search_gives_the_float64_neighbours(rows, width, k, offset, size, dtype, split):
    points = ((blobs(rows, width, seed=rows)[0] + offset) * size).astype(dtype)
    k = min(k, rows - 1)
    assert np.array_equal(search(points, k, split=split), reference.neighbours(points, k))


@pytest.mark.parametrize("split", [False, True])
def test_equal_distances_go_to_the_lower_id(split):
    grid = np.indices((9, 9, 9)).reshape(3, -1).T.astype(np.float32)
    points = np.random.default_rng(0).permutation(grid)
    assert np.array_equal(search(points, 10, split=split), reference.neighbours(points, 10))


@pytest.mark.parametrize("cells", [1, 9])
def test_tight_groups_far_apart_do_not_cancel(cells):
    points = blobs(600, 20)[0] + 1e5 * (np.arange(600) % 2)[:, None]
    assert np.array_equal(search(points, 8, cells), reference.neighbours(points, 8))


def test_recall_grows_with_the_probes_and_no_neighbour_repeats():
    points = load_digits().data
    truth = reference.neighbours(points, 10)
    lists = [search(points, 10, 40, probes) for probes in (1, 4, 39)]
    recalls = [measure_recall(found, truth)[0] for found in lists]
    assert 0.7 < recalls[0] < 0.97 < recalls[1] < recalls[2] == 1
    assert all(len(set(row)) == 10 for row in lists[1].tolist())


@pytest.mark.parametrize("split", [False, True])
def test_torch_search_finds_the_true_neighbours(split):
    pytest.importorskip("torch")
    from klnp_spark.core.gpu import TorchSearch

    points = (blobs(3000, 225)[0] * 50 + 1e4).astype(np.float32)
    found = search(points, 30, split=split, engine=TorchSearch)
    assert measure_recall(found, reference.neighbours(points, 30))[0] >= 0.999


@given(st.integers(0, 1000), st.sampled_from([0, 1e-5]))
@settings(max_examples=20)
def test_copies_follow_their_first_row(seed, noise):
    rng = np.random.default_rng(seed)
    original = rng.integers(0, 40, 300)
    points = rng.normal(size=(40, 12))[original] + noise * rng.normal(size=(300, 12))
    first = np.array([np.flatnonzero(original == row)[0] for row in original])
    assert np.array_equal(find_leaders(points, space_of(points), 100 * noise), first)


def test_scaling():
    points = blobs(500, 5)[0] * [1, 1, 1, 1e4, 0] + 7
    assert space_of(points, "auto").standardised
    assert not space_of(points[:, :3], "auto").standardised
    pooled = pool([moments(points[:120]), moments(points[120:])])
    space = fit_space(pooled, "standard")
    assert space.embed(points).std(axis=0) / space.unit == pytest.approx([1, 1, 1, 1, 0])


def test_the_chosen_probes_are_the_fewest_that_find_the_samples_neighbours():
    points = load_digits().data
    space = space_of(points)
    cells = train_cells(points, space, 120)
    order = np.argsort(cell := cells.assign(points), kind="stable")
    points, cell = points[order], cell[order]
    nodes = Nodes(np.arange(len(points)), cell, points, np.full(len(points), np.inf))
    truth = reference.neighbours(points, 5)
    pairs = Pairs(cells, points, cell, cell[truth], 0.99)
    chosen = pairs.probes(points[truth[pairs.far]])

    def margin(probes):
        search = Search(cells, 5, nodes)
        search.within(cells.probes(points, cell, probes))
        recall, error = measure_recall(search.found().key.reshape(-1, 5), truth)
        return recall - 1.5 * error

    assert margin(chosen - 1) < 0.99 <= margin(chosen)


def test_rows_are_stacked_in_place_only_where_there_is_room():
    room = Room((5, 2), float)
    first, second = front(room, 2), np.ones((3, 2))
    first[:] = 7
    for top, bottom in (first, second), (first[1:], second), (first, np.ones((4, 2))):
        expected = np.vstack([top, bottom])
        assert np.array_equal(both := stacked(top, bottom), expected)
        assert np.shares_memory(both, room) == (top is first and bottom is second)
