"""KITTI's annotated depth (Uhrig et al., 2017) and stereo 2015 (Menze and Geiger, 2015)."""

import re
from functools import cache, partial
from pathlib import Path

from depthcli import Array, Dataset, Frame, Protocol, read_calibration, read_map, read_text, walk
from depthcli_datasets.pairing import Files, keyed, name_below, paired

SCALE = 256
GARG_CROP = (0.40810811, 0.99189189, 0.03594771, 0.96405229)
DEPTH_PROTOCOL = Protocol("Garg crop, annotated depth", GARG_CROP, farthest=80)
STEREO_PROTOCOL = Protocol("KITTI 2015", pooled_outliers=True)
NON_OCCLUDED_PROTOCOL = Protocol("KITTI 2015, non-occluded pixels only", pooled_outliers=True)
ALL, NON_OCCLUDED = "disp_occ_0", "disp_noc_0"
EIGEN_LISTS = r"(eigen_test_files(?:_with_gt)?|test_files)\.txt"
LISTED_FRAME = re.compile(r"([\d_]+drive_\d+_sync)(?:/image_02/data/|\s+)(\d+)")


def open_kitti(root: Path, task: str | None) -> Dataset:
    folders = {folder: names for folder, _, names in walk(root)}
    if task == "stereo" or (task is None and any(folder.name in (ALL, NON_OCCLUDED) for folder in folders)):
        return _stereo(root, folders)
    problems: list[str] = []
    return Dataset(_depth(root, folders, problems), DEPTH_PROTOCOL, problems)


def _is_valid(path: Path) -> Array:
    return read_map(path) > 0


def _stereo(root: Path, folders: dict[Path, list[str]]) -> Dataset:
    def gather(part: str, pattern: str = r"(\d+)_10\.png") -> Files:
        chosen = (folder for folder in folders if folder.name == part and folder.parent.name != "testing")
        return {key: path for folder in chosen for key, path in keyed(folder, pattern, folders[folder]).items()}

    whole, unoccluded, calibrations = gather(ALL), gather(NON_OCCLUDED), gather("calib_cam_to_cam", r"(\d+)\.txt")
    problems: list[str] = []
    frames = []
    for left, right, disparity in paired(
        problems, left=gather("image_2"), right=gather("image_3"), disparity=whole or unoccluded
    ):
        key = left.stem.removesuffix("_10")
        camera = read_calibration(calibrations[key]) if key in calibrations else None
        visible = partial(_is_valid, unoccluded[key]) if key in unoccluded else None
        frames.append(Frame(name_below(root, left), key, left, disparity, SCALE, camera, right=right, visible=visible))
    return Dataset(frames, STEREO_PROTOCOL if whole else NON_OCCLUDED_PROTOCOL, problems)


def _depth(root: Path, folders: dict[Path, list[str]], problems: list[str]) -> list[Frame]:
    images: Files = {}
    depths: Files = {}
    calibrations: Files = {}
    listed: set[str] = set()
    for folder, names in folders.items():
        photos = keyed(folder, r"(\d+)\.(?:png|jpg)", names)
        if folder.parts[-2:] == ("image_02", "data"):
            images |= {f"{folder.parts[-3]}/{int(key)}": path for key, path in photos.items()}
        elif folder.parts[-3:] == ("proj_depth", "groundtruth", "image_02"):
            depths |= {f"{folder.parts[-4]}/{int(key)}": path for key, path in photos.items()}
        if "calib_cam_to_cam.txt" in names:
            calibrations[folder.name] = folder / "calib_cam_to_cam.txt"
        for path in keyed(folder, EIGEN_LISTS, names).values():
            listed |= {f"{drive}/{int(number)}" for drive, number in LISTED_FRAME.findall(read_text(path))}

    test_drives = {key.partition("/")[0] for key in listed}
    calibration_in = cache(read_calibration)
    frames = []
    # Each drive's first and last five images have no depth, so images without it are no problem.
    for image, depth in paired(problems, photo={k: v for k, v in images.items() if k in depths}, depth=depths):
        drive = image.parts[-4]
        if drive in test_drives:
            if f"{drive}/{int(image.stem)}" not in listed:
                continue  # the rest of a test drive must not be trained on
            split: str | None = "test"
        else:
            split = depth.parts[-6] if not listed and depth.parts[-6] in ("train", "val") else None
        date = drive.partition("_drive")[0]
        camera = calibration_in(calibrations[date]) if date in calibrations else None
        frames.append(Frame(name_below(root, image), drive, image, depth, SCALE, camera, split))
    return frames
