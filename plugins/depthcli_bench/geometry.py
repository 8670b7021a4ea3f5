"""The fused loss and normals beside kornia's normals, or beside eager torch where it is not installed."""

from collections.abc import Iterator
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import torch
from torch import Tensor

from depthcli.kernel_bench.baselines import baseline_loss, baseline_normals, pixel_rays
from depthcli.kernel_bench.contest import fused_loss, rolling_ground, value_and_gradient
from depthcli.ops.functional import normals_from_depth
from depthcli_bench.comparison import Comparison, compare

SHAPES = ((1, 211, 333), (16, 240, 320))


def _kornia_normals(depth: Tensor, intrinsics: Tensor) -> Tensor:
    normals: Tensor = import_module("kornia.geometry.depth").depth_to_normals(depth[:, None], intrinsics)
    return normals


def _kornia_loss(pred: Tensor, target: Tensor, normals: Tensor, intrinsics: Tensor) -> Tensor:
    errors = (pred - target).abs() + 0.1 * (1 - (_kornia_normals(pred, intrinsics) * normals).sum(1))
    return (errors * (target > 0)).sum() / (target > 0).sum()


def _eager_normals(depth: Tensor, intrinsics: Tensor) -> Tensor:
    return baseline_normals(depth, pixel_rays(depth, intrinsics))


def geometry(folder: Path, device: torch.device) -> Iterator[Comparison]:
    peers = {"eager torch": (_eager_normals, baseline_loss)}
    if find_spec("kornia"):
        peers["kornia"] = _kornia_normals, _kornia_loss
    for shape in SHAPES:
        inputs = rolling_ground(shape, device)
        depth, size = (inputs[0].detach(), inputs[3]), "×".join(map(str, shape))
        for peer, (normals, loss) in peers.items():
            yield compare(
                f"normals, {size}", partial(normals_from_depth, *depth), peer, partial(normals, *depth), device
            )
            ours, theirs = (partial(value_and_gradient, form, inputs) for form in (fused_loss, loss))
            yield compare(f"the loss and its gradient, {size}", ours, peer, theirs, device)
