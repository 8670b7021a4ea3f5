import json
from pathlib import Path

import numpy as np
import pytest
import torch
import trimesh
from PIL import ExifTags, Image

import depthcli
from depthcli import read_image, read_map
from depthcli.inference.edge_snapping import enlarge_along_edges
from depthcli.inference.warp_sharpening import enlarge_sharply
from support import noise_image, plane, save

STEP = np.full((48, 64, 3), 255, np.uint8)
STEP[:, 32:] = (1, 0, 0)
KINECT = "--intrinsics", "51.9,51.9,31.5,23.5"


def record(stem):
    return json.loads(Path(f"{stem}.json").read_text())


def listing(folder):
    return sorted(path.relative_to(folder).as_posix() for path in Path(folder).rglob("*") if path.is_file())


def test_every_format_says_the_same(cli, brightness):
    cli(
        "predict",
        save("img.png", STEP),
        "--model",
        brightness,
        "--out",
        "o",
        *KINECT,
        "--format",
        "png16,npy,pfm,preview,normals,ply,glb,html",
    )
    endings = ["depth.npy", "depth.pfm", "depth.png", "glb", "html", "json", "normals.png", "ply", "preview.png"]
    assert listing("o") == [f"img.{ending}" for ending in endings]
    found, depth = record("o/img"), np.load("o/img.depth.npy")
    assert (found["kind"], found["unit"], found["png_scale"], found["intrinsics"]) == (
        "depth",
        "metres",
        1000,
        [51.9, 51.9, 31.5, 23.5],
    )
    assert depth[0, [0, -1]] == pytest.approx([1, 4], abs=0.005)
    assert np.array_equal(read_map(Path("o/img.depth.pfm")), depth)
    assert np.abs(read_map(Path("o/img.depth.png"), 1000) - depth).max() <= 0.0005
    preview = read_image(Path("o/img.preview.png"))
    assert preview[0, 0].sum() > preview[0, -1].sum()
    assert read_image(Path("o/img.normals.png"))[[5, -1], [5, -1]].tolist() == [[128, 128, 255]] * 2

    cloud = trimesh.load("o/img.ply")
    assert cloud.vertices[0] == pytest.approx([-31.5 / 51.9, -23.5 / 51.9, 1], abs=1e-4)
    assert np.array_equal(cloud.colors[:, :3], STEP.reshape(-1, 3))
    mesh = trimesh.load_mesh("o/img.glb", process=False)
    assert len(mesh.faces) == 2 * 47 * 62, "one column of the mesh is cut at the edge"
    assert mesh.face_normals[:, 2].min() > 0.99 and mesh.vertices[0] == pytest.approx(cloud.vertices[0] * (1, -1, -1))


@pytest.mark.parametrize("size", [(1280, 720), (333, 211), (1, 1), (3, 500)])
def test_maps_have_the_images_size(tiny_run, size):
    result = depthcli.load(tiny_run).predict(noise_image(*size))
    assert result.values.shape == size[::-1] and result.values.dtype == np.float32 and (result.values > 0).all()


def test_paths_arrays_images_and_turned_files_agree(tiny_run):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    image, model = noise_image(), depthcli.load(tiny_run)
    expected = model.predict(image).values
    for source in (
        str(save("a.png", image)),
        save("b.png", np.rot90(image), exif=exif),
        Image.open("b.png"),
        image / 255,
    ):
        assert np.array_equal(model.predict(source).values, expected)


def test_the_camera_comes_from_options_then_exif_then_an_assumption(cli, brightness):
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.FocalLengthIn35mmFilm] = 56
    save("plain.png", STEP), save("exif.png", STEP, exif=exif.tobytes())
    for name, flags, source, focal in [
        ("plain", [], "assumed", 51.9),
        ("exif", [], "exif", 103.5),
        ("exif", ["--fov", 90], "fov", 32),
    ]:
        told = cli("predict", f"{name}.png", "--model", brightness, "--out", "o", "--format", "npy", *flags).stderr
        found = record(f"o/{name}")
        assert (found["intrinsics_source"], "Assumed a 63°" in told) == (source, source == "assumed")
        assert (found["intrinsics"][0], 51.9 * np.load(f"o/{name}.depth.npy")[0, 0]) == pytest.approx(
            (focal, focal), abs=0.1
        )


def test_an_unfamiliar_image_is_not_called_metres(cli, brightness):
    save("a.png", STEP)
    cli("predict", "a.png", "--model", brightness, "--out", "o")
    save("a.png", STEP * np.uint8([0, 1, 0]))
    assert "relative, not metres" in cli("predict", "a.png", "--model", brightness, "--out", "o").stderr
    assert (record("o/a")["kind"], record("o/a")["files"]) == ("relative", ["a.preview.png", "a.relative.png"])
    assert [(old["kind"], old["files"]) for old in record("o/a")["earlier"]] == [("depth", ["a.depth.png"])]


def test_folders_are_mirrored_and_a_broken_file_stops_nothing(cli, brightness):
    for name in ("in/A.PNG", "in/sub/[red]ünï 100%.v2.JPeG", "in/.hidden.png", "in/.git/x.png"):
        save(name, STEP, format="png")
    save("in/notes.txt", "text"), save("in/bad\x1b[2J.png", b"broken")
    told = cli("predict", "in", "--model", brightness, "--out", "o", "--format", "npy", status=1).stderr
    assert listing("o") == ["A.depth.npy", "A.json", "sub/[red]ünï 100%.v2.depth.npy", "sub/[red]ünï 100%.v2.json"]
    assert "bad\\x1b[2J.png: cannot be read" in told and "\x1b" not in told


def test_outputs_never_take_another_files_place(cli, brightness):
    theirs = {
        name: save(f"in/{name}", STEP).read_bytes() for name in ("a.jpg", "a.png", "b.png", "b.preview.png", "c.png")
    }
    theirs["c.json"] = save("in/c.json", '{"labels": []}').read_bytes()
    cli("predict", "in", "--model", brightness, "--out", "in")
    first = listing("in")
    assert [name for name in first if name.endswith(".depth.png")] == [
        f"{stem}.depth.png" for stem in ("a.jpg", "a.png", "b.png", "b.preview", "c.png")
    ]
    cli("predict", "in", "--model", brightness, "--out", "in")
    cli("predict", *Path("in").glob("*.[pj][np]g"), "--model", brightness, "--out", "in")
    assert listing("in") == first and all(Path("in", name).read_bytes() == data for name, data in theirs.items())


def test_inputs_of_one_name_keep_apart_within_and_between_runs(cli, brightness):
    cli(
        "predict",
        save("x/a.png", STEP),
        save("y/a.png", STEP),
        "--model",
        brightness,
        "--out",
        "together",
        "--format",
        "npy",
    )
    assert [name for name in listing("together") if name.endswith("npy")] == ["x/a.depth.npy", "y/a.depth.npy"]
    for folder in "xyx":
        cli("predict", f"{folder}/a.png", "--model", brightness, "--out", "apart", "--format", "npy")
    assert [name for name in listing("apart") if name.endswith("npy")] == ["a.depth.npy", "a.png.depth.npy"]


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        (["--intrinsics", "4,4,32,24"], 1, "pixels, not millimetres"),
        (["--intrinsics", "1,2,3"], 1, "Intrinsics must be"),
        (["--png-scale", "nan"], 2, "must be a positive number"),
        (["--colormap", "magam"], 2, "Did you mean 'magma'?"),
        (["--model", "wobbly", "--max-depth", 3], 2, "is in metres"),
        (["--format", "sky"], 1, "gives none"),
        (["--format", "nyp"], 2, "Did you mean 'npy'?"),
        (["--fov", 60, *KINECT], 2, "not both"),
        (["--right", "a.png"], 2, "leave out --right"),
        (["--device", "cuda:99"], 2, "torch sees no cuda:99"),
        (["--out", "a.png"], 1, "a.png"),
        (["--model", "wobbly", "--format", "ply"], 1, "no true shape"),
        (["--model", "eigne"], 2, "Did you mean 'eigen'?"),
        (["--model", "eigen"], 2, "no trained weights"),
        (["--model", "a.png"], 1, "cannot be read as a depthcli safetensors file"),
    ],
)
def test_mistakes_get_one_clear_message(cli, brightness, flags, status, message):
    assert (
        message
        in cli(
            "predict",
            save("a.png", STEP),
            *([] if "--model" in flags else ["--model", brightness]),
            *flags,
            status=status,
        ).stderr
    )


def test_edges_move_onto_the_images_edge():
    image = np.zeros((120, 160, 3), np.uint8)
    image[:, :83] = 200
    ramp = (1 + 2 * torch.sigmoid(1.5 * (torch.arange(40.0) - 19.5))).expand(30, 40)
    row = enlarge_along_edges(ramp, image, image)[60]
    assert row[:82].max() < 1.4 and row[84:].min() > 2.5


def test_texture_does_not_leak_into_a_steep_plane():
    camera = depthcli.Camera.centred(130, (160, 120))
    small = plane(camera.resized((40, 30)), (0, 1, 0.6), 1.5)
    enlarged = enlarge_along_edges(torch.from_numpy(small), *[noise_image(160, 120)] * 2).numpy()
    np.testing.assert_allclose(enlarged[3:-3], plane(camera, (0, 1, 0.6), 1.5)[3:-3], rtol=1e-4)


def test_sharpening_narrows_an_edge_with_no_ridge_and_leaves_a_plane():
    ramp = (1 + 2 * torch.sigmoid(1.5 * (torch.arange(40.0) - 19.5))).expand(30, 40)
    sharp, follower = (maps[60] for maps in enlarge_sharply(ramp, [1 / ramp], (160, 120)))
    assert sharp.diff().min() > -1e-6 and torch.allclose(1 / sharp, follower)
    assert ((sharp > 1.2) & (sharp < 2.8)).sum() < 0.7 * 4 * ((ramp[0] > 1.15) & (ramp[0] < 2.85)).sum()
    camera = depthcli.Camera.centred(520, (640, 480))
    (floor,) = enlarge_sharply(torch.from_numpy(plane(camera.resized((160, 120)), (0, 1, 0.8), 1.5)), [], (640, 480))
    np.testing.assert_allclose(floor[8:-8], plane(camera, (0, 1, 0.8), 1.5)[8:-8], rtol=2e-3)
