"""The default model on an image, a large photo, folders and videos, and once exported."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from depthcli.errors import require
from depthcli.export.onnx_file import export_onnx
from depthcli.geometry.arrays import Size
from depthcli.geometry.camera import USUAL_FOV, Camera
from depthcli.inference.files import predict_files
from depthcli.inference.loading import load
from depthcli.inference.predictor import Predictor
from depthcli.kernel_bench.timing import Call
from depthcli.plugin.tensors import Views
from depthcli_bench.comparison import Comparison, compare
from depthcli_bench.inputs import write_clip, write_photo, write_recording
from depthcli_bench.peers import runtimes, saved_peer

USUAL = (640, 480)


def _bare_network(predictor: Predictor, photo: Size, times: int = 1) -> Call:
    size, device = predictor.runtime.input_size(photo, None), predictor.runtime.device
    intrinsics = torch.from_numpy(Camera.from_long_fov(USUAL_FOV, size).matrix)[None].to(device)
    image = torch.rand(1, size[1], size[0], 3, device=device).permute(0, 3, 1, 2)

    @torch.inference_mode()
    def run() -> None:
        for _ in range(times):
            predictor.runtime.run(Views(image, intrinsics))

    return run


def _with_default_outputs(predictor: Predictor, source: Path, out: Path) -> Call:
    return lambda: predict_files(predictor, [source], out)


def one_image(folder: Path, device: torch.device) -> Iterator[Comparison]:
    """Both sides see the same number of pixels."""
    photo = write_photo(folder / "photo.jpg", USUAL)
    for name, options in (("dino", {}), ("depth-anything", {"source": saved_peer(folder / "peer")})):
        ours = load(name, device=str(device), **options)
        size = ours.runtime.input_size(USUAL, None)
        for runtime, peer in runtimes(size, folder, device):
            what = f"{name}, a 640×480 file to a map, at {size[0]}×{size[1]}"
            yield compare(
                what, partial(ours.predict, photo), f"Depth Anything V2 Small's network in {runtime}", peer, device
            )


def a_large_photo(folder: Path, device: torch.device) -> Iterator[Comparison]:
    from matplotlib import colormaps

    ours, size = load(device=str(device)), (6000, 4000)
    image = write_photo(folder / "photo.jpg", size)

    def script() -> None:
        small = ours.predict(Image.open(image).resize(ours.runtime.input_size(size, None))).values
        depth = np.asarray(Image.fromarray(small).resize(size, Image.Resampling.BILINEAR))
        Image.fromarray((1000 * depth).astype(np.uint16)).save(folder / "depth.png")
        Image.fromarray(colormaps["inferno"](depth / depth.max(), bytes=True)[..., :3]).save(folder / "preview.png")

    written = _with_default_outputs(ours, image, folder / "out")
    yield compare("a 24-megapixel photo to its files", written, "the same network in a Pillow script", script, device)


def folders(folder: Path, device: torch.device) -> Iterator[Comparison]:
    ours = load(device=str(device))
    _bare_network(ours, USUAL)()
    for count in (32, 320):
        written = _with_default_outputs(ours, write_recording(folder / str(count), count) / "images", folder / "out")
        what, bare = f"a folder of {count} 640×480 images, each", _bare_network(ours, USUAL, count)
        yield compare(what, written, "the bare network", bare, device, per=count, once=count > 32)


def beside_a_pipeline(folder: Path, device: torch.device) -> Iterator[Comparison]:
    """The same weights, input size and files."""
    source, count = saved_peer(folder / "peer"), 8 if device.type == "cpu" else 128
    ours, images = (
        load("depth-anything", device=str(device), source=source),
        write_recording(folder / "in", count) / "images",
    )
    on_cpu = device.type == "cpu"
    pipeline = require("transformers", "hub").pipeline(  # it cannot hand back bfloat16
        "depth-estimation", source, device=device, dtype="float32" if on_cpu else "float16"
    )

    def theirs(workers: int) -> None:
        paths = list(map(str, images.iterdir()))
        for number, found in enumerate(pipeline(paths, batch_size=1 if on_cpu else 16, num_workers=workers)):
            found["depth"].save(folder / f"{number}.png", compress_level=1)

    what, written = (
        f"depth-anything on {count} images, each",
        partial(predict_files, ours, images, folder / "out", "gray"),
    )
    for workers in (0,) if on_cpu else (0, 4):
        peer = "a transformers pipeline" + f", with {workers} workers" * bool(workers)
        yield compare(what, written, peer, partial(theirs, workers), device, per=count)


def videos(folder: Path, device: torch.device) -> Iterator[Comparison]:
    ours = load(device=str(device))
    _bare_network(ours, USUAL)()
    for count, size in ((30, USUAL), (300, USUAL), (150, (1920, 1080))):
        written = _with_default_outputs(ours, write_clip(folder / "clip.mp4", count, size), folder / "out")
        what, bare = f"a video of {count} {size[0]}×{size[1]} frames, each", _bare_network(ours, size, count)
        yield compare(what, written, "the bare network", bare, device, per=count, once=count > 30)


def exported(folder: Path, device: torch.device) -> Iterator[Comparison]:
    image, original = write_photo(folder / "photo.jpg", USUAL), load(device="cpu", precision="float32")
    export_onnx(original.name, folder / "model.onnx")
    ours = partial(load(folder / "model.onnx", device="cpu").predict, image)
    what = f"{original.name}.onnx, a 640×480 file to a map"
    yield compare(what, ours, "the same in torch, float32", partial(original.predict, image))
