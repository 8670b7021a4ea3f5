"""Progress, which the library reports and the CLI draws."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")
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
