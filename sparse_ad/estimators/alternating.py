"""Alternating diffusion: Algorithm 1 of Lederman and Talmon."""

from itertools import combinations
from typing import Any

import numpy as np
from numpy import ndarray as Array

from sparse_ad.engine.agreement import Agreement, measure_agreement
from sparse_ad.engine.dependence import CommonTestResult, measure_dependence
from sparse_ad.engine.explained import VARIABLE_ROWS, explained_variables
from sparse_ad.engine.result import eigenfunctions
from sparse_ad.estimators import components, landmarks, private, refinement
from sparse_ad.estimators.base import Embedder
from sparse_ad.estimators.diffusion_map import DiffusionModel
from sparse_ad.estimators.phase import find_phase
from sparse_ad.estimators.verdict import findings
from sparse_ad.inputs.rows import some_rows
from sparse_ad.inputs.settings import one_of, whole_number
from sparse_ad.inputs.variables import as_variables
from sparse_ad.inputs.views import as_matrix, in_row_order, list_views, split_columns
from sparse_ad.kernel.walk import as_block
from sparse_ad.neighbors import Barrier
from sparse_ad.operators import propagation
from sparse_ad.operators.recipes import Alternation
from sparse_ad.runtime import serial_blas


class AlternatingModel(Embedder):
    """``AlternatingDiffusion``, which describes the parameters, without scikit-learn's base classes."""

    _saved_as = "AlternatingDiffusion"

    def __init__(
        self,
        n_components: int | str = 2,
        *,
        n_neighbors: Any = 15,
        metric: Any = "euclidean",
        scale: Any = None,
        bandwidth: Any = "self-tuning",
        bandwidth_neighbor: Any = None,
        self_loops: bool = False,
        exclude_window: int | str = "auto",
        focus: bool | str = "auto",
        n_steps: int = 1,
        order: str = "average",
        refine: bool = False,
        robust: bool = True,
        allow_missing: bool = False,
        view_columns: Any = None,
        eigen_solver: str = "auto",
        memory_limit: str | int | None = None,
        work_dir: Any = None,
        scheduler: Any = None,
        n_jobs: int | None = -1,
        random_state: Any = 0,
        verbose: bool = False,
    ) -> None:
        self.n_components = n_components
        self.n_neighbors = n_neighbors
        self.metric = metric
        self.scale = scale
        self.bandwidth = bandwidth
        self.bandwidth_neighbor = bandwidth_neighbor
        self.self_loops = self_loops
        self.exclude_window = exclude_window
        self.focus = focus
        self.n_steps = n_steps
        self.order = order
        self.refine = refine
        self.robust = robust
        self.allow_missing = allow_missing
        self.view_columns = view_columns
        self.eigen_solver = eigen_solver
        self.memory_limit = memory_limit
        self.work_dir = work_dir
        self.scheduler = scheduler
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def _split(self, X: Any) -> list[Any]:
        views = list_views(X) if self.view_columns is None else split_columns(X, self.view_columns)
        if len(views) < 2:
            raise ValueError(
                f"alternating diffusion needs two or more views, but got {len(views)}. For one view use DiffusionMap; "
                "to cross-validate, pass one matrix and set view_columns"
            )
        return views

    def _recipe(self) -> Alternation:
        order = one_of("order", self.order, "average", "given", "pairs")
        return Alternation(order, whole_number("n_steps", self.n_steps, 1))

    def _spare_components(self) -> int:
        refines = one_of("refine", self.refine, True, False)
        return max(0, refinement.COORDINATES - int(self.n_components)) if refines else 0

    def _measure_agreement(self, values: Array, functions: Array) -> Agreement:
        fit = self._fit
        with serial_blas, fit.runtime.stage("agreement"):
            barrier = Barrier.among(fit.core.rows, self._groups, fit.window)
            return measure_agreement(fit.core, values, functions, barrier, fit.seed)

    def _informative(self) -> Array:
        return components.agreed(self._fit, self._agreement_of_functions().by_coordinate)

    def _agreement_of_functions(self) -> Agreement:
        if "agreement" not in self._cache:
            self._cache["agreement"] = self._measure_agreement(self._fit.values, self._fit.functions)
        return self._cache["agreement"]

    def _agreement(self) -> Agreement:
        self._check_fitted()
        fit = self._fit
        shares = np.eye(len(fit.values))[:, self._kept]
        if self._refiner:  # its coordinates inherit from the eigenfunctions that they are mixtures of
            refined = self.embedding_[fit.core.rows]
            shares = (fit.functions.T @ refined / len(refined)) ** 2 / np.maximum(refined.var(axis=0), 1e-300)
        return Agreement(*(np.minimum(part @ shares, 1) for part in self._agreement_of_functions()))

    @property
    def agreement_(self) -> Array:
        return self._agreement().by_coordinate

    def _column_weights(self) -> Array | float:
        return self._agreement().weights if self._weighs_by_agreement else 1.0

    def _test(self) -> CommonTestResult:
        if "test" not in self._cache:
            self._cache["test"] = measure_dependence(self._fit.core, self._fit.views, self._groups)
        return self._cache["test"]

    def summary(self) -> str:
        """The verdict in plain words: whether the views share anything, how strongly, in what form, and any doubts."""
        return "\n".join(finding.text for finding in findings(self))

    def _embed(self) -> Array:
        self._weighs_by_agreement = True  # False only for models of format 1, which keep their answers
        self._refiner: DiffusionModel | None = None
        if self.refine:
            with self._fit.runtime.stage("refinement"):
                weights = refinement.long_time_weights(self._fit.values)
                self._refiner = refinement.fit_refiner(self._fit, weights, len(self._kept), self.self_loops)
                return super()._embed()
        return super()._embed()

    def _coordinates(self, functions: Array) -> Array:
        values = self._fit.values
        if self._refiner is None:
            return functions[:, self._kept] * np.sqrt(np.maximum(values[self._kept], 0))
        weights = refinement.long_time_weights(values)
        return self._refiner._place([functions[:, : len(weights)] * weights])

    def _describe(self) -> None:
        super()._describe()
        self.disagreement_, self.exclude_window_ = self._fit.disagreement, self._fit.window
        if self._refiner is not None:
            self.eigenvalues_, self.residuals_ = self._refiner.eigenvalues_, self._refiner.residuals_

    def distances(self, rows: Any = None, cols: Any = None, n_steps: float | None = None) -> Array:
        """Alternating-diffusion distances between fitted samples: (len(rows), len(cols)).

        With ``n_steps`` they are eq. (27), exactly; walks that have not met are then all about equally far
        apart. Without it they are taken at a time long enough to order far pairs too, from those of ten
        eigenvectors that the views agree on.
        """
        if n_steps is not None:
            return self._walk_distances(rows, cols, n_steps)
        from scipy.spatial.distance import cdist

        rows, cols, fit = self._positions(rows, "rows"), self._positions(cols, "cols"), self._fit
        propagation.check_output_size(len(rows), len(cols))
        if "long_time" not in self._cache:
            count = min(refinement.COORDINATES, len(fit.functions) - 1)
            spectrum = fit.solve(count) if len(fit.values) < count else None
            weights = refinement.long_time_weights(fit.values if spectrum is None else spectrum.values)
            if self._weighs_by_agreement:
                functions = fit.functions if spectrum is None else eigenfunctions(fit.core.operator, spectrum)
                values = (spectrum or fit).values[: len(weights)]
                weights *= self._measure_agreement(values, functions[:, : len(weights)]).weights
            self._cache["long_time"] = fit.on_every_row(lambda block: block[:, : len(weights)] * weights, spectrum)
        return cdist(self._cache["long_time"][rows], self._cache["long_time"][cols])

    def _view_number(self, view: Any) -> int:
        self._check_fitted()
        if whole_number("view", view, 0) >= len(self._fit.views):
            raise ValueError(f"view={view} does not exist: the views count from 0 to {len(self._fit.views) - 1}")
        return int(view)

    def smooth(self, values: Any, view: int = 0) -> Array:
        """Average per-sample ``values`` over each sample's neighbours in one view, counted from 0.

        ``X0 - model.smooth(X0, view=1)`` is what view 0 sees and view 1 does not. Samples that lack the
        view get NaN.
        """
        view, fit, values = self._view_number(view), self._fit, np.asarray(self._in_row_order(values), np.float64)
        self._check_one_row_each(values, "values")
        inside = values.reshape(len(values), -1)[fit.core.rows]
        means = fit.core.operator.walks[view].average(as_block(inside, np.float64, fit.runtime), fit.runtime)
        return fit.by_row(means[:, : inside.shape[1]], view, inside).reshape(values.shape)

    def _in_row_order(self, values: Any) -> Any:
        return in_row_order(values, self._row_names)

    def _check_one_row_each(self, values: Any, name: str) -> None:
        if values.shape[:1] != (n := len(self.embedding_),):
            raise ValueError(f"{name} must have a row for each of the {n} fitted samples, not shape {values.shape}")

    def _common(self, rows: Any) -> Array:
        """Those coordinates of some input rows that the views agree on."""
        trust = self._agreement().trust
        return self.embedding_[rows][:, trust > 0] * trust[trust > 0]

    def private(self, view: int, n_components: int = 2, X: Any = None) -> Array:
        """Coordinates of what only one view sees, counted from 0: (n_samples, n_components).

        Of a wide view with over four million values the model keeps only a few dozen directions. To look for a
        source that is too weak to be among those, or in a precomputed view, pass the view's features as ``X``.
        Samples that lack the view get NaN.
        """
        view, count, fit = self._view_number(view), whole_number("n_components", n_components, 1), self._fit
        if count > (most := min(len(fit.core.rows), landmarks.LANDMARKS) // 2):
            raise ValueError(f"n_components={count} is too many: the most is {most}")
        if X is not None:
            self._check_one_row_each(X := as_matrix(self._in_row_order(X), "X"), "X")
        with serial_blas:
            features = private.view_features(fit, view, self._names(len(fit.views))[view], X, self.allow_missing)
            return private.private_coordinates(
                fit, self._groups, lambda samples: self._common(fit.core.rows[samples]), view, features, count
            )

    def explained(self, values: Any) -> Any:
        """For each column of ``values``, the share of its variance that the common coordinates explain.

        Any smooth function of them counts, as judged on held-out rows. ``values`` has a row for each fitted
        sample: an array, a sparse matrix or a DataFrame, which gives a Series. One column alone gives a number.
        Labels count as categories, missing values are skipped, and a constant gets NaN.
        """
        self._check_fitted()
        self._check_one_row_each(variables := as_variables(self._in_row_order(values)), "values")
        shares = self._explained(variables, np.arange(len(self.embedding_)))
        if np.ndim(values) == 1:
            return float(shares[0])
        if hasattr(values, "iloc"):
            import pandas as pd

            return pd.Series(shares, values.columns, name="explained")
        return shares

    def _explained(self, variables: Any, places: Array) -> Array:
        """``places`` holds each sample's row in ``variables``, or -1."""
        fit = self._fit
        rows = np.flatnonzero((places >= 0) & ~self.excluded_)  # no outliers, nor copies that would predict each other
        rows = rows[some_rows(len(rows), VARIABLE_ROWS)]
        rows = rows[np.argsort(places[rows])]
        with serial_blas:
            barrier = Barrier.among(rows, self._groups, fit.window)
            return explained_variables(self._common(rows), barrier, variables, places[rows])

    def phase(self) -> Array:
        """Each sample's angle round the common loop, in turns from 0 to 1. Its origin and direction are arbitrary.

        Raises ``ValueError`` if no two coordinates that the views agree on form a loop.
        """
        agreement = self.agreement_
        with serial_blas:
            return find_phase(self._fit, self._groups, self.embedding_, agreement)

    def score(self, X: Any, y: Any = None) -> float:
        """How well the views agree on held-out samples, from -1 to 1, with no labels.

        Each view places the samples alone; the score is the coordinates' mean correlation between views.
        """
        matrices = self._read_new(X).matrices
        given = [position for position, matrix in enumerate(matrices) if matrix is not None]
        if len(given) < 2:
            raise ValueError("a score needs at least two views")
        if self.allow_missing:
            complete = ~np.any([np.isnan(matrices[view].sum(axis=1)) for view in given], axis=0)
            matrices = [matrix if matrix is None else matrix[complete] for matrix in matrices]
        places = []
        for view in given:
            alone = self._place([matrix if position == view else None for position, matrix in enumerate(matrices)])
            places.append((alone - alone.mean(axis=0)) / np.maximum(alone.std(axis=0), 1e-12))
        return float(np.mean([first * second for first, second in combinations(places, 2)]))

    def _state(self) -> dict[str, Any]:
        return super()._state() | {
            "refiner": self._refiner and self._refiner._state(),
            "weighs_by_agreement": self._weighs_by_agreement,
        }

    def _restore(self, state: dict[str, Any]) -> None:
        self._refiner, self._weighs_by_agreement = None, state["weighs_by_agreement"]
        if state["refiner"]:
            self._refiner = DiffusionModel(eigen_solver=self.eigen_solver, n_jobs=self.n_jobs)
            self._refiner._restore(state["refiner"])
        super()._restore(state)
