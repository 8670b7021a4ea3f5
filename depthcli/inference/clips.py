"""Predicts a video, with one kind, one colour range and one PNG scale for the whole clip."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np

from depthcli.errors import DepthcliError, RefusedPair
from depthcli.fields.keys import GUIDE, RIGHT
from depthcli.geometry.arrays import Array
from depthcli.geometry.resize import resize_nearest
from depthcli.inference.formats import VIDEO_FRAMES, VIDEOS, Style
from depthcli.inference.frame_folders import merge_frames
from depthcli.inference.guide_folders import GuideFolder
from depthcli.inference.inputs import Job
from depthcli.inference.prediction import Prediction
from depthcli.inference.predictor import Predictor
from depthcli.inference.publishing import claimed_stem, drafting
from depthcli.inference.request import Request
from depthcli.inference.view_geometry import ViewGeometry, for_whole_clip
from depthcli.inference.writers import (
    Ranges,
    check_formats,
    choose_png_scales,
    cut_off,
    describe,
    plan_files,
    scale_keys,
)
from depthcli.io.colours import colour_map, colour_range, grey_levels, grey_range
from depthcli.io.files import writing
from depthcli.io.sidecar import beside
from depthcli.io.video import Video, VideoFrame
from depthcli.io.video_pairs import VideoPair
from depthcli.io.video_writer import VideoWriter
from depthcli.kinds import Kind
from depthcli.progress import Progress

SURVEYED_FRAMES, THUMBNAIL = 12, (96, 72)
LARGEST_KEPT = 1920 * 1200
"""Surveyed frames of up to this many pixels are kept, not predicted again."""
HEADROOM = 1.5
"""For the frames between those surveyed."""
Predict = Callable[[VideoFrame], Prediction]
GREY_QUALITY = 10
"""As H.264's CRF. Other programs read these levels as depth."""


@dataclass(frozen=True)
class Survey:
    """What a few frames, spread over the clip, settle for all of it."""

    kind: Kind
    ranges: Ranges
    kept: dict[int, Prediction]


def _sources(frame: VideoFrame) -> dict[str, Array]:
    return {"image": frame.pixels} | ({} if frame.right is None else {RIGHT: frame.right})


def _spread(video: Video) -> Iterator[VideoFrame]:
    return video.frames(max(1, -(-video.count // SURVEYED_FRAMES)))


def _rig(predictor: Predictor, request: Request, video: Video) -> ViewGeometry:
    """One for the whole clip. Some frames may be too dark or blurred to show it."""
    found, refusals = [], []
    for frame in _spread(video):
        try:
            found.append(predictor.rectify(request, _sources(frame))[0])
        except RefusedPair as error:
            refusals.append(error)
    if len(found) <= len(refusals) // 2:
        raise refusals[len(refusals) // 2]
    return for_whole_clip(found)


def _survey(
    predictor: Predictor, predict: Predict, frames: Iterator[VideoFrame], formats: Sequence[str], style: Style
) -> Survey:
    kept: dict[int, Prediction] = {}

    def look_at(frame: VideoFrame) -> tuple[Kind, list[Array]]:
        prediction = predict(frame)
        check_formats(prediction, formats)
        if prediction.values.size <= LARGEST_KEPT:
            kept[frame.number] = prediction
        maps = cut_off(prediction, style.max_depth).maps.values()
        return prediction.kind, [resize_nearest(values, THUMBNAIL) for values in maps]

    kinds, maps = zip(*predictor.map(look_at, frames, SURVEYED_FRAMES), strict=True)
    # Metres are claimed only if nearly all of the clip is familiar.
    kind = Kind.RELATIVE if kinds.count(Kind.RELATIVE) > len(kinds) // 4 else min(kinds, key=lambda one: one.unknowns)
    thumbnails = dict(zip((kind, Kind.DEPTH), zip(*maps, strict=True), strict=False))
    scales = choose_png_scales(style, {name: [HEADROOM * one for one in found] for name, found in thumbnails.items()})
    own = thumbnails[kind]
    return Survey(kind, Ranges(colour_range(kind, *own), grey_range(kind, *own), scales), kept)


def _guides(job: Job, video: Video) -> dict[int, Path]:
    if not (job.guide and job.guide.is_dir()):
        return {0: job.guide} if job.guide else {}
    folder = GuideFolder(job.guide)
    guides = {number: path for number in range(video.count) if (path := folder.of_frame(number))}
    if 0 not in guides:
        raise DepthcliError(f"{job.guide} has no guide for frame 0. Guides are named by their frame's number, from 0.")
    return guides


def _video_frame(name: str, prediction: Prediction, ranges: Ranges, style: Style) -> Array:
    if name == "preview":
        return colour_map(prediction.values, prediction.kind, ranges.colours, style.colormap, 4)
    return (grey_levels(prediction.values, prediction.kind, ranges.greys) >> 8).astype(np.uint8)


def predict_clip(
    predictor: Predictor, request: Request, job: Job, formats: Sequence[str], style: Style, progress: Progress
) -> tuple[Prediction, list[Path]]:
    """Writes its videos, and the other formats for each frame. Returns the first prediction too."""
    from depthcli.inference.stabilising import Stabiliser  # OpenCV is slow to import

    video = VideoPair(job.source, job.right) if job.right else Video(job.source)
    rig = _rig(predictor, request, video) if RIGHT in predictor.card.reads else None
    guides, later = _guides(job, video), replace(request, known=())

    def predict(frame: VideoFrame) -> Prediction:
        guide = {GUIDE: guides[frame.number]} if frame.number in guides else {}
        return predictor.answer(later if frame.number else request, _sources(frame) | guide, rig, not frame.number)

    surveyed = _spread(video)
    if guides or request.known:  # only guided frames show the range in metres
        numbers = list(guides or [0])[:: 1 + len(guides) // SURVEYED_FRAMES]
        surveyed = (frame for frame in islice(video.frames(), numbers[-1] + 1) if frame.number in numbers)
    survey, stabilise = _survey(predictor, predict, surveyed, formats, style), Stabiliser(predictor.kind)
    kind, ranges, per_frame = survey.kind, survey.ranges, [name for name in formats if name not in VIDEOS]
    unfamiliar, first = kind == Kind.RELATIVE != predictor.kind, None

    def timed(frame: VideoFrame) -> tuple[VideoFrame, Prediction]:
        return frame, survey.kept.pop(frame.number, None) or predict(frame)

    with drafting(job.stem) as drafts:
        with ExitStack() as opened:
            videos = {}
            for name in VIDEOS.keys() & formats:
                path = drafts.path(VIDEOS[name])
                opened.enter_context(writing(beside(job.stem, VIDEOS[name]), only=path))
                videos[name] = opened.enter_context(
                    VideoWriter(path, video.rate, GREY_QUALITY if name == "gray" else 20)
                )
            predictions = predictor.map(timed, video.frames(), video.count)
            for frame, raw in progress.track(predictions, job.source.name, video.count):
                prediction = cut_off(
                    replace(stabilise(raw), kind=kind, out_of_distribution=unfamiliar), style.max_depth
                )
                first = first or prediction
                for name, writer in videos.items():
                    writer.write(frame.seconds, _video_frame(name, prediction, ranges, style))
                if per_frame:
                    record, writers = plan_files(prediction, per_frame, style, job.source.name, ranges)
                    with drafting(drafts.path(VIDEO_FRAMES) / f"{frame.number:06d}") as frame_drafts:
                        frame_drafts.write(writers)
                        frame_drafts.publish(frame_drafts.stem, {"source": f"../{job.source_label}", **record})

        assert first
        record = job.labels | describe(replace(first, familiarity=None))
        record |= scale_keys(kind, ranges.png_scales) | {"colour_range": ranges.colours, "frames": frame.number + 1}
        with claimed_stem(job, drafts.paths) as stem:
            return first, drafts.publish(stem, record | {"formats": list(formats)}, {VIDEO_FRAMES: merge_frames})
