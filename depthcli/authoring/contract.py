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
from depthcli.inference.predictor import Predictor, load
from depthcli.inference.probe import probe_pictures
from depthcli.io.model_file import StoredModel, write_model
from depthcli.ops.devices import Compute
from depthcli.plugin.models import Model, build_network, trained_card
from depthcli.plugin.network import Truth, Views
from depthcli.plugin.recipe import Recipe
from depthcli.plugin.registry import registry
from depthcli.plugin.specs import UNITS, ModelSpec
from depthcli.training.learner import Learner
from depthcli.training.team import Team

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


def _predictions(predictor: Predictor) -> list[Array]:
    _expect(predictor.kind in UNITS, f"its kind is {predictor.kind!r}, not one of {', '.join(UNITS)}")
    return [predictor.predict(*probe_pictures(size, predictor.stereo)).values for size in SIZES]


def _batch(recipe: Recipe, stereo: bool) -> Batch:
    """Two pictures of a wall, the second with no known pixel."""
    width, height = target_size = recipe.target_size or recipe.size
    camera = Camera.from_long_fov(USUAL_FOV, recipe.size)
    image, right = (
        None if pixels is None else torch.from_numpy(np.stack([pixels, pixels[::-1]])).permute(0, 3, 1, 2) / 255
        for pixels in probe_pictures(recipe.size, stereo)
    )
    assert image is not None
    values = torch.tensor([4.0, 0]).view(2, 1, 1).repeat(1, height, width)
    normals = None if stereo else torch.tensor([0.0, 0, 1]).view(3, 1, 1).repeat(2, 1, height, width)
    views = Views(image, torch.from_numpy(camera.matrix).repeat(2, 1, 1), right)
    return views, Truth(values, torch.from_numpy(camera.resized(target_size).matrix).repeat(2, 1, 1), normals)


def _check_training(spec: ModelSpec, recipe: Recipe, options: dict[str, Any]) -> None:
    options = recipe.options | options
    with _checking(spec.name, "building"):
        network = build_network(spec, options)
    with _checking(spec.name, "gradients"):
        before = {name: weight.clone() for name, weight in network.named_parameters() if weight.requires_grad}
        learner = Learner(network, replace(recipe, weight_decay=0), CPU, Team(CPU.device), seed=0, total=2)
        for _ in range(2):
            terms = learner.take_step([_batch(recipe, spec.stereo)], [[0, 1]])
            _expect(all(term.ndim == 0 and term.isfinite() for term in terms.values()), f"its loss is {terms}")
        after = dict(network.named_parameters())
        _expect(all(weight.isfinite().all() for weight in after.values()), "a step made its weights not finite")
        _expect(any(not torch.equal(weight, after[name]) for name, weight in before.items()), "no weight changes")
    with _checking(spec.name, "odd sizes"):
        card = trained_card(spec, network, options, recipe.size)
        expected = _predictions(Predictor(Model(spec.name, network.eval(), card), CPU))
    with _checking(spec.name, "saving and loading"), tempfile.TemporaryDirectory() as folder:
        write_model(Path(folder, "model.safetensors"), StoredModel(card, network.own_weights()))
        found = _predictions(load(Path(folder), device="cpu", precision="float32"))
        same = all(np.allclose(a, b, rtol=1e-4) for a, b in zip(found, expected, strict=True))
        _expect(same, "it predicts differently. Is some state neither a parameter nor a buffer, or random?")


def check_model(name: str, **options: Any) -> None:
    """Shapes, odd sizes, kind, gradients, saving and loading, and any weights that it comes with."""
    spec, argument = registry().model_with_argument(name)
    if spec.recipe:
        _check_training(spec, spec.recipe, argument | options)
    if spec.weights or spec.pretrained:
        with _checking(name, "predicting with its weights"):
            _predictions(load(name, device="cpu", **options))


def check_dataset(name: str, root: str | Path | None = None, **options: Any) -> None:
    """Types and shapes of a few frames, and that no scene is in both train and val."""
    with _checking(name, "opening"):
        dataset = open_dataset(name, root, **options)
        train, val = ({frame.scene for frame in dataset.split(split)} for split in ("train", "val"))
        _expect(len(train | val) == 1 or not train & val, f"{min(train & val, default='')!r} is in both train and val")
    for frame in dataset.frames[:: -(-len(dataset.frames) // CHECKED_FRAMES)]:
        with _checking(name, f"reading {frame.name}"):
            image, right, target = frame.read_image(), frame.read_right(), frame.read_target()
            _expect(target.ndim == 2, f"its target has shape {target.shape}, not (H, W)")
            _expect((right is not None) == dataset.stereo, "it mixes pairs and single pictures")
            frame.check_shapes(image, right, target)
            if camera := frame.read_camera(size_of(image)):
                camera.checked()
            _expect(not frame.normals or frame.normals().shape[2:] == (3,), "its normals are not (H, W, 3)")
