"""Training as it is usually written: plain layers in float32, the eager loss, default Adam, and nothing cached."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate, relu
from torch.utils.data import DataLoader

from depthcli.data.frames import Frame
from depthcli.geometry.arrays import Array
from depthcli.geometry.normals import estimate_normals
from depthcli.geometry.resize import resize_image, resize_nearest
from depthcli.kernel_bench.baselines import baseline_loss
from depthcli.plugin.network import Network
from depthcli.plugin.recipe import Recipe
from depthcli.plugin.tensors import Views, resize_maps
from depthcli.threads import core_count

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


def _sample(frame: Frame, recipe: Recipe) -> tuple[Array, ...]:
    size, target_size = recipe.size, recipe.target_size or recipe.size
    depth, camera = frame.read_target(), frame.read_camera(size)
    assert camera
    image = resize_image(frame.read_image(), size).transpose(2, 0, 1) / np.float32(255)
    normals = resize_nearest(estimate_normals(depth, camera), target_size).transpose(2, 0, 1)
    return image, camera.matrix, resize_nearest(depth, target_size), normals, camera.resized(target_size).matrix


def _collated(recipe: Recipe, frames: list[Frame]) -> list[Tensor]:
    samples = zip(*(_sample(frame, recipe) for frame in frames), strict=True)
    return [torch.from_numpy(np.stack(part)).contiguous() for part in samples]


def baseline_steps(model: str, network: Network, recipe: Recipe, frames: list[Frame]) -> Iterator[float]:
    """Models without plain layers here run their own. Beside a GPU, every other core loads batches."""
    forward = PLAIN_LAYERS.get(model, lambda network, views: network.run(views).values)
    weights = [weight for weight in network.parameters() if weight.requires_grad]
    optimiser, device = torch.optim.Adam(weights, recipe.lr), weights[0].device
    workers = 0 if device.type == "cpu" else core_count() - 1
    loader: DataLoader[Frame] = DataLoader(
        frames, recipe.batch_size, sampler=cycle(range(len(frames))), num_workers=workers,  # type: ignore[arg-type]
        collate_fn=partial(_collated, recipe), pin_memory=device.type == "cuda",
    )  # fmt: skip
    for batch in loader:
        image, intrinsics, *truth = (part.to(device, non_blocking=True) for part in batch)
        depth = resize_maps(forward(network, Views(image, intrinsics)), recipe.target_size or recipe.size)
        loss = baseline_loss(depth, *truth)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        yield loss.item()
