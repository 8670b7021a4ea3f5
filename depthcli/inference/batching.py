"""Joins the inputs of several threads into batches, for a GPU."""

import threading
from concurrent.futures import Future

import torch

from depthcli.inference.runtime import TorchRuntime
from depthcli.plugin.tensors import Output, Views


def _likeness(views: Views) -> tuple[object, ...]:
    return views.image.shape, views.scale, views.parallax, views.calibrated, views.sized


class BatchingRuntime(TorchRuntime):
    """No thread waits for company: a batch is whatever has queued up while the device was busy."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.waiting: list[tuple[Views, Future[Output]]] = []
        self.busy = threading.Lock()

    def run(self, views: Views) -> Output:
        mine: Future[Output] = Future()
        self.waiting.append((views, mine))
        with self.busy:
            if not mine.done():
                alike = [entry for entry in list(self.waiting) if _likeness(entry[0]) == _likeness(views)]
                for entry in alike:
                    self.waiting.remove(entry)
                try:
                    outputs = super().run(_joined([entry[0] for entry in alike]))
                except BaseException as error:
                    for _, future in alike:
                        future.set_exception(error)
                else:
                    for index, (_, future) in enumerate(alike):
                        future.set_result(_one_of(outputs, slice(index, index + 1)))
        return mine.result()


def _joined(parts: list[Views]) -> Views:
    joined = parts[0].map(lambda values: values)
    joined.fields = {key: torch.cat([part[key] for part in parts]) for key in joined.fields}
    joined.intrinsics = torch.cat([part.intrinsics for part in parts])
    return joined


def _one_of(outputs: Output, which: slice) -> Output:
    one = outputs.map(lambda maps: maps[which])
    one.descriptor, one.focal = (None if values is None else values[which] for values in (one.descriptor, one.focal))
    return one
