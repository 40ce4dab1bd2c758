"""``common_test``: do the views share anything?"""

from typing import Any

from sparse_ad.engine.adaptation import adapt
from sparse_ad.engine.dependence import CommonTestResult, measure_dependence
from sparse_ad.engine.extension import FittedView
from sparse_ad.engine.fit import candidate_rows
from sparse_ad.estimators.alternating import AlternatingModel
from sparse_ad.inputs.settings import one_of, whole_number
from sparse_ad.runtime import serial_blas


def common_test(
    views: Any, *, n_resamples: int = 199, null: str = "auto", groups: Any = None, **params: Any
) -> CommonTestResult:
    """Test whether any two of the views share anything.

    Parameters
    ----------
    views : list of views, or a fitted AlternatingDiffusion
        A model's neighbour graphs are reused.
    n_resamples : int
        The p-value is at least ``1 / (n_resamples + 1)``.
    null : "auto", "permutation" or "shift"
        "auto" and "shift" respect the order of the rows, and are right whether or not it means anything.
        "permutation" ignores order and groups. Use it only for independent rows that you have sorted.
    groups, **params
        As for ``AlternatingDiffusion``, when ``views`` is not a model.
    """
    one_of("null", null, "auto", "permutation", "shift")
    whole_number("n_resamples", n_resamples, 1)
    if isinstance(views, AlternatingModel):
        if params or groups is not None:
            raise ValueError("a fitted model has its graphs already, so it takes no groups or estimator parameters")
        views._check_fitted()
        return measure_dependence(views._fit.core, views._fit.views, views._groups, n_resamples, null != "permutation")
    problem, _ = AlternatingModel(**params)._pose(views, groups)
    rows = candidate_rows(problem, 1)[0]
    with serial_blas:
        problem = adapt(problem, rows)
        core = problem.core(rows)
    core.drop_isolated()
    fitted = [FittedView.of(view, core.rows, problem.settings.seed, problem.runtime) for view in problem.views]
    return measure_dependence(core, fitted, problem.groups, n_resamples, null != "permutation")
