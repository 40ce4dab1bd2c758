"""The public estimators: our models with scikit-learn's conventions.

Importing scikit-learn takes longer than a small fit, so the command line uses the models directly.
"""

from typing import Any, Self

import numpy as np
from numpy import ndarray as Array
from sklearn import get_config
from sklearn.base import BaseEstimator, TransformerMixin

from sparse_ad.engine import advice
from sparse_ad.estimators.alternating import AlternatingModel
from sparse_ad.estimators.base import Embedder
from sparse_ad.estimators.diffusion_map import DiffusionModel


class Transformer(TransformerMixin, BaseEstimator, Embedder):
    def fit_transform(self, X: Any, y: Any = None, groups: Any = None) -> Any:
        """Fit, and return ``embedding_``: (n_samples, n_components), in the order of the input."""
        index = self._fit_to(X, groups)
        copy = self._fit.runtime.empty(self.embedding_.shape, np.float64)
        copy[:] = self.embedding_
        return self._labelled(copy, index)

    def transform(self, X: Any) -> Any:
        """Place new samples in the fitted coordinates. A row's place does not depend on the other rows."""
        inputs = self._read_new(X)
        places, novelty = self._place_and_judge(inputs.matrices)
        advice.check_novelty(novelty)
        return self._labelled(places, inputs.index)

    def _labelled(self, coordinates: Array, index: Any) -> Any:
        # scikit-learn finds no index in a list of tables, but keeps that of a table we return.
        output = getattr(self, "_sklearn_output_config", {}).get("transform", get_config()["transform_output"])
        if output != "pandas" or index is None:
            return coordinates
        import pandas as pd

        return pd.DataFrame(coordinates, index, self.get_feature_names_out())

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Names for the coordinates, such as ``diffusionmap0``."""
        self._check_fitted()
        return np.array([f"{type(self).__name__.lower()}{i}" for i in range(self.n_components_)], dtype=object)

    def set_params(self, **params: Any) -> Self:
        """Set parameters. ``n_jobs`` and ``verbose`` also apply to a model that is already fitted."""
        super().set_params(**params)
        if hasattr(self, "_fit") and params.keys() & {"n_jobs", "verbose"}:
            runtime = self._runtime()
            self._fit.runtime.verbose = runtime.verbose
            if "n_jobs" in params:  # or else keep those that fitted the memory limit
                self._fit.runtime.n_threads = runtime.n_threads
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = bool(getattr(self, "allow_missing", False))
        tags.input_tags.pairwise = isinstance(self, DiffusionModel) and self.metric == "precomputed"
        return tags


class AlternatingDiffusion(Transformer, AlternatingModel):
    """Coordinates for what several aligned views have in common.

    ``X`` is a list of views with the same rows: arrays, memory maps, sparse matrices or DataFrames.
    ``n_neighbors`` and the four parameters after it take one value, or one for each view.

    Parameters
    ----------
    n_components : int or "auto"
        "auto" keeps what the views agree on, without the harmonics of a continuum.
    n_neighbors : int or "auto"
        "auto" is 15, or as many as a fixed bandwidth reaches.
    metric : str
        One of pynndescent's names, or "precomputed" for a view given as a dense or sparse matrix of
        distances or a tuple ``(indices, distances)``.
    scale : None, "standard" or "rank"
        Applied to each feature, and kept with the model. With None, ``focus`` chooses.
    bandwidth : "self-tuning" or float
        Eq. (81), or the epsilon of eq. (21).
    bandwidth_neighbor : int or None
        The neighbour whose distance is a sample's scale; by default ``n_neighbors // 2``.
    self_loops : bool
        False zeroes the kernel's diagonal.
    exclude_window : int or "auto"
        Rows this close in order are never neighbours. "auto" finds the window of a time series, and
        gives 0 for rows that are shuffled or merely sorted.
    focus : bool or "auto"
        Learn each view's metric from the other views. "auto" does so for views with a Euclidean, cosine
        or correlation metric and a self-tuning bandwidth; True insists on two such views.
    n_steps : int
        Rounds through the views, the m of eq. (24).
    order : "average", "given" or "pairs"
        Average over the views' orders; take them as listed, eq. (28); or keep what any two share.
    refine : bool
        Add step 5: a diffusion map of the long-time ``distances``.
    robust : bool
        Keep copies, tiny cliques and samples whose views disagree from shaping the fit, and link the
        pieces of a graph that falls apart. False is the paper's method: every sample shapes the fit, and
        "auto" neither learns a metric nor finds a window.
    allow_missing : bool
        Take a row of NaN to mean that the sample lacks that view.
    view_columns : None, int or list
        If set, ``X`` is one matrix, cut into this many equal parts or into these groups of columns.
    eigen_solver : "auto", "multilevel" or "arpack"
    memory_limit : size such as "2GiB", or None
        For the whole process; by default that of its cgroup or SLURM job. What does not fit goes to scratch files.
    work_dir : path or None
        Holds scratch files and checkpoints. A rerun resumes from it.
    scheduler : Dask address, client or None
        Runs the neighbour search on its workers.
    n_jobs : int
        Threads; -1 is every core that the process may use. Results do not depend on it.
    random_state : int, generator or None
    verbose : bool
        Show progress on standard error.

    Attributes
    ----------
    embedding_ : array of shape (n_samples, n_components_)
    agreement_ : array of shape (n_components_,)
        The correlation between the places that the views give to rows that did not shape the coordinate:
        0 for unrelated views, and 1 at best. Computed on first use. ``summary()`` puts it in words.
    eigenvalues_, residuals_ : arrays of shape (n_components_,)
    support_ : array of shape (n_components_,)
        The number of samples that each coordinate lives on.
    excluded_ : array of bool of shape (n_samples,)
        Samples that did not shape the fit, and were placed by extension.
    disagreement_ : array of shape (n_samples,)
        How far apart a sample's views place it, over what is usual nearby.
    exclude_window_ : int
        The window that was used.
    timings_ : dict
        Seconds by stage.
    metadata_ : dict
        Yours to fill with JSON values; it is saved with the model.
    """


class DiffusionMap(Transformer, DiffusionModel):
    """Coordinates ``λᵗ φ`` in which Euclidean distance is diffusion distance.

    ``X`` is one matrix, or a list of views. Those are set side by side, each with the same total variance.

    Parameters
    ----------
    n_components : int or "auto"
    alpha : float from 0 to 1
        With a fixed ``bandwidth``, 1 removes the sampling density and 0 keeps it.
    t : float
        The diffusion time.
    n_neighbors : int or "auto"
        "auto" is 15 with self-tuning scales, or 20 for several views. With a fixed bandwidth it is as many as the
        kernel reaches.
    exclude_window : int
        Rows this close in order are never neighbours.

    The other parameters, and the attributes but for ``agreement_``, ``disagreement_`` and ``exclude_window_``,
    are those of :class:`AlternatingDiffusion`.
    """
