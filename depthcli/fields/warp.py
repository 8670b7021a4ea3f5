"""A batch's augmentation, as the means by which each field follows it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn.functional import avg_pool2d, conv2d, grid_sample, pad

from depthcli.geometry.arrays import Array, Size
from depthcli.ops.devices import to_device


@dataclass(frozen=True)
class Warp:
    homographies: Array
    """(B, 3, 3), from the new image to the cached one. Both span -1 to 1, as in grid_sample."""
    rotations: Array
    """(B, 3, 3), from the old camera's axes to the new one's. A mirror image has determinant -1."""
    tones: Array
    """(B, 4): a gain for each colour channel, and a common offset."""
    greys: Array
    """(B,) booleans: the images that lose their colour."""
    size: Size
    """Of the result."""
    input_width: int
    """Of the network's input, in whose pixels disparity is given."""
    device: torch.device
    blurs: Sequence[Array | None] = ()
    """A square kernel for each image that is blurred."""

    def tensor(self, values: ArrayLike) -> Tensor:
        return to_device(torch.from_numpy(np.asarray(values, np.float32)), self.device)

    @property
    def depth_ratio(self) -> Tensor:
        """(B, h, w): a point's old depth over its new one."""
        return self._projection[1]

    def magnification(self, cached_width: int) -> Tensor:
        """(B, 1, 1): pixels of the network's input to one cached pixel."""
        return self.tensor(self.input_width / cached_width / np.abs(self.homographies[:, :1, :1]))

    def nearest(self, cached: Tensor, outside: float) -> Tensor:
        """From (B, H, W) to (B, h, w), or from (B, H, W, C) to (B, C, h, w)."""
        (height, width), grid = cached.shape[1:3], self._projection[0]
        x, y = ((grid[..., 0] + 1) * (width / 2)).floor(), ((grid[..., 1] + 1) * (height / 2)).floor()
        column, row = x.clamp(0, width - 1), y.clamp(0, height - 1)
        index, beyond = (row.long() * width + column.long()).flatten(1), (column != x) | (row != y)
        if cached.ndim == 3:
            return cached.flatten(1).gather(1, index).view_as(beyond).masked_fill_(beyond, outside)
        found = cached.flatten(1, 2).gather(1, index[..., None].expand(-1, -1, cached.shape[3]))
        return found.mT.unflatten(2, beyond.shape[1:]).masked_fill_(beyond[:, None], outside)

    def bilinear(self, cached: Tensor) -> Tensor:
        """From (B, H, W, C) to float32 (B, C, h, w). The border is repeated."""
        if cached.shape[1:3] == self.size[::-1] and np.allclose(np.abs(self.homographies), np.eye(3)):  # flips alone
            flips = [[axis for axis in (0, 1) if matrix[1 - axis, 1 - axis] < 0] for matrix in self.homographies]
            flipped = [one.flip(axes) for one, axes in zip(cached, flips, strict=True)]
            return torch.stack(flipped).permute(0, 3, 1, 2).float()
        # Where the source is much larger, 2×2 samples a pixel stand in for an antialiased resize.
        fine = 2 if cached.shape[2] > 1.6 * self.size[0] else 1
        grid = self._project((self.size[0] * fine, self.size[1] * fine))[0]
        for axis, side in enumerate((cached.shape[2], cached.shape[1])):
            grid[..., axis].clamp_(1 / side - 1, 1 - 1 / side)
        sampled = grid_sample(cached.permute(0, 3, 1, 2).float(), grid, align_corners=False)
        return avg_pool2d(sampled, fine) if fine > 1 else sampled

    def recolour(self, pixels: Tensor) -> Tensor:
        """(B, 3, h, w), from 0-255 to 0-1."""
        tones = self.tensor(self.tones)[..., None, None]
        images = torch.addcmul(tones[:, 3:], pixels, tones[:, :3] / 255).clamp_(0, 1)
        for index in np.flatnonzero(self.greys):
            images[index] = images[index].mean(0)
        for image, kernel in zip(images, self.blurs, strict=False):
            if kernel is not None:
                padded = pad(image, [len(kernel) // 2] * 4, "replicate")
                image[:] = conv2d(padded, self.tensor(kernel).expand(3, 1, -1, -1), groups=3)
        return images.contiguous(memory_format=torch.channels_last)

    @cached_property
    def _projection(self) -> tuple[Tensor, Tensor]:
        return self._project(self.size)

    def _project(self, size: Size) -> tuple[Tensor, Tensor]:
        """Where each pixel comes from, (B, h, w, 2), and the divisor of that projection, (B, h, w)."""
        x, y = ((2 * torch.arange(side, device=self.device) + 1) / side - 1 for side in size)
        matrices = self.tensor(self.homographies)[..., None, None]
        mapped = matrices[:, :, 0] * x + (matrices[:, :, 1] * y[:, None] + matrices[:, :, 2])
        return (mapped[:, :2] / mapped[:, 2:]).permute(0, 2, 3, 1), mapped[:, 2]
