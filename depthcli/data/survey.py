"""Reads a dataset through, to say what is in it and what is wrong with it."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from depthcli.data.dataset import SPLITS, Dataset
from depthcli.data.frames import Frame
from depthcli.errors import DepthcliError
from depthcli.geometry.arrays import Array, Size, size_of
from depthcli.geometry.camera import Camera
from depthcli.kinds import Kind
from depthcli.progress import SILENT, Progress
from depthcli.threads import in_threads

SAMPLED_VALUES = 2_000_000
HISTOGRAM_BINS = 12
USUAL_SCALES = {
    1000: "millimetres",
    5000: "TUM's 1/5000 m",
    256: "KITTI's 1/256 m",
    100: "centimetres",
    10000: "tenths of a millimetre",
}


@dataclass(frozen=True)
class Reading:
    image_size: Size
    target_size: Size
    camera: Camera | None
    valid_share: float
    sample: Array
    extremes: tuple[float, float] = (math.inf, 0)


def _read(frame: Frame, samples: int) -> Reading | str:
    try:
        arrays = {key: frame.read(key) for key in frame.sources}
        image_size = size_of(arrays["image"])
        camera = frame.read_camera(image_size)
        frame.check_shapes(arrays)
    except DepthcliError as error:
        return str(error)
    if frame.target_kind is None:
        return Reading(image_size, image_size, camera, 0, np.empty(0))
    target = arrays[frame.target_kind]
    valid = target[target > 0]
    if not valid.size:
        return f"{frame.label(frame.target_kind)}: it has no valid values"
    sample = valid[:: max(1, target.size // samples) | 1].copy()
    camera = camera and camera.resized(size_of(target))
    extremes = float(valid.min()), float(valid.max())
    return Reading(image_size, size_of(target), camera, valid.size / target.size, sample, extremes)


def scale_problem(values: Array, scale: float) -> str | None:
    """Depth that no usual scene or sensor gives, and the unit that would explain it."""
    nearest, median, farthest = np.percentile(values, [1, 50, 99]).tolist()
    # Consumer depth cameras see from under a metre; nothing nearer than 2.5 m suggests a finer unit.
    if scale == 1000 and nearest > 2.5 and median > 4.5 and farthest < 65:
        cause = f"If these are rooms, the files are probably in {USUAL_SCALES[5000]}: use --scale 5000"
    elif not 0.15 < median < 150:
        likely = min([1, *USUAL_SCALES], key=lambda other: abs(np.log(median * scale / other / 2.5)))
        cause = f"The files are probably in {USUAL_SCALES.get(likely, 'metres')}: use --scale {likely}"
    else:
        return None
    return f"The scale looks wrong: depth runs from {nearest:.3g} to {farthest:.3g} m, median {median:.3g} m. {cause}."


def survey(dataset: Dataset, most_frames: int | None = None, progress: Progress = SILENT) -> dict[str, Any]:
    """`most_frames`, spread evenly, are read; counts cover all of them."""
    frames = dataset.frames[:: -(-len(dataset.frames) // (most_frames or len(dataset.frames)))]
    samples = max(16, SAMPLED_VALUES // len(frames))
    results = list(progress.track(in_threads(lambda frame: _read(frame, samples), frames), "Reading", len(frames)))
    readings = [result for result in results if isinstance(result, Reading)]
    problems = dataset.problems + [result for result in results if isinstance(result, str)]
    splits = {name: dataset.split(name) for name in SPLITS}
    noun = dataset.kind or Kind.DEPTH
    found: dict[str, Any] = {
        "dataset": dataset.name,
        "task": noun.task,
        "kind": dataset.kind,
        "fields": list(dict.fromkeys(key for frame in frames for key in frame.sources)),
        "frames": dataset.frames_before_stride or len(dataset.frames),
        "frames_used": len(dataset.frames),
        "frames_read": len(frames),
        "splits": {n: {"frames": len(f), "scenes": len({frame.scene for frame in f})} for n, f in splits.items() if f},
        "image_sizes": dict(Counter("{}x{}".format(*reading.image_size) for reading in readings).most_common()),
        f"{noun}_sizes": dict(Counter("{}x{}".format(*reading.target_size) for reading in readings).most_common()),
        "intrinsics": readings[0].camera.values if readings and readings[0].camera else None,
        "valid_fraction": sum(reading.valid_share for reading in readings) / len(frames),
        f"median_{noun}": None,
        f"{noun}_range": None,
        "histogram": None,
    }
    if any(reading.sample.size for reading in readings):
        values = np.concatenate([reading.sample for reading in readings]).astype(float)
        low, high = min(r.extremes[0] for r in readings), max(r.extremes[1] for r in readings)
        counts, edges = np.histogram(values, np.geomspace(low, high * 1.000001, HISTOGRAM_BINS + 1))
        found |= {
            f"median_{noun}": float(np.median(values)),
            f"{noun}_range": [low, high],
            "histogram": {"edges": edges.tolist(), "shares": (counts / counts.sum()).tolist()},
        }
        # Other datasets fix their own unit.
        if noun == Kind.DEPTH and not dataset.scale_is_known and (problem := scale_problem(values, frames[0].scale)):
            problems.append(problem)
    return found | {"problems": problems}
