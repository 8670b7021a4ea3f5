"""Runs a model on a picture or a stereo pair."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from depthcli.errors import DepthcliError, UsageError
from depthcli.geometry.arrays import Array, size_of
from depthcli.geometry.camera import USUAL_FOV, Camera
from depthcli.geometry.resize import resize_image
from depthcli.inference.edges import enlarge_along_edges
from depthcli.inference.onnx_models import load_onnx
from depthcli.inference.pairs import check_pair
from depthcli.inference.prediction import Prediction
from depthcli.io.calibration import Calibration, as_calibration
from depthcli.io.images import Picture, as_picture
from depthcli.ops.devices import Compute, pick_compute
from depthcli.plugin.models import Model, load_model
from depthcli.plugin.network import Output, Views, resize_maps
from depthcli.plugin.registry import registry
from depthcli.progress import core_count, in_threads

T = TypeVar("T")
R = TypeVar("R")
NEIGHBOURS = 3
NEAREST_DEPTH = 1e-3
MOST_WORKERS, MOST_STEREO_WORKERS = 4, 2
"""Matching a large pair takes gigabytes."""
LONGEST_INPUT = 4096


class Predictor:
    """A loaded model. `depthcli.load` makes one."""

    def __init__(self, model: Model, compute: Compute) -> None:
        self.model, self.compute = model, compute
        self.name, self.kind = model.name, model.card.kind

    @property
    def stereo(self) -> bool:
        return self.kind == "disparity"

    def predict(
        self,
        image: Any,
        right: Any = None,
        *,
        intrinsics: Any = None,
        fov: float | None = None,
        baseline: float | None = None,
        size: int | None = None,
    ) -> Prediction:
        """Depth for a picture, or disparity for a rectified pair.

        Args:
            image, right: A path, a PIL image, or an (H, W) or (H, W, C) array.
            intrinsics: (fx, fy, cx, cy) in pixels of the upright picture, a matrix, or a file.
            fov: The horizontal field of view in degrees, in place of `intrinsics`.
            baseline: Metres between the cameras of a pair.
            size: The longer side of the network's input.
        """
        self.check_request(right is not None, intrinsics, fov, baseline, size)
        picture = as_picture(image)
        full_size = size_of(picture.pixels)
        calibration = None if intrinsics is None else as_calibration(intrinsics)
        camera, camera_source = self._camera(picture, calibration, fov)
        if baseline and camera_source == "assumed":
            raise UsageError("Depth from a baseline needs the focal length too: give --intrinsics or --fov.")
        other = None if right is None else as_picture(right).pixels
        parallax = 0 if other is None else check_pair(picture.pixels, other)

        network = self.model.network
        input_size = network.input_size(full_size, self.model.card.trained_size, size)
        seen = [resize_image(view, input_size) for view in (picture.pixels, other) if view is not None]
        with torch.inference_mode():
            output = self._run(seen, camera, parallax)
            confidence = None if output.confidence is None else resize_maps(output.confidence, full_size)
            familiarity = self._familiarity(output.descriptor)
            values = self._enlarge(output.values.cpu(), picture.pixels, seen[0])
        unfamiliar = self.kind == "depth" and familiarity is not None and familiarity < network.familiar_above
        return Prediction(
            values.numpy(),
            "relative" if unfamiliar else self.kind,
            picture.pixels,
            camera,
            camera_source,
            self.name,
            familiarity,
            None if confidence is None else confidence[0].cpu().numpy(),
            baseline or (calibration.baseline if calibration else None),
            calibration.doffs * full_size[0] / (calibration.size or full_size)[0] if calibration else 0,
        )

    def check_request(
        self, has_right: bool, intrinsics: Any, fov: float | None, baseline: float | None, size: int | None
    ) -> None:
        if has_right != self.stereo:
            wanted = "a stereo pair: give --right" if self.stereo else "one picture: leave out --right"
            raise UsageError(f"{self.name} takes {wanted}.")
        if intrinsics is not None and fov is not None:
            raise UsageError("Give the intrinsics or the field of view, not both.")
        if baseline is not None and not (self.stereo and 0 < baseline < np.inf):
            raise UsageError("A baseline is a positive number of metres, and goes with a stereo pair.")
        if size is not None and not 1 <= size <= LONGEST_INPUT:
            raise UsageError(f"The size must be 1 to {LONGEST_INPUT} pixels, not {size}.")

    def map(self, job: Callable[[T], R], items: Iterable[T], count: int) -> Iterator[R]:
        """Runs jobs that use this model side by side, so that decoding and writing overlap the network.

        Each gets a share of torch's threads, which also wastes less than splitting one small picture.
        """
        threads = torch.get_num_threads()
        on_cpu = self.compute.device.type == "cpu"
        workers = min(count, MOST_STEREO_WORKERS if self.stereo else MOST_WORKERS, threads if on_cpu else core_count())
        if workers <= 1 or self.compute.device.type == "mps":  # torch's Metal backend is not thread-safe
            yield from map(job, items)
            return
        torch.set_num_threads(max(1, threads // workers))
        try:
            yield from in_threads(job, items, workers)
        finally:
            torch.set_num_threads(threads)

    def _camera(self, picture: Picture, calibration: Calibration | None, fov: float | None) -> tuple[Camera, str]:
        size = size_of(picture.pixels)
        if calibration:
            return calibration.camera(size), "intrinsics"
        if fov is not None:
            return Camera.from_fov(fov, size), "fov"
        return picture.camera(self.model.card.fov or USUAL_FOV), "exif" if picture.focal else "assumed"

    def _run(self, pictures: list[Array], camera: Camera, parallax: float) -> Output:
        device, size = self.compute.device, size_of(pictures[0])
        image, *right = (torch.tensor(pixels, device=device)[None].permute(0, 3, 1, 2) / 255 for pixels in pictures)
        intrinsics = torch.tensor(camera.resized(size).matrix, device=device)[None]
        views = Views(image, intrinsics, right[0] if right else None, scale=size[0] / camera.width, parallax=parallax)
        with self.compute.autocast():
            return self.model.network.run(views)

    def _enlarge(self, values: Tensor, picture: Array, seen: Array) -> Tensor:
        if not values.isfinite().all():
            raise DepthcliError(f"{self.name} predicted values that are not finite; its weights may be damaged.")
        if self.kind == "disparity":
            values = values * (picture.shape[1] / seen.shape[1])
        if self.kind != "inverse":
            values = values.clamp(min=NEAREST_DEPTH)  # zero would read as unknown
        if self.model.network.snap_edges:
            return enlarge_along_edges(values[0], picture, seen)
        return resize_maps(values, size_of(picture))[0]

    def _familiarity(self, descriptor: Tensor | None) -> float | None:
        familiar = self.model.familiar
        if descriptor is None or familiar is None or not len(familiar):
            return None
        cosines = familiar @ normalize(descriptor[0].float().cpu(), dim=0)
        return float(cosines.topk(min(NEIGHBOURS, len(cosines))).values.mean())


def load(
    model: str | Path | None = None, *, device: str | None = None, precision: str | None = None, **options: Any
) -> Predictor:
    """Loads a registered model, a run folder, a model or ONNX file, or "hf:" and a hub model.

    Args:
        device: cpu, cuda, cuda:N or mps; by default the best one present.
        precision: float32 or bfloat16; by default bfloat16 where it is both faster and safe.
        options: Override the model's own, such as `encoder` for the folder that holds it.
    """
    name = model or registry().default_model(stereo=False)
    loaded = load_onnx(Path(name)) if str(name).lower().endswith(".onnx") else load_model(name, options)
    compute = pick_compute(device, precision, loaded.network.bfloat16_safe)
    loaded.network.place(compute.device, compute.dtype).eval()
    return Predictor(loaded, compute)
