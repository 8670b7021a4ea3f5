import itertools
from pathlib import Path

import numpy as np

from depthcli.io.video import Video
from depthcli.metrics.geometry import steadiness
from fallible import install_fallible, walk
from support import write_clip


def flicker(maps, poses, camera):
    steps = zip(itertools.pairwise(maps), itertools.pairwise(poses), strict=True)
    found = [steadiness(a, b, np.linalg.inv(to) @ start, camera) for (a, b), (start, to) in steps]
    return [np.mean([one[name] for one in found]) for name in ("scale_jump", "disagreement")]


def test_a_stream_is_steady_and_no_less_true(install):
    images, depths, poses, camera = walk()
    model = install_fallible(install, images, depths)
    raw, steady = ([one.values for one in found] for found in (model.predict_many(images), model.stream(images)))
    assert max(flicker(depths, poses, camera)) < 0.05
    assert min(flicker(raw, poses, camera)) > 5 and max(flicker(steady, poses, camera)) < 1.3
    errors = [np.abs(np.divide(maps, depths) - 1).mean() for maps in (raw, steady)]
    assert errors[1] < errors[0]


def test_it_looks_no_frame_ahead(install):
    images, depths, *_ = walk()
    frames = iter(images)
    next(install_fallible(install, images, depths).stream(frames))
    assert len(list(frames)) == len(images) - 1


def test_a_cut_starts_afresh(install):
    (images, depths, *_), (others, other_depths, *_) = walk(), walk(1, seed=5)
    model = install_fallible(install, images + others, depths + other_depths)
    *_, last = model.stream([*images[:5], others[0]])
    assert np.array_equal(last.values, model.predict(others[0]).values)


def test_what_moves_leaves_no_trail(install):
    (image, *_), (depth, *_), *_ = walk()
    images, depths = np.array([image] * 8), np.array([depth] * 8)
    for step in range(8):
        body = np.s_[step, 60:170, 20 + 20 * step : 60 + 20 * step]
        images[body], depths[body] = (200, 30, 30), 0.8
    for found, truth in zip(install_fallible(install, images, depths, error=0).stream(images), depths, strict=True):
        assert np.percentile(np.abs(found.values / truth - 1), 99.5) < 0.03


def test_gray_comes_as_a_video_with_white_for_near(cli, install):
    images, depths, *_ = walk()
    install_fallible(install, images, depths, error=0)
    cli("predict", write_clip("w.mp4", images[:4]), "--model", "fallible", "--format", "gray,preview", "--out", "o")
    greys = [frame.pixels[..., 0] for frame in Video(Path("o/w.gray.mp4")).frames()]
    assert len(greys) == 4 and np.max(greys) > 250 and np.min(greys) < 5
    assert np.corrcoef(np.ravel(greys), 1 / np.ravel(depths[:4]))[0, 1] > 0.995
