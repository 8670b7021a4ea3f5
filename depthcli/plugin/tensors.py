"""The batches that a network is handed, and what it hands back.

Each holds named fields: (B, H, W), or (B, C, H, W) with several channels. The attributes are short for those
that most networks use.
"""

import math
from collections.abc import Callable
from copy import copy
from typing import Self

from torch import Tensor
from torch.nn.functional import interpolate

from depthcli.fields.keys import RIGHT
from depthcli.geometry.arrays import Size
from depthcli.kinds import Kind

USUAL_FOCAL = 519 / math.sqrt(640 * 480)


class Fields:
    def __init__(self, **fields: Tensor | None) -> None:
        self.fields = {key: values for key, values in fields.items() if values is not None}

    def __getitem__(self, key: str) -> Tensor:
        return self.fields[key]

    def __contains__(self, key: str) -> bool:
        return key in self.fields

    def map(self, function: Callable[[Tensor], Tensor]) -> Self:
        """A copy, with the function applied to each field."""
        changed = copy(self)
        changed.fields = {key: function(values) for key, values in self.fields.items()}
        return changed


class Views(Fields):
    """The fields that the model reads, all of one size."""

    def __init__(
        self, image: Tensor, intrinsics: Tensor, right: Tensor | None = None, features: Tensor | None = None,
        scale: float = 1, parallax: float = 0, calibrated: bool = True, sized: bool = False, **fields: Tensor,
    ) -> None:  # fmt: skip
        super().__init__(image=image, right=right, **fields)
        self.intrinsics = intrinsics
        """(B, 3, 3) at the size of `image`."""
        self.features = features
        """What `Network.encode` returned for these images."""
        self.scale = scale
        """The width of `image` over that of the user's, for options that are given in its pixels."""
        self.parallax = parallax
        """In prediction: a disparity that a rough search found in the pair, as a share of the width."""
        self.calibrated = calibrated
        """False where the intrinsics are only assumed."""
        self.sized = sized
        """True where the user chose the size of `image`."""

    @property
    def image(self) -> Tensor:
        """(B, 3, H, W) RGB from 0 to 1; the left image of a pair."""
        return self["image"]

    @property
    def right(self) -> Tensor | None:
        return self.fields.get(RIGHT)

    @property
    def zoom(self) -> Tensor:
        """(B, 1, 1, 1): the focal length for the image's size, over a Kinect's.

        A longer lens shows the same image from farther away, so a network that multiplies its output by this
        follows the camera, as in Metric3D's canonical camera (Yin et al., 2023).
        """
        height, width = self.image.shape[-2:]
        squared = self.intrinsics[:, 0, 0] * self.intrinsics[:, 1, 1] / (width * height)
        return squared.sqrt().reshape(-1, 1, 1, 1) / USUAL_FOCAL


class Truth(Fields):
    """The first view's labels, all of one size. A frame that lacks one of the run's labels has it all invalid."""

    def __init__(
        self, values: Tensor, intrinsics: Tensor, normals: Tensor | None = None, kind: Kind = Kind.DEPTH,
        **fields: Tensor,
    ) -> None:  # fmt: skip
        super().__init__(**{**fields, kind.value: values}, normals=normals)
        self.kind = kind
        self.intrinsics = intrinsics
        """(B, 3, 3) at the size of `values`."""

    @property
    def values(self) -> Tensor:
        """(B, h, w) metres, or disparity in pixels of the input. Zero is invalid."""
        return self[self.kind]

    @property
    def normals(self) -> Tensor | None:
        """(B, 3, h, w), where the run has depth in metres."""
        return self.fields.get("normals")


class Output(Fields):
    """For a `forward` with more to return than the prediction. Maps may have any size, and cover the whole image."""

    def __init__(
        self, values: Tensor, confidence: Tensor | None = None, descriptor: Tensor | None = None,
        extras: tuple[Tensor, ...] = (), focal: Tensor | None = None, **fields: Tensor | None,
    ) -> None:  # fmt: skip
        super().__init__(values=values, confidence=confidence, **fields)
        self.descriptor = descriptor
        """(B, D) features of the whole image, by which out-of-distribution ones are noticed."""
        self.extras = extras
        """Anything that the network's own `loss` needs."""
        self.focal = focal
        """(B,): the network's own estimate of the focal length, in pixels of its input."""
        self.kind = Kind.DEPTH
        """Of `values`. depthcli sets it from the model's card."""

    @property
    def values(self) -> Tensor:
        return self["values"]

    @property
    def confidence(self) -> Tensor | None:
        """From 0 to 1."""
        return self.fields.get("confidence")


def to_pixels(images: Tensor) -> Tensor:
    """From (B, 3, H, W) in 0 to 1, as `Views` holds them, to (B, H, W, 3) bytes on the CPU."""
    return (images.permute(0, 2, 3, 1) * 255).round().byte().cpu()


def resize_maps(maps: Tensor, size: Size) -> Tensor:
    """(B, h, w) or (B, C, h, w), bilinearly."""
    if (maps.shape[-1], maps.shape[-2]) == size:
        return maps
    if maps.ndim == 4:
        return interpolate(maps, (size[1], size[0]), mode="bilinear")
    return interpolate(maps[:, None], (size[1], size[0]), mode="bilinear")[:, 0]
