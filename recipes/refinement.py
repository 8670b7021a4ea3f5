"""Trains the U-Net that guiding ends with, after propagation.py: python recipes/refinement.py data/nyu"""

import sys
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import NamedTuple, TypeVar

import cv2
import numpy as np
import torch
from propagation import displaced, frames, random
from safetensors.torch import save_file
from torch.utils.data import DataLoader

from depthcli import Array
from depthcli.cli.tuning import keep_freed_memory
from depthcli.geometry.morphology import morphological_gradient
from depthcli.geometry.resize import resize_image, resize_nearest
from depthcli.guiding.completion import fill
from depthcli.guiding.preparing import prepare
from depthcli.guiding.readings import Readings
from depthcli.guiding.refinement import WEIGHTS, Refinement, describe, on_grid
from depthcli.ops.devices import pick_device
from depthcli.threads import core_count
from depthcli.training.optimisers import Muon

VIEW, VIEWS_OF_A_FRAME, CROP = (304, 228), 4, 112
STEPS, BATCH, RATE, SAVE_EVERY = 10_000, 8, 3e-3, 500
WORKERS = max(1, core_count() // 2)
T = TypeVar("T")
LOGIT_DECAY = 3e-5
"""Without it the softmax can saturate, and never recovers."""
MISREGISTERED, SHADOWED = 0.25, 0.25


class Example(NamedTuple):
    image: Array
    maps: Array
    """Filled, predicted, measured and true depth."""
    odds: Array
    """Cumulative, for every fourth pixel. Most of the error lies along edges."""
    weight: float


def made_up_guide(depth: Array) -> Array:
    kind, (height, width) = random.random(), depth.shape
    if kind < 0.7:
        count = np.exp(random.normal(np.log(500), 0.25 if kind < 0.55 else 1.5)).clip(30, 20_000)
        return depth * (random.random(depth.shape) < count / depth.size)
    if kind < 0.82:
        size = (round(width / (step := random.uniform(1.3, 6))), round(height / step))
        return resize_nearest(depth, size) if random.random() < 0.6 else resize_image(depth, size)
    blocks = int(random.integers(8, 32))
    return depth * resize_nearest(random.random((blocks * 3 // 4, blocks)) > 0.25, (width, height))


def with_shadows(depth: Array) -> Array:
    """NYU's depth is filled in, but a sensor has no readings beside its edges."""
    behind = np.log(depth / cv2.erode(depth, np.ones((2, int(random.integers(2, 7))), np.uint8))) > 0.08
    return depth * ~behind


def examples(image: Array, nearness: Array, depth: Array) -> Iterator[Example]:
    for view in range(VIEWS_OF_A_FRAME):
        width, height = (round(side * zoom) for zoom in [random.uniform(1, 2) ** (view % 2)] for side in VIEW)
        left, top = random.integers(width - VIEW[0] + 1), random.integers(height - VIEW[1] + 1)
        resizes = resize_image, resize_image, resize_nearest if random.random() < 0.7 else cv2.resize
        seen, near, truth = (
            resize(values, (width, height))[top : top + VIEW[1], left : left + VIEW[0]].copy()
            for resize, values in zip(resizes, (image, nearness, depth), strict=True)
        )
        truth = with_shadows(truth) if random.random() < SHADOWED else truth
        guide = made_up_guide(truth)
        found = prepare(displaced(near), guide, Readings.from_map(0 * guide, VIEW), True)
        filled = fill(seen, found)
        seen, *maps = on_grid(seen, filled, found)
        edges = morphological_gradient(np.exp(filled), 5)[::4, ::4]
        odds = np.cumsum(edges.clip(max=1.5) + 0.03)
        error = np.sqrt(np.square(np.exp(filled) - truth)[truth > 0].mean())
        yield Example(seen, np.stack([*maps, truth]).astype(np.float16), odds / odds[-1], 1 / (float(error) + 0.1))


def draw(data: list[Example]) -> tuple[torch.Tensor, ...]:
    example = data[random.integers(len(data))]
    middle = 4 * np.array(np.divmod(np.searchsorted(example.odds, random.random()), VIEW[0] // 4))
    room = np.subtract(VIEW[::-1], CROP)
    corner = (middle - random.integers(16, CROP - 16, 2)).clip(0, room)
    # Many sensors' depth lies a few pixels off the image.
    (y, x), (top, left) = corner, (corner + random.normal(0, 2.5 * (random.random() < MISREGISTERED), 2)).clip(0, room)
    image = example.image[round(top) : round(top) + CROP, round(left) : round(left) + CROP]
    maps = example.maps[:, y : y + CROP, x : x + CROP]
    if random.random() < 0.5:
        image, maps = image[:, ::-1], maps[..., ::-1]
    if random.random() < 0.15:
        image, maps = image.swapaxes(0, 1), maps.swapaxes(1, 2)
    filled, predicted, measured, truth = torch.from_numpy(maps.copy()).float().numpy()
    if np.isnan(measured).all():
        return draw(data)
    tones = 255 * random.uniform(0.7, 1) * np.linspace(0, 1, 256) ** np.exp(random.normal(0, 0.25))
    image = cv2.LUT(image[..., random.permutation(3) if random.random() < 0.5 else slice(3)], tones.astype(np.uint8))
    weights = ((truth > 0) & np.isnan(measured)) * np.float32(example.weight)
    return *describe(image, filled, predicted, measured), *map(torch.from_numpy, (filled, truth, weights))


def reseed(*seed: int) -> None:
    """Workers would otherwise all draw the same numbers."""
    random.bit_generator.state = np.random.default_rng(seed).bit_generator.state


def in_workers(job: Callable[[int], T], count: int, pinned: bool = False) -> Iterable[T]:
    def seeded(number: int) -> T:
        reseed(count, number)
        return job(number)

    return DataLoader(range(count), None, num_workers=WORKERS, collate_fn=seeded, pin_memory=pinned)


def rate(step: int) -> float:
    return RATE * min((step + 1) / 30, 1, (STEPS - step) / (0.7 * STEPS))


def main(root: str) -> None:
    keep_freed_memory()
    cv2.setNumThreads(0)
    torch.manual_seed(0)
    device, seen = pick_device(), list(frames(root, 1))
    data = list(chain.from_iterable(in_workers(lambda number: list(examples(*seen[number])), len(seen))))

    def batch(_: int) -> list[torch.Tensor]:
        steps, cues, *others = map(torch.stack, zip(*(draw(data) for _ in range(BATCH)), strict=True))
        return [steps.half(), cues.half(), *others]

    network = Refinement().to(device, memory_format=torch.channels_last)
    with torch.no_grad():  # it starts by leaving the map as it is
        network.last.weight *= 0.1
        network.last.bias.zero_()[:4] = 4
    matrices, biases = ([w for w in network.parameters() if (w.ndim > 1) == wanted] for wanted in (True, False))
    optimisers = [Muon([{"params": matrices}], 0.1, torch.float32), torch.optim.Adam(biases, fused=True)]
    losses = []
    for step, parts in enumerate(in_workers(batch, STEPS, pinned=device.type == "cuda")):
        steps, cues, filled, truth, weights = (part.to(device, non_blocking=True).float() for part in parts)
        logits = network(cues.contiguous(memory_format=torch.channels_last))
        errors = ((filled + (logits.softmax(1)[:, 1:] * steps).sum(1)).exp().clamp(max=12) - truth).abs()
        loss = (weights * (errors.square() + 0.1 * errors)).mean()
        (loss + LOGIT_DECAY * logits.square().mean()).backward()
        losses.append(loss.detach())
        torch.nn.utils.clip_grad_norm_(network.parameters(), 0.05)
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = rate(step)
            optimiser.step()
            optimiser.zero_grad()
        if (step + 1) % SAVE_EVERY == 0:
            print(f"Step {step + 1}: loss {torch.stack(losses[-SAVE_EVERY:]).mean():.4f}", flush=True)
            save_file({name: values.cpu().contiguous() for name, values in network.state_dict().items()}, WEIGHTS)


if __name__ == "__main__":
    main(sys.argv[1])
