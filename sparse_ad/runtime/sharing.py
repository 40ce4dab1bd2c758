"""A list of tasks that the calling thread shares with helper threads."""

import threading
from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import CancelledError, Executor, wait
from typing import Any

_helping = threading.local()


def unless_abandoned(function: Callable[[Any], Any], item: Any) -> Any:
    """``function(item)``, unless this thread is a helper whose caller has been interrupted.

    Only the main thread hears Ctrl-C, and a helper's task may be a whole fit.
    """
    if getattr(getattr(_helping, "job", None), "is_abandoned", False):
        raise CancelledError
    return function(item)


class SharedJob:
    """The caller works too, and never waits for a helper that has not begun. So jobs may nest in one pool."""

    def __init__(self, function: Callable[[Any], Any], items: list[Any]) -> None:
        self._function, self._waiting = function, deque(enumerate(items))
        self._results, self._errors = dict[int, Any](), dict[int, Exception]()
        self.is_abandoned = False

    def _take_one(self) -> bool:
        try:
            place, item = self._waiting.popleft()
        except IndexError:
            return False
        try:
            self._results[place] = self._function(item)
        except Exception as error:
            self._errors[place] = error
            self._waiting.clear()
        return True

    def _help(self) -> None:
        _helping.job = self
        while self._take_one():
            pass
        _helping.job = None

    def run(self, pool: Executor, n_helpers: int) -> Generator[None, None, None]:
        """Do the tasks, and yield once for each that is done."""
        helpers, reported = [pool.submit(self._help) for _ in range(min(n_helpers, len(self._waiting) - 1))], 0
        try:
            while self._take_one():
                while reported < len(self._results):
                    reported += 1
                    yield
            wait([helper for helper in helpers if not helper.cancel()])
        finally:
            self.is_abandoned = True  # too late to matter, unless this thread was interrupted
            self._waiting.clear()
            wait(begun := [helper for helper in helpers if not helper.cancel()])
        for helper in begun:
            helper.result()

    def results(self) -> list[Any]:
        """In order. Of several errors the first is raised, as on one thread."""
        del self._function  # a helper that never began still holds this job, and must not keep its arrays alive
        results, self._results = self._results, {}
        if self._errors:
            raise self._errors.pop(min(self._errors))
        return [results[place] for place in range(len(results))]
