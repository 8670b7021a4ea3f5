"""Depth Anything V2 Small's bare network, in each runtime that is installed. Random weights time the same."""

import json
import logging
import sys
import warnings
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

from depthcli.errors import require
from depthcli.export.int8 import quantised
from depthcli.geometry.arrays import Size
from depthcli.kernel_bench.timing import Call
from depthcli_bench.comparison import precisions

PROCESSOR = {
    "image_processor_type": "DPTImageProcessor", "size": {"height": 518, "width": 518}, "keep_aspect_ratio": True,
    "ensure_multiple_of": 14,
}  # fmt: skip


def saved_peer(folder: Path) -> str:
    depth_anything_small().save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(json.dumps(PROCESSOR))
    return str(folder)


def saved_encoder(model: str, folder: Path) -> dict[str, str]:
    """The option that gives a model its usual encoder's shape, with no download."""
    if model not in ("dino", "late-fusion"):
        return {}
    transformers = require("transformers", "hub")
    config = depth_anything_small().config.backbone_config if model == "dino" else transformers.ResNetConfig()
    transformers.AutoModel.from_config(config).save_pretrained(folder / model)
    return {"encoder": str(folder / model)}


def depth_anything_small() -> Any:
    transformers = require("transformers", "hub")
    transformers.logging.disable_progress_bar()
    backbone = transformers.Dinov2Config(
        hidden_size=384, num_attention_heads=6, image_size=518, patch_size=14, out_indices=[3, 6, 9, 12],
        reshape_hidden_states=False,
    )  # fmt: skip
    config = transformers.DepthAnythingConfig(backbone_config=backbone)
    return transformers.DepthAnythingForDepthEstimation(config).eval()


def runtimes(size: Size, folder: Path, device: torch.device) -> Iterator[tuple[str, Call]]:
    network, image, path = depth_anything_small(), torch.randn(1, 3, size[1], size[0]), folder / "peer.onnx"
    if device.type == "cpu" and find_spec("onnxruntime"):
        logging.getLogger("torch.onnx").setLevel(logging.ERROR)
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(network, (image,), input_names=["image"], verbose=False)
        assert program
        program.save(path)
        settings = (onnxruntime := require("onnxruntime", "onnx")).SessionOptions()
        settings.intra_op_num_threads = torch.get_num_threads()
        settings.add_session_config_entry("session.force_spinning_stop", "1")  # or it would spin through our turn
        session = onnxruntime.InferenceSession(quantised(program.model_proto, "").SerializeToString(), settings)
        yield "onnxruntime, int8", partial(session.run, None, {"image": image.numpy()})
        if find_spec("openvino"):
            sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]  # its import sends telemetry
            compiled = require("openvino", "bench").Core().compile_model(path, "CPU", {"PERFORMANCE_HINT": "LATENCY"})
            yield "OpenVINO", partial(compiled, image.numpy())
    dtype = getattr(torch, precision := precisions(device)[-1])
    yield (
        f"transformers, {precision}",
        torch.inference_mode()(partial(network.to(device, dtype), image.to(device, dtype))),
    )
