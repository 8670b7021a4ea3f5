"""Makes the scenes and files that tests read."""

import struct
import zlib
from fractions import Fraction
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import depthcli
from depthcli.io.images import encode_image
from depthcli.io.maps import write_exr, write_pfm
from depthcli.io.video_writer import VideoWriter

TINY_DATA = {"rooms": 16, "resolution": "64x48"}
TINY_RUN = {
    "data": "synthetic",
    "data_options": TINY_DATA,
    "steps": 12,
    "batch_size": 4,
    "size": "64x48",
    "target_size": "32x24",
}
TINY_DATA_FLAGS = ("--data", "synthetic", "--rooms", 16, "--resolution", "64x48")
TINY_FLAGS = (*TINY_DATA_FLAGS, "--batch-size", 4, "--size", "64x48", "--target-size", "32x24")


def plane(camera, normal, distance):
    """The depth of the plane n·X = distance."""
    x, y = camera.rays()
    normal = np.divide(normal, np.linalg.norm(normal))
    return (distance / (normal[0] * x + normal[1] * y + normal[2])).astype(np.float32)


def noise_image(width=64, height=48, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)


def room(resolution=(64, 48), index=0):
    return depthcli.open_dataset("synthetic", resolution=resolution, rooms=index + 1).frames[index]


def millimetres(value, width=64, height=48):
    return np.full((height, width), value, np.uint16)


def save(path, content, **options):
    """Writes text, bytes or an array, by the path's suffix."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, str | bytes):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    elif path.suffix == ".npy":
        np.save(path, content)
    elif path.suffix == ".pfm":
        write_pfm(path, content)
    elif path.suffix == ".exr":
        write_exr(path, content)
    else:
        (content if isinstance(content, Image.Image) else Image.fromarray(content)).save(path, **options)
    return path


def matrix4(fx, fy, cx, cy):
    return np.array([[fx, 0, cx, 0], [0, fy, cy, 0], [0, 0, 1, 0], [0, 0, 0, 1]], "<f4")


def matrix_text(matrix):
    return "\n".join(" ".join(f"{value:.6f}" for value in row) for row in matrix) + "\n"


def sens_bytes(frames, intrinsics=(57.7, 57.9, 31.9, 24.3), pose=None, codings=(2, 1), shift=1000):
    """A .sens recording of (image, uint16 depth) frames."""
    name, identity = b"StructureSensor", np.eye(4, dtype="<f4").tobytes()
    (colour_height, colour_width, _), (height, width) = frames[0][0].shape, frames[0][1].shape
    parts = [struct.pack("<IQ", 4, len(name)), name, identity, identity, matrix4(*intrinsics).tobytes(), identity]
    parts.append(struct.pack("<2i4IfQ", *codings, colour_width, colour_height, width, height, shift, len(frames)))
    for image, depth in frames:
        colour = image.tobytes() if codings[0] == 0 else encode_image(image, ("png", "jpeg")[codings[0] - 1])
        packed = zlib.compress(depth.astype("<u2").tobytes()) if codings[1] else depth.astype("<u2").tobytes()
        parts += [pose or identity, struct.pack("<4Q", 0, 0, len(colour), len(packed)), colour, packed]
    return b"".join([*parts, struct.pack("<Q", 0)])


def rgbd_folder(root, count=4, settings="scale = 1000\nfx = 52\nfy = 52\ncx = 31.5\ncy = 23.5\n"):
    """Frame N is a wall 1 + N metres away."""
    for index in range(count):
        save(root / "images" / f"{index}.png", noise_image(seed=index))
        save(root / "depth" / f"{index}.png", millimetres(1000 * (index + 1)))
    if settings:
        save(root / "dataset.toml", settings)
    return root


def tiny_resnet(folder="resnet"):
    import transformers

    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 8, 16, 16], depths=[1, 1, 1, 1])
    transformers.ResNetModel(config).save_pretrained(folder)
    return str(Path(folder).absolute())


def tiny_dinov2(folder="encoder", **settings):
    import torch
    import transformers

    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "num_hidden_layers": 4, "num_attention_heads": 2, "image_size": 70, "patch_size": 14}
    config = transformers.Dinov2Config(initializer_range=0.1, **sizes | settings)
    transformers.Dinov2Model(config).save_pretrained(folder)
    return folder


def write_clip(path, frames):
    with VideoWriter(Path(path), Fraction(10)) as writer:
        for index, frame in enumerate(frames):
            writer.write(index / 10, frame)
    return path


def on_each_thread_count(call):
    """With more threads than cores, some start late and lose their work to the others."""
    before, results = torch.get_num_threads(), []
    try:
        for count in (1, 2, 3, 7, 2):
            torch.set_num_threads(count)
            results.append(call())
    finally:
        torch.set_num_threads(before)
    return results
