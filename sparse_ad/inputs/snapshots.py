"""What the estimators of changing data take."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from sparse_ad.inputs.rows import present_rows
from sparse_ad.inputs.settings import ViewSettings
from sparse_ad.runtime import Runtime


def list_snapshots(X: Any) -> list[Any]:
    """The snapshots in a list, a dict, or an array of shape (n_snapshots, n_samples, n_features)."""
    if isinstance(X, Mapping):
        X = list(X.values())
    if not isinstance(X, list | tuple) and len(getattr(X, "shape", ())) != 3:
        raise ValueError(
            f"expected a list of snapshots, such as [X1, X2], or a 3-d array, but got a single {type(X).__name__}"
        )
    if not len(X):
        raise ValueError("the list of snapshots is empty")
    return [X[position] for position in range(len(X))]


def seen_rows(data: Any, name: str, settings: ViewSettings, allow_missing: bool, runtime: Runtime) -> np.ndarray:
    """Which samples a snapshot has. What does not fill one neighbourhood shows no shape, and counts as nothing."""
    seen = present_rows(data, name, settings.metric, allow_missing, runtime)
    return seen & (np.count_nonzero(seen) > min(settings.least_neighbors, len(seen) / 2))


def all_blank() -> ValueError:
    return ValueError("every snapshot is NaN in all or nearly all of its rows")
