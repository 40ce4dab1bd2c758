"""The linear and kernel methods that a user would otherwise pick."""

import numpy as np


def centred(views: list[np.ndarray]) -> list[np.ndarray]:
    return [np.asarray(view - view.mean(axis=0), "f4") for view in views]


def pca(views: list[np.ndarray], count: int) -> np.ndarray:
    """Of the views side by side, each with the same total variance."""
    joint = np.hstack([view / np.sqrt(view.var(axis=0).sum()) for view in centred(views)])
    return joint @ np.linalg.eigh((joint.T @ joint).astype("f8"))[1][:, : -count - 1 : -1]


def cca(views: list[np.ndarray], count: int, ridge: float = 1e-2) -> np.ndarray:
    white = []
    for view in centred(views):
        variances, axes = np.linalg.eigh((view.T @ view).astype("f8") / len(view))
        white.append(view @ (axes / np.sqrt(np.maximum(variances, 0) + ridge * variances.mean())).astype("f4"))
    joint, owner = np.hstack(white), np.concatenate([np.full(view.shape[1], at) for at, view in enumerate(white)])
    return joint @ np.linalg.eigh((joint.T @ joint).astype("f8") * (owner[:, None] != owner))[1][:, : -count - 1 : -1]


def kernel_cca(views: list[np.ndarray], count: int) -> np.ndarray:
    """CCA on Gaussian kernels to landmarks."""
    features, size = [], min(1000, len(views[0]) // 4, 2400 // len(views))
    for view in centred(views):
        marks = view[np.random.default_rng(0).permutation(len(view))[:size]]
        squared = (view**2).sum(axis=1)[:, None] + (marks**2).sum(axis=1) - 2 * view @ marks.T
        features.append(np.exp(-squared / np.median(squared[:1000])))
    return cca(features, count, 1e-3)
