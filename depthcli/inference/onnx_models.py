"""Exported models: what their metadata holds, and running them with onnxruntime."""

import base64
import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from depthcli.errors import UsageError, require
from depthcli.geometry.arrays import Size
from depthcli.geometry.camera import USUAL_FOV
from depthcli.io.files import reading
from depthcli.io.model_file import ModelCard
from depthcli.io.version import FORMAT_VERSION, check_version
from depthcli.plugin.models import Model
from depthcli.plugin.network import Network, Output, Views, to_pixels
from depthcli.plugin.specs import UNITS


def describe_model(model: Model) -> dict[str, str]:
    """Plain keys for other programs, and `depthcli` for this one."""
    familiar = None if model.familiar is None else safetensors.torch.save({"familiar": model.familiar.half()})
    own = {
        "format": FORMAT_VERSION,
        "card": asdict(model.card) | {"options": {}},  # which can name folders, and are now built in
        "snap_edges": model.network.snap_edges,
        "familiar_above": model.network.familiar_above,
        "familiar": familiar and base64.b64encode(familiar).decode(),
    }
    return {
        "kind": model.card.kind,
        "unit": UNITS[model.card.kind],
        "camera": "The input `intrinsics` is K in pixels of `image`. If it is unknown, centre the principal point "
        "and take `assumed_fov` degrees across the longer side.",
        "assumed_fov": str(model.card.fov or USUAL_FOV),
        "depthcli": json.dumps(own),
    }


class OnnxNetwork(Network):
    exportable = False

    def __init__(self, session: Any) -> None:
        super().__init__()
        self.session = session
        self.outputs = [output.name for output in session.get_outputs() if output.name != "values"]

    def input_size(self, picture: Size, trained: Size | None, longer_side: int | None) -> Size:
        if longer_side:
            raise UsageError("An exported model chooses its own input size; leave out --size.")
        return picture

    def forward(self, views: Views) -> Output:
        feed = {"image": to_pixels(views.image)[0].numpy(), "intrinsics": views.intrinsics[0].cpu().numpy()}
        feed |= {} if views.right is None else {"right": to_pixels(views.right)[0].numpy()}
        found = dict(zip(self.outputs, map(torch.from_numpy, self.session.run(self.outputs, feed)), strict=True))
        return Output(found["coarse"], found.get("confidence"), found.get("descriptor"))


def load_onnx(path: Path) -> Model:
    onnxruntime = require("onnxruntime", "onnx")
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = torch.get_num_threads(), 4
    settings.add_session_config_entry("session.intra_op.allow_spinning", "0")  # it would starve the writers
    providers = [
        p for p in ("CUDAExecutionProvider", "CPUExecutionProvider") if p in onnxruntime.get_available_providers()
    ]
    with reading(path, "an ONNX model"):
        session = onnxruntime.InferenceSession(path.read_bytes(), settings, providers)
        metadata = session.get_modelmeta().custom_metadata_map
        if "depthcli" not in metadata:
            raise ValueError("`depthcli export` did not write it, so its kind and inputs are unknown")
        own = json.loads(metadata["depthcli"])
        check_version(own["format"], path)
        network = OnnxNetwork(session)
        network.snap_edges, network.familiar_above = own["snap_edges"], own["familiar_above"]
        familiar = (
            safetensors.torch.load(base64.b64decode(own["familiar"]))["familiar"].float() if own["familiar"] else None
        )
        return Model(str(path), network, ModelCard(**own["card"]), familiar)
