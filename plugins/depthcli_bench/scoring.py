"""The evaluator beside a plain numpy loop that computes the same metrics."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from scipy.ndimage import maximum_filter, uniform_filter

from depthcli.data.dataset import Dataset
from depthcli.data.frames import Frame
from depthcli.data.opening import open_dataset
from depthcli.errors import DepthcliError
from depthcli.evaluation.evaluate import evaluate
from depthcli.evaluation.splits import choose_frames
from depthcli.geometry.arrays import Array
from depthcli.geometry.camera import Camera
from depthcli.geometry.normals import EDGE_METRES, EDGE_RATIO, EDGE_SLOPE, WINDOW_ANGLE
from depthcli.io.maps import write_png16
from depthcli.kernel_bench.timing import race
from depthcli.metrics.protocol import crop_slices
from depthcli_bench.comparison import Comparison
from depthcli_bench.inputs import write_recording

FRAMES = 64


def _unit_normals(inverse: Array, across: Array, down: Array, camera: Camera) -> Array:
    v, u = np.indices(inverse.shape)
    z = inverse - across * (u - camera.cx) - down * (v - camera.cy)
    normals = np.dstack([across * camera.fx, down * camera.fy, z])
    return normals / np.maximum(np.linalg.norm(normals, axis=2, keepdims=True), 1e-20)


def _degrees(first: Array, second: Array) -> Array:
    degrees: Array = np.degrees(np.arccos((first * second).sum(axis=2).clip(-1, 1)))
    return degrees


def _plain_normal_errors(pred: Array, truth: Array, camera: Camera) -> tuple[Array, Array, Array]:
    """Windowed errors, one-pixel errors and ripple, on every second pixel."""
    small, grid = truth[:-1:2, :-1:2], camera.subsampled(2)
    radius = round(WINDOW_ANGLE * grid.fx)
    side, valid = 2 * radius + 1, small > 0
    limit = np.maximum(small * max(EDGE_RATIO, EDGE_SLOPE / grid.fx), EDGE_METRES)
    both = [valid & np.roll(valid, -1, axis) for axis in (1, 0)]
    both[0][:, -1], both[1][-1] = False, False
    smooth = [np.abs(np.roll(small, -1, axis) - small) <= limit for axis in (1, 0)]
    pairs = [both[i] & smooth[i] for i in (0, 1)]
    shares = [uniform_filter(pair.astype(float), side, mode="constant") for pair in pairs]
    usable = valid & ~maximum_filter((both[0] & ~smooth[0]) | (both[1] & ~smooth[1]), side, mode="constant")
    usable &= (
        (np.minimum(*shares) * side**2 > (radius + 1) ** 2 + radius - 0.5)
        & (truth[:-1:2, 1::2] > 0)
        & (truth[1::2, :-1:2] > 0)
    )

    def windowed(depth: Array) -> Array:
        inverse = np.where(valid, 1 / np.maximum(depth, 1e-9), 0)
        steps = [(np.roll(inverse, -1, axis) - inverse) * pair for axis, pair in zip((1, 0), pairs, strict=True)]
        across, down = (
            uniform_filter(s, side, mode="constant") / np.maximum(n, 1e-9) for s, n in zip(steps, shares, strict=True)
        )
        return _unit_normals(inverse, across, down, grid)

    inverse = 1 / pred[:-1:2, :-1:2]
    one_pixel = _unit_normals(
        inverse, 2 * (1 / pred[:-1:2, 1::2] - inverse), 2 * (1 / pred[1::2, :-1:2] - inverse), grid
    )
    true_normals = windowed(small)
    first, second = (_degrees(normals, true_normals)[usable] for normals in (windowed(pred[:-1:2, :-1:2]), one_pixel))
    ripple = []
    for axis in (0, 1):
        p, g, m = (np.moveaxis(maps[::4, ::4], axis, 0) for maps in (one_pixel, true_normals, usable))
        ripple.append(_degrees(p[1:], p[:-1])[m[1:] & m[:-1] & (_degrees(g[1:], g[:-1]) < 5)])
    return first, second, np.concatenate(ripple)


def plain_scores(dataset: Dataset, frames: list[Frame], folder: Path) -> dict[str, float]:
    """As evaluation scripts are usually written, for 640×480 depth in millimetre PNGs."""
    protocol, rows, angles = dataset.protocol, [], []
    crop = crop_slices(protocol.crop, (640, 480))
    for frame in frames:
        truth = np.asarray(Image.open(str(frame.target)))[crop] / 1000
        pred = (np.asarray(Image.open(folder / f"{frame.name}.depth.png"))[crop] / 1000).clip(
            protocol.nearest, protocol.farthest
        )
        mask = protocol.in_range(truth)
        p, g = pred[mask], truth[mask]
        worst, e = np.maximum(p / g, g / p), np.log(p) - np.log(g)
        rows.append(
            {
                "abs_rel": np.mean(np.abs(p - g) / g),
                "sq_rel": np.mean((p - g) ** 2 / g),
                "mae": np.mean(np.abs(p - g)),
                "rmse": np.sqrt(np.mean((p - g) ** 2)),
                "rmse_log": np.sqrt(np.mean(e**2)),
                "silog": 100 * np.sqrt(np.mean(e**2) - np.mean(e) ** 2),
                "log10": np.mean(np.abs(np.log10(p) - np.log10(g))),
                **{f"delta{k}": np.mean(worst < 1.25**k) for k in (1, 2, 3)},
            }
        )
        camera = frame.read_camera((640, 480))
        assert camera
        angles.append(
            _plain_normal_errors(pred, truth * mask, camera.cropped(crop[1].start, crop[0].start, (640, 480)))
        )
    windowed, one_pixel, ripple = (np.concatenate(errors) for errors in zip(*angles, strict=True))
    shares = {f"normal_{limit:g}".replace(".", "_"): 100 * np.mean(windowed < limit) for limit in (11.25, 22.5, 30)}
    pooled = {
        "normal_mean": windowed.mean(),
        "normal_median": np.median(windowed),
        "pixel_normal_mean": one_pixel.mean(),
        "ripple": ripple.mean(),
    }
    return {name: float(np.mean([row[name] for row in rows])) for name in rows[0]} | {
        n: float(v) for n, v in (pooled | shares).items()
    }


def write_predictions(frames: list[Frame], folder: Path) -> Path:
    """The truth, blurred and bent."""
    bend = 1 + 0.3 * np.sin(np.linspace(0, 9, 640)) * np.cos(np.linspace(0, 5, 480))[:, None]
    for frame in frames:
        path = folder / f"{frame.name}.depth.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        write_png16(path, uniform_filter(frame.read_target(), 15) * bend, 1000)
        (folder / f"{frame.name}.json").write_text('{"png_scale": 1000}')
    return folder


def scoring(folder: Path, device: torch.device, nyu: Path | None = None) -> Iterator[Comparison]:
    dataset = open_dataset("nyu", nyu) if nyu else open_dataset("folder", write_recording(folder / "data", FRAMES))
    frames = choose_frames(dataset, None)[1]
    predictions = write_predictions(frames, folder / "predictions")
    found: dict[str, dict[str, float]] = {}
    calls = {
        "ours": lambda: found.update(ours=evaluate(None, dataset, predictions=predictions).metrics),
        "plain": lambda: found.update(plain=plain_scores(dataset, frames, predictions)),
    }
    seconds = race(calls, torch.device("cpu"), rounds=1 if nyu else 3, warm_up=False)
    for name, value in found["plain"].items():
        if abs(found["ours"][name] - value) > 5e-3 * value:
            raise DepthcliError(f"The evaluator's {name} is {found['ours'][name]}, and the plain loop's {value}.")
    yield Comparison(
        f"eval --predictions, {len(frames)} {dataset.name} frames",
        seconds["ours"],
        "a plain numpy loop",
        seconds["plain"],
    )
