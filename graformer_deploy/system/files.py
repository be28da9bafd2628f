"""Writing a file whole or not at all, and where the cache is."""

import ctypes
import os
import shutil
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

import platformdirs

from graformer_deploy.errors import InputError


def cache_dir() -> Path:
    return Path(os.environ.get("GFDEPLOY_CACHE") or platformdirs.user_cache_dir("gfdeploy"))


def sync(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def check_writable(path: Path, directory: bool = False) -> None:
    """Raise InputError now if `path` could not be written after the work. Nothing is left behind.

    Args:
        path: Folders above it that do not exist yet are fine, since writing makes them.
        directory: Whether `path` is to be a folder that files are put in, and not a file.
    """
    target = Path(os.path.realpath(path))
    try:
        if target.is_dir() and not directory:
            raise InputError(f"cannot write {path}: it is a folder; give a file's name")
        if target.is_file() and not os.access(target, os.W_OK):
            raise InputError(f"cannot write {path}: it is read-only")
        if _is_stream(path) and not directory:
            return
        above = [target, *target.parents] if directory else target.parents
        folder = next(place for place in above if place.exists())
        if not folder.is_dir():
            raise InputError(f"cannot write {path}: {folder} is a file, not a folder")
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None


def _is_stream(path: Path) -> bool:
    return path.is_char_device() or path.is_fifo()


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write to, which takes the place of `path` only if the block finishes.

    A link stays a link, and the file that it leads to keeps its mode. A pipe or a device is written as it is.
    """
    if _is_stream(path):
        yield path
        return
    target = Path(os.path.realpath(path))
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".draft-{uuid4().hex[:8]}{path.suffix}")
    overwriting = target.is_file()
    with cleaning_up_on_sigterm():
        try:
            if overwriting:
                draft.touch(0o600)  # what replaces a private file is never readable meanwhile
            yield draft
            sync(draft)
            if overwriting:
                shutil.copymode(target, draft)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


class _Terminated(BaseException):
    """SIGTERM, on its way through the `finally` blocks."""


@contextmanager
def cleaning_up_on_sigterm() -> Iterator[None]:
    """By default SIGTERM ends a process on the spot. In this block it unwinds it first, and then ends the process."""
    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return

    def unwind(*_: object) -> None:
        raise _Terminated

    signal.signal(signal.SIGTERM, unwind)
    try:
        yield
    except _Terminated:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTERM)
        raise SystemExit(128 + signal.SIGTERM) from None  # a container's first process ignores the default
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def printable(name: str | Path) -> str:
    """A file's name as text that can be printed and stored. Bytes in it that are not UTF-8 become escapes."""
    return os.fsencode(name).decode(errors="backslashreplace")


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
