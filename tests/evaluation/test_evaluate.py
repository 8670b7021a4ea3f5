import csv
import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import depthcli
from depthcli import Camera, Dataset, DepthcliError, Frame, Protocol, UsageError
from depthcli.io.run_folder import RunFolder
from depthcli.report.sheets import prediction_sheet
from support import TINY_DATA, TINY_DATA_FLAGS, millimetres, noise_image, plane, rgbd_folder, save

CAMERA = Camera.centred(130, (160, 120))
TRUTH = plane(CAMERA, (0.3, 0.4, 1), 3)


def dataset_of(truths, protocol=None, **fields):
    frames = [
        Frame(name, name, noise_image, lambda t=truth: t, camera=CAMERA, split="test", **fields)
        for name, truth in truths.items()
    ]
    return Dataset(frames, protocol or Protocol(), name="mine")


def score(dataset, predictions, **settings):
    for name, values in predictions.items():
        save(f"p/{name}", values)
    return depthcli.evaluate(None, dataset, predictions="p", **settings)


def test_errors_outside_the_crop_and_at_holes_do_not_count():
    truth = np.round(TRUTH / 0.039) * np.float32(0.039)
    pred = truth.copy()
    truth[50:60, 50:60], truth[70, 70], pred[50:60, 50:60], pred[70, 70], pred[:12] = 0, 11, np.nan, 1, 9
    scores = score(dataset_of({"a": truth}, Protocol("my crop", (0.1, 1, 0, 1), farthest=10)), {"a.depth.npy": pred})
    assert [scores.metrics[name] for name in ("abs_rel", "rmse", "delta1", "normal_mean", "normal_median")] == [
        0,
        0,
        1,
        0,
        0,
    ]
    assert "my crop" in scores.protocol and "to 10 m" in scores.protocol and "no alignment" in scores.protocol


def test_a_wall_turned_by_twenty_degrees():
    turned = plane(CAMERA, (np.sin(np.radians(20)), 0, np.cos(np.radians(20))), 3)
    metrics = score(dataset_of({"a": plane(CAMERA, (0, 0, 1), 3)}), {"a.depth.npy": turned}).metrics
    assert [metrics[n] for n in ("normal_mean", "normal_median", "pixel_normal_mean")] == pytest.approx(
        [20] * 3, abs=0.05
    )
    assert (metrics["normal_11_25"], metrics["normal_22_5"]) == (0, 100)


@pytest.mark.parametrize(
    ("name", "pred", "align", "used"),
    [
        ("a.inverse.npy", 3 / TRUTH + 0.2, None, "scale-shift"),
        ("a.inverse.npy", 3 / TRUTH - 1, None, "scale-shift"),
        ("a.relative.npy", 7 * TRUTH, None, "median"),
        ("a.depth.pfm", 2 * TRUTH + 1, "scale-shift", "scale-shift"),
    ],
)
def test_alignment_fits_the_kind(name, pred, align, used):
    scores = score(dataset_of({"a": TRUTH}), {name: pred}, align=align)
    assert scores.metrics["abs_rel"] < 1e-6 and scores.alignment == used


@pytest.mark.parametrize("kind", ["depth", "relative", "inverse"])
@pytest.mark.parametrize("value", [0, 2, np.nan])
def test_a_constant_prediction_scores_badly_and_finitely(kind, value):
    metrics = score(dataset_of({"a": TRUTH}), {f"a.{kind}.npy": np.full_like(TRUTH, value)}).metrics
    assert np.isfinite(list(metrics.values())).all() and metrics["abs_rel"] > 0.1


def test_inverse_depth_cannot_go_unaligned():
    with pytest.raises(UsageError, match="--align scale-shift"):
        score(dataset_of({"a": TRUTH}), {"a.inverse.npy": 1 / TRUTH}, align="none")


def test_empty_and_missing_frames_are_left_out_and_counted():
    dataset = dataset_of({"a": TRUTH, "empty": 0 * TRUTH, "missing": TRUTH})
    scores = score(dataset, {"a.depth.npy": 1.1 * TRUTH, "empty.depth.npy": TRUTH})
    assert (scores.count, scores.empty, scores.missing) == (1, 1, 1)
    assert scores.metrics["abs_rel"] == pytest.approx(0.1)


@pytest.mark.parametrize(
    ("truths", "predictions", "message"),
    [
        ({"a": TRUTH}, ["b.depth.npy"], "none of its 1 predictions matches"),
        ({"a": 0 * TRUTH}, ["a.depth.npy"], "has a pixel to score"),
        ({"x/0": TRUTH, "y/0": TRUTH}, ["0.depth.npy"], "could be x/0 or y/0"),
        ({"a": TRUTH}, ["old/a.depth.npy", "new/a.depth.npy"], "both predict a"),
        ({"a": TRUTH}, ["a.depth.npy", "a.relative.npy"], "predict the same image"),
    ],
)
def test_what_cannot_be_scored_is_an_error(truths, predictions, message):
    with pytest.raises(DepthcliError, match=message):
        score(dataset_of(truths), dict.fromkeys(predictions, TRUTH))


def test_predictions_match_by_the_end_of_their_path():
    dataset = dataset_of({"top/x/0": TRUTH, "top/y/0": 2 * TRUTH, "top/y/1": 3 * TRUTH})
    scores = score(dataset, {"x/0.depth.npy": TRUTH, "more/top/y/0.depth.npy": 2 * TRUTH, "1.jpg.depth.npy": 3 * TRUTH})
    assert (scores.count, scores.metrics["rmse"]) == (3, 0)


def test_png_scale_comes_from_the_json_and_small_maps_are_enlarged():
    save("p/a.json", '{"png_scale": 256}')
    assert score(dataset_of({"a": 0 * TRUTH + 2}), {"a.depth.png": millimetres(512, 40, 30)}).metrics["rmse"] == 0


@pytest.mark.parametrize(("pooled", "bad2"), [(False, 50), (True, 20)])
def test_stereo_masks_sizes_and_averaging(pooled, bad2):
    full, quarter = np.full((2, 4, 8), 10, np.float32)
    quarter[1:] = 0
    dataset = dataset_of(
        {"a": full, "b": quarter}, Protocol(pooled_outliers=pooled), right=noise_image, visible=lambda: quarter == 0
    )
    metrics = score(dataset, {"a.disparity.npy": full[:2, :4] / 2, "b.disparity.npy": full + 4}).metrics
    assert (metrics["epe"], metrics["bad2"], metrics["epe_noc"], metrics["bad2_noc"]) == (2, bad2, 0, 0)


def test_validation_eval_and_predict_then_eval_agree(cli, tiny_run):
    frames = depthcli.open_dataset("synthetic", **TINY_DATA).split("val")
    for frame in frames:
        save(f"pictures/{frame.name}.png", frame.read_image())
    cli("predict", "pictures", "--model", tiny_run, "--out", "p", "--format", "npy")
    cli("predict", "pictures", "--model", tiny_run, "--out", "png")
    found = json.loads(
        cli(
            "eval", tiny_run, "--predictions", "p", "--predictions", "png", *TINY_DATA_FLAGS, "--split", "val", "--json"
        ).stdout
    )
    by_model, by_npy, by_png = (result["metrics"] for result in found["results"])
    validation = RunFolder(tiny_run).read_rows()[-1]
    assert by_model == pytest.approx({name: validation[name] for name in by_model}, rel=1e-5)
    assert by_npy == pytest.approx(by_model, rel=1e-5)
    assert by_png["abs_rel"] == pytest.approx(by_model["abs_rel"], abs=1e-4)


def test_the_table_the_csv_and_the_worst_cases(cli, tmp_path):
    root = rgbd_folder(tmp_path / "set")
    for index in range(4):
        save(f"=cmd()/{index}.depth.npy", np.full((48, 64), 2.0))
    printed = cli(
        "eval", "--predictions", "=cmd()", "--data", "folder", "--root", root, "--csv", "s.csv", "--worst", "w.png"
    ).stdout
    assert "0.4583" in printed and "Protocol: folder all" in printed
    rows = list(csv.DictReader((tmp_path / "s.csv").read_text().splitlines()))
    assert [(row["model"], row["abs_rel"]) for row in rows[:2]] == [("'=cmd()", "1"), ("'=cmd()", "0")]
    assert Image.open("w.png").height == 4 * 260


def test_scoring_files_does_not_import_torch(tmp_path):
    rgbd_folder(tmp_path / "set", count=1), save("p/0.depth.npy", TRUTH)
    script = """
import sys, depthcli.cli
depthcli.cli.main("eval --predictions p --data folder --root set".split(), standalone_mode=False)
sys.exit("torch" in sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


def test_a_png_with_no_scale_is_not_read_in_the_wrong_unit():
    dataset = dataset_of({"a": 0 * TRUTH + 2})
    assert score(dataset, {"a.depth.png": millimetres(2200)}).metrics["abs_rel"] == pytest.approx(0.1)
    with pytest.raises(DepthcliError, match="Give --png-scale"):
        score(dataset, {"a.depth.png": millimetres(512)})


def test_the_worst_cases_are_aligned_on_the_crop_as_the_scores_are():
    pred = 5 * TRUTH
    pred[:90] *= 3
    protocol = Protocol(crop=(0.75, 1, 0, 1))
    sheet = prediction_sheet([(dataset_of({"a": TRUTH})[0], pred, "")], depthcli.Kind.RELATIVE, protocol, "median")
    assert np.abs(sheet[-40:, 324:644].astype(int) - sheet[-40:, 648:968]).max() <= 4
