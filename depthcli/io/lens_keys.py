"""A lens's model and coefficients, from the named values of its file."""

import re

from depthcli.io.camera_syntax import Keys, numbers, one_number

MODEL_KEYS = ("distortionmodel", "cameramodel", "model", "type")
FISHEYE = re.compile(r"fisheye|equidistant|kannala|\bequi\b")
RADIAL_TANGENTIAL = re.compile(r"plumb|rad.*tan|rational|brown|opencv|pinhole")
UNSUPPORTED = re.compile(r"omni|equirect|fisheye6|double.?sphere|\b(ds|eucm|ucm|mei|fov|ftheta)\b")
NAMED_COEFFICIENTS = ("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6")
LARGEST_TANGENTIAL = 0.02


def distortion_in(keys: Keys) -> tuple[tuple[float, ...], bool]:
    """The coefficients in OpenCV's order, and whether they are a fisheye's."""
    model = " ".join(str(keys[key]) for key in MODEL_KEYS if key in keys).lower()
    if UNSUPPORTED.search(model):
        raise ValueError(f"its lens model is {model}, not radial-tangential, rational or equidistant")
    fisheye = bool(FISHEYE.search(model)) or str(keys.get("fisheyemodel")) == "1"
    values = _coefficients(keys, fisheye)
    if "distortion" in keys and len(values) == 4 and any(values) and not (fisheye or RADIAL_TANGENTIAL.search(model)):
        if max(map(abs, values[2:])) < LARGEST_TANGENTIAL and "fisheyemodel" not in keys:
            raise ValueError(
                "four distortion coefficients could be a fisheye's or k1, k2, p1, p2. "
                "Add `distortion_model: equidistant` or `distortion_model: radtan`"
            )
        fisheye = "fisheyemodel" not in keys
    if fisheye:
        if len(values) < 4 or any(values[4:]):
            raise ValueError(f"a fisheye has 4 distortion coefficients, not {len(values)}")
        return tuple(values[:4]), True
    if any(values) and len(values) not in (4, 5, 8, 12, 14):
        raise ValueError(f"it has {len(values)} distortion coefficients, not 4, 5, 8, 12 or 14")
    return tuple(values) if any(values) else (), False


def _coefficients(keys: Keys, fisheye: bool) -> list[float]:
    if "distortion" in keys:
        return numbers(keys["distortion"])
    if "radialdistortion" in keys:  # MATLAB's
        radial = [*numbers(keys["radialdistortion"]), 0]
        return [*radial[:2], *numbers(keys.get("tangentialdistortion", (0, 0))), *radial[2:3]]
    names = ("k1", "k2", "k3", "k4") if fisheye else NAMED_COEFFICIENTS
    return [one_number(keys, name) if name in keys and "k1" in keys else 0 for name in names]
