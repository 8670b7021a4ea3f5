"""Predicts a video, with one kind and one colour range for the whole clip."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from depthcli.geometry.arrays import Array
from depthcli.geometry.resize import resize_image, resize_nearest
from depthcli.inference.formats import VIDEO_FRAMES, VIDEO_PREVIEW, beside, read_record
from depthcli.inference.inputs import Job
from depthcli.inference.prediction import Prediction
from depthcli.inference.predictor import Predictor
from depthcli.inference.writers import check_formats, describe, write_prediction, write_record
from depthcli.io.colours import colour_map, value_range
from depthcli.io.video import Video, VideoFrame, VideoWriter
from depthcli.progress import Progress

SURVEYED_FRAMES = 12
LARGEST_KEPT = 1920 * 1200
"""Surveyed frames of up to this many pixels are kept, not predicted again."""
THUMBNAIL = (96, 72)
STILL_CHANGE, STILL_SHARE = 6, 0.2


class Steadier:
    """Holds still what stands still, for models whose scale or shift is arbitrary in every frame."""

    def __init__(self, with_shift: bool) -> None:
        self.with_shift = with_shift
        self.scale, self.shift = 1.0, 0.0
        self.previous: tuple[Array, Array] | None = None

    def __call__(self, prediction: Prediction) -> Prediction:
        image = resize_image(prediction.image, THUMBNAIL).astype(np.int16)
        values = resize_nearest(prediction.values, THUMBNAIL)
        if self.previous:
            still = np.abs(image - self.previous[0]).max(axis=2) <= STILL_CHANGE
            if still.mean() >= STILL_SHARE:
                # Matching quantiles, unlike least squares, does not shrink the range frame by frame.
                low, middle, high = np.percentile(values[still], [10, 50, 90]).tolist()
                was_low, was, was_high = np.percentile(self.previous[1][still], [10, 50, 90]).tolist()
                if not self.with_shift:
                    self.scale = was / middle
                elif high > low and was_high > was_low:
                    self.scale = (was_high - was_low) / (high - low)
                self.shift = (was - self.scale * middle) * self.with_shift
        self.previous = image, values * self.scale + self.shift
        return replace(prediction, values=np.maximum(prediction.values * self.scale + self.shift, 0))


def predict_clip(
    predictor: Predictor, predict: Callable[[Array], Prediction], job: Job, formats: Sequence[str], progress: Progress
) -> tuple[Prediction, list[Path]]:
    """Writes a preview video, and the other formats for each frame. Returns the last prediction too."""
    video = Video(job.source)
    surveyed: dict[int, Prediction] = {}

    def survey(frame: VideoFrame) -> tuple[str, Array]:
        prediction = predict(frame.pixels)
        check_formats(prediction, formats)
        if prediction.values.size <= LARGEST_KEPT:
            surveyed[frame.number] = prediction
        return prediction.kind, resize_nearest(prediction.values, THUMBNAIL)

    def timed(frame: VideoFrame) -> tuple[float, Prediction]:
        return frame.seconds, surveyed.pop(frame.number, None) or predict(frame.pixels)

    every = max(1, -(-video.count // SURVEYED_FRAMES))
    kinds, thumbnails = zip(*predictor.map(survey, video.frames(every), SURVEYED_FRAMES), strict=True)
    counts = Counter(kinds)
    # Metres are claimed only if nearly all of the clip is familiar.
    kind = "relative" if counts["relative"] > len(kinds) // 4 else predictor.kind
    span = value_range(*thumbnails)
    steady = Steadier(kind == "inverse") if predictor.kind in ("relative", "inverse") else None

    preview, frames = beside(job.stem, VIDEO_PREVIEW), beside(job.stem, VIDEO_FRAMES)
    per_frame = [name for name in formats if name != "preview"]
    kept_frames = frames.name in (read_record(job.stem) or {}).get("files", ())
    paths = [preview] * ("preview" in formats) + [frames] * bool(per_frame)
    files = [preview.name] + [frames.name] * bool(per_frame or kept_frames)
    predictions = predictor.map(timed, video.frames(), video.count)
    job.stem.parent.mkdir(parents=True, exist_ok=True)
    with VideoWriter(preview, video.rate) as writer:
        for index, (seconds, prediction) in enumerate(progress.track(predictions, job.source.name, video.count)):
            prediction = replace(steady(prediction) if steady else prediction, kind=kind)
            if index == 0:
                record = describe(prediction, job.source_label) | {"colour_range": span, "files": files}
                record.pop("familiarity", None)
                write_record(job.stem, record)
            if "preview" in formats:
                writer.write(seconds, colour_map(prediction.values, kind, span, channels=4))
            if per_frame:
                write_prediction(prediction, frames / f"{index:06d}", per_frame, f"../{job.source_label}", span)
    write_record(job.stem, record | {"frames": index + 1})
    return prediction, [*paths, beside(job.stem, "json")]
