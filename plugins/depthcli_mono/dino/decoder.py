"""From an encoder's grid of features to log depth at eight times the grid's size.

The decoder predicts a small tilted patch for each cell, and for each pixel which of the nine
nearest patches it belongs to. Patches that agree give a flat wall whatever the image's texture,
and a change of patch gives a sharp edge.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, interpolate, pad, pixel_shuffle, pixel_unshuffle

from depthcli import convolve

WIDTH = 128
CELL = 4
"""Output pixels along a patch's side. There are 2×2 patches to a token."""
MEAN_LOG_DEPTH = 0.9
LEVEL_GAIN, DETAIL_GAIN, TILT_GAIN = 0.25, 0.05, 0.02
NO_SKY = -4.0
"""The logit that an untrained head starts from."""
LARGEST_SEAM = 0.005
NEIGHBOURS = [(row, column) for row in (-1, 0, 1) for column in (-1, 0, 1)]


def _zeroed(layer: nn.Conv2d) -> nn.Conv2d:
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


def _centres(count: int, device: torch.device) -> Tensor:
    """Of `count` cells that span -1 to 1."""
    return (2 * torch.arange(count, device=device) + 1) / count - 1


def _around(maps: Tensor, outside: float = 0) -> Tensor:
    """From (B, 1, h, w) to each cell's nine neighbours, (B, 9, 1, h, w)."""
    height, width = maps.shape[-2:]
    padded = pad(maps.contiguous(), (1, 1, 1, 1), value=outside)
    return torch.stack(
        [padded.narrow(2, 1 + row, height).narrow(3, 1 + column, width) for row, column in NEIGHBOURS], 1
    )


def blend_patches(level: Tensor, tilt_x: Tensor, tilt_y: Tensor, votes: Tensor, *flat: Tensor) -> list[Tensor]:
    """Convex upsampling (Teed and Deng, 2020) of tilted patches, and with the same weights of any flat maps.

    Patches and maps are (B, 1, h, w); votes are (B, 9, CELL·h, CELL·w) logits.
    """
    within = _centres(CELL, level.device) / 2
    along = within - torch.arange(-1, 2, device=level.device)[:, None]  # (3, CELL): from each neighbour's centre
    down, across = (
        offsets.expand(3, 3, CELL, CELL).reshape(9, CELL * CELL, 1, 1)
        for offsets in (along[:, None, :, None], along[None, :, None, :])
    )
    candidates = torch.addcmul(torch.addcmul(_around(level), _around(tilt_x), across), _around(tilt_y), down)
    prior = _around(torch.zeros_like(level[:1]), outside=-1e4) - (across.square() + down.square())
    weights = (pixel_unshuffle(votes, CELL).unflatten(1, (9, CELL * CELL)) + prior).softmax(1)
    return [pixel_shuffle((weights * values).sum(1), CELL) for values in (candidates, *map(_around, flat))]


def without_seams(log_depth: Tensor) -> Tensor:
    """Averages away the faint grid where patches meet, which shows in normals. Edges barely move."""
    smooth = pad(log_depth, (2, 2, 2, 2), mode="replicate")
    for dim in (2, 3):
        a, b, c, d, e = (smooth.narrow(dim, start, log_depth.shape[dim]) for start in range(CELL + 1))
        smooth = ((a + e) / 2 + b + c + d) / CELL
    return log_depth + (smooth - log_depth).clamp(-LARGEST_SEAM, LARGEST_SEAM)


class Block(nn.Module):
    """Mixes each token with its neighbours, and with the mean of the image, which decides the scale."""

    def __init__(self) -> None:
        super().__init__()
        self.norm, self.overall = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WIDTH)
        self.nearby, self.out = nn.Conv2d(WIDTH, WIDTH, 3, padding=1), _zeroed(nn.Conv2d(WIDTH, WIDTH, 1))

    def forward(self, x: Tensor) -> Tensor:
        tokens = self.norm(x.permute(0, 2, 3, 1))
        tokens = tokens + self.overall(tokens.mean((1, 2), keepdim=True))
        return x + self.out(gelu(convolve(self.nearby, tokens.permute(0, 3, 1, 2))))


class SkyHead(nn.Module):
    """Logits at each of the decoder's three sizes, to be added up."""

    def __init__(self) -> None:
        super().__init__()
        self.tokens, self.cells, self.pixels = (_zeroed(nn.Conv2d(width, 1, 1)) for width in (WIDTH, 64, 32))


class Decoder(nn.Module):
    def __init__(self, channels: int, sky: bool) -> None:
        super().__init__()
        self.project, self.place = nn.Linear(channels, WIDTH), nn.Linear(2, WIDTH)
        self.blocks = nn.Sequential(Block(), Block(), Block())
        self.level = _zeroed(nn.Conv2d(WIDTH, 1, 1))
        self.picture = nn.Sequential(
            nn.Conv2d(3, 16, 4, stride=2, padding=1), nn.GELU(), nn.Conv2d(16, 32, 3, padding=1), nn.GELU()
        )
        self.split, self.shrink = nn.Conv2d(WIDTH, 4 * 64, 1), nn.Conv2d(32, 64, 2, stride=2)
        self.cells = nn.Conv2d(64, 64, 3, padding=1)
        self.patches = _zeroed(nn.Conv2d(64, 3, 1))
        self.context, self.pixels = nn.Conv2d(64, 32, 1), nn.Conv2d(32, 32, 3, padding=1)
        self.votes = _zeroed(nn.Conv2d(32, 9, 1))
        self.sky = SkyHead() if sky else None

    def forward(self, tokens: Tensor, image: Tensor, grid: tuple[int, int]) -> list[Tensor]:
        """From (B, rows·columns, channels) to log depth and any sky logits, each (B, 1, 8·rows, 8·columns)."""

        def times(factor: int, maps: Tensor) -> Tensor:
            return interpolate(maps, (factor * grid[0], factor * grid[1]), mode="bilinear")

        places = torch.stack(torch.meshgrid(*(_centres(side, image.device) for side in grid), indexing="ij"), dim=-1)
        x = self.blocks((self.project(tokens).unflatten(1, grid) + self.place(places)).permute(0, 3, 1, 2))
        photo = gelu(convolve(self.picture[2], gelu(convolve(self.picture[0], times(8, image)))))
        cells = pixel_shuffle(self.split(x), 2) + self.shrink(photo)
        cells = cells + convolve(self.cells, gelu(cells))
        pixels = gelu(convolve(self.pixels, gelu(times(4, self.context(cells)) + photo)))
        votes = self.votes(pixels)
        with torch.autocast(image.device.type, enabled=False):
            detail, tilt_x, tilt_y = self.patches(cells.float()).split(1, dim=1)
            level = MEAN_LOG_DEPTH + LEVEL_GAIN * times(2, self.level(x.float())) + DETAIL_GAIN * detail
            patches = level, TILT_GAIN * tilt_x, TILT_GAIN * tilt_y, times(8, votes.float().contiguous())
            if self.sky is None:
                return blend_patches(*patches)
            coarse = NO_SKY + times(2, self.sky.tokens(x.float())) + self.sky.cells(cells.float())
            log_depth, sky = blend_patches(*patches, coarse)
            return [log_depth, sky + times(8, self.sky.pixels(pixels.float()))]
