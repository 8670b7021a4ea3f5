"""Which frames may show the same place, by a bag of visual words (Sivic and Zisserman, 2003)."""

from collections.abc import Callable, Sequence

import numpy as np

from depthcli.geometry.arrays import Array

WORDS, SAMPLED_FRAMES = 2048, 200


def histograms(frames: Sequence[int], descriptors: Callable[[int], Array]) -> Array:
    """(frames, words), weighted by tf-idf and of unit length. The words are a sample of the clip's own features."""
    pool = np.vstack([descriptors(frame) for frame in frames[:: 1 + len(frames) // SAMPLED_FRAMES]])
    words = np.random.default_rng(0).permutation(pool)[: min(WORDS, len(pool) // 8)].astype(np.float32)
    counts, lengths = np.zeros((len(frames), len(words)), np.float32), (words * words).sum(1) / 2
    for row, frame in zip(counts, frames, strict=True):
        if len(words):
            row[(descriptors(frame).astype(np.float32) @ words.T - lengths).argmax(1)] = 1
    counts *= np.log((1 + len(frames)) / (0.5 + counts.sum(0)))
    unit: Array = counts / (np.linalg.norm(counts, axis=1, keepdims=True) + 1e-9)
    return unit
