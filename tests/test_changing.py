"""ChangingDiffusion and TimeCoupledDiffusion against dense twins and known variables."""

import threading
from functools import reduce
from pathlib import Path

import numpy as np
import pytest
from double_gyre import cores
from evolving_manifold import embeddings_by_method, movement
from scipy.spatial.distance import cdist, pdist, squareform
from scipy.stats import spearmanr
from time_coupling import dense_kernel as sparse_kernel

from sparse_ad import ChangingDiffusion, TimeCoupledDiffusion, datasets, load
from sparse_ad.estimators.changing import snapshot as fitting

FIXTURES = Path(__file__).parent / "fixtures"
N = 40
FULL = {"n_neighbors": N - 1, "self_loops": True, "bandwidth": 3.0}
ESTIMATORS = [ChangingDiffusion, TimeCoupledDiffusion]


def small_snapshots():
    rng = np.random.default_rng(0)
    return [rng.standard_normal((N, width)) for width in (2, 3, 4)]


def full_kernel(points):
    return np.exp(-cdist(points, points, "sqeuclidean") / FULL["bandwidth"])


def heat(kernel, t):
    root = np.sqrt(kernel.sum(axis=1))
    return np.linalg.matrix_power(kernel / np.outer(root, root), 4096 if t == np.inf else t)


def relative_errors(model, powers):
    change = np.linalg.norm(powers[0] - powers[-1], axis=1)
    between = squareform(pdist(np.reshape(powers, (len(powers), -1))))
    pairs = (model.change(0, -1), change), (model.global_distances_, between)
    return [np.linalg.norm(found - true) / np.linalg.norm(true) for found, true in pairs]


def circle(n, seed=0):
    rng = np.random.default_rng(seed)
    x = (np.arange(n) + rng.random(n)) / n
    return np.c_[np.cos(2 * np.pi * x), np.sin(2 * np.pi * x)], x


@pytest.mark.parametrize(("t", "rank"), [(1, N), (3, N), (np.inf, N), (2, 5)])
def test_full_graphs_match_dense_powers(t, rank):
    snapshots = small_snapshots()
    model = ChangingDiffusion(rank, t=t, rank=rank, reference=1, **FULL).fit(snapshots)
    powers = [heat(full_kernel(snapshot), t) for snapshot in snapshots]
    assert max(relative_errors(model, powers)) < 1e-5
    np.testing.assert_allclose(model.distances(0, None, 2, [3, 1]), cdist(powers[0], powers[2][[3, 1]]), atol=1e-6)
    if rank == N:
        np.testing.assert_allclose(cdist(*model.embeddings_[[0, 2]]), cdist(powers[0], powers[2]), atol=1e-6)


@pytest.mark.parametrize(("n", "t"), [(60, "auto"), (800, "auto"), (500, 12), (2600, 2)])
def test_sparse_graphs_match_exact_propagation(n, t):
    snapshots = datasets.evolving_barbell(n, 3)[0]
    model = ChangingDiffusion(t=t).fit(snapshots)
    powers = [heat(sparse_kernel(snapshot), int(model.t_)) for snapshot in snapshots]
    assert max(relative_errors(model, powers)) < 0.05


def test_a_pair_that_breaks_away_keeps_swinging_and_takes_no_axis():
    points, x = circle(400)
    broken = points.copy()
    broken[:2] = [[9, 9], [9, 9.01]]
    model = ChangingDiffusion().fit([broken, points])
    assert max(relative_errors(model, [heat(sparse_kernel(each), model.t_) for each in (broken, points)])) < 0.05
    assert set(np.argsort(model.change())[-2:]) == {0, 1}
    assert datasets.circle_r2(model.embeddings_[0, 2:], x[2:]) > 0.9


@pytest.mark.parametrize("t", ["auto", 2, np.inf])
def test_identical_snapshots_give_zero(t):
    points = circle(300)[0]
    model = ChangingDiffusion(t=t).fit([points] * 3)
    assert not model.change(0, 2).any() and not model.global_distances_.any() and not model.snapshot_embedding_.any()


def test_sensors_of_one_shape_share_an_embedding():
    points, x = circle(500)
    first, second = ChangingDiffusion().fit_transform([points, datasets.closed_curve(x, np.random.default_rng(1))])
    assert datasets.circle_r2(first, x) > 0.98
    assert np.linalg.norm(first - second) < 0.1 * np.linalg.norm(first)


def test_true_clusters_stay_apart_and_raise_the_rank():
    rng = np.random.default_rng(0)
    points = np.repeat(100 * rng.standard_normal((35, 10)), 20, axis=0) + rng.standard_normal((700, 10))
    model = ChangingDiffusion(t=np.inf).fit([points, points])
    assert len(model.eigenvalues_[0]) > 35
    same, other = model.distances(0, [0], 1, [1, 20])[0]
    assert same < other / 3


def test_fragments_of_one_shape_are_seen_whole():
    rng = np.random.default_rng(0)
    x = rng.integers(240, size=8000) / 240
    poses = np.c_[np.cos(2 * np.pi * x), np.sin(2 * np.pi * x)]
    model = ChangingDiffusion().fit(poses + 0.0005 * rng.standard_normal((2, *poses.shape)))
    assert min(datasets.circle_r2(embedding, x) for embedding in model.embeddings_) > 0.8


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("in_both", [False, True])
def test_copies_and_an_outlier_do_no_harm(estimator, in_both):
    points, x = circle(200)
    first, x = np.vstack([points, points[[0] * 30]]), np.r_[x, [x[0]] * 30]
    second = first.copy() if in_both else first + 0.02 * np.random.default_rng(0).standard_normal(first.shape)
    first[100] = 1e4
    embedding = estimator().fit([first, second]).embeddings_[-1]
    assert embedding.shape == (230, 2) and datasets.circle_r2(embedding, x) > 0.9


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize(
    ("second", "message"),
    [
        (np.ones((N, 2)), "snapshot 1 has all its rows equal"),
        (np.full((N, 2), np.inf), "snapshot 1 contains infinity"),
        (np.eye(5), "snapshot 1 has 5"),
    ],
)
def test_errors_name_the_snapshot(estimator, second, message):
    with pytest.raises(ValueError, match=message):
        estimator().fit([small_snapshots()[0], second])


@pytest.mark.parametrize(
    ("model", "snapshots", "message"),
    [
        (ChangingDiffusion(), np.eye(5), "list of snapshots"),
        (TimeCoupledDiffusion(), [], "empty"),
        (ChangingDiffusion(t=-1), small_snapshots(), "t must be"),
        (ChangingDiffusion(reference=3), small_snapshots(), "reference must be"),
        (ChangingDiffusion(N + 1), small_snapshots(), "n_components"),
        (TimeCoupledDiffusion(anchor=None), small_snapshots(), "anchor must be"),
    ],
)
def test_bad_settings_are_refused(model, snapshots, message):
    with pytest.raises(ValueError, match=message):
        model.fit(snapshots)


@pytest.mark.parametrize("n", [2, 3, 15, 16])
def test_tiny_snapshots(n):
    snapshots = [snapshot[:n] for snapshot in small_snapshots()]
    model = ChangingDiffusion(1, t=3).fit(snapshots)
    powers = [heat(sparse_kernel(snapshot, n - 1), 3) for snapshot in snapshots]
    np.testing.assert_allclose(model.change(), np.linalg.norm(powers[0] - powers[-1], axis=1), atol=1e-5)
    assert np.isfinite(model.snapshot_embedding_).all()
    assert np.isfinite(ChangingDiffusion(1).fit(snapshots).change()).all()


@pytest.mark.parametrize(("largest", "n_steps"), [(1, 100), (2, 1000)])
def test_graph_of_graphs_orders_the_standard_map(largest, n_steps):
    kicks = np.linspace(0.1, largest, 12)
    model = ChangingDiffusion().fit(datasets.standard_map(600, kicks, n_steps)[0])
    assert abs(spearmanr(model.snapshot_embedding_[:, 0], kicks).statistic) >= 0.99


@pytest.mark.parametrize("anchor", ["first", "last"])
def test_time_coupled_matches_a_dense_twin_at_every_time(anchor):
    snapshots, walks = small_snapshots(), []
    model = TimeCoupledDiffusion(3, anchor=anchor, **FULL).fit(snapshots)
    for snapshot, embedding in zip(snapshots, model.embeddings_, strict=True):
        kernel = full_kernel(snapshot)
        kernel /= np.outer(kernel.sum(axis=1), kernel.sum(axis=1))
        walks.append(kernel / kernel.sum(axis=1, keepdims=True))
        product = reduce(np.matmul, walks if anchor == "first" else walks[::-1])
        vectors, values, _ = np.linalg.svd(product / np.sqrt(product.sum(axis=0)))
        twin = np.sqrt(N) * (vectors * values)[:, 1:4]
        np.testing.assert_allclose(embedding, twin * np.sign(np.sum(twin * embedding, axis=0)), atol=1e-5)
    np.testing.assert_allclose(model.distances(), cdist(product, product), atol=1e-6)


def test_first_coordinate_separates_the_gyres():
    snapshots = datasets.double_gyre(1500, 11, duration=5)
    left, right = cores(TimeCoupledDiffusion().fit_transform(snapshots)[:, 0], snapshots[0])
    assert (np.outer(left, right) < 0).all()


def test_coupling_steadies_the_embedding():
    methods = embeddings_by_method(datasets.evolving_barbell(500, 12)[0])
    decoupled, last, first = map(movement, methods.values())
    assert last < decoupled and first <= decoupled / 2


@pytest.mark.parametrize("t", [2, 50, np.inf])
def test_changing_saves_and_loads(tmp_path, t):
    model = ChangingDiffusion(t=t, rank=6).fit(small_snapshots())
    model.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.change(0, 1), model.change(0, 1))
    np.testing.assert_array_equal(loaded.snapshot_embedding_, model.snapshot_embedding_)


@pytest.mark.parametrize("name", ["changing", "time-coupled"])
def test_saved_fixtures_still_load(name):
    loaded = load(FIXTURES / f"{name}-format-1.sad")
    fresh = type(loaded)(**loaded.get_params()).fit(small_snapshots())
    np.testing.assert_allclose(loaded.embeddings_, fresh.embeddings_, atol=1e-5)
    if name == "changing":
        np.testing.assert_allclose(loaded.change(), fresh.change(), atol=1e-6)
    else:
        np.testing.assert_allclose(loaded.transform(small_snapshots()), fresh.embedding_, atol=1e-5)


def test_an_interruption_stops_the_snapshots_on_other_threads(monkeypatch):
    fit, has_begun, blocks = fitting.fit_snapshot, threading.Event(), []

    def endless(job, runtime):
        if job.name == "snapshot 0":
            return fit(job, runtime)
        if threading.current_thread() is threading.main_thread():
            has_begun.wait(60)
            raise KeyboardInterrupt  # a real SIGINT is ignored when the tests run in the background
        has_begun.set()
        runtime.map(lambda block: blocks.append(threading.Event().wait(0.01)), range(2000))

    monkeypatch.setattr(fitting, "fit_snapshot", endless)
    with pytest.raises(KeyboardInterrupt):
        ChangingDiffusion(n_jobs=2).fit(small_snapshots())
    assert has_begun.is_set() and len(blocks) < 2000


def test_a_query_needs_less_memory_than_its_fit():
    snapshots = datasets.evolving_barbell(3000, 2)[0]
    model = ChangingDiffusion(t=2, memory_limit="64GiB").fit(snapshots)
    runtime, budgets = model._distances.runtime, []
    reserve = runtime.reserve
    runtime.reserve = lambda *sizes: budgets.append(reserve(*sizes))
    model.distances(0, [0], 1, None)
    assert budgets[0].needed < model.plan(snapshots).budget.needed
