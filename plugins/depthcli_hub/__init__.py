"""Depth Anything, DPT, ZoeDepth, GLPN and Depth Pro, from the hub."""

from collections.abc import Callable

from depthcli import ModelSpec, Option, Recipe, hookimpl

RECIPE = Recipe(
    epochs=5, batch_size=4, lr=2e-5, size=(640, 480), target_size=(320, 240), zoom=1.5, zoom_share=0.5,
    options={"metres": True},
)  # fmt: skip
OPTIONS = (
    Option(
        "output",
        None,
        "What a model of an unknown family predicts.",
        str,
        ("depth", "relative", "inverse"),
        at_prediction=True,
    ),
    Option("metres", False, ""),
    # The model's config, under the name that model files store it by.
    Option("blueprint", None, "", str),
)
NETWORK = "depthcli_hub.network:HubNetwork"


def _source(default: str | None) -> Option:
    return Option("source", default, "The model's name on the hub, or its folder.", str)


@hookimpl
def register_models(register: Callable[[ModelSpec], None]) -> None:
    register(
        ModelSpec(
            "hf", "hf:OWNER/MODEL or hf:FOLDER runs Depth Anything, DPT, ZoeDepth, GLPN or Depth Pro.", NETWORK,
            (_source(None), *OPTIONS), recipe=RECIPE, pretrained=True, licence="each model's own", argument="source",
        )
    )  # fmt: skip
    register(
        ModelSpec(
            "depth-anything", "Depth Anything V2 Small: the finest detail, with no scale.",
            "depthcli_hub.depth_anything:build",
            (_source("depth-anything/Depth-Anything-V2-Small-hf"), *OPTIONS), "inverse", RECIPE, pretrained=True,
            licence="Apache-2.0",
        )
    )  # fmt: skip
