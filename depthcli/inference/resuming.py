"""Tells which inputs an earlier run has finished."""

import zlib
from collections.abc import Iterable
from pathlib import Path

from depthcli.inference.formats import ENDINGS, VIDEO_FRAMES, VIDEOS
from depthcli.inference.inputs import Job
from depthcli.inference.predictor import Predictor
from depthcli.io.sidecar import beside, read_sidecar


def settings_digest(predictor: Predictor, *settings: object) -> str:
    return f"{zlib.crc32(ascii((predictor.name, predictor.card, settings)).encode()):08x}"


def finished_files(job: Job, formats: Iterable[str]) -> list[Path]:
    """None at all unless each is there, was made with these settings, and is newer than its inputs."""
    record, sidecar = read_sidecar(job.stem), beside(job.stem, "json")
    if not record or any(record.get(key) != job.labels.get(key) for key in ("source", "right", "guide", "settings")):
        return []
    if job.is_video:
        if not {*formats} - VIDEOS.keys() <= {*record.get("formats", ())}:
            return []
        endings = {VIDEOS.get(name, VIDEO_FRAMES) for name in formats}
    else:
        endings = {ENDINGS[name].format(kind=record.get("kind")) for name in formats}
    files = [job.stem.with_name(name) for name in record["files"]]
    inputs = [path for path in (job.source, job.right, job.guide) if path]
    if not ({beside(job.stem, ending) for ending in endings} <= {*files} and all(p.exists() for p in files + inputs)):
        return []
    return [*files, sidecar] if max(path.stat().st_mtime for path in inputs) <= sidecar.stat().st_mtime else []
