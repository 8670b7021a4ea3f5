"""A dataset as tensors, for training code of one's own."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from depthcli.data.augment import augment
from depthcli.data.dataset import Dataset
from depthcli.data.store import FrameStore
from depthcli.fields.keys import split_key
from depthcli.geometry.arrays import Size
from depthcli.plugin.recipe import Recipe


class TorchDataset(torch.utils.data.Dataset[dict[str, Tensor]]):
    """Each item holds a frame's fields and its `intrinsics`, all at one size: (H, W), or (C, H, W).

    Args:
        size: Width and height. Frames of another shape are cropped to it, and pairs at their own scale.
        augment: A recipe whose zoom, rotation, colour and flip are applied, with torch's random numbers.
    """

    def __init__(
        self, dataset: Dataset, split: str = "train", size: Size = (320, 240), augment: Recipe | None = None
    ) -> None:
        frames, self.augments = dataset.nonempty_split(split), augment is not None
        self.recipe = replace(augment or Recipe().unaugmented(), size=size, target_size=None, aspect=1)
        images = [key for key in frames[0].sources if split_key(key)[0] == "image"]
        self.store = FrameStore(dataset, frames, self.recipe, images)

    def __len__(self) -> int:
        return len(self.store)

    def __getitem__(self, index: int) -> dict[str, Tensor]:
        index = range(len(self))[index]
        random = np.random.default_rng(int(torch.randint(2**62, ())) if self.augments else index)
        records, device = self.store.read([index]), torch.device("cpu")
        inputs, labels = augment(records, self.store.layout, [random], self.recipe, True, device)
        return {key: values[0].contiguous() for key, values in (inputs | labels).items()}
