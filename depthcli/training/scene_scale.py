"""How far off a model's metres are on new data, as a whole.

A network that is fine-tuned on a few scenes learns that error first, and applies it to every other scene too. So it is
taken out of the labels, and put back in prediction only for images that are like those scenes.
"""

import statistics

import numpy as np
import torch

from depthcli.data.batches import Batches, Pick
from depthcli.data.store import FrameStore
from depthcli.kinds import Kind
from depthcli.training.learner import Learner

MEASURED_FRAMES = 24


@torch.no_grad()
def measure_log_scale(learner: Learner, store: FrameStore) -> float:
    """The median of ln(truth / prediction), or zero for data with no metres."""
    objective = learner.objective.eval()
    batches = Batches([store], learner.recipe.unaugmented(), 0, learner.network.size_multiple, learner.group.device)
    metric = [index for index, frame in enumerate(store.frames) if frame.target_kind == Kind.DEPTH]
    errors = []
    for index in metric[:: -(-len(metric) // MEASURED_FRAMES) or 1]:
        views, truth = batches.load([Pick(index, 0)])
        ratios = (truth.values / objective.predict(views, truth).values)[truth.values > 0]
        errors.append(float(ratios.log().median()))
    return statistics.median(list(filter(np.isfinite, errors)) or [0.0])
