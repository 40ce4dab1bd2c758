"""The learned metric sees through private variables, units and time, and invents nothing."""

import dask.array as da
import numpy as np
import pytest
from dense import explained, on_circle
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.signal import lfilter

from sparse_ad import AlternatingDiffusion, DataWarning, DiffusionMap, TimeCoupledDiffusion, common_test
from sparse_ad.datasets import circle_r2, closed_curve, loops, tori, twisted_tori

pytestmark = pytest.mark.filterwarnings("error::sparse_ad.DataWarning")
CROWDED, ANGLE = loops(6000, 3, n_private=6)


def embed(views, **params):
    return AlternatingDiffusion(**params).fit_transform(views)


@pytest.mark.parametrize(
    ("params", "is_on"),
    [
        ({}, True),
        ({"focus": False}, False),
        ({"robust": False}, False),
        ({"robust": False, "focus": True}, True),
        ({"bandwidth": 9.0}, False),
        ({"metric": "cosine", "order": "given"}, True),
    ],
)
def test_six_private_variables(params, is_on):
    score = circle_r2(embed(CROWDED, **params), ANGLE)
    assert score > 0.95 if is_on else score < 0.3


def test_insisting_on_focus_where_it_cannot_work():
    with pytest.raises(ValueError, match="focus=True needs two views"):
        embed(CROWDED, focus=True, metric=["euclidean", "manhattan"])


def test_a_twist_that_no_linear_function_shows():
    (views, x), rng = twisted_tori(12_000, 5), np.random.default_rng(0)
    views = [np.c_[view, 4 * rng.standard_normal((12_000, 6))] for view in views]
    assert circle_r2(embed(views), x) > 0.9 > circle_r2(embed(views, focus=False), x)


def spread_out(view):
    """The same rows among 20,000 columns, of which 300 more hold rare noise."""
    noise = sparse.random_array((len(view), 300), density=0.01, rng=int(1e4 * abs(view[0, 0])))
    return sparse.hstack([sparse.csr_array(view), noise / 10, sparse.csr_array((len(view), 19_636))], format="csr")


@pytest.mark.parametrize(
    "form", [spread_out, lambda view: np.tile(view, 8), lambda view: da.from_array(view, (999, 64))]
)
def test_wide_sparse_and_lazy_views_and_their_new_samples(form):
    first, second = map(form, CROWDED)
    model = AlternatingDiffusion().fit([first[:5000], second[:5000]])
    places = model.transform([None, second[5000:]])
    assert circle_r2(np.r_[model.embedding_[:1000], places], np.r_[ANGLE[:1000], ANGLE[5000:]]) > 0.95
    assert_array_equal(model.transform([None, second[5003:5004]]), places[3:4])
    assert_allclose(model.transform([first[:50], second[:50]]), model.embedding_[:50], atol=1e-5)


def test_missing_views_and_groups():
    rng, views = np.random.default_rng(0), [view.copy() for view in CROWDED]
    subject = rng.integers(12, size=6000)
    views = [view + 0.05 * rng.standard_normal((12, 64))[subject] for view in views]
    views[1][:1500] = np.nan
    assert circle_r2(AlternatingDiffusion(allow_missing=True).fit_transform(views, groups=subject), ANGLE) > 0.9


def test_pairs_keep_their_variables_among_private_ones():
    rng = np.random.default_rng(0)
    x, y = rng.random((2, 6000))
    views = [
        closed_curve(seen, rng) / 2 + sum(closed_curve(z, rng) for z in rng.random((5, 6000))) for seen in (x, x, y, y)
    ]
    assert explained(embed(views, n_components=4, order="pairs"), np.c_[on_circle(x), on_circle(y)]) > 0.95


@pytest.mark.parametrize(("n", "width"), [(300, 3), (300, 784), (1500, 64), (4000, 200)])
def test_unrelated_views_stay_at_chance(n, width):
    views = np.random.default_rng(n).standard_normal((2, n + 1000, width), "f4")
    model, plain = (AlternatingDiffusion(focus=focus).fit(list(views[:, :n])) for focus in ("auto", False))
    assert model.eigenvalues_[0] < max(1.25 * plain.eigenvalues_[0], 0.12)
    assert abs(model.score(list(views[:, n:]))) < 0.1


def test_the_test_keeps_its_level_and_gains_power():
    rng = np.random.default_rng(0)
    pairs = (list(rng.standard_normal((2, 400, 100))) for _ in range(60))
    assert sum(common_test(AlternatingDiffusion().fit(views), n_resamples=39).pvalue <= 0.05 for views in pairs) <= 7
    assert common_test(loops(1500, n_private=12)[0]).pvalue <= 0.01


@pytest.mark.parametrize("scene", [loops, tori])
@pytest.mark.parametrize("unit", [3, 30, 1e4])
def test_one_feature_in_other_units(scene, unit):
    views, x = scene(3000)
    views[1] = np.c_[views[1], unit * views[1].std() * np.random.default_rng(5).standard_normal(3000)]
    assert circle_r2(embed(views), x) > 0.97


def test_estimators_that_keep_the_metric_keep_the_warning():
    views, _ = loops(500)
    views[1] = np.c_[views[1], 1e4 * np.random.default_rng(5).random(500)]
    for model in AlternatingDiffusion(focus=False), TimeCoupledDiffusion():
        with pytest.warns(DataWarning, match=r"feature 64 of .* 1.*scale='standard'"):
            model.fit(views)


@pytest.mark.parametrize("width", [40, 60_000])
def test_sparse_and_dense_copies_are_standardised_alike(width):
    counts = np.random.default_rng(0).gamma(2, size=(300, 40))
    view, model = np.c_[counts, np.zeros((300, width - 40))], DiffusionMap(metric="cosine", scale="standard")
    by_hand = DiffusionMap(metric="cosine").fit_transform(counts / counts.std(axis=0))
    for copy in (view, sparse.csr_array(view)):
        np.testing.assert_allclose(model.fit_transform(copy), by_hand, atol=1e-3)


def test_heavy_tails():
    views, x = loops(4000, n_private=2)
    assert circle_r2(embed([np.exp(3 * view / view.std()) for view in views]), x) > 0.95


def test_a_scale_is_learned_from_rows_of_every_kind():
    x, rng = np.random.default_rng(0).random(4000), np.random.default_rng(1)
    view = closed_curve(x, rng, 2048) + 10 * (np.arange(4000) % 2)[:, None]
    embedding = DiffusionMap(5, scale="rank").fit_transform(view)
    assert min(explained(embedding[start::2], on_circle(x[start::2])) for start in (0, 1)) > 0.95


def test_overlapping_windows_of_unrelated_signals():
    rng = np.random.default_rng(0)
    views = [sliding_window_view(lfilter([1], [1, -1.9, 0.905], rng.standard_normal(3199)), 200) for _ in range(2)]
    with pytest.warns(DataWarning, match="exclude_window"):
        assert AlternatingDiffusion(exclude_window=0).fit(views).eigenvalues_[0] > 0.95
    for window in ("auto", 200):
        model = AlternatingDiffusion(exclude_window=window).fit(views)
        assert model.exclude_window_ >= 30
        assert not model.propagate([1000], 0.5)[0, 1000 - model.exclude_window_ : 1001 + model.exclude_window_].any()


@pytest.mark.parametrize("window", ["auto", 200])
def test_the_test_holds_its_level_on_overlapping_windows(window):
    signals = lfilter([1], [1, -1.9, 0.905], np.random.default_rng(0).standard_normal((16, 2, 3199)))
    results = [common_test(list(pair), exclude_window=window) for pair in sliding_window_view(signals, 200, axis=2)]
    assert sum(result.pvalue <= 0.05 for result in results) <= 3


@pytest.mark.parametrize("speed", [0.002, 0.01, 0.05])
def test_a_slow_film(speed):
    rng = np.random.default_rng(0)
    x, y, z = np.cumsum(speed * (1 + lfilter([0.1], [1, -0.98], rng.standard_normal((3, 8000)))), axis=1)
    views = [closed_curve(x, rng) / 2 + closed_curve(own, rng) for own in (y, z)]
    assert circle_r2(embed(views), x) > 0.9


@pytest.mark.parametrize("private", [0, 0.01, 1])
def test_rows_sorted_by_the_common_variable_get_no_window(private):
    rng = np.random.default_rng(0)
    x = np.sort(rng.random(3000))
    model = AlternatingDiffusion().fit(
        [closed_curve(x, rng) + private * closed_curve(rng.random(3000), rng) for _ in "ab"]
    )
    assert model.exclude_window_ == 0
    assert circle_r2(model.embedding_, x) > 0.95


@pytest.mark.parametrize("size", [5, 16, 60, 400])
def test_rows_sorted_by_class_get_no_window(size):
    rng, labels = np.random.default_rng(0), np.arange(2400) // size
    views = [rng.standard_normal((labels[-1] + 1, 12))[labels] + 0.4 * rng.standard_normal((2400, 12)) for _ in "ab"]
    assert AlternatingDiffusion().fit(views).exclude_window_ == 0
