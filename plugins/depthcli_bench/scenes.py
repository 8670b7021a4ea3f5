"""Guiding beside predicting, and reconstructing beside COLMAP."""

import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch

from depthcli.data.opening import open_dataset
from depthcli.evaluation.guided import Sampling
from depthcli.geometry.arrays import Array, Size
from depthcli.geometry.resize import resize_image, resize_nearest
from depthcli.inference.guiding import guided
from depthcli.inference.loading import load
from depthcli.inference.stabilising import Stabiliser
from depthcli.io.images import encode_image
from depthcli.reconstruction.pipeline import reconstruct
from depthcli_bench.comparison import Comparison, compare
from depthcli_bench.inputs import SEED

USUAL, LARGE = (640, 480), (4000, 3000)
WALK = 150


def guiding(folder: Path, device: torch.device) -> Iterator[Comparison]:
    model, frame = load(device=str(device)), open_dataset("synthetic", room_seed=SEED, resolution=USUAL).frames[0]
    for size in (USUAL, LARGE):
        predict = partial(model.predict, resize_image(frame.read_image(), size))
        for pattern in ("points=2", "points=500", "holes=0.25", "low-res=8"):
            guide = Sampling.parse(pattern)(frame)
            ours = partial(guided, predict(), resize_nearest(guide, size) if "holes" in pattern else guide, 1, ())
            yield compare(f"guiding {size[0]}×{size[1]} by {pattern}", ours, "predicting it", predict, device)


def _walk(length: int, size: Size) -> Iterator[Array]:
    frames = open_dataset("synthetic", rooms=1, room_seed=SEED, resolution=size, walk=length).split("test")
    return (frame.read_image() for frame in frames)


def stabilising(folder: Path, device: torch.device) -> Iterator[Comparison]:
    model, images = load(device=str(device)), list(_walk(8, USUAL))
    raw = model.predict_many(images)
    yield compare(
        "stabilising a 640×480 frame", lambda: list(map(Stabiliser(model.kind), raw)), "predicting it",
        lambda: list(map(model.predict, images)), device, per=len(images),
    )  # fmt: skip


def reconstructing(folder: Path, device: torch.device, walk: Path | None) -> Iterator[Comparison]:
    """Neither is told the focal length."""
    import pycolmap

    images, model = walk or folder / "images", load(device=str(device))
    if not walk:
        images.mkdir()
        for number, image in enumerate(_walk(WALK, USUAL)):
            (images / f"{number:04d}.jpg").write_bytes(encode_image(image, "jpeg", quality=92))
    placed = {}

    def ours() -> None:
        shutil.rmtree(folder / "scene", ignore_errors=True)
        placed["ours"] = reconstruct(images, folder / "scene", model=model).record["placed"]

    def colmap() -> None:
        pycolmap.logging.minloglevel = 3
        pycolmap.extract_features(folder / "colmap.db", images, camera_mode=pycolmap.CameraMode.SINGLE)
        pycolmap.match_sequential(folder / "colmap.db")
        models = pycolmap.incremental_mapping(folder / "colmap.db", images, folder)
        placed["colmap"] = max((one.num_reg_images() for one in models.values()), default=0)

    found = compare("", ours, "", colmap, device, once=True)
    what, peer = (
        f"reconstruct, to a mesh: {placed['ours']} frames placed",
        f"COLMAP's sparse model: {placed['colmap']} placed",
    )
    yield Comparison(what, found.seconds, peer, found.peer_seconds)
