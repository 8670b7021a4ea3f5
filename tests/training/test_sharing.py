"""Splitting a batch, over passes or over devices, must not change its gradient."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from depthcli.io.run_folder import RunFolder
from support import noise_image, rgbd_folder, save

PLUGIN = """
import torch, depthcli

class Plain(depthcli.Network):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Conv2d(3, 1, 5, padding=2)

    def forward(self, views):
        return depthcli.Output(self.layer(views.image).exp(), descriptor=views.image.mean((2, 3)))

@depthcli.hookimpl
def register_models(register):
    recipe = depthcli.Recipe(steps=3, batch_size=6, optimizer="sgd", lr=0.02, clip=0, normal_weight=1, size=(64, 48))
    register(depthcli.ModelSpec("plain", "No batch statistics.", Plain, recipe=recipe))
"""


@pytest.fixture
def train(tmp_path):
    save("site/plain.py", PLUGIN)
    save("site/plain-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: plain\nVersion: 1\n")
    save("site/plain-1.dist-info/entry_points.txt", "[depthcli]\nplain = plain\n")
    root = rgbd_folder(tmp_path / "set", count=26)
    for index in range(26):  # very unequal shares of known pixels
        valid = np.arange(64) < 4 + 60 * (index % 3 == 0)
        save(root / f"depth/{index}.png", (valid * (1000 + 100 * index + noise_image()[..., 0] / 64)).astype(np.uint16))

    def run(out, *flags):
        command = [
            sys.executable,
            "-m",
            "depthcli",
            "train",
            "plain",
            "--data",
            "folder",
            "--root",
            root,
            "--device",
            "cpu",
            "--out",
            out,
            *flags,
        ]
        done = subprocess.run(
            command, env=os.environ | {"PYTHONPATH": "site"}, capture_output=True, text=True, check=False
        )
        assert done.returncode == 0, done.stderr
        return load_file(Path(out, "model.safetensors")), RunFolder(Path(out)).read_rows()

    return run


def test_accumulation_and_two_ranks_equal_one_large_batch(train):
    weights, rows = train("whole")
    assert rows[-1]["count"] == 3
    for name, flags in {
        "accumulated": ["--accumulate", "3"],
        "shared": ["--devices", "2", "--accumulate", "2"],
    }.items():
        found, found_rows = train(name, *flags)
        torch.testing.assert_close(found, weights, rtol=1e-4, atol=1e-6)
        for row, expected in zip(found_rows, rows, strict=True):
            assert row["split"] == expected["split"]
            assert row | {"split": 0} == pytest.approx(expected | {"split": 0}, rel=2e-3)
