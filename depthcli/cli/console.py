"""Results go to stdout; notices and progress go to stderr. Users' text is never markup."""

import json
import logging
import os
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from depthcli.progress import Advance, Progress
from depthcli.text import printable

if TYPE_CHECKING:
    import rich.progress

PLAIN_INTERVAL, NAMED = 30, 5


INTERRUPTED = 130
"""The exit status that shells give after Ctrl-C."""


def listed(names: Sequence[object]) -> str:
    shown = ", ".join(map(str, names[:NAMED]))
    return f"{shown} and {len(names) - NAMED} more" if len(names) > NAMED else shown


def say(text: object = "") -> None:
    click.echo(printable(text))


def notice(text: object) -> None:
    print(printable(text), file=sys.stderr, flush=True)  # sys.stderr is what a progress bar redirects


def print_json(value: Any) -> None:
    click.echo(json.dumps(value, indent=2, allow_nan=False))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], numeric_from: int | None = None) -> None:
    """Cells are never wrapped or cut, so that the table survives a pipe."""
    cells = [[printable(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for number, row in enumerate(cells):
        line = "  ".join(
            cell.rjust(width) if numeric_from is not None and column >= numeric_from else cell.ljust(width)
            for column, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        click.echo(click.style(line, bold=True) if number == 0 and not os.environ.get("NO_COLOR") else line)


class Notices(logging.Handler):
    """Each is shown once, however many files it holds for."""

    def __init__(self) -> None:
        super().__init__()
        self.shown: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if (text := record.getMessage()) not in self.shown:
            self.shown.add(text)
            notice(text)


def is_rank_zero() -> bool:
    """Of several processes, only that one speaks."""
    return os.environ.get("RANK", "0") == "0"


def show_notices() -> None:
    logger = logging.getLogger("depthcli")
    logger.handlers = [Notices()]
    logger.setLevel(logging.INFO if is_rank_zero() else logging.ERROR)


class PlainProgress(Progress):
    """A line now and then, for logs."""

    @contextmanager
    def task(self, title: str, total: int, done: int = 0) -> Iterator[Advance]:
        shown = time.monotonic()

        def advance(note: str) -> None:
            nonlocal done, shown
            done += 1
            if time.monotonic() - shown > PLAIN_INTERVAL:
                shown = time.monotonic()
                notice(f"{title}: {done}/{total} {note}".rstrip())

        yield advance


class Bars(Progress):
    def __init__(self) -> None:
        from rich import progress
        from rich.console import Console

        self.bars: rich.progress.Progress = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeRemainingColumn(),
            progress.TextColumn("{task.fields[note]}", markup=False),
            console=Console(stderr=True, markup=False, emoji=False, highlight=False),
            transient=True,
            redirect_stdout=sys.stdout.isatty(),
            refresh_per_second=4,
        )

    @contextmanager
    def task(self, title: str, total: int, done: int = 0) -> Iterator[Advance]:
        task = self.bars.add_task(printable(title), total=total, completed=done, note="")
        self.bars.start()
        try:
            yield lambda note: self.bars.update(task, advance=1, note=note)
        finally:
            self.bars.remove_task(task)
            if not self.bars.tasks:
                self.bars.stop()


def progress() -> Progress:
    if not is_rank_zero():
        return Progress()
    return Bars() if sys.stderr.isatty() else PlainProgress()
