"""Exported models: what their metadata holds, and running them with onnxruntime."""

import base64
import json
import os
import re
import zlib
from collections.abc import Collection
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from depthcli.errors import UsageError, require
from depthcli.fields.keys import split_key
from depthcli.geometry.arrays import Array, Size
from depthcli.geometry.camera import USUAL_FOV
from depthcli.inference.runtime import Runtime
from depthcli.io.files import reading
from depthcli.io.migrations import FORMAT_VERSION, migrate
from depthcli.io.model_card import ModelCard
from depthcli.io.model_file import StoredModel
from depthcli.ops.devices import pick_device
from depthcli.plugin.tensors import Output, Views, to_pixels

PREDICTED = "predicted_"
CHECKSUM_KEY = "depthcli_checksum"
CHECKSUM = re.compile(rb"crc32 ([0-9a-f]{8}) of the first (\d+) bytes\Z")


def describe_model(stored: StoredModel) -> dict[str, str]:
    """Plain keys for other programs, and `depthcli` for this one. The scene scale is in the graph."""
    card = stored.card
    own = {
        "format": FORMAT_VERSION,
        "card": asdict(card) | {"options": {}},  # which can name folders, and are now built in
        "records": base64.b64encode(safetensors.torch.save(replace(stored, log_scales=None).records)).decode(),
    }
    return {
        "kind": card.kind.value,
        "unit": card.kind.unit,
        "camera": "The input `intrinsics` is K in pixels of `image`. If it is unknown, centre the principal point "
        "and take `assumed_fov` degrees across the longer side.",
        "assumed_fov": str(card.fov or USUAL_FOV),
        "depthcli": json.dumps(own),
    }


def output_name(field: str, reads: Collection[str]) -> str:
    """A graph's input and output cannot share a name."""
    return PREDICTED + field if field in reads else field


def describe_checksum(data: bytes) -> str:
    return f"crc32 {zlib.crc32(data):08x} of the first {len(data)} bytes"


def _check_bytes(data: bytes) -> None:
    """A file that another tool has rewritten has another length, and is not checked."""
    match = CHECKSUM.search(data[-64:])
    if (
        match
        and 0 < len(data) - int(match[2]) < 80
        and zlib.crc32(memoryview(data)[: int(match[2])]) != int(match[1], 16)
    ):
        raise ValueError("it is damaged: its bytes do not match their checksum")


def _as_array(key: str, batch: torch.Tensor) -> Array:
    """As a user would give it: (H, W), or (H, W, C)."""
    if split_key(key)[0] == "image":
        return to_pixels(batch)[0].numpy()
    return (batch[0].movedim(0, -1) if batch.ndim == 4 else batch[0]).numpy()


class OnnxRuntime(Runtime):
    device = torch.device("cpu")  # where its inputs are prepared

    def __init__(self, path: Path, provider: str, device_index: int) -> None:
        self.path, self.provider, self.device_index = path.absolute(), provider, device_index
        self._sessions = {os.getpid(): self._open()}

    @property
    def session(self) -> Any:
        """A session's threads do not survive a fork, so each process opens its own."""
        if os.getpid() not in self._sessions:
            self._sessions[os.getpid()] = self._open()
        return self._sessions[os.getpid()]

    def _open(self) -> Any:
        onnxruntime = require("onnxruntime", "onnx")
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads, settings.log_severity_level = torch.get_num_threads(), 4
        settings.add_session_config_entry("session.intra_op.allow_spinning", "0")  # it would starve the writers
        _check_bytes(data := self.path.read_bytes())
        return onnxruntime.InferenceSession(data, settings, [(self.provider, {"device_id": self.device_index})])

    def input_size(self, image: Size, longer_side: int | None) -> Size:
        if longer_side:
            raise UsageError("An exported model chooses its own input size; leave out --size.")
        return image

    def run(self, views: Views) -> Output:
        feed = {key: _as_array(key, batch) for key, batch in views.fields.items()}
        names = [output.name for output in self.session.get_outputs() if output.name != "values"]
        feed["intrinsics"] = views.intrinsics[0].numpy()
        is_batched = len(self.session.get_inputs()[-1].shape) == 3
        arrays = self.session.run(names, {key: one[None] for key, one in feed.items()} if is_batched else feed)
        found = {name.removeprefix(PREDICTED): torch.from_numpy(a) for name, a in zip(names, arrays, strict=True)}
        return Output(found.pop("coarse"), **found)  # type: ignore[arg-type]


def load_onnx(
    path: Path, device: str | None, precision: str | None, options: dict[str, Any]
) -> tuple[StoredModel, Runtime]:
    if options:
        raise UsageError(f"{path}: its options are built in, so {min(options)} cannot be set. Give it to `export`.")
    if precision not in (None, "auto", "float32"):
        raise UsageError(f"{path}: an exported model runs as it was exported, not in {precision}.")
    chosen = pick_device(device)
    provider = f"{chosen.type.upper()}ExecutionProvider"
    if provider not in require("onnxruntime", "onnx").get_available_providers():
        if device not in (None, "auto"):
            raise UsageError(f"This onnxruntime cannot run on {device}. Use --device cpu, or for CUDA onnxruntime-gpu.")
        provider = "CPUExecutionProvider"
    with reading(path, "an ONNX model"):
        runtime = OnnxRuntime(path, provider, chosen.index or 0)
        metadata = runtime.session.get_modelmeta().custom_metadata_map
        if "depthcli" not in metadata:
            raise ValueError("`depthcli export` did not write it, so its kind and inputs are unknown")
        own = migrate("onnx", json.loads(metadata["depthcli"]), path)
        records = safetensors.torch.load(base64.b64decode(own["records"]))
        return StoredModel(ModelCard(**own["card"]), {}, **records), runtime
