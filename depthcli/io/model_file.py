"""Model files: safetensors whose metadata says all that is needed to predict. Nothing is unpickled."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
from torch import Tensor

from depthcli.errors import DepthcliError
from depthcli.io.files import reading, replacing
from depthcli.io.version import FORMAT_VERSION, check_version

MODEL_FILE = "model.safetensors"
FAMILIAR = "depthcli.familiar"


@dataclass(frozen=True)
class ModelCard:
    """What a trained network is."""

    model: str
    package: str
    """The distribution whose plugin builds the network."""
    kind: str
    options: dict[str, Any] = field(default_factory=dict)
    size: list[int] | None = None
    """The width and height of the pictures that it was trained on."""
    fov: float | None = None
    """The training camera's field of view across a picture's longer side, in degrees."""
    training: dict[str, Any] = field(default_factory=dict)

    @property
    def trained_size(self) -> tuple[int, int] | None:
        return (self.size[0], self.size[1]) if self.size else None


@dataclass(frozen=True)
class StoredModel:
    card: ModelCard
    weights: dict[str, Tensor]
    familiar: Tensor | None = None
    """Unit descriptors (N, D) of training pictures."""


def write_tensors(path: Path, tensors: dict[str, Tensor], header: dict[str, Any]) -> None:
    metadata = {"depthcli": json.dumps({"format": FORMAT_VERSION, **header})}
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    # safetensors refuses tied weights, so every repeat gets memory of its own.
    owners = {tensor.untyped_storage().data_ptr(): name for name, tensor in tensors.items()}.values()
    tensors = {name: tensor if name in owners else tensor.clone() for name, tensor in tensors.items()}
    try:
        with replacing(path) as draft:
            draft.touch()
            permissions = draft.stat().st_mode  # safetensors would leave the file to its owner alone
            safetensors.torch.save_file(tensors, draft, metadata)
            draft.chmod(permissions)
    except (OSError, safetensors.SafetensorError) as error:
        raise DepthcliError(f"{path}: cannot be written, so any earlier one is kept: {error}") from error


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    with reading(path, "a depthcli safetensors file"), safetensors.safe_open(path, "pt") as file:
        if "depthcli" not in (file.metadata() or {}):
            raise ValueError("depthcli did not write it")
        header = json.loads(file.metadata()["depthcli"])
        check_version(header.pop("format"), path)
        return {name: file.get_tensor(name) for name in file.keys()}, header  # noqa: SIM118


def write_model(path: Path, stored: StoredModel) -> None:
    familiar = {} if stored.familiar is None else {FAMILIAR: stored.familiar.half()}
    write_tensors(path, stored.weights | familiar, asdict(stored.card))


def read_model(path: Path) -> StoredModel:
    """From a model file, or the run folder that holds one."""
    path = path / MODEL_FILE if path.is_dir() else path
    tensors, header = read_tensors(path)
    with reading(path, "a model"):
        card = ModelCard(**header)
    familiar = tensors.pop(FAMILIAR, None)
    return StoredModel(card, tensors, None if familiar is None else familiar.float())
