"""Exports a model to ONNX."""

import logging
import math
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from depthcli.errors import DepthcliError, UsageError, require
from depthcli.export.int8 import quantised
from depthcli.export.resizing import OPSET, after_network, before_network
from depthcli.geometry.camera import USUAL_FOV, Camera
from depthcli.inference.familiarity import with_scene_scale
from depthcli.inference.loading import load
from depthcli.inference.onnx_runtime import CHECKSUM_KEY, describe_checksum, describe_model, output_name
from depthcli.inference.predictor import Predictor, finish_values
from depthcli.inference.probe import probe_inputs
from depthcli.inference.runtime import TorchRuntime, as_batch
from depthcli.inference.view_geometry import ViewGeometry
from depthcli.io.files import replacing
from depthcli.io.model_file import StoredModel
from depthcli.plugin.network import Network
from depthcli.plugin.sizing import InputSizing
from depthcli.plugin.tensors import Views

CHECKED_SIZES = ((640, 480), (333, 411))
TOLERANCE, INT8_TOLERANCE = 5e-3, 0.1
"""Of the mean value. The two resize images with different rounding."""


class _Sizes(nn.Module):
    """From the image's height and width and its K, to those of the network's input."""

    def __init__(self, sizing: InputSizing) -> None:
        super().__init__()
        self.sizing = sizing

    def forward(self, full: Tensor, intrinsics: Tensor) -> dict[str, Tensor]:
        sides = full.flip(0).double()
        wanted = self.sizing.fit(sides)
        factors = torch.cat([wanted / sides, sides.new_ones(1)]).float()
        corner = torch.tensor([[0, 0, 0.5], [0, 0, 0.5], [0, 0, 0]])
        camera = (intrinsics + corner) * factors[:, None] - corner
        return {"sides": wanted.flip(0).long(), "camera": camera, "widening": 1 / factors[:1]}


class _Traced(nn.Module):
    def __init__(self, network: Network, stored: StoredModel) -> None:
        super().__init__()
        self.network, self.stored, self.card = network, stored, stored.card

    def forward(self, camera: Tensor, widening: Tensor, inputs: list[Tensor]) -> dict[str, Tensor]:
        fields: dict[str, Any] = dict(zip(self.card.reads, inputs, strict=True))
        output = self.network.run(Views(intrinsics=camera, **fields))
        values = finish_values(output.fields.pop("values"), self.card.kind, widening)
        found = {"finished": with_scene_scale(values, output.descriptor, self.stored), **output.fields}
        return found if output.descriptor is None else found | {"descriptor": output.descriptor}


def _trace(module: nn.Module, arguments: tuple[Any, ...], names: list[str], shapes: Any, prefix: str) -> Any:
    """Every name gets the prefix, so that it cannot meet those of the graphs around it."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            program = torch.onnx.export(
                module.eval(), arguments, dynamic_shapes=shapes, opset_version=OPSET, verbose=False, input_names=names,
                output_names=list(module(*arguments)),
            )  # fmt: skip
        except torch.onnx.OnnxExporterError as error:
            cause = str(error.__cause__ or error).strip().partition("\n")[0]
            raise DepthcliError(f"torch cannot export this network: {cause}") from error
    assert program is not None
    proto = program.model_proto
    for node in proto.graph.node:
        del node.metadata_props[:]  # stack traces, with this machine's paths in them
    return require("onnx", "onnx").compose.add_prefix(proto, prefix)


def _trace_network(runtime: TorchRuntime, stored: StoredModel, sizing: InputSizing, batch: dict[int, Any]) -> Any:
    card, size = stored.card, sizing(CHECKED_SIZES[0])
    camera = torch.from_numpy(Camera.from_long_fov(USUAL_FOV, size).matrix).repeat(1 + len(batch), 1, 1)
    inputs = [
        torch.cat([as_batch(one, runtime.device)] * len(camera)).contiguous()
        for one in probe_inputs(size, card.reads).values()
    ]
    rows, columns = (sizing.multiple * torch.export.Dim(name) for name in ("rows", "columns"))
    shapes = [batch | ({} if sizing.fixed else {one.ndim - 2: rows, one.ndim - 1: columns}) or None for one in inputs]
    names = ["camera", "widening", *(f"{key}_view" for key in card.reads)]
    return _trace(
        _Traced(runtime.network, stored), (camera, torch.ones(1), inputs), names, (batch or None, None, shapes), "net/"
    )


def _assemble(predictor: Predictor, runtime: TorchRuntime, batched: bool, int8: bool) -> Any:
    onnx, _ = require("onnx", "onnx"), require("onnxscript", "onnx")
    card, helper = predictor.card, onnx.helper
    sizing = replace(runtime.sizing, longest=runtime.network.longest_exported or runtime.sizing.longest)
    batch = {0: torch.export.Dim("batch")} if batched else {}
    example = torch.tensor([480, 640]), torch.eye(3).repeat(1 + len(batch), 1, 1)
    sizes = _trace(_Sizes(sizing), example, ["full", "intrinsics"], (None, batch or None), "sizes/")
    network = _trace_network(runtime, predictor.stored, sizing, batch)
    network = quantised(network, card.model) if int8 else network
    before, after = (
        onnx.parser.parse_model(text).graph for text in (before_network(card.reads, batched), after_network(batched))
    )
    extras = list(network.graph.output[1:])
    finals = {out.name: output_name(out.name.removeprefix("net/"), card.reads) for out in extras}

    def joins(*pairs: tuple[str, str]) -> list[Any]:
        return [helper.make_node("Identity", [source], [target]) for source, target in pairs]

    nodes = [
        helper.make_node("Shape", ["image"], ["image_size"], start=-3, end=-1), before.node[0],
        *joins(("image_size", "sizes/full"), ("intrinsics_batch", "sizes/intrinsics")), *sizes.graph.node,
        *joins(("sizes/sides", "sides")), *before.node[1:],
        *joins(("sizes/camera", "net/camera"), ("sizes/widening", "net/widening")),
        *joins(*((f"{key}_view", f"net/{key}_view") for key in card.reads)), *network.graph.node,
        *joins(("net/finished", "finished"), *finals.items()), *after.node,
    ]  # fmt: skip
    for output in extras:
        output.name = finals[output.name]
    constants = [tensor for graph in (sizes.graph, before, network.graph, after) for tensor in graph.initializer]
    graph = helper.make_graph(nodes, card.model, before.input[1:], [*after.output, *extras], constants)
    whole = helper.make_model(
        graph, opset_imports=network.opset_import, ir_version=network.ir_version, producer_name="depthcli",
        functions=network.functions,
    )  # fmt: skip
    helper.set_model_props(whole, describe_model(predictor.stored))
    return whole


def _with_checksum(data: bytes) -> bytes:
    """Protobuf merges messages that follow each other, so this becomes one more entry of the metadata."""
    onnx = require("onnx", "onnx")
    trailer = onnx.ModelProto()
    onnx.helper.set_model_props(trailer, {CHECKSUM_KEY: describe_checksum(data)})
    return data + trailer.SerializeToString()


def _difference(predictor: Predictor, exported: Predictor) -> float:
    differences = []
    for size in CHECKED_SIZES:
        inputs, camera = probe_inputs(size, predictor.card.reads), Camera.from_fov(50, size)
        expected, found = (p.run(inputs, ViewGeometry(camera, "fov")).values for p in (predictor, exported))
        finite = np.isfinite(expected) & np.isfinite(found)
        values = np.abs(found[finite] - expected[finite]).sum() / max(np.abs(expected[finite]).sum(), 1e-12)
        differences += [float(values), float(np.mean(np.isfinite(expected) != np.isfinite(found)))]
    return max(differences) if all(map(math.isfinite, differences)) else math.inf


def export_onnx(
    model: str | Path, out: str | Path, *, int8: bool = False, batch: bool = False, **options: Any
) -> float:
    """Returns the largest mean difference from torch, as a share of the mean value."""
    if Path(out).suffix.lower() != ".onnx":
        raise UsageError(f"{out}: the name of an export must end in .onnx.")
    predictor = load(model, device="cpu", precision="float32", **options)
    if not isinstance(predictor.runtime, TorchRuntime) or not predictor.card.exportable:
        raise UsageError(f"{model} cannot be exported: part of it runs outside torch.")
    proto = _assemble(predictor, predictor.runtime, batch, int8)
    with replacing(Path(out)) as draft:
        draft.write_bytes(_with_checksum(proto.SerializeToString()))
        difference = _difference(predictor, load(draft, device="cpu"))
        if difference > (INT8_TOLERANCE if int8 else TOLERANCE):
            raise DepthcliError(f"The export of {model} differs from torch by {difference:.2%}, so it was not kept.")
    return difference
