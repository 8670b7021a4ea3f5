"""A model that knows the rendered rooms, and errs as real ones do: by a scale and a tilt of its own in each frame."""

import zlib
from functools import cache

import numpy as np
import torch

import depthcli
from depthcli.geometry.resize import resize_image

SIZE = (256, 192)


@cache
def walk(length=24, seed=3):
    """Images, depth, poses and the camera."""
    frames = depthcli.open_dataset("synthetic", rooms=1, room_seed=seed, resolution=SIZE, walk=length).split("test")
    images, depths = zip(*((frame.read_image(), frame.read_target()) for frame in frames), strict=True)
    return images, depths, np.array([frame.pose for frame in frames]), frames[0].camera


def thumbnail(image):
    return resize_image(image, (32, 24)).astype(np.float32)


class Fallible(depthcli.Network):
    def __init__(self, images, depths, inverse=False, error=0.08):
        super().__init__()
        self.thumbnails, self.depths = np.array([thumbnail(image) for image in images]), depths
        self.inverse, self.error = inverse, error

    def forward(self, views):
        image = depthcli.to_pixels(views.image)[0].numpy()
        depth = self.depths[np.abs(self.thumbnails - thumbnail(image)).mean((1, 2, 3)).argmin()]
        scale, across, down = np.random.default_rng(zlib.crc32(image.tobytes())).normal(0, self.error, 3)
        y, x = (np.linspace(-0.5, 0.5, side) for side in depth.shape)
        depth = torch.tensor(depth * np.exp(scale + across * x + down * y[:, None]), dtype=torch.float32)[None]
        return 7 / depth + 2 if self.inverse else depth


def install_fallible(install, images, depths, kind="depth", error=0.08):
    network = Fallible(images, depths, kind == "inverse", error)
    install(depthcli.ModelSpec("fallible", "", lambda: network, kind=kind, pretrained=True))
    return depthcli.load("fallible", device="cpu")
