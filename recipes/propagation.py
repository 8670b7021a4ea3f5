"""Trains the affinities that guiding uses: python recipes/propagation.py data/nyu"""

import sys
from collections.abc import Iterator

import cv2
import numpy as np
import torch
from safetensors.torch import save_file

import depthcli
from depthcli import Array
from depthcli.geometry.arrays import size_of
from depthcli.geometry.morphology import morphological_gradient
from depthcli.geometry.resize import resize_image, resize_nearest
from depthcli.guiding.preparing import prepare
from depthcli.guiding.propagation import WEIGHTS, Affinities, Neighbourhood, Propagation
from depthcli.guiding.readings import Readings, centres

EVERY, GUIDES_OF_A_FRAME, PIXELS_OF_A_GUIDE = 2, 5, 600
STEPS, BATCH = 12_000, 1024
HALVED = (304, 228)
random = np.random.default_rng(0)


def frames(root: str, every: int) -> Iterator[tuple[Array, Array, Array]]:
    """Images, their predicted nearness, and their depth."""
    model = depthcli.load("dino-indoor", edges="sharp")
    for frame in depthcli.open_dataset("nyu", root).split("train")[::every]:
        inside = slice(12, -12), slice(16, -16) if random.random() < 0.5 else slice(-17, 15, -1)
        image, depth = frame.read_image()[inside].copy(), frame.read_target()[inside].copy()
        depth += (cv2.blur(depth, (5, 5)) - depth).clip(-0.02, 0.02)  # the 8-bit copy is terraced
        yield image, 1 / model.predict(image).values, depth


def displaced(nearness: Array) -> Array:
    """The model was trained on these frames, so its edges are better here than they will be on others."""
    height, width = nearness.shape
    flow = cv2.resize(random.normal(0, random.uniform(0, 0.003) * width, (6, 8, 2)), (width, height))
    x, y = (np.dstack(np.meshgrid(np.arange(width), np.arange(height))) + flow).astype(np.float32).transpose(2, 0, 1)
    return cv2.remap(nearness, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def made_up_guide(depth: Array) -> Array:
    kind, (height, width) = random.random(), depth.shape
    if kind < 0.65:
        count = np.exp(random.normal(np.log(500), 0.4 if kind < 0.45 else 2.2)).clip(3, 20_000)
        guide = depth * (random.random(depth.shape) < count / depth.size)
        guide[height // 2, width // 2] = depth[height // 2, width // 2]
        return guide
    if kind < 0.87:
        size = (width // (step := int(random.integers(3, 11))), height // step)
        return (
            resize_nearest(depth, size)
            if random.random() < 0.6
            else cv2.resize(depth, size, None, 0, 0, cv2.INTER_AREA)
        )
    blocks = int(random.integers(8, 40))
    return depth * resize_nearest(random.random((blocks * 3 // 4, blocks)) > 0.25, (width, height))


def examples(image: Array, nearness: Array, depth: Array) -> list[torch.Tensor]:
    if random.random() < 0.7:
        image, nearness, depth = (
            resize_image(image, HALVED),
            resize_image(nearness, HALVED),
            resize_nearest(depth, HALVED),
        )
    size, guide = size_of(depth), made_up_guide(depth)
    found = prepare(displaced(nearness), guide, Readings.from_map(0 * guide, size), True)
    readings = Readings.from_map(found.guide, size)
    # Most of the error lies along edges, so they are drawn more often and weighed less.
    edges = morphological_gradient(np.log(depth + 0.1), 7)
    wanted = (depth > 0) & (guide == 0) if guide.shape == depth.shape else depth > 0
    odds = (wanted * (0.05 + edges.clip(max=0.5))).ravel().astype(np.float64)
    picked = random.choice(depth.size, PIXELS_OF_A_GUIDE, p=odds / odds.sum())
    propagation = Propagation(image, found.log_depth, found.bend, readings, readings.spacing)
    bent, near = propagation.neighbourhood(centres(picked, size, size))
    truth = torch.from_numpy(depth.ravel()[picked])
    error = (bent.exp() - truth).square().mean().sqrt()  # or the sparsest guides would count for everything
    return [*near, bent, truth, torch.from_numpy(0.1 / odds[picked]).float() / (error + 0.2)]


def main(root: str) -> None:
    torch.manual_seed(0)
    drawn = [examples(*frame) for frame in frames(root, EVERY) for _ in range(GUIDES_OF_A_FRAME)]
    data = [torch.cat([part.movedim(-1, 0) for part in parts]) for parts in zip(*drawn, strict=True)]
    network = Affinities()
    optimiser = torch.optim.AdamW(network.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1.5e-2, STEPS, pct_start=0.05)
    for _ in range(STEPS):
        picked = torch.randint(len(data[0]), (BATCH,))
        *near, bent, truth, weights = (values[picked].movedim(0, -1).contiguous() for values in data)
        errors = ((bent + network(Neighbourhood(*near))).exp() - truth).abs()
        (weights * (errors.square() + 0.1 * errors)).mean().backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 0.02)
        optimiser.step()
        optimiser.zero_grad()
        schedule.step()
    save_file(network.state_dict(), WEIGHTS)


if __name__ == "__main__":
    main(sys.argv[1])
