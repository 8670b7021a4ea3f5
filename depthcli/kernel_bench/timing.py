"""Times calls and measures their memory, on the CPU or a GPU."""

import itertools
import statistics
import time
from collections.abc import Callable, Mapping

import torch

Call = Callable[[], object]


def seconds_per_call(call: Call, repeats: int, device: torch.device) -> float:
    if device.type == "cuda":
        start, end = torch.Event(device, enable_timing=True), torch.Event(device, enable_timing=True)
        start.record()
        for _ in range(repeats):
            call()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) / 1000 / repeats
    began = time.perf_counter()
    for _ in range(repeats):
        call()
    return (time.perf_counter() - began) / repeats


def race(
    calls: Mapping[str, Call], device: torch.device, budget: float = 1.0, rounds: int = 5, warm_up: bool = True
) -> dict[str, float]:
    """The median seconds per call. Contestants take turns, so that drift in the machine hits all."""
    repeats = dict.fromkeys(calls, 1)
    for name, call in calls.items() if warm_up else ():
        call()
        repeats[name] = max(1, int(budget / rounds / seconds_per_call(call, 1, device)))
    times = [
        {name: seconds_per_call(call, repeats[name], device) for name, call in calls.items()} for _ in range(rounds)
    ]
    return {name: statistics.median(turn[name] for turn in times) for name in calls}


def peak_bytes(call: Call, device: torch.device) -> int:
    """The most that torch's allocator holds during the call, above what it held before."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        call()
        return torch.cuda.max_memory_allocated(device) - before
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        call()
    assert profile is not None and profile.kineto_results is not None
    events = sorted(profile.kineto_results.events(), key=lambda event: event.start_ns())
    return max(itertools.accumulate((e.nbytes() for e in events if e.name() == "[memory]"), initial=0))
