"""The first stage: each frame's depth, and the corners by which it is matched."""

import shutil
from dataclasses import astuple, replace
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from PIL import ExifTags, Image

from depthcli.errors import DepthcliError
from depthcli.fields.keys import GUIDE
from depthcli.geometry.arrays import Array, size_of
from depthcli.geometry.flow import contrast
from depthcli.geometry.morphology import morphological_gradient
from depthcli.geometry.resize import resize_image, resize_nearest
from depthcli.guiding.readings import grid_size
from depthcli.inference.predictor import Predictor
from depthcli.inference.request import Request
from depthcli.io.files import writing
from depthcli.io.images import encode_image, open_image
from depthcli.kinds import Kind
from depthcli.reconstruction.footage import Shot
from depthcli.reconstruction.workspace import Arrays

MATCHED_PIXELS = 512 * 384
CORNERS, CORNER_GAP = 450, 11
CONTRAST_REACH, CONTRAST_GAIN = 21, 36
DEPTH_EDGE = 0.12


class Facts(NamedTuple):
    is_metric: bool
    knows_focal: bool
    is_png: bool

    @property
    def suffix(self) -> str:
        return ".png" if self.is_png else ".jpg"


def observe(predictor: Predictor, request: Request, shot: Shot, image: Any, stem: Path, check: bool) -> Arrays:
    """Writes the upright, undistorted image beside `stem` too."""
    request = replace(request, calibration=request.calibration or (None if request.fov else shot.calibration))
    prediction = predictor.answer(request, {"image": image} | ({GUIDE: shot.guide} if shot.guide else {}), check=check)
    if not prediction.shift_is_known:
        raise DepthcliError(f"{predictor.name} gives depth with an unknown shift, which has no true shape")
    size = grid_size(prediction.camera.size, MATCHED_PIXELS)
    small = resize_image(prediction.image, size)
    texture = (128 + CONTRAST_GAIN * contrast(_soft_grey(small), CONTRAST_REACH)).clip(0, 255).astype(np.uint8)
    half = max(2, size[0] // 2), max(2, size[1] // 2)
    nearness = prediction.nearness_at(half)
    suffix = _keep_image(None if prediction.rectified else image, prediction.image, stem)
    facts = Facts(prediction.kind == Kind.DEPTH, prediction.camera_source in ("intrinsics", "fov"), suffix == ".png")
    return {
        "camera": np.array(astuple(prediction.camera)), "texture": texture, "corners": _corners(texture, nearness),
        "nearness": nearness, "colours": cv2.resize(small, half, interpolation=cv2.INTER_AREA),
        "facts": np.array(facts),
    }  # fmt: skip


def _soft_grey(image: Array) -> Array:
    return cv2.GaussianBlur(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY).astype(np.float32), (0, 0), 0.8)


def _corners(texture: Array, nearness: Array) -> Array:
    """None on a depth edge, where two things only seem to meet."""
    steps = morphological_gradient(np.log(nearness + 0.05 * nearness.mean() + 1e-9))
    mask = resize_nearest((steps < DEPTH_EDGE) & (nearness > 0), size_of(texture)).astype(np.uint8)
    found = cv2.goodFeaturesToTrack(texture, CORNERS, 0.005, CORNER_GAP, mask=mask, blockSize=7)
    return np.empty((0, 2), np.float32) if found is None else found[:, 0]


def _keep_image(source: Any, pixels: Array, stem: Path) -> str:
    """Returns the suffix. A file that other tools would read as it is is copied, so that nothing is lost."""
    suffix = None
    if isinstance(source, Path):
        with open_image(source, source) as image:
            if image.mode == "RGB" and Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1) == 1:
                suffix = {"JPEG": ".jpg", "PNG": ".png"}.get(str(image.format))
    path = stem.with_name(stem.name + (suffix or ".jpg"))
    with writing(path):
        shutil.copyfile(source, path) if suffix else path.write_bytes(encode_image(pixels, "jpeg", quality=95))
    return path.suffix
