"""From what a user calls a model to something that predicts."""

from pathlib import Path
from typing import Any

from depthcli.inference.batching import BatchingRuntime
from depthcli.inference.onnx_runtime import load_onnx
from depthcli.inference.predictor import Predictor
from depthcli.inference.runtime import TorchRuntime, survive_forks
from depthcli.plugin.models import load_model
from depthcli.plugin.precision import choose_compute
from depthcli.plugin.registry import registry


def load(
    model: str | Path | None = None, *, device: str | None = None, precision: str | None = None, **options: Any
) -> Predictor:
    """Loads a registered model, a run folder, a model or ONNX file, or "hf:" and a hub model.

    Args:
        device: cpu, cuda, cuda:N or mps; by default the best one present.
        precision: float32, bfloat16 or int8; by default the fastest that is safe for the model.
        options: Override the model's own, such as `encoder` for the folder that holds it.
    """
    survive_forks()
    name = model or registry().default_model("image")
    if str(name).lower().endswith(".onnx"):
        return Predictor(str(name), *load_onnx(Path(name), device, precision, options))
    loaded = load_model(name, options)
    compute = choose_compute(loaded.network.requires_grad_(False), device, precision)
    network = loaded.network.place(compute.device, compute.dtype).eval()
    runtime = BatchingRuntime if compute.device.type == "cuda" else TorchRuntime
    return Predictor(str(name), loaded.stored, runtime(network, loaded.stored.card.size, compute))
