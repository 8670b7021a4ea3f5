"""The stereo network beside OpenCV's matcher."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import cv2
import torch

from depthcli.inference.loading import load
from depthcli_bench.comparison import Comparison, compare, precisions
from depthcli_bench.inputs import pair


def pairs(folder: Path, device: torch.device) -> Iterator[Comparison]:
    # OpenCV is told a range that just suffices. For the large pair, eight paths would need 6 GB even so.
    cases = ((740, 500), 64, 8, cv2.STEREO_SGBM_MODE_HH), ((2880, 1988), 256, 5, cv2.STEREO_SGBM_MODE_SGBM)
    for size, reach, paths, mode in cases:
        views, peer = pair(size), cv2.StereoSGBM.create(numDisparities=reach, blockSize=5, P1=600, P2=2400, mode=mode)
        for precision in precisions(device):
            ours = load("stereo", device=str(device), precision=precision)
            yield compare(
                f"stereo, {size[0]}×{size[1]}, {precision}", partial(ours.predict, *views),
                f"bare SGBM, {paths} paths, {reach} disparities", partial(peer.compute, *views), device,
            )  # fmt: skip
