"""Tasks on Dask workers. Large arrays travel as files in the work folder, which the workers must see."""

import tempfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from sparse_ad.errors import Message, require, use

CONNECT_SECONDS = 10
TASKS_PER_THREAD = 3  # in flight, which bounds the results that wait in memory


@contextmanager
def connected(scheduler: Any) -> Iterator[Any]:
    """A client for an address or a cluster; one that the user gave is used as it is, and left open."""
    distributed = require("distributed", "cluster")
    if isinstance(scheduler, distributed.Client):
        yield scheduler
        return
    try:
        client = distributed.Client(scheduler, set_as_default=False, timeout=CONNECT_SECONDS)
    except OSError as error:
        raise OSError(f"no Dask scheduler answered at {scheduler} within {CONNECT_SECONDS} s") from error
    with client:
        yield client


def in_order(scheduler: Any, submit: Callable[[Any, Any], Any], items: Iterable[Any]) -> Iterator[Any]:
    """The results of ``submit(client, item)``. Dask reruns the tasks of a worker that dies."""
    with connected(scheduler) as client:
        waiting, running = iter(items), deque[Any]()
        try:
            while True:
                room = TASKS_PER_THREAD * max(1, sum(client.nthreads().values())) - len(running)
                running.extend(submit(client, item) for item in islice(waiting, max(room, 0)))
                if not running:
                    return
                yield running.popleft().result()
        except require("distributed", "cluster").KilledWorker as error:
            raise OSError(
                f"a task killed each Dask worker that ran it: give the workers more memory. {error}"
            ) from None
        finally:
            client.cancel(list(running))


class SharedArray:
    """An array in a file, small enough to send with every task."""

    def __init__(self, array: np.ndarray, path: Path) -> None:
        np.save(path, array)
        self.path = path

    def open(self) -> np.ndarray:
        try:
            return np.asarray(np.load(self.path, mmap_mode="r"))
        except FileNotFoundError:
            raise OSError(
                Message(
                    f"a Dask worker cannot see {self.path}",
                    remedies=[use("work_dir", ..., "to name a folder that all nodes share")],
                )
            ) from None


@contextmanager
def sharing(root: Path | None) -> Iterator[Callable[[np.ndarray], SharedArray]]:
    """A function that shares arrays until the block ends."""
    if root:
        root.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="shared-", dir=root, ignore_cleanup_errors=True) as name:
        folder = Path(name).resolve()
        yield lambda array: SharedArray(array, folder / f"{len(list(folder.iterdir()))}.npy")
