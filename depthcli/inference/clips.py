"""Predicts a video, with one kind, one colour range and one PNG scale for the whole clip."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from depthcli.errors import RefusedPair
from depthcli.fields.keys import RIGHT
from depthcli.geometry.arrays import Array
from depthcli.geometry.resize import resize_nearest
from depthcli.inference.formats import VIDEO_FRAMES, VIDEO_PREVIEW, Style
from depthcli.inference.frame_folders import merge_frames
from depthcli.inference.inputs import Job
from depthcli.inference.prediction import Prediction
from depthcli.inference.predictor import Predictor
from depthcli.inference.publishing import claimed_stem, drafting
from depthcli.inference.request import Request
from depthcli.inference.stabilising import THUMBNAIL, Stabiliser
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
from depthcli.io.colours import colour_map, colour_range, grey_range
from depthcli.io.files import writing
from depthcli.io.sidecar import beside
from depthcli.io.video import Video, VideoFrame
from depthcli.io.video_pairs import VideoPair
from depthcli.io.video_writer import VideoWriter
from depthcli.kinds import Kind
from depthcli.progress import Progress

SURVEYED_FRAMES = 12
LARGEST_KEPT = 1920 * 1200
"""Surveyed frames of up to this many pixels are kept, not predicted again."""
HEADROOM = 1.5
"""For the frames between those surveyed."""
Predict = Callable[[VideoFrame], Prediction]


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


def _survey(predictor: Predictor, predict: Predict, video: Video, formats: Sequence[str], style: Style) -> Survey:
    kept: dict[int, Prediction] = {}

    def look_at(frame: VideoFrame) -> tuple[bool, list[Array]]:
        prediction = predict(frame)
        check_formats(prediction, formats)
        if prediction.values.size <= LARGEST_KEPT:
            kept[frame.number] = prediction
        maps = cut_off(prediction, style.max_depth).maps.values()
        return prediction.out_of_distribution, [resize_nearest(values, THUMBNAIL) for values in maps]

    unfamiliar, maps = zip(*predictor.map(look_at, _spread(video), SURVEYED_FRAMES), strict=True)
    # Metres are claimed only if nearly all of the clip is familiar.
    kind = Kind.RELATIVE if sum(unfamiliar) > len(unfamiliar) // 4 else predictor.kind
    thumbnails = dict(zip((kind, Kind.DEPTH), zip(*maps, strict=True), strict=False))
    scales = choose_png_scales(style, {name: [HEADROOM * one for one in found] for name, found in thumbnails.items()})
    own = thumbnails[kind]
    return Survey(kind, Ranges(colour_range(kind, *own), grey_range(kind, *own), scales), kept)


def predict_clip(
    predictor: Predictor, request: Request, job: Job, formats: Sequence[str], style: Style, progress: Progress
) -> tuple[Prediction, list[Path]]:
    """Writes a preview video, and the other formats for each frame. Returns the last prediction too."""
    video = VideoPair(job.source, job.right) if job.right else Video(job.source)
    rig = _rig(predictor, request, video) if RIGHT in predictor.card.reads else None

    def predict(frame: VideoFrame) -> Prediction:
        return predictor.answer(request, _sources(frame), rig)

    survey, stabilise = _survey(predictor, predict, video, formats, style), Stabiliser(predictor.kind)
    kind, ranges, per_frame = survey.kind, survey.ranges, [name for name in formats if name != "preview"]

    def timed(frame: VideoFrame) -> tuple[VideoFrame, Prediction]:
        return frame, survey.kept.pop(frame.number, None) or predict(frame)

    with drafting(job.stem) as drafts:
        preview = drafts.path(VIDEO_PREVIEW) if "preview" in formats else job.stem
        with writing(beside(job.stem, VIDEO_PREVIEW), only=preview), VideoWriter(preview, video.rate) as writer:
            predictions = predictor.map(timed, video.frames(), video.count)
            for frame, raw in progress.track(predictions, job.source.name, video.count):
                prediction = replace(stabilise(raw), kind=kind, out_of_distribution=kind != predictor.kind)
                prediction = cut_off(prediction, style.max_depth)
                if "preview" in formats:
                    writer.write(frame.seconds, colour_map(prediction.values, kind, ranges.colours, style.colormap, 4))
                if per_frame:
                    record, writers = plan_files(prediction, per_frame, style, job.source.name, ranges)
                    with drafting(drafts.path(VIDEO_FRAMES) / f"{frame.number:06d}") as frame_drafts:
                        frame_drafts.write(writers)
                        frame_drafts.publish(frame_drafts.stem, {"source": f"../{job.source_label}", **record})

        record = job.source_labels | describe(replace(prediction, familiarity=None))
        record |= scale_keys(kind, ranges.png_scales) | {"colour_range": ranges.colours, "frames": frame.number + 1}
        with claimed_stem(job, drafts.paths) as stem:
            return prediction, drafts.publish(stem, record | {"formats": list(formats)}, {VIDEO_FRAMES: merge_frames})
