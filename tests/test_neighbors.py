"""One contract for every neighbour search."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist

from sparse_ad.datasets import loops
from sparse_ad.neighbors import Barrier, build_index, general
from sparse_ad.neighbors.candidates import PrecomputedIndex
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
