"""Every form of the same data gives the same result, and bad input an error that names the cause."""

import numpy as np
import pandas as pd
import pytest
from dense import angle
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist

from sparse_ad import AlternatingDiffusion, DiffusionMap
from sparse_ad.datasets import circle_r2, loops, tori
from sparse_ad.neighbors import geometry

VIEWS = [
    np.round(100 * view).astype(float) + np.random.default_rng(0).integers(0, 2, view.shape) for view in loops(500)[0]
]
pytestmark = pytest.mark.filterwarnings("ignore::sparse_ad.DataWarning")


def embed(views, **params):
    return AlternatingDiffusion(**params).fit_transform(views)


FORMS = {
    "float32": lambda X: X.astype("f4"),
    "int16": lambda X: X.astype("i2"),
    "big-endian": lambda X: X.astype(">f4"),
    "unsigned": lambda X: (X + 1000).astype("u2"),
    "far": lambda X: X + 1e12,
    "tiny": lambda X: X * 2.0**-600,
    "huge": lambda X: X * 2.0**600,
    "tiny float32": lambda X: (X * 2.0**-100).astype("f4"),
    "fortran": np.asfortranarray,
    "lists": np.ndarray.tolist,
    "sparse": sparse.coo_matrix,
    "table": pd.DataFrame,
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("scale", [None, "standard"])
def test_the_form_of_the_data_does_not_matter(form, scale):
    assert_allclose(embed([FORMS[form](view) for view in VIEWS], scale=scale), embed(VIEWS, scale=scale), atol=1e-4)


def test_memory_maps(tmp_path):
    for name, view in zip("ab", VIEWS, strict=True):
        np.save(tmp_path / name, view.astype("f4"))
    assert_array_equal(embed([np.load(tmp_path / f"{name}.npy", mmap_mode="r") for name in "ab"]), embed(VIEWS))


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan"])
@pytest.mark.parametrize("scale", [None, "standard"])
def test_wide_sparse_views_stay_sparse(metric, scale):
    def widen(view):
        return sparse.hstack([sparse.csr_array(view), sparse.csr_array((500, 40_000))], format="csr")

    wide = [widen(view) for view in VIEWS]
    assert geometry.Geometry.learn(wide[0], np.arange(500), metric, None, None).stays_sparse
    plain = [view / view.std(axis=0) for view in VIEWS] if scale else VIEWS
    model = AlternatingDiffusion(metric=metric, scale=scale).fit(wide)
    assert_allclose(model.embedding_, embed(plain, metric=metric), atol=1e-4)
    assert_allclose(model.transform([view[:5] for view in wide]), model.embedding_[:5])


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cosine", "correlation", "cityblock", "canberra"])
def test_metrics_match_precomputed_distances(metric):
    views, _ = loops(400)
    given = [cdist(views[0], views[0], metric), views[1]]
    assert_allclose(
        embed(views, metric=[metric, "euclidean"], focus=False),
        embed(given, metric=["precomputed", "euclidean"]),
        atol=1e-4,
    )


def neighbor_lists(view, k=16):
    distances = cdist(view, view)
    indices = np.argsort(distances)[:, :k]
    return indices, np.take_along_axis(distances, indices, 1)


def test_neighbor_lists_are_repaired():
    views, _ = loops(400)
    expected, (indices, distances) = embed(views, focus=False), neighbor_lists(views[0])
    padded = (
        np.c_[indices[:, ::-1], np.full(400, -1), indices[:, 3]],
        np.c_[distances[:, ::-1], np.full(400, np.inf), distances[:, 3]],
    )
    matrix = sparse.csr_matrix((distances[:, 1:].ravel(), indices[:, 1:].ravel(), np.arange(401) * 15))
    for graph in ((indices, distances), (indices[:, 1:], distances[:, 1:] * 1e40), padded, matrix):
        assert_allclose(embed([graph, views[1]], metric=["precomputed", "euclidean"]), expected, atol=1e-4)


def test_a_sample_with_no_neighbours_is_placed_by_its_other_view():
    views, x = loops(600)
    indices, distances = neighbor_lists(views[0])
    indices[(indices == 7) | (np.arange(600) == 7)[:, None]] = -1
    model = AlternatingDiffusion(metric=["precomputed", "euclidean"]).fit([(indices, distances), views[1]])
    assert model.excluded_[7]
    assert circle_r2(model.embedding_, x) > 0.95


def test_large_neighbor_graphs_do_not_overflow():
    n = 60_000
    offsets = np.r_[-5:0, 1:6]
    graph = ((np.arange(n)[:, None] + offsets) % n).astype("i4"), np.tile(np.abs(offsets), (n, 1))
    assert circle_r2(DiffusionMap(metric="precomputed").fit_transform(graph), np.arange(n) / n) > 0.999


def test_tables_are_aligned_by_name():
    names = [f"cell{row}" for row in range(500)]
    first, second = (pd.DataFrame(view, names) for view in VIEWS)
    assert_array_equal(embed([first, second.sample(frac=1, random_state=0)]), embed(VIEWS))
    with pytest.raises(ValueError, match=r"different row names.*cell3"):
        embed([first, second.rename({"cell3": "other"})])


def test_each_view_has_its_own_settings():
    model = AlternatingDiffusion(n_neighbors=[5, 40], bandwidth=["self-tuning", 1e5], order="given").fit(VIEWS)
    reach = [np.count_nonzero(model.smooth(np.eye(500), view), axis=1).min() for view in (0, 1)]
    assert reach == [5, 40]


def spoiled(value):
    view = VIEWS[1].copy()
    view[7, 2] = value
    return [VIEWS[0], view]


PRECOMPUTED = {"metric": ["euclidean", "precomputed"]}


@pytest.mark.parametrize(
    ("views", "params", "message"),
    [
        (spoiled(np.nan), {}, "view 1 contains NaN, first at row 7, column 2"),
        (spoiled(np.nan), {"allow_missing": True}, "view 1 contains NaN"),
        (spoiled(np.inf), {}, "view 1 contains infinity"),
        ([VIEWS[0], sparse.csr_array(spoiled(np.nan)[1])], {}, "view 1 contains NaN"),
        ([VIEWS[0], np.ones((500, 3))], {}, "view 1 has all its rows equal"),
        ([VIEWS[0], VIEWS[1][:-1]], {}, "view 0 has 500, view 1 has 499"),
        ([VIEWS[0], VIEWS[1][:, 0]], {}, "view 1 has shape"),
        ([VIEWS[0], pd.DataFrame({"name": ["a"] * 500})], {}, "view 1 has columns that are not numbers: name"),
        ([VIEWS[0], None], {}, "view 1 is None"),
        (VIEWS[0], {}, "list of views"),
        (VIEWS[:1], {}, "two or more views"),
        ([view[:1] for view in VIEWS], {}, "1 sample"),
        ([view[:5] for view in VIEWS], {"n_components": 5}, "n_components=5"),
        (VIEWS, {"n_neighbors": [5, 5, 5]}, "3 values for 2 views"),
        (VIEWS, {"n_neighbors": 0}, "n_neighbors"),
        (VIEWS, {"bandwidth": -1}, "bandwidth"),
        (VIEWS, {"order": "random"}, "order"),
        (VIEWS, {"metric": "nonesuch"}, "unknown metric"),
        (VIEWS, {"exclude_window": 500}, "exclude_window"),
        (VIEWS, PRECOMPUTED, "n x n"),
        ([VIEWS[0], -np.ones((500, 500))], PRECOMPUTED, "negative"),
        ([VIEWS[0], (np.full((500, 3), 500), np.ones((500, 3)))], PRECOMPUTED, "outside 0 to 499"),
    ],
)
def test_bad_input_is_named(views, params, message):
    with pytest.raises(ValueError, match=message):
        embed(views, **params)


@pytest.mark.parametrize("n", [2, 3, 4, 9, 15, 16, 17, 30])
@pytest.mark.parametrize("params", [{}, {"refine": True}, {"eigen_solver": "arpack"}])
def test_very_few_samples(n, params):
    views, _ = tori(n)
    for count in {1, n - 1}:
        model = AlternatingDiffusion(count, **params).fit(views)
        assert model.embedding_.shape == (n, count)
        assert np.isfinite(model.embedding_).all()
        fitted = model.embedding_[~model.excluded_]
        assert np.ptp(fitted[:, 0]) > 0
        if not params.get("refine"):  # eigenvectors of a symmetric matrix, times the roots of their eigenvalues
            assert_allclose(fitted.T @ fitted / len(fitted), np.diag(model.eigenvalues_), atol=1e-5)
            assert_allclose(fitted.mean(axis=0), 0, atol=1e-5)
    assert np.isfinite(DiffusionMap("auto").fit_transform(views[0])).all()


def test_the_same_seed_gives_the_same_bits_on_any_thread_count():
    views, _ = loops(40_000)
    first = embed(views, n_jobs=1)
    assert_array_equal(embed(views, n_jobs=3), first)
    assert (first.max(axis=0) >= -first.min(axis=0)).all()
    assert 0 < angle(embed(views, random_state=1), first) < 0.05


def test_progress_is_shown_only_when_asked(capsys):
    embed(VIEWS)
    assert capsys.readouterr() == ("", "")
    embed(VIEWS, verbose=True)
    assert "neighbours" in capsys.readouterr().err


def test_queries_name_their_faults():
    model = AlternatingDiffusion().fit(VIEWS)
    for call, message in [
        (lambda: model.distances([500], [0]), "rows"),
        (lambda: model.propagate([0], 0.3), "multiple of 1/2"),
        (lambda: model.smooth(np.ones(3)), "a row for each"),
        (lambda: model.smooth(np.ones(500), view=2), "view=2"),
        (lambda: model.transform([None, None]), "every view is None"),
        (lambda: model.transform([VIEWS[0][:, :3], None]), "view 0 has 3 features"),
        (lambda: model.distances(np.zeros(10**5, int), np.zeros(10**5, int)), "limit"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
