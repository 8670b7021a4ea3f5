"""Predicts frames as they arrive."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from depthcli.errors import UsageError
from depthcli.fields.keys import GUIDE, RIGHT
from depthcli.inference.prediction import Prediction
from depthcli.inference.request import Request
from depthcli.inference.runtime import from_tensor
from depthcli.inference.stabilising import Stabiliser
from depthcli.kinds import Kind

if TYPE_CHECKING:
    from depthcli.inference.predictor import Predictor

FAMILIARITY_KEPT, HYSTERESIS = 0.9, 0.02
"""So that one odd frame does not change the kind."""


def _sources(frame: Any) -> dict[str, Any]:
    if not isinstance(frame, Mapping):
        frame = dict(zip(("image", RIGHT), frame, strict=True)) if isinstance(frame, tuple | list) else {"image": frame}
    return {key: from_tensor(source) for key, source in frame.items() if source is not None}


def stream(predictor: "Predictor", frames: Iterable[Any], settings: Mapping[str, Any]) -> Iterator[Prediction]:
    if isinstance(frames, str):
        raise UsageError("stream takes an iterable of frames. For a video's file, use predict_files.")
    first = _sources({GUIDE: settings.get(GUIDE)})
    request = Request.checked(**{name: value for name, value in settings.items() if name != GUIDE})
    stabilise, rig, familiarity, unfamiliar = Stabiliser(predictor.kind), None, 0.0, False
    for frame in frames:
        sources = first | _sources(frame)
        predictor.check_request(sources, replace(request, guide_scale=None))
        if rig is None and RIGHT in predictor.card.reads:  # a rig does not change
            rig, _ = predictor.rectify(request, {key: one for key, one in sources.items() if key != GUIDE})
        prediction = stabilise(predictor.answer(request, sources, rig, check=not stabilise.is_guided))
        first, request = {}, replace(request, known=())
        if prediction.familiarity is not None and predictor.kind == Kind.DEPTH and not stabilise.is_guided:
            is_cut = stabilise.length == 1
            kept, margin = (0, 0) if is_cut else (FAMILIARITY_KEPT, HYSTERESIS if unfamiliar else -HYSTERESIS)
            familiarity = kept * familiarity + (1 - kept) * prediction.familiarity
            unfamiliar = familiarity < predictor.card.ood_threshold + margin
            kind = Kind.RELATIVE if unfamiliar else Kind.DEPTH
            prediction = replace(prediction, kind=kind, out_of_distribution=unfamiliar)
        yield prediction
