"""Finished stages, kept in the work folder under a hash of all that they depend on."""

import hashlib
import zipfile
from collections.abc import Callable
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from filelock import FileLock
from scipy import sparse

from sparse_ad.runtime.archive import DAMAGE, read_header, read_state, write_archive

BLOCK_BYTES = 2**22


class _Runtime(Protocol):
    def blocks(self, function: Callable[[slice], Any], n: int, size: int) -> list[Any]: ...
    def empty(self, shape: Any, dtype: Any) -> np.ndarray: ...
    def log(self, message: str) -> None: ...


@cache
def _code_identity() -> list[str]:
    """The package's source and its numerical libraries' versions: other code may give other results."""
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes())
    return [digest.hexdigest(), *map(version, ("numba", "numpy", "scipy"))]


def fingerprint(value: Any, runtime: _Runtime) -> str:
    """A hash of every byte of the arrays and files in ``value``, and of the ``repr`` of all else."""
    parts: Any
    if sparse.issparse(value):
        parts = fingerprint([value.shape, value.indptr, value.indices, value.data], runtime)
    elif isinstance(value, Path):
        with value.open("rb") as file:
            parts = hashlib.file_digest(file, "sha256").digest()
    elif isinstance(value, np.ndarray):
        size = max(1, BLOCK_BYTES // max(1, value[:1].nbytes))
        blocks = runtime.blocks(lambda part: hashlib.sha256(value[part].tobytes()).digest(), len(value), size)
        parts = value.shape, value.dtype.str, blocks
    elif isinstance(value, dict):
        parts = fingerprint(list(value.items()), runtime)
    else:
        parts = [fingerprint(item, runtime) for item in value] if isinstance(value, list | tuple) else value
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def resume_or_run(root: Path, name: str, key: Any, compute: Callable[[], Any], runtime: _Runtime) -> Any:
    folder = root / f"{name.split()[0]}-{fingerprint([_code_identity(), key], runtime)[:32]}"
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / "state.zip"
    # A second job that wants the same stage waits, and then reads the first one's result.
    with FileLock(folder / "lock"):
        if path.exists():
            try:
                with zipfile.ZipFile(path) as archive:
                    state = read_state(archive, read_header(archive)["state"], runtime.empty)
                runtime.log(f"resumed: {name}")
                return state
            except DAMAGE as error:
                runtime.log(f"the checkpoint {path} is damaged ({error}), so its stage is run again")
        for leftover in folder.glob(".partial-*"):  # of a job that was killed while it wrote
            leftover.unlink()
        state = compute()
        write_archive(path, {}, state)
        runtime.log(f"checkpoint: {name}")
        return state
