"""Models for depth from one image."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from depthcli import ModelSpec, Option, Recipe, hookimpl

DINO_QUICK = Recipe(
    epochs=28, steps=4000, batch_size=8, optimizer="muon", lr=3e-3, weight_decay=0.3, cooldown=0.8,
    normal_weight=1.0, size=(336, 252), target_size=(192, 144), zoom=2.2, zoom_share=0.5, rotation=10,
    views=4, validate_every=14, anchor=0.25, options={"tune": False},
)  # fmt: skip
DINO_FULL = replace(
    DINO_QUICK, epochs=20, steps=0, views=0, validate_every=5, options={"tune": True, "adapted_layers": 8}
)
DINO = ModelSpec(
    "dino",
    "DINOv2 under a light decoder, for any photo: metres in rooms, true shape elsewhere, and the sky.",
    "depthcli_mono.dino.network:Dino",
    options=(
        Option("encoder", "facebook/dinov2-small", "A DINOv2 or ResNet on the hub, or its folder.", at_prediction=True),
        Option("adapted_layers", 0, "How many of DINOv2's last layers get LoRA.", minimum=0),
        Option("tune", False, "Train LoRA too, which is several times slower."),
        Option("sky", True, "Find the sky too.", formerly=False),
        Option(
            "edges",
            "sharp",
            "How depth edges are enlarged: snapped follows the image's colours, but can be ragged.",
            choices=("sharp", "snapped", "soft"),
            at_prediction=True,
            formerly="snapped",
        ),
        Option("encoder_checksum", None, "", str),
        Option("probe", False, ""),
    ),
    recipe=DINO_QUICK,
    other_recipes={"full": DINO_FULL},
    weights=Path(__file__).parent / "dino" / "general.safetensors",
    licence="non-commercial use only: part of its data is CC BY-NC 4.0",
    default=True,
    writes=("sky",),
)
DINO_INDOOR = replace(
    DINO, name="dino-indoor", summary="dino as trained on NYU's rooms alone.", recipe=None, other_recipes={},
    weights=Path(__file__).parent / "dino" / "nyu.safetensors", licence="Apache-2.0; trained on NYU Depth v2",
    default=False, writes=(),
)  # fmt: skip

EIGEN_JOINT = Recipe(
    epochs=8, optimizer="muon", lr=2e-4, weight_decay=0.1, size=(304, 228), target_size=(74, 55), zoom=1.25,
    zoom_share=0.5, rotation=3,
)  # fmt: skip
EIGEN_PAPER = replace(
    EIGEN_JOINT, batch_size=32, optimizer="sgd", lr=1e-3, weight_decay=1e-4, warmup=0, cooldown=0, normal_weight=0,
    zoom=1.5, zoom_share=1, rotation=5,
    options={"stages": "coarse-then-fine", "loss": "scale-invariant", "rates": "paper"},
)  # fmt: skip
EIGEN = ModelSpec(
    "eigen",
    "The coarse and fine network of Eigen, Puhrsch and Fergus (2014).",
    "depthcli_mono.eigen:Eigen",
    options=(
        Option(
            "stages", "joint", "Train both stacks at once, or as the paper does.", choices=("joint", "coarse-then-fine")
        ),
        Option("loss", "absolute", "The depth term.", choices=("absolute", "scale-invariant")),
        Option(
            "rates", "default", "Each layer's learning rate: depthcli's, or the paper's.", choices=("default", "paper")
        ),
    ),
    recipe=EIGEN_JOINT,
    other_recipes={"paper": EIGEN_PAPER},
)

SIMPLE = ModelSpec(
    "simple",
    "A three-layer encoder and decoder of 11,937 parameters.",
    "depthcli_mono.simple:Simple",
    recipe=Recipe(lr=3e-3, target_size=(160, 120)),
)


@hookimpl
def register_models(register: Callable[[ModelSpec], None]) -> None:
    for spec in (DINO, DINO_INDOOR, EIGEN, SIMPLE):
        register(spec)
