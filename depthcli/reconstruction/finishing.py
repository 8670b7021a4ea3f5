"""Writes a scene's files, in the world's final axes and unit."""

import logging
from collections import defaultdict
from collections.abc import Iterator
from importlib.util import find_spec

import numpy as np
import torch

from depthcli.geometry.arrays import Array
from depthcli.geometry.motion import rays_of
from depthcli.geometry.resize import resize_nearest, resize_points
from depthcli.guiding.readings import look_up
from depthcli.inference.warp_sharpening import enlarge_sharply
from depthcli.io.gltf import write_coloured_mesh
from depthcli.io.maps import write_png16
from depthcli.io.poses import OPENGL_AXES
from depthcli.io.shapes import Mesh, write_points
from depthcli.kinds import Kind
from depthcli.ops.torch_threads import in_torch_threads
from depthcli.reconstruction.adjustment import Solution
from depthcli.reconstruction.exports import Placed, Track, write_colmap, write_trajectory, write_transforms
from depthcli.reconstruction.scene import DEPTH_SCALE
from depthcli.reconstruction.stages import Stages, scaled
from depthcli.reconstruction.upright import find_up, upright_axes
from depthcli.reconstruction.view_graph import ViewGraph
from depthcli.viewer.scenes import write_scene_page

MOST_TRACKS = 40_000
LARGEST_REPROJECTION = 2.0
"""Pixels, at the size that was matched."""


def write_scene(
    stages: Stages, graph: ViewGraph, solution: Solution, mesh: Mesh, scale: float, kind: Kind, title: str
) -> list[str]:
    """Into the workspace. Returns the files' names."""
    folder, frames, shots = stages.workspace.folder, sorted(graph.poses), stages.footage.shots
    poses, mesh = scaled(solution.poses[frames], scale), mesh._replace(points=mesh.points * scale)
    up = find_up(poses, mesh)
    if not stages.has_poses:  # given poses keep their world, which other files may share
        change, up = upright_axes(up, poses[0]), np.array([0.0, 1, 0])
        poses, mesh = (
            poses @ np.linalg.inv(change),
            mesh._replace(points=mesh.points @ change[:3, :3].T + change[:3, 3]),
        )
    placed = [
        Placed(shots[frame].name, stages.facts[frame].suffix, shots[frame].time,
               solution.refined(stages.workspace.observation(frame).full_camera), pose)
        for frame, pose in zip(frames, np.linalg.inv(poses), strict=True)
    ]  # fmt: skip

    def write_depth(at: int) -> None:
        nearness, size = stages.workspace.map(f"agreed-{frames[at]}"), placed[at].camera.size
        floor = float(nearness.min(where=nearness > 0, initial=1e3))
        depth = enlarge_sharply(torch.from_numpy(scale / np.maximum(nearness, floor)), [], size)[0].numpy()
        depth *= resize_nearest(nearness > 0, size)
        write_png16(folder / "depth" / f"{placed[at].name}.png", depth, DEPTH_SCALE)

    (folder / "depth").mkdir(exist_ok=True)
    list(stages.progress.track(in_torch_threads(write_depth, range(len(frames))), "Writing", len(frames)))
    write_trajectory(folder / "trajectory.txt", placed)
    write_transforms(folder / "transforms.json", placed)
    if find_spec("pycolmap"):
        write_colmap(folder / "sparse", placed, _tracks(stages, graph, placed, scale))
    else:
        logging.getLogger("depthcli").warning("pycolmap is not installed, so the scene has no sparse/.")
    write_points(folder / "scene.ply", mesh.points, mesh.colours)
    write_coloured_mesh(folder / "scene.glb", *mesh)
    axes = (OPENGL_AXES @ upright_axes(up, poses[0]))[:3, :3]
    write_scene_page(folder / "scene.html", mesh, [one.pose for one in placed], axes, kind, title)
    sparse = [path.relative_to(folder).as_posix() for path in sorted((folder / "sparse").rglob("*.bin"))]
    of_frames = [name for one in placed for name in (f"images/{one.name}{one.suffix}", f"depth/{one.name}.png")]
    return ["scene.glb", "scene.ply", "scene.html", "trajectory.txt", "transforms.json", *sparse, *of_frames]


def _tracks(stages: Stages, graph: ViewGraph, placed: list[Placed], scale: float) -> Iterator[Track]:
    """Keyframes' corners at their final depth, with the matches that agree."""
    index, edges = {frame: at for at, frame in enumerate(sorted(graph.poses))}, defaultdict(list)
    for (first, second), matches in graph.edges.items():
        edges[first].append((second, matches))
    for frame in graph.keyframes:
        own, here = stages.workspace.observation(frame), placed[index[frame]]
        nearness = look_up(stages.workspace.map(f"agreed-{frame}"), own.corners, own.camera.size)
        pixels = resize_points(own.corners, own.camera.size, here.camera.size)
        points = (
            rays_of(pixels, here.camera) * (scale / np.maximum(nearness, 1e-9))[:, None] @ here.pose[:3, :3].T
            + here.pose[:3, 3]
        )
        sightings = defaultdict[int, dict[int, Array]](dict)
        for other, matches in edges[frame]:
            there, size = placed[index[other]], stages.workspace.observation(other).camera.size
            found = resize_points(matches.found, size, there.camera.size)
            seen = (points[matches.corners] - there.pose[:3, 3]) @ there.pose[:3, :3] @ there.camera.matrix.T
            fits = (
                np.hypot(*(seen[:, :2] / seen[:, 2:] - found).T) < LARGEST_REPROJECTION * there.camera.width / size[0]
            )
            for corner, xy in zip(matches.corners[fits].tolist(), found[fits], strict=True):
                sightings[corner][index[other]] = xy
        colours = look_up(own.colours, own.corners, own.camera.size)
        for corner in sorted(sightings, key=lambda corner: -len(sightings[corner]))[
            : 1 + MOST_TRACKS // len(graph.keyframes)
        ]:
            yield Track(points[corner], colours[corner], {index[frame]: pixels[corner]} | sightings[corner])
