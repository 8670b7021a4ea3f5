"""Work in the background, and progress that the library reports and the CLI draws."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")
Advance = Callable[[str], None]
"""Counts one unit of work done, with a note to show beside it."""


class Progress:
    """Shows nothing. The CLI's subclass draws bars."""

    @contextmanager
    def task(self, title: str, total: int, done: int = 0) -> Iterator[Advance]:
        yield lambda note: None

    def track(self, items: Iterable[T], title: str, total: int) -> Iterator[T]:
        with self.task(title, total) as advance:
            for item in items:
                yield item
                advance("")


SILENT = Progress()


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_threads(function: Callable[[T], R], items: Iterable[T], workers: int | None = None) -> Iterator[R]:
    """Like `map`, on threads, and never more than a few items ahead: memory stays flat."""
    workers = workers or min(core_count(), 16)
    pending: deque[Future[R]] = deque()
    with ThreadPoolExecutor(workers) as pool:
        try:
            for item in items:
                pending.append(pool.submit(function, item))
                if len(pending) > workers + 1:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)
