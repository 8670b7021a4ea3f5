import random
import struct

import h5py
import numpy as np
import pytest
from scipy.io import savemat

import depthcli
from depthcli import DepthcliError
from depthcli.metrics.protocol import crop_slices
from depthcli_datasets import sintel
from depthcli_datasets.synthetic.render import Pose, render
from depthcli_datasets.synthetic.rooms import furnish
from depthcli_datasets.tum import associate
from support import millimetres, noise_image, save

IMAGE = noise_image()
RAMP = np.linspace(1, 5, 48 * 64, dtype=np.float32).reshape(48, 64)


def splits_of(dataset):
    return {frame.name.rpartition("/")[2]: frame.split for frame in dataset.frames}


@pytest.mark.parametrize(
    "name", ["nyu", "scannet", "sintel", "kitti", "middlebury", "eth3d", "sceneflow", "tum", "7scenes"]
)
def test_missing_data_says_where_to_get_it(cli, name):
    assert "Expected" in cli("data", "info", name, status=1).stderr
    assert "Expected" in cli("data", "info", name, "--root", ".", status=1).stderr


def test_the_root_comes_from_the_environment_then_the_data_folder(tmp_path, monkeypatch):
    for home, value in (("data", 1000), ("elsewhere", 2000)):
        (save(f"{home}/nyu/test/a/rgb_1.jpg", IMAGE), save(f"{home}/nyu/test/a/sync_depth_1.png", millimetres(value)))
    assert depthcli.open_dataset("nyu").frames[0].read_target()[0, 0] == 1
    monkeypatch.setenv("DEPTHCLI_DATA", str(tmp_path / "elsewhere"))
    assert depthcli.open_dataset("nyu").frames[0].read_target()[0, 0] == 2


def test_nyu_in_the_bts_layout(tmp_path):
    folders = [
        "official_splits/test/kitchen",
        "official_splits/train/kitchen",
        "sync/den_0001a",
        "sync/den_0001b",
        "sync/hall_0002",
    ]
    for number, folder in enumerate(folders):
        (
            save(f"x/{folder}/rgb_{number:05d}.jpg", IMAGE),
            save(f"x/{folder}/sync_depth_{number:05d}.png", millimetres(2500)),
        )
    dataset = depthcli.open_dataset("nyu", tmp_path)
    splits = splits_of(dataset)
    assert splits["rgb_00000"] == "test" and "rgb_00001" not in splits
    assert splits["rgb_00002"] == splits["rgb_00003"] != splits["rgb_00004"]
    assert dataset.frames[0].read_target()[0, 0] == 2.5
    assert crop_slices(dataset.protocol.crop, (640, 480)) == (slice(45, 471), slice(41, 601))


def test_nyu_keeps_every_recording_and_reports_what_it_leaves_out(tmp_path):
    for folder in ("sync/den_0001a", "sync/nyu_office_0", "sync/nyu_office_1", "sync/attic", "train/kitchen"):
        for number in (1, 2):
            save(f"{folder}/rgb_{number}.jpg", IMAGE), save(f"{folder}/sync_depth_{number}.png", millimetres(2500))
    dataset = depthcli.open_dataset("nyu", tmp_path)
    assert {frame.scene for frame in dataset.frames} == {"den_0001", "nyu_office_0", "nyu_office_1", "attic"}
    (problem,) = dataset.problems
    assert problem.startswith(f"{tmp_path / 'train/kitchen'}: its 2 frames are left out")
    (tmp_path / "sync").rename(tmp_path / "renamed")
    assert len(depthcli.open_dataset("nyu", tmp_path / "renamed").frames) == 6


def test_nyu_labelled_mat(tmp_path):
    with h5py.File(tmp_path / "nyu_depth_v2_labeled.mat", "w") as file:
        file["images"], file["depths"], file["rawDepths"] = [IMAGE.T] * 3, [RAMP.T + 1] * 3, [RAMP.T] * 3
        names = [
            file.create_dataset(f"#refs#/{i}", data=np.array([[ord(c)] for c in f"room_000{i}"], np.uint16)).ref
            for i in range(3)
        ]
        file.create_dataset("scenes", data=[names], dtype=h5py.ref_dtype)
    with pytest.raises(DepthcliError, match=r"splits\.mat"):
        depthcli.open_dataset("nyu", tmp_path)
    savemat(tmp_path / "splits.mat", {"testNdxs": np.uint16([[1]]), "trainNdxs": np.uint16([[2], [3]])})
    (frame,) = depthcli.open_dataset("nyu", tmp_path).split("test")
    assert (frame.name, frame.scene) == ("rgb_00000", "room_0000")
    assert np.array_equal(frame.read_image(), IMAGE) and np.array_equal(frame.read_target(), RAMP)
    assert np.array_equal(depthcli.open_dataset("nyu", tmp_path, filled=True).frames[0].read_target(), RAMP + 1)


def test_nyu_fastdepth(tmp_path):
    for name in ("train/den_0001/00001.h5", "val/official/00002.h5"):
        with h5py.File(save(tmp_path / "nyudepthv2" / name, b""), "w") as file:
            file["rgb"], file["depth"] = IMAGE.transpose(2, 0, 1), RAMP
    dataset = depthcli.open_dataset("nyu", tmp_path)
    assert splits_of(dataset) == {"00001": "train", "00002": "test"}
    assert np.array_equal(dataset.frames[1].read_image(), IMAGE) and np.array_equal(
        dataset.frames[1].read_target(), RAMP
    )


def dpt_bytes(depth):
    return b"PIEH" + struct.pack("<2i", *depth.shape[::-1]) + depth.astype("<f4").tobytes()


CAM = b"PIEH" + struct.pack("<21d", 70, 0, 31.5, 0, 71, 23.5, 0, 0, 1, *[0] * 12)


def test_sintel_depth_without_its_sky(tmp_path):
    depth = RAMP.copy()
    depth[0, :2] = 1e11, 1e5
    save("a/training/clean/alley_2/frame_0001.png", IMAGE)
    (
        save("b/training/depth/alley_2/frame_0001.dpt", dpt_bytes(depth)),
        save("b/training/camdata_left/alley_2/frame_0001.cam", CAM),
    )
    (frame,) = depthcli.open_dataset("sintel", tmp_path, rendering="clean").frames
    assert frame.read_target()[0, :3].tolist() == [0, 0, RAMP[0, 2]]
    assert frame.read_camera((64, 48)).values == (70, 71, 31.5, 23.5)


def test_sintel_stereo(tmp_path):
    occluded, outside = np.zeros((2, 48, 64), np.uint8)
    occluded[0, 0], outside[0, 1] = 1, 255
    parts = {"final_left": IMAGE, "final_right": IMAGE, "occlusions": occluded, "outofframe": outside}
    for part, content in (parts | {"disparities": np.tile(np.uint8([80, 102, 0]), (48, 64, 1))}).items():
        save(f"training/{part}/ambush_4/frame_0004.png", content)
    (frame,) = depthcli.open_dataset("sintel", tmp_path).frames
    assert frame.read_target()[0, :3].tolist() == [321.59375, 0, 321.59375]
    assert frame.visible()[0, :3].tolist() == [False, True, True]


def test_random_dpt_files_read_back():
    draw = np.random.default_rng(0)
    for _ in range(30):
        depth = draw.uniform(0.1, 900, draw.integers(1, 30, 2)).astype(np.float32)
        assert np.array_equal(sintel.read_dpt(save("a.dpt", dpt_bytes(depth))), depth)


@pytest.mark.parametrize(
    ("read", "whole"), [(sintel.read_dpt, dpt_bytes(RAMP[:3, :4])), (sintel.read_cam, CAM)], ids=["dpt", "cam"]
)
def test_cut_and_lying_sintel_files_are_named(read, whole):
    draw = random.Random(0)
    lies = [whole[:4] + lie + whole[12:] for lie in (b"\xff" * 8, b"\xff\xff\xff\x7f" * 2, bytes(8))]
    for data in [whole[: draw.randrange(len(whole))] for _ in range(30)] + lies + [b"HEIP" + whole[4:], whole + b"x"]:
        with pytest.raises(DepthcliError, match=r"bad\.bin: cannot be read"):
            read(save("bad.bin", data))


def test_kitti_depth_with_the_eigen_list(tmp_path):
    drives = [f"2011_09_26_drive_000{n}_sync" for n in (1, 2)]
    for drive in drives:
        for number in (4, 5, 6):
            save(f"raw/2011_09_26/{drive}/image_02/data/{number:010d}.png", IMAGE)
        for number in (5, 6):
            save(f"annotated/train/{drive}/proj_depth/groundtruth/image_02/{number:010d}.png", millimetres(2560))
    save(
        "raw/2011_09_26/calib_cam_to_cam.txt",
        "P_rect_02: 70 0 30 4 0 70 20 0 0 0 1 0\nP_rect_03: 70 0 30 -31 0 70 20 0 0 0 1 0",
    )
    save("eigen_test_files_with_gt.txt", f"2011_09_26/{drives[1]}/image_02/data/0000000005.png None 721.5")
    dataset = depthcli.open_dataset("kitti", tmp_path)
    (test,) = dataset.split("test")
    assert len(dataset.frames) == 3 and not dataset.problems
    assert (test.scene, test.read_target()[0, 0], test.read_camera((64, 48)).values) == (
        drives[1],
        10,
        (70, 70, 30, 20),
    )
    assert crop_slices(dataset.protocol.crop, (1242, 375)) == (slice(153, 371), slice(44, 1197))


def test_kitti_stereo(tmp_path):
    for part in ("training/image_2", "training/image_3", "testing/image_2"):
        save(f"{part}/000046_10.png", IMAGE), save(f"{part}/000046_11.png", IMAGE)
    (
        save("training/disp_occ_0/000046_10.png", millimetres(384)),
        save("training/disp_noc_0/000046_10.png", millimetres(0)),
    )
    dataset = depthcli.open_dataset("kitti", tmp_path)
    (frame,) = dataset.frames
    assert frame.read_target()[0, 0] == 1.5 and not frame.visible().any() and dataset.protocol.pooled_outliers
    assert dataset.protocol.name == "KITTI 2015"


def test_kitti_stereo_with_only_non_occluded_disparity(tmp_path):
    save("training/image_2/000046_10.png", IMAGE), save("training/image_3/000046_10.png", IMAGE)
    save("training/disp_noc_0/000046_10.png", millimetres(384))
    dataset = depthcli.open_dataset("kitti", tmp_path)
    (frame,) = dataset.frames
    assert frame.read_target()[0, 0] == 1.5 and frame.visible().all()
    assert "non-occluded" in dataset.protocol.name and dataset.protocol.pooled_outliers


@pytest.mark.parametrize(
    ("name", "images", "truths", "takes"),
    [
        ("middlebury", "trainingQ", "trainingQ", ("Piano", "PianoL")),
        ("eth3d", "two_view_training", "two_view_training_gt", ("yard_1l", "yard_2s")),
    ],
)
def test_two_view_sets(tmp_path, name, images, truths, takes):
    disparity, mask = RAMP.copy(), np.full((48, 64), 255, np.uint8)
    disparity[0, 0], mask[0, 1] = np.inf, 128
    for take in takes:
        save(f"{images}/{take}/im0.png", IMAGE), save(f"{images}/{take}/im1.png", IMAGE)
        save(f"{truths}/{take}/disp0GT.pfm", disparity), save(f"{truths}/{take}/mask0nocc.png", mask)
    first, second = depthcli.open_dataset(name, tmp_path).frames
    assert first.scene == second.scene
    assert first.read_target()[0, :2].tolist() == [0, RAMP[0, 1]] and first.visible()[0, :3].tolist() == [
        True,
        False,
        True,
    ]


def test_sceneflow(tmp_path):
    for part, value in (("TRAIN", 1), ("TEST", 2)):
        for side in ("left", "right"):
            save(f"one/frames_finalpass/{part}/A/0000/{side}/0006.png", IMAGE)
            save(f"two/disparity/{part}/A/0000/{side}/0006.pfm", RAMP * value + (side == "right"))
    (frame,) = depthcli.open_dataset("sceneflow", tmp_path).split("test")
    assert (frame.read_target()[0, 0], frame.read("disparity.1")[0, 0]) == (2, 3)


def test_tum(tmp_path):
    folder = tmp_path / "rgbd_dataset_freiburg3_office"
    for stream, times, content in (("rgb", (1.0, 1.03, 1.5), IMAGE), ("depth", (1.019, 1.6), millimetres(7500))):
        save(folder / f"{stream}.txt", "# comment\n" + "".join(f"{t} {stream}/{t}.png\n" for t in (*times, 9)))
        for time in times:
            save(folder / f"{stream}/{time}.png", content)
    dataset = depthcli.open_dataset("tum", tmp_path)
    (frame,) = dataset.frames
    assert (frame.image.name, frame.read_target()[0, 0], frame.camera.fx) == ("1.03.png", 1.5, 535.4)
    assert len(dataset.problems) == 2 and "1 of the files that it lists are absent" in dataset.problems[0]
    assert associate([(0, "a"), (0.01, "b")], [(0.009, "x"), (0.018, "y")]) == [("a", "y"), ("b", "x")]


def test_seven_scenes(tmp_path):
    depth = millimetres(1500)
    depth[:, :32] = 65535
    for sequence in (1, 2):
        (
            save(f"chess/seq-0{sequence}/frame-000000.color.png", IMAGE),
            save(f"chess/seq-0{sequence}/frame-000000.depth.png", depth),
        )
    save("chess/TestSplit.txt", "sequence2\r\n")
    (frame,) = depthcli.open_dataset("7scenes", tmp_path).split("test")
    assert frame.name == "chess/seq-02/frame-000000.color"
    assert frame.read_target()[24, [20, 40]] == pytest.approx([0, 1.5], abs=0.01)


def seven_scenes_frame(tmp_path, focal):
    """A post at 0.5 m before a wall at 3 m."""
    depth = millimetres(3000, 640, 480)
    depth[:, 500:560] = 500
    save("flat/frame-000000.color.jpg", noise_image(640, 480)), save("flat/frame-000000.depth.png", depth)
    if focal:
        save("flat/camera-intrinsics.txt", f"{focal} 0 320\n0 {focal} 240\n0 0 1")
    (frame,) = depthcli.open_dataset("7scenes", tmp_path).frames
    return frame.read_target(), frame.read_camera((640, 480)).values


@pytest.mark.parametrize("focal", [None, 585], ids=["original", "raw export"])
def test_seven_scenes_depth_is_registered_to_colour(tmp_path, focal):
    depth, camera = seven_scenes_frame(tmp_path, focal)
    assert camera == (525, 525, 320, 240)
    # Column 500 moves to 320 + 525 × (180/585 - 0.0079 - 0.02556/0.5) / 1.0065, in front of the wall that lands there.
    assert depth[240, 450:502] == pytest.approx(0.503, abs=0.002)
    assert depth[240, [448, 530]] == pytest.approx(3, abs=0.02)
    assert not depth[240, 504:525].any(), "the depth camera did not see behind the post"
    assert np.flatnonzero(depth[:, 320])[[0, -1]].tolist() == [20, 449]


def test_seven_scenes_exports_with_another_camera_are_already_registered(tmp_path):
    depth, camera = seven_scenes_frame(tmp_path, 525)
    assert camera == (525, 525, 320, 240) and depth[0, 499:501].tolist() == [3, 0.5]


def test_synthetic_rooms_follow_their_seed():
    def image(**options):
        return depthcli.open_dataset("synthetic", resolution="32x24", **options).frames[0].read_image()

    assert np.array_equal(image(), image(rooms=3)) and not np.array_equal(image(), image(room_seed=1))
    depths = [frame.read_target() for frame in depthcli.open_dataset("synthetic", resolution="32x24", rooms=40).frames]
    assert np.min(depths) > 0.05 and np.max(depths) < 10


def test_rays_parallel_to_the_walls_still_hit_them():
    random = np.random.default_rng(0)
    level = Pose(np.float32([0, 1.4, 0]), np.diag(np.float32([-1, -1, 1])))
    depth = render(furnish(random), level, depthcli.Camera.centred(30, (33, 25)), random).depth
    assert np.isfinite(depth).all() and depth.min() > 0


def test_camvid_stands_things_on_the_road(tmp_path):
    classes = np.zeros((100, 60), np.uint8)
    classes[30:60], classes[60:], classes[55:80, 10:20], classes[0, 0] = 1, 3, 8, 11  # building, road, car
    save("CamVid/train/0006R0_f1.png", noise_image(60, 100)), save("CamVid/trainannot/0006R0_f1.png", classes)
    (frame,) = depthcli.open_dataset("camvid", tmp_path)
    inverse = frame.read_target()
    assert (inverse[40, 40], inverse[60, 15]) == (inverse[60, 40], inverse[80, 15]) and inverse[80, 15] > inverse[
        60, 40
    ]
    assert inverse[40, 15] == 0, "the building's foot is hidden behind the car"
    assert frame.read("sky")[[0, 1, 40], 0].tolist() == [-1, 1, 0]
