"""Models for disparity from a rectified pair."""

from collections.abc import Callable

from depthcli import ModelSpec, Option, hookimpl

MAX_DISPARITY = Option(
    "max_disparity", None, "The largest disparity, in pixels. [default: a quarter of the width]", int,
    minimum=1, at_prediction=True,
)  # fmt: skip


@hookimpl
def register_models(register: Callable[[ModelSpec], None]) -> None:
    summary = "OpenCV's semi-global matcher, which needs no training."
    register(
        ModelSpec(
            "sgbm", summary, "depthcli_stereo.sgbm:Sgbm", (MAX_DISPARITY,), "disparity",
            recipe=None, pretrained=True, licence="none needed", default=True,
        )
    )  # fmt: skip
