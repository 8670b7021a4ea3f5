"""Decides which frames to match: each with the next, keyframes with those around them, and places seen again."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import pairwise, permutations
from typing import Self

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from depthcli.geometry.arrays import Array
from depthcli.progress import Progress
from depthcli.reconstruction.matching import (
    Features,
    Matches,
    find_features,
    match,
    motion_by_features,
    motion_by_flow,
    where_seen,
)
from depthcli.reconstruction.retrieval import histograms
from depthcli.reconstruction.workspace import Arrays, Workspace
from depthcli.threads import in_threads

Pair = tuple[int, int]
KEYFRAME_MOTION, PLACE_MOTION = 0.035, 0.1
"""The median motion of the corners, as a share of the image's width. Loops are sought between places."""
REACHES, LONGEST_REACH = (1, -2, 3, -5, 8), 8
"""In keyframes."""
SURE_SHARE, LOOP_SHARE = 0.4, 0.25
LOOP_TRIES, BRIDGE_TRIES = 2, 4
FEW_KEYFRAMES = 12
SKIPS = 6
"""After a frame that cannot be matched, this many later ones try the last good one."""


@dataclass
class ViewGraph:
    edges: dict[Pair, Matches]
    poses: dict[int, Array]
    """World to camera, roughly, for the frames of the largest connected part."""
    keyframes: list[int]

    def as_arrays(self) -> Arrays:
        corners, found, motions, shares = zip(*self.edges.values(), strict=True) if self.edges else ((),) * 4
        return {
            "pairs": np.array(list(self.edges)), "ends": np.cumsum([len(one) for one in corners], dtype=int),
            "corners": np.concatenate([np.empty(0, int), *corners]),
            "found": np.vstack([np.empty((0, 2), "f4"), *found]),
            "motions": np.array(motions), "shares": np.array(shares), "keyframes": np.array(self.keyframes),
            "placed": np.array(list(self.poses)), "poses": np.array(list(self.poses.values())),
        }  # fmt: skip

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        corners, found = (np.split(arrays[name], arrays["ends"]) for name in ("corners", "found"))
        matches = map(Matches, corners, found, arrays["motions"], arrays["shares"].tolist())
        edges = dict(zip(map(tuple, arrays["pairs"].tolist()), matches, strict=True))
        return cls(
            edges, dict(zip(arrays["placed"].tolist(), arrays["poses"], strict=True)), arrays["keyframes"].tolist()
        )


class Matcher:
    def __init__(self, workspace: Workspace, frames: list[int], progress: Progress) -> None:
        self.workspace, self.frames, self.progress = workspace, frames, progress
        self.edges: dict[Pair, Matches] = {}

    def build(self, given: dict[int, Array] | None) -> ViewGraph:
        """`given` poses spare it the search."""
        if not given:
            self._follow()
        parts = [given] if given else self._connected_parts()
        keyframes = [self._spaced(poses, KEYFRAME_MOTION) for poses in parts]
        pairs = {pair: poses for poses, keys in zip(parts, keyframes, strict=True) for pair in _nearby(poses, keys)}
        self._add("Matching", pairs, lambda pair: self._match(pair, _between(pairs[pair], pair)))
        keys = sorted(frame for part in keyframes for frame in part)
        if given:  # a frame's predicted scale may be too far off for its pose to warp by
            weak = [pair for pair in pairwise(keys) if pair not in self.edges or self.edges[pair].share < SURE_SHARE]
            self._add("Tracking", [(second, first) for first, second in weak], self._match_next)
        self._close_loops(keys, parts)
        if given:
            return ViewGraph(self.edges, given, keys)
        poses = max(self._connected_parts(), key=len)
        edges = {pair: matches for pair, matches in self.edges.items() if pair[0] in poses}
        return ViewGraph(edges, poses, _joined_up([frame for frame in keys if frame in poses], sorted(poses), edges))

    def _match(self, pair: Pair, motion: Array | None) -> Matches | None:
        return match(*map(self.workspace.observation, pair), motion)  # type: ignore[call-arg, arg-type]

    def _features(self, frame: int) -> Features:
        return Features(
            **self.workspace.once(
                f"features-{frame}", lambda: find_features(self.workspace.observation(frame))._asdict()
            )
        )

    def _match_afar(self, pair: Pair) -> Matches | None:
        first, second = map(self.workspace.observation, pair)
        rough = match(first, second, motion_by_features(first, second, *map(self._features, pair)))
        found = rough and match(first, second, rough.motion)
        return found if found and found.share >= LOOP_SHARE else None

    def _match_next(self, pair: Pair) -> Matches | None:
        found = self._match(pair, motion_by_flow(*map(self.workspace.observation, pair)))
        if found and found.share >= SURE_SHARE:
            return found
        again = found and self._match(pair, found.motion)
        return max(filter(None, (again, self._match_afar(pair))), key=lambda one: one.share, default=None)

    def _add(self, title: str, pairs: Iterable[Pair], find: Callable[[Pair], Matches | None]) -> None:
        wanted = sorted((pair for pair in pairs if pair not in self.edges), key=min)
        for pair, found in zip(wanted, self.progress.track(in_threads(find, wanted), title, len(wanted)), strict=True):
            if found:
                self.edges[pair] = found

    def _follow(self) -> None:
        self._add("Tracking", pairwise(self.frames), self._match_next)
        for at, pair in enumerate(pairwise(self.frames)):
            if pair not in self.edges and at and (self.frames[at - 1], pair[0]) in self.edges:
                for later in self.frames[at + 2 : at + SKIPS]:
                    if found := self._match_next((pair[0], later)):
                        self.edges[pair[0], later] = found
                        break

    def _connected_parts(self) -> list[dict[int, Array]]:
        """Rough poses, along a spanning tree that prefers frames near in time."""
        sets, links = DisjointSet(self.frames), {frame: list[tuple[int, Array]]() for frame in self.frames}
        for first, second in sorted(self.edges, key=lambda pair: abs(pair[0] - pair[1])):
            if sets.merge(first, second):
                links[first].append((second, self.edges[first, second].motion))
                links[second].append((first, np.linalg.inv(self.edges[first, second].motion)))
        parts = []
        for members in sets.subsets():
            poses, queue = {min(members): np.eye(4)}, [min(members)]
            for frame in queue:
                for other, motion in links[frame]:
                    if other not in poses:
                        poses[other] = motion @ poses[frame]
                        queue.append(other)
            parts.append(dict(sorted(poses.items())))
        return parts

    def _spaced(self, poses: dict[int, Array], motion: float) -> list[int]:
        first, *others = poses
        keyframes = [first]
        for frame in others:
            last = self.workspace.observation(keyframes[-1])
            xy, in_view = where_seen(last, last, _between(poses, (keyframes[-1], frame)))
            if not in_view.any() or np.median(np.hypot(*(xy - last.corners)[in_view].T)) > motion * last.camera.width:
                keyframes.append(frame)
        return keyframes

    def _close_loops(self, keyframes: list[int], parts: list[dict[int, Array]]) -> None:
        if len(keyframes) <= FEW_KEYFRAMES:
            self._add("Closing loops", permutations(keyframes, 2), self._match_afar)
            return
        keys = set(keyframes)
        spaced = [self._spaced({key: poses[key] for key in poses if key in keys}, PLACE_MOTION) for poses in parts]
        places, numbers = zip(
            *sorted((frame, number) for number, some in enumerate(spaced) for frame in some), strict=True
        )
        described = in_threads(lambda frame: len(self._features(frame).xy), places)
        list(self.progress.track(described, "Describing", len(places)))
        words = histograms(places, lambda frame: self._features(frame).descriptors)
        part_of, ranks, pairs = np.array(numbers), np.searchsorted(keyframes, places), set()
        for at, frame in enumerate(places):
            likeness, apart = words @ words[at], part_of != part_of[at]
            earlier = ~apart & (ranks < ranks[at] - LONGEST_REACH)
            for allowed, tries in ((earlier, LOOP_TRIES), (apart, BRIDGE_TRIES)):
                for _ in range(tries):
                    if allowed.any():
                        best = int(np.where(allowed, likeness, -1).argmax())
                        pairs.add((max(frame, places[best]), min(frame, places[best])))
                        allowed = allowed & ((part_of != part_of[best]) | (np.abs(ranks - ranks[best]) > 3))
        self._add("Closing loops", pairs, self._match_afar)


def _between(poses: dict[int, Array], pair: Pair) -> Array:
    return poses[pair[1]] @ np.linalg.inv(poses[pair[0]])


def _nearby(frames: Iterable[int], keyframes: list[int]) -> list[Pair]:
    """Keyframes with others around them, and each other frame with the keyframes on either side."""
    pairs = [
        (frame, keyframes[at + reach])
        for at, frame in enumerate(keyframes)
        for reach in REACHES
        if 0 <= at + reach < len(keyframes)
    ]
    for frame in sorted({*frames} - {*keyframes}):
        after = int(np.searchsorted(keyframes, frame))
        pairs += [(frame, key) for key in keyframes[after - 1 : after + 1] if (key, frame) != (frame - 1, frame)]
    return pairs


def _joined_up(keyframes: list[int], frames: list[int], edges: Iterable[Pair]) -> list[int]:
    """Where only other frames join two keyframes, those become keyframes too."""
    sets, chosen = DisjointSet(frames), set(keyframes)
    for first, second in edges:
        if first in chosen and second in chosen:
            sets.merge(first, second)
    for before, after in pairwise(keyframes):
        if not sets.connected(before, after):
            chosen.update(frames[frames.index(before) : frames.index(after)])
    return sorted(chosen)
