"""The classic experiment: each view is encoded alone, and two linear layers join them into a disparity map."""

from dataclasses import replace
from functools import partial
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, interpolate, layer_norm, pad
from torch.utils.checkpoint import checkpoint

from depthcli import (
    ModelCard,
    Network,
    Output,
    Recipe,
    Terms,
    Truth,
    Views,
    check_encoder,
    imagenet_scaled,
    load_resnet,
    masked_loss,
)

PATCH, STEP = 224, 112
HIDDEN, MAP_SIDE = 512, 56
TILES_AT_ONCE = 2


def cut_tiles(images: Tensor) -> Tensor:
    """From (B, 3, H, W) to (B, rows, columns, 3, PATCH, PATCH). Neighbours overlap by half."""
    height, width = images.shape[2:]
    rows, columns = (torch.sym_max(2, (side + STEP - 1) // STEP) for side in (height, width))
    padded = pad(images, (0, columns * STEP - width, 0, rows * STEP - height), "replicate")
    return padded.unfold(2, PATCH, STEP).unfold(3, PATCH, STEP).permute(0, 2, 3, 1, 4, 5)


def blend_tiles(tiles: Tensor) -> Tensor:
    """From (B, rows, columns, PATCH, PATCH) to one map, in which each tile fades out towards its border."""

    def overlaid(parts: Tensor) -> Tensor:
        for place, side in ((1, 3), (2, 4)):  # each tile's second half lies on the next one's first
            (first, second), later_axes = parts.chunk(2, dim=side), (0, 0) * (4 - place)
            parts = pad(first, (*later_axes, 0, 1)) + pad(second, (*later_axes, 1, 0))
        return parts.transpose(2, 3).flatten(3, 4).flatten(1, 2)

    tent = STEP - (torch.arange(PATCH, device=tiles.device) + 0.5 - STEP).abs()
    weights = (tent * tent[:, None]).expand_as(tiles)
    return overlaid(tiles * weights) / overlaid(weights)


class LateFusion(Network):
    bfloat16_safe = True

    def __init__(self, encoder: str, encoder_checksum: str | None, train_filters: bool) -> None:
        super().__init__()
        self.encoder, self.train_filters = load_resnet(encoder).requires_grad_(train_filters), train_filters
        self.fetched = () if train_filters else ("encoder",)
        self.encoder_checksum = check_encoder(encoder, encoder_checksum)
        features = 2 * 4 * self.encoder.config.hidden_sizes[-1]
        self.head = nn.Sequential(nn.Linear(features, HIDDEN), nn.Linear(HIDDEN, MAP_SIDE**2))

    def amend_card(self, card: ModelCard) -> ModelCard:
        return replace(card, options=card.options | {"encoder_checksum": self.encoder_checksum})

    def train(self, mode: bool = True) -> Self:
        super().train(mode).encoder.eval()  # a few patches are too few for batch statistics
        return self

    def _pool(self, tiles: Tensor) -> Tensor:
        return avg_pool2d(self.encoder(tiles).last_hidden_state, 4, 3).flatten(1)

    def _features(self, views: Views) -> Tensor:
        """(B, rows, columns, features): 2×2 pooled cells of the left tile, then of the right one."""
        assert views.right is not None
        tiles = cut_tiles(imagenet_scaled(torch.cat([views.image, views.right])))
        flat = tiles.flatten(0, 2).contiguous(memory_format=torch.channels_last)
        parts = [flat] if torch.compiler.is_exporting() else flat.split(TILES_AT_ONCE)
        # Keeping every tile's activations for the backward pass would take over 2 GB.
        pool = partial(checkpoint, self._pool, use_reentrant=False) if torch.is_grad_enabled() else self._pool
        pooled = torch.cat([pool(part) for part in parts])
        left, right = layer_norm(pooled.float(), pooled.shape[1:]).unflatten(0, tiles.shape[:3]).chunk(2)
        return torch.cat([left, right], dim=3)

    def encode(self, views: Views) -> Tensor | None:
        return None if self.train_filters else self._features(views)

    def forward(self, views: Views) -> Tensor:
        features = self._features(views) if views.features is None else views.features
        with torch.autocast(features.device.type, enabled=False):
            maps = self.head(features.flatten(0, 2)).view(-1, 1, MAP_SIDE, MAP_SIDE)
        tiles = interpolate(maps, (PATCH, PATCH), mode="bilinear").view(*features.shape[:3], PATCH, PATCH)
        return blend_tiles(tiles)[:, : views.image.shape[2], : views.image.shape[3]]

    def loss(self, output: Output, truth: Truth, recipe: Recipe) -> Terms:
        """The sum of squared differences, over the count of valid pixels so that holes do not change the rate."""
        return {"disparity": masked_loss((output.values - truth.values).square(), truth.values > 0)}
