"""Snapshots in which some samples were not seen."""

import numpy as np
import pytest
from dense import explained, on_circle
from scipy.spatial.distance import cdist
from sklearn.metrics import roc_auc_score
from time_coupling import dense_kernel

from sparse_ad import ChangingDiffusion, TimeCoupledDiffusion, load

ESTIMATORS = [ChangingDiffusion, TimeCoupledDiffusion]


def circles(count, n=600, noise=0.03, hidden=0.0):
    """Snapshots, their clean circle and its angle. The first snapshot is whole."""
    rng = np.random.default_rng(0)
    angle = rng.random(n)
    snapshots = on_circle(angle) + noise * rng.standard_normal((count, n, 2))
    snapshots[1:][rng.random((count - 1, n)) < hidden] = np.nan
    return snapshots, on_circle(angle), angle


@pytest.mark.parametrize(("t", "tolerance"), [(3, 1e-5), ("auto", 0.05)])
def test_distances_are_those_of_walks_that_end_on_shared_samples(t, tolerance):
    snapshots = circles(3, 300, 0.1, hidden=0.25)[0][1:]
    model, seen = ChangingDiffusion(t=t).fit(snapshots), ~np.isnan(snapshots[..., 0])
    shared, rows = seen.all(axis=0), np.full((2, 300, 300), np.nan)
    for own, snapshot, time, out in zip(seen, snapshots, model._distances.times, rows, strict=True):
        root = np.sqrt((kernel := dense_kernel(snapshot[own])).sum(axis=1))
        heat = np.linalg.matrix_power(kernel / np.outer(root, root), int(time))
        out[np.ix_(own, own)] = heat / (heat @ (root * shared[own]) / root)[:, None]
    twin = cdist(*rows[:, :, shared]) * np.sqrt(shared.mean())
    np.testing.assert_allclose(model.distances(0, None, 1, None), twin, rtol=tolerance, atol=1e-7)
    np.testing.assert_allclose(model.change(), np.diag(twin), rtol=tolerance, atol=1e-7)
    assert model.global_distances_[0, 1] == pytest.approx(np.sqrt(300 * np.nanmean(np.diag(twin) ** 2)), tolerance)
    np.testing.assert_array_equal(model.missing_, ~seen)


def test_clouds_do_not_pass_for_change():
    snapshots, _, angle = circles(6, 2000)
    rng = np.random.default_rng(1)
    moved = rng.random(2000) < 0.05
    snapshots[5, moved] *= -1
    for snapshot, hidden in zip(
        snapshots[2:], (rng.random(2000) < 0.7, angle < 0.3, angle < 2, angle > 0.8), strict=True
    ):
        snapshot[hidden] = np.nan
    model = ChangingDiffusion().fit(snapshots)
    _, noise, thinned, cut, blank, changed = model.global_distances_[0]
    assert max(thinned, cut) < 1.3 * noise < changed and np.isnan(blank)
    change = model.change(2, 5)
    np.testing.assert_array_equal(known := np.isfinite(change), ~model.missing_[[2, 5]].any(axis=0))
    assert roc_auc_score(moved[known], change[known]) > 0.99
    assert np.nanmean((model.embeddings_[1:4] - model.embeddings_[0]) ** 2) < 0.05 * model.embeddings_[0].var()
    np.testing.assert_array_equal(np.isnan(model.embeddings_[..., 0]), model.missing_)
    np.testing.assert_array_equal(np.isnan(model.snapshot_embedding_[:, 0]), np.arange(6) == 4)


def test_snapshots_that_share_no_sample_meet_through_a_third():
    snapshots = circles(3)[0]
    snapshots[0, :300] = snapshots[1, 300:] = np.nan
    model = ChangingDiffusion().fit(snapshots)
    assert np.isnan(model.change(0, 1)).all() and np.isnan(model.global_distances_[0, 1])
    assert np.isfinite(model.snapshot_embedding_).all()
    np.testing.assert_array_equal(model.embeddings_, ChangingDiffusion(reference=2).fit_transform(snapshots))


@pytest.mark.parametrize("pattern", ["uneven", "last dates", "seen once"])
def test_time_coupled_coordinates_do_not_show_the_clouds(pattern):
    snapshots, circle, _ = circles(30, noise=0.5)
    whole = explained(1e6 * TimeCoupledDiffusion().fit_transform(snapshots), circle)
    rng, date = np.random.default_rng(1), np.arange(30)[:, None]
    luck = rng.random(600)
    hidden = {
        "uneven": rng.random((30, 600)) < luck,
        "last dates": (luck < 0.3) & (date > 22),
        "seen once": luck < 0.03,
    }
    snapshots[hidden[pattern] & (date != 15)] = np.nan
    assert explained(1e6 * TimeCoupledDiffusion().fit_transform(snapshots), circle) > whole - 0.08


def test_time_coupled_links_fragments_through_clouds():
    rng = np.random.default_rng(0)
    circle = on_circle(rng.integers(60, size=3000) / 60)
    snapshots = circle + 0.0005 * rng.standard_normal((3, 3000, 2))
    snapshots[1:][rng.random((2, 3000)) < 0.3] = np.nan
    assert explained(TimeCoupledDiffusion().fit_transform(snapshots), circle) > 0.9


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("metric", ["euclidean", "precomputed"])
def test_gaps_and_blank_snapshots_are_saved(tmp_path, estimator, metric):
    snapshots, circle, _ = circles(4, hidden=0.3)
    snapshots[2] = np.nan
    snapshots = [cdist(each, each) if metric == "precomputed" else each for each in snapshots]
    model = estimator(metric=metric).fit(snapshots)
    distances = getattr(model, "global_distances_", None)
    model.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    np.testing.assert_allclose(loaded.embeddings_, model.embeddings_, atol=1e-6)
    if estimator is ChangingDiffusion:
        np.testing.assert_array_equal(loaded.change(1, 3), model.change(1, 3))
        np.testing.assert_array_equal(loaded.global_distances_, distances)
    else:
        np.testing.assert_array_equal(model.embeddings_[2], model.embeddings_[1])
        assert explained(loaded.transform([each[:200] + 1e-3 for each in snapshots]), circle[:200]) > 0.97


@pytest.mark.parametrize(("n_seen", "is_blank"), [(15, True), (16, False)])
def test_a_snapshot_needs_more_samples_than_a_neighbourhood(n_seen, is_blank):
    snapshots = circles(2)[0]
    snapshots[1, n_seen:] = np.nan
    assert ChangingDiffusion().fit(snapshots).missing_[1].all() == is_blank
    first, second = TimeCoupledDiffusion().fit(snapshots).embeddings_
    assert np.array_equal(first, second) == is_blank


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_what_is_no_missing_sample_is_refused(estimator):
    snapshots = circles(3, 100, hidden=0.2)[0]
    with pytest.raises(ValueError, match=r"snapshot 1 contains NaN.*allow_missing=True"):
        estimator(allow_missing=False).fit(snapshots)
    with pytest.raises(ValueError, match="every snapshot is NaN"):
        estimator().fit(snapshots * np.nan)
    snapshots[1], snapshots[2, 7] = np.nan, [np.nan, 1]
    with pytest.raises(ValueError, match="snapshot 2 contains NaN, first at row 7, column 0"):
        estimator().fit(snapshots)
