"""Timing and tables for docs/benchmarks.md. It imports little, since waits.py's peak memory would include it."""

import math
import time
from collections.abc import Callable, Iterable, Sequence

_ROUNDS, _LEAST_CALLS = 5, 2


def least_seconds(calls: Sequence[Callable[[], object]], seconds_each: float) -> list[float]:
    """Each call's shortest time. They take turns, so that all meet the same states of the machine."""
    least = [math.inf] * len(calls)
    for _ in range(_ROUNDS):
        for place, call in enumerate(calls):
            times, end = [], time.perf_counter() + seconds_each / _ROUNDS
            while len(times) < _LEAST_CALLS or time.perf_counter() < end:
                began = time.perf_counter()
                call()
                times.append(time.perf_counter() - began)
            least[place] = min(least[place], *times)
    return least


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """In Markdown."""
    print("|", " | ".join(header), "|")
    print("|---" * len(header) + "|")
    for row in rows:
        print("|", " | ".join(map(str, row)), "|", flush=True)
