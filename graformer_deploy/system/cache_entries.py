"""Entries in the user's cache: bundles, engines and what TensorRT has learnt. Any of them can be made again."""

import hashlib
import os
import re
import shutil
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from graformer_deploy.system.files import cache_dir, write_whole

MAX_CACHE_BYTES = 256_000_000
MAX_IDLE_DAYS = 30
"""What an earlier release or an overwritten checkpoint left behind is never used again, and goes after this long."""

_FOLDERS = ("bundles", "engines", "kernels", "timings")
_OUR_NAMES = re.compile(r"[0-9a-f]{16,64}|\.draft-[0-9a-f]{8}")  # GFDEPLOY_CACHE may hold a user's files too
_DIGEST_BYTES = 64
_SECONDS_A_DAY = 86_400


class _Entry(NamedTuple):
    last_used_s: float
    size_bytes: int
    path: Path


def mark_used(path: Path) -> None:
    with suppress(OSError):  # it may be missing, or read-only
        os.utime(path)


def read_entry(path: Path) -> bytes | None:
    """What `write_entry` stored, or None if it is missing or damaged. TensorRT trusts what it is given."""
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    digest, content = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
    if digest != _digest(content):
        return None
    mark_used(path)
    return content


def write_entry(path: Path, content: bytes) -> None:
    """The file is the content's SHA-256 in hexadecimal and then the content, as the C++ library writes it too."""
    with suppress(OSError):  # a read-only cache only costs time
        write_whole(path, _digest(content) + content)
    trim_cache()


def trim_cache() -> None:
    """Drop idle entries, and then the least recently used until the rest fit. The newest always stays."""
    total_bytes, idle_before_s = 0, time.time() - MAX_IDLE_DAYS * _SECONDS_A_DAY
    for rank, entry in enumerate(sorted(_entries(), reverse=True)):
        total_bytes += entry.size_bytes
        if rank > 0 and (total_bytes > MAX_CACHE_BYTES or entry.last_used_s < idle_before_s):
            with suppress(OSError):
                remove = shutil.rmtree if entry.path.is_dir() else os.unlink
                remove(entry.path)


def _entries() -> list[_Entry]:
    entries = []
    for folder in _FOLDERS:
        for path in (cache_dir() / folder).glob("*"):
            if _OUR_NAMES.fullmatch(path.name):
                with suppress(OSError):  # another process may be dropping it
                    files = path.iterdir() if path.is_dir() else [path]
                    entries.append(_Entry(path.stat().st_mtime, sum(file.stat().st_size for file in files), path))
    return entries


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest().encode()
