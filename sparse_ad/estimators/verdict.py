"""The verdict on a fit, in plain words. ``summary()``, the command and the report all show it."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray as Array

from sparse_ad.engine.agreement import NONE, REAL, Agreement
from sparse_ad.engine.dependence import LEVEL, CommonTestResult
from sparse_ad.estimators import form
from sparse_ad.inputs.rows import some_rows

STRONG = 0.7  # agreement: each view's placing then explains half the variance of another's
FEW_SAMPLES = 0.01  # of those that shaped the fit


class Finding(NamedTuple):
    """A sentence, and whether it is a reason to doubt the result."""

    text: str
    is_concern: bool = False


def _listed(parts: Iterable[str]) -> str:
    *most, last = parts
    return f"{', '.join(most)} and {last}" if most else last


def _coordinates(columns: Iterable[Any]) -> str:
    """Such as "Coordinates 1 to 4 and 7". They count from 1, as in plots and output files."""
    numbers = np.array(list(columns)) + 1
    runs = np.split(numbers, np.flatnonzero(np.diff(numbers) != 1) + 1)
    parts = [part for run in runs for part in ([f"{run[0]} to {run[-1]}"] if len(run) > 2 else map(str, run))]
    return f"Coordinate{'s' * (len(numbers) > 1)} {_listed(parts)}"


def _span(values: Array) -> str:
    return " to ".join(dict.fromkeys(f"{value:.2f}" for value in (values.min(), values.max())))


def _strength(agreement: Array) -> Iterator[Finding]:
    real = np.count_nonzero(agreement >= REAL)
    verdict = f"{real} of {len(agreement)} coordinates {'is' if real == 1 else 'are'} real."
    is_weak = agreement.max() < STRONG
    yield Finding(f"{verdict} The result is weak." if is_weak else verdict, is_weak)
    grades = np.digitize(agreement, [NONE, REAL, STRONG])
    for grade, word in reversed(list(enumerate(("no", "faint", "moderate", "strong")))):
        if len(columns := np.flatnonzero(grades == grade)):
            text = f"{_coordinates(columns)}: {word} agreement between the views ({_span(agreement[columns])})."
            yield Finding(text, grade < 2)


def _form(embedding: Array, real: Array) -> Iterator[Finding]:
    sample = embedding[some_rows(len(embedding), form.SAMPLE_ROWS)]
    # A loop that is crowded in places would pass for clusters.
    n_clusters = 1 if form.find_loop(sample[:, real[:2]]) else form.count_clusters(sample[:, real])
    parting, rest = real[: n_clusters - 1], real[n_clusters - 1 :]
    loop = form.find_loop(sample[:, rest])
    lumpy = [] if loop else [column for column in rest if form.is_lumpy(sample[:, column])]
    if lumpy:
        yield Finding(f"{_coordinates(np.r_[parting, lumpy])}: the samples form many clusters.")
    elif len(parting):
        more = " or more" * (len(parting) == embedding.shape[1])
        yield Finding(f"{_coordinates(parting)}: the samples form {n_clusters}{more} clusters.")
    if loop:
        yield Finding(f"{_coordinates(rest[list(loop)])}: the samples form a loop.")
    elif len(rest := np.setdiff1d(rest, lumpy)):
        yield Finding(f"{_coordinates(rest)}: the samples form a continuum, or clusters that overlap.")


def _order_of_rows(embedding: Array, columns: Iterable[int]) -> Iterator[Finding]:
    rows, following, episodes = some_rows(len(embedding), 10 * form.SAMPLE_ROWS), list[int](), dict[int, str]()
    sample = embedding[rows]
    for column in columns:
        if episode := form.find_episode(sample[:, column]):
            episodes[column] = f"{rows[episode[0]]:,} to {rows[episode[1] - 1]:,}"
        elif form.follows_rows(sample[:, column]):
            following.append(column)
    if episodes:
        text = f"the values mark only one episode, or one class of sorted rows, at rows {_listed(episodes.values())}."
        yield Finding(f"{_coordinates(episodes)}: {text}", True)
    if following:
        text = "the values only follow time, or the order of the rows. Unless the rows are sorted, that is a drift."
        yield Finding(f"{_coordinates(following)}: {text}", True)


def _partial_sharing(agreement: Agreement, names: list[str]) -> Finding | None:
    """For three views or more, of which only some agree."""
    by_view, start = agreement.by_view.max(axis=1), "Nothing common to all the views was found"
    if by_view.max() < REAL:
        return None
    if strangers := [names[view] for view in np.flatnonzero(by_view < NONE)]:
        verb, pronoun = ("share", "them") if len(strangers) > 1 else ("shares", "it")
        text = f"{_listed(strangers)} {verb} nothing with the others in these coordinates. Try leaving {pronoun} out."
        return Finding(f"{start}: {text}", True)
    if agreement.by_coordinate.max() < by_view.max() / 2:
        return Finding(f'{start}: only some pairs of them agree. The order "pairs" keeps what any two share.', True)
    return None


def _sharing(test: CommonTestResult | None) -> Finding:
    if test is None:
        return Finding("Whether the views share anything was not tested.")
    if test.pvalue > LEVEL:
        return Finding(f"The views agree on held-out rows, though the test cannot confirm it (p = {test.pvalue:.2g}).")
    return Finding(test.summary)


def _nothing(test: CommonTestResult | None) -> Finding:
    if test is None or test.pvalue > LEVEL:
        return Finding(
            f"Nothing common was found{f' (p = {test.pvalue:.2g})' if test else ''}: the embedding is likely noise.",
            True,
        )
    if test.pvalue > LEVEL / 5:
        text = f"the views agree on no coordinate, and the test finds only a hint (p = {test.pvalue:.2g})."
        return Finding(f"Nothing common was found: {text}", True)
    text = "but they agree on none of these coordinates. The result is weak, and may be noise."
    return Finding(f"The views share something (p = {test.pvalue:.3g}), {text}", True)


def _explained(model: Any, names: list[str]) -> Iterator[Finding]:
    pairs = zip(model._fit.explained, names, strict=False)
    if shares := [f"{share:.0%} of {name}" for share, name in pairs if share is not None]:
        yield Finding(f"The coordinates explain about {_listed(shares)}.")


def _samples(model: Any) -> Iterator[Finding]:
    n, n_excluded = len(model.excluded_), int(np.count_nonzero(model.excluded_))
    if not n_excluded:
        yield Finding("Every sample shaped the fit.")
    else:
        reasons = [f"{count:,} for {reason}" for reason, count in model._fit.left_out.items() if count]
        text = (
            f"{n_excluded:,} of {n:,} samples ({n_excluded / n:.1%}) did not shape the fit, and were placed afterwards"
        )
        yield Finding(f"{text}: {_listed(reasons)}." if reasons else f"{text}.")
    if len(thin := np.flatnonzero(model.support_ < max(FEW_SAMPLES * (n - n_excluded), min(10, n / 10)))):
        sizes = _listed(f"{size:,.0f}" for size in model.support_[thin])
        text = f"{_coordinates(thin)} live{'s' * (len(thin) == 1)} on about {sizes} samples"
        yield Finding(f"{text}: a rare cluster or an artefact, so look at them first.", True)


def findings(model: Any, test: CommonTestResult | bool | None = None) -> list[Finding]:
    """The sentences of ``model.summary()``.

    Parameters
    ----------
    model : fitted AlternatingDiffusion
    test : result of ``common_test(model)``, optional
        By default the test is run. False leaves it out.
    """
    model._check_fitted()
    result = test if isinstance(test, CommonTestResult) else None if test is False else model._test()
    measured, names = model._agreement(), model._names(len(model._fit.views))
    agreement, embedding = measured.by_coordinate, model.embedding_
    real, is_doubted = np.flatnonzero(agreement >= REAL), result is not None and result.pvalue > LEVEL
    if not is_doubted and (partial := _partial_sharing(measured, names)):
        found = [partial]
    elif result and result.is_undecided and len(real):
        text = f"the views agree ({_span(agreement[real])}). If you sorted the rows, shuffle them to see if that holds."
        found = [Finding(result.summary, True), Finding(f"{_coordinates(real)}: {text}", True)]
        found += _order_of_rows(embedding, real)
    # Where the order of the rows explains nothing, strong agreement on held-out rows is the better evidence.
    elif agreement.max() < (STRONG if is_doubted else NONE):
        found = [_nothing(result)]
    else:
        found = [_sharing(result), *_strength(agreement), *(_form(embedding, real) if len(real) else ())]
        found += [*_order_of_rows(embedding, np.flatnonzero(agreement >= NONE)), *_explained(model, names)]
    return [*found, *_samples(model)]
