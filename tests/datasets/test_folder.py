import json

import numpy as np
import pytest
from PIL import Image

import depthcli
from depthcli import DepthcliError
from support import millimetres, noise_image, rgbd_folder, save

IMAGE = noise_image()


def depths(root, **options):
    return [float(frame.read_target()[0, 0]) for frame in depthcli.open_dataset("folder", root, **options).frames]


@pytest.mark.parametrize(
    ("image", "depth"),
    [
        ("images/{}.png", "depth/{}.png"),
        ("deep/down/RGB/{}.JPG", "deep/down/Depth_maps/{}.TIF"),
        ("color/rgb_{}.jpg", "depth/depth_{}.png"),
        ("color/{}-color.jpg", "depth/{}.depth.png"),
        ("scan/{:05d}.jpg", "scan/{:05d}.png"),
        ("frame-{}.color.png", "frame-{}.depth.png"),
        ("rgb_{}.png", "depth_{}.npy"),
        ("images/scène {0}/a.b.jpg", "depth/scène {0}/a.b.npy"),
    ],
)
def test_sibling_folders(tmp_path, image, depth):
    for number in (1, 2, 10):
        (save(image.format(number), noise_image(128, 96)), save(depth.format(number), millimetres(1000 * number)))
    save((tmp_path / image.format(1)).with_name("._1.png"), b"litter")
    assert depths(tmp_path, scale=1000) == [1, 2, 10]


def test_ultralytics_layout(tmp_path):
    for split, value in (("train", 256), ("val", 512)):
        save(f"images/{split}/a.jpg", IMAGE), save(f"depth/{split}/a.png", millimetres(value))
    save("set.yaml", "train: images/train\nval: images/val\n")
    assert depths(tmp_path) == pytest.approx([0.256, 0.512])
    save("set.yaml", "train: images/train\nval: images/val\ndepth_scale: 256\n")
    assert depths(tmp_path) == [1, 2]
    assert [frame.split for frame in depthcli.open_dataset("folder", tmp_path).frames] == ["train", "val"]


@pytest.mark.parametrize(
    "text",
    [
        "image,depth\nimages/2.png,depth/2.png\nimages/0.png,depth/0.png\n",
        "\ufeffMy list;;\r\n\r\nNotes;Depth file;RGB\r\nx;depth\\2.png;images\\2.png"
        "\r\n;;\r\n;depth\\0.png;images\\0.png",
        'sep=,\n"Image path", "Depth map"\n"images/2.png", "depth/2.png"\n# later\n ./images/0.png , depth/0.png \n',
        "image\tdepth\rimages/2.png\tdepth/2.png\rimages/0.png\tdepth/0.png\r",
    ],
)
def test_csv_lists_as_people_save_them(tmp_path, text):
    listing = save(rgbd_folder(tmp_path) / "list.csv", text)
    assert depths(tmp_path) == depths(listing) == [3, 1]


def test_csv_splits_scenes_and_missing_files(tmp_path):
    rows = "image,depth,split,scene\nimages/0.png,depth/0.png,Train,Ａ.\n"
    rows += "images/1.png,depth/1.png,validation,b\nimages/2.png,depth/9.png,,\n"
    dataset = depthcli.open_dataset("folder", save(rgbd_folder(tmp_path) / "list.csv", rows))
    assert [(frame.split, frame.scene) for frame in dataset.frames] == [("train", "a"), ("val", "b")]
    assert dataset.problems == [f"{tmp_path / 'list.csv'}, line 4: there is no depth file 'depth/9.png'"]


def test_stereo_folders(tmp_path):
    (save("left/a.png", IMAGE), save("right/a.png", IMAGE[::-1]), save("disparity/a.pfm", np.full((48, 64), 7.5)))
    (frame,) = depthcli.open_dataset("folder", tmp_path).frames
    assert np.array_equal(frame.read_right(), IMAGE[::-1]) and frame.read_target()[0, 0] == 7.5


def test_the_camera_is_in_pixels_of_the_image_and_the_nearest_file_wins(tmp_path):
    for recording in ("a", "b"):
        (save(f"{recording}/images/0.png", noise_image(128, 96)), save(f"{recording}/depth/0.png", millimetres(1000)))
    (
        save("dataset.toml", "\ufeffscale = '1000'\r\n[camera]\r\nFX = 100\r\n"),
        save("b/intrinsics.txt", "120 120 63.5 47.5"),
    )

    def focals(**options):
        return [frame.read_camera((64, 48)).fx for frame in depthcli.open_dataset("folder", tmp_path, **options).frames]

    assert focals() == [50, 60]
    assert focals(fov=90) == pytest.approx([32, 32])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("dataset.toml", "fx = 50", "whole numbers, in a unit that the file does not say"),
        ("dataset.toml", "scael = 1000", "no setting called 'scael'"),
        ("dataset.toml", "scale = 1,000", r"dataset\.toml: cannot be read as TOML"),
        ("dataset.toml", "scale = 0", r"dataset\.toml: scale must be at least"),
        ("other.toml", "scale = 5000", "could both describe the data"),
        ("images/0.jpg", IMAGE, "would pair with the same file"),
        ("rgb/0.png", IMAGE, "could be the image folder"),
        ("list.csv", "image,rgb,depth\n", "two columns could be the image"),
        ("list.csv", "image,depth,split\nimages/0.png,depth/0.png,dev", "line 2: the split must be"),
    ],
)
def test_ambiguity_stops_with_its_cause(tmp_path, name, content, message):
    save(rgbd_folder(tmp_path) / name, content)
    with pytest.raises(DepthcliError, match=message):
        depths(tmp_path)


def test_floats_are_metres_unless_that_is_absurd(tmp_path):
    save("images/a.png", IMAGE), save("depth/a.npy", np.full((48, 64), 2.5))
    assert depths(tmp_path) == [2.5]
    save("depth/a.npy", np.full((48, 64), 2500.0))
    with pytest.raises(DepthcliError, match="unlikely to be metres"):
        depths(tmp_path)


def test_data_info_counts_and_lists_what_is_wrong(cli, tmp_path):
    root = rgbd_folder(tmp_path, count=7)
    (root / "depth/3.png").unlink()
    (
        save(root / "depth/4.png", millimetres(0)),
        save(root / "depth/5.png", IMAGE),
        save(root / "depth/6.png", millimetres(1, 48, 64)),
    )
    found = json.loads(cli("data", "info", "folder", "--root", root, "--json").stdout)
    assert (found["frames"], found["median_depth"], found["depth_range"]) == (6, 2, [1, 3])
    assert (found["valid_fraction"], found["intrinsics"]) == (0.5, [52, 52, 31.5, 23.5])
    causes = ["3.png: it has no depth file", "4.png: it has no valid", "5.png: this is colour", "6.png: it is 48×64"]
    assert all(cause in problem for cause, problem in zip(causes, found["problems"], strict=True))


@pytest.mark.parametrize(
    ("stored", "read_as", "advice"),
    [(5000, 1000, "--scale 5000"), (1000, 1, "--scale 1000"), (5000, 5000, "No problems")],
)
def test_data_info_names_the_likely_scale(cli, stored, read_as, advice):
    (
        save("images/a.png", IMAGE),
        save("depth/a.png", (np.linspace(0.7, 3.5, 48 * 64).reshape(48, 64) * stored).astype(np.uint16)),
    )
    printed = cli("data", "info", "folder", "--root", ".", "--scale", read_as).stdout
    assert advice in printed and f"to {3.5 * stored / read_as:.3g} m" in printed


@pytest.mark.parametrize(("flags", "columns"), [(["--task", "depth"], 7), (["--task", "stereo"], 6)])
def test_data_show(cli, flags, columns):
    cli("data", "show", "synthetic", "--resolution", "64x48", "--count", 2, *flags)
    assert Image.open("synthetic.sheet.png").size == (columns * 324 - 4, 2 * 260)


def test_masks_classes_and_labels_with_no_unit(tmp_path):
    classes = np.uint8([[3, 0, 255, 3]]).repeat(3, axis=0)
    save("a/images/0.png", IMAGE), save("a/Regions/0.png", classes), save("a/foreground_masks/0.png", classes // 255)
    save("b/images/0.png", IMAGE), save("b/inverse/0.png", np.dstack([classes] * 3))
    save("c/images/0.png", IMAGE), save("c/depth/0.png", millimetres(7))
    masked, inverse, relative = depthcli.open_dataset("folder", tmp_path, sky_class=3, kind="relative")
    assert (masked.read("sky")[0].tolist(), masked.read("foreground")[0].tolist()) == ([1, 0, -1, 1], [0, 0, 1, 0])
    assert (masked.target_kind, inverse.target_kind, relative.target_kind) == (None, "inverse", "relative")
    assert inverse.read_target().min() > 0, "zero is the farthest value, not a hole"
