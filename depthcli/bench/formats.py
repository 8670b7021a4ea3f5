"""Each output format beside the usual library call for it."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from depthcli.bench.comparison import Comparison, compare
from depthcli.bench.inputs import photo
from depthcli.bench.rivals import pixel_rays, textbook_normals
from depthcli.errors import require
from depthcli.inference.prediction import Prediction
from depthcli.inference.predictor import load
from depthcli.inference.writers import write_prediction
from depthcli.io.shapes import triangles

SIZES = ((640, 480), (2048, 1536))
Writer = Callable[[Prediction, Path], object]


def _png16(prediction: Prediction, path: Path) -> None:
    Image.fromarray((1000 * prediction.values).astype(np.uint16)).save(path, "png")


def _preview(prediction: Prediction, path: Path) -> None:
    from matplotlib.image import imsave

    imsave(path, prediction.values, cmap="inferno", format="png")


def _normals(prediction: Prediction, path: Path) -> None:
    depth = torch.from_numpy(prediction.values)[None]
    normals = textbook_normals(depth, pixel_rays(depth, torch.from_numpy(prediction.intrinsics)[None]))
    Image.fromarray((normals[0].permute(1, 2, 0) * 127.5 + 128).byte().numpy()).save(path, "png")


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


PEERS: dict[str, tuple[str, Writer]] = {
    "png16": ("Pillow", _png16),
    "npy": ("the bare bytes", lambda prediction, path: prediction.values.tofile(path)),
    "pfm": ("Pillow", lambda prediction, path: Image.fromarray(prediction.values).save(path, "ppm")),
    "preview": ("matplotlib", _preview),
    "normals": ("torch and Pillow", _normals),
    "ply": ("trimesh", partial(_shape, "ply")),
    "glb": ("trimesh", partial(_shape, "glb")),
    "html": ("its picture and bare depth", _page_parts),
}


def formats(folder: Path, device: torch.device) -> Iterator[Comparison]:
    model = load(device=str(device))
    predictions = [model.predict(photo(size)) for size in SIZES]
    for name, (peer, write) in PEERS.items():
        for size, prediction in zip(SIZES, predictions, strict=True):
            ours = partial(write_prediction, prediction, folder / name, [name], "photo.jpg")
            yield compare(f"{name}, {size[0]}×{size[1]}", ours, peer, partial(write, prediction, folder / "peer"))
