"""Loss and scores on the held-out frames, each counted once however many devices share them."""

from collections.abc import Callable, Sequence
from functools import reduce

import torch

from depthcli.data.batches import Batches, Pick
from depthcli.data.dataset import Dataset
from depthcli.data.frames import Frame
from depthcli.data.store import FrameStore
from depthcli.evaluation.evaluate import score_frames
from depthcli.evaluation.models import ModelPredictions
from depthcli.inference.predictor import Predictor
from depthcli.plugin.recipe import Recipe
from depthcli.progress import Progress
from depthcli.training.learner import Learner
from depthcli.training.objective import Losses, added, loss_row

MOST_FRAMES = 1000
"""A larger val split is thinned evenly, so that validation does not outlast the epoch."""
OpenStore = Callable[[Dataset, list[Frame], Recipe], FrameStore]


class Validation:
    def __init__(
        self, datasets: Sequence[Dataset], open_store: OpenStore, learner: Learner, progress: Progress
    ) -> None:
        self.learner, self.progress, plain = learner, progress, learner.recipe.unaugmented()
        self.stores: dict[str, FrameStore] = {}
        """By the prefix of their scores' names, which the first dataset's go without."""
        for number, dataset in enumerate(datasets, start=1):
            if frames := dataset.split("val"):
                prefix = f"{dataset.name}-{number}/" if number > 1 else ""
                self.stores[prefix] = open_store(dataset, frames[:: -(-len(frames) // MOST_FRAMES)], plain)
        stores = list(self.stores.values())
        self.frames = [frame for store in stores for frame in store.frames]
        self.batches = Batches(stores, plain, 0, learner.network.size_multiple, learner.group.device)

    def run(self, predictor: Predictor) -> dict[str, float]:
        self.learner.network.eval()
        group, row = self.learner.group, self._loss()
        for prefix, store in self.stores.items():
            frames = group.share(store.frames)
            mine = score_frames(ModelPredictions(predictor), store.dataset, "val", frames, None, self.progress)
            scores, *others = group.gather(mine)
            scores.absorb(others)
            found = (scores.metrics if scores.count else {}) | {"count": scores.count}
            row |= {prefix + name: value for name, value in found.items()}
        return row

    @torch.no_grad()
    def _loss(self) -> dict[str, float]:
        learner, group = self.learner, self.learner.group
        picks = group.share([Pick(i, 0, at) for at, store in enumerate(self.batches.stores) for i in range(len(store))])
        size = max(1, learner.recipe.batch_size // (group.size * learner.recipe.accumulate))
        sums: Losses = {}
        for start in range(0, len(picks), size):
            sums = added(sums, learner.objective(*self.batches.load(picks[start : start + size]))[0])
        mine = {name: term._replace(sum=term.sum.cpu(), count=term.count.cpu()) for name, term in sums.items()}
        return loss_row(reduce(added, filter(None, group.gather(mine))))
