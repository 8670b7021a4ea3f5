"""Augments whole batches on the training device. Every field follows one virtual camera, so all stay consistent."""

import io
from dataclasses import replace

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from depthcli.data.records import RecordLayout, stored_camera
from depthcli.data.virtual_cameras import Random, VirtualCamera, draw_cropped, draw_turned
from depthcli.fields.base import Motion
from depthcli.fields.image import ImageField
from depthcli.fields.keys import key_of, split_key
from depthcli.fields.warp import Warp
from depthcli.geometry.arrays import Array
from depthcli.ops.devices import to_device
from depthcli.plugin.recipe import Recipe

Augmented = tuple[dict[str, Tensor], dict[str, Tensor]]
"""The inputs and the labels, each with its "intrinsics"."""
LONGEST_BLUR, BLUR_REACH = 2.6, 5
"""In pixels of the input: a standard deviation, and the kernel's radius."""
JPEG_QUALITIES = (55, 96)


def _tone(strength: float, random: Random) -> Array:
    gains = (1 + strength * random.uniform(-1, 1)) * (1 + strength / 2 * random.uniform(-1, 1, 3))
    return np.append(gains, strength / 4 * random.uniform(-1, 1))


def _blur(random: Random) -> Array:
    """A Gaussian kernel, from round to streaked. Without blur, a network takes soft images for enlarged crops."""
    length, angle = random.uniform(0.5, LONGEST_BLUR), random.uniform(0, np.pi)
    width = min(length, random.uniform(0.3, LONGEST_BLUR / 2))
    y, x = np.mgrid[-BLUR_REACH : BLUR_REACH + 1, -BLUR_REACH : BLUR_REACH + 1]
    along, across = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
    kernel: Array = np.exp(-((along / length) ** 2 + (across / width) ** 2) / 2)
    return kernel / kernel.sum()


def _compressed(image: Array, quality: int | None) -> Array:
    """JPEG wipes the noise off plain surfaces, and leaves blocks that lie alike in both views of a pair."""
    if quality is None:
        return image
    Image.fromarray(image).save(file := io.BytesIO(), "JPEG", quality=quality)
    return np.asarray(Image.open(file))


def _mirror_partners(layout: RecordLayout) -> dict[str, str] | None:
    """Mirrored, each camera of a row sees what the opposite one would. None unless every field has its opposite."""
    last = max(split_key(key)[1] for key in layout.fields)
    partners = {key: key_of(split_key(key)[0], last - split_key(key)[1]) for key in layout.fields}
    return partners if last and layout.fields.keys() >= set(partners.values()) else None


def augment(
    records: Array, layout: RecordLayout, randoms: list[Random], recipe: Recipe, keep_shape: bool, device: torch.device
) -> Augmented:
    partners = _mirror_partners(layout) if layout.motion == Motion.CROP else None

    def draw(record: Array, random: Random) -> VirtualCamera:
        if layout.motion == Motion.CROP:
            return draw_cropped(stored_camera(record), layout.sizes["image"], recipe, partners is not None, random)
        return draw_turned(stored_camera(record), recipe, keep_shape, layout.motion == Motion.TURN, random)

    drawn = list(map(draw, records, randoms))
    homographies, rotations = np.array([d.homography for d in drawn]), np.array([d.rotation for d in drawn])
    tones = np.array([_tone(recipe.colour, random) for random in randoms])
    greys = np.array([random.random() < recipe.grey for random in randoms])
    blurs = [_blur(random) if random.random() < recipe.blur else None for random in randoms]
    qualities = [
        int(r.integers(*JPEG_QUALITIES)) if recipe.jpeg and r.random() < recipe.jpeg else None for r in randoms
    ]
    to_input = Warp(homographies, rotations, tones, greys, recipe.size, recipe.size[0], device, blurs)

    def cached(key: str) -> Tensor:
        values = records[key]
        if partners:
            values = np.stack(
                [r[partners[key] if d.mirrors_rows else key] for r, d in zip(records, drawn, strict=True)]
            )
        if any(qualities) and isinstance(layout.fields[key], ImageField):
            values = np.stack(list(map(_compressed, values, qualities)))
        return to_device(torch.from_numpy(values), device)

    def warped(keys: list[str], warp: Warp) -> dict[str, Tensor]:
        intrinsics = warp.tensor([d.camera.resized(warp.size).matrix for d in drawn])
        return {key: layout.fields[key].warp(cached(key), warp) for key in keys} | {"intrinsics": intrinsics}

    to_labels = replace(to_input, size=recipe.target_size or recipe.size)
    return warped(list(layout.reads), to_input), warped(layout.labels, to_labels)
