"""The stages of one reconstruction, each of which keeps what it finds."""

import logging
import math
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from depthcli.errors import DepthcliError, UsageError
from depthcli.geometry.arrays import Array
from depthcli.geometry.edges import solid_depth
from depthcli.inference.predictor import Predictor
from depthcli.inference.request import Request
from depthcli.io.calibration_files import as_calibration
from depthcli.io.shapes import Mesh
from depthcli.ops.torch_threads import in_torch_threads
from depthcli.progress import Progress
from depthcli.reconstruction.adjustment import LATER_ROUNDS, ROUNDS, Adjustment, Solution
from depthcli.reconstruction.densifying import Densifier
from depthcli.reconstruction.footage import Footage
from depthcli.reconstruction.given_poses import measure_unit
from depthcli.reconstruction.observing import Facts, observe
from depthcli.reconstruction.tsdf import DepthView, Field
from depthcli.reconstruction.view_graph import Matcher, ViewGraph
from depthcli.reconstruction.workspace import Arrays, Workspace

VOXELS_TO_THE_MEDIAN, FARTHEST_FUSED = 120, 4
"""The median depth sets the size of a voxel, and how far depth is trusted."""
LEAST_SUPPORT, SMALLEST_PIECE = 0.45, 150
MOST_FUSED_OF_FEW = 24
SAME_UNIT, GUIDED_UNIT = 1.35, 1.15
"""Given poses are in metres if their unit is within this factor of the model's metre, or of a guide's."""


@dataclass
class Stages:
    predictor: Predictor
    request: Request
    footage: Footage
    workspace: Workspace
    progress: Progress
    unplaced: dict[int, str] = field(default_factory=dict)
    facts: dict[int, Facts] = field(default_factory=dict)
    """Of each frame that could be read."""

    @property
    def images(self) -> Path:
        return self.workspace.folder / "images"

    @property
    def guided(self) -> set[int]:
        return {frame for frame in self.facts if self.footage.shots[frame].guide}

    @property
    def has_poses(self) -> bool:
        return any(shot.pose is not None for shot in self.footage.shots)

    @property
    def given(self) -> dict[int, Array]:
        shots = self.footage.shots
        return {frame: np.linalg.inv(pose) for frame in self.facts if (pose := shots[frame].pose) is not None}

    def observe(self) -> None:
        shots, has_poses = self.footage.shots, self.has_poses
        first_guided = next((frame for frame, shot in enumerate(shots) if shot.guide), None)
        self.images.mkdir(exist_ok=True)

        def look(item: tuple[int, Any]) -> None:
            frame, shot = item[0], shots[item[0]]
            if has_poses and shot.pose is None:
                self.unplaced[frame] = "it has no pose"
            elif not self.workspace.has(f"frame-{frame}"):
                try:
                    found = observe(
                        self.predictor, self.request, shot, item[1], self.images / shot.name, frame == first_guided
                    )
                    self.workspace.save(f"frame-{frame}", found)
                except DepthcliError as error:
                    if isinstance(error, UsageError) or frame == first_guided:
                        raise
                    self.unplaced[frame] = str(error)

        frames = zip(range(len(shots)), self.footage.images(), strict=False)
        list(self.progress.track(self.predictor.map(look, frames, len(shots)), "Predicting", len(shots)))
        for frame in range(len(shots)):
            if self.workspace.has(f"frame-{frame}"):
                self.facts[frame] = Facts(*self.workspace.load(f"frame-{frame}")["facts"].tolist())
            else:
                self.unplaced.setdefault(frame, "it could not be decoded")
        if len(self.facts) < 2:
            raise DepthcliError(self.unplaced[min(self.unplaced)])

    def unit(self) -> float:
        """The predicted depth that one unit of the given poses comes to."""
        if not self.has_poses:
            return 1
        return float(
            self.workspace.once(
                "unit", lambda: {"unit": np.array(measure_unit(self.workspace, self.given, self.guided))}
            )["unit"]
        )

    def match(self, unit: float) -> ViewGraph:
        given = {frame: scaled(pose, unit) for frame, pose in self.given.items()}
        matcher = Matcher(self.workspace, list(self.facts), self.progress)
        graph = ViewGraph.from_arrays(self.workspace.once("graph", lambda: matcher.build(given).as_arrays()))
        if len(graph.poses) < min(3, len(self.facts)):
            raise DepthcliError(
                "The frames do not show one scene: next to none of them match. Each must share about half of its view "
                "with another, and show some texture."
            )
        if len(graph.keyframes) < 2 and not given:
            raise DepthcliError(
                "The camera stands still, so there is nothing to piece together. Use `depthcli predict`."
            )
        self.unplaced |= dict.fromkeys(self.facts.keys() - graph.poses.keys(), "it does not match the placed frames")
        return graph

    @property
    def knows_focal(self) -> bool:
        return any(facts.knows_focal for facts in self.facts.values())

    def adjust(self, graph: ViewGraph) -> Solution:
        def solve() -> Arrays:
            solution = Solution.starting_from(graph.poses, len(self.footage.shots))
            with self.progress.task("Adjusting", ROUNDS + LATER_ROUNDS) as advance:
                Adjustment(self.workspace, graph, solution, self.guided, self.has_poses, advance).run(self.knows_focal)
            return asdict(solution)

        return Solution(**self.workspace.once("solution", solve))

    def _refocused_scale(self, graph: ViewGraph, solution: Solution) -> float:
        """How the model's metres change once it is told the focal length that was found."""
        if self.knows_focal:
            return 1
        frame = graph.keyframes[len(graph.keyframes) // 2]  # models scale all frames alike, so one tells
        camera, image = self.workspace.observation(frame).full_camera, self.image_path(frame)
        requests = (
            replace(self.request, calibration=as_calibration(one)) for one in (solution.refined(camera), camera)
        )
        after, before = (self.predictor.answer(request, {"image": image}).nearness for request in requests)
        return float(before.mean() / after.mean())

    def image_path(self, frame: int) -> Path:
        return self.images / f"{self.footage.shots[frame].name}{self.facts[frame].suffix}"

    def densify(self, graph: ViewGraph, solution: Solution) -> None:
        densifier, frames = Densifier(self.workspace, graph, solution, self.guided), sorted(graph.poses)

        def triangulate(frame: int) -> None:
            self.workspace.once(f"triangulated-{frame}", lambda: {"values": densifier.triangulated(frame)})

        def agree(frame: int) -> None:
            self.workspace.once(
                f"agreed-{frame}", lambda: dict(zip(("values", "support"), densifier.agreed(frame), strict=True))
            )

        for title, job in (("Triangulating", triangulate), ("Comparing views", agree)):
            list(self.progress.track(in_torch_threads(job, frames), title, len(frames)))

    def fuse(self, graph: ViewGraph, solution: Solution) -> Mesh:
        frames = sorted({*graph.keyframes, *list(graph.poses)[:: 1 + len(graph.poses) // MOST_FUSED_OF_FEW]})
        frames = sorted(self.guided & graph.poses.keys()) if 4 * len(self.guided) > len(graph.poses) else frames
        nearness = np.concatenate([self.workspace.map(f"agreed-{frame}")[::16, ::16].ravel() for frame in frames])
        median = 1 / float(np.median(nearness[nearness > 0]))

        def view(frame: int) -> DepthView:
            own, found = self.workspace.observation(frame), self.workspace.load(f"agreed-{frame}")
            camera = solution.refined(own.map_camera)
            with np.errstate(divide="ignore"):
                depth = solid_depth(1 / found["values"], camera)
            kept = (depth > 0) & (depth < FARTHEST_FUSED * median) & (found["support"] > LEAST_SUPPORT)
            return DepthView(
                depth, kept * (median * found["values"]).clip(0.3, 2), own.colours, camera, solution.poses[frame]
            )

        def build() -> Arrays:
            field = Field(view, frames, median / VOXELS_TO_THE_MEDIAN)
            updates = in_torch_threads(lambda frame: field.measure(view(frame)), frames)
            for update in self.progress.track(updates, "Fusing", len(frames)):
                field.integrate(update)
            return field.mesh(min(1.5, 0.07 * len(frames))).without_pieces_under(SMALLEST_PIECE)._asdict()

        return Mesh(**self.workspace.once("mesh", build))

    def final_scale(self, graph: ViewGraph, solution: Solution, unit: float) -> tuple[float, bool]:
        """From the solution's unit to the scene's, and whether that is the metre."""
        if self.guided & graph.poses.keys():
            if abs(math.log(unit)) < math.log(GUIDED_UNIT):
                return 1 / unit, True
            logging.getLogger("depthcli").warning("The poses were scaled by %.4g, to the guide's metres.", unit)
            return 1, True
        # Matches leave the scale free, so it is set to the mean of what the model saw in all the frames.
        metre = math.exp(solution.grids[graph.keyframes].mean()) * self._refocused_scale(graph, solution)
        familiar = bool(np.mean([self.facts[frame].is_metric for frame in graph.poses]) >= 0.5)
        if self.has_poses:
            return 1 / unit, familiar and abs(math.log(unit * metre)) < math.log(SAME_UNIT)
        return metre, familiar


def scaled(pose: Array, factor: float) -> Array:
    changed = pose.copy()
    changed[..., :3, 3] *= factor
    return changed
