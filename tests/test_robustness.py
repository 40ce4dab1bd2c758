"""Bad samples do not shape the result, false structure is refused, and real structure stays."""

import warnings

import numpy as np
import pytest
from dense import explained, on_circle
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter
from sklearn.metrics import roc_auc_score

from sparse_ad import AlternatingDiffusion, DataWarning, DiffusionMap, common_test
from sparse_ad.datasets import circle_r2, closed_curve, loops, tori

N = 20_000


def test_shuffled_rows_are_found_and_left_out():
    (views, x), bad = loops(N), np.arange(N) < 400
    views[1][bad] = np.roll(views[1][bad], 1, axis=0)
    model = AlternatingDiffusion().fit(views)
    assert circle_r2(model.embedding_[~bad], x[~bad]) > 0.995
    assert roc_auc_score(bad, model.disagreement_) > 0.98
    assert model.excluded_[~bad].mean() < 0.002
    assert circle_r2(AlternatingDiffusion(robust=False).fit_transform(views)[~bad], x[~bad]) < 0.99
    assert_allclose(model.transform([view[:500] for view in views]), model.embedding_[:500], atol=1e-6)
    assert_allclose(model.propagate([0, 1, 999], 2).sum(axis=1), 1, atol=1e-6)


@pytest.mark.parametrize("scene", [loops, tori])
@pytest.mark.parametrize("fault", ["frozen", "outliers in one view", "outliers in both", "copies", "clique"])
def test_faults_do_not_bend_the_rest(scene, fault):
    (views, x), rng = scene(N, 1), np.random.default_rng(0)
    count = {"frozen": 1000, "copies": 1000, "clique": 16}.get(fault, 200)
    for view in views[: 1 if fault in ("frozen", "outliers in one view") else 2]:
        noise = view.std() * rng.standard_normal((count, view.shape[1]))
        view[:count] = {"frozen": view[0], "copies": 3 * view[0], "clique": 3 * view[0] + noise / 1000}.get(
            fault, 30 * noise
        )
    embedding = AlternatingDiffusion().fit_transform(views)
    assert np.isfinite(embedding).all()
    assert circle_r2(embedding[count:], x[count:]) > 0.99


@pytest.mark.parametrize("n_copied", [1, 2])
@pytest.mark.parametrize("robust", [True, False])
@pytest.mark.filterwarnings("ignore::sparse_ad.DataWarning")
def test_thirty_copies_among_two_hundred(n_copied, robust):
    views, x = tori(230)
    for view in views[:n_copied]:
        view[200:] = view[0]
    model = AlternatingDiffusion(robust=robust).fit(views)
    assert np.isfinite(model.embedding_).all()
    assert explained(model.embedding_[:200], on_circle(x[:200])) > (0.9 if robust else 0.4)
    if robust and n_copied == 2:
        assert_array_equal(model.embedding_[200:], model.embedding_[[0] * 30])
        assert model.excluded_[200:].all()
        assert circle_r2(model.embedding_[:200], x[:200]) > 0.95


@pytest.mark.parametrize("params", [{}, {"self_loops": True}, {"bandwidth": 4.0}, {"bandwidth": 4.0, "alpha": 0}])
@pytest.mark.parametrize("distance", [1e2, 1e30])
def test_a_far_outlier_takes_no_coordinate(params, distance):
    (view, _), x = tori(1000)
    view[0] = distance
    embedding = DiffusionMap(**params).fit_transform(view)
    assert circle_r2(embedding[1:], x[1:]) > 0.95
    assert np.abs(embedding).max() < 3


def test_a_rare_common_cluster_stays():
    (views, x), rng = loops(40_000), np.random.default_rng(0)
    for view in views:
        view[:120] = rng.standard_normal(64) / 3 + 0.03 * rng.standard_normal((120, 64))
    model = AlternatingDiffusion(3).fit(views)
    assert not model.excluded_.any()
    assert explained(model.embedding_, (np.arange(40_000) < 120)[:, None] * 1.0) > 0.99
    assert explained(model.embedding_[120:], on_circle(x[120:])) > 0.99


def test_a_discrete_view_is_no_obstacle():
    (view, _), x = tori(5000)
    embedding = AlternatingDiffusion().fit_transform([view, np.floor(40 * x)[:, None]])
    assert circle_r2(embedding, x) > 0.95


def windows(rng, n=1500, length=40, memory=0.95):
    return sliding_window_view(lfilter([1], [1, -memory], rng.standard_normal(n + length - 1)), length)


def test_groups_hide_what_identifies_a_recording():
    (views, x), rng = loops(6000), np.random.default_rng(0)
    subject = rng.integers(0, 6, 6000)
    views = [view + 0.08 * rng.standard_normal((6, 64))[subject] for view in views]
    assert circle_r2(AlternatingDiffusion().fit_transform(views), x) < 0.2
    model = AlternatingDiffusion().fit(views, groups=np.array(list("abcdef"))[subject])
    assert not model.propagate([0], 0.5)[0, subject == subject[0]].any()
    assert circle_r2(model.embedding_, x) > 0.8


def test_a_coordinate_on_a_handful_is_warned_of_and_clean_data_is_not():
    views, _ = tori(5000)
    with warnings.catch_warnings(action="error"):
        AlternatingDiffusion().fit(views)
    for view in views:
        view[:16] = 30 + view[:16] / 1000
    with pytest.warns(DataWarning, match="about 16 samples"):
        model = AlternatingDiffusion(robust=False).fit(views)
    assert model.support_[0] == pytest.approx(16, abs=0.5)


@pytest.mark.parametrize("ordered", [False, True])
def test_independent_views_are_rarely_called_common(ordered):
    rng = np.random.default_rng(0)
    pairs = ([windows(rng, 600) if ordered else rng.standard_normal((300, 3)) for _ in range(2)] for _ in range(100))
    results = [common_test(views, n_resamples=39, n_jobs=1) for views in pairs]
    assert np.mean([result.pvalue <= 0.05 for result in results]) <= 0.09
    assert (np.mean([result.is_undecided for result in results]) > 0.5) == ordered
    assert max(results, key=lambda result: result.pvalue).summary.startswith("Nothing common was found")


def test_permuting_is_the_wrong_null_for_windows():
    rng = np.random.default_rng(0)
    assert common_test([windows(rng), windows(rng)], null="permutation").pvalue <= 0.01


def test_a_weak_common_variable_is_detected():
    views, _ = loops(1500, common=0.1)
    assert common_test(views).pvalue <= 0.01
    assert common_test(AlternatingDiffusion().fit(views)).pvalue <= 0.01


def test_rows_that_coincide_by_chance_are_evidence_and_not_copies():
    rng = np.random.default_rng(0)
    label = rng.integers(0, 2, 20_000)
    model = AlternatingDiffusion().fit([label[:, None] ^ (rng.random((20_000, 6)) < 0.2) for _ in range(2)])
    assert explained(model.embedding_, label[:, None]) > 0.6
    assert common_test(model).pvalue <= 0.01


def test_few_distinct_values_keep_their_order():
    levels = np.random.default_rng(0).integers(0, 16, (2000, 1))
    assert explained(DiffusionMap().fit_transform(levels), levels) > 0.9


@pytest.mark.parametrize("case", ["ties", "ties by another metric", "zeros", "groups"])
def test_what_views_share_by_construction_is_not_common(case):
    rng, pvalues = np.random.default_rng(0), []
    for _ in range(20):
        views = [rng.integers(0, 2, (800, 4)) if "ties" in case else rng.standard_normal((800, 3)) for _ in range(2)]
        views = [view * (rng.random((800, 1)) > 0.3) for view in views] if case == "zeros" else views
        extra = {"groups": {"groups": rng.integers(0, 2, 800)}, "ties by another metric": {"metric": "hamming"}}
        pvalues.append(common_test(views, n_resamples=39, **extra.get(case, {})).pvalue)
    assert np.count_nonzero(np.array(pvalues) <= 0.05) <= 3


def test_copies_in_different_groups():
    views, x = tori(1500)
    embedding = AlternatingDiffusion().fit_transform(
        [np.r_[view, view] for view in views], groups=np.arange(3000) // 1500
    )
    assert circle_r2(embedding, np.r_[x, x]) > 0.98


@pytest.mark.parametrize("metric", ["cosine", "correlation"])
def test_empty_rows_have_no_angle(metric):
    rng = np.random.default_rng(0)
    x = rng.random(2000)
    rates = (np.exp(8 * (np.cos(2 * np.pi * (x[:, None] - rng.random(1500))) - 1)) / 4 + 0.01 for _ in range(2))
    first, second = (rng.poisson(rate) for rate in rates)
    first[:20], second[20:40] = 0, 0
    assert circle_r2(AlternatingDiffusion(metric=metric).fit_transform([first, second])[40:], x[40:]) > 0.98


def test_a_far_and_diffuse_cluster_is_no_outlier():
    rng, far = np.random.default_rng(0), (np.arange(5000) < 150)[:, None]
    views = [rng.standard_normal((5000, 10)) * (1 + 9 * far) + 100 * far for _ in range(2)]
    assert explained(AlternatingDiffusion().fit_transform(views), far * 1.0) > 0.99


def test_refining_a_variable_with_few_values():
    rng = np.random.default_rng(0)
    x, y, z = rng.integers(0, 24, (3, 1500)) / 24
    views = [
        closed_curve(x, rng) / 2 + closed_curve(own, rng) + 0.002 * rng.standard_normal((1500, 64)) for own in (y, z)
    ]
    assert circle_r2(AlternatingDiffusion(refine=True).fit_transform(views), x) > 0.95
