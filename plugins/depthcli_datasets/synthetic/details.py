"""What real things have and flat cut-outs lack: rounded rims, shading that follows the shape, and small parts."""

from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image
from scipy.ndimage import distance_transform_edt, gaussian_filter

from depthcli_datasets.synthetic.outlines import outline
from depthcli_datasets.synthetic.rooms import Random
from depthcli_datasets.synthetic.sheets import Sheet
from depthcli_datasets.synthetic.textures import log_uniform, texture, waves

AREA_OF_A_PART, MOST_PARTS = 1500, 14
SMALLEST_PART = 5


def moulded(random: Random, sheet: Sheet, steepness: float) -> Sheet:
    """Its rim curves away, it may be crumpled, and one lamp lights it. `steepness` is the disparity of a 45° slope."""
    size, radius = sheet.opacity.shape[::-1], log_uniform(random, 2, 30)
    inset = gaussian_filter(distance_transform_edt(sheet.opacity > 0.5).astype(np.float32), 0.8)
    heights = np.sqrt(radius**2 - (radius - inset.clip(max=radius)) ** 2 + 1e-3)
    if random.random() < 0.35:
        length = log_uniform(random, 4, 25)
        heights += length * random.uniform(0.2, 0.8) * (1 - np.abs(waves(random, size, length)))
    down, across = np.gradient(heights)
    lamp = random.normal(0, 0.6, 2).tolist()
    lit = (1 + lamp[0] * across + lamp[1] * down).clip(min=0) / np.sqrt(1 + across**2 + down**2)
    shading = 1 + random.uniform(0.1, 0.8) * (lit - 1)
    return sheet._replace(colours=sheet.colours * shading[..., None], disparity=sheet.disparity + steepness * heights)


def parts(random: Random, sheet: Sheet, steepness: float, photos: Sequence[Image.Image]) -> Iterator[Sheet]:
    """Small things that stand just off the sheet, and often share its colours. They cast shadows on it, in place."""
    solid = np.argwhere(sheet.opacity > 0.5)
    count = min(MOST_PARTS, random.poisson(len(solid) / AREA_OF_A_PART))
    for y, x in solid[random.integers(len(solid), size=count)].tolist() if count else ():
        tall, wide = (round(log_uniform(random, 10, 80)) for _ in range(2))
        top, left = max(0, y - tall // 2), max(0, x - wide // 2)
        window = slice(top, top + tall), slice(left, left + wide)
        under = sheet.disparity[window]
        if min(size := (under.shape[1], under.shape[0])) < SMALLEST_PART:
            continue
        colours, opacity = texture(random, size, photos), outline(random, size)
        if random.random() < 0.5:
            colours *= log_uniform(random, 0.6, 1.6) * (sheet.colours[y, x] + 0.02) / (colours.mean((0, 1)) + 0.02)
        shadow = gaussian_filter(opacity, log_uniform(random, 1, 5), mode="constant")
        sheet.colours[window] *= 1 - random.uniform(0, 0.9) * shadow[..., None]
        disparity = gaussian_filter(under, 2) + log_uniform(random, 0.4, 5)
        part = Sheet(sheet.left + left, sheet.top + top, colours, opacity, disparity)
        yield moulded(random, part, steepness) if random.random() < 0.5 else part
