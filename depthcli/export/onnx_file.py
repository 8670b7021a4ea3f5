"""Exports a model to ONNX."""

import logging
import math
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from depthcli.errors import DepthcliError, UsageError, require
from depthcli.export.sizing import OPSET, after_network, before_network
from depthcli.geometry.arrays import Size
from depthcli.geometry.camera import USUAL_FOV, Camera
from depthcli.inference.onnx_models import describe_model
from depthcli.inference.predictor import NEAREST_DEPTH, Predictor, load
from depthcli.inference.probe import probe_pictures
from depthcli.io.files import replacing
from depthcli.plugin.network import Network, Views

CHECKED_SIZES = ((640, 480), (333, 411))
TOLERANCE = 5e-3
"""Of the mean value. The two resize pictures with different rounding."""


class _Traced(nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, intrinsics: Tensor, image: Tensor, right: Tensor | None = None) -> dict[str, Tensor]:
        output = self.network.run(Views(image, intrinsics, right))
        found = {"network_values": output.values, "confidence": output.confidence, "descriptor": output.descriptor}
        return {name: value for name, value in found.items() if value is not None}


def _trace(predictor: Predictor, pictures: list[str], trained: Size | None) -> Any:
    network = predictor.model.network
    width, height = network.input_size(CHECKED_SIZES[0], trained, None)
    intrinsics = torch.from_numpy(Camera.from_long_fov(USUAL_FOV, (width, height)).matrix)[None]
    arguments = intrinsics, *(torch.rand(1, 3, height, width) for _ in pictures)
    multiple = network.size_multiple or (None if trained else 1)
    sides = {2: multiple * torch.export.Dim("rows"), 3: multiple * torch.export.Dim("columns")} if multiple else None
    module = _Traced(network).eval()
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        outputs = list(module(*arguments))
        try:
            program = torch.onnx.export(
                module, arguments, dynamic_shapes=(None, *[sides] * len(pictures)), opset_version=OPSET, verbose=False,
                input_names=["network_camera", *(f"network_{name}" for name in pictures)], output_names=outputs,
            )  # fmt: skip
        except torch.onnx.OnnxExporterError as error:
            cause = str(error.__cause__ or error).strip().partition("\n")[0]
            raise DepthcliError(f"torch cannot export {predictor.name}: {cause}") from error
    assert program is not None
    return program.model_proto


def _assemble(predictor: Predictor) -> Any:
    onnx, _ = require("onnx", "onnx"), require("onnxscript", "onnx")
    pictures = ["image", "right"][: 1 + predictor.stereo]
    trained = predictor.model.card.trained_size
    network = _trace(predictor, pictures, trained)
    before = onnx.parser.parse_model(before_network(pictures, predictor.model.network, trained))
    after = onnx.parser.parse_model(after_network(predictor.kind, NEAREST_DEPTH))
    for part in (before, after):
        part.ir_version = network.ir_version
    for node in network.graph.node:
        del node.metadata_props[:]  # stack traces, with this machine's paths in them
    # Inner names get a prefix, so that they cannot meet those of the graphs around them.
    network = onnx.compose.add_prefix(network, "net/")
    joins = [("camera", "net/network_camera"), *((f"{name}_view", f"net/network_{name}") for name in pictures)]
    joined = onnx.compose.merge_models(before, network, joins)
    joins = [("net/network_values", "raw"), ("full", "picture_size"), ("stretch", "widening")]
    extras = [output.name for output in network.graph.output[1:]]
    whole = onnx.compose.merge_models(
        joined, after, joins, producer_name="depthcli", name=predictor.model.card.model, doc_string=""
    )
    outputs = sorted(whole.graph.output, key=lambda output: ["values", "coarse", *extras].index(output.name))
    for output in outputs[2:]:
        whole.graph.node.append(onnx.helper.make_node("Identity", [output.name], [output.name.removeprefix("net/")]))
        output.name = output.name.removeprefix("net/")
    del whole.graph.output[:]
    whole.graph.output.extend(outputs)
    onnx.helper.set_model_props(whole, describe_model(predictor.model))
    return whole


def _difference(predictor: Predictor, exported: Predictor) -> float:
    differences = []
    for size in CHECKED_SIZES:
        pictures = probe_pictures(size, predictor.stereo)
        expected, found = (p.predict(*pictures, fov=50).values for p in (predictor, exported))
        differences.append(float(np.abs(found - expected).mean() / np.abs(expected).mean()))
    return max(differences) if all(map(math.isfinite, differences)) else math.inf


def export_onnx(model: str | Path, out: str | Path, **options: Any) -> float:
    """Returns the largest mean difference from torch, as a share of the mean value."""
    predictor = load(model, device="cpu", precision="float32", **options)
    if not predictor.model.network.exportable:
        raise UsageError(f"{model} cannot be exported: part of it runs outside torch.")
    proto = _assemble(predictor)
    with replacing(Path(out)) as draft:
        draft.write_bytes(proto.SerializeToString())
        difference = _difference(predictor, load(draft, device="cpu"))
        if difference > TOLERANCE:
            raise DepthcliError(f"The export of {model} differs from torch by {difference:.2%}, so it was not kept.")
    return difference
