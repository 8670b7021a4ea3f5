"""Loads a transformers depth model, never with remote code and never from a pickle."""

import json
import logging
import re
import tempfile
from pathlib import Path
from typing import Any

from depthcli import UsageError, fetch, reading, require

NON_COMMERCIAL = re.compile(r"depth-anything-v2.*(base|large|giant)", re.IGNORECASE)


def _transformers() -> Any:
    transformers = require("transformers", "hub")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers


def load_pretrained(source: str) -> tuple[Any, dict[str, Any]]:
    """The model and its image processor's settings."""
    folder = fetch(source, "config.json").parent
    settings_file = fetch(source, "preprocessor_config.json")
    if not Path(source).expanduser().is_dir():
        fetch(source, "model.safetensors")
    transformers = _transformers()
    local = {"trust_remote_code": False, "local_files_only": True}
    with reading(source, "a transformers depth model"):
        model, found = transformers.AutoModelForDepthEstimation.from_pretrained(
            folder, use_safetensors=True, dtype="float32", output_loading_info=True, **local
        )
        # A bare encoder would load too, under a head of random weights.
        if absent := sorted(name for name in found["missing_keys"] if "head" in name.partition(".")[0]):
            raise ValueError(f"it has no weights for {absent[0]}")
        settings = json.loads(settings_file.read_bytes())
    warn_of_licence(source)
    return model, settings


def warn_of_licence(source: str) -> None:
    if NON_COMMERCIAL.search(source):
        logging.getLogger("depthcli").warning(
            "%s is for non-commercial use only (CC BY-NC 4.0). The Small model is Apache-2.0.", source
        )


def to_config(model: Any, settings: dict[str, Any]) -> str:
    """All but the weights, so that a fine-tuned model's file needs nothing else."""
    config = json.loads(model.config.to_json_string(use_diff=False))
    config.pop("_name_or_path", None)
    return json.dumps({"model": config, "processor": settings})


def from_config(text: str) -> tuple[Any, dict[str, Any]]:
    transformers = _transformers()
    with reading("The model file's config", "a transformers configuration"), tempfile.TemporaryDirectory() as folder:
        parts = json.loads(text)
        Path(folder, "config.json").write_text(json.dumps(parts["model"]))
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
        model = transformers.AutoModelForDepthEstimation.from_config(config, trust_remote_code=False)
        return model, parts["processor"]


def kind_of(config: Any) -> str:
    family = config.model_type
    if family == "depth_anything":
        return "depth" if config.depth_estimation_type == "metric" else "inverse"
    if family == "dpt":  # MiDaS, except for the DINOv2 heads that were trained on NYU and KITTI
        return "depth" if getattr(config.backbone_config, "model_type", None) == "dinov2" else "inverse"
    if family == "depth_pro":
        return "depth" if config.use_fov_model else "relative"
    if family in ("zoedepth", "glpn"):
        return "depth"
    raise UsageError(
        f"What a {family} model predicts is not known here. Say it with --output depth, relative or inverse."
    )
