"""Outputs that appear whole or not at all."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


def _inherit_access(old: Path, new: Path) -> None:
    with suppress(OSError):  # the file system may have no permissions, and the group may not be ours
        shutil.copymode(old, new)
        if hasattr(os, "chown"):
            os.chown(new, -1, old.stat().st_gid)


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch name with the same suffix, and move that file onto ``path`` if the block succeeds.

    A file that is replaced passes on its permissions and its group.
    """
    final = Path(path).resolve()
    scratch = final.with_name(f".partial-{uuid.uuid4().hex[:12]}{final.suffix}")
    try:
        if replaces := final.exists():
            scratch.touch(0o600)  # private while it is written, as the old file may be
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        if replaces:
            _inherit_access(final, scratch)
        scratch.replace(final)
    except OSError as error:
        if error.errno and error.filename in (None, str(scratch)):
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise
    finally:
        scratch.unlink(missing_ok=True)
