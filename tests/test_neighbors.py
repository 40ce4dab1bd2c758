"""One contract for every neighbour search."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from scipy.stats import rankdata

from sparse_ad import AlternatingDiffusion
from sparse_ad.datasets import loops, tori
from sparse_ad.kernel.symmetry import symmetric_walk
from sparse_ad.neighbors import Barrier, Graph, build_index, general, tree
from sparse_ad.neighbors.candidates import PrecomputedIndex
from sparse_ad.neighbors.overlaps import first_guesses
from sparse_ad.neighbors.reduced import ReducedIndex
from sparse_ad.neighbors.scaling import Scaling
from sparse_ad.runtime import Runtime

RUNTIME = Runtime()


def make_index(kind, points):
    if kind == "precomputed":
        return PrecomputedIndex(cdist(points, points), np.arange(len(points)), 0, RUNTIME), lambda new: cdist(
            new, points
        )
    form = sparse.csr_array if kind == "sparse" else np.asarray
    return build_index(form(points), "manhattan" if kind == "manhattan" else "euclidean", 0, RUNTIME), form


@pytest.mark.parametrize("kind", ["tree", "sparse", "manhattan", "precomputed"])
@pytest.mark.parametrize("seed", range(6))
def test_small_searches_are_exact(kind, seed):
    rng = np.random.default_rng(seed)
    n, width, k = rng.integers(50, 900), rng.choice([1, 3, 20]), rng.integers(1, 25)
    points, new = (rng.standard_normal((rows, width)).round(seed + 1).astype("f4") for rows in (n, 30))
    points[: n // 3] = points[0] if seed % 2 else points[: n // 3]
    groups, window = (rng.integers(0, 3, n) if seed % 3 else None), 2 * (seed // 3)
    metric, rows = "cityblock" if kind == "manhattan" else "euclidean", np.arange(n)
    distances = cdist(points, points, metric)
    distances[np.abs(rows[:, None] - rows) <= window] = np.inf
    if groups is not None:
        distances[groups[:, None] == groups] = np.inf
    index, form = make_index(kind, points)
    graph = index.graph(k, Barrier.among(rows, groups, window))
    assert_allclose(graph.distances, np.sort(distances)[:, :k], rtol=1e-5)
    assert_allclose(graph.distances, np.take_along_axis(distances, graph.indices, 1), rtol=1e-5)
    assert (np.diff(np.sort(graph.indices)) > 0).all()
    assert_allclose(index.query(form(new), k).distances, np.sort(cdist(new, points, metric))[:, :k], rtol=1e-5)


@pytest.mark.parametrize("k", [1, 16, 17, 32, 70])
@pytest.mark.parametrize("window", [0, 40, 2**40])
def test_the_tree_is_exact_for_lists_of_any_length(k, window):
    rng, rows = np.random.default_rng(k), np.arange(700)
    points = np.cumsum(rng.standard_normal((700, 5)), axis=0).round().astype("f4")
    distances = np.where(np.abs(rows[:, None] - rows) <= window, np.inf, cdist(points, points))
    graph = build_index(points, "euclidean", 0, RUNTIME).graph(k, Barrier.among(rows, None, window))
    assert_allclose(graph.distances, np.sort(distances)[:, :k], rtol=1e-6)
    listed = np.where(graph.indices < 0, np.inf, np.take_along_axis(distances, graph.indices, 1))
    assert_allclose(graph.distances, listed, rtol=1e-6)
    assert all(len(set(row[row >= 0])) == (row >= 0).sum() for row in graph.indices)


def recall(graph, points, metric="euclidean"):
    exact = np.sort(cdist(points[:300], points, metric))[:, graph.indices.shape[1]]
    return np.mean(graph.distances[:300] <= exact[:, None] * (1 + 1e-5))


@pytest.mark.parametrize("scene", [{}, {"n_private": 3}, {"noise": 1.0}])
def test_the_tree_holds_its_recall_on_any_thread_count(scene):
    points = loops(15_000, **scene)[0][0]
    graphs = [
        build_index(points, "euclidean", 0, Runtime(jobs)).graph(15, Barrier.among(np.arange(15_000)))
        for jobs in (1, 3)
    ]
    assert recall(graphs[0], points) > 0.95
    assert_array_equal(graphs[0].indices, graphs[1].indices)


def test_an_approximate_query_does_not_depend_on_its_batch():
    points = loops(12_000, n_private=3)[0][0]
    index = build_index(points[:9000], "euclidean", 0, RUNTIME)
    assert_array_equal(index.query(points[9000:], 15).indices[::97], index.query(points[9000::97].copy(), 15).indices)


def wide_points(kind, n=7000, width=203):
    rng = np.random.default_rng(0)
    spreads = np.ones(width) if kind == "isotropic" else 1 / np.arange(1, width + 1)
    points = rng.standard_normal((n, width)) * spreads @ np.linalg.qr(rng.standard_normal((width, width)))[0]
    if kind == "outliers":
        points[-200:] = 1e6 * rng.standard_normal((200, width))
    return points.astype("f4")


@pytest.mark.parametrize("kind", ["decaying", "outliers", "isotropic"])
def test_wide_points_are_reduced_only_if_that_keeps_their_neighbours(kind):
    points, groups = wide_points(kind), np.arange(7000) % 3
    index = build_index(points, "euclidean", 0, RUNTIME, is_thrifty=True)
    assert isinstance(index, ReducedIndex) == (kind != "isotropic")
    graph = index.graph(15, Barrier.among(np.arange(7000)))
    assert recall(graph, points) > 0.9
    exact = np.take_along_axis(cdist(points[:300], points), graph.indices[:300], 1)
    assert_allclose(graph.distances[:300], exact, rtol=1e-5)
    assert (groups[index.graph(5, Barrier.among(np.arange(7000), groups)).indices] != groups[:, None]).all()
    assert_array_equal(
        index.query(points[:900] * 1.1, 15).indices[::97], index.query(points[:900:97] * 1.1, 15).indices
    )


def test_the_work_for_a_row_is_bounded_at_a_high_dimension(monkeypatch):
    pairs, search = [], tree.search
    monkeypatch.setattr(tree, "search", lambda *job: pairs.append(search(*job)) or pairs[-1])

    def work(n):
        pairs.clear()
        points = np.random.default_rng(0).standard_normal((n, 24), "f4")
        build_index(points, "euclidean", 0, Runtime(1), is_thrifty=True).graph(15, Barrier.among(np.arange(n)))
        return sum(pairs) / n

    assert work(120_000) < 1.5 * work(30_000)


@pytest.mark.parametrize("n", [40, 8192, 8193, 30_000])
def test_a_walk_has_the_edges_that_either_end_lists(n):
    rng = np.random.default_rng(n)
    indices = ((np.arange(n)[:, None] + np.cumsum(rng.integers(1, n // 6, (n, 5)), axis=1)) % n).astype("i4")
    weights = rng.random((n, 5), "f4") + 1
    indices[::7, 3:] = -1
    rows, slots = np.nonzero(indices >= 0)
    listed = sparse.csr_array((weights[rows, slots], (rows, indices[rows, slots])), (n, n))
    walk = symmetric_walk(Graph(indices, weights), weights, RUNTIME)
    assert (walk.affinities().copy() != listed.maximum(listed.T)).nnz == 0


def test_a_block_of_copies_makes_no_hub():
    points = np.random.default_rng(0).random((20_000, 3), "f4")
    points[:15_000] = points[0]
    graph = build_index(points, "euclidean", 0, RUNTIME).graph(15, Barrier.among(np.arange(20_000)))
    assert not graph.distances[:15_000].any()
    assert np.bincount(graph.indices.ravel()).max() < 200


@pytest.mark.parametrize(("width", "metric", "name"), [(4, "manhattan", "cityblock"), (64, "euclidean", "euclidean")])
def test_large_views_go_to_a_library(width, metric, name, monkeypatch):
    monkeypatch.setattr(general, "EXACT_ROWS", 100)
    points, groups = loops(2000)[0][0][:, :width].copy(), np.arange(2000) % 2
    index = general.GeneralIndex(points, metric, 0, RUNTIME)
    assert recall(index.graph(10, Barrier.among(np.arange(2000))), points, name) > 0.95
    barred = index.graph(10, Barrier.among(np.arange(2000), groups))
    assert (barred.indices >= 0).all()
    assert (groups[barred.indices] != groups[:, None]).all()


def test_metrics_that_only_pynndescent_defines():
    points = np.random.default_rng(0).dirichlet(np.ones(6), 200).astype("f4")
    graph = build_index(points, "hellinger", 0, RUNTIME).graph(5, Barrier.among(np.arange(200)))
    assert_allclose(graph.distances, np.sort(cdist(points**0.5, points**0.5))[:, 1:6] / 2**0.5, atol=1e-4)


def test_sparse_rows_with_few_shared_features():
    points = sparse.random_array((3000, 2000), density=0.002, rng=0, dtype="f4", format="csr")
    points.data -= 0.3
    graph = build_index(points, "euclidean", 0, RUNTIME).graph(10, Barrier.among(np.arange(3000)))
    assert_allclose(graph.distances[:200], np.sort(cdist(points[:200].toarray(), points.toarray()))[:, 1:11], atol=1e-6)


def test_the_order_in_which_rows_are_searched_changes_nothing(monkeypatch):
    (views, _), groups = tori(3000), np.arange(3000) // 7
    plain = AlternatingDiffusion(exclude_window=3).fit(views, groups=groups)
    monkeypatch.setattr("sparse_ad.engine.problem.CACHED_ROWS", 1000)
    monkeypatch.setattr("sparse_ad.neighbors.geometry.BLOCK_VALUES", 1024)
    ordered = AlternatingDiffusion(exclude_window=3).fit(views, groups=groups)
    assert not np.array_equal(ordered._fit.core.rows, plain._fit.core.rows)
    np.testing.assert_allclose(ordered.propagate(range(20)), plain.propagate(range(20)), atol=1e-6)
    np.testing.assert_allclose(ordered.transform(views), ordered.embedding_, atol=1e-6)


def test_sparse_rows_start_from_those_that_share_rare_features():
    rng, kinds = np.random.default_rng(0), np.arange(3000) % 100
    columns = np.c_[rng.integers(4, size=(3000, 3)), 4 + 20 * kinds[:, None] + rng.integers(20, size=(3000, 8))]
    values = np.tile([9] * 3 + [1] * 8, 3000).astype("f4")
    points = sparse.coo_array((values, (np.arange(3000).repeat(11), columns.ravel()))).tocsr()
    guesses = first_guesses(points, 10, 0, RUNTIME)
    assert np.mean(kinds[guesses[:, :5]] == kinds[:, None]) > 0.9
    assert np.bincount(guesses.ravel()).max() < 100  # from a few hubs, descent would get nowhere


def test_edges_added_to_a_walk_merge_with_its_own():
    points = np.random.default_rng(0).random((60, 2), "f4")
    graph = build_index(points, "euclidean", 0, RUNTIME).graph(9, Barrier.among(np.arange(60)))
    walk = symmetric_walk(graph, graph.distances, RUNTIME)
    edges = sparse.csr_array(np.where(cdist(points, points) // 0.1 % 3 == 1, 0.5, 0))
    total, expected = walk.plus(edges, RUNTIME), (walk.affinities() + edges).toarray()
    assert_allclose(total.affinities().toarray(), expected, rtol=1e-6)
    assert_allclose(total.degree, expected.sum(axis=1), rtol=1e-6)
    assert len(total.indices) == np.count_nonzero(expected) < len(walk.indices) + edges.nnz


@pytest.mark.parametrize("n", [1, 2, 300])
def test_ranks_are_shared_by_ties_and_run_straight_between_values(n):
    sample = np.random.default_rng(n).standard_cauchy((n, 3)).round()
    new, ranks = np.r_[sample, sample + 0.3, 9 * sample - 1], (rankdata(sample, axis=0) - 0.5) / n
    for feature, found in enumerate(Scaling.ranks(sample).apply(new).T):
        values, first = np.unique(sample[:, feature], return_index=True)
        assert_allclose(found, np.interp(new[:, feature], values, ranks[first, feature]))
