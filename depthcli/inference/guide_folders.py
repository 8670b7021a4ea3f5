"""Pairs images, and a video's frames, with the guides in a folder."""

import re
import unicodedata
from collections import defaultdict
from pathlib import Path

from depthcli.errors import DepthcliError
from depthcli.io.files import walk
from depthcli.io.guides import GUIDE_SUFFIXES, HEIF_SUFFIXES
from depthcli.io.maps import MAP_SUFFIXES

ROLE_WORDS = re.compile(r"(?<![a-z])(?:sync_depth|depth|rgb|colou?r|image|img|frame|guide)(?![a-z])")
OTHER_OUTPUTS = re.compile(r"\.(?:preview|gray|sky|normals|confidence|rectified|disparity|colou?r)$")


def _key(below: Path) -> str:
    """rgb_007.jpg, 7.depth.png and Depth-7.npy are one frame."""
    name = ROLE_WORDS.sub(" ", unicodedata.normalize("NFC", below.with_suffix("").as_posix()).casefold())
    return " ".join(part.lstrip("0") or "0" for part in re.findall(r"[0-9]+|[^\W\d_]+", name))


class GuideFolder:
    def __init__(self, folder: Path) -> None:
        self.folder, self.by_key = folder, defaultdict[str, list[Path]](list)
        for path in (parent / name for parent, _, names in walk(folder) for name in names):
            if path.suffix.lower() in GUIDE_SUFFIXES and not OTHER_OUTPUTS.search(path.stem):
                self.by_key[_key(path.relative_to(folder))].append(path)
        if not self.by_key:
            raise DepthcliError(f"{folder}: there are no guides in it. They are {', '.join(sorted(MAP_SUFFIXES))}.")

    def find(self, image: Path, below: Path) -> Path | None:
        """`below` is the image's path under its own folder. Only a portrait photo can be its own guide."""
        found = [
            path
            for path in self.by_key.get(_key(below), ())
            if path.suffix.lower() in HEIF_SUFFIXES or path.resolve() != image.resolve()
        ]
        exact = [path for path in found if path.stem.removesuffix(".depth") == below.stem] or found
        if len({path.with_suffix("") for path in exact}) > 1:
            raise DepthcliError(f"{image}: both {exact[0]} and {exact[1]} could be its guide")
        return exact[0] if exact else None

    def of_frame(self, number: int) -> Path | None:
        """Frames count from zero."""
        return self.find(Path(str(number)), Path(f"{number}.png"))


def without_guides(found: dict[Path, Path | None]) -> dict[Path, Path | None]:
    """From each image to its guide. Guides are images too, so those that guide another one are left out."""
    taken = {guide.resolve() for image, guide in found.items() if guide and guide.resolve() != image.resolve()}
    return {image: guide for image, guide in found.items() if not taken or image.resolve() not in taken}
