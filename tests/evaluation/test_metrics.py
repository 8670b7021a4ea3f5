import math

import numpy as np
import pytest

from depthcli.evaluation.scores import FrameScore, Scores
from depthcli.metrics.pixelwise import angles, depth_metrics, normal_metrics, stereo_metrics


def test_depth_metrics_worked_by_hand():
    found = depth_metrics(np.float32([2, 2, 5, 3]), np.float32([1, 2, 4, 6]))
    ln2, ln125 = math.log(2), math.log(1.25)
    assert found == pytest.approx(
        {
            "abs_rel": (1 + 0 + 0.25 + 0.5) / 4,
            "sq_rel": (1 + 0 + 0.25 + 1.5) / 4,
            "mae": (1 + 0 + 1 + 3) / 4,
            "rmse": math.sqrt(11 / 4),
            "rmse_log": math.sqrt((2 * ln2**2 + ln125**2) / 4),
            "silog": 100 * math.sqrt((2 * ln2**2 + ln125**2) / 4 - (ln125 / 4) ** 2),
            "log10": (2 * math.log10(2) + math.log10(1.25)) / 4,
            "delta1": 0.25,  # a ratio of exactly 1.25 is not under 1.25
            "delta2": 0.5,
            "delta3": 0.5,
        }
    )


def test_stereo_metrics_worked_by_hand():
    found = stereo_metrics(np.float32([11, 12.5, 14, 104]), np.float32([10, 10, 10, 100]))
    assert found == {"epe": 2.875, "bad0_5": 100, "bad1": 75, "bad2": 75, "bad3": 50, "d1": 25}


def test_normal_metrics_worked_by_hand():
    radians = np.radians([0, 20, 25, 135])
    errors = angles(3 * np.float32([np.sin(radians), 0 * radians, np.cos(radians)]), np.float32([0, 0, 1]))
    assert normal_metrics(errors) == pytest.approx(
        {"normal_mean": 45, "normal_11_25": 25, "normal_22_5": 50, "normal_30": 75}
    )


def scores_of(values, scenes):
    return Scores(
        "m",
        "",
        "none",
        [FrameScore(str(i), str(s), {"rmse": v}) for i, (v, s) in enumerate(zip(values, scenes, strict=True))],
    )


def test_intervals_resample_scenes_not_frames():
    values = np.random.default_rng(0).normal(5, 1, 100)
    low, high = scores_of(values, range(100)).intervals["rmse"]
    assert high - low == pytest.approx(2 * 1.96 * values.std() / 10, rel=0.15)
    assert scores_of(values.repeat(9), np.arange(100).repeat(9)).intervals["rmse"] == pytest.approx((low, high))
    assert scores_of(values, [0] * 100).intervals == {}
