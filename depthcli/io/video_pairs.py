"""Two videos as one of stereo pairs."""

from collections.abc import Iterator
from itertools import chain, pairwise
from pathlib import Path

from depthcli.io.video import Video, VideoFrame


class VideoPair(Video):
    """Each left frame with the right one nearest in time, since the first of each. One with none near is left out."""

    def __init__(self, path: Path, right: Path) -> None:
        super().__init__(path)
        self.right = Video(right)
        self.count = max(1, min(self.count, round(self.right.count * self.rate / self.right.rate)))

    def frames(self, every: int = 1) -> Iterator[VideoFrame]:
        reach = 0.49 / max(self.rate, self.right.rate)
        neighbours = pairwise(chain(self.right.frames(), [None]))
        near, following = next(neighbours)
        for frame in super().frames(every):
            while following and near and abs(following.seconds - frame.seconds) <= abs(near.seconds - frame.seconds):
                near, following = next(neighbours)
            if near and abs(near.seconds - frame.seconds) <= reach:
                yield frame._replace(right=near.pixels)
            elif following is None:
                return
