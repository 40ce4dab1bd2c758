"""New samples, missing views, and scikit-learn's tools."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from sparse_ad import AlternatingDiffusion, DiffusionMap
from sparse_ad.datasets import circle_r2, loops, tori


@pytest.mark.parametrize("params", [{}, {"order": "given"}, {"refine": True}, {"scale": "rank"}])
def test_new_samples_land_in_the_fitted_coordinates(params):
    views, x = loops(9000)
    model = AlternatingDiffusion(**params).fit([view[:8000] for view in views])
    first, second = (view[8000:] for view in views)
    for new in ([first, second], [first, None], [None, second]):
        places = model.transform(new)
        assert circle_r2(np.r_[model.embedding_[:1000], places], np.r_[x[:1000], x[8000:]]) > 0.98
        assert_array_equal(model.transform([view if view is None else view[5:10] for view in new]), places[5:10])
    assert_allclose(model.transform([view[:300] for view in views]), model.embedding_[:300], atol=1e-5)
    assert_allclose(model.transform([None, views[1][:300]]), model.embedding_[:300], atol=1e-5)
    nudged = model.transform([view[:300] + 1e-4 for view in views])
    assert np.sqrt(np.mean((nudged - model.embedding_[:300]) ** 2)) < 0.03


@pytest.mark.parametrize("params", [{}, {"bandwidth": 1.0}, {"t": 50}])
def test_diffusion_map_extends(params):
    (view, _), x = tori(4000)
    model = DiffusionMap(**params).fit(view[:3000])
    assert circle_r2(np.r_[model.embedding_[:1000], model.transform(view[3000:])], np.r_[x[:1000], x[3000:]]) > 0.98


def test_precomputed_distances_extend_as_features_do():
    (view, _), _ = tori(500)
    old, new = view[:400], view[400:]
    model = DiffusionMap(metric="precomputed").fit(cdist(old, old))
    assert_allclose(model.transform(cdist(new, old)), DiffusionMap().fit(old).transform(new), atol=1e-4)


@pytest.mark.parametrize("n", [500, 70_000])
def test_changing_the_input_afterwards_does_not_change_the_model(n):
    views, _ = loops(n)
    model, first_rows = AlternatingDiffusion().fit(views), [view[:5].copy() for view in views]
    views[0][:] = 0
    assert_allclose(model.transform(first_rows), model.embedding_[:5])


def test_samples_may_lack_a_view():
    views, x = loops(6000)
    views[0][:600], views[1][600:2400] = np.nan, np.nan
    with pytest.raises(ValueError, match="allow_missing=True"):
        AlternatingDiffusion().fit(views)
    model = AlternatingDiffusion(allow_missing=True, scale="standard").fit(views)
    assert circle_r2(model.embedding_, x) > 0.98
    assert_array_equal(np.flatnonzero(model.excluded_), np.arange(2400))
    assert_array_equal(np.isnan(model.smooth(x, view=0)), np.arange(6000) < 600)
    views[1][0] = np.nan
    with pytest.raises(ValueError, match="NaN in every view"):
        model.transform(views)


@parametrize_with_checks([DiffusionMap(), AlternatingDiffusion(view_columns=2)])
@pytest.mark.filterwarnings("ignore::sparse_ad.DataWarning")
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


def test_cross_validation_and_grid_search():
    views, x = loops(1500)
    X, model = np.hstack(views), AlternatingDiffusion(view_columns=2)
    assert cross_val_score(make_pipeline(model, KNeighborsClassifier()), X, x < 0.5, cv=3).min() > 0.9
    search = GridSearchCV(model, {"n_neighbors": [2, 15]}, cv=3).fit(X)
    assert search.best_params_ == {"n_neighbors": 15}
    assert search.best_score_ > 0.95
    assert cross_val_score(model, np.c_[views[0], views[1][::-1]], cv=3).max() < 0.3
    scores = [cross_val_score(DiffusionMap(count), tori(900)[0][0], cv=3).mean() for count in (1, 2)]
    assert scores[0] < scores[1] <= 1


def test_pandas_output_keeps_the_index_and_columns_go_by_name():
    views, _ = tori(300)
    index = pd.Index([f"cell{row}" for row in range(300)])
    tables = [pd.DataFrame(view, index, list(names)) for view, names in zip(views, ("abc", "xyz"), strict=True)]
    model = AlternatingDiffusion().set_output(transform="pandas")
    output = model.fit_transform(tables)
    assert output.index.equals(index)
    pd.testing.assert_frame_equal(model.transform([None, tables[1].iloc[9:3:-1, ::-1]]), output.iloc[9:3:-1])
    joined = model.set_params(view_columns=[list("abc"), list("xyz")]).fit_transform(pd.concat(tables, axis=1))
    pd.testing.assert_frame_equal(joined, output)


def test_precomputed_tables_are_matched_by_name_and_may_lack_samples():
    (views, x), names = tori(500), [f"s{row}" for row in range(500)]
    views[1][:20], order = np.nan, np.random.default_rng(0).permutation(500)
    tables = [pd.DataFrame(cdist(view, view), names, names) for view in views]
    tables[1] = tables[1].iloc[order, order]
    model = AlternatingDiffusion(metric="precomputed", allow_missing=True).fit(tables)
    assert circle_r2(model.embedding_, x) > 0.98
    assert_allclose(model.transform(tables), model.embedding_, atol=1e-5)
