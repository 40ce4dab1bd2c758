"""Graphs in pieces are arranged by their distances, and selection removes nothing real."""

import numpy as np
import pytest
from dense import explained, on_circle
from scipy.stats import spearmanr

from sparse_ad import AlternatingDiffusion, ChangingDiffusion, DiffusionMap, TimeCoupledDiffusion
from sparse_ad.datasets import circle_r2, loops, tori

pytestmark = pytest.mark.filterwarnings("ignore::sparse_ad.DataWarning")


def poses(n, seed, private, count=72):
    rng = np.random.default_rng(seed)
    x = rng.integers(count, size=n) / count
    return [np.c_[on_circle(x), private * rng.random(n)] + 0.003 * rng.standard_normal((n, 3)) for _ in "ab"], x


@pytest.mark.parametrize("private", [0, 0.3])
@pytest.mark.parametrize("n", [700, 1200, 2000, 3200, 5000, 15_000])
def test_a_motor_s_positions_on_both_sides_of_falling_apart(n, private):
    views, x = poses(n, n, private)
    model = AlternatingDiffusion(random_state=n).fit(views)
    assert circle_r2(model.embedding_, x) > 0.95
    assert model.excluded_.mean() < 0.01


@pytest.mark.parametrize("count", [8, 20, 72])
def test_one_view_in_pieces_that_have_a_length_of_their_own(count):
    (view, _), x = poses(9000, 0, 3 / count, count)
    assert circle_r2(DiffusionMap().fit_transform(view), x) > 0.95


def test_families_of_pieces():
    rng = np.random.default_rng(0)
    family, member = rng.integers(12, size=6000), rng.integers(6, size=6000)
    points = 100 * on_circle(family / 12) + on_circle(member / 6)
    views = [points + 0.01 * rng.standard_normal((6000, 2)) for _ in "ab"]
    assert circle_r2(AlternatingDiffusion().fit_transform(views), family / 12) > 0.95


@pytest.mark.parametrize("levels", [8, 20, 50, 120])
@pytest.mark.parametrize("seed", range(2))
def test_rows_between_levels_hold_the_graph_together(levels, seed):
    rng = np.random.default_rng(seed)
    x = rng.random(3000)
    views = [np.round(levels * x + 0.3 * rng.standard_normal(3000))[:, None] for _ in "ab"]
    assert abs(spearmanr(AlternatingDiffusion().fit_transform(views)[:, 0], x).statistic) > 0.98


@pytest.mark.parametrize("distance", [15, 25, 100])
def test_two_far_clusters_are_no_outliers(distance):
    rng, kind = np.random.default_rng(0), np.minimum(np.arange(5000) // 100, 2)
    views = [rng.standard_normal((5000, 20)) + distance * np.eye(3, 20)[kind] * (kind < 2)[:, None] for _ in "ab"]
    model = AlternatingDiffusion().fit(views)
    assert not model.excluded_.any()
    assert explained(model.embedding_, np.eye(3)[kind]) > 0.99


def recall(model, members):
    return np.mean(model.kneighbors(return_distance=False)[:members] < members)


@pytest.mark.parametrize(("n", "size"), [(10_000, 30), (10_000, 45), (20_000, 55), (20_000, 100)])
def test_a_rare_type_stays_distinct_and_displaces_nothing(n, size):
    (views, x), rng = loops(n), np.random.default_rng(0)
    for view in views:
        view[:size] = rng.standard_normal(64) / 2 + 0.03 * rng.standard_normal((size, 64))
    model = AlternatingDiffusion().fit(views)
    assert not model.excluded_.any()
    assert circle_r2(model.embedding_[size:], x[size:]) > 0.99
    assert recall(model, size) > 0.95

    kinds = np.r_[np.full(size, 5), rng.integers(5, size=n - size)]
    views = [1.5 * rng.standard_normal((6, 20))[kinds] + rng.standard_normal((n, 20)) for _ in "ab"]
    for count in (4, 10):
        model = AlternatingDiffusion(count).fit(views)
        assert recall(model, size) > 0.95
        assert explained(model.embedding_[size:], np.eye(5)[kinds[size:]]) > 0.95


@pytest.mark.parametrize("size", [8, 25, 35, 100])
def test_a_tight_clique_on_either_side_of_being_a_cluster(size):
    (views, x), rng = tori(20_000), np.random.default_rng(0)
    for view in views:
        view[:size] = 3 * view[0] + 1e-3 * rng.standard_normal((size, 3))
    assert circle_r2(AlternatingDiffusion().fit_transform(views)[size:], x[size:]) > 0.99


def test_two_groups_are_no_coordinate_of_a_time_coupled_map():
    (views, x), groups = tori(2000), np.arange(2000) % 2
    embedding = TimeCoupledDiffusion().fit_transform(views, groups=groups)
    assert explained(embedding, groups[:, None]) < 0.01
    assert circle_r2(embedding, x) > 0.95


def test_changing_data_in_dozens_of_pieces_shows_who_moved():
    views, x = poses(6000, 0, 0)
    views[1][:20] *= -1
    model = ChangingDiffusion().fit(views)
    assert circle_r2(model.embeddings_[0], x) > 0.95
    assert set(np.argsort(model.change())[-20:]) == set(range(20))


def test_queries_of_changing_data_obey_the_limit():
    model = ChangingDiffusion(memory_limit="8GiB").fit(tori(20_000)[0])
    model._distances.runtime.memory_limit = 2**20
    for query in model.change, lambda: model.distances(0, [0], 1, None), lambda: model.global_distances_:
        with pytest.raises(MemoryError, match="smallest limit"):
            query()
