"""How a model is trained. Each field is also an option of `depthcli train` and a key of its TOML."""

from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

from depthcli.plugin.options import Option


def _setting(default: Any, help: str, **rules: Any) -> Any:
    return field(default=default, metadata={"help": help, **rules})


def _share(default: float, help: str, **rules: Any) -> Any:
    return _setting(default, help, minimum=0, maximum=1, **rules)


@dataclass(frozen=True)
class Recipe:
    epochs: int = _setting(20, "Passes over the training frames; 0 for no limit.", minimum=0)
    steps: int = _setting(0, "Optimiser steps; 0 for no limit. The first limit reached ends the run.", minimum=0)
    batch_size: int = _setting(16, "Images in each step, over all devices.", minimum=1)
    accumulate: int = _setting(1, "Split each device's batch into this many passes, to save memory.", minimum=1)

    optimizer: str = _setting("adamw", "The optimiser.", choices=("adamw", "muon", "sgd"))
    lr: float = _setting(1e-3, "The peak learning rate.", minimum=0)
    momentum: float = _share(0.9, "SGD's momentum.")
    weight_decay: float = _setting(0.01, "Weight decay.", minimum=0)
    warmup: float = _share(0.03, "The share of the run over which the learning rate rises.")
    cooldown: float = _share(0.7, "The share of the run over which it falls to zero.")
    clip: float = _setting(1.0, "The largest gradient norm; 0 for no clipping.", minimum=0)
    anchor: float = _share(0.0, "With --init: each step's pull back to the starting weights; 0 lets them go.")

    normal_weight: float = _setting(0.1, "The weight of the normal loss.", minimum=0)
    normal_form: str = _setting("oriented", "The form of the normal loss.", choices=("oriented", "absolute"))
    normal_warmup: float = _share(0.0, "The share of the run over which its weight rises from zero.")

    size: tuple[int, int] = _setting((320, 240), "The size of the network's input.")
    target_size: tuple[int, int] | None = _setting(None, "The size at which the loss is taken.", type=tuple)
    zoom: float = _setting(1.0, "The largest random zoom.", minimum=1, maximum=8)
    zoom_share: float = _share(1.0, "The share of images that are zoomed.")
    rotation: float = _setting(0.0, "The largest random roll of the camera, in degrees.", minimum=0, maximum=180)
    aspect: float = _setting(1.0, "The largest random change of the input's shape.", minimum=1, maximum=4)
    colour: float = _setting(0.2, "The strength of random colour changes.", minimum=0, maximum=0.9)
    grey: float = _share(0.0, "The share of images that lose their colour.")
    blur: float = _share(0.0, "The share of images that are blurred, as by shake or poor focus.")
    jpeg: float = _share(0.0, "The share of frames that are compressed, as photos and video are.", formerly=0.0)
    flip: bool = _setting(True, "Mirror half of the images.")
    views: int = _setting(0, "Reuse this many augmented views of a frame, with their encoded features.", minimum=0)

    validate_every: int = _setting(1, "Epochs between validations.", minimum=1)
    check_pairs: bool = _setting(True, "Skip stereo pairs that are not rectified.")
    hold_out: bool = _setting(True, "Keep the val split out of training, and validate on it.")

    options: dict[str, Any] = field(default_factory=dict)
    """Values for the model's own options that go with this recipe."""

    def unaugmented(self) -> Self:
        return replace(self, zoom=1, rotation=0, aspect=1, colour=0, grey=0, blur=0, jpeg=0, flip=False)


RECIPE_OPTIONS = tuple(Option(f.name, f.default, **f.metadata) for f in fields(Recipe) if f.metadata)
