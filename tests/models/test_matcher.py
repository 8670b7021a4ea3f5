import json

import numpy as np
import pytest
import torch

import depthcli
from depthcli.geometry.resize import resize_image
from depthcli.inference.despeckling import despeckled
from depthcli.inference.probe import probe_inputs
from depthcli.plugin.models import build_network
from depthcli_stereo import STEREO
from depthcli_stereo.matcher.layers import Activated
from depthcli_stereo.matcher.refinement import Choice
from depthcli_stereo.matcher.scouting import nearest_disparity
from depthcli_stereo.matcher.subpixel import warped
from depthcli_stereo.matcher.volume import cost_volume, largest_disparity, two_peaks
from support import noise_image


@pytest.fixture(scope="module")
def stereo():
    return depthcli.load("stereo")


def test_the_volume_holds_each_disparitys_cosine():
    torch.manual_seed(0)
    features = 100 * torch.randn(2, 8, 20, 48)
    volume, unit = cost_volume(features, 32, 2)[0, :, 0], torch.nn.functional.normalize(features)
    for level in range(16):
        shift = largest_disparity(32) // 2 - level
        expected = (unit[0] * unit[1].roll(shift, dims=2)).sum(0)
        inside = (torch.arange(48) - shift >= 0) & (torch.arange(48) - shift < 48)
        torch.testing.assert_close(volume[..., level], expected * inside, atol=1e-4, rtol=0)


def test_two_surfaces_are_not_averaged():
    logits = torch.tensor([1e-9, 0.3, 0.3, 1e-9, 1e-9, 1e-9, 0.1, 1e-9]).log().view(1, 1, 1, 8)
    peaks, masses = two_peaks(logits, 32)
    assert peaks.flatten().tolist() == pytest.approx([15, -3])
    assert masses.flatten().tolist() == pytest.approx([6 / 7, 1 / 7])
    choice = Choice(torch.tensor([10, 10.5, 30]).view(1, 3, 1, 1), torch.tensor([1.0, 1, 0.9]).view(1, 3, 1, 1))
    assert choice.decide().item() == pytest.approx(10.25)


def test_the_warp_is_exact_on_a_parabola():
    columns, disparity = torch.arange(20.0).view(1, 1, 1, 20), torch.linspace(2, 4.7, 20).view(1, 1, 1, 20)
    torch.testing.assert_close(warped(columns**2, disparity)[..., 6:], (columns - disparity).square()[..., 6:])


@pytest.mark.parametrize("size", [(1, 1), (1, 40), (40, 1), (33, 31), (1500, 3)])
def test_any_size_works(stereo, size):
    found = stereo.predict(*probe_inputs(size, ("image", "right")).values())
    assert found.values.shape == found.confidence.shape == size[::-1] and np.isfinite(found.values).all()


@pytest.mark.parametrize(("width", "shift"), [(400, 1), (400, 110), (400, 200), (1400, 37), (2700, 301)])
def test_small_and_large_images_give_their_shift(stereo, width, shift):
    scene = resize_image(noise_image((width + shift) // 5, 40), (width + shift, 200))
    found = stereo.predict(scene[:, :width], scene[:, shift:]).values[:, shift + 16 :]
    assert np.percentile(np.abs(found - shift), 90) < 0.5


@pytest.mark.parametrize("precision", ["bfloat16", "float32"])
def test_the_map_does_not_depend_on_the_thread_count(precision):
    frame = depthcli.open_dataset("synthetic", task="stereo", rooms=1, resolution="192x128").frames[0]
    stereo, threads, maps = depthcli.load("stereo", device="cpu", precision=precision), torch.get_num_threads(), []
    try:
        for count in (1, 2):
            torch.set_num_threads(count)
            maps.append(stereo.predict(frame.read_image(), frame.read_right()).values)
    finally:
        torch.set_num_threads(threads)
    np.testing.assert_array_equal(*maps)


@pytest.mark.parametrize("large", [False, True])
def test_the_native_passes_agree_with_torch(monkeypatch, large):
    torch.manual_seed(0)
    network = build_network(STEREO, {"large": large}).eval().requires_grad_(False)
    scene = torch.tensor(resize_image(noise_image(30, 12), (110, 50))).permute(2, 0, 1)[None] / 255
    views = depthcli.Views(scene[..., :100], torch.eye(3)[None], right=scene[..., 10:])
    native = network(views)
    monkeypatch.setattr(torch.jit, "is_tracing", lambda: True)
    plain = network(views)
    assert (native.values - plain.values).abs().quantile(0.99) < 1e-3
    assert (native.confidence - plain.confidence).abs().quantile(0.99) < 1e-3


def test_no_layer_of_the_shipped_network_is_dead(stereo):
    frame = depthcli.open_dataset("synthetic", task="stereo", rooms=1, room_seed=7).frames[0]
    layers, shares = [m for m in stereo.runtime.network.modules() if isinstance(m, Activated)], []
    hooks = [
        m.register_forward_hook(lambda *given: shares.append(given[2].count_nonzero() / given[2].numel()))
        for m in layers
    ]
    stereo.predict(frame.read_image(), frame.read_right())
    for hook in hooks:
        hook.remove()
    assert len(shares) == len(layers) and min(shares) > 0.01


def test_features_that_match_nowhere_clearly_leave_the_search_wide():
    torch.manual_seed(0)
    scene = torch.randn(16, 40, 130).repeat_interleave(2, 2)
    assert nearest_disparity(torch.stack([scene[..., :200], scene[..., 20:220]]), 128) == 40
    assert nearest_disparity(torch.ones(2, 16, 40, 200), 128) == 128


def test_grey_and_unequal_exposure_match_too(stereo):
    scene = resize_image(noise_image(70, 30), (280, 120))[..., 0]
    assert np.median(stereo.predict(scene[:, :260], scene[:, 20:] // 2).values) == pytest.approx(20, abs=0.2)


def test_confidence_is_lower_where_it_is_wrong_and_where_it_is_hidden(stereo):
    rows = []
    for frame in depthcli.open_dataset("synthetic", task="stereo", rooms=3, room_seed=7).split("train"):
        found = stereo.predict(frame.read_image(), frame.read_right())
        rows.append([found.confidence, np.abs(found.values - frame.read_target()) < 1.5, frame.visible()])
    confidence, right, visible = map(np.concatenate, zip(*rows, strict=True))
    assert right[confidence > 0.9].mean() > 0.95 > 0.6 > right[confidence < 0.4].mean()
    assert confidence[visible].mean() > confidence[~visible].mean() + 0.1


def test_it_trains_on_crops_of_odd_sizes():
    settings = {"data": "synthetic", "data_options": {"rooms": 2, "resolution": "96x64"}, "size": "90x50", "steps": 30}
    rows = depthcli.train("stereo", **settings).folder.joinpath("metrics.jsonl").read_text().splitlines()
    losses = [row["loss"] for row in map(json.loads, rows) if row["split"] == "train"]
    assert losses[-1] < 0.9 * losses[0]


def test_only_unsure_speckle_is_removed():
    values, confidence = np.full((9, 20), 5, np.float32), np.ones((9, 20), np.float32)
    values[4, [4, 14]], confidence[:, :10] = 30, 0.3
    assert np.argwhere(despeckled(values, confidence) != 5).tolist() == [[4, 14]]


def test_a_small_near_thing_is_within_the_narrowed_search(stereo):
    scene, thing = resize_image(noise_image(130, 60), (650, 300)), resize_image(noise_image(6, 6, seed=1), (30, 30))
    left, right = scene[:, :640].copy(), scene[:, 10:].copy()
    left[130:160, 400:430] = right[130:160, 270:300] = thing
    assert np.median(stereo.predict(left, right).values[135:155, 405:425]) == pytest.approx(130, abs=1)
