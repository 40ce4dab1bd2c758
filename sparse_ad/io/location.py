"""``PATH:NAME``: a file, and optionally something inside it."""

import glob
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from sparse_ad.runtime.memory import ScratchError


def suffix_of(path: Path) -> str:
    """The suffix that tells the format: in lower case, and looking through gzip."""
    return (Path(path.stem) if path.suffix.lower() == ".gz" else path).suffix.lower()


@dataclass(frozen=True)
class Location:
    """A file, folder or pattern, and the array or columns named inside it."""

    path: Path
    inner: str = ""

    @classmethod
    def parse(cls, text: str) -> "Location":
        """Split at the colon that ends an existing path, since both halves may contain others."""
        for end in (len(text), *(index for index in reversed(range(len(text))) if text[index] == ":")):
            # Unlike Path.exists, this takes a name that is too long for a file as no file.
            if end and os.path.exists(path := Path(os.path.expanduser(text[:end]))):
                return cls(path, text[end + 1 :])
        if glob.has_magic(text):
            return cls(Path(text).expanduser())
        raise FileNotFoundError(f"no such file or folder: {text}")

    @property
    def suffix(self) -> str:
        return suffix_of(self.path)

    def __str__(self) -> str:
        return f"{self.path}:{self.inner}" if self.inner else str(self.path)


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Name the file in whatever its format's library raises for a damaged one."""
    try:
        yield
    except (ImportError, MemoryError, ScratchError):
        raise
    except Exception as error:
        raise ValueError(f"cannot read {path} as {kind}: {error}") from error
