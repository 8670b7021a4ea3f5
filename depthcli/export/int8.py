"""Dynamic quantisation of an ONNX graph's large matrix products."""

import logging
import tempfile
from pathlib import Path
from typing import Any

from depthcli.errors import UsageError, require

NARROWEST = 256


def _fold_transposes(graph: Any) -> set[str]:
    """The exporter's Transposes hide large weights from the quantiser. Returns the weights' names."""
    arrays = require("onnx", "onnx").numpy_helper
    large = {one.name: one for one in graph.initializer if len(one.dims) == 2 and min(one.dims) >= NARROWEST}
    turns = [node for node in graph.node if node.op_type == "Transpose" and node.input[0] in large]
    folded = {node.output[0]: f"{node.input[0]}.T" for node in turns}
    for name in {node.input[0] for node in turns}:
        graph.initializer.append(arrays.from_array(arrays.to_array(large[name]).T, f"{name}.T"))
    for node in turns:
        graph.node.remove(node)
    for node in graph.node:
        node.input[:] = [folded.get(name, name) for name in node.input]
    return {*large, *folded.values()}


def quantised(network: Any, model: str) -> Any:
    """Weights get 7 bits, which cannot overflow AVX2's sums."""
    weights = _fold_transposes(network.graph)
    products = [node.name for node in network.graph.node if node.op_type == "MatMul" and node.input[1] in weights]
    if not products:
        raise UsageError(f"int8 is for transformers, and {model} has no large matrix products.")
    del network.graph.value_info[:]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "int8.onnx")
        logging.disable(logging.WARNING)  # its advice goes to the root logger
        try:
            require("onnxruntime.quantization", "onnx").quantize_dynamic(
                network, path, ["MatMul"], per_channel=True, reduce_range=True, nodes_to_quantize=products
            )
        finally:
            logging.disable(logging.NOTSET)
        return require("onnx", "onnx").load(path)
