import ast
import json
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub.errors
import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from torch.nn.functional import interpolate
from transformers.utils import is_torchvision_available

import depthcli
from depthcli import DepthcliError
from support import TINY_DATA, TINY_DATA_FLAGS, room, save

SMALL = {"hidden_size": 16, "num_hidden_layers": 4, "num_attention_heads": 2, "intermediate_size": 32}
TAPS = {"out_indices": [1, 2, 3, 4], "reshape_hidden_states": False}
NECK = {"neck_hidden_sizes": [8, 8, 8, 8], "fusion_hidden_size": 8}
DINO = {"model_type": "dinov2", "image_size": 56, "patch_size": 14, **SMALL}
DEPTH_ANYTHING = {"backbone_config": DINO | TAPS, "reassemble_hidden_size": 16, "head_hidden_size": 8, **NECK}
DPT_PROCESSOR = {
    "image_processor_type": "DPTImageProcessor",
    "size": {"height": 56, "width": 56},
    "keep_aspect_ratio": True,
    "ensure_multiple_of": 14,
}
PRO_DINO = DINO | {"image_size": 32, "patch_size": 8}
FAMILIES = {
    "depth_anything": ("depth_anything", DEPTH_ANYTHING, DPT_PROCESSOR, "inverse"),
    "metric depth_anything": (
        "depth_anything",
        DEPTH_ANYTHING | {"depth_estimation_type": "metric", "max_depth": 20},
        DPT_PROCESSOR,
        "depth",
    ),
    "dpt": (
        "dpt",
        {"image_size": 64, "backbone_out_indices": [0, 1, 2, 3], **SMALL, **NECK},
        {"image_processor_type": "DPTImageProcessor", "size": {"height": 64, "width": 64}},
        "inverse",
    ),
    "zoedepth": (
        "zoedepth",
        {
            "backbone_config": DINO | TAPS,
            "bottleneck_features": 8,
            "num_relative_features": 8,
            "bin_embedding_dim": 8,
            **NECK,
        },
        DPT_PROCESSOR | {"image_processor_type": "ZoeDepthImageProcessor"},
        "depth",
    ),
    "glpn": (
        "glpn",
        {"depths": [1] * 4, "hidden_sizes": [8] * 4, "num_attention_heads": [1] * 4, "decoder_hidden_size": 8},
        {"image_processor_type": "GLPNImageProcessor"},
        "depth",
    ),
    "depth_pro": (
        "depth_pro",
        {f"{part}_model_config": PRO_DINO for part in ("image", "patch", "fov")}
        | {
            "patch_size": 32,
            "fusion_hidden_size": 8,
            "intermediate_hook_ids": [1, 0],
            "intermediate_feature_dims": [8, 8],
            "scaled_images_feature_dims": [8] * 3,
            "use_fov_model": True,
        },
        {"image_processor_type": "DepthProImageProcessor", "size": {"height": 128, "width": 128}},
        "depth",
    ),
}


def save_tiny(folder, family):
    model_type, settings, processor, kind = FAMILIES[family]
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(model_type, **json.loads(json.dumps(settings)), initializer_range=0.15)
    model = transformers.AutoModelForDepthEstimation.from_config(config).eval()
    for name, weight in model.named_parameters():
        if "head" in name and name.endswith("bias"):
            weight.data.fill_(0.5)  # so that the last ReLU lets something through
    if family == "depth_pro":
        model.head.layers[-2].weight.data.abs_()
        model.fov_model.head.layers[-1].bias.data.fill_(60)
        model.fov_model.head.layers[-1].weight.data *= 1e-3
    model.save_pretrained(folder)
    save(f"{folder}/preprocessor_config.json", json.dumps(processor))
    return model, kind


@torch.no_grad()
def transformers_result(model, family, image, monkeypatch):
    shape = image.shape[:2]
    if family == "depth_pro" and not is_torchvision_available():  # its processor cannot even be imported
        outputs = model(
            interpolate(torch.tensor(image).permute(2, 0, 1)[None] / 127.5 - 1, (128, 128), mode="bilinear")
        )
        source = Path(transformers.__file__).parent / "models/depth_pro/image_processing_depth_pro.py"
        nodes = ast.walk(ast.parse(source.read_text()))
        (method,) = (node for node in nodes if getattr(node, "name", "") == "post_process_depth_estimation")
        modes = {2: SimpleNamespace(value="bilinear")}
        scope = {"torch": torch, "requires_backends": lambda *_: None, "pil_torch_interpolation_mapping": modes}
        exec("from __future__ import annotations\n" + ast.unparse(method), scope)
        return scope[method.name](SimpleNamespace(resample=2), outputs, [shape])[0]["predicted_depth"]
    processor = transformers.AutoImageProcessor.from_pretrained("tiny")
    if family == "zoedepth" and not is_torchvision_available():
        stand_in = SimpleNamespace(
            InterpolationMode=SimpleNamespace(BICUBIC="bicubic"),
            resize=lambda maps, size, interpolation, antialias: interpolate(maps[None], size, mode=interpolation)[0],
        )
        monkeypatch.setattr(sys.modules[type(processor).__module__], "tvF", stand_in, raising=False)
    sizes = {"target_sizes": [shape]} | ({"source_sizes": [shape]} if family == "zoedepth" else {})
    outputs = model(**processor(images=Image.fromarray(image), return_tensors="pt"))
    return processor.post_process_depth_estimation(outputs, **sizes)[0]["predicted_depth"]


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_matches_transformers(family, monkeypatch):
    model, kind = save_tiny("tiny", family)
    image = room((130, 100)).read_image()
    expected = transformers_result(model, family, image, monkeypatch).numpy()
    result = depthcli.load("hf:tiny", device="cpu").predict(image)
    assert result.kind == kind and expected.std() > 0
    np.testing.assert_allclose(
        result.values, expected if kind == "inverse" else expected.clip(min=1e-3), rtol=1e-4, atol=1e-6
    )


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_meets_the_contract(family):
    save_tiny("tiny", family)
    depthcli.check_model("hf:tiny")


def test_fine_tuning_turns_inverse_depth_into_metres(cli):
    save_tiny("tiny", "depth_anything")
    assert "least squares in inverse depth" in cli("eval", "hf:tiny", *TINY_DATA_FLAGS).stdout
    cli(
        "train",
        "hf:tiny",
        *TINY_DATA_FLAGS,
        "--size",
        "64x48",
        "--target-size",
        "32x24",
        "--steps",
        40,
        "--lr",
        1e-4,
        "--validate-every",
        99,
        "--out",
        "run",
    )
    assert "cannot be exported" in cli("export", "run", "--out", "m.onnx", status=2).stderr
    shutil.rmtree("tiny")
    scores = depthcli.evaluate(depthcli.load("run"), depthcli.open_dataset("synthetic", **TINY_DATA))
    assert scores.alignment == "none" and scores.metrics["abs_rel"] < 0.35


def test_remote_code_and_pickles_never_run(tmp_path):
    model, _ = save_tiny("pickled", "glpn")
    (tmp_path / "pickled/model.safetensors").unlink()
    torch.save(model.state_dict(), "pickled/pytorch_model.bin")
    save(
        "remote/config.json",
        '{"model_type": "mine", "auto_map": {"AutoConfig": "code.C", "AutoModelForDepthEstimation": "code.M"}}',
    )
    (save("remote/preprocessor_config.json", "{}"), save("remote/code.py", f"open({str(tmp_path / 'ran')!r}, 'w')"))
    for folder in ("pickled", "remote"):
        with pytest.raises(DepthcliError, match=f"{folder}: cannot be read"):
            depthcli.load(f"hf:{folder}")
    assert not (tmp_path / "ran").exists()


def seen_sizes(model):
    sizes = []
    model.runtime.network.model.register_forward_pre_hook(
        lambda _, __, inputs: sizes.append(tuple(inputs["pixel_values"].shape[:1:-1])), with_kwargs=True
    )
    return sizes


@pytest.mark.parametrize(
    ("family", "size", "seen"), [("glpn", None, (640, 480)), ("depth_anything", 112, (112, 84)), ("dpt", 96, (96, 96))]
)
def test_the_network_sees_a_bounded_size_or_the_one_asked_for(family, size, seen):
    save_tiny("tiny", family)
    sizes = seen_sizes(model := depthcli.load("hf:tiny"))
    assert model.predict(np.zeros((1500, 2000, 3), np.uint8), size=size).values.shape == (1500, 2000) and sizes == [
        seen
    ]


def test_depth_pro_follows_a_known_focal_length_and_otherwise_reports_its_own():
    save_tiny("tiny", "depth_pro")
    model, image = depthcli.load("hf:tiny"), room((130, 100)).read_image()
    own = model.predict(image)
    assert (own.camera_source, own.camera.fov) == ("model", pytest.approx(60, abs=0.5))
    told = model.predict(image, intrinsics=2 * own.camera.fx)
    assert np.median(told.values / own.values) == pytest.approx(2, rel=1e-3)


def test_a_repository_without_safetensors_is_not_a_network_failure(monkeypatch):
    class Absent(huggingface_hub.errors.RemoteEntryNotFoundError):
        def __init__(self):
            pass

    def download(*_):
        raise Absent

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    with pytest.raises(DepthcliError, match=r"the repository has no model\.safetensors"):
        depthcli.fetch("someone/pickled", "model.safetensors")


def test_depth_anything_needs_no_transformers_and_agrees_with_it():
    torch.manual_seed(0)
    backbone = {
        "model_type": "dinov2",
        "hidden_size": 384,
        "num_attention_heads": 6,
        "image_size": 518,
        "patch_size": 14,
    }
    taps = {"out_indices": [3, 6, 9, 12], "reshape_hidden_states": False}
    config = transformers.DepthAnythingConfig(backbone_config=backbone | taps)  # V2 Small's
    reference = transformers.DepthAnythingForDepthEstimation(config).eval()
    for name, weight in reference.named_parameters():
        spread = 0.1 if weight.ndim == 1 else 0.02 if "backbone" in name else weight[0].numel() ** -0.5
        weight.data += spread * torch.randn_like(weight) + 99 * (name == "head.conv3.bias")
    reference.save_pretrained("small")
    image = room((154, 112)).read_image()
    with torch.no_grad():
        expected = reference(
            depthcli.imagenet_scaled(torch.tensor(image).permute(2, 0, 1)[None] / 255)
        ).predicted_depth[0]
    script = """
import sys, numpy, depthcli
sys.modules["transformers"] = None
model = depthcli.load("depth-anything", source="small", device="cpu", precision="float32")
assert model.kind == "inverse" and model.runtime.input_size((640, 480), None) == (686, 518)
numpy.save("found.npy", model.predict("a.png", size=154).values)
"""
    save("a.png", image), subprocess.run([sys.executable, "-c", script], check=True)
    assert np.abs(np.load("found.npy") - expected.numpy()).max() < 1e-3 * expected.std()


def test_non_commercial_weights_are_pointed_out(caplog):
    save_tiny("Depth-Anything-V2-Large-hf", "depth_anything")
    depthcli.load("hf:Depth-Anything-V2-Large-hf")
    assert "non-commercial" in caplog.text
