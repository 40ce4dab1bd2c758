"""Sizes in words, and the memory and cores that this process is allowed."""

import ctypes
import math
import os
import re
import sys
from collections.abc import Iterator
from numbers import Real
from pathlib import Path, PurePosixPath

from sparse_ad.errors import Message, Parameter

PROC, CGROUP = Path("/proc/self"), Path("/sys/fs/cgroup")
UNLIMITED = 2**60  # cgroup v1 writes "no limit" as a number above this
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from malloc.h


def parse_size(size: str | float) -> int:
    """Bytes from a number, or from text such as "2GiB" or "500 MB". As in SLURM, a bare "2G" is 2 GiB."""
    if isinstance(size, Real) and not isinstance(size, bool) and 0 < size < math.inf:
        return int(size)
    match = re.fullmatch(r"\s*(\d+\.?\d*)\s*(?:([kmgt])(ib|b|i)?|b)?\s*", str(size).lower())
    if not match or not float(match[1]):
        raise ValueError(Message(Parameter("memory_limit"), f" must be a size such as '2GiB' or '500MB', not {size!r}"))
    return int(float(match[1]) * (1000 if match[3] == "b" else 1024) ** (" kmgt".index(match[2] or " ")))


def format_size(size: float) -> str:
    """Rounded up, in a form that ``parse_size`` reads."""
    return f"{math.ceil(size / 2**20)}MiB" if size < 10 * 2**30 else f"{math.ceil(size / 2**30 * 10) / 10}GiB"


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""


def _cgroup_folders(controller: str) -> Iterator[Path]:
    """The process's cgroup and all its ancestors, in version 1 or 2: SLURM sets limits part of the way up."""
    for line in _read(PROC / "cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers:
            mounts = [CGROUP]
        elif controller in controllers.split(","):  # the mount may list them in another order
            mounts = [mount for mount in CGROUP.glob("*") if controller in mount.name.split(",")]
        else:
            continue
        relative = PurePosixPath(group.lstrip("/"))
        yield from (mount / part for mount in mounts for part in (relative, *relative.parents))


def _slurm(name: str) -> int:
    value = os.environ.get(f"SLURM_{name}", "")
    return int(value) if value.isdecimal() else 0


def granted_memory() -> int | None:
    """The tightest limit that a cgroup or SLURM sets, if any does."""
    names = ("memory.max", "memory.high", "memory.limit_in_bytes")
    texts = [_read(folder / name).strip() for folder in _cgroup_folders("memory") for name in names]
    limits = [int(text) for text in texts if text.isdecimal()]
    cores = _slurm("CPUS_PER_TASK") or _slurm("CPUS_ON_NODE") or 1
    limits += [_slurm("MEM_PER_NODE") * 2**20, _slurm("MEM_PER_CPU") * cores * 2**20]
    return min((limit for limit in limits if 0 < limit < UNLIMITED), default=None)


def available_cpus() -> int:
    """The cores that affinity, a cgroup quota and SLURM leave to this process."""
    counts = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    for folder in _cgroup_folders("cpu"):
        words = " ".join(_read(folder / name) for name in ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")).split()
        if len(words) == 2 and words[0].isdecimal():
            counts.append(math.ceil(int(words[0]) / int(words[1])))
    return min(count for count in (*counts, _slurm("CPUS_PER_TASK")) if count)


def memory_in_use() -> int:
    """This process's anonymous resident memory; 0 where the system does not say."""
    match = re.search(r"RssAnon:\s*(\d+)", _read(PROC / "status"))
    return int(match[1]) * 1024 if match else 0


def _ask_glibc(name: str, *arguments: int) -> None:
    if sys.platform == "linux" and (function := getattr(ctypes.CDLL(None), name, None)):
        function(*arguments)


def return_freed_memory() -> None:
    """glibc keeps freed blocks that lie between live ones, and they count against a limit."""
    _ask_glibc("malloc_trim", 0)


def keep_no_freed_memory() -> None:
    """For the rest of the process, so only for a command. By default each thread may keep 64 MiB that it has freed."""
    _ask_glibc("mallopt", M_MMAP_THRESHOLD, 2**20)
    _ask_glibc("mallopt", M_TRIM_THRESHOLD, 2**21)
