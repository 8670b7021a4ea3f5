"""Models for disparity from a rectified pair."""

from collections.abc import Callable
from pathlib import Path

from depthcli import ModelSpec, Option, Recipe, hookimpl

MAX_DISPARITY = Option(
    "max_disparity", None, "The largest disparity, in pixels. [default: it follows the pair]", int,
    minimum=1, at_prediction=True,
)  # fmt: skip

STEREO = ModelSpec(
    "stereo",
    "A small network that matches the two views, with a confidence for each pixel.",
    "depthcli_stereo.matcher.network:Stereo",
    options=(
        MAX_DISPARITY,
        Option("despeckle", True, "Take a 5×5 median where confidence is low.", at_prediction=True, formerly=False),
        Option("subpixel", True, "End with a stage that corrects by fractions of a pixel.", formerly=False),
        Option("large", False, "Wider layers, and coarser levels with attention.", formerly=True),
    ),
    kind="disparity",
    recipe=Recipe(
        epochs=30, steps=2000, batch_size=2, optimizer="muon", lr=3e-3, weight_decay=0.05, warmup=0.02, cooldown=0.8,
        size=(288, 160), zoom=1.3, zoom_share=0.4, jpeg=0.35, validate_every=5, anchor=0.05,
    ),
    weights=Path(__file__).parent / "matcher" / "synthetic.safetensors",
    licence="Apache-2.0; trained on pairs rendered from NYU Depth v2, OSIE and CamVid photos",
    default=True,
    writes=("confidence",),
)  # fmt: skip

LATE_FUSION = ModelSpec(
    "late-fusion",
    "The classic experiment: two frozen ResNet encodings, joined by two linear layers.",
    "depthcli_stereo.late_fusion:LateFusion",
    options=(
        Option("encoder", "microsoft/resnet-50", "A ResNet on the hub, or its folder.", at_prediction=True),
        Option("train_filters", False, "Train the encoder too."),
        Option("encoder_checksum", None, "", str),
    ),
    kind="disparity",
    recipe=Recipe(
        epochs=10, batch_size=4, optimizer="sgd", lr=1e-4, momentum=0.95, weight_decay=0, warmup=0, cooldown=0,
        clip=100, size=(224, 224), colour=0, validate_every=5,
    ),
)  # fmt: skip

SGBM = ModelSpec(
    "sgbm",
    "OpenCV's semi-global matcher, which needs no training.",
    "depthcli_stereo.sgbm:Sgbm",
    options=(MAX_DISPARITY,),
    kind="disparity",
    recipe=None,
    pretrained=True,
    licence="none needed",
    writes=("confidence",),
)


@hookimpl
def register_models(register: Callable[[ModelSpec], None]) -> None:
    for spec in (STEREO, LATE_FUSION, SGBM):
        register(spec)
