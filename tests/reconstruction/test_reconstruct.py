import json
from pathlib import Path

import numpy as np
import pycolmap
import pytest
import trimesh
from scipy.spatial.transform import Rotation

import depthcli
from depthcli import DepthcliError
from depthcli.metrics.geometry import f_score, path_error
from depthcli.reconstruction import stages
from fallible import install_fallible, walk
from support import noise_image, save, write_clip


@pytest.fixture
def model(install):
    images, depths, *_ = walk()
    for number, image in enumerate(images):
        save(f"walk/{number:03d}.png", image)
    return install_fallible(install, images, depths)


def depth_errors(scene):
    """The one scale, and AbsRel after it."""
    ratios = np.array([scene.depth(name) / walk()[1][int(name)] for name in scene.poses])
    return np.median(ratios), np.abs(ratios / np.median(ratios) - 1).mean()


def tum_lines(poses):
    rows = ([n, *pose[:3, 3], *Rotation.from_matrix(pose[:3, :3]).as_quat()] for n, pose in enumerate(poses))
    return "".join(" ".join(map(str, row)) + "\r\n" for row in rows)


def test_a_video_becomes_a_scene_that_other_tools_read(cli, model):
    images, _, poses, camera = walk()
    cli("reconstruct", write_clip("w.mp4", images), "--model", "fallible")
    folder = Path("scenes/w")
    scene = depthcli.Scene(folder, json.loads((folder / "scene.json").read_text()))
    assert (scene.kind, scene.record["frames"], scene.record["placed"]) == ("depth", 24, 24)
    found = np.array(list(scene.poses.values()))
    assert path_error(found[:, :3, 3], poses[:, :3, 3]) < 0.02
    assert scene.record["intrinsics"][0] == pytest.approx(camera.fx, rel=0.06)
    scale, abs_rel = depth_errors(scene)
    assert scale == pytest.approx(1, abs=0.06) and abs_rel < 0.025
    assert (found[:, :3, :3] @ poses[:, :3, :3].mT)[:, 1, 1].min() > np.cos(np.radians(3)), "y is up"

    trajectory = np.loadtxt(folder / "trajectory.txt")
    np.testing.assert_allclose(trajectory[:, :4], np.column_stack([np.arange(24) / 10, found[:, :3, 3]]), atol=1e-5)
    np.testing.assert_allclose(Rotation.from_quat(trajectory[:, 4:]).as_matrix(), found[:, :3, :3], atol=1e-5)
    first = json.loads((folder / "transforms.json").read_text())["frames"][0]
    assert (folder / first["file_path"]).exists() and (folder / first["depth_file_path"]).exists()
    assert np.array(first["transform_matrix"])[:3, 2] == pytest.approx(-found[0, :3, 2]), "OpenGL looks along -z"
    sparse = pycolmap.Reconstruction(folder / "sparse")
    assert (
        sparse.num_reg_images() == 24 and sparse.num_points3D() > 300 and sparse.compute_mean_reprojection_error() < 1
    )
    assert sparse.find_image_with_name("000005.jpg").projection_center() == pytest.approx(found[5, :3, 3])

    mesh, cloud = trimesh.load_mesh(folder / "scene.glb"), trimesh.load(folder / "scene.ply")
    assert f_score(np.asarray(mesh.vertices), np.asarray(cloud.vertices)) == 1 and np.ptp(cloud.colors[:, 0]) > 80
    facing = ((found[12, :3, 3] - mesh.triangles_center) * mesh.face_normals).sum(1) > 0
    assert facing.mean() > 0.85


def test_given_poses_keep_their_world_in_any_format(model):
    _, depths, poses, camera = walk()
    scene = depthcli.reconstruct("walk", "a", model=model, poses=save("p.txt", tum_lines(poses)), intrinsics=camera)
    np.testing.assert_allclose(list(scene.poses.values()), poses, atol=1e-5)
    truth = [
        camera.back_project(d)[::3, ::3].reshape(-1, 3) @ p[:3, :3].T + p[:3, 3]
        for d, p in zip(depths, poses, strict=True)
    ]
    assert scene.kind == "depth" and f_score(scene.points, np.vstack(truth)) > 0.8
    assert depth_errors(scene)[0] == pytest.approx(1, abs=0.015)
    for source in ("a/sparse", "a/transforms.json"):
        again = depthcli.read_poses(Path(source))
        np.testing.assert_allclose([one.pose for one in sorted(again, key=lambda one: one.name)], poses, atol=1e-5)
        assert again[0].calibration.camera(camera.size).values == pytest.approx(camera.values)


def test_poses_in_another_unit_give_no_metres_and_inverted_ones_are_refused(model):
    poses, camera = walk()[2].copy(), walk()[3]
    with pytest.raises(DepthcliError, match="camera to world"):
        depthcli.reconstruct("walk", model=model, poses=save("p.txt", tum_lines(np.linalg.inv(poses))))
    poses[:, :3, 3] *= 3
    scene = depthcli.reconstruct("walk", model=model, poses=save("p.txt", tum_lines(poses[:20])), intrinsics=camera)
    assert scene.kind == "relative" and depth_errors(scene)[0] == pytest.approx(3, rel=0.02)
    assert scene.unplaced == {f"{number:03d}": "it has no pose" for number in range(20, 24)}


def test_guides_make_it_a_scanner_and_strangers_are_named(install, model):
    images, depths, _, camera = walk()
    for number in range(0, 24, 4):
        save(f"depth/{number}.png", (1000 * depths[number]).astype(np.uint16))
    save("walk/010.png", noise_image(*camera.size))
    save("walk/017.png", b"not an image")
    model = install_fallible(install, images, [1.5 * depth for depth in depths])
    scene = depthcli.reconstruct("walk", model=model, guide="depth", intrinsics=camera)
    assert list(scene.unplaced) == ["010", "017"] and not Path("scenes/walk/images/010.png").exists()
    scale, abs_rel = depth_errors(scene)
    assert scale == pytest.approx(1, abs=0.005) and abs_rel < 0.015


@pytest.mark.parametrize(("still", "cause"), [(True, "stands still"), (False, "do not show one scene")])
def test_what_cannot_be_reconstructed_says_why_and_leaves_nothing(cli, model, still, cause):
    for number in range(4):
        save(f"bad/{number}.png", walk()[0][0] if still else walk(1, seed=10 + number)[0][0])
    assert cause in cli("reconstruct", "bad", "--model", "fallible", "--out", "o", status=1).stderr
    assert not Path("o").exists()


def test_a_stopped_run_goes_on_and_no_other_file_is_harmed(cli, model, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    for path in sorted(Path("walk").iterdir())[8:]:
        path.unlink()
    flags = "walk", "--model", "fallible", "--out", "o"
    with monkeypatch.context() as patch:
        patch.setattr(stages.Stages, "fuse", interrupt)
        cli("reconstruct", *flags, status=130)
    with monkeypatch.context() as patch:
        for finished in ("observe", "Adjustment"):
            patch.setattr(stages, finished, interrupt)
        assert "Placed 8 of 8" in cli("reconstruct", *flags).stderr
    mine = save("o/images/notes.txt", "mine")
    Path("walk/007.png").unlink()
    cli("reconstruct", *flags)
    assert mine.exists() and not Path("o/images/007.png").exists()
    assert (
        "holds the scene of"
        in cli("reconstruct", save("other/1.png", b"").parent, "--out", "o", "--model", "fallible", status=1).stderr
    )
    assert "not empty" in cli("reconstruct", "walk", "--out", "other", "--model", "fallible", status=1).stderr
