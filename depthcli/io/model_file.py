"""Model files: safetensors whose metadata says all that is needed to predict. Nothing is unpickled."""

import json
import zlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from depthcli.errors import DepthcliError
from depthcli.io.files import reading, replacing
from depthcli.io.migrations import FORMAT_VERSION, migrate
from depthcli.io.model_card import ModelCard

MODEL_FILE = "model.safetensors"
RECORDS = {"descriptors": "depthcli.familiar", "trained_on": "depthcli.trained_on", "log_scales": "depthcli.log_scales"}
"""The tensors that a model file holds besides weights."""


@dataclass(frozen=True)
class StoredModel:
    card: ModelCard
    weights: dict[str, Tensor]
    descriptors: Tensor | None = None
    """(N, D) unit descriptors of training images that had depth in metres."""
    trained_on: Tensor | None = None
    """(M,) the `Frame.identity` of each training frame."""
    log_scales: Tensor | None = None
    """(N,) for each descriptor, the correction of log depth that fine-tuning left out of the weights."""

    def __post_init__(self) -> None:
        shapes = {name: tensor.shape for name, tensor in self.records.items()}
        rows, *columns = shapes.get("descriptors", (0, 0))
        if (
            len(columns) != 1
            or len(shapes.get("trained_on", (0,))) != 1
            or shapes.get("log_scales", (rows,)) != (rows,)
        ):
            raise ValueError("its record of the training frames has the wrong shape")
        if self.descriptors is not None:
            object.__setattr__(self, "descriptors", self.descriptors.float())

    @property
    def records(self) -> dict[str, Tensor]:
        """As they are saved."""
        found = {name: tensor for name in RECORDS if (tensor := getattr(self, name)) is not None}
        return {name: tensor.half() if name == "descriptors" else tensor for name, tensor in found.items()}


def checksum(tensors: Mapping[str, Tensor]) -> str:
    """A CRC-32 of the values alone, in the order of their names, so that saving them again does not change it."""
    value = 0
    for name in sorted(tensors):
        value = zlib.crc32(tensors[name].reshape(-1).view(torch.uint8).numpy().data, value)
    return f"{value:08x}"


def write_tensors(path: Path, tensors: dict[str, Tensor], header: dict[str, Any]) -> None:
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    metadata = {"depthcli": json.dumps({"format": FORMAT_VERSION, "checksum": checksum(tensors), **header})}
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
        cause = getattr(error, "strerror", None) or error
        raise DepthcliError(f"{path}: cannot be written, so any earlier one is kept: {cause}") from error


def read_tensors(path: Path, what: str = "model") -> tuple[dict[str, Tensor], dict[str, Any]]:
    """`what` is "model" or "state"."""
    with reading(path, "a depthcli safetensors file"), safetensors.safe_open(path, "pt") as file:
        if "depthcli" not in (file.metadata() or {}):
            raise ValueError("depthcli did not write it")
        header = migrate(what, json.loads(file.metadata()["depthcli"]), path)
        tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if header.pop("checksum") not in (None, checksum(tensors)):
            raise ValueError("it is damaged: its tensors do not match their checksum")
        return tensors, header


def write_model(path: Path, stored: StoredModel) -> None:
    records = {RECORDS[name]: tensor for name, tensor in stored.records.items()}
    write_tensors(path, stored.weights | records, asdict(stored.card))


def read_model(path: Path) -> StoredModel:
    """From a model file, or the run folder that holds one."""
    path = path / MODEL_FILE if path.is_dir() else path
    tensors, header = read_tensors(path)
    records = {name: tensors.pop(key) for name, key in RECORDS.items() if key in tensors}
    with reading(path, "a model"):
        return StoredModel(ModelCard(**header), tensors, **records)
