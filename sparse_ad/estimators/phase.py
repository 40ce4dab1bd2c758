"""The angle round a loop in the common coordinates."""

import numpy as np
from numpy import ndarray as Array

from sparse_ad.engine.agreement import REAL
from sparse_ad.engine.result import Fit
from sparse_ad.estimators import form
from sparse_ad.estimators.landmarks import (
    OfSamples,
    kept_features,
    landmarks_of,
    map_of_landmarks,
    of_unit_size,
    on_core,
)
from sparse_ad.inputs.rows import some_rows
from sparse_ad.neighbors.focus.units import WIDTH

# A mismatch between two phases is one less the mean cosine of their difference.
NEGLIGIBLE, MOST_MISMATCH = 0.005, 0.15
DOUBTS = 3  # a mismatch of this many times the views' own disagreement may be our error alone


def _on_circle(pair: Array, sample: Array) -> Array:
    """Two columns as complex numbers of size one, in the frame that makes ``sample`` round."""
    places = (pair - sample.mean(axis=0)) @ form.whitening(sample) @ np.array([1, 1j])
    return places / np.maximum(np.abs(places), 1e-300)


def _side_by_side(fit: Fit, landmarks: Array) -> OfSamples:
    parts = [of_unit_size(kept_features(fit, view, WIDTH), landmarks) for view in range(len(fit.views))]
    return lambda samples: np.hstack([part(samples) for part in parts])


def _across_clusters(fit: Fit, coordinates: Array) -> Array:
    """Two mixtures of the coordinates that vary within clusters: those that the features show best.

    Clusters that lie apart each have their own copy of a loop, and only the features say which places match.
    """
    landmarks = landmarks_of(fit)
    sample = coordinates[fit.core.rows[landmarks]]
    if not 1 < (n_clusters := form.count_clusters(sample)) < sample.shape[1]:
        return coordinates[:, :0]
    covariances = sample[:, n_clusters - 1 :].T @ _side_by_side(fit, landmarks)(landmarks)
    return coordinates[:, n_clusters - 1 :] @ np.linalg.svd(covariances)[0][:, :2]


def _sharpened(fit: Fit, groups: Array | None, places: Array, allowed: float) -> Array:
    """``places``, moved to the loop of all the views side by side, if that is the same loop within our doubt.

    Where one noisy view is blind to a stretch of the loop, the common coordinates stand still along it. The other
    views may see that stretch, and together they average their noise.
    """
    landmarks = landmarks_of(fit)
    points = _side_by_side(fit, landmarks)
    model = map_of_landmarks(fit, groups, landmarks, points(landmarks), 2)
    loop, ours = _on_circle(model.embedding_, model.embedding_), places[fit.core.rows[landmarks]]
    same_way, other_way = np.mean(ours * loop.conj()), np.mean(ours * loop)
    match = max(same_way, other_way, key=abs)
    if not (weight := np.clip(2.5 - 1.5 * (1 - abs(match)) / allowed, 0, 1)):
        return places
    joint = on_core(fit, lambda samples: model._place([points(samples)]))
    joint = np.nanmean([fit.by_row(joint, view) for view in range(len(fit.views))], axis=0)
    joint = _on_circle(joint, model.embedding_)
    return (1 - weight) * places + weight * match / abs(match) * (joint if match == same_way else joint.conj())


def find_phase(fit: Fit, groups: Array | None, embedding: Array, agreement: Array) -> Array:
    """In turns, for every input row."""
    real, rows = np.flatnonzero(agreement >= REAL), some_rows(len(embedding), form.SAMPLE_ROWS)
    if not len(real):
        raise ValueError("there is no phase, since the views agree on no coordinate: see summary()")
    has_features = all(view.geometry.metric != "precomputed" for view in fit.views)
    if pair := form.find_loop(embedding[rows][:, real]):
        loop = embedding[:, real[list(pair)]]
        allowed = min(DOUBTS * (1 - agreement[real[list(pair)]].mean()), MOST_MISMATCH)
    elif has_features and form.find_loop((loop := _across_clusters(fit, embedding[:, real]))[rows]):
        allowed = 0
    else:
        raise ValueError(
            f"there is no phase, since no two of the coordinates that the views agree on ({len(real)} of "
            f"{len(agreement)}) form a loop: see summary(), or raise n_components if a loop may come later"
        )
    places = _on_circle(loop, loop[rows])
    if has_features and allowed > NEGLIGIBLE:
        places = _sharpened(fit, groups, places, allowed)
    return np.angle(places) / (2 * np.pi) % 1 % 1  # a tiny negative angle rounds to 1 at first
