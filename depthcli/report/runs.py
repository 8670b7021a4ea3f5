"""One offline page about one run, or comparing several."""

import base64
from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path
from typing import Any

from depthcli.errors import DepthcliError
from depthcli.io.files import check_replaceable, read_toml, replacing, starts_with
from depthcli.io.migrations import migrate
from depthcli.io.run_folder import RunFolder
from depthcli.report.charts import COLOURS, curves_svg

CHARTED_SCORES = ("abs_rel", "delta1", "normal_mean", "epe", "bad2", "misordered", "sky_iou")
HEAD = '<!doctype html><html lang="en"><meta charset="utf-8"><title>'
STYLE = """
body { margin: 0 auto; padding: 1rem 2rem; max-width: 1300px; color: #1f2328; font: 15px/1.5 system-ui, sans-serif; }
img { max-width: 100%; } p { color: #57606a; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
td, th { padding: .15rem 1.5rem .15rem 0; border-bottom: 1px solid #e4e7eb; text-align: left; }
"""


def _image(data: bytes, media_type: str, description: str) -> str:
    return f'<img alt="{description}" src="data:image/{media_type};base64,{base64.b64encode(data).decode()}">'


def _table(labels: Sequence[str], columns: Sequence[dict[str, Any]], names: Iterable[str]) -> str:
    def cell(value: object) -> str:
        return f"<td>{escape(f'{value:.4g}' if isinstance(value, float) else str(value))}</td>"

    rows = (cell(name) + "".join(cell(column.get(name, "")) for column in columns) for name in names)
    return (
        "<table><tr><th></th>"
        + "".join(f"<th>{label}</th>" for label in labels)
        + "<tr>"
        + "<tr>".join(rows)
        + "</table>"
    )


def _keys(columns: Iterable[dict[str, Any]]) -> list[str]:
    return list(dict.fromkeys(name for column in columns for name in column))


def _settings(folder: RunFolder) -> dict[str, Any]:
    if not folder.config.exists():
        raise DepthcliError(f"{folder.path}: this is not a run folder; it has no {folder.config.name}")
    settings = migrate("config", read_toml(folder.config), folder.config)
    if isinstance(settings.get("data"), list):
        settings |= {f"data {number}": table for number, table in enumerate(settings.pop("data"), start=1)}
    for table in (settings, *settings.values()):
        if isinstance(table, dict):
            table.pop("root", None)  # reports get passed around, and this names a home folder
    tables = {name: settings.pop(name) for name in list(settings) if isinstance(settings[name], dict)}
    return settings | {f"{name}.{key}": value for name, table in tables.items() for key, value in table.items()}


def check_report_path(path: Path) -> None:
    check_replaceable(path, "a report", lambda path: starts_with(path, HEAD))


def write_report(folders: Sequence[RunFolder], path: Path) -> None:
    settings = [_settings(folder) for folder in folders]
    runs = [folder.read_rows() for folder in folders]
    names = [escape(folder.path.resolve().name) for folder in folders]
    labels = [f'<span style="color:{COLOURS[i % len(COLOURS)]}">{name}</span>' for i, name in enumerate(names)]
    logged = _keys(row for rows in runs for row in rows)
    charted = [name for name in logged if name.startswith("loss") or name.rpartition("/")[2] in CHARTED_SCORES]
    latest: list[dict[str, Any]] = [next((row for row in reversed(rows) if row["split"] == "val"), {}) for rows in runs]
    differing = [name for name in _keys(settings) if any(s.get(name) != settings[0].get(name) for s in settings)]

    parts = [f"<h1>{' · '.join(labels)}</h1>"]
    if charted:
        parts += [
            "<p>Thin lines are training; dotted ones are validation.</p>",
            _image(curves_svg(runs, charted), "svg+xml", "Curves"),
        ]
    for folder, label in zip(folders, labels, strict=True):
        if folder.samples.exists():
            parts += [f"<h2>Samples of {label}</h2>", _image(folder.samples.read_bytes(), "jpeg", "Samples")]
    if any(latest):
        parts += ["<h2>Latest validation</h2>", _table(labels, latest, (n for n in _keys(latest) if n != "split"))]
    parts += [
        "<h2>Settings that differ</h2>" if differing else "<h2>Settings</h2>",
        _table(labels, settings, differing or _keys(settings)),
    ]
    head = f"{HEAD}{', '.join(names)}</title><style>{STYLE}</style>"
    with replacing(path) as draft:
        draft.write_text("\n".join([head, *parts, "</html>\n"]), encoding="utf-8", errors="replace")
