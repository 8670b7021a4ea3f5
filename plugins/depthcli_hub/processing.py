"""Each family's own steps before and after its network.

transformers needs torchvision for part of ZoeDepth's and all of Depth Pro's, and torchvision does
not import beside every build of torch. Those parts are done here.
"""

import json
import math
import tempfile
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from depthcli import require, to_pixels

Shape = tuple[int, int]


class Processing:
    def __init__(self, settings: dict[str, Any]) -> None:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "preprocessor_config.json").write_text(json.dumps(settings))
            self.processor = require("transformers", "hub").AutoImageProcessor.from_pretrained(
                folder, trust_remote_code=False
            )

    def before(self, image: Tensor) -> Tensor:
        pictures = to_pixels(image).numpy()
        inputs = self.processor(images=list(pictures), return_tensors="pt", input_data_format="channels_last")
        return inputs["pixel_values"].to(image.device)

    def after(self, outputs: Any, shape: Shape) -> Tensor:
        """(B, H, W)."""
        results = self.processor.post_process_depth_estimation(outputs, [shape] * len(outputs.predicted_depth))
        return torch.stack([result["predicted_depth"].reshape(shape) for result in results])


class ZoeDepthProcessing(Processing):
    def after(self, outputs: Any, shape: Shape) -> Tensor:
        top, left = (int(3 * math.sqrt(side / 2)) * self.processor.do_pad for side in shape)
        padded = interpolate(
            outputs.predicted_depth[:, None], (shape[0] + 2 * top, shape[1] + 2 * left), mode="bicubic"
        )
        return padded[:, 0, top : top + shape[0], left : left + shape[1]]


class DepthProProcessing(Processing):
    def __init__(self, settings: dict[str, Any]) -> None:
        size = settings.get("size", {"height": 1536, "width": 1536})
        self.shape = size["height"], size["width"]
        self.mean, self.std = (
            torch.tensor(settings.get(key, 0.5)).view(-1, 1, 1) for key in ("image_mean", "image_std")
        )

    def before(self, image: Tensor) -> Tensor:
        return interpolate((image - self.mean.to(image)) / self.std.to(image), self.shape, mode="bilinear")

    def after(self, outputs: Any, shape: Shape) -> Tensor:
        inverse = interpolate(outputs.predicted_depth[:, None], shape, mode="bilinear")[:, 0]
        if outputs.field_of_view is not None:
            inverse = inverse * 2 * torch.tan(outputs.field_of_view.deg2rad() / 2).view(-1, 1, 1)
        return 1 / inverse.clamp(1e-4, 1e4)


def processing_for(family: str, settings: dict[str, Any]) -> Processing:
    return {"zoedepth": ZoeDepthProcessing, "depth_pro": DepthProProcessing}.get(family, Processing)(settings)
