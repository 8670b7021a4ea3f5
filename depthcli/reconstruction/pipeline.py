"""Reconstructs a scene from a video or a folder of images."""

from pathlib import Path
from typing import Any

from depthcli.errors import UsageError
from depthcli.guiding.blas import serial_blas
from depthcli.inference.loading import load
from depthcli.inference.predictor import Predictor
from depthcli.inference.request import Request
from depthcli.inference.resuming import settings_digest
from depthcli.io.poses import read_poses
from depthcli.kinds import Kind
from depthcli.progress import SILENT, Progress
from depthcli.reconstruction.finishing import write_scene
from depthcli.reconstruction.footage import Footage, open_footage, with_poses
from depthcli.reconstruction.scene import Scene
from depthcli.reconstruction.scene_folder import SceneFolder
from depthcli.reconstruction.stages import Stages
from depthcli.reconstruction.workspace import Workspace


def reconstruct(
    source: str | Path,
    out: str | Path | None = None,
    *,
    model: str | Path | Predictor | None = None,
    intrinsics: Any = None,
    fov: float | None = None,
    poses: str | Path | None = None,
    guide: str | Path | None = None,
    guide_scale: float | None = None,
    progress: Progress = SILENT,
) -> Scene:
    """Camera poses, depth that agrees across frames, and one mesh. Run again, it goes on where it stopped.

    Args:
        source: A video, or a folder of images.
        out: The scene's folder; by default scenes/ and the source's name.
        intrinsics, fov: As for `predict`. With neither, the focal length is estimated.
        poses: A COLMAP model, a transforms.json or a TUM trajectory.
        guide, guide_scale: A folder of a sensor's depth, named as the frames are, and its units per metre.
    """
    source, request = Path(source), Request.checked(intrinsics, fov=fov, guide_scale=guide_scale)
    if guide_scale and not guide:
        raise UsageError("--guide-scale goes with --guide.")
    folder = SceneFolder(Path(out) if out else Path("scenes", source.resolve().stem), source)
    footage = open_footage(source, Path(guide) if guide else None, folder.path)
    if poses:
        footage = with_poses(footage, read_poses(Path(poses)), Path(poses))
    predictor = model if isinstance(model, Predictor) else load(model)
    return reconstruct_footage(predictor, request, footage, folder, source.resolve().name, progress)


def reconstruct_footage(
    predictor: Predictor, request: Request, footage: Footage, folder: SceneFolder, title: str, progress: Progress
) -> Scene:
    if predictor.card.reads != ("image",) or predictor.kind.grows_nearer:
        raise UsageError(
            f"Reconstructing needs true shapes from single images; {predictor.name} gives {predictor.kind.unit}."
        )
    files = [*footage.files, *(shot.guide for shot in footage.shots if shot.guide)]
    shots = [(shot.name, shot.calibration, None if shot.pose is None else shot.pose.tolist()) for shot in footage.shots]
    digest = settings_digest(predictor, request, shots, [(p.name, p.stat().st_size, p.stat().st_mtime) for p in files])
    if record := folder.finished(digest):
        return Scene(folder.path, record)

    with folder.working(), serial_blas:
        stages = Stages(predictor, request, footage, Workspace(folder.work, digest), progress)
        stages.observe()
        unit = stages.unit()
        graph = stages.match(unit)
        solution = stages.adjust(graph)
        stages.densify(graph, solution)
        mesh = stages.fuse(graph, solution)

        scale, is_metric = stages.final_scale(graph, solution, unit)
        kind = Kind.DEPTH if is_metric else Kind.RELATIVE
        names = write_scene(stages, graph, solution, mesh, scale, kind, title)
        camera = solution.refined(stages.workspace.observation(min(graph.poses)).full_camera)
        record = {
            "model": predictor.name, "kind": kind, "unit": kind.unit, "frames": len(footage.shots),
            "placed": len(graph.poses), "keyframes": len(graph.keyframes), "guided": len(stages.guided),
            "unplaced": {footage.shots[frame].name: cause for frame, cause in sorted(stages.unplaced.items())},
            "poses": "given" if stages.has_poses else "estimated", "size": camera.size, "intrinsics": camera.values,
            "intrinsics_source": "given" if stages.knows_focal else "estimated",
            "vertices": len(mesh.points), "faces": len(mesh.faces), "settings": digest,
        }  # fmt: skip
        return Scene(folder.path, folder.publish(stages.workspace.folder, names, record))
