"""Sharing a batch out among threads, in chunks of whole poses."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache

from graformer_deploy.system.processor import usable_cores


def share_out(work: Callable[[int, int], object], count: int, chunk: int, threads: int) -> None:
    """Call `work(start, stop)` for each chunk of `count` poses, on this thread and up to `threads - 1` others.

    Each thread takes the next chunk when it is free, so a core that is busy with something else does not hold up the
    rest. `work` must release the GIL for this to gain anything.
    """
    starts = range(0, count, chunk)
    queue = iter(starts)

    def take_chunks() -> None:
        for start in queue:
            work(start, min(start + chunk, count))

    helpers = []
    try:
        for _ in range(min(threads, len(starts)) - 1):
            helpers.append(_pool(os.getpid()).submit(take_chunks))
    except RuntimeError:  # Python is exiting, or may start no more threads, so this one does it all
        pass
    try:
        take_chunks()
    finally:
        for _ in queue:  # after an interrupt, leave the helpers nothing to do
            pass
    for helper in helpers:
        if not helper.cancel():
            helper.result()


@cache
def _pool(pid: int) -> ThreadPoolExecutor:
    """One for each process, since a fork copies no threads."""
    return ThreadPoolExecutor(usable_cores(), "graformer")
