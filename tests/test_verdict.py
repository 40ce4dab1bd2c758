"""A failed fit must not look like a good one: agreement, the summary, the test and novelty."""

import re
import warnings
from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from dense import explained, on_circle
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.signal import lfilter
from scipy.stats import ortho_group

from sparse_ad import AlternatingDiffusion, ChangingDiffusion, DataWarning, DiffusionMap, common_test, load
from sparse_ad.datasets import circle_r2, closed_curve, loops, tori, twisted_tori

pytestmark = pytest.mark.filterwarnings("ignore:coordinate .* lives on")


def smooth_noise(rng, memory, *shape):
    return lfilter([1], [1, -memory], rng.standard_normal(shape), axis=0)


def types(rng, n=3000, count=5, spread=1.0):
    labels = rng.integers(count, size=n)
    return [spread * rng.normal(size=(count, 30))[labels] + rng.normal(size=(n, 30)) for _ in "ab"], labels


@pytest.mark.parametrize("scene", [{}, {"n_private": 12}, {"noise": 3.0}])
def test_agreement_is_that_of_fresh_samples(scene):
    (first, second), _ = loops(9000, **scene)
    model = AlternatingDiffusion(4).fit([first[:6000], second[:6000]])
    places = model.transform([first[6000:], None]), model.transform([None, second[6000:]])
    fresh = np.diag(np.corrcoef(*places, rowvar=False), 4)
    assert_allclose(model.agreement_, np.maximum(fresh, 0), atol=0.1)


@pytest.mark.parametrize("shape", [(300, 1), (300, 3), (3000, 2), (1000, 784), "windows"])
def test_independent_views_do_not_agree(shape):
    rng = np.random.default_rng(0)
    windows = (sliding_window_view(smooth_noise(rng, 0.9, 2049), 50) for _ in "ab")
    model = AlternatingDiffusion(3).fit(list(windows if shape == "windows" else rng.standard_normal((2, *shape))))
    assert model.agreement_.max() < 0.15
    assert model.summary().startswith("Nothing common was found")


@pytest.mark.parametrize("params", [{"refine": True}, {"order": "given"}, {"n_steps": 2}, {"robust": False}])
def test_the_verdict_survives_saving(params, tmp_path):
    model = AlternatingDiffusion(**params).fit(loops(2000)[0])
    model.save(tmp_path / "model")
    assert model.agreement_.min() > 0.95
    assert load(tmp_path / "model").summary() == model.summary()
    assert "Coordinates 1 and 2: the samples form a loop." in model.summary()


def test_the_summary_tells_clusters_from_a_continuum():
    rng = np.random.default_rng(0)
    summary = AlternatingDiffusion(6).fit(types(rng)[0]).summary()
    assert "4 of 6 coordinates are real" in summary
    assert "Coordinates 1 to 4: the samples form 5 clusters." in summary
    assert "Coordinates 5 and 6: no agreement" in summary
    x = rng.random(3000)
    assert "form a continuum" in AlternatingDiffusion().fit([np.c_[x, rng.random(3000)] for _ in "ab"]).summary()


@pytest.mark.parametrize(("noise", "is_weak"), [(0.3, False), (1.2, True)])
def test_a_weak_result_is_called_so(noise, is_weak):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((4000, 1))
    summary = AlternatingDiffusion(1).fit([x + noise * rng.standard_normal((4000, 1)) for _ in "ab"]).summary()
    assert ("The result is weak" in summary) == is_weak


def test_a_view_that_shares_nothing_is_named():
    views = [*loops(3000)[0], np.random.default_rng(1).standard_normal((3000, 10))]
    assert AlternatingDiffusion().fit(views).summary().startswith("Nothing common to all the views was found: view 2 ")
    assert AlternatingDiffusion(order="pairs").fit(views).agreement_.min() > 0.95


def test_a_drift_and_an_episode_are_named():
    views, _ = loops(3000)
    drifting = [np.c_[np.linspace(0, 5, 3000), np.random.default_rng(seed).random(3000)] for seed in (1, 2)]
    assert "only follow time" in AlternatingDiffusion().fit(drifting).summary()
    assert "time" not in AlternatingDiffusion().fit(views).summary()
    for view in views:
        view[1000:1100] += 1
    assert "one episode, or one class of sorted rows, at rows 1,0" in AlternatingDiffusion().fit(views).summary()


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_how_much_of_each_view_is_explained(form):
    rng = np.random.default_rng(0)
    x = on_circle(rng.random(3000))
    views = [np.c_[x, size * on_circle(rng.random(3000))] for size in (0.5, 2.0)]
    blank = np.zeros((3000, 0 if form is np.asarray else 6000))  # so that sparse views stay so
    summary = AlternatingDiffusion().fit([form(np.c_[view, blank]) for view in views]).summary()
    shares = re.search(r"explain about (\d+)% of view 0 and (\d+)% of view 1", summary).groups()
    assert_allclose(np.array(shares, float), [80, 20], atol=6)


def test_who_was_left_out_and_why():
    views, _ = loops(3000)
    for view in views:
        view[100:150] = view[99]
    views[0][:20], views[1][200:203] = np.nan, 50 * np.random.default_rng(0).standard_normal((3, 64))
    summary = AlternatingDiffusion(allow_missing=True).fit(views).summary()
    assert "73 of 3,000 samples" in summary
    assert "20 for lacking a view, 50 for repeating another and 3 for being gross outliers" in summary


@pytest.mark.parametrize("spread", [0.5, 1, 5])
def test_auto_keeps_every_class(spread):
    assert AlternatingDiffusion("auto").fit(types(np.random.default_rng(0), 6000, spread=spread)[0]).n_components_ == 4


def test_auto_keeps_classes_and_the_angle_within_them():
    rng = np.random.default_rng(0)
    labels, x = rng.integers(3, size=6000), rng.random(6000)
    common = (rng.normal(size=(3, 64))[labels] / 4 + closed_curve(x, rng) / 2 for _ in "ab")
    embedding = AlternatingDiffusion("auto").fit_transform(
        [part + closed_curve(rng.random(6000), rng) for part in common]
    )
    assert embedding.shape[1] <= 10
    assert explained(embedding, np.c_[np.eye(3)[labels], on_circle(x)]) > 0.95


def test_coordinates_with_no_agreement_do_not_shape_neighbours_or_long_distances():
    views, _ = types(np.random.default_rng(0))
    few, many = (AlternatingDiffusion(count).fit(views) for count in (4, 10))
    found, wanted = (
        many.kneighbors()[0],
        np.sort(np.linalg.norm(many.embedding_[:50, None, :4] - many.embedding_[:, :4], axis=2)),
    )
    assert_allclose(found[:50], wanted[:, 1:11], atol=1e-5)
    assert_allclose(many.distances(range(20)), few.distances(range(20)), atol=0.02)


def with_offsets(rng, n_groups):
    groups = np.sort(rng.integers(n_groups, size=900))
    return [2 * rng.standard_normal((n_groups, 6))[groups] + rng.standard_normal((900, 6)) for _ in "ab"], groups


@pytest.mark.parametrize("null", ["noisy", "walks", "window", "10 subjects", "300 subjects"])
def test_the_test_holds_its_level(null):
    rng, rejected = np.random.default_rng(0), 0
    for _ in range(30):
        views, params = list(rng.standard_normal((2, 600, 3))), {}
        if null == "noisy":
            views = [smooth_noise(rng, 0.99, 600, 10) + noise * rng.standard_normal((600, 10)) for noise in (0, 18)]
        elif null == "walks":
            views = [view.cumsum(axis=0) for view in views]
        elif null == "window":
            params = {"exclude_window": 60}
        else:
            views, params["groups"] = with_offsets(rng, int(null.split()[0]))
        rejected += common_test(views, **params).pvalue <= 0.05
    assert rejected <= 4


def test_the_test_finds_a_shared_walk_and_a_trait_of_subjects():
    rng = np.random.default_rng(0)
    shared = rng.standard_normal((5000, 1)).cumsum(axis=0)
    assert (
        common_test(
            [np.c_[shared, np.zeros((5000, 3))] + rng.standard_normal((5000, 4)).cumsum(axis=0) for _ in "ab"]
        ).pvalue
        <= 0.01
    )
    subject = np.repeat(np.arange(600), 3)
    trait = rng.random(600)[subject]
    views = [closed_curve(trait, rng) / 2 + closed_curve(rng.random(1800), rng) for _ in "ab"]
    model = AlternatingDiffusion().fit(views, groups=subject)
    assert model.summary().startswith("The views share structure")
    assert model.agreement_.min() > 0.9


@pytest.mark.parametrize("n", [60_000, 70_000])
def test_the_test_on_a_sample_of_many_rows(n):
    views, _ = twisted_tori(n)
    assert common_test(views).pvalue <= 0.01
    assert common_test([views[0], views[1][::-1]]).pvalue > 0.05


def test_novelty_shows_rows_unlike_the_fitted_ones():
    views, _ = loops(3000)
    model, new = AlternatingDiffusion().fit([view[:2500] for view in views]), [view[2500:] for view in views]
    with warnings.catch_warnings(action="error"):
        model.transform(new)
    assert model.novelty(new).max() < 2
    assert not model.novelty([views[0][:9], None]).any()
    for odd in ([1000 * view for view in new], new[::-1]):
        assert model.novelty(odd).min() > 3
        with pytest.warns(DataWarning, match="500 of 500 new samples lie far"):
            model.transform(odd)


def test_numbered_columns_are_matched_by_label(tmp_path):
    tables = [pd.DataFrame(view) for view in tori(500)[0]]
    joined = pd.concat(tables, axis=1, ignore_index=True)
    for model, fitted, turned in [
        (AlternatingDiffusion(), tables, [table.iloc[:, ::-1] for table in tables]),
        (AlternatingDiffusion(view_columns=2), joined, joined.iloc[:, ::-1]),
        (DiffusionMap(), joined, joined.iloc[:, ::-1]),
    ]:
        model.fit(fitted).save(tmp_path / "model")
        assert_allclose(load(tmp_path / "model").transform(turned), model.embedding_, atol=1e-5)


@pytest.mark.parametrize("metric", ["mahalanobis", "seuclidean", "wminkowski", "dot", "inner_product", "true_angular"])
def test_metrics_that_cannot_be_right_are_refused(metric):
    with pytest.raises(ValueError, match=f"metric='{metric}' (needs|is no distance)"):
        DiffusionMap(metric=metric).fit(tori(100)[0][0])


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_masked_and_unsized_dask_arrays(dtype):
    views, x = tori(1000)
    values = (1000 * views[0]).astype(dtype)
    values[600:650] = -9999
    masked, model = da.ma.masked_equal(da.from_array(values, (300, 3)), -9999), AlternatingDiffusion(allow_missing=True)
    assert circle_r2(model.fit_transform([masked, views[1]]), x) > 0.99
    assert_array_equal(np.flatnonzero(model.excluded_), np.arange(600, 650))
    lazy = da.from_array(views[0])
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        DiffusionMap().fit(lazy[lazy[:, 0] > 0])


@pytest.mark.parametrize("n", [600, 4000])
def test_rotated_copies_of_a_snapshot_are_one_point(n):
    view = loops(n)[0][0]
    copies = [view @ ortho_group.rvs(64, random_state=seed) for seed in range(4)]
    assert not ChangingDiffusion().fit(copies).snapshot_embedding_.any()
    noisy = view + 0.01 * np.random.default_rng(0).standard_normal(view.shape)
    assert ChangingDiffusion().fit([*copies[:2], noisy]).snapshot_embedding_.any()


def test_fits_in_threads_leave_the_warning_filters_alone():
    views = tori(400)[0]
    AlternatingDiffusion(refine=True).fit(views)  # imports may add filters
    before = list(warnings.filters)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda _: AlternatingDiffusion(refine=True).fit(views), range(12)))
    assert warnings.filters == before


def ring(angle, rng):
    return np.c_[on_circle(angle), rng.random(len(angle))] + 0.05 * rng.standard_normal((len(angle), 3))


@pytest.mark.parametrize("n_groups", [5, 24, 25, 60])
def test_offsets_between_groups_neither_hide_agreement_nor_make_it(n_groups):
    rng = np.random.default_rng(0)
    groups, angles = np.arange(3000) * n_groups // 3000, rng.random((2, 3000))
    offsets = 0.3 * rng.standard_normal((2, n_groups, 3))[:, groups]
    shared, unrelated = (
        AlternatingDiffusion().fit(
            [np.c_[ring(x, rng), size * own] for x, own in zip(seen, offsets, strict=True)], groups=groups
        )
        for seen, size in ((angles[[0, 0]], 1), (angles, 6))
    )
    assert shared.agreement_.min() > 0.9
    assert unrelated.agreement_.max() < 0.15


def test_what_rounding_leaves_in_a_constant_feature_is_not_magnified():
    rng = np.random.default_rng(0)
    x, batch = rng.random(3000), np.arange(3000) % 3
    views = [np.c_[ring(x, rng), 1e-15 * rng.standard_normal((3, 3))[batch]] for _ in "ab"]
    assert circle_r2(AlternatingDiffusion().fit_transform(views), x) > 0.98


def test_auto_keeps_a_rare_class_beside_a_loop():
    rng = np.random.default_rng(0)
    x, is_rare = rng.random(4000), np.arange(4000) >= 3900
    views = [on_circle(x) @ rng.normal(size=(2, 200)) + rng.normal(size=(4000, 200)) for _ in "ab"]
    for view in views:
        view[is_rare] += 0.6 * rng.normal(size=200)
    embedding = AlternatingDiffusion("auto").fit_transform(views)
    assert embedding.shape[1] <= 5
    assert min(explained(embedding, on_circle(x)), explained(embedding, 1.0 * is_rare[:, None])) > 0.9


def test_many_clusters_in_two_coordinates_are_no_continuum():
    assert "clusters." in (
        summary := AlternatingDiffusion().fit(types(np.random.default_rng(0), 2000, 10, 4)[0]).summary()
    )
    assert "continuum" not in summary


def test_views_that_agree_only_in_pairs():
    rng = np.random.default_rng(0)
    views = [ring(x, rng) for x in rng.random((2, 1500))[[0, 0, 1, 1]]]
    assert "only some pairs" in AlternatingDiffusion().fit(views).summary()
    assert AlternatingDiffusion(4, order="pairs").fit(views).summary().startswith("The views share structure")


def test_refined_noise_and_many_coordinates_of_few_rows():
    rng = np.random.default_rng(0)
    assert AlternatingDiffusion(12, refine=True).fit(types(rng, count=6, spread=4)[0]).agreement_[6:].max() < 0.3
    x = rng.random(60)
    assert AlternatingDiffusion(50).fit([ring(x, rng) for _ in "ab"]).agreement_[:2].min() > 0.8
