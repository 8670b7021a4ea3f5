"""Jobs side by side, which share torch's threads. That wastes less than splitting one small tensor."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TypeVar

import torch

from depthcli.threads import MOST_THREADS, in_threads

T = TypeVar("T")
R = TypeVar("R")


def in_torch_threads(job: Callable[[T], R], items: Iterable[T], workers: int | None = None) -> Iterator[R]:
    threads = torch.get_num_threads()
    workers = workers or min(threads, MOST_THREADS)
    if workers == 1:
        yield from map(job, items)
        return
    try:
        yield from in_threads(job, items, workers, partial(torch.set_num_threads, max(1, threads // workers)))
    finally:
        torch.set_num_threads(threads)  # the count is each thread's own, but new threads take the last one set
