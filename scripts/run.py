"""Run sparse_ad from a clone, in an environment of its own (.venv).

python3 scripts/run.py test         lint, type-check and test
python3 scripts/run.py ARGUMENTS    the same as `sparse-ad ARGUMENTS`
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
ENVIRONMENT = ROOT / ".venv"
PYTHON = ENVIRONMENT / ("Scripts" if os.name == "nt" else "bin") / "python"


def call(*command, cwd=None):
    if code := subprocess.call(command, cwd=cwd):
        sys.exit(code)


def run(*arguments, cwd=None):
    call(PYTHON, "-m", *arguments, cwd=cwd)


def install(extra):
    """Install once, and again whenever the declared dependencies change."""
    stamp = ENVIRONMENT / f"installed-{extra}.toml"
    declared = (ROOT / "pyproject.toml").read_bytes()
    if stamp.exists() and stamp.read_bytes() == declared:
        return
    print(f"Installing sparse_ad[{extra}] into {ENVIRONMENT}", file=sys.stderr)
    venv.create(ENVIRONMENT, with_pip=True)
    run("pip", "install", "--quiet", "--editable", f".[{extra}]", cwd=ROOT)
    stamp.write_bytes(declared)


def main(arguments):
    if sys.version_info < (3, 11):  # noqa: UP036 - this file runs before pip can check
        sys.exit("sparse_ad needs Python 3.11 or newer")
    if arguments[:1] == ["test"]:
        install("test")
        run("ruff", "check", ".", cwd=ROOT)
        run("ruff", "format", "--check", ".", cwd=ROOT)
        call(PYTHON.with_name("lint-imports"), "--no-cache", cwd=ROOT)
        run("mypy", cwd=ROOT)
        run("pytest", "-q", *arguments[1:], cwd=ROOT)
    else:
        install("all")
        run("sparse_ad", *arguments)


if __name__ == "__main__":
    main(sys.argv[1:])
