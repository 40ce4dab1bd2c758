"""What the models share: parameters, input and queries around one ``Fit``."""

from typing import Any, Self

import numpy as np
from numpy import ndarray as Array

from sparse_ad.engine import advice
from sparse_ad.engine.fit import fit_problem, pose_problem
from sparse_ad.engine.planning import Plan, plan_fit
from sparse_ad.engine.problem import Problem
from sparse_ad.engine.result import Fit
from sparse_ad.engine.selection.screening import Request
from sparse_ad.engine.selection.shape import support
from sparse_ad.engine.state import fit_state, restore_fit
from sparse_ad.estimators import components
from sparse_ad.estimators.storage import Savable
from sparse_ad.inputs.settings import Settings, ViewSettings, number, view_settings, whole_number
from sparse_ad.inputs.views import Inputs, column_labels, group_codes, read_inputs, row_keys, row_numbers, view_names
from sparse_ad.neighbors import Barrier, build_index
from sparse_ad.operators import propagation
from sparse_ad.operators.recipes import Recipe
from sparse_ad.runtime import Runtime, serial_blas


class Embedder(Savable):
    """Subclasses cut the input into views, choose the operator, and turn eigenfunctions into coordinates."""

    n_components: int | str
    eigen_solver: str
    _noun = "view"  # what messages call one of the inputs
    _view_names: list[str] | None = None  # in place of numbers; the command line gives the files' names
    _warns = True  # False for a model that we fit to data of our own making

    def _names(self, n_views: int) -> list[str]:
        return self._view_names or view_names(n_views, self._noun)

    def _recipe(self) -> Recipe:
        raise NotImplementedError

    def _split(self, X: Any) -> list[Any]:
        raise NotImplementedError

    def _coordinates(self, functions: Array) -> Array:
        raise NotImplementedError

    def _spare_components(self) -> int:
        return 0

    def _describe(self) -> None:
        """Set the attributes that describe the coordinates."""
        self.eigenvalues_, self.residuals_ = self._fit.values[self._kept], self._fit.residuals[self._kept]

    def _counts(self) -> tuple[int, int]:
        """The eigenfunctions that a fit needs, and those that it wants besides."""
        wanted = whole_number("n_components", self.n_components, 1, "auto")
        return (1, components.CANDIDATES - 1) if wanted == "auto" else (wanted, self._spare_components())

    def _read(self, X: Any) -> tuple[Inputs, list[ViewSettings], Settings]:
        params, views = self.get_params(), self._split(X)
        settings, own_settings = (
            Settings.from_params(params, self._warns),
            view_settings(params, len(views)),
        )
        return read_inputs(views, [own.metric for own in own_settings], self._names(len(views))), own_settings, settings

    def plan(self, X: Any) -> Plan:
        """The memory, disk and time that ``fit(X)`` would take, from shapes alone. ``MemoryError`` if it cannot fit."""
        inputs, own_settings, settings = self._read(X)
        return plan_fit(
            *self._planned(inputs, own_settings), self._recipe(), settings, sum(self._counts()), self._runtime()
        )

    def _planned(self, inputs: Inputs, own: list[ViewSettings]) -> tuple[list[Any], list[ViewSettings]]:
        """What ``_for_engine`` will give, as far as shapes go."""
        return inputs.matrices, own

    def _for_engine(
        self, inputs: Inputs, own: list[ViewSettings], runtime: Runtime
    ) -> tuple[Inputs, list[ViewSettings]]:
        """The views that get a graph each, and their settings."""
        return inputs, own

    def _pose(self, X: Any, groups: Any) -> tuple[Problem, Inputs]:
        (inputs, own_settings, settings), runtime = self._read(X), self._runtime()
        codes = group_codes(groups, inputs.matrices[0].shape[0], inputs.index)
        plan_fit(*self._planned(inputs, own_settings), self._recipe(), settings, sum(self._counts()), runtime)
        return pose_problem(
            *self._for_engine(inputs, own_settings, runtime), self._recipe(), settings, runtime, codes
        ), inputs

    def _fit_to(self, X: Any, groups: Any) -> Any:
        """Fit, and return the row names. A fit that fails leaves the model as it was."""
        before = vars(self).copy()
        try:
            return self._fit_anew(X, groups)
        except BaseException:
            self.__dict__ = before
            raise

    def _fit_anew(self, X: Any, groups: Any) -> Any:
        count, spare = self._counts()
        with serial_blas:
            problem, inputs = self._pose(X, groups)
            fit, runtime = fit_problem(problem, Request(count, spare)), problem.runtime
            runtime.scheduler = None  # later calls must not need the cluster
            for view in fit.views:
                view.copy_points()
            self._groups, self._row_names = problem.groups, inputs.index
            self._adopt(fit, np.arange(count), inputs.columns)
            if self.n_components == "auto":
                self._kept = self._informative()
                self.n_components_ = len(self._kept)
            self._remember_columns(X, inputs)
            self.embedding_ = self._embed()
        self._describe()
        self.support_, self.timings_, self.metadata_ = support(self.embedding_), dict(runtime.timings), {}
        if self._warns:
            advice.check_support(self.support_, fit.core)
        runtime.log(f"done in {sum(runtime.timings.values()):.1f} s")
        return inputs.index

    def _informative(self) -> Array:
        """The eigenfunctions that ``n_components="auto"`` keeps."""
        return components.informative(self._fit, components.above_noise(self._fit))

    def _column_weights(self) -> Array | float:
        """What each coordinate counts for in ``kneighbors``."""
        return 1.0

    def _embed(self) -> Array:
        return self._fit.on_every_row(self._coordinates)

    def _adopt(self, fit: Fit, kept: Array, view_features: list[list[Any] | None]) -> None:
        self._fit, self._kept, self._view_features, self._cache = fit, kept, view_features, dict[str, Any]()
        self.n_components_, self.excluded_ = len(kept), fit.excluded

    def _remember_columns(self, X: Any, inputs: Inputs) -> None:
        is_one_matrix = hasattr(X, "shape")
        self.n_features_in_ = X.shape[1] if is_one_matrix else sum(matrix.shape[1] for matrix in inputs.matrices)
        self.__dict__.pop("feature_names_in_", None)
        self._name_features(column_labels(X))

    def _name_features(self, labels: list[Any] | None) -> None:
        self._feature_labels = labels
        if labels and all(isinstance(label, str) for label in labels):
            self.feature_names_in_ = np.asarray(labels, dtype=object)

    def fit(self, X: Any, y: Any = None, groups: Any = None) -> Self:
        """Learn the embedding of ``X``. With ``groups``, one label a sample, neighbours come only from other groups."""
        self._fit_to(X, groups)
        return self

    def _expected_views(self) -> tuple[list[str], list[int]]:
        """The metric and the number of features of each view of the input."""
        return [view.geometry.metric for view in self._fit.views], [view.n_features for view in self._fit.views]

    def _read_new(self, X: Any) -> Inputs:
        self._check_fitted()
        (metrics, widths), names = self._expected_views(), self._feature_labels
        if names is not None and hasattr(X, "iloc"):
            X = _in_fitted_order(X, list(names), "X")
        if len(getattr(X, "shape", ())) == 2 and X.shape[1] != self.n_features_in_:
            raise _wrong_width("X", X.shape[1], type(self).__name__, self.n_features_in_)
        views = self._split(X)
        if len(views) != len(widths):
            remedy = ": use None for a missing one" * (len(widths) == len(self._fit.views) > 1)
            raise ValueError(f"the model has {len(widths)} view{'s' * (len(widths) > 1)} but got {len(views)}{remedy}")
        for position, features in enumerate(self._view_features):
            if features and hasattr(views[position], "columns"):
                views[position] = _in_fitted_order(views[position], features, self._names(len(views))[position])
        inputs = read_inputs(views, metrics, self._names(len(views)), len(self._fit.sample_of_row))
        for matrix, name, width in zip(inputs.matrices, inputs.names, widths, strict=True):
            if matrix is not None and matrix.shape[1] != width:
                raise _wrong_width(name, matrix.shape[1], type(self).__name__, width)
        return inputs

    def _place_and_judge(self, matrices: list[Any]) -> tuple[Array, Array]:
        """The coordinates of new samples, and their novelty."""
        names, allow_missing = self._names(len(matrices)), getattr(self, "allow_missing", False)
        with serial_blas:
            functions, novelty = self._fit.place(matrices, names, allow_missing)
            return self._coordinates(functions), novelty

    def _place(self, matrices: list[Any]) -> Array:
        return self._place_and_judge(matrices)[0]

    def novelty(self, X: Any) -> Array:
        """For each new sample, its distance to the nearest fitted one, in units of the local scale: (len(X),).

        It is below about 1 for samples like the fitted ones. The view in which a sample lies farthest counts, in
        the model's own metric, so a feature that the metric ignores has no say.
        """
        return self._place_and_judge(self._read_new(X).matrices)[1]

    def _positions(self, rows: Any, name: str) -> Array:
        self._check_fitted()
        return row_numbers(rows, len(self._fit.sample_of_row), name)

    def _walk_distances(self, rows: Any, cols: Any, n_steps: float, weights: Array | None = None) -> Array:
        rows, cols, fit = self._positions(rows, "rows"), self._positions(cols, "cols"), self._fit
        propagation.check_output_size(len(rows), len(cols))
        n_steps = number("n_steps", n_steps, 0)
        return propagation.walk_distances(fit.core.operator, fit.starts(rows), fit.starts(cols), n_steps, weights)

    def propagate(self, rows: Any, n_steps: float = 1) -> Array:
        """Where walks from ``rows`` are after ``n_steps`` rounds, eq. (26): (len(rows), n_samples).

        With two views, 2.5 stops midway through a round, eq. (25). Excluded samples receive nothing.
        """
        rows, n_steps = self._positions(rows, "rows"), number("n_steps", n_steps, 0)
        fit, n = self._fit, len(self._fit.sample_of_row)
        propagation.check_output_size(len(rows), n)
        return propagation.propagate(fit.core.operator, fit.starts(rows), n_steps, fit.core.rows, n)

    def kneighbors(self, X: Any = None, n_neighbors: int = 10, return_distance: bool = True) -> Any:
        """The nearest fitted samples in the embedding: (distances, indices), each (n_queries, n_neighbors).

        With no ``X`` the queries are the fitted samples, and none is its own neighbour.
        """
        self._check_fitted()
        n, k = len(self.embedding_), whole_number("n_neighbors", n_neighbors, 1)
        if k > n - (X is None):
            raise ValueError(f"n_neighbors={k} is too many for {n} fitted samples")
        weights = self._column_weights()
        index = build_index(
            (self.embedding_ * weights).astype(np.float32), "euclidean", self._fit.seed, self._fit.runtime
        )
        if X is None:
            graph = index.graph(k, Barrier.among(np.arange(n)))
        else:
            graph = index.query((self._place(self._read_new(X).matrices) * weights).astype(np.float32), k)
        indices = graph.indices.astype(np.intp)
        return (graph.distances.astype(np.float64), indices) if return_distance else indices

    def _state(self) -> dict[str, Any]:
        return {
            "fit": fit_state(self._fit),
            "kept": self._kept,
            "groups": self._groups,
            "row_keys": row_keys(self._row_names),
            "embedding": self.embedding_,
            "view_features": self._view_features,
            "n_features": self.n_features_in_,
            "feature_names": self._feature_labels,
            "timings": self.timings_,
        }

    def _restore(self, state: dict[str, Any]) -> None:
        self._adopt(
            restore_fit(state["fit"], self.eigen_solver, self._runtime()), state["kept"], state["view_features"]
        )
        self.embedding_, self.n_features_in_, self.timings_ = state["embedding"], state["n_features"], state["timings"]
        if self.embedding_.shape != (len(self._fit.sample_of_row), len(self._kept)):
            raise ValueError("the embedding has the wrong size")
        self.support_, self._groups = support(self.embedding_), state.get("groups")
        self._row_names = state.get("row_keys")
        self._name_features(state["feature_names"])
        self._describe()


def _in_fitted_order(table: Any, fitted: list[Any], name: str) -> Any:
    """Columns are matched by label. If only one side has names, and the other numbers, they go by position."""
    labels = column_labels(table)
    if labels is None or labels == fitted or isinstance(labels[0], str) != isinstance(fitted[0], str):
        return table
    if odd := sorted(map(str, set(fitted) ^ set(labels))):
        if isinstance(labels[0], str):
            raise ValueError(f"the feature names of {name} differ from those in the fit: {', '.join(odd[:5])}")
        return table
    return table[fitted]


def _wrong_width(name: str, width: int, estimator: str, expected: int) -> ValueError:
    return ValueError(f"{name} has {width} features, but {estimator} is expecting {expected} features as input.")
