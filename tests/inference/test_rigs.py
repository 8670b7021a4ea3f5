"""Raw cameras photograph a tilted, textured wall, so the true range of every pixel is known."""

import json
from functools import cache
from pathlib import Path

import cv2
import numpy as np
import pytest
import yaml
from PIL import Image

import depthcli
from depthcli import Camera, DepthcliError
from depthcli.geometry.resize import resize_image
from depthcli.io.images import read_image
from depthcli.io.video_writer import VideoWriter
from support import noise_image, plane, save

SIZE = (336, 188)
KS = np.array([[[250, 0, 171], [0, 251, 90], [0, 0, 1]], [[254, 0, 160], [0, 253, 99], [0, 0, 1]]], float)
DS = np.array([[-0.2, 0.05, 0.002, -0.001, 0], [-0.22, 0.06, -0.001, 0.001, 0]])
FISHEYE = np.array([0.03, -0.01, 0.004, 0])
TURN, SHIFT = np.array([0.02, -0.03, 0.015]), np.array([-0.12, 0.001, 0.002])
R = cv2.Rodrigues(TURN)[0]
MOTION = np.block([[R, SHIFT[:, None]], [0, 0, 0, 1]])
NORMAL, DISTANCE = np.array([0, 0.6, 0.8]), 1.2
PAINT = resize_image(noise_image(260, 260), (1300, 1300))


def points(side, fisheye=False):
    """In the left camera's axes."""
    pixels = np.stack(np.meshgrid(*map(np.arange, SIZE)), -1).reshape(-1, 1, 2).astype(float)
    undistort, lens = (cv2.fisheye.undistortPoints, FISHEYE) if fisheye else (cv2.undistortPoints, DS[side])
    rays = np.c_[undistort(pixels, KS[side], lens)[:, 0], np.ones(len(pixels))]
    origin, rays = (-R.T @ SHIFT, rays @ R) if side else (np.zeros(3), rays)
    return (origin + rays * ((DISTANCE - origin @ NORMAL) / (rays @ NORMAL))[:, None]).reshape(*SIZE[::-1], 3)


@cache
def raw(side, fisheye=False):
    place = (points(side, fisheye)[..., :2] * 250 + 650).astype(np.float32)
    return cv2.remap(PAINT, place, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)


def assert_is_the_wall(depth, camera):
    """Its distance from the camera holds however rectification has turned the axes."""
    cloud = camera.back_project(depth)[20:-20, 60:-20].reshape(-1, 3)
    normal = np.linalg.lstsq(cloud, np.ones(len(cloud)), rcond=None)[0]
    assert 1 / np.linalg.norm(normal) == pytest.approx(DISTANCE, rel=0.01)
    assert np.median(np.abs(cloud @ normal - 1)) < 0.01


def opencv(name="rig.yml", keys="K1 D1 K2 D2 R T", unit=1000, rotation=R):
    file = cv2.FileStorage(name, cv2.FILE_STORAGE_WRITE)
    for key, value in zip(keys.split(), (KS[0], DS[:1], KS[1], DS[1:], rotation, unit * SHIFT[:, None]), strict=True):
        if key != "-":
            file.write(key, value)
    file.release()
    return (name,)


def dump(name, content):
    return save(name, yaml.safe_dump(json.loads(json.dumps(content, default=np.ndarray.tolist))))


def ros_parts():
    first, second, *projections = cv2.stereoRectify(KS[0], DS[0], KS[1], DS[1], SIZE, R, SHIFT[:, None])[:4]
    return zip(KS, DS, (first, second), projections, strict=True)


def ros():
    names = "camera_matrix", "distortion_coefficients", "rectification_matrix", "projection_matrix"
    files = [{name: {"data": one.ravel()} for name, one in zip(names, part, strict=True)} for part in ros_parts()]
    return [dump(f"{side}.yaml", file | {"distortion_model": "plumb_bob"}) for side, file in enumerate(files)]


def ost():
    text = ""
    for side, part in zip(("left", "right"), ros_parts(), strict=True):
        text += f"# oST version 5.0 parameters\n[image]\nwidth\n336\nheight\n188\n[narrow_stereo/{side}]\n"
        for name, one in zip(("camera matrix", "distortion", "rectification", "projection"), part, strict=True):
            text += f"{name}\n{' '.join(map(str, one.ravel()))}\n\n"
    return (save("ost.txt", text),)


def kalibr_camera(side, fisheye=False):
    lens = {"distortion_model": "radtan", "distortion_coeffs": DS[side, :4]}
    lens = {"distortion_model": "equidistant", "distortion_coeffs": FISHEYE} if fisheye else lens
    return lens | {"camera_model": "pinhole", "intrinsics": KS[side].ravel()[[0, 4, 2, 5]], "resolution": SIZE}


def kalibr(fisheye=False, first=0):
    motion = np.linalg.inv(MOTION) if first else MOTION
    second = kalibr_camera(1 - first, fisheye) | {"T_cn_cnm1": motion}
    return (dump("chain.yaml", {"cam0": kalibr_camera(first, fisheye), "cam1": second}),)


def euroc():
    body = np.array([[0, -1, 0, 0.3], [1, 0, 0, -0.1], [0, 0, 1, 0], [0, 0, 0, 1.0]])
    poses = body, body @ np.linalg.inv(MOTION)
    return [dump(f"{n}.yaml", kalibr_camera(n) | {"T_BS": {"data": pose.ravel()}}) for n, pose in enumerate(poses)]


def zed():
    text = ""
    for side, k, lens in zip(("LEFT", "RIGHT"), KS, DS, strict=True):
        values = 2 * k[0, 0], 2 * k[1, 1], 2 * k[0, 2] + 0.5, 2 * k[1, 2] + 0.5, *lens
        lines = [
            f"{name}={value}"
            for name, value in zip(["fx", "fy", "cx", "cy", "k1", "k2", "p1", "p2", "k3"], values, strict=True)
        ]
        text += f"[{side}_CAM_HD]\nfx=700\nfy=700\ncx=640\ncy=360\n\n[{side}_CAM_VGA]\n" + "\n".join(lines) + "\n\n"
    stereo = "[STEREO]\nBaseline=120\nTY=1\nTZ=2\nCV_HD=0\nRX_VGA={}\nCV_VGA={}\nRZ_VGA={}\n".format(*TURN)
    return save("SN1.conf", text + stereo + "[MISC]\nSensor_ID=0\n")


def two_opencv_files():
    opencv("extrinsics.yml", "- - - - R T")
    return opencv("intrinsics.yml", "M1 D1 M2 D2 - -")


@pytest.fixture
def sgbm():
    return depthcli.load("sgbm")


@pytest.mark.parametrize(
    "write",
    [
        opencv,
        lambda: opencv("rig.xml", "cameraMatrix1 distCoeffs1 cameraMatrix2 distCoeffs2 R T", unit=1),
        lambda: opencv("rig.json", "K_left D_left K_right D_right rotation translation", rotation=TURN[:, None]),
        lambda: opencv("rig.yml", "mtxL distL mtxR distR Rot Trans"),
        two_opencv_files,
        ros,
        ost,
        kalibr,
        lambda: kalibr(first=1),
        euroc,
    ],
)
def test_a_raw_pair_is_measured_with_each_tools_calibration(sgbm, write):
    files = dict(zip(("intrinsics", "right_intrinsics"), write(), strict=False))
    found = sgbm.predict(raw(0), raw(1), **files)
    assert found.rectified and found.baseline == pytest.approx(0.12, rel=0.001)
    assert_is_the_wall(found.depth, found.camera)


def test_fisheyes(sgbm):
    found = sgbm.predict(raw(0, True), raw(1, True), intrinsics=kalibr(fisheye=True)[0])
    assert_is_the_wall(found.depth, found.camera)


def test_a_zed_file_has_a_rig_for_each_mode(sgbm):
    frame = np.hstack([resize_image(raw(side), (672, 376)) for side in (0, 1)])
    found = sgbm.predict(frame, pair="side-by-side", intrinsics=zed())
    assert_is_the_wall(found.depth[::2, ::2], found.camera.subsampled(2))
    with pytest.raises(DepthcliError, match="for views of 1280×720, 672×376, not 336×188"):
        sgbm.predict(raw(0), raw(1), intrinsics=zed())


def test_a_baseline_in_an_unclear_unit_gives_no_metres_until_it_is_stated(sgbm, caplog):
    (file,) = opencv(unit=100)
    assert sgbm.predict(raw(0), raw(1), intrinsics=file).depth is None and "--baseline" in caplog.text
    found = sgbm.predict(raw(0), raw(1), intrinsics=file, baseline=0.12)
    assert_is_the_wall(found.depth, found.camera)


def test_a_calibration_that_does_not_fit_is_named(sgbm):
    (file,) = opencv()
    with pytest.raises(DepthcliError, match=r"does not fit this pair.*exchanged"):
        sgbm.predict(raw(1), raw(0), intrinsics=file)
    rectification = depthcli.as_calibration(file).rectification(SIZE, 2)
    with pytest.raises(DepthcliError, match="already rectified"):
        sgbm.predict(*(rectification.apply(raw(side), side) for side in (0, 1)), intrinsics=file)


def test_the_rectified_view_is_written_with_its_own_camera(cli):
    save("l.png", raw(0)), save("r.png", raw(1))
    left, right = ros()
    flags = "--model", "sgbm", "--intrinsics", left, "--right-intrinsics", right, "--format", "npy", "--out", "o"
    cli("predict", "l.png", "--right", "r.png", *flags)
    record = json.loads(Path("o/l.json").read_text())
    assert_is_the_wall(np.load("o/l.depth.npy"), Camera(*record["intrinsics"], *SIZE))
    assert record["rectified"] and read_image(Path("o/l.rectified.png")).shape == raw(0).shape


def test_one_image_is_undistorted_without_blank_borders(brightness):
    found = depthcli.load(brightness).predict(raw(0), intrinsics=ros()[0])
    place = found.camera.back_project(plane(found.camera, NORMAL, DISTANCE))[..., :2] * 250 + 650
    ideal = cv2.remap(PAINT, place, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)
    assert np.abs(found.image - ideal.astype(int))[60:].mean() < 6 < np.abs(raw(0) - ideal.astype(int))[60:].mean()
    assert not depthcli.load(brightness).predict(raw(0), intrinsics=(250, 250, 171, 90)).rectified


def test_a_folder_is_undistorted_and_so_are_other_tools_predictions(cli):
    depth = points(0)[..., 2].astype(np.float32)
    save("data/images/a.png", raw(0)), save("data/depth/a.npy", depth), save("other/a.depth.npy", depth)
    save("data/dataset.toml", f"intrinsics = {KS[0].tolist()}\ndistortion = {DS[0].tolist()}")
    (frame,) = depthcli.open_dataset("folder", "data")
    assert frame.read_target() == pytest.approx(plane(frame.read_camera(SIZE), NORMAL, DISTANCE), rel=0.005)
    assert np.array_equal(frame.read_photo().pixels, frame.read_image()) and (frame.read_image() != raw(0)).any()
    scores = cli("eval", "--predictions", "other", "--data", "folder", "--root", "data", "--json").stdout
    assert json.loads(scores)["metrics"]["abs_rel"] < 1e-6


def slope(offset=0, rows=0):
    """A rectified pair of a floor, and its disparity. The right view is then moved."""
    x, y = np.meshgrid(*(np.arange(side, dtype=np.float32) for side in (400, 300)))
    right = cv2.remap(PAINT, x + 100 + (4 + (y + rows) / 15) - offset, y + 100 + rows, cv2.INTER_LINEAR)
    return PAINT[100:400, 100:500], right, 4 + y / 15


@pytest.mark.parametrize("degrees", [(1, 0, 0), (-2, 1, 3), (0.5, -3, -8), (0, 2, 0), (0.25, 0, 0)])
def test_a_turned_right_camera_is_mended_and_gives_no_metres(sgbm, degrees):
    left, right, truth = slope()
    k = Camera.centred(450, (400, 300)).matrix
    turned = cv2.warpPerspective(right, k @ cv2.Rodrigues(np.radians(degrees))[0] @ np.linalg.inv(k), (400, 300))
    found = sgbm.predict(left, turned, fov=48, baseline=0.1 if max(degrees) > 0.3 else None)
    errors = (found.values - truth)[50:-50, 70:-70]
    assert found.right_warp is not None and found.depth is None
    assert np.percentile(np.abs(errors - np.median(errors)), 90) < 1


def test_mending_keeps_disparities_that_were_positive_and_distrusts_what_the_right_view_lacks(sgbm):
    left, right, truth = slope(rows=40)
    found = sgbm.predict(left, right)
    assert np.median(np.abs(found.values - truth)[50:]) < 0.3
    assert not found.confidence[:40].any() and found.confidence[50:, 40:].mean() > 0.9


@pytest.mark.parametrize("rows", [0, 9])
def test_a_swapped_pair_is_not_taken_for_converging_cameras(sgbm, rows):
    left, right, _ = slope(rows=rows)
    with pytest.raises(DepthcliError, match="swapped"):
        sgbm.predict(right, left)


@pytest.mark.parametrize("rows", [0, 9])
def test_swapped_views_that_were_cropped_apart_are_pointed_out_once(cli, rows):
    left, right, _ = slope(offset=30, rows=rows)
    for name in "ab":
        save(f"l/{name}.png", left), save(f"r/{name}.png", right)
    assert cli("predict", "r", "--right", "l", "--model", "sgbm").stderr.count("inside out") == 1
    assert "inside out" not in cli("predict", "l", "--right", "r", "--model", "sgbm").stderr


def test_a_mended_pair_has_no_cloud_and_says_why(cli):
    left, right, _ = slope(rows=9)
    save("l.png", left), save("r.png", right)
    command = "predict", "l.png", "--right", "r.png", "--model", "sgbm", "--fov", 50, "--baseline", 0.1
    assert "Metres need the rig's calibration" in cli(*command).stderr
    assert "mended disparity has no true shape" in cli(*command, "--format", "ply", status=1).stderr


def mpo(path, left, right, kind=0x020002):
    Image.fromarray(left).save(path, "MPO", save_all=True, append_images=[Image.fromarray(right)], quality=95)
    data = bytearray(Path(path).read_bytes())
    entries = data.index((0x030000).to_bytes(4, "little"), data.index(b"MPF\0") + 50)
    for at in (entries, entries + 16):
        data[at : at + 4] = kind.to_bytes(4, "little")
    return save(path, bytes(data))


def spatial_heic(path, left, right):
    Image.fromarray(right).save(path, save_all=True, append_images=[Image.fromarray(left)], quality=90)
    group = b"\0\0\0\x1cster" + b"".join(number.to_bytes(4) for number in (0, 9, 2, 2, 1))
    return save(path, Path(path).read_bytes() + (8 + len(group)).to_bytes(4) + b"free" + group)


@pytest.mark.parametrize(
    ("write", "pair"),
    [
        (lambda left, right: save("a.png", np.hstack([left, 0 * left[:, :1], right])), "side-by-side"),
        (lambda left, right: save("a.png", np.hstack([right, left])), "cross-eyed"),
        (lambda left, right: save("a.png", np.vstack([left, right])), "top-bottom"),
        (lambda left, right: save("a.JPS", np.hstack([right, left]), format="JPEG", quality=95), None),
        (lambda left, right: mpo("a.mpo", left, right), None),
        (lambda left, right: spatial_heic("a.heic", left, right), None),
    ],
)
def test_both_views_in_one_file(sgbm, write, pair):
    left, right, truth = slope()
    assert np.median(np.abs(sgbm.predict(write(left, right), pair=pair).values - truth)) < 0.3


def test_a_file_that_states_its_order_may_be_all_negative_and_a_preview_is_no_second_view(sgbm):
    left, right, truth = slope(offset=50)
    assert np.std((sgbm.predict(mpo("a.mpo", left, right)).values - truth)[20:-20, 40:-80]) < 0.5
    with pytest.raises(DepthcliError, match="needs two views"):
        sgbm.predict(mpo("b.jpg", left, right, kind=0x010001))


def test_a_single_image_model_gets_the_left_view(brightness):
    left, right, _ = slope()
    assert np.array_equal(depthcli.load(brightness).predict(np.hstack([right, left]), pair="cross-eyed").image, left)


def clip(path, frames, rate):
    with VideoWriter(Path(path), rate) as writer:
        for number, frame in enumerate(frames):
            writer.write(number / rate, np.dstack([frame, np.full(frame.shape[:2], 255, np.uint8)]))
    return path


def test_two_videos_pair_by_time_and_a_dark_frame_stops_nothing(cli):
    left, right, truth = slope()
    moving = [[np.roll(view, 12 * step, axis=1) * np.uint8(step > 0) for step in range(8)] for view in (left, right)]
    clip("l.mp4", moving[0][::2], 10), clip("r.mp4", moving[1][:6], 20)
    flags = "--model", "sgbm", "--fov", 50, "--baseline", 0.1, "--format", "npy,png16,preview", "--out", "o"
    cli("predict", "l.mp4", "--right", "r.mp4", *flags)
    maps = sorted(Path("o/l.frames").glob("*.disparity.npy"))
    assert len(maps) == 3 and all(np.median(np.abs(np.load(path) - truth)) < 0.3 for path in maps[1:])
    assert Path("o/l.frames/000002.depth.png").exists() and Path("o/l.preview.mp4").exists()


def test_a_side_by_side_video_gets_one_warp(cli):
    frames = [np.hstack(slope(offset=offset, rows=8)[:2]) for offset in (10, 16)]
    cli("predict", clip("a.mp4", frames, 10), "--pair", "side-by-side", "--model", "sgbm", "--format", "npy")
    first, second = (np.load(path) for path in sorted(Path("predictions/a.frames").glob("*.npy")))
    assert np.median(first - second) == pytest.approx(6, abs=0.2) and np.percentile(second, 5) > 0


def test_distrusted_points_stay_out_of_the_cloud(cli):
    left, right, _ = slope()
    right = right.copy()
    right[100:200, 150:250] = noise_image(100, 100)
    save("l.png", left), save("r.png", right)

    def count(*flags):
        cli("predict", "l.png", "--right", "r.png", "--fov", 50, "--baseline", 0.1, "--format", "ply", *flags)
        return int(Path("predictions/l.ply").read_bytes().split(b"\n")[2].split()[-1])

    assert 0.7 * 400 * 300 < count() < count("--min-confidence", 0) - 3000
