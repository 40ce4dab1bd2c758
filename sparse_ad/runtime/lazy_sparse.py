"""``scipy.sparse``, imported at its first use. That takes as long as all else that ``sparse-ad project`` imports."""

from importlib import import_module
from typing import Any


def __getattr__(name: str) -> Any:
    if name.startswith("__"):  # tools that list a module's traits
        raise AttributeError(name)
    return getattr(import_module("scipy.sparse"), name)
