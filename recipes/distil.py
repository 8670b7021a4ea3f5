"""Has the teacher label every training photo that has no dense depth: python recipes/distil.py runs/teacher data"""

import shutil
import sys
from pathlib import Path

import numpy as np
from PIL import Image

import depthcli
from depthcli.cli.tuning import keep_freed_memory


def photos(data: Path) -> list[Path]:
    """The held-out tenths stay unseen."""
    frames = [
        *depthcli.open_dataset("camvid", data / "camvid").frames,
        *depthcli.open_dataset("folder", data / "photos/subjects").split("train"),
        *depthcli.open_dataset("folder", data / "photos/outdoor", sky_class=0).split("train"),
    ]
    return [*(frame.image for frame in frames), *sorted((data / "unlabelled").rglob("*.jpg"))]


def main(model: str, data: Path) -> None:
    keep_freed_memory()
    teacher, sources, out = depthcli.load(model), photos(data), data / "distilled"
    for part in ("images", "relative", "sky"):
        (out / part).mkdir(parents=True, exist_ok=True)

    def label(number: int) -> None:
        """As `relative` even in rooms: without the camera, the teacher's metres are a guess."""
        source, result = sources[number], teacher.predict(sources[number])
        sky = result.fields["sky"]
        shutil.copy(source, out / f"images/{number}{source.suffix}")
        np.save(out / f"relative/{number}.npy", np.where(sky, np.float32(0), result.values))
        Image.fromarray(sky).save(out / f"sky/{number}.png")

    list(teacher.map(label, range(len(sources)), len(sources)))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
