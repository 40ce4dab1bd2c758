"""TimeCoupledDiffusion over many snapshots, where all but the trivial eigenvalue fall below rounding."""

import numpy as np
import pytest
from dense import explained, on_circle, with_signs_of
from scipy.spatial.distance import cdist
from time_coupling import dense_twin

from sparse_ad import TimeCoupledDiffusion

N = 300


def noisy_circles(count, noise, n=N):
    rng = np.random.default_rng(0)
    circle = on_circle(rng.random(n))
    return circle + noise * rng.standard_normal((count, n, 2)), circle


@pytest.mark.parametrize(
    ("count", "noise", "options"),
    [
        (60, 0.5, {}),
        (60, 0.5, {"anchor": "first", "eigen_solver": "arpack"}),
        (60, 100, {}),  # nothing persists
        (3, 100, {}),  # eigenvalues close together
        (40, 0.02, {}),  # these two lie on either side of the change of solver
        (40, 0.12, {}),
    ],
)
def test_agrees_with_a_dense_twin(count, noise, options):
    snapshots = noisy_circles(count, noise)[0]
    model = TimeCoupledDiffusion(robust=False, **options).fit(snapshots)
    values, twin, product = dense_twin(snapshots, 2, model.anchor)
    np.testing.assert_allclose(model.eigenvalues_, values, rtol=1e-4)
    assert (np.abs(with_signs_of(twin, model.embedding_) - twin) < 1e-3 * twin.std(axis=0)).all()
    np.testing.assert_allclose(model.distances([0, 1], [2, 3]), cdist(product[:2], product[2:4]), rtol=1e-3)


def test_earlier_times_agree_with_the_twin_too():
    snapshots = noisy_circles(30, 0.6, 120)[0]
    embeddings = TimeCoupledDiffusion(robust=False).fit(snapshots).embeddings_
    for count in 2, 20:
        twin = dense_twin(snapshots[:count], 2)[1]
        np.testing.assert_allclose(with_signs_of(twin, embeddings[count - 1]), twin, atol=1e-3 * twin.std())


def test_coordinates_far_below_the_first_are_found_and_extended():
    """Two clusters never mix, so the first eigenvalue is 1, and the circle within one of them has 1e-24 or less."""
    snapshots, circle = noisy_circles(100, 0.5, 2 * N)
    snapshots[:, N:] = 50 + 3 * np.random.default_rng(1).standard_normal((100, N, 2))
    model = TimeCoupledDiffusion(3).fit(snapshots)
    assert model.eigenvalues_[1] < 1e-24 * model.eigenvalues_[0]
    twin = dense_twin(snapshots[:, :N], 2)[1]
    assert explained(model.embedding_[:N, 1:] / twin.std(), twin / twin.std()) > 0.999
    assert explained(model.transform(snapshots[:, :N] + 1e-3)[:, 1:] / twin.std(), twin / twin.std()) > 0.9
    assert explained(twin / twin.std(), circle[:N]) > 0.5


def test_a_product_too_long_for_float64_keeps_its_shape():
    snapshots, circle = noisy_circles(700, 0.6, 200)
    model = TimeCoupledDiffusion().fit(snapshots)
    assert model.eigenvalues_[0] == pytest.approx(1e-100, rel=1e-9, abs=0)
    assert explained(model.embedding_ / model.embedding_.std(axis=0), circle) > 0.4
    distances, indices = model.kneighbors(n_neighbors=1)
    gaps = np.linalg.norm(model.embedding_ - model.embedding_[indices[:, 0]], axis=1)
    assert distances[:, 0].max() == pytest.approx(gaps.max(), rel=1e-3, abs=0)


def test_seeds_and_threads_agree_on_many_samples():
    snapshots = noisy_circles(30, 0.6, 8000)[0] * [1, 0.8]
    first, threaded, reseeded = (
        TimeCoupledDiffusion(random_state=seed, n_jobs=jobs).fit_transform(snapshots)
        for seed, jobs in ((0, 1), (0, 3), (1, 1))
    )
    np.testing.assert_array_equal(first, threaded)
    assert min(abs(np.corrcoef(*pair)[0, 1]) for pair in zip(first.T, reseeded.T, strict=True)) > 0.99
