"""After a fit: whether the views may have started at different times."""

from argparse import Namespace
from collections.abc import Sequence

import numpy as np

from sparse_ad.cli.pairing import Source, finds_offsets
from sparse_ad.estimators.verdict import Finding
from sparse_ad.io import LoadedView
from sparse_ad.io.pairing.offsets import Recording, is_in_order, later_by

_ROWS = 2048  # few enough to cost little time or memory


def offset_advice(
    verdict: Sequence[Finding], sources: Sequence[Source], views: Sequence[LoadedView], arguments: Namespace
) -> list[str]:
    """Views that are a little out of step still share structure, so a good verdict is checked too."""
    if finds_offsets(arguments) or any(view.is_graph for view in views):
        return []
    if all(source.projection is None for source in sources) and not all(is_in_order(view.data) for view in views):
        return []
    times = np.arange(min(len(views[0]), _ROWS), dtype=float)
    first, *others = (Recording(view.name, view.data, times) for view in views)
    starts = [later_by(first, other, arguments.runtime) for other in others] if arguments.test else []
    for other, start in zip(others, starts, strict=False):
        if start and abs(start.time) > 1.5 + start.doubt:
            lag = f"{abs(start.time):,.0f} rows apart"
            return [f"{first.name} and {other.name} agree best {lag}. If one started late, give --offset auto."]
    is_in_step = bool(starts) and all(starts)
    return ["If one view started later than another, try --offset auto."] * (verdict[0].is_concern and not is_in_step)
