"""From what a user calls a model to its network."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from torch import Tensor

from depthcli.errors import DepthcliError, UsageError
from depthcli.geometry.arrays import Size
from depthcli.io.hub import fetch
from depthcli.io.model_file import MODEL_FILE, ModelCard, StoredModel, read_model
from depthcli.plugin.network import Network
from depthcli.plugin.options import resolve
from depthcli.plugin.registry import registry
from depthcli.plugin.specs import UNITS, ModelSpec


@dataclass(frozen=True)
class Model:
    name: str
    network: Network
    card: ModelCard
    familiar: Tensor | None = None


def build_network(spec: ModelSpec, options: Mapping[str, Any]) -> Network:
    network = spec.load_factory()(**resolve(spec.options, options, f"option of {spec.name}"))
    if not isinstance(network, Network):
        raise DepthcliError(f"The model {spec.name!r} must be a depthcli.Network, not {type(network).__name__}.")
    return network


def trained_card(spec: ModelSpec, network: Network, options: Mapping[str, Any], size: Size) -> ModelCard:
    package = registry().models.entry(spec.name)[1].package
    # Stereo networks are trained on crops, and see whole pictures at their own scale.
    trained_size = None if spec.stereo else list(size)
    return ModelCard(spec.name, package, network.kind or spec.kind, {**options, **network.saved_options}, trained_size)


def is_registered(name: str | Path) -> bool:
    """A registered name wins over a folder of that name, which is still there as ./name."""
    if isinstance(name, Path):
        return False
    prefix, colon, _ = name.partition(":")
    if prefix not in registry().models:
        return False
    spec = registry().models[prefix]
    usable = spec.weights or spec.pretrained
    return bool(spec.argument) if colon else bool(usable) or not Path(name).exists()


def find_stored(name: str | Path) -> StoredModel:
    """The model file of a run folder, a path, or a registered model with weights."""
    if is_registered(name):
        weights = registry().model_with_argument(str(name))[0].weights
        if weights is None:
            raise UsageError(f"{name} has no trained weights. Train it with `depthcli train {name} --data …`.")
        on_hub = isinstance(weights, str) and weights.startswith("hf:")
        return read_model(fetch(str(weights)[3:], MODEL_FILE) if on_hub else Path(weights))
    path = Path(name)
    if path.exists():
        return read_model(path)
    if path.suffix or len(path.parts) > 1 or isinstance(name, Path):
        raise DepthcliError(f"{path}: there is no such model file or run folder")
    return find_stored(registry().models[name].name)  # raises, with a suggestion


def spec_of(card: ModelCard, source: object) -> ModelSpec:
    if card.model not in registry().models:
        raise DepthcliError(
            f"{source}: this is a {card.model!r} model, and no installed plugin provides that. "
            f"Install the package {card.package!r}."
        )
    if card.kind not in UNITS:
        raise DepthcliError(f"{source}: its kind, {card.kind!r}, is not one of {', '.join(UNITS)}")
    return registry().models.entry(card.model, card.package)[0]


def load_model(name: str | Path, options: Mapping[str, Any] | None = None) -> Model:
    """`options` override those that the model was saved with."""
    options = dict(options or {})
    if is_registered(name):
        spec, argument = registry().model_with_argument(str(name))
        if spec.pretrained and not spec.weights:
            network = build_network(spec, argument | options)
            package = registry().models.entry(spec.name)[1].package
            return Model(
                str(name), network, ModelCard(spec.name, package, network.kind or spec.kind, argument | options)
            )
    stored = find_stored(name)
    card = replace(stored.card, options=stored.card.options | options)
    network = build_network(spec_of(card, name), card.options)
    network.load_own_weights(stored.weights, name)
    return Model(str(name), network, card, stored.familiar)
