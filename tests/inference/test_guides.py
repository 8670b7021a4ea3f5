import json
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import depthcli
from depthcli import Camera, DepthcliError, Prediction
from depthcli.evaluation.guided import interpolated
from depthcli.geometry.resize import resize_image, resize_nearest
from depthcli.guiding.blas import serial_blas
from depthcli.guiding.completion import fill
from depthcli.guiding.preparing import prepare
from depthcli.guiding.readings import Readings
from depthcli.guiding.refinement import on_grid, refine
from depthcli.guiding.registration import check_registration
from depthcli.inference.guiding import guided
from depthcli.io.guides import read_guide
from depthcli.kinds import Kind
from fallible import SIZE, install_fallible, walk
from support import room, save, write_clip


@pytest.fixture
def scene(install):
    images, depths, *_ = walk()
    return SimpleNamespace(model=install_fallible(install, images, depths), image=images[0], depth=depths[0])


def points(depth, count):
    return depth * (np.random.default_rng(0).random(depth.shape) < count / depth.size)


def abs_rel(found, truth):
    return np.abs(found / truth - 1).mean()


def test_one_point_sets_the_scale_and_nothing_else(scene):
    plain, found = scene.model.predict(scene.image), scene.model.predict(scene.image, known=[(100, 50, 7.5)])
    np.testing.assert_allclose(found.values, plain.values * 7.5 / plain.values[50, 100], rtol=2e-3)
    assert found.kind == "depth" and found.guidance.ratio == pytest.approx(7.5 / plain.values[50, 100])


def test_two_points_give_inverse_depth_its_metres(install):
    images, depths, *_ = walk()
    model, depth = install_fallible(install, images, depths, "inverse", error=0), depths[0]
    known = [(x, y, depth[y, x]) for x, y in ((128, 185), (128, 40))]
    found = model.predict(images[0], known=known)
    assert found.kind == "depth" and abs_rel(found.values, depth) < 2e-3
    with pytest.raises(DepthcliError, match="two different depths"):
        model.predict(images[0], known=known[:1])


@pytest.mark.parametrize("pattern", ["points", "holes", "low-res"])
def test_it_beats_interpolation_and_keeps_the_readings(scene, pattern):
    depth, blocks = scene.depth, resize_nearest(np.random.default_rng(0).random((6, 8)) > 0.25, SIZE)
    guide = {"points": points(depth, 300), "holes": depth * blocks, "low-res": resize_nearest(depth, (32, 24))}[pattern]
    found = scene.model.predict(scene.image, guide=guide).values
    assert abs_rel(found, depth) < 0.7 * abs_rel(resize_image(interpolated(guide), SIZE), depth)
    if pattern != "low-res":
        assert np.mean(found[guide > 0] == guide[guide > 0]) > 0.99


@pytest.mark.parametrize("pattern", ["points", "holes", "finer", "low-res"])
def test_a_large_images_floor_stays_flat_and_its_sky_and_readings_stay(pattern):
    size, rows = (1920, 1440), np.arange(1440, dtype=np.float32)[:, None].repeat(1920, 1)
    floor = np.where(rows < 300, np.inf, 2000 / (rows + 100)).astype(np.float32)
    image, camera = np.full((1440, 1920, 3), 128, np.uint8), Camera.centred(1500, size)
    prediction = Prediction(1.3 * floor, Kind.DEPTH, image, camera, "fov", "", fields={"sky": rows < 300})
    whole = np.nan_to_num(floor, posinf=0)
    holes = whole * resize_nearest(np.random.default_rng(0).random((6, 8)) > 0.25, size)
    guide = {
        "points": points(whole, 500), "holes": holes, "finer": resize_nearest(holes, (1600, 1200)),
        "low-res": resize_nearest(whole, (256, 192)),
    }[pattern]  # fmt: skip
    found = guided(replace(prediction, input_size=(434, 322)), guide, 1, ())
    assert found.sky[:280].all() and not found.sky[320:].any() and abs_rel(found.values[340:], floor[340:]) < 3e-3
    if guide.shape == floor.shape:
        assert np.median(np.abs(2000 * np.diff(1 / found.values[340:], axis=0) - 1)) < 0.045
        np.testing.assert_allclose(found.values[guide > 0], guide[guide > 0], rtol=1e-6)


def test_a_few_known_points_leave_a_large_image_its_detail_and_add_no_texture():
    random = np.random.default_rng(0)
    depth = random.uniform(2, 2.02, (1200, 1600)).astype(np.float32)
    image = resize_nearest(random.integers(256, size=(60, 80, 3), dtype=np.uint8), (1600, 1200))
    prediction = Prediction(depth, Kind.DEPTH, image, Camera.centred(1500, (1600, 1200)), "", "", input_size=(434, 322))
    found = guided(prediction, None, None, [(9, 7, 3), (1500, 1100, 4), (800, 100, 2.5)])
    assert np.percentile(np.abs(np.diff(np.log(found.values / depth))), 99) < 3e-3


@pytest.mark.parametrize("across", [0, 1], ids=["interlaced", "chequered"])
@pytest.mark.parametrize("phase", [0, 1])
def test_regular_holes_are_filled(scene, across, phase):
    rows, columns = np.indices(scene.depth.shape)
    guide = scene.depth * ((rows + across * columns) % 2 == phase)
    assert abs_rel(scene.model.predict(scene.image, guide=guide).values, scene.depth) < 0.01


@pytest.mark.parametrize("count", [2000, 10**6])
def test_stray_readings_leave_no_spikes(scene, count):
    guide = points(scene.depth, count)
    strays = np.random.default_rng(1).choice(np.flatnonzero(guide), 30, replace=False)
    guide.flat[strays] *= np.resize([2.5, 0.4], 30)
    found = scene.model.predict(scene.image, guide=guide)
    assert np.abs(found.values / scene.depth - 1).flat[strays].max() < 0.15 and found.guidance.rejected >= 30


def test_lidar_that_shows_through_a_near_thing_is_dropped(install):
    depth, image = np.full((96, 128), 12, np.float32), np.full((96, 128, 3), 60, np.uint8)
    depth[30:70, 40:90], image[30:70, 40:90] = 4, 200
    guide = np.zeros_like(depth)
    guide[::2, ::2] = depth[::2, ::2]
    guide[39:62:4, 45:56:2] = 12
    found = install_fallible(install, [image], [depth]).predict(image, guide=guide).values
    assert found[34:66, 44:86].max() < 4.2


def test_the_sky_stays_infinite_unless_it_was_measured(install):
    class Skyward(depthcli.Network):
        def forward(self, views):
            return depthcli.Output(1 + views.image[:, 0], sky=views.image[:, 2])

    install(depthcli.ModelSpec("skyward", "", Skyward, pretrained=True, writes=("sky",)))
    model, image = depthcli.load("skyward", device="cpu"), np.zeros((48, 64, 3), np.uint8)
    image[:16, :, 2] = 255
    outdoors = model.predict(image, known=[(5, 40, 9)])
    assert np.isinf(outdoors.values[:16]).all() and outdoors.values[16:] == pytest.approx(9, rel=1e-3)
    assert not model.predict(image, guide=np.full((12, 16), 2.0)).sky.any()
    with pytest.raises(DepthcliError, match="only sky"):
        model.predict(image, known=[(5, 5, 9)])


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda depth: depth.T, "Turn it upright"),
        (lambda depth: depth[:, :200], "not the shape"),
        (lambda depth: 0 * depth, "no readings"),
        (lambda depth: 1000 * depth, "1000 for millimetres"),
        (lambda depth: (5000 * depth).astype(np.uint16), "5000 for TUM"),
        (lambda depth: depth[:, ::-1], "mirrored"),
        (lambda depth: depth[::-1], "upside down"),
        (lambda depth: np.pad(depth, ((0, 0), (31, 0)))[:, :256], "shifted"),
        (lambda depth: 9 / depth, "disparity"),
    ],
)
def test_a_wrong_guide_is_refused_with_its_cause(install, spoil, cause):
    frame = room(SIZE)
    model = install_fallible(install, [frame.read_image()], [frame.read_target()])
    with pytest.raises(DepthcliError, match=cause):
        model.predict(frame.read_image(), guide=spoil(frame.read_target()))


def lumps(seed):
    return np.exp(0.2 * resize_image(np.random.default_rng(seed).normal(size=(9, 12)).astype(np.float32), SIZE))


def test_a_mirror_that_misleads_the_model_does_not_make_its_guide_another_frames():
    depth, mirror = lumps(0), np.s_[30:130, 60:180]
    predicted = depth.copy()
    predicted[mirror] = 1.5 / depth[mirror] ** 3
    check_registration(1 / predicted, Readings.from_map(points(depth, 500), SIZE))


def test_a_shift_that_spoils_nearly_as_many_steps_as_it_mends_is_only_doubted(caplog):
    depth, predicted = lumps(25) ** 0.12, lumps(25) ** 0.12
    depth[50:140, 60:140] *= 2
    predicted[50:140, 111:191] *= 2  # the model misplaces one thing, and has the rest right
    check_registration(1 / predicted, Readings.from_map(points(depth, 100), SIZE))
    assert "Is it registered" in caplog.text


def test_another_frames_guide_is_refused():
    with pytest.raises(DepthcliError, match="another frame's"):
        check_registration(1 / lumps(1), Readings.from_map(lumps(0), SIZE))


@pytest.mark.parametrize("known", ["1,2", "1,2,3,5", "1,2,0", "1,2,nan", "x,2,3"])
def test_a_mistyped_point_is_bad_usage(cli, scene, known):
    assert (
        "known point"
        in cli("predict", save("a.png", scene.image), "--model", "fallible", "--known", known, status=2).stderr
    )


def test_a_folder_pairs_by_name_and_the_record_says_what_guided(cli, scene):
    for name in ("rgb_007", "rgb_008"):
        save(f"in/{name}.png", scene.image)
    save("in/depth/7.depth.png", (256 * scene.depth).astype(np.uint16))
    flags = "--model", "fallible", "--guide", "in/depth", "--guide-scale", 256, "--format", "npy", "--out", "o"
    assert "rgb_008.png" in cli("predict", "in", *flags, status=1).stderr
    record = json.loads(Path("o/rgb_007.json").read_text())
    assert (record["guide"], record["guidance"]["readings"]) == ("../in/depth/7.depth.png", scene.depth.size)
    assert abs_rel(np.load("o/rgb_007.depth.npy"), scene.depth) < 2e-3


def test_a_stereo_pair_with_no_calibration_gets_metres():
    frame = depthcli.open_dataset("synthetic", task="stereo", rooms=1, clutter=0, resolution=SIZE).frames[0]
    depth = 40 / frame.read_target()
    found = depthcli.load("stereo").predict(frame.read_image(), frame.read_right(), guide=points(depth, 20))
    assert found.kind == "depth" and np.median(np.abs(found.values / depth - 1)) < 0.03


def test_a_known_point_follows_undistortion(scene):
    lens = depthcli.Calibration(200, 200, (127.5, 95.5), SIZE, distortion=(-0.3, 0.05, 0, 0))
    image = scene.image.copy()
    image[29:32, 39:42] = (255, 0, 255)
    found = scene.model.predict(image, intrinsics=lens, known=[(40, 30, 1.234)])
    assert found.image.reshape(-1, 3)[np.abs(found.values - 1.234).argmin(), 1] < 40


def test_a_videos_guides_carry_to_the_frames_between(cli, install):
    images, depths, *_ = walk()
    install_fallible(install, images, [depth * 1.6 for depth in depths])
    for number in (0, 6):
        save(f"guides/{number}.npy", depths[number])
    cli(
        "predict",
        write_clip("w.mp4", images[:10]),
        "--model",
        "fallible",
        "--guide",
        "guides",
        "--format",
        "npy",
        "--out",
        "o",
    )
    assert max(abs_rel(np.load(f"o/w.frames/{n:06d}.depth.npy"), depths[n]) for n in range(10)) < 0.03


@pytest.mark.parametrize(("accuracy", "is_metric"), [("absolute", True), ("relative", False)])
def test_a_portrait_photos_levels_are_disparity(monkeypatch, accuracy, is_metric):
    class Levels:
        def __init__(self):
            self.info = {"metadata": {"representation_type": 1, "d_min": 0.25, "d_max": 2}}

        def __array__(self, *_, **__):
            return np.repeat(np.array([[0, 255]], np.uint8), 40, axis=1)

    monkeypatch.setattr("pillow_heif.open_heif", lambda data: SimpleNamespace(info={"depth_images": [Levels()]}))
    guide = read_guide(save("p.HEIC", f"<depthData:Accuracy>{accuracy}<"), None)
    assert (guide.depth[0, 0], guide.depth[0, -1], guide.is_metric) == (4, 0.5, is_metric)


def test_a_reflection_is_dropped_but_a_lone_patch_that_the_model_missed_is_kept(install):
    image, wall = np.full((192, 256, 3), 90, np.uint8), np.full((192, 256), 2, np.float32)
    guide = wall.copy()
    guide[40:52, 40:52] = guide[:, 150:] = 0
    guide[43:49, 43:49] = guide[90:96, 200:206] = 6
    found = install_fallible(install, [image], [wall]).predict(image, guide=guide).values
    assert found[45, 45] == pytest.approx(2, rel=0.02) and found[92, 202] == 6


def test_a_street_scan_needs_its_unit_stated(scene):
    outdoors, scan = (
        replace(scene.model.predict(scene.image), kind=Kind.RELATIVE, out_of_distribution=True),
        0 * scene.depth,
    )
    scan[80::4, ::2] = 4 * 256 * scene.depth[80::4, ::2]
    with pytest.raises(DepthcliError, match=r"laser scan.*256"):
        guided(outdoors, scan.astype(np.uint16), None, ())
    assert abs_rel(guided(outdoors, scan.astype(np.uint16), 256, ()).values[80:], 4 * scene.depth[80:]) < 0.02
    assert guided(outdoors, points(1000 * scene.depth, 2000).astype(np.uint16), None, ()).guidance.scale == 1000


def test_refinement_moves_an_outline_towards_the_images():
    columns = np.indices((96, 128))[1]
    image = np.where(columns[..., None] < 64, (150, 60, 40), (190, 200, 210)).astype(np.uint8)
    depth, predicted = (np.where(columns < edge, 1.5, 3).astype(np.float32) for edge in (64, 60))
    guide = points(depth, 80) * (np.abs(columns - 62) > 6)  # no reading says where the edge is
    found = prepare(1 / predicted, guide, Readings.from_map(0 * guide, (128, 96)), True)
    filled = fill(image, found)
    before = np.square(filled - np.log(depth)).mean()
    refine(filled, on_grid(image, filled, found))
    assert np.square(filled - np.log(depth)).mean() < 0.9 * before


def test_guiding_side_by_side_leaves_the_callers_blas_threads_as_they_were(scene):
    with serial_blas.libraries.limit(limits=2):
        with serial_blas:
            assert all(library["num_threads"] == 1 for library in serial_blas.libraries.info())
        scene.model.predict_many([scene.image] * 6, guide=points(scene.depth, 300))
        assert all(library["num_threads"] == 2 for library in serial_blas.libraries.info())
