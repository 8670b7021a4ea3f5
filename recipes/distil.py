"""Trains a large teacher, and has it label photos for two of dino's stages: python recipes/distil.py runs/teacher"""

import shutil
import sys
from pathlib import Path

import numpy as np
from PIL import Image

import depthcli
from depthcli.cli.tuning import keep_freed_memory

RECIPES = Path(__file__).parent
DATA = RECIPES.parent / "data"
STRIDES = {"camvid": 3, "photos/outdoor": 3, "photos/subjects": 4}
"""The teacher sees only every so many of these frames, since a CPU takes a second to encode one."""


def thin_out() -> None:
    for name, stride in STRIDES.items():
        for folder in filter(Path.is_dir, (DATA / name).iterdir()):
            thinned = DATA / "thinned" / name / folder.name
            thinned.mkdir(parents=True, exist_ok=True)
            for file in sorted(folder.iterdir())[::stride]:
                shutil.copyfile(file, thinned / file.name)


def label(photos: list[Path], model: Path, out: Path, size: int | None = None) -> None:
    """As `relative` even in rooms: without the camera, the model's metres are a guess."""
    for part in ("images", "relative", "sky"):
        (out / part).mkdir(parents=True, exist_ok=True)
    results = depthcli.load(model).predict_many(photos, size=size)
    for number, (photo, result) in enumerate(zip(photos, results, strict=True)):
        sky = result.fields["sky"]
        shutil.copyfile(photo, out / f"images/{number}{photo.suffix}")
        np.save(out / f"relative/{number}.npy", np.where(sky, np.float32(0), result.values))
        Image.fromarray(sky).save(out / f"sky/{number}.png")


def osie_photos() -> list[Path]:
    if not (photos := sorted((DATA / "osie").glob("*.jpg"))):
        sys.exit(f"{DATA / 'osie'} holds no photos. docs/models.md says where they come from.")
    return photos


def main(run: Path) -> None:
    photos = osie_photos()
    keep_freed_memory()
    thin_out()
    depthcli.train(config=RECIPES / "teacher.toml", out=run, resume=True)
    streets = [frame.image for frame in depthcli.open_dataset("camvid", DATA / "thinned/camvid").frames]
    label([*photos, *streets], run, DATA / "distilled")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
