import json

import numpy as np
import pytest

from depthcli.evaluation.scores import FrameScore, Scores
from depthcli.metrics.geometry import f_score, path_error
from depthcli.report.tables import as_latex, as_markdown, headline_rows
from fallible import install_fallible, walk

WALK = "--data", "synthetic:rooms=1,room_seed=3,resolution=256x192"


def scores(model, data, **metrics):
    return Scores(model, "", "none", [FrameScore("a", "a", metrics)], data=data)


RESULTS = [
    scores("my_run|1", "nyu", abs_rel=0.2, delta1=0.9, silog=9),
    scores("dino", "nyu", abs_rel=0.1, delta1=0.8, silog=9),
    scores("my_run|1", "tum", rmse=0.5), scores("dino", "tum", rmse=0.25),
]  # fmt: skip


def test_one_table_marks_the_best_and_keeps_names_as_text():
    assert as_markdown(RESULTS).splitlines() == [
        "| Model | nyu AbsRel ↓ | nyu δ1 ↑ | tum RMSE (m) ↓ |",
        "| --- | ---: | ---: | ---: |",
        r"| my\_run\|1 | 0.200 | **0.900** | 0.500 |",
        "| dino | **0.100** | 0.800 | **0.250** |",
    ]
    latex = as_latex(RESULTS)
    assert r"my\_run\textbar{}1 & 0.200 & \textbf{0.900} & 0.500 \\" in latex and latex.isascii()
    assert r" & \multicolumn{2}{c}{nyu} & \multicolumn{1}{c}{tum} \\" in latex
    assert headline_rows(RESULTS)[-1] == ["tum", "dino", "1", "", "", "0.250"]


def results(cli, install, *flags):
    install_fallible(install, *walk()[:2])
    found = json.loads(cli("eval", "fallible", *WALK, *flags, "--json").stdout)
    return {one["model"].removeprefix("fallible, "): one["metrics"] for one in found["results"]}


def test_a_guide_is_scored_beside_interpolation_and_the_bare_model(cli, install):
    found = results(cli, install, "--walk", 2, "--guide", "points=200")
    assert found["points=200"]["rmse"] < min(found["fallible"]["rmse"], found["interpolation, points=200"]["rmse"]) / 2
    assert "points=COUNT" in cli("eval", "fallible", *WALK, "--guide", "holes=3", status=2).stderr


def test_recordings_are_scored_as_videos_and_as_scenes(cli, install):
    found = results(cli, install, "--walk", 12, "--video", "--reconstruct")
    assert found["stabilised"]["scale_jump"] < found["frame by frame"]["scale_jump"] / 3
    scene = found["reconstructed"]
    assert scene["placed"] == 100 and scene["path_error"] < 0.02 and scene["f_score"] > 0.6
    assert "both a pose and depth" in cli("eval", "fallible", *WALK, "--video", status=2).stderr


def test_path_error_forgives_a_similarity_and_the_f_score_counts_both_ways():
    square = np.array([(1, 1, 0), (1, -1, 0), (-1, -1, 0), (-1, 1, 0.0)])
    assert path_error(3 * square[:, [1, 2, 0]] + 7, square) == pytest.approx(0, abs=1e-9)
    assert path_error(square, square + np.outer([1, -1, 1, -1], (0, 0, 0.1))) == pytest.approx(0.1)
    assert f_score(square[:1] + 0.02, square) == pytest.approx(2 * 0.25 / 1.25)
