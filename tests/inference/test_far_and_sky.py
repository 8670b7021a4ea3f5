import json
from pathlib import Path

import numpy as np
import pytest
import torch
import trimesh

import depthcli
from depthcli import Camera, read_image, read_map, read_pixels
from depthcli.geometry.edges import solid_depth
from depthcli.io.maps import png_scale, write_png16
from support import plane, save

LANDSCAPE = np.full((48, 64, 3), 200, np.uint8)
LANDSCAPE[:16], LANDSCAPE[16:32] = (0, 0, 255), 50


class Outdoors(depthcli.Network):
    """Pure blue is sky. Otherwise white is 1 m away and black 4 m."""

    size_multiple = 1

    def forward(self, views):
        return depthcli.Output(4 - 3 * views.image[:, 0], sky=views.image[:, 2] - views.image[:, 0])


@pytest.fixture(autouse=True)
def outdoors(install):
    install(depthcli.ModelSpec("outdoors", "", Outdoors, pretrained=True, writes=("sky",)))


def test_the_sky_is_infinitely_far_in_every_format(cli):
    cli(
        "predict",
        save("a.png", LANDSCAPE),
        "--model",
        "outdoors",
        "--out",
        "o",
        "--format",
        "png16,npy,pfm,exr,gray,sky,ply,glb,html,normals",
    )
    depth, sky = np.load("o/a.depth.npy"), np.arange(48)[:, None].repeat(64, 1) < 16
    assert np.array_equal(np.isinf(depth), sky) and np.array_equal(depthcli.load("outdoors").predict("a.png").sky, sky)
    assert all(np.array_equal(depthcli.read_stored(Path(f"o/a.depth.{suffix}")), depth) for suffix in ("pfm", "exr"))
    assert np.array_equal(read_pixels(Path("o/a.depth.png")) == 0, sky)
    assert np.array_equal(read_pixels(Path("o/a.sky.png")), 255 * sky)
    assert read_pixels(Path("o/a.gray.png"))[[0, 20, 40], 0] == pytest.approx(
        [0, 65535 * depth[40, 0] / depth[20, 0], 65535], abs=1
    )
    cloud, mesh = trimesh.load("o/a.ply").vertices, trimesh.load_mesh("o/a.glb", process=False)
    assert len(cloud) == 32 * 64 and np.isfinite(mesh.vertices).all() and len(mesh.faces) == 2 * 2 * 15 * 63


def test_max_depth_and_the_colour_map(cli):
    flags = "predict", save("a.png", LANDSCAPE), "--model", "outdoors", "--out", "o", "--format", "npy,ply,preview"
    cli(*flags, "--max-depth", 3, "--colormap", "Greens")
    assert np.isfinite(np.load("o/a.depth.npy")).sum() == len(trimesh.load("o/a.ply").vertices) == 16 * 64
    assert read_image(Path("o/a.preview.png"))[40, 0].argmax() == 1
    assert json.loads(Path("o/a.json").read_text())["max_depth"] == 3


def test_the_sky_scores_as_the_farthest_depth_from_a_model_and_from_its_files(cli):
    truth = np.where(LANDSCAPE[..., 0] == 0, 8, 4 - 3 * (LANDSCAPE[..., 0] / 255))
    save("set/images/a.png", LANDSCAPE), save("set/depth/a.npy", truth), save("set/sky/a.png", np.uint8(truth == 8))
    cli("predict", "set/images", "--model", "outdoors", "--out", "o", "--format", "png16,sky")
    printed = cli("eval", "outdoors", "--predictions", "o", "--data", "folder:root=set,max_depth=10", "--json").stdout
    for result in json.loads(printed)["results"]:
        assert (result["metrics"]["abs_rel"], result["metrics"]["sky_iou"]) == pytest.approx((0.25 / 3, 1), abs=1e-3)


def test_a_few_far_pixels_cost_the_rest_no_precision():
    street = np.linspace(4, 60, 10_000, dtype=np.float32).reshape(100, 100)
    street[0, :3] = 380_000, 1500, np.inf
    scale = png_scale(1000, [street])
    write_png16(Path("a.png"), street, scale)
    found = read_map(Path("a.png"), scale)
    assert scale == 500 and not found[0, :3].any() and np.abs(found - street)[1:].max() < 0.0011


def test_no_point_floats_at_an_edge_and_a_far_road_stays():
    camera = Camera.centred(700, (400, 300))
    with np.errstate(divide="ignore"):
        road = plane(camera, (0, 1, 0), 1.6)
    road = np.where((road > 0) & (road < 70), road, np.float32(np.inf))
    assert np.array_equal(solid_depth(road, camera) > 0, np.isfinite(road))
    wall = np.tile(np.interp(np.arange(400), (200, 206), (2, 3)).astype(np.float32), (300, 1))
    assert set(np.unique(solid_depth(wall, camera))) == {0, 2, 3}


def test_size_changes_the_detail_and_not_the_metres(install):
    class Zoomed(Outdoors):
        def forward(self, views):
            return (
                (4 - 3 * views.image[:, 0])
                * (64 / views.image.shape[3])
                * torch.linspace(1, views.scale**0.1, views.image.shape[3])
            )

    install(depthcli.ModelSpec("zoomed", "", Zoomed, pretrained=True))
    model = depthcli.load("zoomed")
    for size in (32, 160):
        assert (
            np.percentile(np.abs(model.predict(LANDSCAPE, size=size).values / model.predict(LANDSCAPE).values - 1), 85)
            < 0.03
        )
