"""What every model and dataset must do. Each check raises a DepthcliError that names what failed."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from depthcli.data.batches import Batch
from depthcli.data.opening import open_dataset
from depthcli.errors import DepthcliError, Unavailable
from depthcli.geometry.arrays import Array, size_of
from depthcli.geometry.camera import USUAL_FOV, Camera
from depthcli.inference.loading import load
from depthcli.inference.predictor import Predictor
from depthcli.inference.probe import probe_inputs
from depthcli.inference.runtime import TorchRuntime, as_batch
from depthcli.inference.view_geometry import ViewGeometry
from depthcli.io.model_file import StoredModel, write_model
from depthcli.kinds import Kind
from depthcli.ops.devices import Compute
from depthcli.ops.process_group import ProcessGroup
from depthcli.plugin.fields import field_type
from depthcli.plugin.models import build_network, new_card
from depthcli.plugin.recipe import Recipe
from depthcli.plugin.registry import registry
from depthcli.plugin.specs import ModelSpec
from depthcli.plugin.tensors import Truth, Views
from depthcli.training.learner import Learner

SIZES = ((333, 211), (61, 97))
CPU = Compute(torch.device("cpu"), torch.float32)
CHECKED_FRAMES = 8


@contextmanager
def _checking(name: str, what: str) -> Iterator[None]:
    try:
        yield
    except Unavailable:
        raise
    except Exception as error:
        raise DepthcliError(
            f"{name} fails at {what}: {error if isinstance(error, DepthcliError) else repr(error)}"
        ) from error


def _expect(condition: object, otherwise: str) -> None:
    if not condition:
        raise DepthcliError(otherwise)


def _predictions(predictor: Predictor, spec: ModelSpec) -> list[Array]:
    found = [
        predictor.run(probe_inputs(size, spec.reads), ViewGeometry(Camera.from_long_fov(USUAL_FOV, size), "fov"))
        for size in SIZES
    ]
    undeclared = found[0].fields.keys() - {*spec.writes, "confidence"}
    _expect(not undeclared, f"it writes {', '.join(undeclared)}, which its ModelSpec's `writes` lacks")
    return [prediction.values for prediction in found]


def _batch(recipe: Recipe, spec: ModelSpec) -> Batch:
    """Two images of a wall, the second with no valid label."""
    target_size, camera = recipe.target_size or recipe.size, Camera.from_long_fov(USUAL_FOV, recipe.size)
    kind = Kind.DISPARITY if spec.kind == Kind.DISPARITY else Kind.DEPTH
    inputs: dict[str, Any] = {
        key: torch.cat([as_batch(values, CPU.device), as_batch(values[::-1].copy(), CPU.device)])
        for key, values in probe_inputs(recipe.size, spec.reads).items()
    }
    labels: dict[str, Any] = {}
    for key, values in probe_inputs(target_size, (kind, *field_type(kind).implies, *spec.writes)).items():
        label = as_batch(values * np.array((0, 0, 1)) if key == "normals" else values, CPU.device)
        labels[key] = torch.cat([label, torch.full_like(label, field_type(key).invalid)])
    intrinsics = (torch.from_numpy(camera.resized(size).matrix).repeat(2, 1, 1) for size in (recipe.size, target_size))
    return Views(intrinsics=next(intrinsics), **inputs), Truth(
        4 * labels.pop(kind), next(intrinsics), kind=kind, **labels
    )


def _check_training(spec: ModelSpec, recipe: Recipe, options: dict[str, Any]) -> None:
    options = recipe.options | options
    with _checking(spec.name, "building"):
        network = build_network(spec, options)
        card = new_card(spec, network, options, recipe.size)
    with _checking(spec.name, "gradients"):
        before = {name: weight.clone() for name, weight in network.named_parameters() if weight.requires_grad}
        learner = Learner(
            network, card.kind, replace(recipe, weight_decay=0), CPU, ProcessGroup(CPU.device), 0, total=2
        )
        for _ in range(2):
            terms = {name: term.sum for name, term in learner.take_step([_batch(recipe, spec)]).items()}
            _expect(all(term.ndim == 0 and term.isfinite() for term in terms.values()), f"its loss is {terms}")
        after = dict(network.named_parameters())
        _expect(all(weight.isfinite().all() for weight in after.values()), "a step made its weights not finite")
        _expect(any(not torch.equal(weight, after[name]) for name, weight in before.items()), "no weight changes")
    network.requires_grad_(False)  # as `load` does, so that both take the same kernels
    with _checking(spec.name, "odd sizes"):
        expected = _predictions(
            Predictor(spec.name, StoredModel(card, {}), TorchRuntime(network.eval(), card.size, CPU)), spec
        )
    with _checking(spec.name, "saving and loading"), tempfile.TemporaryDirectory() as folder:
        write_model(Path(folder, "model.safetensors"), StoredModel(card, network.own_weights()))
        found = _predictions(load(Path(folder), device="cpu", precision="float32"), spec)
        same = all(np.allclose(a, b, rtol=1e-4) for a, b in zip(found, expected, strict=True))
        _expect(same, "it predicts differently. Is some state neither a parameter nor a buffer, or random?")


def check_model(name: str, **options: Any) -> None:
    """Shapes, odd sizes, kind, gradients, saving and loading, and any weights that it comes with."""
    spec, argument = registry().model_with_argument(name)
    if spec.recipe:
        _check_training(spec, spec.recipe, argument | options)
    if spec.weights or spec.pretrained:
        with _checking(name, "predicting with its weights"):
            _predictions(load(name, device="cpu", **options), spec)


def check_dataset(name: str, root: str | Path | None = None, **options: Any) -> None:
    """Types and shapes of a few frames, and that no scene is in both train and val."""
    with _checking(name, "opening"):
        dataset = open_dataset(name, root, **options)
        train, val = ({frame.scene for frame in dataset.split(split)} for split in ("train", "val"))
        _expect(len(train | val) == 1 or not train & val, f"{min(train & val, default='')!r} is in both train and val")
    for frame in dataset.frames[:: -(-len(dataset.frames) // CHECKED_FRAMES)]:
        with _checking(name, f"reading {frame.name}"):
            arrays = {key: frame.read(key) for key in frame.sources}
            frame.check_shapes(arrays)
            _expect(len(frame.views) == len(dataset[0].views), "its frames differ in their number of views")
            if camera := frame.read_camera(size_of(arrays["image"])):
                camera.checked()
