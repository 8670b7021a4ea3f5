"""Work on background threads."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")
MOST_THREADS = 16


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_threads(
    function: Callable[[T], R], items: Iterable[T], workers: int | None = None, setup: Callable[[], None] | None = None
) -> Iterator[R]:
    """Like `map`, on threads, and never more than a few items ahead: memory stays flat."""
    workers = workers or min(core_count(), MOST_THREADS)
    pending: deque[Future[R]] = deque()
    with ThreadPoolExecutor(workers, initializer=setup) as pool:
        try:
            for item in items:
                pending.append(pool.submit(function, item))
                if len(pending) > workers + 1:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)
