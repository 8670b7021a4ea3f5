"""Has dino label photos at a larger size, for its own last stage: python recipes/relabel.py MODEL"""

import sys
from pathlib import Path

from distil import DATA, label, unlabelled_photos

from depthcli.cli.tuning import keep_freed_memory

SIZE = 504

if __name__ == "__main__":
    keep_freed_memory()
    label(unlabelled_photos(), Path(sys.argv[1]), DATA / "relabelled", SIZE)
