"""Known common variables are found under default settings, and the rest is discarded."""

import logging
from itertools import permutations

import numpy as np
import pytest
from dense import explained, on_circle
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from scipy.stats import spearmanr

from sparse_ad import AlternatingDiffusion, DiffusionMap, new_directions
from sparse_ad.datasets import circle_r2, closed_curve, loops, tori, twisted_tori


def sensors(rng, *variables):
    """One view for each tuple of angles, of which the first is the weakest."""
    return [sum(closed_curve(x, rng) * (1 if at else 0.5) for at, x in enumerate(seen)) for seen in variables]


@pytest.mark.parametrize("scene", [tori, twisted_tori, loops])
@pytest.mark.parametrize(("refine", "least"), [(False, 0.98), (True, 0.97)])
def test_a_thousand_samples(scene, refine, least):
    model = AlternatingDiffusion(refine=refine)
    assert np.median([circle_r2(model.fit_transform(v), x) for v, x in (scene(1000, s) for s in range(5))]) >= least


@pytest.mark.parametrize("scene", [tori, twisted_tori, loops])
def test_twenty_thousand_samples(scene):
    views, x = scene(20_000, 7)
    model = AlternatingDiffusion().fit(views)
    assert circle_r2(model.embedding_, x) >= 0.995
    assert not model.excluded_.any()
    apart = np.abs((x[:500] - x[0] + 0.5) % 1 - 0.5)
    assert spearmanr(model.distances([0], range(500))[0], apart)[0] > 0.98


@pytest.mark.parametrize("n_views", [2, 3, 4])
def test_the_listing_order_changes_nothing(n_views):
    rng = np.random.default_rng(0)
    x = rng.random(3000)
    views = sensors(rng, *((x, rng.random(3000)) for _ in range(n_views)))
    expected = AlternatingDiffusion().fit_transform(views)
    for order in list(permutations(views))[1::5]:
        assert_array_equal(AlternatingDiffusion().fit_transform(order), expected)


@pytest.mark.parametrize("n_views", [3, 5])
def test_what_one_view_misses_is_discarded(n_views):
    rng = np.random.default_rng(1)
    x, y, z = rng.random((3, 4000))
    embedding = AlternatingDiffusion(4).fit_transform(sensors(rng, *[(x, y)] * (n_views - 1), (x, z)))
    assert circle_r2(embedding, x) > 0.98
    assert explained(embedding, on_circle(y)) < 0.02


def test_pairs_keep_what_any_two_share():
    rng = np.random.default_rng(2)
    x, y = rng.random((2, 12_500))
    views = sensors(rng, *((seen, rng.random(12_500)) for seen in (x, x, y, y)))
    model = AlternatingDiffusion(4, order="pairs").fit([view[500:] for view in views])
    new = model.transform([view[:500] for view in views])
    for seen in (x, y):
        assert explained(model.embedding_, on_circle(seen[500:])) > 0.99
        assert explained(new, on_circle(seen[:500])) > 0.99


def test_more_data_on_few_poses_does_not_break_the_circle(caplog):
    rng = np.random.default_rng(3)
    x, y, z = rng.integers(0, 30, (3, 40_000)) / 30
    views = [view + 0.002 * rng.standard_normal(view.shape) for view in sensors(rng, (x, y), (x, z))]
    with caplog.at_level(logging.INFO, "sparse_ad"):
        assert circle_r2(AlternatingDiffusion().fit_transform(views), x) > 0.95
    assert "fragments" in caplog.text
    assert circle_r2(AlternatingDiffusion(robust=False).fit_transform(views), x) < 0.5


def test_a_long_curve_is_not_short_circuited():
    x = np.random.default_rng(0).random(30_000)
    embedding = DiffusionMap(1).fit_transform(np.c_[on_circle(20 * x), 4 * x])
    assert explained(embedding, np.cos(np.pi * x)[:, None]) > 0.98


def clusters(n, count, rng):
    labels = rng.integers(0, count, n)
    return [10 * rng.standard_normal((count, 8))[labels] + rng.standard_normal((n, 8)) for _ in range(2)], labels


@pytest.mark.parametrize("count", [3, 50])
def test_true_clusters_stay_apart(count):
    views, labels = clusters(8000, count, np.random.default_rng(0))
    model = AlternatingDiffusion().fit(views)
    assert not model.excluded_.any()
    assert (labels[model.kneighbors(return_distance=False)] == labels[:, None]).all()


def test_one_view_in_pieces_is_nothing_special():
    views, x = tori(3000)
    views[0][:, 2] += 100 * np.random.default_rng(1).integers(0, 3, 3000)
    assert circle_r2(AlternatingDiffusion().fit_transform(views), x) > 0.99


@pytest.mark.parametrize("n_views", [1, 2])
def test_the_automatic_choice_drops_harmonics(n_views):
    rng = np.random.default_rng(0)
    u, v = rng.random((2, 4000))

    def choose(shared):
        views = [np.c_[shared, rng.random(4000)] for _ in range(2)]
        return (
            AlternatingDiffusion("auto").fit_transform(views)
            if n_views == 2
            else DiffusionMap("auto").fit_transform(shared)
        )

    for shared, wanted in [(on_circle(u), on_circle(u)), (np.c_[3.5 * u, v], np.cos(np.pi * np.c_[u, v]))]:
        embedding = choose(shared)
        assert embedding.shape[1] == 2
        assert explained(embedding, wanted) > 0.9
    views, labels = clusters(4000, 5, rng)
    embedding = (
        AlternatingDiffusion("auto").fit_transform(views)
        if n_views == 2
        else DiffusionMap("auto").fit_transform(views[0])
    )
    assert embedding.shape[1] == 4
    assert explained(embedding, np.eye(5)[labels]) > 0.999


def test_new_directions():
    u, v = np.pi * np.random.default_rng(0).random((2, 2000))
    assert new_directions(np.cos(np.c_[u, 2 * u, 3 * u, v, u + v])).tolist() == [0, 3]


def test_smoothing_leaves_what_only_one_view_sees():
    rng = np.random.default_rng(0)
    x, y, z = rng.random((3, 4000))
    views = sensors(rng, (x, y), (x, z))
    residual = views[0] - AlternatingDiffusion().fit(views).smooth(views[0], view=1)
    assert circle_r2(DiffusionMap().fit_transform(residual), y) > 0.95


def test_kneighbors_are_the_nearest_in_the_embedding():
    views, _ = tori(600)
    model = AlternatingDiffusion().fit([view[:500] for view in views])
    distances, _ = model.kneighbors(n_neighbors=4)
    assert_allclose(distances, np.sort(cdist(model.embedding_, model.embedding_))[:, 1:5], atol=1e-6)
    new = [view[500:] for view in views]
    assert_allclose(
        model.kneighbors(new, 3)[0], np.sort(cdist(model.transform(new), model.embedding_))[:, :3], atol=1e-6
    )
