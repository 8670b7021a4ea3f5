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

from depthcli import Output, UsageError, Views, require, to_pixels


class Processing:
    def __init__(self, config: Any, settings: dict[str, Any]) -> None:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "preprocessor_config.json").write_text(json.dumps(settings))
            self.processor = require("transformers", "hub").AutoImageProcessor.from_pretrained(
                folder, trust_remote_code=False
            )
        # GLPN's processor only rounds the sides down.
        self.resizes = bool(self.processor.do_resize and getattr(self.processor, "size", None))
        patch = getattr(getattr(config, "backbone_config", None) or config, "patch_size", 16)
        self.multiple = 32 if patch == 16 else patch

    def before(self, views: Views) -> Tensor:
        settings: dict[str, Any] = {}
        if views.sized and self.resizes:
            height, width = (max(1, round(side / self.multiple)) * self.multiple for side in views.image.shape[2:])
            if not getattr(self.processor, "keep_aspect_ratio", False):
                height = width = max(height, width)
            settings = {"size": {"height": height, "width": width}, "keep_aspect_ratio": False}
        images = list(to_pixels(views.image).numpy())
        inputs = self.processor(images=images, return_tensors="pt", input_data_format="channels_last", **settings)
        return inputs["pixel_values"].to(views.image.device)

    def after(self, outputs: Any, views: Views) -> Output:
        shape = tuple(views.image.shape[2:])
        results = self.processor.post_process_depth_estimation(outputs, [shape] * len(views.image))
        return Output(torch.stack([result["predicted_depth"].reshape(shape) for result in results]))


class ZoeDepthProcessing(Processing):
    def after(self, outputs: Any, views: Views) -> Output:
        height, width = views.image.shape[2:]
        top, left = (int(3 * math.sqrt(side / 2)) if self.processor.do_pad else 0 for side in (height, width))
        padded = interpolate(outputs.predicted_depth[:, None], (height + 2 * top, width + 2 * left), mode="bicubic")
        return Output(padded[:, 0, top : top + height, left : left + width])


class DepthProProcessing(Processing):
    def __init__(self, config: Any, settings: dict[str, Any]) -> None:
        size = settings.get("size", {"height": 1536, "width": 1536})
        self.shape, self.resizes = (size["height"], size["width"]), True
        self.mean, self.std = (
            torch.tensor(settings.get(key, 0.5)).view(-1, 1, 1) for key in ("image_mean", "image_std")
        )

    def before(self, views: Views) -> Tensor:
        if views.sized:
            raise UsageError(f"Depth Pro takes only {self.shape[1]}×{self.shape[0]} images; leave out --size.")
        image = views.image
        return interpolate((image - self.mean.to(image)) / self.std.to(image), self.shape, mode="bilinear")

    def after(self, outputs: Any, views: Views) -> Output:
        """The network gives inverse depth for a focal length of the image's width."""
        width = views.image.shape[3]
        inverse = interpolate(outputs.predicted_depth[:, None], views.image.shape[2:], mode="bilinear")[:, 0]
        if outputs.field_of_view is None:
            return Output(1 / inverse.clamp(1e-4, 1e4))
        estimate = width / 2 / torch.tan(outputs.field_of_view.deg2rad() / 2)
        focal = views.intrinsics[:, 0, 0] if views.calibrated else estimate
        return Output(1 / (inverse * (width / focal).view(-1, 1, 1)).clamp(1e-4, 1e4), focal=estimate.detach())


def processing_for(config: Any, settings: dict[str, Any]) -> Processing:
    families = {"zoedepth": ZoeDepthProcessing, "depth_pro": DepthProProcessing}
    return families.get(config.model_type, Processing)(config, settings)
