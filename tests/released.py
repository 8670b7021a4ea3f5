"""Run folders of a release, rebuilt from their outlines, since most are too large to keep.

An outline has each file's text or header, and each tensor's shape, mean and spread. To record those of a release,
run this file with that release installed: `python tests/released.py OUTLINES.json.gz`.
"""

import gzip
import json
import os
import shutil
import sys
import tempfile
import zlib
from pathlib import Path

import numpy as np
import safetensors
import torch
from safetensors.torch import save_file

import depthcli

SHARED = {"data": "synthetic", "steps": 2, "batch_size": 2, "precision": "float32", "hold_out": False, "device": "cpu"}
SMALL = {"size": "56x42", "target_size": "32x24"}
RUNS = {
    "eigen": ("eigen", {}),
    "dino": ("dino", SMALL | {"views": 1, "model_options": {"encoder": "dinov2"}}),
    "dino with LoRA": ("dino", SMALL | {"recipe": "full", "model_options": {"encoder": "dinov2"}}),
    "dino on a ResNet": ("dino", SMALL | {"model_options": {"encoder": "resnet"}}),
    "stereo": ("stereo", {"size": "64x48", "init": "stereo"}),
    "late-fusion": ("late-fusion", {"model_options": {"encoder": "resnet"}}),
    "hf": ("hf:hub", SMALL),
    "depth-anything": ("depth-anything", SMALL | {"model_options": {"source": "hub"}}),
}


def _tensor(name, dtype, shape, mean, spread):
    pattern = np.random.default_rng(zlib.crc32(name.encode())).uniform(-1.7, 1.7, 10_007).astype(np.float32)
    values = np.resize(pattern * np.float32(spread) + np.float32(mean), shape)
    squared = "exp_avg_sq" in name or "running_var" in name
    return torch.tensor(np.abs(values) + 1e-6 if squared else values).to(getattr(torch, dtype))


def rebuild(outline, folder):
    Path(folder).mkdir()
    for name, content in outline.items():
        if isinstance(content, str):
            Path(folder, name).write_text(content)
        else:
            tensors = {key: _tensor(key.removeprefix("weights/"), *row) for key, row in content["tensors"].items()}
            save_file(tensors, Path(folder, name), content["metadata"])


def predictions(run):
    model = depthcli.load(Path(run), device="cpu", precision="float32")
    frame = depthcli.open_dataset("synthetic", rooms=1, resolution="96x64", task="stereo", clutter=0).frames[0]
    right = frame.read_right() if model.kind == "disparity" else None
    return model.predict(frame.read_image(), right, fov=60).values[4::16, 4::16].ravel().tolist()


def _outline(folder):
    found = {
        path.name: path.read_text() for path in Path(folder).iterdir() if path.suffix in (".json", ".toml", ".jsonl")
    }
    for path in Path(folder).glob("*.safetensors"):
        with safetensors.safe_open(path, "pt") as file:
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            rows = {
                name: [
                    str(t.dtype)[6:],
                    t.shape,
                    *(float(f"{x:.2g}") for x in torch.std_mean(t.float(), correction=0)[::-1]),
                ]
                for name, t in tensors.items()
            }
            found[path.name] = {"metadata": file.metadata(), "tensors": rows}
    return found


def _record(out):
    import transformers

    from support import tiny_resnet

    encoder = {"hidden_size": 16, "num_hidden_layers": 4, "num_attention_heads": 2, "image_size": 56, "patch_size": 14}
    transformers.Dinov2Model(transformers.Dinov2Config(**encoder, initializer_range=0.1)).save_pretrained("dinov2")
    backbone = encoder | {"model_type": "dinov2", "out_indices": [1, 2, 3, 4], "reshape_hidden_states": False}
    sizes = {"reassemble_hidden_size": 16, "head_hidden_size": 8, "neck_hidden_sizes": [8] * 4, "fusion_hidden_size": 8}
    config = transformers.DepthAnythingConfig(backbone_config=backbone, initializer_range=0.15, **sizes)
    transformers.DepthAnythingForDepthEstimation(config).save_pretrained("hub")
    processor = {"image_processor_type": "DPTImageProcessor", "size": {"height": 56, "width": 56}}
    Path("hub/preprocessor_config.json").write_text(json.dumps(processor))
    tiny_resnet()
    found = {"encoders": {name: _outline(name) for name in ("dinov2", "resnet", "hub")}, "runs": {}}
    for name, outline in found["encoders"].items():
        shutil.rmtree(name)
        rebuild(outline, name)
    for label, (model, settings) in RUNS.items():
        depthcli.train(model, out="made", data_options={"rooms": 2, "resolution": "96x64"}, **SHARED, **settings)
        rebuild(outline := _outline("made"), "run")
        before = predictions("run")
        depthcli.train(out="run", resume=True, steps=4, device="cpu")
        found["runs"][label] = {"files": outline, "predictions": before, "after_two_more_steps": predictions("run")}
        shutil.rmtree("made"), shutil.rmtree("run")
    out.write_bytes(gzip.compress(json.dumps(found).encode(), mtime=0))


if __name__ == "__main__":
    target = Path(sys.argv[1]).absolute()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        _record(target)
