"""The size at which a network sees an image."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from depthcli.errors import UsageError
from depthcli.geometry.arrays import Size


@dataclass(frozen=True)
class InputSizing:
    """With nothing set, an image is taken as it is."""

    fixed: Size | None = None
    """Every image is stretched to this. Otherwise it keeps its shape."""
    multiple: int = 1
    pixels: int | None = None
    shorter_side: int | None = None
    longer_side: int | None = None
    """The image is scaled to one of those three."""
    most_pixels: int | None = None
    longest: int | None = None
    """Upper bounds, whatever the scale."""

    def with_longer_side(self, longer_side: int) -> Self:
        if self.fixed:
            raise UsageError(f"This network takes only {self.fixed[0]}×{self.fixed[1]} images; leave out --size.")
        return replace(self, pixels=None, shorter_side=None, longer_side=longer_side, most_pixels=None)

    def fit(self, sides: Tensor) -> Tensor:
        """From an image's width and height, as floats. In tensors, so that an export holds this very rule."""
        if self.fixed:
            return 0 * sides + sides.new_tensor(self.fixed)
        area, longer = sides.prod(), sides.max()
        scale = torch.ones_like(area)
        if self.pixels:
            scale = (self.pixels / area).sqrt()
        if self.shorter_side:
            scale = self.shorter_side / sides.min()
        if self.longer_side:
            scale = self.longer_side / longer
        if self.most_pixels:
            scale = scale.minimum((self.most_pixels / area).sqrt())
        if self.longest:
            scale = scale.minimum(self.longest / longer)
        return (sides * scale / self.multiple).round().clamp(min=1) * self.multiple

    def __call__(self, image: Size) -> Size:
        width, height = self.fit(torch.tensor(image, dtype=torch.float64)).tolist()
        return int(width), int(height)
