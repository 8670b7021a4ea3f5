import json

import pytest

from depthcli.inference.formats import ENDINGS
from depthcli.plugin.registry import registry
from depthcli_bench import formats, layouts, scoring


def test_every_layout_and_format_is_timed(cli, monkeypatch):
    monkeypatch.setattr("depthcli_bench.comparison.BUDGET", 0)
    monkeypatch.setattr(layouts, "FRAMES", 2)
    monkeypatch.setattr(formats, "SIZES", ((64, 48),))
    rows = json.loads(cli("bench", "read", "formats", "--json").stdout)["results"]
    timed = {row["what"].split()[0].rstrip(",") for row in rows}
    on_disk = {spec.name for spec, owner in registry().datasets if owner.package == "depthcli" and spec.layout}
    assert timed == on_disk | ENDINGS.keys() - {"confidence", "sky"}
    assert all(row["ratio"] == pytest.approx(row["peer_seconds"] / row["seconds"]) for row in rows)


def test_the_evaluator_is_timed_only_while_it_agrees_with_its_peer(cli, monkeypatch):
    monkeypatch.setattr(scoring, "FRAMES", 2)
    assert "a plain numpy loop" in cli("bench", "eval").stdout
    monkeypatch.setattr("depthcli.metrics.normals.FLAT_DEGREES", 90)
    assert "The evaluator's ripple is" in cli("bench", "eval", status=1).stderr
