"""Scene Flow (Mayer et al., 2016): FlyingThings3D, Monkaa and Driving."""

from collections import defaultdict
from pathlib import Path

from depthcli import Camera, Dataset, Frame, Protocol, walk
from depthcli_datasets.pairing import Files, keyed, name_below, paired

PROTOCOL = Protocol("disparities under 192 px", farthest=192)
SIZE = (960, 540)


def open_sceneflow(root: Path, rendering: str) -> Dataset:
    tops = {f"frames_{rendering}pass": "image", f"frames_{rendering}pass_webp": "image", "disparity": "disparity"}
    found: dict[tuple[str, str], Files] = defaultdict(dict)
    for folder, _, names in walk(root):
        top = next((at for at in reversed(range(len(folder.parts))) if folder.parts[at] in tops), None)
        if top is not None and folder.name in ("left", "right"):
            scene = "/".join(folder.parts[top + 1 : -1])
            files = keyed(folder, r"(\d+)\.(?:png|webp|pfm)", names)
            found[tops[folder.parts[top]], folder.name] |= {f"{scene}/{key}": path for key, path in files.items()}

    scenes = {path: key.rpartition("/")[0] for key, path in found["image", "left"].items()}
    problems: list[str] = []
    frames = []
    views = {side: found["image", side] for side in ("left", "right")}
    for left, right, disparity in paired(problems, **views, disparity=found["disparity", "left"]):
        scene = scenes[left]
        frames.append(
            Frame(
                name_below(root, left), scene, left, disparity,
                camera=Camera.centred(450 if scene.startswith("15mm") else 1050, SIZE),
                split="test" if scene.startswith("TEST") else None,
                right=right,
                right_target=found["disparity", "right"].get(f"{scene}/{left.stem}"),
            )
        )  # fmt: skip
    return Dataset(frames, PROTOCOL, problems)
