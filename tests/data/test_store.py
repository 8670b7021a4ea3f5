import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import depthcli
from depthcli import Frame, Recipe
from depthcli.data import store
from depthcli.data.records import RecordLayout
from depthcli.data.splits import with_splits
from support import millimetres, rgbd_folder, save


@pytest.fixture
def decoded(monkeypatch):
    names, decode = [], RecordLayout.decode
    monkeypatch.setattr(
        RecordLayout, "decode", lambda self, frame, check: names.append(frame.name) or decode(self, frame)
    )
    return names


def depths(root, **options):
    dataset = depthcli.open_dataset("folder", root, **options)
    frames = store.FrameStore(dataset, dataset.frames, Recipe(size=(32, 24)))
    return np.median(frames.read(list(range(len(frames))))["depth"], axis=(1, 2)).tolist()


def test_frames_are_decoded_once_even_by_two_runs_at_once(tmp_path, decoded):
    root = rgbd_folder(tmp_path)
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(depths, [root, root])) == [[1, 2, 3, 4]] * 2
    assert len(decoded) == 4


def test_changed_files_and_settings_are_noticed(tmp_path):
    root = rgbd_folder(tmp_path)
    depths(root)
    save(root / "depth/1.png", millimetres(7000))
    assert depths(root) == [1, 7, 3, 4]
    save(root / "dataset.toml", "scale = 500")
    assert depths(root) == [2, 14, 6, 8]


def test_a_changed_camera_or_range_is_noticed(tmp_path):
    def first_and_count(settings):
        dataset = depthcli.open_dataset("folder", save(tmp_path / "dataset.toml", settings).parent)
        frames = store.FrameStore(dataset, dataset.frames, Recipe(size=(32, 24)))
        return round(frames.read([0])["camera"][0, 0]), len(frames)

    rgbd_folder(tmp_path)
    assert first_and_count("scale = 1000\nfov = 90") == (32, 4)
    assert first_and_count("scale = 1000\nfov = 60") == (55, 4)
    assert first_and_count("scale = 1000\nfov = 60\nmax_depth = 2.5") == (55, 2)


def test_the_cache_steps_aside_on_a_small_disk(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(store, "SPARE_BYTES", 2**60)
    assert depths(rgbd_folder(tmp_path)) == [1, 2, 3, 4]
    assert "without the cache" in caplog.text


def test_empty_and_broken_frames_are_named_skipped_and_counted(tmp_path, caplog):
    root = rgbd_folder(tmp_path)
    save(root / "depth/1.png", millimetres(0))
    save(root / "images/2.png", b"broken")
    for _ in range(2):  # the second time from the cache
        caplog.clear()
        assert depths(root) == [1, 4]
        assert all(
            text in caplog.text for text in ("1.png: it has no valid depth", "2.png: cannot be read", "Skipped 2 of 4")
        )


@pytest.mark.parametrize("scenes", [2, 3, 40, 300])
def test_splits_keep_scenes_whole(scenes):
    frames = with_splits(
        [Frame(f"{scene}/{n}", f"room {scene}", None, None) for scene in range(scenes) for n in range(3)]
    )
    train, val = ({frame.scene for frame in frames if frame.split == split} for split in ("train", "val"))
    assert train and val and not train & val and len(val) <= max(1, 0.2 * scenes)


@pytest.mark.parametrize("pattern", ["*.records", "*.json"])
def test_a_cut_cache_is_built_again(tmp_path, monkeypatch, pattern):
    monkeypatch.setenv("DEPTHCLI_CACHE", str(tmp_path / "cache"))
    depths(root := rgbd_folder(tmp_path / "set"))
    (path,) = (tmp_path / "cache").rglob(pattern)
    save(path, path.read_bytes()[:-1])
    assert depths(root) == [1, 2, 3, 4]


def test_a_change_in_a_readers_code_is_noticed(tmp_path, monkeypatch, install):
    source = """
import numpy, depthcli
def read(root):
    image, depth = numpy.ones((6, 8), "u1"), numpy.full((6, 8), %s)
    return depthcli.Dataset([depthcli.Frame("a", "a", lambda: image, lambda: depth)])
"""
    monkeypatch.syspath_prepend(tmp_path)
    install(depthcli.DatasetSpec("edited", "", "edited_reader:read", layout=None))
    for depth in (1.0, 2.25):
        save("edited_reader.py", source % depth), monkeypatch.delitem(sys.modules, "edited_reader", raising=False)
        dataset = depthcli.open_dataset("edited")
        assert store.FrameStore(dataset, dataset.frames, Recipe()).read([0])["depth"].max() == depth
