"""Training as it is usually written: plain layers in float32, the eager loss, default Adam, and nothing cached."""

from collections.abc import Callable, Iterator
from itertools import islice

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate, relu

from depthcli.data.frames import Frame
from depthcli.geometry.arrays import Array
from depthcli.geometry.normals import estimate_normals
from depthcli.geometry.resize import resize_image, resize_nearest
from depthcli.kernel_bench.baselines import baseline_loss
from depthcli.plugin.network import Network
from depthcli.plugin.recipe import Recipe
from depthcli.plugin.tensors import Views, resize_maps

Forward = Callable[[Network, Views], Tensor]


def _eigen(network: Network, views: Views) -> Tensor:
    layer, image = network.get_submodule, views.image
    image = (image - image.mean((1, 2, 3), keepdim=True)) / (image.std((1, 2, 3), keepdim=True) + 0.05)
    coarse = layer("coarse_dense")(layer("coarse_convolutions")(image).flatten(1) * 0.05).view(-1, 1, 55, 74)
    log_depth: Tensor = layer("fine4")(layer("fine3")(torch.cat([coarse, layer("fine1")(image)], dim=1)))
    return ((log_depth + 0.8247).exp() * views.zoom)[:, 0]


def _simple(network: Network, views: Views) -> Tensor:
    layer = network.get_submodule
    x = interpolate(relu(layer("decode16")(layer("encoder")(views.image))), (15, 20), mode="bilinear")
    x = interpolate(relu(layer("decode8")(x)), scale_factor=4, mode="bilinear")
    return (relu(layer("depth")(x)) * views.zoom)[:, 0]


PLAIN_LAYERS: dict[str, Forward] = {"eigen": _eigen, "simple": _simple}


def baseline_step(model: str, network: Network, recipe: Recipe, frames: Iterator[Frame]) -> Callable[[], float]:
    """Models without plain layers here run their own."""
    forward = PLAIN_LAYERS.get(model, lambda network, views: network.run(views).values)
    weights = [weight for weight in network.parameters() if weight.requires_grad]
    optimiser, device = torch.optim.Adam(weights, recipe.lr), weights[0].device
    size, target_size = recipe.size, recipe.target_size or recipe.size

    def sample(frame: Frame) -> tuple[Array, ...]:
        depth, camera = frame.read_target(), frame.read_camera(size)
        assert camera
        image = resize_image(frame.read_image(), size).transpose(2, 0, 1) / np.float32(255)
        normals = resize_nearest(estimate_normals(depth, camera), target_size).transpose(2, 0, 1)
        return image, camera.matrix, resize_nearest(depth, target_size), normals, camera.resized(target_size).matrix

    def step() -> float:
        samples = zip(*map(sample, islice(frames, recipe.batch_size)), strict=True)
        image, intrinsics, *truth = (torch.tensor(np.stack(part), device=device).contiguous() for part in samples)
        loss = baseline_loss(resize_maps(forward(network, Views(image, intrinsics)), target_size), *truth)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        return loss.item()

    return step
