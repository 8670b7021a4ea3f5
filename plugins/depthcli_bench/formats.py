"""Each output format beside the usual library call for it."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from depthcli.errors import require
from depthcli.inference.files import write_prediction
from depthcli.inference.formats import Style
from depthcli.inference.inputs import Job
from depthcli.inference.loading import load
from depthcli.inference.prediction import Prediction
from depthcli.io.maps import write_exr
from depthcli.io.shapes import triangles
from depthcli.kernel_bench.baselines import baseline_normals, pixel_rays
from depthcli_bench.comparison import Comparison, compare
from depthcli_bench.inputs import photo

SIZES = ((640, 480), (2048, 1536))
FAST: dict[str, Any] = {"compress_level": 1}
"""Their fastest level that compresses. depthcli's files are no larger."""
Writer = Callable[[Prediction, Path], object]


def _png16(prediction: Prediction, path: Path) -> None:
    Image.fromarray((1000 * prediction.values).astype(np.uint16)).save(path, "png", **FAST)


def _preview(prediction: Prediction, path: Path) -> None:
    from matplotlib.image import imsave

    imsave(path, prediction.values, cmap="inferno", format="png", pil_kwargs=dict(FAST))


def _normals(prediction: Prediction, path: Path) -> None:
    depth = torch.from_numpy(prediction.values)[None]
    normals = baseline_normals(depth, pixel_rays(depth, torch.from_numpy(prediction.intrinsics)[None]))
    Image.fromarray((normals[0].permute(1, 2, 0) * 127.5 + 128).byte().numpy()).save(path, "png", **FAST)


def _shape(format: str, prediction: Prediction, path: Path) -> None:
    trimesh = require("trimesh", "bench")
    depth, camera = prediction.values, prediction.camera
    points, colours = camera.back_project(depth).reshape(-1, 3), prediction.image.reshape(-1, 3)
    if format == "ply":
        trimesh.PointCloud(points, colours).export(path, format)
    else:
        trimesh.Trimesh(points, triangles(depth, camera), vertex_colors=colours, process=False).export(path, format)


def _page_parts(prediction: Prediction, path: Path) -> None:
    Image.fromarray(prediction.image).save(path, "jpeg", quality=90)
    prediction.values.tofile(path)


def _gray(prediction: Prediction, path: Path) -> None:
    inverse = 1 / prediction.values
    Image.fromarray(((inverse - inverse.min()) * (65535 / np.ptp(inverse))).astype(np.uint16)).save(path, "png", **FAST)


PEERS: dict[str, tuple[str, Writer]] = {
    "png16": ("Pillow", _png16),
    "npy": ("the bare bytes", lambda prediction, path: prediction.values.tofile(path)),
    "pfm": ("Pillow", lambda prediction, path: Image.fromarray(prediction.values).save(path, "ppm")),
    "exr": ("OpenEXR", lambda prediction, path: write_exr(path, prediction.values)),
    "gray": ("Pillow", _gray),
    "preview": ("matplotlib", _preview),
    "normals": ("torch and Pillow", _normals),
    "ply": ("trimesh", partial(_shape, "ply")),
    "glb": ("trimesh", partial(_shape, "glb")),
    "html": ("its image and bare depth", _page_parts),
}


def formats(folder: Path, device: torch.device) -> Iterator[Comparison]:
    model = load(device=str(device))
    predictions = [model.predict(photo(size)) for size in SIZES]
    for name, (peer, write) in PEERS.items():
        for size, prediction in zip(SIZES, predictions, strict=True):
            ours = partial(write_prediction, prediction, Job(folder / "photo.jpg", folder / name), [name], Style())
            yield compare(f"{name}, {size[0]}×{size[1]}", ours, peer, partial(write, prediction, folder / "peer"))
