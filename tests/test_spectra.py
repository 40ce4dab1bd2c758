"""Diffusion maps reproduce the Laplacians of simple shapes, and the solvers agree."""

import numpy as np
import pytest
from dense import angle, explained, on_circle
from numpy.testing import assert_allclose

from sparse_ad import AlternatingDiffusion, ChangingDiffusion, ConvergenceError, DiffusionMap, TimeCoupledDiffusion
from sparse_ad.datasets import loops
from sparse_ad.solver import arpack, multilevel


def circle(u):
    return on_circle(u), np.c_[on_circle(u), on_circle(2 * u)], [1, 1, 4, 4]


def interval(u):
    return np.pi * u[:, None], np.cos(np.pi * u[:, None] * [1, 2, 3]), [1, 4, 9]


def sphere(u):
    z, (c, s) = 2 * u - 1, on_circle(np.arange(len(u)) * (5**0.5 - 1) / 2).T
    x, y = c * np.sqrt(1 - z**2), s * np.sqrt(1 - z**2)
    return np.c_[x, y, z], np.c_[x, y, z, x * y, x * z, y * z, x * x - y * y, 3 * z * z - 1], [2] * 3 + [6] * 5


def rates(model):
    return -np.log(model.eigenvalues_)


@pytest.mark.parametrize("shape", [circle, interval, sphere])
@pytest.mark.parametrize("is_random", [False, True])
def test_default_settings_on_even_sampling(shape, is_random):
    u = np.random.default_rng(0).random(3000) if is_random else (np.arange(3000) + 0.5) / 3000
    points, functions, eigenvalues = shape(u)
    model = DiffusionMap(len(eigenvalues)).fit(points)
    assert_allclose(
        rates(model) / rates(model).mean(), eigenvalues / np.mean(eigenvalues), rtol=0.2 if is_random else 0.06
    )
    assert explained(model.embedding_, functions) > (0.97 if is_random else 0.999)


@pytest.mark.parametrize(("shape", "epsilon"), [(circle, 0.005), (interval, 0.001), (sphere, 0.015)])
def test_a_fixed_bandwidth_removes_uneven_sampling(shape, epsilon):
    n = 20_000 if shape is sphere else 2000  # the zero diagonal biases the rates by one sample's share of the kernel
    u = (np.arange(n) + 0.5) / n
    points, functions, eigenvalues = shape(u + 0.08 * np.sin(2 * np.pi * u))
    model = DiffusionMap(len(eigenvalues), bandwidth=epsilon).fit(points)
    assert_allclose(4 / epsilon * rates(model), eigenvalues, rtol=0.04)
    assert explained(model.embedding_, functions) > 0.999
    biased = DiffusionMap(len(eigenvalues), bandwidth=epsilon, alpha=0).fit(points)
    assert np.abs(4 / epsilon * rates(biased) / eigenvalues - 1).max() > 0.1


@pytest.mark.parametrize("solver", ["auto", "arpack"])
def test_both_members_of_each_eigenvalue_pair_are_found(solver):
    points, functions, _ = circle(np.arange(400) / 400)
    model = DiffusionMap(4, n_neighbors=14, eigen_solver=solver).fit(points)
    assert angle(model.embedding_, functions) < 1e-4


def test_a_tiny_gap_is_resolved():
    points, functions, _ = interval(np.arange(60_000) / 60_000)
    model = DiffusionMap(3, n_neighbors=14, robust=False).fit(points)
    assert 1 - model.eigenvalues_[0] < 1e-7
    assert explained(model.embedding_, functions) > 0.9999


def test_the_solvers_agree_across_a_gap():
    views, _ = loops(12_000)
    first, second = (AlternatingDiffusion(4, eigen_solver=name).fit(views) for name in ("multilevel", "arpack"))
    assert angle(first.embedding_, second.embedding_) < 0.01
    assert_allclose(1 - first.eigenvalues_, 1 - second.eigenvalues_, rtol=1e-3)


@pytest.mark.parametrize("solver", ["multilevel", "arpack"])
def test_bounded_work_ends_in_an_error_with_advice(solver, monkeypatch):
    monkeypatch.setattr(multilevel, "MAX_ITERATIONS", 1)
    monkeypatch.setattr(arpack, "MAX_PRODUCTS", 40)
    with pytest.raises(ConvergenceError, match=r"residuals.*n_neighbors"):
        DiffusionMap(eigen_solver=solver).fit(loops(2000)[0][0])


def test_arpack_is_the_only_solver_when_asked_for(monkeypatch):
    monkeypatch.delattr(multilevel.MultilevelSolver, "_start")
    views, x = loops(600)
    model = AlternatingDiffusion(refine=True, eigen_solver="arpack").fit(views)
    assert explained(model.embedding_, on_circle(x)) > 0.95
    assert AlternatingDiffusion(eigen_solver="arpack").fit(views).distances([0], [0, 1])[0, 1] > 0
    pairs = AlternatingDiffusion(order="pairs", eigen_solver="arpack").fit([*views, on_circle(x)])
    assert explained(pairs.embedding_, on_circle(x)) > 0.95
    assert TimeCoupledDiffusion(eigen_solver="arpack").fit(views).embeddings_.std(axis=1).min() > 0
    assert ChangingDiffusion(eigen_solver="arpack").fit(views).snapshot_embedding_.any()
    with pytest.raises(AttributeError, match="_start"):
        DiffusionMap().fit(views[0])


def test_more_pieces_than_the_block_holds():
    rng = np.random.default_rng(0)
    pose = rng.integers(0, 72, 1000)
    points = on_circle(pose / 72) + 0.002 * rng.standard_normal((1000, 2))
    model = DiffusionMap(n_neighbors=10, robust=False).fit(points)
    assert_allclose(model.eigenvalues_, 1, atol=1e-9)
    assert model.residuals_.max() < 1e-6
