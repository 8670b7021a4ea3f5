"""Registers `mean-map`, with an option, a loss and a recipe of its own."""

from collections.abc import Callable

from depthcli import ModelSpec, Option, Recipe, hookimpl


@hookimpl
def register_models(register: Callable[[ModelSpec], None]) -> None:
    register(
        ModelSpec(
            "mean-map",
            "One map for every image: the score that a model must beat.",
            "depthcli_example.network:MeanMap",
            options=(Option("rows", 12, "The height of the map.", minimum=1),),
            recipe=Recipe(epochs=5, lr=0.1, weight_decay=0, size=(64, 48), flip=False),
        )
    )
