"""TUM RGB-D (Sturm, Engelhard, Endres, Burgard and Cremers, 2012)."""

import re
from bisect import bisect_left, bisect_right
from operator import itemgetter
from pathlib import Path

from depthcli import Array, Camera, Dataset, DepthcliError, Frame, Protocol, is_rigid, read_poses, read_text, walk
from depthcli_datasets.pairing import name_below

SCALE = 5000
LARGEST_GAP = 0.02
CAMERAS = {
    "1": Camera(517.31, 516.47, 318.64, 255.31, 640, 480),
    "2": Camera(520.91, 521.01, 325.14, 249.70, 640, 480),
    "3": Camera(535.4, 539.2, 320.1, 247.6, 640, 480),
}
KINECT = Camera.centred(525, (640, 480))
Stream = list[tuple[float, Path]]
Trajectory = list[tuple[float, Array]]


def open_tum(root: Path, stride: int) -> Dataset:
    frames: list[Frame] = []
    problems: list[str] = []
    total = 0
    for folder, folders, names in walk(root):
        if {"rgb.txt", "depth.txt"} <= set(names):
            folders.clear()
            images = _stream(folder / "rgb.txt", problems)
            pairs = associate(images, _stream(folder / "depth.txt", problems))
            total += len(pairs)
            sensor = re.search(r"(?:freiburg|fr)([123])", folder.name)
            if not sensor:
                problems.append(f"{folder}: its name has no freiburg1, 2 or 3, so a Kinect's usual camera is taken")
            camera = CAMERAS[sensor[1]] if sensor else KINECT
            scene = re.sub(r"\d*(_validation)?$", "", folder.name, count=1)  # desk and desk2 are one desk
            times, truth = {path: time for time, path in images}, _ground_truth(folder, problems)
            frames += [
                Frame(
                    name_below(root, image),
                    scene,
                    image,
                    depth,
                    SCALE,
                    camera,
                    pose=_pose_at(truth, times[image]),
                    time=times[image],
                )
                for image, depth in pairs[::stride]
            ]
    return Dataset(frames, Protocol("whole frame", farthest=10), problems, frames_before_stride=total)


def _ground_truth(folder: Path, problems: list[str]) -> Trajectory:
    try:
        poses = read_poses(path) if (path := folder / "groundtruth.txt").exists() else []
    except DepthcliError as error:  # depth can be scored all the same
        problems.append(str(error))
        return []
    return sorted(((one.time or 0, one.pose) for one in poses if is_rigid(one.pose)), key=itemgetter(0))


def _pose_at(truth: Trajectory, time: float) -> Array | None:
    at = bisect_left(truth, time, key=itemgetter(0))
    near = [(abs(when - time), pose) for when, pose in truth[max(0, at - 1) : at + 1] if abs(when - time) < LARGEST_GAP]
    return min(near, key=itemgetter(0))[1] if near else None


def _stream(listing: Path, problems: list[str]) -> Stream:
    stream: Stream = []
    absent: Stream = []
    for number, line in enumerate(read_text(listing).splitlines(), start=1):
        if fields := line.partition("#")[0].split():
            try:
                entry = float(fields[0]), listing.parent / fields[1]
            except (ValueError, IndexError):
                raise DepthcliError(f"{listing}, line {number}: expected a time and a file, not {line!r}") from None
            (stream if entry[1].exists() else absent).append(entry)
    if absent:
        problems.append(f"{listing}: {len(absent)} of the files that it lists are absent, such as {absent[0][1].name}")
    return sorted(stream)


def associate(images: Stream, depths: Stream) -> list[tuple[Path, Path]]:
    """One to one, the smallest gaps first: the two streams are not synchronised."""
    times = [time for time, _ in depths]
    candidates = sorted(
        (abs(time - times[other]), index, other)
        for index, (time, _) in enumerate(images)
        for other in range(bisect_right(times, time - LARGEST_GAP), bisect_left(times, time + LARGEST_GAP))
    )
    partners: dict[int, int] = {}
    taken = set()
    for _, index, other in candidates:
        if index not in partners and other not in taken:
            partners[index] = other
            taken.add(other)
    return [(images[index][1], depths[other][1]) for index, other in sorted(partners.items())]
