"""What the stages' cues are made of. Maps are (B, C, h, w), and fused functions may call these."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from depthcli import fused


def joined(*maps: Tensor) -> Tensor:
    """Along the channels, in the first one's dtype, and laid out as torch's convolutions are fastest."""
    return torch.cat([part.to(maps[0].dtype) for part in maps], dim=1).contiguous(memory_format=torch.channels_last)


@fused
def grey(images: Tensor) -> Tensor:
    return images.mean(1, keepdim=True)


def squashed(differences: Tensor) -> Tensor:
    """Keeps small differences as they are, and a jump of any height in bounds."""
    return differences / (differences.abs() / 3 + 1)


def gradients(disparity: Tensor) -> Tensor:
    """Two backward differences, from which the network can tell a slanted surface from noise."""
    wider = pad(disparity, (1, 0, 1, 0), "replicate")
    return squashed(disparity - torch.cat([wider[..., 1:, :-1], wider[..., :-1, 1:]], dim=1))


def central_differences(maps: Tensor) -> tuple[Tensor, Tensor]:
    """Across, and down."""
    wider = pad(maps, (1, 1, 1, 1), "replicate")
    return wider[..., 1:-1, 2:] - wider[..., 1:-1, :-2], wider[..., 2:, 1:-1] - wider[..., :-2, 1:-1]


def columns_of(maps: Tensor) -> Tensor:
    """Each pixel's column. Unlike the others, it is called outside fused functions."""
    batch, _, height, width = maps.shape
    return torch.arange(width, device=maps.device, dtype=torch.float32).expand(batch, 1, height, width)


def along_rows(maps: Tensor, columns: Tensor, width: int) -> Tensor:
    """The one channel of `maps`, at each channel's whole `columns`, or at the nearest edge."""
    return maps.expand_as(columns).gather(3, columns.clamp(0, width - 1).to(torch.int64))
