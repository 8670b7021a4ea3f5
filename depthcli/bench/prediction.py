"""The default model beside Depth Anything V2 Small, and whole folders beside the bare network."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch

from depthcli.bench.comparison import Comparison, write_recording
from depthcli.bench.timing import Call, race
from depthcli.errors import require
from depthcli.geometry.camera import USUAL_FOV, Camera
from depthcli.inference.files import predict_files
from depthcli.inference.predictor import load
from depthcli.ops.devices import Compute, has_fast_bfloat16
from depthcli.plugin.network import Views

PICTURES = 48


def _depth_anything_small() -> Any:
    """With random weights, which time the same."""
    transformers = require("transformers", "hub")
    backbone = transformers.Dinov2Config(
        hidden_size=384, num_attention_heads=6, image_size=518, patch_size=14, out_indices=[3, 6, 9, 12],
        reshape_hidden_states=False,
    )  # fmt: skip
    return transformers.DepthAnythingForDepthEstimation(
        transformers.DepthAnythingConfig(backbone_config=backbone)
    ).eval()


@torch.inference_mode()
def one_picture(folder: Path, device: torch.device) -> Iterator[Comparison]:
    picture = write_recording(folder, 1) / "images" / "0.jpg"
    peer, pixels = _depth_anything_small().to(device), torch.randn(1, 3, 518, 686, device=device)
    for precision in ("float32", "bfloat16")[: 1 + has_fast_bfloat16(device)]:
        ours, compute = (load(device=str(device), precision=precision), Compute(device, getattr(torch, precision)))
        peer, pixels = peer.to(compute.dtype), pixels.to(compute.dtype)
        calls: dict[str, Call] = {"ours": partial(ours.predict, picture), "peer": partial(peer, pixels)}
        seconds = race(calls, device, budget=2)
        what = f"{ours.name}, a 640×480 file to a map, input 336×252, {precision}"
        yield Comparison(
            what, seconds["ours"], f"Depth Anything V2 Small's network, 686×518, {precision}", seconds["peer"]
        )


def a_folder(folder: Path, device: torch.device) -> Iterator[Comparison]:
    pictures = write_recording(folder, PICTURES) / "images"
    ours = load(device=str(device))
    intrinsics = torch.from_numpy(Camera.from_long_fov(USUAL_FOV, (336, 252)).matrix)[None].to(device)
    image = torch.rand(1, 3, 252, 336, device=device)

    @torch.inference_mode()
    def bare() -> None:
        with ours.compute.autocast():
            ours.model.network.run(Views(image, intrinsics))

    seconds = race({"ours": lambda: list(predict_files(ours, [pictures], folder / "out")), "bare": bare}, device)
    yield Comparison("a folder, each 640×480 picture", seconds["ours"] / PICTURES, "the bare network", seconds["bare"])
