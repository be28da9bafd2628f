"""Writing a file whole or not at all, and where the cache is."""

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

import platformdirs


def cache_dir() -> Path:
    return Path(os.environ.get("GFDEPLOY_CACHE") or platformdirs.user_cache_dir("gfdeploy"))


def sync(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write to, which takes the place of `path` only if the block finishes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.stem}.{uuid4().hex[:8]}{path.suffix}")
    try:
        yield draft
        sync(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_whole(path: Path, content: bytes) -> None:
    with replacing(path) as draft:
        draft.write_bytes(content)


def exchange(a: Path, b: Path) -> None:
    """Swap two directories: in one step where the system can, so that neither name is ever empty."""
    here, swap = -100, 2  # AT_FDCWD, RENAME_EXCHANGE
    if sys.platform == "linux" and ctypes.CDLL(None).renameat2(here, bytes(a), here, bytes(b), swap) == 0:
        return
    aside = b.rename(a.with_name(f"{a.name}.old"))
    a.rename(b)
    aside.rename(a)
