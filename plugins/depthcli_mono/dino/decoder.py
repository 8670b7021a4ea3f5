"""From an encoder's grid of features to log depth at eight times the grid's size."""

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, interpolate, pixel_shuffle

WIDTH = 128
MEAN_LOG_DEPTH = 0.9
DAMPING = 0.25


def _zeroed(layer: nn.Conv2d) -> nn.Conv2d:
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


class Block(nn.Module):
    """Mixes each cell with its neighbours, and with the mean of the picture, which decides the scale."""

    def __init__(self) -> None:
        super().__init__()
        self.norm, self.overall = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WIDTH)
        self.nearby, self.out = nn.Conv2d(WIDTH, WIDTH, 3, padding=1), _zeroed(nn.Conv2d(WIDTH, WIDTH, 1))

    def forward(self, x: Tensor) -> Tensor:
        cells = self.norm(x.permute(0, 2, 3, 1))
        cells = cells + self.overall(cells.mean((1, 2), keepdim=True))
        return x + self.out(gelu(self.nearby(cells.permute(0, 3, 1, 2))))


class Decoder(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.project, self.place = nn.Linear(channels, WIDTH), nn.Linear(2, WIDTH)
        self.blocks = nn.Sequential(Block(), Block(), Block())
        self.coarse = _zeroed(nn.Conv2d(WIDTH, 1, 1))
        # Detail, at twice and four times the grid, from the features and from the picture itself.
        self.split = nn.Conv2d(WIDTH, 4 * 48, 1)
        self.picture = nn.Conv2d(3, 24, 4, stride=2, padding=1, padding_mode="replicate")
        self.middle = nn.Conv2d(48, 32, 3, padding=1)
        self.edges = nn.Conv2d(24, 32, 3, padding=1)
        self.fine = nn.Conv2d(32, 32, 3, padding=1)
        self.detail = _zeroed(nn.Conv2d(32, 4, 3, padding=1))

    def forward(self, tokens: Tensor, image: Tensor, grid: tuple[int, int]) -> Tensor:
        rows, columns = grid
        v, u = ((2 * torch.arange(side, device=image.device) + 1) / side - 1 for side in grid)
        places = torch.stack(torch.meshgrid(v, u, indexing="ij"), dim=-1)
        x = self.blocks((self.project(tokens).unflatten(1, grid) + self.place(places)).permute(0, 3, 1, 2))

        size = 8 * rows, 8 * columns
        picture = self.edges(gelu(self.picture(interpolate(image, size, mode="bilinear"))))
        middle = self.middle(gelu(pixel_shuffle(self.split(x), 2)))
        fine = interpolate(middle, (4 * rows, 4 * columns), mode="bilinear") + picture
        fine = gelu(fine + self.fine(gelu(fine)))
        with torch.autocast(image.device.type, enabled=False):
            coarse = interpolate(self.coarse(x.float()), size, mode="bilinear")
            return DAMPING * (coarse + DAMPING * pixel_shuffle(self.detail(fine.float()), 2)) + MEAN_LOG_DEPTH
