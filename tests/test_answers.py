"""From coordinates to answers, against the hidden variables of generated scenes."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist

from sparse_ad import AlternatingDiffusion, DiffusionMap, datasets, load
from sparse_ad.datasets import circle_r2
from sparse_ad.datasets.manifolds import closed_curve

TURN, N = 2 * np.pi, 4000
X, *OWN = np.random.default_rng(0).random((3, N))  # the angles of ``datasets.tori``


def ring(turns):
    return np.c_[np.cos(TURN * turns), np.sin(TURN * turns)]


def loops(common=0.5, private=1.0, noise=0.002, seed=1):
    rng = np.random.default_rng(seed)
    return [
        common * closed_curve(X, rng) + private * closed_curve(own, rng) + noise * rng.normal(size=(N, 64))
        for own in OWN
    ]


@pytest.fixture(scope="module")
def model():
    return AlternatingDiffusion().fit(loops())


@pytest.mark.parametrize("scene", ["tori", "twisted_tori", "weak common", "strong common"])
def test_private_coordinates_hold_a_view_s_own_angle_and_not_the_common_one(scene):
    views = loops(0.5 if scene == "weak common" else 5) if "common" in scene else getattr(datasets, scene)(N)[0]
    model = AlternatingDiffusion().fit(views)
    for view, own in enumerate(OWN):
        found = model.private(view)
        assert circle_r2(found, own) > 0.95
        assert circle_r2(found, X) < 0.05


@pytest.mark.parametrize("is_kept", [True, False])
def test_a_source_too_weak_for_the_metric_is_found_in_the_features(is_kept, monkeypatch, tmp_path):
    monkeypatch.setattr("sparse_ad.engine.extension.WHOLE_VALUES", 200 * N - (not is_kept))
    rng = np.random.default_rng(0)
    spikes = np.exp(-((((X[:, None] - np.arange(200) / 200 + 0.5) % 1 - 0.5) / 0.03) ** 2))
    views = [spikes + 0.01 * closed_curve(OWN[0], rng, 200), spikes[:, ::2] + 1e-3 * rng.normal(size=(N, 100))]
    AlternatingDiffusion().fit(views).save(tmp_path / "model")
    model = load(tmp_path / "model")
    assert (model._fit.views[0].whole is not None) == is_kept
    assert circle_r2(model.private(0, X=None if is_kept else views[0]), OWN[0]) > 0.95


def test_private_coordinates_of_unrelated_missing_and_precomputed_views():
    (first, second), _ = datasets.tori(N)
    assert circle_r2(AlternatingDiffusion().fit([first, second[::-1]]).private(0), X) > 0.95
    gappy = np.where(np.arange(N)[:, None] % 10 == 0, np.nan, first)
    found = AlternatingDiffusion(allow_missing=True).fit([gappy, second]).private(0, 3)
    assert_array_equal(np.isnan(found), np.isnan(gappy))
    model = AlternatingDiffusion(metric=["precomputed", "euclidean"]).fit([cdist(first, first), second])
    assert circle_r2(model.private(1), OWN[1]) > 0.95
    assert circle_r2(model.private(0, X=first), OWN[0]) > 0.95
    for arguments, message in [((0,), "pass its features"), ((2,), "does not exist"), ((1, 2, first[1:]), "a row for")]:
        with pytest.raises(ValueError, match=message):
            model.private(*arguments)


def test_answers_survive_saving_and_do_not_depend_on_threads(model, tmp_path):
    model.save(tmp_path / "model")
    loaded = load(tmp_path / "model").set_params(n_jobs=1)
    for answer in (lambda m: m.private(1), lambda m: m.phase(), lambda m: m.explained(ring(X))):
        assert_allclose(answer(loaded), answer(model), atol=1e-6)


def test_explained_shares_are_those_of_a_known_mixture(model):
    noise, wave = np.random.default_rng(1).normal(size=N), np.sqrt(2) * np.sin(3 * TURN * X)
    values = np.c_[wave, 1e9 + wave + noise, 1e-9 * (wave + 3 * noise), noise, ring(OWN[0]), np.full(N, 0.1)]
    expected = [1, 0.5, 0.1, 0, 0, 0, np.nan]
    assert_allclose(model.explained(values), expected, atol=0.04)
    assert_allclose(model.explained(sparse.csr_matrix(values[:, [0, 2, 3, 6]])), [1, 0.1, 0, np.nan], atol=0.04)
    assert model.explained(np.where(OWN[1] < 0.5, np.nan, wave + noise)) == pytest.approx(0.5, abs=0.04)


def test_a_table_s_columns_are_explained_by_name_and_may_be_labels(model):
    half = np.where(X < 0.5, "a", "b")
    table = pd.DataFrame(
        {
            "half": half,
            "gappy": pd.Categorical(np.where(OWN[0] < 0.3, None, half)),
            "own": np.where(OWN[0] < 0.5, "a", "b"),
            "id": [f"c{row}" for row in range(N)],
            "when": pd.to_datetime(1e9 + 1e6 * np.cos(TURN * X), unit="s"),
            "flag": X < 0.5,
        }
    )
    shares = model.explained(table)
    assert list(shares.index) == list(table)
    assert_allclose(shares, [1, 1, 0, 0, 1, 1], atol=0.05)
    assert model.explained(half) == pytest.approx(shares["half"]) == model.explained(table["half"])
    with pytest.raises(ValueError, match="a row for each"):
        model.explained(half[1:])


def test_nothing_is_explained_by_unrelated_views_or_by_a_group_s_own_offset():
    (first, second), _ = datasets.tori(N)
    assert AlternatingDiffusion().fit([first, second[::-1]]).explained(first).max() < 0.02
    subject = np.arange(N) // 40
    rng = np.random.default_rng(0)
    views = [ring(X[subject]) + 0.02 * rng.normal(size=(N, 2)) for _ in range(2)]
    shares = AlternatingDiffusion().fit(views, groups=subject).explained(np.c_[ring(X[subject])[:, 0], OWN[0][subject]])
    assert shares[0] > 0.9
    assert shares[1] < 0.1


@pytest.mark.parametrize("noise", [0.002, 0.08])
def test_the_phase_is_the_angle(noise):
    phase = AlternatingDiffusion(5).fit(loops(noise=noise)).phase()
    assert 0 <= phase.min() < phase.max() < 1
    assert max(abs(np.mean(np.exp(1j * TURN * (phase + sign * X)))) for sign in (1, -1)) > 0.98


def test_the_loop_is_found_behind_clusters_and_a_line():
    rng, kind = np.random.default_rng(1), np.arange(N) % 3
    for others in (6 * np.eye(3)[rng.permutation(kind)], 4.5 * OWN[0][:, None]):
        views = [np.c_[others, ring(X)] + 0.02 * rng.normal(size=(N, others.shape[1] + 2)) for _ in range(2)]
        assert circle_r2(ring(AlternatingDiffusion(8, focus=False).fit(views).phase()), X) > 0.9


def test_a_stretch_that_one_noisy_view_cannot_see_still_has_a_phase():
    rng = np.random.default_rng(0)
    tunings = np.linspace(0, 1, 14, endpoint=False), np.linspace(0.45, 0.9, 8)
    views = [np.sqrt(rng.poisson(8 * np.exp(4 * np.cos(TURN * (X[:, None] - each)) - 4))) for each in tunings]
    model = AlternatingDiffusion().fit(views)
    plain = np.arctan2(*(model.embedding_ / model.embedding_.std(axis=0)).T) / TURN
    assert circle_r2(ring(model.phase()), X) > max(0.93, circle_r2(ring(plain), X))


@pytest.mark.parametrize("count", [1, 2, 12])
@pytest.mark.parametrize("common", ["clusters", "line", "square", "noise"])
def test_there_is_no_phase_without_a_loop(common, count):
    rng = np.random.default_rng(2)
    shared = {"clusters": 3 * rng.normal(size=(8, 5))[rng.integers(8, size=N)], "line": 3 * X[:, None]}
    shared |= {"square": np.c_[X, OWN[0]], "noise": np.zeros((N, 2))}
    views = [shared[common] + 0.02 * rng.normal(size=shared[common].shape) for _ in range(2)]
    with pytest.raises(ValueError, match="there is no phase"):
        AlternatingDiffusion(count).fit(views).phase()


def test_a_map_of_several_views_is_that_of_their_evened_columns(tmp_path):
    (first, second), _ = datasets.tori(1500)
    first, second = (view / np.linalg.norm(view, axis=1, keepdims=True) for view in (first, second))
    joined = np.hstack([view / np.sqrt(view.var(axis=0).sum()) for view in (first, second)])
    model = DiffusionMap(3, n_neighbors=15).fit([1e4 * first + 7, sparse.csr_array(second)])
    assert_allclose(model.embedding_, DiffusionMap(3).fit_transform(joined), atol=1e-3)
    model.save(tmp_path / "model")
    new = [1e4 * first[:50] + 7, sparse.csr_array(second[:50])]
    assert_allclose(load(tmp_path / "model").transform(new), model.embedding_[:50], atol=1e-3)
    assert model.score(new) > 0.8
    assert model.plan([first, second]).memory > 0


def test_a_map_of_several_views_keeps_what_each_sees_alone():
    rng = np.random.default_rng(0)
    kinds = rng.integers(2, size=(2, 2000))
    views = {
        "wide": kinds[0][:, None] + rng.normal(size=(2000, 300)),
        "narrow": 1e-3 * (kinds[1] + 0.1 * X[:2000])[:, None],
    }
    embedding = DiffusionMap(3).fit_transform(views)
    for kind in kinds:
        assert np.linalg.lstsq(embedding, kind - kind.mean())[1] < 0.05 * kind.var() * len(kind)


def test_what_a_map_of_several_views_refuses():
    views, _ = datasets.tori(200)
    with pytest.raises(ValueError, match="cannot serve several views"):
        DiffusionMap(metric=["cosine", "manhattan"]).fit(views)
    with pytest.raises(ValueError, match="one graph"):
        DiffusionMap(n_neighbors=[5, 9]).fit(views)
    model = DiffusionMap(scale=["rank", None]).fit(views)
    for new, message in [([views[0], None], "needs them all"), (views[:1], "has 2 views but got 1")]:
        with pytest.raises(ValueError, match=message):
            model.transform(new)
    assert_array_equal(DiffusionMap().fit_transform(views[:1]), DiffusionMap().fit_transform(views[0].tolist()))


def test_a_fit_that_fails_leaves_the_model_as_it_was():
    views, _ = datasets.tori(200)
    model = DiffusionMap().fit(views)
    placed = model.transform(views)
    with pytest.raises(ValueError, match="NaN"):
        model.fit(views[0] * np.nan)
    assert_array_equal(model.transform(views), placed)


def test_tables_are_matched_by_their_row_names_after_saving_too(tmp_path):
    first, second = (pd.DataFrame(view, [f"r{row}" for row in range(N)]) for view in datasets.tori(N)[0])
    AlternatingDiffusion().fit([first, second := second.sample(frac=1, random_state=0)]).save(tmp_path / "model")
    model = load(tmp_path / "model")
    assert_allclose(model.explained(second), [1, 1, 0], atol=0.05)
    assert circle_r2(model.private(1, X=second), OWN[1]) > 0.95
    assert model.explained(pd.Series(np.cos(TURN * X), dtype=object)) > 0.95


@pytest.mark.parametrize("as_graphs", [False, True])
def test_what_two_of_three_views_share_is_not_private(as_graphs):
    rng, n = np.random.default_rng(3), 2500
    seen = [(X, OWN[1], OWN[0]), (X, OWN[1]), (X,)]
    views = [np.hstack([size * ring(each[:n]) for size, each in zip((1.5, 1, 0.7), own, strict=False)]) for own in seen]
    views = [view + 0.03 * rng.normal(size=view.shape) for view in views]
    model = AlternatingDiffusion(metric="precomputed" if as_graphs else "euclidean")
    found = model.fit([cdist(view, view) for view in views] if as_graphs else views).private(0, X=views[0])
    assert circle_r2(found, OWN[0][:n]) > 0.9


def test_one_wild_value_spoils_no_answer():
    rng = np.random.default_rng(0)
    views = [np.c_[ring(X), 0.7 * ring(own)][:1000] + 0.03 * rng.normal(size=(1000, 4)) for own in OWN]
    views[0][5, 2] = views[0][6, 0] = 999
    model = AlternatingDiffusion().fit(views)
    assert circle_r2(model.private(0), OWN[0][:1000]) > 0.95
    assert_allclose(model.explained(views[0]), [1, 1, 0, 0], atol=0.05)


@pytest.mark.parametrize("noise", [1e-4, 5e-3])
def test_a_view_with_nothing_of_its_own_does_not_give_the_common_variable(noise):
    model = AlternatingDiffusion().fit([loops(private=0, noise=noise)[0], loops()[1]])
    assert model.explained(model.private(0)).max() < 0.05
