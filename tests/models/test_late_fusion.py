import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import depthcli
from depthcli_stereo.late_fusion import blend_tiles, cut_tiles
from support import noise_image, save, tiny_resnet


@pytest.mark.parametrize("size", [(1, 1), (224, 224), (225, 100), (1024, 436)])
def test_tiles_blend_back_into_the_image(size):
    image = torch.rand(2, 3, size[1], size[0], generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(blend_tiles(cut_tiles(image)[:, :, :, 0])[:, : size[1], : size[0]], image[:, 0])


@pytest.mark.parametrize("train_filters", [False, True])
def test_it_learns_from_sintels_final_pass(cli, train_filters):
    for index in range(4):
        scene = noise_image(270, 230, seed=index)
        parts = {"final_left": scene[:, :262], "final_right": scene[:, 8:]}
        for part, pixels in (parts | {"disparities": np.tile(np.uint8([2, 0, 0]), (230, 262, 1))}).items():
            save(f"data/sintel/training/{part}/alley_1/frame_{index:04d}.png", pixels)
    flags = (
        "--encoder",
        tiny_resnet(),
        "--steps",
        80,
        "--batch-size",
        2,
        "--lr",
        0.01,
        "--cooldown",
        0.5,
        "--out",
        "run",
    )
    cli("train", "late-fusion", "--data", "sintel", *flags, *["--train-filters"] * train_filters)

    found = depthcli.load("run").predict(parts["final_left"], parts["final_right"])
    assert found.values.shape == (230, 262) and np.median(found.values) == pytest.approx(8, abs=2)
    first = load_file("run/model.safetensors").get("encoder.embedder.embedder.convolution.weight")
    original = load_file("resnet/model.safetensors")["embedder.embedder.convolution.weight"]
    assert not torch.equal(first, original) if train_filters else first is None
