"""What the estimators of changing data take."""

from collections.abc import Mapping
from typing import Any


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
