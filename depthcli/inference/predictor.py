"""The stages of a prediction: read, rectify, run the network, enlarge, guide."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from depthcli.errors import DepthcliError, UsageError
from depthcli.fields.keys import GUIDE, RIGHT, split_key
from depthcli.geometry.arrays import Array, Size, size_of
from depthcli.geometry.camera import USUAL_FOV, Camera
from depthcli.inference.despeckling import despeckled
from depthcli.inference.edge_snapping import enlarge_along_edges
from depthcli.inference.familiarity import familiarity, with_scene_scale
from depthcli.inference.letterbox import within_bars
from depthcli.inference.prediction import Prediction
from depthcli.inference.reading import read_inputs
from depthcli.inference.request import Request
from depthcli.inference.rescaling import with_layout_of
from depthcli.inference.runtime import Runtime, as_batch, from_tensor
from depthcli.inference.view_geometry import ViewGeometry, choose_camera, find_geometry
from depthcli.inference.warp_sharpening import enlarge_sharply
from depthcli.io.images import Photo
from depthcli.io.model_file import StoredModel
from depthcli.kinds import Kind
from depthcli.ops.torch_threads import in_torch_threads
from depthcli.plugin.fields import field_type
from depthcli.plugin.losses import NEAREST_DEPTH
from depthcli.plugin.tensors import Output, Views, resize_maps
from depthcli.threads import MOST_THREADS, core_count

T = TypeVar("T")
R = TypeVar("R")
MOST_PAIRS_AT_ONCE = 2
"""Matching a large pair takes gigabytes."""


class Predictor:
    """A loaded model. `depthcli.load` makes one."""

    def __init__(self, name: str, stored: StoredModel, runtime: Runtime) -> None:
        self.name, self.stored, self.runtime = name, stored, runtime
        self.card, self.kind = stored.card, stored.card.kind

    def predict(
        self,
        image: Any,
        right: Any = None,
        *,
        intrinsics: Any = None,
        right_intrinsics: Any = None,
        fov: float | None = None,
        baseline: float | None = None,
        pair: str | None = None,
        size: int | None = None,
        guide: Any = None,
        guide_scale: float | None = None,
        known: Iterable[tuple[float, float, float]] | None = None,
        **fields: Any,
    ) -> Prediction:
        """Depth for an image, or disparity for a pair.

        Args:
            image, right: A path, a PIL image, an (H, W) or (H, W, C) array, or a (C, H, W) tensor.
            intrinsics: (fx, fy, cx, cy) in pixels of the upright image, a matrix, or a camera's or a rig's file.
            right_intrinsics: The right camera's file, where it has its own.
            fov: The horizontal field of view in degrees, in place of `intrinsics`.
            baseline: Metres between the cameras of a pair.
            pair: Where `image` holds both views: side-by-side, cross-eyed or top-bottom.
            size: The longer side of the network's input.
            guide: A sensor's depth, registered to the image, at any size and density: a path or an array.
            guide_scale: Its units per metre; by default 1 for floats and 1000 for integers.
            known: (x, y, metres) for pixels whose depth was measured.
            fields: Any others that the model reads, as arrays or paths.
        """
        request = Request.checked(intrinsics, right_intrinsics, fov, baseline, size, pair, guide_scale, known)
        sources = {"image": image, RIGHT: right, GUIDE: guide, **fields}
        given = {key: from_tensor(value) for key, value in sources.items() if value is not None}
        self.check_request(given, request)
        return self.answer(request, given)

    def predict_many(
        self, images: Iterable[Any], rights: Iterable[Any] | None = None, **settings: Any
    ) -> list[Prediction]:
        """`predict` for each of a list, or of a batch's first axis, side by side and in order."""
        if isinstance(images, str | Path):
            raise UsageError("predict_many takes a list of images; predict takes one, and predict_files a folder.")
        lefts = list(images)
        others = [None] * len(lefts) if rights is None else list(rights)
        if len(others) != len(lefts):
            raise UsageError(f"There are {len(lefts)} left images and {len(others)} right ones.")
        pairs = zip(lefts, others, strict=True)
        return list(self.map(lambda views: self.predict(*views, **settings), pairs, len(lefts)))

    def stream(self, frames: Iterable[Any], **settings: Any) -> Iterator[Prediction]:
        """Stabilised predictions, each made before the next frame is asked for.

        A frame is an image, a (left, right) tuple, or a dictionary of `predict`'s arguments, such as image and guide.
        `settings` hold for every frame, but `known` and `guide` for the first alone.
        """
        from depthcli.inference.streaming import stream  # OpenCV is slow to import

        return stream(self, frames, settings)

    def answer(
        self, request: Request, sources: Mapping[str, Any], geometry: ViewGeometry | None = None, check: bool = True
    ) -> Prediction:
        """`geometry` is given where it is the same for many inputs. `check` is for the guide."""
        guide = None if GUIDE in self.card.reads else sources.get(GUIDE)
        sources = {key: source for key, source in sources.items() if key != GUIDE or guide is None}
        if geometry:
            inputs = geometry.apply(read_inputs(sources, self.card.reads, request.pair)[1])
        else:
            geometry, inputs = self.rectify(request, sources)
        prediction = self.run(inputs, geometry, request.size)
        if guide is None and not request.known:
            return prediction
        from depthcli.inference.guiding import guided  # as is SciPy

        return guided(prediction, guide, request.guide_scale, request.known, geometry.rectification, check)

    def rectify(self, request: Request, sources: Mapping[str, Any]) -> tuple[ViewGeometry, dict[str, Array]]:
        photo, inputs, order_is_known = read_inputs(sources, self.card.reads, request.pair)
        return find_geometry(inputs, request, self.choose_camera(photo, request), order_is_known)

    def run(self, inputs: Mapping[str, Array], geometry: ViewGeometry, size: int | None = None) -> Prediction:
        """The stages after reading and rectifying."""
        predict = partial(self._predict, size=size)
        is_matched = self.kind == Kind.DISPARITY and RIGHT in inputs
        if is_matched and geometry.row_alignment:
            inputs = {**inputs, RIGHT: geometry.row_alignment.apply(inputs[RIGHT])}
        found = within_bars(predict, inputs, geometry) if is_matched else predict(inputs, geometry)
        if not geometry.mending:
            return found
        values, confidence = geometry.mending.without_unseen(found.values, found.confidence)
        fields = {**found.fields} | ({} if confidence is None else {"confidence": confidence})
        return replace(found, values=values, fields=fields, right_warp=geometry.mending.homography)

    def _predict(self, inputs: Mapping[str, Array], geometry: ViewGeometry, size: int | None) -> Prediction:
        image, camera, camera_source = inputs["image"], geometry.camera, geometry.camera_source
        run_at = partial(self._run_at, inputs, camera, camera_source != "assumed", geometry.parallax)
        usual_size, asked_size = (self.runtime.input_size(camera.size, side) for side in (None, size))
        with torch.inference_mode():
            output, seen = run_at(asked_size, size is not None)
            values, judged = output.values, output
            if size and not self.kind.grows_nearer:
                judged, _ = run_at(usual_size, False)
                values = with_layout_of(values, judged.values)
            values = with_scene_scale(values, judged.descriptor, self.stored)
            values, fields = self._enlarge(values, output, image, seen)
            score = familiarity(judged.descriptor, self.stored)
        if judged.focal is not None and camera_source == "assumed":
            judged_width = (asked_size if judged is output else usual_size)[0]
            camera, camera_source = (
                Camera.centred(float(judged.focal) * camera.width / judged_width, camera.size),
                "model",
            )
        unfamiliar = self.kind == Kind.DEPTH and score is not None and score < self.card.ood_threshold
        kind = Kind.RELATIVE if unfamiliar else self.kind
        return Prediction(
            values.numpy(), kind, image, camera, camera_source, self.name, score, unfamiliar, fields,
            geometry.baseline, geometry.doffs, rectified=geometry.rectification is not None, input_size=asked_size,
        )  # fmt: skip

    def check_request(self, fields: Collection[str], request: Request) -> None:
        """A right view that is not given may yet be found in the left one's file."""
        for key in sorted(({*fields} ^ {*self.card.reads}) - ({RIGHT} - {*fields}) - ({GUIDE} - {*self.card.reads})):
            named, advice = "--right" if key == RIGHT else key, "give" if key in self.card.reads else "leave out"
            raise UsageError(f"{self.name} reads {' and '.join(self.card.reads)}: {advice} {named}.")
        if request.guide_scale and GUIDE not in fields:
            raise UsageError("--guide-scale goes with --guide.")
        if request.pair and RIGHT in fields:
            raise UsageError("Give --pair or --right, not both.")
        if request.baseline and self.kind != Kind.DISPARITY:
            raise UsageError("A baseline goes with a stereo pair.")

    def choose_camera(self, photo: Photo, request: Request) -> ViewGeometry:
        return choose_camera(photo, request, self.card.fov or USUAL_FOV)

    def map(self, job: Callable[[T], R], items: Iterable[T], count: int) -> Iterator[R]:
        """Runs jobs that use this model side by side, so that decoding and writing overlap the network."""
        device, views = self.runtime.device.type, 1 + max(split_key(key)[1] for key in self.card.reads)
        cores = torch.get_num_threads() if device == "cpu" else core_count()
        workers = min(count, MOST_PAIRS_AT_ONCE if views > 1 else MOST_THREADS, cores)
        return in_torch_threads(job, items, 1 if device == "mps" else max(1, workers))  # Metal is not thread-safe

    def _run_at(
        self, inputs: Mapping[str, Array], camera: Camera, calibrated: bool, parallax: float, size: Size, sized: bool
    ) -> tuple[Output, Array]:
        """The network's output, and the image as it saw it."""
        device = self.runtime.device
        seen = {key: field_type(key).resize(values, size) for key, values in inputs.items()}
        batch: dict[str, Any] = {key: as_batch(values, device) for key, values in seen.items()}
        intrinsics = torch.tensor(camera.resized(size).matrix, device=device)[None]
        views = Views(
            intrinsics=intrinsics,
            scale=size[0] / camera.width,
            parallax=parallax,
            calibrated=calibrated,
            sized=sized,
            **batch,
        )
        output = self.runtime.run(views)
        if not output.values.isfinite().all():
            raise DepthcliError(f"{self.name} predicted values that are not finite; its weights may be damaged.")
        output.fields["values"] = finish_values(output.values, self.kind, camera.width / size[0])
        return output, seen["image"]

    def _enlarge(self, values: Tensor, output: Output, image: Array, seen: Array) -> tuple[Tensor, dict[str, Array]]:
        size = size_of(image)
        small = {key: maps for key, maps in output.fields.items() if key != "values"}
        no_sky = {"sky": np.zeros(size[::-1], bool)} if "sky" in small and small["sky"].max() <= 0.5 else {}
        small = {key: maps for key, maps in small.items() if key not in no_sky}
        if self.card.edges == "sharp":  # the sky's outline is a depth edge too
            sky = [resize_maps(small["sky"], (values.shape[2], values.shape[1]))[0]] if "sky" in small else []
            values, *sky = enlarge_sharply(values[0], sky, size)
            small |= {"sky": sky[0][None]} if sky else {}
        elif self.card.edges == "snapped":
            values = enlarge_along_edges(values[0], image, seen)
        else:
            values = resize_maps(values, size)[0]
        fields = {key: resize_maps(maps, size)[0] for key, maps in small.items()}
        if self.card.edges == "despeckled" and "confidence" in fields:
            values = torch.from_numpy(despeckled(values.numpy(), fields["confidence"].numpy()))
        if "sky" in fields:
            fields["sky"] = fields["sky"] > 0.5
            values = values.masked_fill_(fields["sky"], 0 if self.kind.grows_nearer else torch.inf)
        return values, no_sky | {
            key: (maps.permute(1, 2, 0) if maps.ndim == 3 else maps).numpy() for key, maps in fields.items()
        }


def finish_values(values: Tensor, kind: Kind, widening: float | Tensor) -> Tensor:
    """From the network's own map to one in the user's pixels, in which no value reads as invalid."""
    values = values * widening if kind == Kind.DISPARITY else values
    return values if kind == Kind.INVERSE else values.clamp(min=NEAREST_DEPTH)
