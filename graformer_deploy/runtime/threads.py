"""Sharing a batch out among threads, in chunks of whole poses."""

import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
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

    # The futures are our own, since `submit` may queue a job and then raise, and that job must be waited for too.
    jobs: list[Future] = [Future() for _ in range(min(threads, len(starts)) - 1)]
    try:
        for job in jobs:
            _pool(os.getpid()).submit(_run_job, job, take_chunks)
    except RuntimeError:  # Python is exiting, or may start no more threads
        _pool.cache_clear()  # a pool with no thread would keep every job, and its arrays, for ever
    try:
        take_chunks()
    finally:
        for _ in queue:  # after an interrupt, leave the other threads nothing to do
            pass
    for job in jobs:
        if not job.cancel():
            job.result()


def _run_job(job: Future, function: Callable[[], None]) -> None:
    if job.set_running_or_notify_cancel():
        try:
            function()
        except BaseException as error:
            job.set_exception(error)
        else:
            job.set_result(None)


@cache
def _pool(pid: int) -> ThreadPoolExecutor:
    """One for each process, since a fork copies no threads."""
    return ThreadPoolExecutor(usable_cores(), "graformer")
