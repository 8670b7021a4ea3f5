"""Opening each dataset layout and reading all of it, beside decoding the same files and no more."""

import struct
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from io import BytesIO
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from depthcli.data.opening import open_dataset
from depthcli.errors import require
from depthcli.geometry.arrays import Array
from depthcli.io.images import encode_image, read_image
from depthcli.io.maps import read_stored, write_pfm
from depthcli_bench.comparison import Comparison, compare
from depthcli_bench.inputs import write_recording

FRAMES = 24
LAYOUTS = {
    "folder": {"images/{}.jpg": "jpeg", "depth/{}.png": "depth", "dataset.toml": "scale"},
    "nyu BTS": {"test/den/rgb_{}.jpg": "jpeg", "test/den/sync_depth_{}.png": "depth"},
    "nyu .h5": {"train/den_0001/{}.h5": "h5"},
    "scannet exported": {"s/color/{}.jpg": "jpeg", "s/depth/{}.png": "depth", "s/intrinsics_depth.txt": "matrix"},
    "scannet .sens": {"scene0000_00.sens": "sens"},
    "tum": {"fr1/rgb/{}.png": "png", "fr1/depth/{}.png": "depth", "fr1/rgb.txt": "rgb", "fr1/depth.txt": "depths"},
    "7scenes": {"chess/seq-01/frame-{}.color.png": "png", "chess/seq-01/frame-{}.depth.png": "depth"},
    "kitti depth": {"d/image_02/data/{}.png": "png", "train/d/proj_depth/groundtruth/image_02/{}.png": "depth"},
    "kitti stereo": {"t/image_2/{}_10.png": "png", "t/image_3/{}_10.png": "png", "t/disp_occ_0/{}_10.png": "depth"},
    "sintel depth": {"final/a/frame_{}.png": "png", "depth/a/frame_{}.dpt": "dpt"},
    "sintel stereo": {f"{part}/a/frame_{{}}.png": "png" for part in ("final_left", "final_right", "disparities")},
    "middlebury": {"{}/im0.png": "png", "{}/im1.png": "png", "{}/disp0GT.pfm": "pfm"},
    "eth3d": {"t/{}/im0.png": "png", "t/{}/im1.png": "png", "t_gt/{}/disp0GT.pfm": "pfm"},
    "camvid": {"train/a_{}.png": "png", "trainannot/a_{}.png": "classes"},
    "sceneflow": {f"frames_finalpass/a/{side}/{{}}.png": "png" for side in ("left", "right")}
    | {"disparity/a/left/{}.pfm": "pfm"},
}
"""Each starts with its dataset's name. A file's name has the frame's number in place of the braces."""


def _decode_image(data: bytes) -> Array:
    return np.asarray(Image.open(BytesIO(data)))


def _decode_hdf5(data: bytes) -> object:
    with require("h5py", "hdf5").File(BytesIO(data)) as file:
        return file["rgb"][()], file["depth"][()]


def _contents(folder: Path) -> dict[str, tuple[bytes, Callable[[bytes], object]]]:
    """Each kind of file, with the least that turns it into arrays."""
    jpeg, depth = (write_recording(folder, 1) / "images" / "0.jpg").read_bytes(), folder / "depth" / "0.png"
    image, millimetres = read_image(jpeg), read_stored(depth)
    metres, packed = millimetres / np.float32(1000), zlib.compress(millimetres.tobytes())
    write_pfm(folder / "0.pfm", metres)
    with require("h5py", "hdf5").File(folder / "0.h5", "w") as file:
        file.create_dataset("rgb", data=image.transpose(2, 0, 1), compression="gzip")
        file.create_dataset("depth", data=metres, compression="gzip")
    matrix = [519, 0, 320, 0, 0, 519, 240, 0, 0, 0, 1, 0, 0, 0, 0, 1]
    header = struct.pack("<IQ128x16f64x2i4IfQ", 4, 0, *matrix, 2, 1, 640, 480, 640, 480, 1000, FRAMES)
    sens = header + FRAMES * (struct.pack("<80x2Q", len(jpeg), len(packed)) + jpeg + packed)
    texts = {
        "scale": "scale = 1000",
        "matrix": " ".join(map(str, matrix)),
        "rgb": "".join(f"{number} rgb/{number}.png\n" for number in range(FRAMES)),
        "depths": "".join(f"{number} depth/{number}.png\n" for number in range(FRAMES)),
    }
    return {name: (text.encode(), bytes.decode) for name, text in texts.items()} | {
        "jpeg": (jpeg, _decode_image),
        "png": (encode_image(image), _decode_image),
        "classes": (encode_image((millimetres // 500 % 12).astype(np.uint8)), _decode_image),
        "depth": (depth.read_bytes(), _decode_image),
        "pfm": ((folder / "0.pfm").read_bytes(), _decode_image),
        "dpt": (b"PIEH" + struct.pack("<2i", 640, 480) + metres.tobytes(), partial(np.frombuffer, dtype="f4")),
        "h5": ((folder / "0.h5").read_bytes(), _decode_hdf5),
        "sens": (sens, lambda _: [(_decode_image(jpeg), zlib.decompress(packed)) for _ in range(FRAMES)]),
    }


def _read_dataset(name: str, root: Path) -> None:
    frames = open_dataset(name, root).frames
    assert len(frames) == FRAMES
    for frame in frames:
        frame.read_image(), frame.read_right(), frame.read_target()


def _decode_files(decoders: dict[Path, Callable[[bytes], object]]) -> None:
    for path, decode in decoders.items():
        decode(path.read_bytes())


def reading(folder: Path, device: torch.device) -> Iterator[Comparison]:
    contents = _contents(folder / "sample")
    for layout, patterns in LAYOUTS.items():
        root, decoders = folder / layout, {}
        for pattern, kind in patterns.items():
            for path in {root / pattern.format(number) for number in range(FRAMES)}:
                data, decoders[path] = contents[kind]
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(data)
        ours, bare = partial(_read_dataset, layout.split()[0], root), partial(_decode_files, decoders)
        yield compare(f"{layout}, a 640×480 frame", ours, "decoding its files", bare, per=FRAMES)


def write_listing(root: Path, count: int, per_scene: int = 500) -> Path:
    """Indexing opens one depth file of a recording, so the others can be empty."""
    write_recording(root, 1)
    for index in range(1, count):
        for part, suffix in (("images", "jpg"), ("depth", "png")):
            scene = root / part / str(index // per_scene)
            scene.mkdir(exist_ok=True)
            (scene / f"{index}.{suffix}").touch()
    return root


def _list_files(root: Path) -> list[Path]:
    return sorted(root.rglob("*"))


def indexing(folder: Path, device: torch.device) -> Iterator[Comparison]:
    for count in (10_000, 100_000):
        root = write_listing(folder / str(count), count)
        ours, listed = partial(open_dataset, "folder", root), partial(_list_files, root)
        yield compare(f"indexing {count:,} frames", ours, "a sorted list of their files", listed, once=count > 10_000)
