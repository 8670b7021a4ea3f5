import json
from pathlib import Path

import av
import numpy as np
import pytest

from depthcli.io.video import Video
from support import save, write_clip


def still_scene(count, size=(64, 48)):
    """A wall that recedes to the left. A near object enters halfway through."""
    frames = np.tile(np.linspace(20, 120, size[0]).astype(np.uint8)[:, None], (count, size[1], 1, 3))
    frames[count // 2 :, 30:, 20:40] = 255
    return frames


@pytest.mark.parametrize("inverse", [False, True])
def test_the_wall_keeps_its_colour_when_a_near_object_enters(cli, brightness, inverse):
    cli(
        "predict", write_clip("clip.MP4", still_scene(30)), "--model", "wobbly" if inverse else brightness, "--out", "o"
    )
    assert sorted(path.name for path in Path("o").iterdir()) == ["clip.json", "clip.preview.mp4"]
    _, times, frames, _ = zip(*Video(Path("o/clip.preview.mp4")).frames(), strict=True)
    assert times == pytest.approx(np.arange(30) / 10)
    assert np.abs(frames[0][:20].astype(int) - frames[-1][:20]).mean() < 3
    assert np.abs(frames[0][35:, 25:35].astype(int) - frames[-1][35:, 25:35]).mean() > 50


@pytest.mark.parametrize(("green_frames", "kind"), [(1, "depth"), (6, "relative")])
def test_a_clip_has_one_kind_and_maps_when_asked(cli, brightness, green_frames, kind):
    frames = still_scene(10, (65, 49))
    frames[:green_frames] = (0, 200, 0)
    cli("predict", write_clip("clip.mp4", frames), "--model", brightness, "--out", "o", "--format", "npy")
    assert sorted(path.name for path in Path("o/clip.frames").glob("*.npy")) == [
        f"{n:06d}.{kind}.npy" for n in range(10)
    ]
    assert json.loads(Path("o/clip.json").read_text())["frames"] == 10
    assert not Path("o/clip.preview.mp4").exists()


def test_a_phones_rotation_is_applied():
    frame = np.zeros((48, 64, 3), np.uint8)
    frame[:16, :16] = 255
    with av.open("turned.mp4", "w") as container:
        stream = container.add_stream("libx264", 10, width=64, height=48)
        stream.set_display_rotation(-90)
        container.mux([*stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")), *stream.encode()])
    ((_, _, upright, _),) = Video(Path("turned.mp4")).frames()
    assert upright.shape == (64, 48, 3) and upright[4, -4, 0] > 200


def test_a_broken_video_is_named(cli, brightness):
    cut = Path(write_clip("whole.mp4", still_scene(10))).read_bytes()[:900]
    assert (
        "cut.mp4: cannot be read as a video"
        in cli("predict", save("cut.mp4", cut), "--model", brightness, status=1).stderr
    )
