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
NOISY_LANDMARKS = 20_000  # with fewer, chance decides how a noisy loop bends at its thin places
DOUBTS = 3  # a mismatch of this many times the views' own disagreement may be our error alone


def _whitened(pair: Array, sample: Array) -> Array:
    """Two columns as complex numbers, in the frame that makes ``sample`` round."""
    return (pair - sample.mean(axis=0)) @ form.whitening(sample) @ np.array([1, 1j])


def _on_circle(pair: Array, sample: Array) -> Array:
    return np.sign(_whitened(pair, sample))


def _has_features(fit: Fit) -> bool:
    return all(view.geometry.metric != "precomputed" for view in fit.views)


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


def _joint_loop(fit: Fit, groups: Array | None, places: Array, agreement: Array) -> tuple[float, Array]:
    """The loop of all the views side by side, turned to match ``places``, and how surely it is the same loop.

    Where one noisy view is blind to a stretch of the loop, the common coordinates stand still along it. The other
    views may see that stretch, and together they average their noise.
    """
    allowed = min(DOUBTS * (1 - agreement.mean()), MOST_MISMATCH)
    if allowed < NEGLIGIBLE or not _has_features(fit):
        return 0, places
    points = _side_by_side(fit, landmarks := landmarks_of(fit, NOISY_LANDMARKS))
    model = map_of_landmarks(fit, groups, landmarks, points(landmarks), 2, n_neighbors=15, bandwidth_neighbor=15)
    loop, ours = _on_circle(model.embedding_, model.embedding_), places[fit.core.rows[landmarks]]
    same_way, other_way = np.mean(ours * loop.conj()), np.mean(ours * loop)
    match = max(same_way, other_way, key=abs)
    weight = float(np.clip(2.5 - 1.5 * (1 - abs(match)) / allowed, 0, 1))
    if not weight:
        return 0, places
    joint = _whitened(fit.by_row(on_core(fit, lambda samples: model._place([points(samples)]))), model.embedding_)
    return weight, match / abs(match) * (joint if match == same_way else joint.conj())


def _places_on_loop(fit: Fit, groups: Array | None, coordinates: Array, agreement: Array) -> Array | None:
    rows = some_rows(len(coordinates), form.SAMPLE_ROWS)
    if coordinates.shape[1] < 2:
        return None
    pair = form.find_loop(coordinates[rows])
    columns = list(pair or (0, 1))  # noise may hide a loop there, which the joint one then shows
    places = _on_circle(coordinates[:, columns], coordinates[rows][:, columns])
    weight, joint = _joint_loop(fit, groups, places, agreement[columns])
    if pair or (weight == 1 and form.find_loop(np.c_[joint.real, joint.imag][rows])):
        return (1 - weight) * places + weight * np.sign(joint)
    if _has_features(fit) and form.find_loop((mixtures := _across_clusters(fit, coordinates))[rows]):
        return _on_circle(mixtures, mixtures[rows])
    return None


def find_phase(fit: Fit, groups: Array | None, embedding: Array, agreement: Array) -> Array:
    """In turns, for every input row."""
    if not len(real := np.flatnonzero(agreement >= REAL)):
        raise ValueError("there is no phase, since the views agree on no coordinate: see summary()")
    if (places := _places_on_loop(fit, groups, embedding[:, real], agreement[real])) is None:
        raise ValueError(
            f"there is no phase, since no two of the coordinates that the views agree on ({len(real)} of "
            f"{len(agreement)}) form a loop: see summary(), or raise n_components if a loop may come later"
        )
    return np.angle(places) / (2 * np.pi) % 1 % 1  # a tiny negative angle rounds to 1 at first
