import json
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch

import depthcli
from depthcli.inference.batching import BatchingRuntime
from support import TINY_DATA_FLAGS, noise_image, save

IMAGES = np.array([noise_image(seed=seed) for seed in range(5)])


def test_lists_batches_and_tensors_give_the_same_in_order(brightness):
    model = depthcli.load(brightness)
    expected = [model.predict(image).values for image in IMAGES]
    tensor = torch.from_numpy(IMAGES).permute(0, 3, 1, 2)
    paths = [save(f"{number}.png", image) for number, image in enumerate(IMAGES)]
    for images in (IMAGES, iter(paths), tensor, tensor / 255):
        np.testing.assert_allclose([found.values for found in model.predict_many(images)], expected, rtol=1e-5)


def test_waiting_inputs_run_as_one_batch_of_each_size(brightness):
    model, batches = depthcli.load(brightness, device="cpu"), []
    images = [*IMAGES, noise_image(32, 32)]
    expected = [model.predict(image) for image in images]
    runtime = model.runtime = BatchingRuntime(model.runtime.network, None, model.runtime.compute)
    runtime.network.register_forward_pre_hook(lambda _, inputs: batches.append(len(inputs[0].image)))
    with ThreadPoolExecutor(6) as pool:
        with (busy := threading.Lock()):
            runtime.runner.submit(busy.acquire)
            results = pool.map(model.predict, images)
            while len(runtime.waiting) < 6:
                time.sleep(0.001)
        for found, wanted in zip(results, expected, strict=True):
            np.testing.assert_allclose(
                [*found.values.flat, found.familiarity], [*wanted.values.flat, wanted.familiarity], 1e-5
            )
    assert sorted(batches) == [1, 8]


def test_resuming_skips_only_what_is_whole_and_current(cli, brightness):
    paths = [save(f"in/{number}.png", image) for number, image in enumerate(IMAGES)]
    flags = "predict", "in", "--model", brightness, "--out", "o", "--resume"
    cli(*flags)
    Path("o/0.preview.png").unlink()
    os.utime(paths[1], (time.time() + 5,) * 2)
    assert "3 of 5 inputs were done already" in cli(*flags).stderr and Path("o/0.preview.png").exists()
    for change in (("--format", "npy"), ("--fov", 50)):
        assert "done already" not in cli(*flags, *change).stderr


def test_several_processes_give_the_same_files_and_scores(cli, tiny_run):
    def shared(*arguments):
        command = [sys.executable, "-m", "depthcli", *map(str, arguments), "--devices", "2", "--device", "cpu"]
        return subprocess.run(command, capture_output=True, text=True)

    for number, image in enumerate(IMAGES):
        save(f"in/{number}.png", image if number != 3 else b"broken")
    flags = "predict", "in", "--model", tiny_run, "--format", "npy", "--out"
    cli(*flags, "one", "--device", "cpu", status=1)
    done = shared(*flags, "two")
    assert (done.returncode, done.stdout, done.stderr.count("3.png")) == (1, "Wrote 4 predictions to two\n", 1)
    assert sorted(os.listdir("one")) == sorted(os.listdir("two"))  # noqa: PTH208
    np.testing.assert_allclose(np.load("one/1.depth.npy"), np.load("two/1.depth.npy"), rtol=1e-5)
    flags = "eval", tiny_run, *TINY_DATA_FLAGS, "--json"
    one, two = json.loads(cli(*flags, "--device", "cpu").stdout), json.loads(shared(*flags).stdout)
    assert one["count"] == two["count"]
    np.testing.assert_allclose(list(one["metrics"].values()), list(two["metrics"].values()), rtol=1e-3)
