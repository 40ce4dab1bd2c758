"""Opening a saved model of any of the four estimators."""

import os
from typing import Any

from sparse_ad.estimators.changing.decoupled import ChangingDiffusion
from sparse_ad.estimators.storage import read_model
from sparse_ad.estimators.time_coupled import TimeCoupledDiffusion
from sparse_ad.estimators.transformers import AlternatingDiffusion, DiffusionMap

KINDS = (AlternatingDiffusion, DiffusionMap, ChangingDiffusion, TimeCoupledDiffusion)


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model that ``save`` wrote. No code in the file is ever run.

    Raises
    ------
    ValueError
        If the file is truncated or damaged, is no model, or comes from a newer release.
    """
    return read_model(path, KINDS)
