import json

import pytest

from depthcli.inference.formats import ENDINGS
from depthcli.plugin.registry import registry
from depthcli_bench import formats, layouts, scoring
from depthcli_bench.comparison import compare


def test_every_layout_and_format_is_timed(cli, monkeypatch):
    monkeypatch.setattr("depthcli_bench.comparison.BUDGET", 0)
    monkeypatch.setattr(layouts, "FRAMES", 2)
    monkeypatch.setattr(formats, "SIZES", ((64, 48),))
    rows = json.loads(cli("bench", "read", "formats", "--json").stdout)["results"]
    timed = {row["what"].split()[0].rstrip(",") for row in rows}
    on_disk = {spec.name for spec, owner in registry().datasets if owner.package == "depthcli" and spec.layout}
    assert timed == on_disk | ENDINGS.keys() - {"confidence", "sky"}


def test_a_ratio_above_one_means_that_depthcli_is_faster(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr("time.perf_counter", lambda: clock[0])

    def lasting(seconds):
        return lambda: clock.append(clock.pop() + seconds)

    found = compare("four items", lasting(0.2), "a peer", lasting(0.6), per=4)
    assert (found.seconds, found.ratio) == pytest.approx((0.05, 3))


def test_the_evaluator_is_timed_only_while_it_agrees_with_its_peer(cli, monkeypatch):
    monkeypatch.setattr(scoring, "FRAMES", 2)
    assert "a plain numpy loop" in cli("bench", "eval").stdout
    monkeypatch.setattr("depthcli.metrics.normals.FLAT_DEGREES", 90)
    assert "The evaluator's ripple is" in cli("bench", "eval", status=1).stderr
