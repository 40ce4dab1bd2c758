"""The ``sparse-ad`` command.

A command is a module here with a docstring, ``add_arguments(parser)`` and ``run(arguments)``.
It imports what it needs inside ``run``, so that ``--help`` is instant.
"""

import argparse
import gc
import io
import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import Any, NoReturn

from sparse_ad._version import __version__
from sparse_ad.cli.wording import describe, one_line
from sparse_ad.errors import ConvergenceError

COMMANDS = ("demo", "embed", "transform", "project", "change", "series")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"sparse-ad: error: {one_line(message)} (see {self.prog} --help)\n")


def build_parser() -> argparse.ArgumentParser:
    """The parser of every command."""
    parser = _Parser(prog="sparse-ad", description="Find what several views of the same samples have in common.")
    parser.add_argument("--version", action="version", version=f"sparse-ad {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in COMMANDS:
        module = import_module(f"{__name__}.{name}")
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__, allow_abbrev=False)
        module.add_arguments(command)
        command.add_argument("--jobs", type=int, default=-1, metavar="N", help="threads (default: all cores)")
        command.add_argument("-q", "--quiet", action="store_true", help="show no progress")
        command.set_defaults(run=module.run)
    return parser


@contextmanager
def _ending_cleanly() -> Iterator[None]:
    """SIGTERM, which schedulers send when time is up, unwinds as Ctrl-C does and so leaves no partial file."""

    def interrupt(number: int, _: Any) -> NoReturn:
        raise KeyboardInterrupt(number)

    def try_again(lost: Any) -> None:
        """An interruption is dropped if it lands in a destructor, or in a callback from the compiler."""
        if not isinstance(lost.exc_value, KeyboardInterrupt):
            return hook(lost)
        threading.Timer(0.05, signal.raise_signal, lost.exc_value.args or [signal.SIGINT]).start()

    before, hook, sys.unraisablehook = signal.signal(signal.SIGTERM, interrupt), sys.unraisablehook, try_again
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
        sys.unraisablehook = hook


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    arguments = build_parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name that the terminal cannot show is no failure
    arguments.warnings = []  # kept for the report

    def show_warning(message: Any, *_: Any, **__: Any) -> None:
        arguments.warnings.append(text := describe(message, arguments))
        print(f"sparse-ad: warning: {text}", file=sys.stderr)

    try:
        with warnings.catch_warnings(), _ending_cleanly():
            warnings.showwarning = show_warning
            arguments.run(arguments)
    except (ValueError, OSError, ImportError, MemoryError, ConvergenceError) as error:
        print(f"sparse-ad: error: {describe(error, arguments)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt as interruption:
        advice = ": run the same command again to resume" if getattr(arguments, "work_dir", None) else ""
        print(f"sparse-ad: {'terminated' if interruption.args else 'interrupted'}{advice}", file=sys.stderr)
        return 128 + (signal.SIGTERM if interruption.args else signal.SIGINT)
    return 0


def console() -> int:
    """``main`` in a process of its own, where collecting the imported modules' objects would only cost time."""
    gc.set_threshold(200_000)
    try:
        return main()
    finally:
        gc.freeze()
