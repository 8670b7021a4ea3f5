"""Moves a clip's new frames in among those of earlier runs."""

from pathlib import Path

from depthcli.inference.publishing import Drafts
from depthcli.io.files import replacing
from depthcli.io.sidecar import beside, encode_sidecar, read_sidecar, records_in


def merge_frames(new: Path, folder: Path) -> None:
    """Files of other formats stay. Past the new clip's end, those of its own formats go."""
    if not folder.exists():
        new.rename(folder)
        return
    names, endings = {path.stem for path in new.glob("*.json")}, set[str]()
    for name in names:
        (record,) = records_in(read_sidecar(new / name))
        drafts = Drafts(new / name)
        drafts.paths = {file.removeprefix(f"{name}."): new / file for file in record["files"]}
        endings |= drafts.paths.keys()
        drafts.publish(folder / name, record)
        beside(new / name, "json").unlink()
    new.rmdir()
    for stem in [path.with_suffix("") for path in folder.glob("*.json") if path.stem not in names]:
        _remove(stem, {beside(stem, ending).name for ending in endings})


def _remove(stem: Path, outdated: set[str]) -> None:
    if not (records := records_in(read_sidecar(stem))):
        return
    for record in records:
        for name in outdated.intersection(record["files"]):
            stem.with_name(name).unlink(missing_ok=True)
            record["files"].remove(name)
    if not (left := [record for record in records if record["files"]]):
        beside(stem, "json").unlink()
        return
    with replacing(beside(stem, "json")) as draft:
        draft.write_bytes(encode_sidecar(left[0] | {"earlier": left[1:]} if left[1:] else left[0]))
