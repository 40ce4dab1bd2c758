"""What a user should know about a fit."""

from typing import Any, NamedTuple

import numpy as np

_FEW_SAMPLES = 0.01  # of all samples


class Finding(NamedTuple):
    """A sentence, and whether it is a reason to doubt the result."""

    text: str
    is_concern: bool = False


def findings(model: Any, test: Any = None) -> list[Finding]:
    """Whether anything is common, what was excluded, and which coordinates live on few samples.

    Parameters
    ----------
    model : fitted AlternatingDiffusion
    test : result of ``common_test(model)``, optional
    """
    from sparse_ad.estimators.significance import LEVEL

    n = len(model.embedding_)
    if test is None:
        found = [Finding("Whether the views share anything was not tested.")]
    else:
        found = [Finding(test.summary, test.pvalue > LEVEL)]
    if n_excluded := int(np.count_nonzero(model.excluded_)):
        found.append(
            Finding(
                f"{n_excluded:,} of {n:,} samples ({n_excluded / n:.1%}) did not shape the fit, and were placed "
                "afterwards among their neighbours."
            )
        )
    else:
        found.append(Finding("Every sample shaped the fit."))
    for coordinate in np.flatnonzero(model.support_ < max(_FEW_SAMPLES * (n - n_excluded), min(10, n / 10))):
        text = f"Coordinate {coordinate + 1} lives on about {model.support_[coordinate]:,.0f} samples"
        found.append(Finding(f"{text}: a rare cluster or an artefact, so look at them before using it.", True))
    return found
