"""The default model on a picture, a large photo, folders and videos, and once exported."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from depthcli.bench.comparison import Comparison, compare
from depthcli.bench.inputs import write_clip, write_photo, write_recording
from depthcli.bench.timing import Call
from depthcli.errors import require
from depthcli.export.onnx_file import export_onnx
from depthcli.geometry.arrays import Size
from depthcli.geometry.camera import USUAL_FOV, Camera
from depthcli.inference.files import predict_files
from depthcli.inference.predictor import Predictor, load
from depthcli.ops.devices import has_fast_bfloat16
from depthcli.plugin.network import Views

USUAL = (640, 480)


def depth_anything_small() -> Any:
    """With random weights, which time the same."""
    transformers = require("transformers", "hub")
    transformers.logging.disable_progress_bar()
    backbone = transformers.Dinov2Config(
        hidden_size=384, num_attention_heads=6, image_size=518, patch_size=14, out_indices=[3, 6, 9, 12],
        reshape_hidden_states=False,
    )  # fmt: skip
    config = transformers.DepthAnythingConfig(backbone_config=backbone)
    return transformers.DepthAnythingForDepthEstimation(config).eval()


def _bare_network(predictor: Predictor, picture: Size, times: int = 1) -> Call:
    network, device = predictor.model.network, predictor.compute.device
    size = network.input_size(picture, predictor.model.card.trained_size, None)
    intrinsics = torch.from_numpy(Camera.from_long_fov(USUAL_FOV, size).matrix)[None].to(device)
    image = torch.rand(1, size[1], size[0], 3, device=device).permute(0, 3, 1, 2)

    @torch.inference_mode()
    def run() -> None:
        with predictor.compute.autocast():
            for _ in range(times):
                network.run(Views(image, intrinsics))

    return run


def _with_default_outputs(predictor: Predictor, source: Path, out: Path) -> Call:
    return lambda: list(predict_files(predictor, [source], out))


@torch.inference_mode()
def one_picture(folder: Path, device: torch.device) -> Iterator[Comparison]:
    picture = write_photo(folder / "photo.jpg", USUAL)
    peer, pixels = depth_anything_small().to(device), torch.randn(1, 3, 518, 686, device=device)
    for precision in ("float32", "bfloat16")[: 1 + has_fast_bfloat16(device)]:
        ours = load(device=str(device), precision=precision)
        yield compare(
            f"{ours.name}, a 640×480 file to a map, {precision}", partial(ours.predict, picture),
            "Depth Anything V2 Small's network", partial(peer.to(ours.compute.dtype), pixels.to(ours.compute.dtype)),
            device,
        )  # fmt: skip


def a_large_photo(folder: Path, device: torch.device) -> Iterator[Comparison]:
    from matplotlib import colormaps

    ours, size = load(device=str(device)), (6000, 4000)
    picture = write_photo(folder / "photo.jpg", size)

    def script() -> None:
        small = ours.predict(Image.open(picture).resize((336, 224))).values
        depth = np.asarray(Image.fromarray(small).resize(size, Image.Resampling.BILINEAR))
        Image.fromarray((1000 * depth).astype(np.uint16)).save(folder / "depth.png")
        Image.fromarray(colormaps["inferno"](depth / depth.max(), bytes=True)[..., :3]).save(folder / "preview.png")

    written = _with_default_outputs(ours, picture, folder / "out")
    yield compare("a 24-megapixel photo to its files", written, "the same network in a Pillow script", script, device)


def folders(folder: Path, device: torch.device) -> Iterator[Comparison]:
    ours = load(device=str(device))
    _bare_network(ours, USUAL)()
    for count in (32, 320):
        written = _with_default_outputs(ours, write_recording(folder / str(count), count) / "images", folder / "out")
        what, bare = f"a folder of {count} 640×480 pictures, each", _bare_network(ours, USUAL, count)
        yield compare(what, written, "the bare network", bare, device, per=count, once=count > 32)


def videos(folder: Path, device: torch.device) -> Iterator[Comparison]:
    ours = load(device=str(device))
    _bare_network(ours, USUAL)()
    for count, size in ((30, USUAL), (300, USUAL), (150, (1920, 1080))):
        written = _with_default_outputs(ours, write_clip(folder / "clip.mp4", count, size), folder / "out")
        what, bare = f"a video of {count} {size[0]}×{size[1]} frames, each", _bare_network(ours, size, count)
        yield compare(what, written, "the bare network", bare, device, per=count, once=count > 30)


def exported(folder: Path, device: torch.device) -> Iterator[Comparison]:
    picture, original = write_photo(folder / "photo.jpg", USUAL), load(device="cpu", precision="float32")
    export_onnx(original.name, folder / "model.onnx")
    ours = partial(load(folder / "model.onnx", device="cpu").predict, picture)
    what = f"{original.name}.onnx, a 640×480 file to a map"
    yield compare(what, ours, "the same in torch, float32", partial(original.predict, picture))
