"""The package's own errors and warnings. Bad input raises a plain ``ValueError``."""

from collections.abc import Callable, Sequence
from importlib import import_module
from types import ModuleType
from typing import Any, NamedTuple, Self


class Parameter(NamedTuple):
    """A parameter that a message mentions, with a value unless that is left as ``...``."""

    name: str
    value: Any = ...

    def in_python(self) -> str:
        return self.name if self.value is ... else f"{self.name}={self.value!r}"


Phrase = Sequence[str | Parameter]


class Message(str):
    """The text of an error or warning, which keeps the parameters that it mentions and its remedies as data.

    As a string it speaks of Python's parameters. ``render`` words it for another interface.
    """

    cause: Phrase
    remedies: Sequence[Phrase]

    def __new__(cls, *cause: str | Parameter, remedies: Sequence[Phrase] = ()) -> Self:
        message = super().__new__(cls, _worded(cause, remedies, Parameter.in_python))
        message.cause, message.remedies = cause, remedies
        return message

    def render(self, spell: Callable[[Parameter], str | None]) -> str:
        """The text with each parameter spelt by ``spell``. A remedy is left out if ``spell`` lacks its parameter."""
        return _worded(self.cause, self.remedies, spell)


def _worded(cause: Phrase, remedies: Sequence[Phrase], spell: Callable[[Parameter], str | None]) -> str:
    def text(phrase: Phrase) -> str:
        return "".join(part if isinstance(part, str) else spell(part) or part.in_python() for part in phrase)

    offered = [text(remedy) for remedy in remedies if all(isinstance(part, str) or spell(part) for part in remedy)]
    return f"{text(cause)}: {', or '.join(offered)}" if offered else text(cause)


def use(name: str, value: Any = ..., purpose: str = "") -> Phrase:
    """The remedy of giving a parameter."""
    return "use ", Parameter(name, value), purpose and f" {purpose}"


def increase(name: str) -> Phrase:
    return "raise ", Parameter(name)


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
