"""Has dino label photos at a larger size, for its own last stage: python recipes/relabel.py MODEL"""

import sys
from pathlib import Path

from distil import DATA, STRIDES, label, osie_photos

import depthcli
from depthcli.cli.tuning import keep_freed_memory

SIZE = 504

if __name__ == "__main__":
    keep_freed_memory()
    streets = [frame.image for frame in depthcli.open_dataset("camvid", DATA / "camvid")][:: STRIDES["camvid"]]
    label([*osie_photos(), *streets], Path(sys.argv[1]), DATA / "relabelled", SIZE)
