"""Predicts a video, with one kind, one colour range and one PNG scale for the whole clip."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from depthcli.geometry.arrays import Array
from depthcli.geometry.resize import resize_nearest
from depthcli.inference.formats import VIDEO_FRAMES, VIDEO_PREVIEW, Style
from depthcli.inference.frame_folders import merge_frames
from depthcli.inference.inputs import Job
from depthcli.inference.prediction import Prediction
from depthcli.inference.predictor import Predictor
from depthcli.inference.publishing import claimed_stem, drafting
from depthcli.inference.stabilising import THUMBNAIL, Stabiliser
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
from depthcli.io.video_writer import VideoWriter
from depthcli.kinds import Kind
from depthcli.progress import Progress

SURVEYED_FRAMES = 12
LARGEST_KEPT = 1920 * 1200
"""Surveyed frames of up to this many pixels are kept, not predicted again."""
HEADROOM = 1.5
"""For the frames between those surveyed."""
Predict = Callable[[Array], Prediction]


@dataclass(frozen=True)
class Survey:
    """What a few frames, spread over the clip, settle for all of it."""

    kind: Kind
    ranges: Ranges
    kept: dict[int, Prediction]


def _survey(predictor: Predictor, predict: Predict, video: Video, formats: Sequence[str], style: Style) -> Survey:
    kept: dict[int, Prediction] = {}

    def look_at(frame: VideoFrame) -> tuple[bool, Array]:
        prediction = predict(frame.pixels)
        check_formats(prediction, formats)
        if prediction.values.size <= LARGEST_KEPT:
            kept[frame.number] = prediction
        return prediction.out_of_distribution, resize_nearest(cut_off(prediction, style.max_depth).values, THUMBNAIL)

    every = max(1, -(-video.count // SURVEYED_FRAMES))
    unfamiliar, thumbnails = zip(*predictor.map(look_at, video.frames(every), SURVEYED_FRAMES), strict=True)
    # Metres are claimed only if nearly all of the clip is familiar.
    kind = Kind.RELATIVE if sum(unfamiliar) > len(unfamiliar) // 4 else predictor.kind
    scales = choose_png_scales(style, {kind: [HEADROOM * values for values in thumbnails]})
    return Survey(kind, Ranges(colour_range(kind, *thumbnails), grey_range(kind, *thumbnails), scales), kept)


def predict_clip(
    predictor: Predictor, predict: Predict, job: Job, formats: Sequence[str], style: Style, progress: Progress
) -> tuple[Prediction, list[Path]]:
    """Writes a preview video, and the other formats for each frame. Returns the last prediction too."""
    video = Video(job.source)
    survey, stabilise = _survey(predictor, predict, video, formats, style), Stabiliser(predictor.kind)
    kind, ranges, per_frame = survey.kind, survey.ranges, [name for name in formats if name != "preview"]

    def timed(frame: VideoFrame) -> tuple[VideoFrame, Prediction]:
        return frame, survey.kept.pop(frame.number, None) or predict(frame.pixels)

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

        record = {"source": job.source_label} | describe(replace(prediction, familiarity=None))
        record |= scale_keys(kind, ranges.png_scales) | {"colour_range": ranges.colours, "frames": frame.number + 1}
        with claimed_stem(job, drafts.paths) as stem:
            return prediction, drafts.publish(stem, record | {"formats": list(formats)}, {VIDEO_FRAMES: merge_frames})
