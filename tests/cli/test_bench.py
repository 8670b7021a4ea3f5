import json

from depthcli.bench import comparison, formats, layouts
from depthcli.inference.formats import ENDINGS
from depthcli.plugin.registry import registry


def test_every_layout_and_format_is_timed(cli, monkeypatch):
    def run_once(calls, *_, **__):
        for call in calls.values():
            call()
        return {"ours": 1, "theirs": 3}

    monkeypatch.setattr(comparison, "race", run_once)
    monkeypatch.setattr(layouts, "FRAMES", 2)
    monkeypatch.setattr(formats, "SIZES", ((64, 48),))
    rows = json.loads(cli("bench", "read", "formats", "--json").stdout)["results"]
    timed = {row["what"].split()[0].rstrip(",") for row in rows}
    on_disk = {spec.name for spec, owner in registry().datasets if owner.package == "depthcli" and spec.layout}
    assert timed == on_disk | ENDINGS.keys() - {"confidence"}
    assert {row["ratio"] for row in rows} == {3}
