"""Sharing a batch out when the system refuses new threads."""

import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest

from graformer_deploy.runtime import threads


def refuse_new_threads(monkeypatch):
    def start(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", start)


def test_a_job_that_was_queued_though_refused_is_waited_for(monkeypatch):
    pool, other_caller_done, taken = ThreadPoolExecutor(2), threading.Event(), threading.Event()
    pool.submit(other_caller_done.wait)
    monkeypatch.setattr(threads, "_pool", cache(lambda pid: pool))
    refuse_new_threads(monkeypatch)
    done = []

    def work(start, stop):
        if threading.current_thread() is threading.main_thread():
            other_caller_done.set()
            assert taken.wait(30)
        else:
            taken.set()
            threading.Event().wait(0.2)
        done.append(start)

    threads.share_out(work, count=2, chunk=1, threads=2)
    assert sorted(done) == [0, 1]


def test_with_no_thread_at_all_the_work_is_done_and_nothing_is_kept(monkeypatch):
    threads._pool.cache_clear()
    refuse_new_threads(monkeypatch)
    poses = np.zeros(4)
    threads.share_out(lambda start, stop, poses=poses: poses[start:stop].fill(1), count=4, chunk=1, threads=2)
    assert poses.all()
    kept = weakref.ref(poses)
    del poses
    gc.collect()
    assert kept() is None


def test_another_threads_error_reaches_the_caller():
    failed = threading.Event()

    def work(start, stop):
        if threading.current_thread() is threading.main_thread():
            assert failed.wait(30)
        else:
            failed.set()
            raise MemoryError

    with pytest.raises(MemoryError):
        threads.share_out(work, count=2, chunk=1, threads=2)
