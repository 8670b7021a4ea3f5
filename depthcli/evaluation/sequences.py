"""Predictions that take a recording as a whole: stabilised as a video, or reconstructed."""

import logging
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np

from depthcli.data.frames import Frame
from depthcli.errors import DepthcliError, UsageError
from depthcli.evaluation.models import ModelPredictions
from depthcli.evaluation.predictions import Predicted, R, T, sequences_of
from depthcli.geometry.arrays import Array, size_of
from depthcli.geometry.resize import resize_nearest
from depthcli.inference.predictor import Predictor
from depthcli.inference.request import Request
from depthcli.inference.stabilising import Stabiliser
from depthcli.io.calibration_files import as_calibration
from depthcli.kinds import Kind
from depthcli.metrics.geometry import f_score, nearest_rotation, path_error, steadiness, thinned
from depthcli.progress import SILENT
from depthcli.reconstruction.footage import Footage, Shot
from depthcli.reconstruction.pipeline import reconstruct_footage
from depthcli.reconstruction.scene import Scene
from depthcli.reconstruction.scene_folder import SceneFolder

STEP = 4


class SequencePredictions(ModelPredictions):
    """`map` works through each recording, and has a frame's prediction ready just before its job runs."""

    is_sequential = True

    def __init__(self, predictor: Predictor, how: str) -> None:
        super().__init__(predictor)
        if predictor.kind.grows_nearer:
            raise UsageError(f"Frames are compared in 3-D, and {predictor.name} gives {predictor.kind.unit}.")
        self.name, self.ready = f"{predictor.name}, {how}", dict[str, Predicted]()

    def covers(self, frame: Frame) -> bool:
        return super().covers(frame) and frame.pose is not None and frame.target_kind == Kind.DEPTH

    def read(self, frame: Frame) -> Predicted:
        return self.ready.pop(frame.name, None) or super().read(frame)

    def map(self, job: Callable[[T], R], items: Iterable[T], count: int) -> Iterator[R]:
        for frames in sequences_of(items):  # type: ignore[arg-type]
            for frame, predicted in zip(frames, self.predict_sequence(frames), strict=True):
                self.ready[frame.name] = predicted
                yield job(frame)  # type: ignore[arg-type]

    def predict_sequence(self, frames: list[Frame]) -> Iterator[Predicted]:
        raise NotImplementedError


class VideoPredictions(SequencePredictions):
    def __init__(self, predictor: Predictor, stabilised: bool) -> None:
        super().__init__(predictor, "stabilised" if stabilised else "frame by frame")
        self.stabilised = stabilised

    def predict_sequence(self, frames: list[Frame]) -> Iterator[Predicted]:
        stabilise, before = Stabiliser(self.kind), None
        for frame, raw in zip(frames, self.predictor.map(self.predict, frames, len(frames)), strict=True):
            prediction, pose = stabilise(raw) if self.stabilised else raw, np.asarray(frame.pose)
            metrics: dict[str, float] = {}
            if before and before[0].shape == prediction.values.shape:
                metrics = steadiness(before[0], prediction.values, np.linalg.inv(pose) @ before[1], prediction.camera)
            before = prediction.values, pose
            yield Predicted(prediction.values, prediction.fields, prediction.out_of_distribution, metrics)


class Reconstructions(SequencePredictions):
    alignment = "one scale for each recording"

    def __init__(self, predictor: Predictor) -> None:
        super().__init__(predictor, "reconstructed")

    def predict_sequence(self, frames: list[Frame]) -> Iterator[Predicted]:
        camera = frames[0].read_camera(size_of(frames[0].read_image()))
        shots = [Shot(str(at), at) for at in range(len(frames))]
        footage, request = (
            Footage(shots, lambda: map(Frame.read_image, frames), []),
            Request(as_calibration(camera) if camera else None),
        )
        with tempfile.TemporaryDirectory() as folder:
            try:
                scene = reconstruct_footage(
                    self.predictor, request, footage, SceneFolder(Path(folder), Path()), "", SILENT
                )
            except DepthcliError as error:
                logging.getLogger("depthcli").warning("%s: %s", frames[0].name, error)
                yield from [Predicted(np.empty(0), {}, False, {"placed": 0})] * len(frames)
                return
            metrics = _score_scene(scene, frames)
            for shot in shots:
                if shot.name in scene.unplaced:
                    yield Predicted(np.empty(0), {}, False, {"placed": 0})
                else:
                    depth = scene.depth(shot.name) / metrics["scale"]
                    yield Predicted(np.where(depth > 0, depth, np.inf), {}, False, metrics | {"placed": 100})


def _score_scene(scene: Scene, frames: list[Frame]) -> dict[str, float]:
    names, poses = zip(*scene.poses.items(), strict=True)
    placed, ratios, surface = [frames[int(name)] for name in names], [], np.empty((0, 3))
    ours, truths = np.array(poses), np.array([frame.pose for frame in placed])
    for name, frame, pose in zip(names, placed, truths, strict=True):
        truth = frame.read_target()
        camera, depth = (
            frame.read_camera(size_of(truth)),
            resize_nearest(scene.depth(name), size_of(truth))[::STEP, ::STEP],
        )
        truth = truth[::STEP, ::STEP]
        ratios.append((depth[truth > 0] / truth[truth > 0])[::16])
        if camera:
            points: Array = camera.subsampled(STEP).back_project(truth)[truth > 0]
            surface = thinned(np.vstack([surface, points @ pose[:3, :3].T + pose[:3, 3]]))
    # A short path says little about its rotation or scale, so the cameras' axes and the depth give those.
    scale, turn = (
        float(np.median(np.concatenate(ratios))),
        nearest_rotation((truths[:, :3, :3] @ ours[:, :3, :3].mT).sum(0)),
    )
    points = (scene.points - ours[:, :3, 3].mean(0)) @ turn.T / scale + truths[:, :3, 3].mean(0)
    return {
        "path_error": path_error(ours[:, :3, 3], truths[:, :3, 3]),
        "f_score": f_score(points, surface),
        "scale": scale,
    }
