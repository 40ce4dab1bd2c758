"""The package's own errors and warnings. Bad input raises a plain ``ValueError``."""

from importlib import import_module
from types import ModuleType


class ConvergenceError(RuntimeError):
    """The eigensolver used up its work without reaching its tolerance."""


class DataWarning(UserWarning):
    """The data may give a misleading result. The message names the remedy."""


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f'this needs {error.name}: in your clone of sparse_ad, run  pip install ".[{extra}]"'
        ) from error
