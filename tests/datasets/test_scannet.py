import random
import struct
import tracemalloc
import zlib

import numpy as np
import pytest

import depthcli
from depthcli import Camera, DepthcliError
from depthcli_datasets import sens
from support import matrix4, matrix_text, millimetres, noise_image, plane, save, sens_bytes


def frames_of(count, colour=(128, 96)):
    return [(noise_image(*colour, seed=index), millimetres(1000 + index)) for index in range(count)]


def scannet(root, **options):
    return depthcli.open_dataset("scannet", root, **options)


def test_random_recordings_read_back(tmp_path):
    draw = np.random.default_rng(0)
    for case in range(20):
        width, height = draw.integers(1, 40, 2)
        frames = [
            (noise_image(2 * width, 2 * height, seed), draw.integers(0, 65536, (height, width), np.uint16))
            for seed in range(draw.integers(1, 5))
        ]
        path = save(tmp_path / f"{case}.sens", sens_bytes(frames, codings=draw.integers(0, 2, 2), shift=500))
        for frame, (image, depth) in zip(scannet(path).frames, frames, strict=True):
            assert np.array_equal(frame.read_image(), image) and np.array_equal(
                frame.read_target(), depth / np.float32(500)
            )


def test_a_stride_decodes_only_its_frames(tmp_path, monkeypatch):
    save(tmp_path / "scans/scene0000_00/scene0000_00.sens", sens_bytes(frames_of(250, (8, 6))))
    with monkeypatch.context() as patch:
        patch.delattr(sens.Recording, "_bytes")
        dataset = scannet(tmp_path, stride=100)
    assert [frame.read_target()[0, 0] for frame in dataset.frames] == pytest.approx([1, 1.1, 1.2])
    assert dataset.frames_before_stride == 250


@pytest.mark.parametrize(("keep", "place"), [(0, "the header"), (200, "the header"), (-50, "frame 2")])
def test_a_cut_recording_names_file_and_place(tmp_path, keep, place):
    save(tmp_path / "scene0001_00.sens", sens_bytes(frames_of(3))[:keep])
    with pytest.raises(DepthcliError, match=rf"scene0001_00\.sens: the file is cut short in {place}"):
        scannet(tmp_path)


def test_damaged_recordings_fail_by_name_and_allocate_little(tmp_path):
    whole, draw = sens_bytes(frames_of(2, (8, 6))), random.Random(0)
    refused = 0
    tracemalloc.start()
    for _ in range(300):
        data = bytearray(whole)
        at = draw.choice([0, 4, *range(283, 319, 4), 399, 407, draw.randrange(len(data))])
        data[at : at + 4] = draw.choice([b"\xff\xff\xff\x7f", b"\xff" * 4, bytes(4), draw.randbytes(4)])
        try:
            for frame in scannet(save(tmp_path / "x.sens", bytes(data))).frames:
                frame.read_image(), frame.read_target()
        except DepthcliError as error:
            assert "x.sens" in str(error)
            refused += 1
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert refused > 150 and peak < 20e6


def test_depth_that_inflates_too_far_is_refused(tmp_path):
    header = sens_bytes(frames_of(1))[:319]
    bomb = zlib.compress(bytes(10**7))
    path = save(tmp_path / "x.sens", header + bytes(80) + struct.pack("<2Q", 0, len(bomb)) + bomb)
    with pytest.raises(DepthcliError, match=r"frame 0: .*does not hold 64×48"):
        scannet(path).frames[0].read_target()


def test_each_scan_has_its_own_colour_size_and_lost_poses_are_harmless(tmp_path):
    lost = np.full(16, -np.inf, "<f4").tobytes()
    save(tmp_path / "scene0000_00.sens", sens_bytes(frames_of(1, (128, 96)), (60, 62, 31.5, 23.5), pose=lost))
    save(tmp_path / "scene0704_00.sens", sens_bytes(frames_of(1, (64, 48)), (50, 52, 30.5, 22.5)))
    cameras = [frame.read_camera(frame.read_image().shape[1::-1]).values for frame in scannet(tmp_path).frames]
    assert cameras == [(120, 124, 63.5, 47.5), (50, 52, 30.5, 22.5)]


def test_scans_of_one_room_share_a_split_and_official_lists_decide(tmp_path):
    for room in range(12):
        for scan in range(2):
            save(tmp_path / f"scene{room:04d}_{scan:02d}.sens", sens_bytes(frames_of(1, (8, 6))))
    sides = {(frame.name[:9], frame.split) for frame in scannet(tmp_path).frames}
    assert len(sides) == 12 and {split for _, split in sides} == {"train", "val"}

    save(tmp_path / "Benchmark/scannetv2_val.txt", "scene0003_00\r\n")
    save(
        tmp_path / "Benchmark/scannetv2_train.txt", "\n".join(f"scene{room:04d}_00" for room in range(12) if room != 3)
    )
    assert [frame.name for frame in scannet(tmp_path).split("val")] == ["scene0003_00/000000", "scene0003_01/000000"]


DEPTH_K, COLOUR_K = matrix_text(matrix4(60, 62, 31.5, 23.5)), matrix_text(matrix4(120, 124, 63.5, 47.5))
INFO = f"m_depthShift = 1000\nm_calibrationDepthIntrinsic = {' '.join(DEPTH_K.split())}\nm_frames.size = 3\n"


@pytest.mark.parametrize(
    ("colour", "depth", "camera", "text"),
    [
        ("color/{}.jpg", "depth/{}.png", "intrinsic/intrinsic_depth.txt", DEPTH_K),
        ("color/{:06d}.jpg", "depth/{:06d}.png", "intrinsics_depth.txt", DEPTH_K),
        ("color/{:06d}.jpg", "depth/{:06d}.png", "intrinsics_color.txt", COLOUR_K),
        ("{:05d}.jpg", "{:05d}.png", "intrinsic.txt", COLOUR_K),
        ("frame-{:06d}.color.jpg", "frame-{:06d}.depth.pgm", "_info.txt", INFO),
    ],
    ids=["exported", "25k", "25k with the colour camera", "posed_images", "C++ export"],
)
def test_exported_layouts(tmp_path, colour, depth, camera, text):
    scan = tmp_path / "somewhere/scene0005_00"
    save(scan / camera, text)
    for number in (2, 10, 100):
        save(scan / colour.format(number), noise_image(128, 96))
        save(scan / depth.format(number), millimetres(1000 + number))
    lonely = save(scan / colour.format(7), noise_image(128, 96))
    dataset = scannet(tmp_path)
    assert [frame.read_target()[0, 0] for frame in dataset.frames] == pytest.approx([1.002, 1.01, 1.1])
    assert dataset.frames[0].read_camera((64, 48)).values == (60, 62, 31.5, 23.5)
    assert dataset.problems == [f"{lonely}: it has no depth file"]


def test_a_shrunk_export_keeps_the_full_size_matrix(tmp_path):
    (
        save(tmp_path / "color/0.jpg", noise_image(320, 240)),
        save(tmp_path / "depth/0.png", millimetres(900, 320, 240)),
    )
    save(tmp_path / "intrinsic/intrinsic_depth.txt", matrix_text(matrix4(578, 578, 319.5, 239.5)))
    assert scannet(tmp_path).frames[0].read_camera((320, 240)).values == (289, 289, 159.5, 119.5)


@pytest.mark.parametrize("axes", [np.eye(3), np.diag([1, -1, -1]), np.eye(3)[[0, 2, 1]] * [1, -1, 1]])
def test_tiny_scannets_normals_are_turned_into_camera_axes(tmp_path, axes):
    camera = Camera(288.935, 290.129, 159.938, 119.938, 320, 240)
    normals = np.array([[0.6, 0, 0.8], [0, 0.6, 0.8], [0, 0, 1], [-0.48, 0.36, 0.8]])
    for split in ("train", "val"):
        for index, normal in enumerate(normals):
            save(tmp_path / split / f"color_{index}.png", noise_image(320, 240))
            save(tmp_path / split / f"depth_{index}.png", (plane(camera, normal, 2) * 1000).astype(np.uint16))
            save(
                tmp_path / split / f"normal_{index}.png",
                np.tile(np.rint((axes @ normal + 1) * 127.5).astype(np.uint8), (240, 320, 1)),
            )
    found = [frame.normals()[100, 100] for frame in scannet(tmp_path).split("val")]
    np.testing.assert_allclose(found, normals, atol=0.01)
