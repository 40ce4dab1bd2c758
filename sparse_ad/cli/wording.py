"""Errors and warnings as one line each, with options where the library speaks of parameters."""

import shlex
from argparse import Namespace

from sparse_ad.errors import Message, Parameter

_RENAMED = {"memory_limit": "memory", "n_jobs": "jobs", "n_frames": "frames", "random_state": "seed", "t": "time"}


def _as_option(parameter: Parameter, arguments: Namespace) -> str | None:
    """The command's option for a parameter, or None if it has none."""
    name, value = _RENAMED.get(parameter.name, parameter.name), parameter.value
    if name not in arguments:
        return None
    option = name.replace("_", "-")
    if isinstance(value, bool) and name in ("header", "transpose"):
        value = "yes" if value else "no"
    if value is ... or isinstance(value, bool):
        return f"--no-{option}" if value is False else f"--{option}"
    return f"--{option} {shlex.quote(str(value))}"


def one_line(text: str) -> str:
    """The text with no line breaks or control characters."""
    return " ".join("".join(character if character.isprintable() else " " for character in text).split())


def describe(problem: BaseException, arguments: Namespace) -> str:
    """An error or warning of the command that ``arguments`` belong to."""
    message = next((part for part in problem.args if isinstance(part, Message)), None)
    text = message.render(lambda parameter: _as_option(parameter, arguments)) if message else None
    if isinstance(problem, OSError) and problem.strerror and problem.filename:
        return one_line(f"{problem.filename}: {text or problem.strerror}")
    return one_line("not enough memory: " * isinstance(problem, MemoryError) + (text or str(problem)))
