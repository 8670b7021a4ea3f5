"""A contact sheet of a dataset, as it is stored and as training sees it."""

import numpy as np
import torch
from torch import Tensor

from depthcli.data.batches import Batches, Pick
from depthcli.data.dataset import Dataset
from depthcli.data.frames import Frame
from depthcli.data.store import FrameStore
from depthcli.fields.keys import split_key
from depthcli.geometry.arrays import Array
from depthcli.io.colours import Range, colour_normals, value_range
from depthcli.kinds import Kind
from depthcli.plugin.recipe import Recipe
from depthcli.plugin.tensors import to_pixels
from depthcli.report.sheets import Tile, contact_sheet, frame_camera, map_tile

SHOWN_RECIPE = Recipe(zoom=1.5, rotation=5)


def _tile(label: str, key: str, values: Array, span: Range) -> Tile:
    if values.ndim == 3:
        return Tile(label, values if values.dtype == np.uint8 else colour_normals(values[..., :3]))
    if key in tuple(Kind):
        return map_tile(label, values, Kind(key), span)
    # Any other map is grey, and a mask's invalid part darker than its "no".
    grey = np.interp(values, (min(-0.5, values.min()), max(1, values.max())), (0, 255)).astype(np.uint8)
    return Tile(label, np.dstack([grey] * 3))


def _as_array(key: str, batch: Tensor) -> Array:
    if split_key(key)[0] == "image":
        return to_pixels(batch)[0].numpy()
    return (batch[0].permute(1, 2, 0) if batch.ndim == 4 else batch[0]).numpy()


def _row(frame: Frame, batches: Batches, index: int) -> list[Tile]:
    layout = batches.stores[0].layout
    stored = {key: frame.read(key) for key in (*layout.reads, *layout.labels) if key in frame.sources}
    target = stored[frame.target_kind or "image"]
    span = value_range(target)
    tiles = [_tile(frame.name if key == "image" else key, key, values, span) for key, values in stored.items()]
    for key in layout.labels:
        if (derived := layout.fields[key].derive(stored, frame_camera(frame, target))) is not None:
            tiles.append(_tile(f"derived {key}", key, derived, span))
    views, truth = batches.load([Pick(index, 0)])
    augmented = views.fields | {key: truth[key] for key in layout.labels}
    return tiles + [_tile(f"augmented {key}", key, _as_array(key, batch), span) for key, batch in augmented.items()]


def data_sheet(dataset: Dataset, frames: list[Frame], recipe: Recipe | None, seed: int) -> Array:
    recipe, images = recipe or SHOWN_RECIPE, [key for key in frames[0].sources if split_key(key)[0] == "image"]
    store = FrameStore(dataset, frames, recipe, images, cached=False)
    batches = Batches([store], recipe, seed, 1, torch.device("cpu"))
    return contact_sheet([_row(frame, batches, index) for index, frame in enumerate(store.frames)])
