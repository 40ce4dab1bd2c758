"""The sparse engine gives what the paper's dense algorithms give."""

from itertools import permutations

import dense
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

from sparse_ad import AlternatingDiffusion, DiffusionMap
from sparse_ad.datasets import loops, tori
from sparse_ad.solver.multilevel import MultilevelSolver

N = 150
FULL = {"n_neighbors": N - 1, "self_loops": True, "robust": False}
KERNELS = pytest.mark.parametrize(
    ("params", "kernel"), [({"bandwidth": 12.0}, {"epsilon": 12.0}), ({"bandwidth_neighbor": 7}, {"rank": 7})]
)


@KERNELS
@pytest.mark.parametrize("n_steps", [0, 0.5, 1, 2.5, 3])
def test_algorithm_1(params, kernel, n_steps):
    views, _ = tori(N)
    model = AlternatingDiffusion(order="given", **FULL, **params).fit(views)
    kernels, rows, cols = [dense.markov(view, **kernel) for view in views], [3, 0, 77], np.arange(40, N)
    assert_allclose(model.propagate(rows, n_steps), dense.propagated(kernels, int(2 * n_steps)).T[rows], atol=1e-6)
    expected = dense.diffusion_distances(kernels, int(2 * n_steps))
    assert_allclose(model.distances(rows, cols, n_steps), expected[np.ix_(rows, cols)], atol=1e-6)
    assert_allclose(model.distances(cols, rows, n_steps), expected[np.ix_(cols, rows)], atol=1e-6)


@KERNELS
@pytest.mark.parametrize("solver", ["multilevel", "arpack"])
@pytest.mark.parametrize(("t", "alpha"), [(1, 1), (3, 0.5), (2, 0)])
def test_algorithm_2(params, kernel, solver, t, alpha):
    view = tori(N)[0][0]
    model = DiffusionMap(5, t=t, alpha=alpha, eigen_solver=solver, **FULL, **params).fit(view)
    values, coordinates = dense.diffusion_map(dense.affinities(cdist(view, view), **kernel), t, alpha)
    assert_allclose(model.eigenvalues_, values[:5], atol=1e-6)
    assert_allclose(model.embedding_, dense.with_signs_of(model.embedding_, coordinates[:, :5]), atol=1e-5)
    assert_allclose(model.distances(range(9), None), cdist(coordinates[:9], coordinates), atol=1e-5)


@KERNELS
def test_step_5(params, kernel):
    views, _ = tori(N)
    model = AlternatingDiffusion(order="given", refine=True, **FULL, **params).fit(views)
    walk = dense.propagated([dense.markov(view, **kernel) for view in views], 2).T
    values, vectors = np.linalg.eigh(walk / walk.sum(axis=0) @ walk.T)
    values, vectors = values[-2:-12:-1], vectors[:, -2:-12:-1]
    time = max(1, np.log(0.01) / np.log(values[-1]), -1 / np.log(values[0]))
    places = vectors * values ** (time / 2) * np.sqrt(N)
    assert_allclose(model.distances(), cdist(places, places), atol=1e-5)
    _, refined = dense.diffusion_map(dense.affinities(cdist(places, places), rank=(N - 1) // 2))
    assert_allclose(model.embedding_, dense.with_signs_of(model.embedding_, refined[:, :2]), atol=1e-5)


@pytest.mark.parametrize("n_views", [2, 3])
@pytest.mark.parametrize("solver", ["multilevel", "arpack"])
def test_the_default_sparse_graph_averages_over_orders(n_views, solver):
    views, x = loops(400)
    views = [*views, dense.on_circle(x)][:n_views]
    model = AlternatingDiffusion(4, eigen_solver=solver, robust=False).fit(views)
    kernels = [dense.markov(view, rank=7, n_neighbors=15) for view in views]
    values, coordinates = dense.principal_coordinates(kernels, 4)
    assert_allclose(model.eigenvalues_, values, atol=1e-6)
    assert_allclose(model.embedding_, dense.with_signs_of(model.embedding_, coordinates), atol=1e-4)
    assert model.residuals_.max() < 1e-6
    squares = np.mean([dense.diffusion_distances(order, n_views) ** 2 for order in permutations(kernels)], axis=0)
    assert_allclose(model.distances([1, 2], None, 1), np.sqrt(squares[1:3]), atol=1e-6)
    assert_allclose(model.smooth(x, view=1), kernels[1].T @ x, atol=1e-6)


@pytest.mark.parametrize("n_views", [1, 2])
def test_the_float32_solver_of_larger_fits(n_views, monkeypatch):
    precisions, finish = [], MultilevelSolver.finish
    monkeypatch.setattr(
        MultilevelSolver, "finish", lambda self, *how: precisions.append(self.dtype) or finish(self, *how)
    )
    views = loops(2600)[0]
    if n_views == 1:
        model = DiffusionMap(2, robust=False).fit(views[0])
        values, coordinates = dense.diffusion_map(dense.affinities(cdist(views[0], views[0]), rank=7, n_neighbors=15))
    else:
        model = AlternatingDiffusion(2, robust=False).fit(views)
        kernels = [dense.markov(view, rank=7, n_neighbors=15) for view in views]
        values, coordinates = dense.principal_coordinates(kernels, 2)
    assert precisions == [np.float32]
    assert_allclose(1 - model.eigenvalues_, 1 - values[:2], rtol=1e-3)
    assert dense.angle(model.embedding_, coordinates[:, :2]) < 0.005


def test_many_views_take_the_mean_walk_while_it_is_still_sparse():
    rng = np.random.default_rng(0)
    x = rng.random(1200)
    views = [dense.on_circle(x) + 0.002 * rng.standard_normal((1200, 2)) for _ in range(4)]
    model = AlternatingDiffusion(n_neighbors=6, robust=False).fit(views)
    mean = np.mean([dense.markov(view, rank=3, n_neighbors=6) for view in views], axis=0)
    for n_steps in (0.25, 2):
        assert_allclose(
            model.propagate([5, 9], n_steps), dense.propagated([mean], int(4 * n_steps)).T[[5, 9]], atol=1e-5
        )


def test_n_steps_raises_the_product_to_a_power():
    views, _ = tori(N)
    model = AlternatingDiffusion(3, n_steps=2, order="given", robust=False).fit(views)
    walk = dense.propagated([dense.markov(view, rank=7, n_neighbors=15) for view in views], 4).T
    assert_allclose(model.eigenvalues_, np.linalg.eigvalsh(walk / walk.sum(axis=0) @ walk.T)[-2:-5:-1], atol=1e-6)
