"""From what a user calls a model to its network."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from depthcli.errors import DepthcliError, UsageError
from depthcli.fields.base import Motion
from depthcli.geometry.arrays import Size
from depthcli.io.hub import fetch
from depthcli.io.model_card import ModelCard
from depthcli.io.model_file import MODEL_FILE, StoredModel, read_model
from depthcli.kinds import Kind
from depthcli.plugin.fields import field_type
from depthcli.plugin.network import Network
from depthcli.plugin.options import former_values, resolve
from depthcli.plugin.registry import registry
from depthcli.plugin.specs import ModelSpec


@dataclass(frozen=True)
class Model:
    spec: ModelSpec
    network: Network
    stored: StoredModel


def build_network(spec: ModelSpec, options: Mapping[str, Any]) -> Network:
    network = spec.load_factory()(**resolve(spec.options, options, f"option of {spec.name}"))
    if not isinstance(network, Network):
        raise DepthcliError(f"The model {spec.name!r} must be a depthcli.Network, not {type(network).__name__}.")
    return network


def new_card(spec: ModelSpec, network: Network, options: Mapping[str, Any], size: Size | None) -> ModelCard:
    """`size` is that of the training input."""
    package, kind = registry().models.entry(spec.name)[1].package, Kind(spec.kind)
    options = resolve(spec.options, options, f"option of {spec.name}")
    if field_type(kind).motion == Motion.CROP:  # trained on crops, it sees whole images at their own scale
        size = None
    return network.amend_card(ModelCard(spec.name, package, kind, options, size, reads=spec.reads))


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
    return registry().models.entry(card.model, card.package)[0]


def saved_options(spec: ModelSpec, card: ModelCard, source: object) -> dict[str, Any]:
    options = former_values(spec.options) | card.options
    try:
        resolve(spec.options, options, f"option of {spec.name}")
    except UsageError as error:
        raise DepthcliError(f"{source}: {error}") from None
    return options


def load_model(name: str | Path, options: Mapping[str, Any] | None = None) -> Model:
    """`options` override those that the model was saved with."""
    options = dict(options or {})
    if is_registered(name):
        spec, argument = registry().model_with_argument(str(name))
        if spec.pretrained and not spec.weights:
            network = build_network(spec, argument | options)
            return Model(spec, network, StoredModel(new_card(spec, network, argument | options, None), {}))
    stored = find_stored(name)
    spec = spec_of(stored.card, name)
    card = replace(stored.card, options=saved_options(spec, stored.card, name) | options)
    network = build_network(spec, card.options)
    network.load_own_weights(stored.weights, name)
    return Model(spec, network, replace(stored, card=network.amend_card(card), weights={}))
