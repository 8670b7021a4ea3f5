"""The factory calibration of a ZED camera, which has a rig for each video mode."""

from dataclasses import replace

import numpy as np

from depthcli.io.calibration import Calibration
from depthcli.io.camera_keys import calibration_from_keys, rigid
from depthcli.io.camera_syntax import Keys, one_number
from depthcli.io.rig_keys import IDENTITY, paired

MODES = {
    "2k": (2208, 1242), "fhd": (1920, 1080), "hd": (1280, 720), "vga": (672, 376),
    "fhd1200": (1920, 1200), "svga": (960, 600), "qhdplus": (3200, 1800), "4k": (3840, 2160),
}  # fmt: skip


def zed_from_keys(entries: Keys) -> Calibration | None:
    """None if it is another kind of file."""
    sections = {str(name).lower(): section for name, section in entries.items()}
    modes = tuple(_mode(sections, name) for name in MODES if f"left_cam_{name}" in sections)
    return replace(modes[0], modes=modes) if modes else None


def _mode(sections: Keys, name: str) -> Calibration:
    stereo = sections.get("stereo", {})
    if "baseline" not in stereo or f"right_cam_{name}" not in sections:
        raise ValueError(f"it lacks [RIGHT_CAM_{name.upper()}], or the Baseline under [STEREO]")

    def value(key: str) -> float:
        return next((one_number(stereo, own) for own in (key + name, key) if own in stereo), 0)

    def camera(side: str) -> Calibration:
        # The rational model under DISTO fits better than each mode's own five coefficients.
        lens = sections.get(f"{side}_disto", {})
        return calibration_from_keys({**sections[f"{side}_cam_{name}"], **lens, "resolution": MODES[name]})

    motion = rigid(
        [value(key) for key in ("rx", "cv", "rz")], np.array([-value("baseline"), value("ty"), value("tz")]) / 1000
    )
    right = replace(camera("right"), pose=tuple(np.linalg.inv(motion).flat))
    return paired(replace(camera("left"), pose=IDENTITY), right, in_metres=True)
