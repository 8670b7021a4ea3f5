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
from depthcli.metrics.glossary import quoted, term
from depthcli.report.charts import COLOURS, Rows, curve_svg

CHARTED_SCORES = ("abs_rel", "delta1", "normal_mean", "epe", "bad2", "misordered", "sky_iou")
HEAD = '<!doctype html><html lang="en"><meta charset="utf-8"><title>'
STYLE = """
body { margin: 0 auto; padding: 1rem; max-width: 1300px; color: #1f2328; font: 16px/1.5 system-ui, sans-serif; }
h1 { overflow-wrap: anywhere; } p, small { color: #57606a; } small { display: block; font-size: 14px; }
.charts { display: grid; grid-template-columns: repeat(auto-fill, minmax(300px, 1fr)); gap: 1rem; }
figure { margin: 0; } figure img { width: 100%; } figcaption { font-weight: 600; }
.wide { overflow-x: auto; } .wide img { width: 100%; min-width: 1200px; } summary { margin: .7rem 0; cursor: pointer; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
td, th { padding: .25rem 1rem .25rem 0; border-bottom: 1px solid #e4e7eb; text-align: left; vertical-align: top; }
.better { color: #1a7f37; } .worse { color: #cf222e; }
"""
VIEWPORT = '<meta name="viewport" content="width=device-width, initial-scale=1">'
LIMITS = ("steps", "epochs")
"""Zero means that there is none."""


def _image(data: bytes, media_type: str, description: str) -> str:
    return f'<img alt="{description}" src="data:image/{media_type};base64,{base64.b64encode(data).decode()}">'


def _table(labels: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """The cells are HTML."""
    lines = ["".join(f"<th>{label}" for label in ("", *labels)), *("".join(f"<td>{c}" for c in row) for row in rows)]
    return f'<div class="wide"><table><tr>{"<tr>".join(lines)}</table></div>'


def _progress(name: str, rows: Rows) -> str:
    values, about = [row[name] for row in rows if name in row], term(name)
    if len(values) < 2:
        return "".join(map(about.format, values))
    first, last = map(about.format, (values[0], values[-1]))
    if first == last or about.higher_is_better is None:
        return f"{first} → {last}"
    verdict = "better" if (values[-1] > values[0]) == about.higher_is_better else "worse"
    return f'{first} → <b>{last}</b> <small class="{verdict}">{verdict}</small>'


def _scores(labels: Sequence[str], runs: Sequence[Rows]) -> list[str]:
    names = [name for name in _keys(row for rows in runs for row in rows) if name not in ("step", "split")]
    leading = quoted(list(dict.fromkeys(name.rpartition("/")[2] for name in names)))
    steps = [
        "At step",
        *(" → ".join(dict.fromkeys(str(row["step"]) for row in [*rows[:1], *rows[-1:]])) for rows in runs),
    ]

    def table(leads: bool) -> str:
        rows = [
            [
                f"{escape(term(name).heading)}<small>{term(name).meaning}</small>",
                *(_progress(name, rows) for rows in runs),
            ]
            for name in names
            if (name.rpartition("/")[2] in leading) == leads
        ]
        return _table(labels, [list(map(escape, steps)), *rows])

    return [
        "<h2>Validation, first against last</h2>",
        "<p>On frames that were not trained on. ↓ is better lower, and ↑ higher.</p>",
        f"{table(True)}<details><summary>All other scores</summary>{table(False)}</details>",
    ]


def _setting(name: str, settings: dict[str, Any]) -> str:
    return "no limit" if name in LIMITS and settings.get(name) == 0 else escape(str(settings.get(name, "")))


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
    validations = [[row for row in rows if row["split"] == "val"] for rows in runs]
    differing = [name for name in _keys(settings) if any(s.get(name) != settings[0].get(name) for s in settings)]

    parts = [f"<h1>{' · '.join(labels)}</h1>", *(_scores(labels, validations) if any(validations) else ())]
    if charted:
        figures = (
            f"<figure><figcaption>{escape(term(name).heading)}</figcaption>"
            f"{_image(curve_svg(runs, name), 'svg+xml', 'A curve')}</figure>"
            for name in sorted(charted, key=lambda name: name.startswith("loss_"))
        )
        legend = "Thin lines are training, and dots are validation." if any(validations) else "On the training frames."
        parts.append(f'<h2>Curves</h2><p>{legend}</p><div class="charts">{"".join(figures)}</div>')
    for folder, label in zip(folders, labels, strict=True):
        if folder.samples.exists():
            parts.append(
                f"<h2>Samples of {label}</h2>"
                f'<div class="wide">{_image(folder.samples.read_bytes(), "jpeg", "Samples")}</div>'
            )
    parts += [
        "<h2>Settings that differ</h2>" if differing else "<h2>Settings</h2>",
        _table(
            labels, ([escape(name), *(_setting(name, s) for s in settings)] for name in differing or _keys(settings))
        ),
    ]
    head = f"{HEAD}{', '.join(names)}</title>{VIEWPORT}<style>{STYLE}</style>"
    with replacing(path) as draft:
        draft.write_text("\n".join([head, *parts, "</html>\n"]), encoding="utf-8", errors="replace")
