"""The class that every model's network extends, and what it is handed."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, smooth_l1_loss

from depthcli.errors import DepthcliError, UsageError
from depthcli.geometry.arrays import Size
from depthcli.ops.functional import depth_normal_loss
from depthcli.plugin.recipe import Recipe

USUAL_FOCAL = 519 / math.sqrt(640 * 480)


@dataclass
class Views:
    """A batch of inputs."""

    image: Tensor
    """(B, 3, H, W) RGB from 0 to 1; the left picture of a pair."""
    intrinsics: Tensor
    """(B, 3, 3) at the size of `image`."""
    right: Tensor | None = None
    features: Tensor | None = None
    """What `Network.encode` returned for these pictures."""
    scale: float = 1
    """The width of `image` over that of the user's picture, for options that are given in its pixels."""
    parallax: float = 0
    """In prediction: a disparity that a rough search found in the pair, as a share of the width."""

    @property
    def zoom(self) -> Tensor:
        """(B, 1, 1, 1): the focal length for the picture's size, over a Kinect's.

        A longer lens shows the same picture from farther away, so a network that multiplies its
        output by this follows the camera.
        """
        height, width = self.image.shape[-2:]
        squared = self.intrinsics[:, 0, 0] * self.intrinsics[:, 1, 1] / (width * height)
        return squared.sqrt().reshape(-1, 1, 1, 1) / USUAL_FOCAL


@dataclass
class Truth:
    """A batch of targets."""

    values: Tensor
    """(B, h, w) metres, or disparity in pixels of the input. Zero is unknown."""
    intrinsics: Tensor
    """(B, 3, 3) at the size of `values`."""
    normals: Tensor | None = None
    """(B, 3, h, w); None for stereo."""


class Output(NamedTuple):
    """For a `forward` with more to return than the prediction."""

    values: Tensor
    """(B, h, w) or (B, 1, h, w), of any size, covering the whole picture."""
    confidence: Tensor | None = None
    """Shaped like `values`, from 0 to 1."""
    descriptor: Tensor | None = None
    """(B, D) features of the whole picture, by which scenes unlike the training ones are noticed."""
    extras: tuple[Tensor, ...] = ()
    """Anything that the network's own `loss` needs."""


def to_pixels(pictures: Tensor) -> Tensor:
    """From (B, 3, H, W) in 0 to 1, as `Views` holds them, to (B, H, W, 3) bytes on the CPU."""
    return (pictures.permute(0, 2, 3, 1) * 255).round().byte().cpu()


def resize_maps(maps: Tensor, size: Size) -> Tensor:
    """(B, h, w) maps, bilinearly."""
    if (maps.shape[2], maps.shape[1]) == size:
        return maps
    return interpolate(maps[:, None], (size[1], size[0]), mode="bilinear")[:, 0]


class Network(nn.Module):
    """Implement `forward`. Everything else has a default."""

    size_multiple: int | None = None
    """Set it if the network takes any size that is a multiple of this. Pictures then keep their
    shape; otherwise they are stretched to the training size."""
    bfloat16_safe: bool = False
    """Set it if the last layers run outside autocast. bfloat16 would terrace the depth."""
    snap_edges: bool = False
    """Move depth edges onto the picture's edges when the prediction is enlarged."""
    familiar_above: float = 0.4
    """Below this cosine between a descriptor and the nearest training ones, depth is only relative."""
    fetched: tuple[str, ...] = ()
    """Submodules that the constructor loads and training leaves alone: not kept in model files."""
    exportable: bool = True
    """Clear it if part of `forward` runs outside torch."""
    longest_exported: int | None = None
    """For a network that takes pictures at their own size: an export shrinks longer ones to this."""
    saved_options: Mapping[str, Any] = MappingProxyType({})
    """Values for the model's options that the constructor worked out, to be kept in its model file."""
    kind: str | None = None
    """Overrides the ModelSpec's kind, where that depends on the options."""

    def forward(self, views: Views) -> Tensor | Output:
        raise NotImplementedError

    def encode(self, views: Views) -> Tensor | None:
        """The frozen first part of the network, if any. Training can cache what it returns."""
        return None

    def loss(self, output: Output, truth: Truth, recipe: Recipe) -> dict[str, Tensor]:
        """Named terms, which are added up. `output.values` is (B, h, w), like `truth.values`.

        The term "normal" is a mean over the pixels with a normal, and gets the recipe's weight.
        Every other is a mean over the pixels with a target.
        """
        if truth.normals is None:
            known = truth.values > 0
            errors = smooth_l1_loss(output.values, truth.values, reduction="none")
            return {"disparity": (errors * known).sum() / known.sum().clamp(min=1)}
        fused = depth_normal_loss(output.values, truth.values, truth.normals, truth.intrinsics, form=recipe.normal_form)
        return {"depth": fused.depth, "normal": fused.normal}

    def rate_groups(self) -> Iterable[tuple[Iterable[nn.Parameter], float]]:
        """Parameters, each group with its multiple of the learning rate."""
        return [(self.parameters(), 1.0)]

    def begin_step(self, progress: float) -> None:
        """Called before each training step, with the share of the run that is done."""

    def place(self, device: torch.device, dtype: torch.dtype) -> Self:
        """Moves to the device. Extend it to cast frozen weights to autocast's dtype ahead of time."""
        for module in self.to(device).modules():
            if isinstance(module, nn.Conv2d | nn.ConvTranspose2d | nn.Conv3d | nn.ConvTranspose3d):
                layout = torch.channels_last if module.weight.ndim == 4 else torch.channels_last_3d
                module.weight.data = module.weight.data.contiguous(memory_format=layout)
        return self

    def input_size(self, picture: Size, trained: Size | None, longer_side: int | None) -> Size:
        """The size to give a picture. `trained` is None for networks that take pictures as they are."""
        if trained and not self.size_multiple:
            if longer_side:
                raise UsageError(f"This network takes only {trained[0]}×{trained[1]} pictures; leave out --size.")
            return trained
        multiple = self.size_multiple or 1
        scale = math.sqrt(math.prod(trained or picture) / math.prod(picture))
        scale = longer_side / max(picture) if longer_side else scale
        width, height = (max(1, round(side * scale / multiple)) * multiple for side in picture)
        return width, height

    def run(self, views: Views) -> Output:
        """`encode` unless the features are there, then `forward`, with maps as float32 (B, h, w)."""
        if views.features is None:
            with torch.no_grad():
                views.features = self.encode(views)
        result = self(views)
        output = result if isinstance(result, Output) else Output(result)
        confidence = None if output.confidence is None else self._maps(output.confidence, views)
        return output._replace(values=self._maps(output.values, views), confidence=confidence)

    def _maps(self, maps: Tensor, views: Views) -> Tensor:
        if isinstance(maps, Tensor) and maps.ndim == 4:
            maps = maps.squeeze(1)
        if not isinstance(maps, Tensor) or maps.ndim != 3 or maps.shape[0] != views.image.shape[0]:
            found = tuple(maps.shape) if isinstance(maps, Tensor) else type(maps).__name__
            raise DepthcliError(f"{type(self).__name__} must return (B, h, w) or (B, 1, h, w), not {found}.")
        return maps.float()

    def own_weights(self) -> dict[str, Tensor]:
        prefixes = tuple(f"{name}." for name in self.fetched)
        return {name: value for name, value in self.state_dict().items() if not name.startswith(prefixes)}

    def load_own_weights(self, weights: dict[str, Tensor], source: object) -> None:
        expected = {name: tuple(value.shape) for name, value in self.own_weights().items()}
        found = {name: tuple(value.shape) for name, value in weights.items()}
        if wrong := sorted(name for name in expected | found if expected.get(name) != found.get(name)):
            raise DepthcliError(
                f"{source}: the weights do not fit this network. {len(wrong)} differ; the first is {wrong[0]}, "
                f"which is {found.get(wrong[0], 'absent')} in the file and {expected.get(wrong[0], 'absent')} here."
            )
        self.load_state_dict(weights, strict=False)
