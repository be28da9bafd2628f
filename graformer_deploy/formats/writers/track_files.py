"""The files that go beside `--out` where a format holds one person.

The user did not name them, so one may be replaced or removed only if it is just as an earlier run left it. A hidden
list beside `--out` keeps their checksums.
"""

import glob
import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from graformer_deploy.errors import InputError
from graformer_deploy.system.files import cleaning_up_on_sigterm, write_whole


@contextmanager
def replacing_track_files(out: Path, others: list[Path]) -> Iterator[None]:
    """For a block that writes `out` and these others. Once it has, an earlier run's further tracks are removed."""
    listing = out.with_name(f".{out.name[:200]}.tracks")
    listed = set(listing.read_bytes().split()) if listing.is_file() else set()
    beside = out.parent.glob(f"{glob.escape(out.stem)}.*track*{out.suffix}") if listed else ()
    earlier = {path for path in beside if path.is_file() and _checksum(path) in listed}
    for path in others:
        if path.exists() and path not in earlier:
            raise InputError(
                f"{path} exists, and another person's track would replace it; move it, or choose another --out or "
                "one --track"
            )
    with cleaning_up_on_sigterm():
        try:
            yield
            for stale in earlier - set(others):
                stale.unlink()
        finally:
            if checksums := [_checksum(path) for path in sorted(earlier | set(others)) if path.is_file()]:
                write_whole(listing, b"\n".join([*checksums, b""]))
            elif listed:
                listing.unlink()


def _checksum(path: Path) -> bytes:
    """Of its name too, so that a copy which the user has made is theirs."""
    return hashlib.sha256(os.fsencode(path.name) + path.read_bytes()).hexdigest().encode()
