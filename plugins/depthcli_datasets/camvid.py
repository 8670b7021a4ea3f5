"""CamVid (Brostow, Fauqueur and Cipolla, 2009), in the 11 classes of SegNet's copy.

It has no depth. Its classes give pseudo-labels, as stixels (Badino et al., 2009): on a flat road, inverse depth is
linear in the row, and whatever stands on the road is as far as its foot.
"""

from functools import partial
from pathlib import Path

import numpy as np
from scipy.ndimage import maximum_filter1d

from depthcli import Array, Dataset, Frame, Protocol, read_pixels, walk
from depthcli_datasets.pairing import keyed, name_below, paired

SKY, BUILDING, POLE, ROAD, PAVEMENT, TREE, SIGN, FENCE, CAR, PEDESTRIAN, CYCLIST, UNLABELLED = range(12)
TALLEST = {BUILDING: 6, POLE: 6, TREE: 2, FENCE: 2, CAR: 1.4, PEDESTRIAN: 1.7, CYCLIST: 1.7}
"""In heights of the camera. More of the class above that is probably something behind."""
HORIZON = 0.47
"""As a share of the height. It needs to be only roughly right, since the labels' shift is free."""
LARGEST_GAP, WHEEL_REACH = 3, 25
"""Pixels: unlabelled between a thing and the road, and from a car's body to its nearest wheel."""


def open_camvid(root: Path) -> Dataset:
    frames: list[Frame] = []
    problems: list[str] = []
    for folder, _, names in walk(root):
        if (labels := folder.with_name(f"{folder.name}annot")).is_dir():
            images, maps = keyed(folder, r"(.+)\.png", names), keyed(labels, r"(.+)\.png")
            frames += [
                Frame(
                    name_below(root, image), image.stem.partition("_")[0], image, partial(_read_stixels, classes),
                    kind="inverse", fields={"sky": partial(_read_sky, classes)}, files=(classes,),
                )
                for image, classes in paired(problems, image=images, classes=maps)
            ]  # fmt: skip
    return Dataset(frames, Protocol("pseudo-labels from its classes"), problems)


def _read_sky(path: Path) -> Array:
    classes = read_pixels(path)
    return np.where(classes == UNLABELLED, -1, classes == SKY)


def _read_stixels(path: Path) -> Array:
    return stixels(read_pixels(path))


def stixels(classes: Array) -> Array:
    """Inverse depth up to scale and shift; NaN for what is not seen to stand on the road."""
    height, width = classes.shape
    tallest = np.array([TALLEST.get(number, 0) for number in range(256)])
    feet = np.full(classes.shape, np.nan, np.float32)
    foot, standing = np.full(width, np.nan), np.full(width, UNLABELLED)
    for row in reversed(range(height)):
        here = classes[row]
        is_ground = (here == ROAD) | (here == PAVEMENT)
        begins = (standing == UNLABELLED) & (foot - row <= LARGEST_GAP + 1)
        continues = (begins | (here == standing)) & (foot - row <= tallest[here] * (foot - HORIZON * height))
        in_gap = begins & (here == UNLABELLED)
        foot = np.where(is_ground, row, np.where(continues | in_gap, foot, np.nan))
        standing = np.where(continues & ~is_ground, here, UNLABELLED)
        feet[row] = np.where(is_ground | continues, foot, np.nan)
    on_cars = (classes == CAR) & np.isfinite(feet)
    return np.where(on_cars, maximum_filter1d(np.where(on_cars, feet, 0), WHEEL_REACH), feet) - HORIZON * height
