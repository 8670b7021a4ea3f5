"""Loss and scores on the held-out frames, each counted once however many devices share them."""

from dataclasses import replace

import torch
from torch import Tensor

from depthcli.data.batches import Batches
from depthcli.data.dataset import Dataset
from depthcli.data.store import FrameStore
from depthcli.evaluation.evaluate import score_frames
from depthcli.evaluation.sources import ModelSource
from depthcli.inference.predictor import Predictor
from depthcli.progress import Progress
from depthcli.training.learner import Learner, pixel_counts, share_of, total_of

MOST_FRAMES = 1000
"""A larger val split is thinned evenly, so that validation does not outlast the epoch."""


class Validation:
    def __init__(self, dataset: Dataset, learner: Learner, progress: Progress) -> None:
        self.dataset, self.learner, self.progress = dataset, learner, progress
        frames = dataset.split("val")
        plain = replace(learner.recipe, zoom=1, rotation=0, colour=0, flip=False)
        store = FrameStore(dataset, frames[:: -(-len(frames) // MOST_FRAMES)], plain, progress)
        self.frames = store.frames
        self.batches = Batches(store, plain, 0, bool(learner.network.size_multiple), learner.team.device)

    def run(self, predictor: Predictor) -> dict[str, float]:
        self.learner.network.eval()
        team = self.learner.team
        scores = score_frames(ModelSource(predictor), self.dataset, "val", team.share(self.frames), None, self.progress)
        scores, *others = team.gather(scores)
        scores.absorb(others)
        return self._loss() | (scores.metrics if scores.count else {}) | {"count": scores.count}

    @torch.no_grad()
    def _loss(self) -> dict[str, float]:
        learner, team = self.learner, self.learner.team
        picks = team.share([(index, 0) for index in range(len(self.frames))])
        size = max(1, learner.recipe.batch_size // (team.size * learner.recipe.accumulate))
        parts: list[tuple[dict[str, Tensor], Tensor]] = []
        for start in range(0, len(picks), size):
            views, truth = self.batches.load(picks[start : start + size])
            terms = learner.objective(views, truth)[0]
            parts.append(({name: term.cpu() for name, term in terms.items()}, pixel_counts(truth).cpu()))
        parts = [part for theirs in team.gather(parts) for part in theirs]
        everything = torch.stack([counts for _, counts in parts]).sum(0).clamp(min=1)
        shared = [share_of(terms, counts / everything) for terms, counts in parts]
        return loss_row({name: torch.stack([terms[name] for terms in shared]).sum() for name in shared[0]}, learner)


def loss_row(terms: dict[str, Tensor], learner: Learner) -> dict[str, float]:
    total = total_of(terms, learner.recipe.normal_weight)
    return {"loss": float(total)} | {f"loss_{name}": float(term) for name, term in terms.items()}
