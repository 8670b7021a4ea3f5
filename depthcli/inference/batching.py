"""Joins the inputs of several threads into batches, for a GPU."""

from concurrent.futures import Future, ThreadPoolExecutor

import torch

from depthcli.inference.runtime import TorchRuntime
from depthcli.plugin.tensors import Output, Views


def _likeness(views: Views) -> tuple[object, ...]:
    return views.image.shape, views.scale, views.parallax, views.calibrated, views.sized


class BatchingRuntime(TorchRuntime):
    """No thread waits for company: a batch is whatever has queued up while the device was busy.

    cuDNN takes a tenth of a second to plan for each new shape, in each thread. So one thread runs all the batches,
    and they are filled up to a power of two.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        self.waiting: list[tuple[Views, Future[Output]]] = []
        self.runner = ThreadPoolExecutor(1)

    def run(self, views: Views) -> Output:
        mine: Future[Output] = Future()
        self.waiting.append((views, mine))
        self.runner.submit(self._run_waiting)
        return mine.result()

    @torch.inference_mode()
    def _run_waiting(self) -> None:
        waiting = list(self.waiting)
        if not (alike := [entry for entry in waiting if _likeness(entry[0]) == _likeness(waiting[0][0])]):
            return
        for entry in alike:
            self.waiting.remove(entry)
        parts = [views for views, _ in alike]
        filling = parts[:1] * ((1 << (len(parts) - 1).bit_length()) - len(parts))
        try:
            outputs = super().run(_joined(parts + filling))
        except BaseException as error:
            for _, future in alike:
                future.set_exception(error)
        else:
            for index, (_, future) in enumerate(alike):
                future.set_result(_one_of(outputs, slice(index, index + 1)))


def _joined(parts: list[Views]) -> Views:
    joined = parts[0].map(lambda values: values)
    joined.fields = {key: torch.cat([part[key] for part in parts]) for key in joined.fields}
    joined.intrinsics = torch.cat([part.intrinsics for part in parts])
    return joined


def _one_of(outputs: Output, which: slice) -> Output:
    one = outputs.map(lambda maps: maps[which])
    one.descriptor, one.focal = (None if values is None else values[which] for values in (one.descriptor, one.focal))
    return one
