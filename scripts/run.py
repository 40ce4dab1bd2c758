"""Run sparse_ad from a clone, in an environment of its own (.venv).

python3 scripts/run.py test           lint, type-check and test
python3 scripts/run.py ARGUMENTS      the same as `sparse-ad ARGUMENTS`
python3 scripts/run.py lowest ...     either, on Python 3.11 with the lowest declared versions (needs uv)
"""

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PROGRAMS = "Scripts" if os.name == "nt" else "bin"


def call(*command, cwd=None):
    if code := subprocess.call(command, cwd=cwd):
        sys.exit(code)


def install(extra, lowest):
    """Install once, and again whenever the declared dependencies change. Returns the environment's Python."""
    environment = ROOT / ("build/lowest" if lowest else ".venv")
    python = environment / PROGRAMS / "python"
    stamp = environment / f"installed-{extra}.toml"
    declared = (ROOT / "pyproject.toml").read_bytes()
    if stamp.exists() and stamp.read_bytes() == declared:
        return python
    print(f"Installing sparse_ad[{extra}] into {environment}", file=sys.stderr)
    arguments = "pip", "install", "--quiet", "--editable", f".[{extra}]"
    if lowest:
        uv = shutil.which("uv") or sys.exit("Only uv can pick the lowest versions: pip install uv")
        # Start empty, or a version that is already there would stay after its floor is lowered.
        call(uv, "venv", "--quiet", "--clear", "--python", "3.11", environment)
        call(uv, *arguments, "--resolution", "lowest-direct", "--python", environment, cwd=ROOT)
    else:
        if not shutil.which("pip", path=python.parent):  # one that exists may belong to another Python
            # Copying the interpreter would fail over a link to it, such as uv leaves.
            venv.create(environment, symlinks=os.name != "nt", with_pip=True)
        call(python, "-m", *arguments, cwd=ROOT)
    stamp.write_bytes(declared)
    return python


def main(arguments):
    if sys.version_info < (3, 11):  # noqa: UP036 - this file runs before pip can check
        sys.exit("sparse_ad needs Python 3.11 or newer")
    if lowest := arguments[:1] == ["lowest"]:
        arguments = arguments[1:]
    if arguments[:1] == ["test"]:
        python = install("test", lowest)
        call(python, "-m", "ruff", "check", ".", cwd=ROOT)
        call(python, "-m", "ruff", "format", "--check", ".", cwd=ROOT)
        call(python.with_name("lint-imports"), "--no-cache", cwd=ROOT)
        call(python, "-m", "mypy", cwd=ROOT)
        side_by_side = "--numprocesses=auto", "--maxprocesses=4", "--dist=loadfile"
        call(python, "-m", "pytest", "-q", *side_by_side, *arguments[1:], cwd=ROOT)
    else:
        call(install("all", lowest), "-m", "sparse_ad", *arguments)


if __name__ == "__main__":
    main(sys.argv[1:])
