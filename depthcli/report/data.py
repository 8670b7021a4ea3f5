"""A contact sheet of a dataset, as it is stored and as training sees it."""

import numpy as np
import torch

from depthcli.data.batches import Batches
from depthcli.data.dataset import Dataset, Frame
from depthcli.data.store import FrameStore
from depthcli.geometry.arrays import Array
from depthcli.geometry.normals import estimate_normals
from depthcli.io.colours import colour_map, colour_normals, value_range
from depthcli.plugin.network import to_pixels
from depthcli.plugin.recipe import Recipe
from depthcli.report.sheets import Tile, contact_sheet, frame_camera

SHOWN_RECIPE = Recipe(zoom=1.5, rotation=5)


def _row(frame: Frame, batches: Batches, index: int) -> list[Tile]:
    target, right = frame.read_target(), frame.read_right()
    kind, span = "depth" if right is None else "disparity", value_range(target)
    views, truth = batches.load([(index, 0)])
    stored = [
        (frame.name, frame.read_image()),
        (f"{kind}, {span[0]:.3g} to {span[1]:.3g}", colour_map(target, kind, span)),
    ]
    augmented = [
        ("augmented", to_pixels(views.image)[0].numpy()),
        (f"augmented {kind}", colour_map(truth.values[0].numpy(), kind, span)),
    ]
    if right is not None and views.right is not None:
        stored.insert(1, ("right", right))
        augmented.insert(1, ("augmented right", to_pixels(views.right)[0].numpy()))
    elif truth.normals is not None:
        stored.append(("normals from depth", colour_normals(estimate_normals(target, frame_camera(frame, target)))))
        if frame.normals:
            stored.append(("the dataset's normals", colour_normals(np.nan_to_num(frame.normals()))))
        augmented.append(("augmented normals", colour_normals(truth.normals[0].permute(1, 2, 0).numpy())))
    return stored + augmented


def data_sheet(dataset: Dataset, frames: list[Frame], recipe: Recipe | None, seed: int) -> Array:
    recipe = recipe or SHOWN_RECIPE
    store = FrameStore(dataset, frames, recipe, cached=False)
    batches = Batches(store, recipe, seed, keep_shape=True, device=torch.device("cpu"))
    return contact_sheet([_row(frame, batches, index) for index, frame in enumerate(store.frames)])
