"""The syntax of camera files: text, JSON, TOML, YAML and OpenCV's XML, each read as named values."""

import csv
import json
import re
from collections.abc import Mapping
from itertools import groupby
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import yaml

from depthcli.io.files import read_text, read_toml

Keys = Mapping[str, Any]
SECTION = re.compile(r"^\s*\[([a-z][\w /.-]*)\]\s*$", re.IGNORECASE | re.MULTILINE)
TOKEN = re.compile(r"[a-z]\w*|[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?", re.ASCII)
SPELLINGS = {
    "fx": "flx fu focalx",
    "fy": "fly fv focaly",
    "cx": "ppx cu u0",
    "cy": "ppy cv v0",
    "width": "w imagewidth imgwidth imgw imagew imwidth framewidth widthpx resolutionx resx nx",
    "height": "h imageheight imgheight imgh imageh imheight frameheight heightpx resolutiony resy ny",
    "resolution": "imagesize imgsize imsize framesize imageresolution imageshape imagedimension imagedimensions",
    "intrinsics": "k cameramatrix intrinsic camk mtx m cm cammat cammatrix cameramat",
    "distortion": "d dist distcoeffs distcoeff distcoefs distortioncoefficients distortioncoeffs coeffs",
    "rectification": "r rectificationmatrix",
    "projection": "p projectionmatrix",
}
"""Without case or punctuation."""
USUAL_NAMES = {spelling: name for name, spellings in SPELLINGS.items() for spelling in spellings.split()}
STATED_ONCE = {*SPELLINGS, "baseline"} - {"distortion", "rectification", "projection"}
NOT_TITLES = {*SPELLINGS, "cam0", "baseline", "fov", "scale", "size", "t"} - {"intrinsics", "projection"}


def usual_name(key: object) -> str:
    name = re.sub(r"[\W_]", "", str(key).lower().rpartition(".")[2])  # ORB-SLAM writes Camera.fx
    return USUAL_NAMES.get(name, name)


def read_entries(path: Path) -> Mapping[str, Any]:
    suffix = path.suffix.lower()
    if suffix == ".toml":
        return read_toml(path)
    text = re.sub(r"#.*", "", read_text(path)).strip()
    if not text:
        raise ValueError("it is empty")
    if text.startswith("{"):
        return json.loads(text)
    if text.startswith("<"):
        return _xml_entries(ElementTree.fromstring(text))
    if suffix in (".yaml", ".yml") or text.startswith("%YAML"):
        return _yaml_entries(text)
    if re.search(r"^\s*\[.*right.*\]\s*$", text, re.IGNORECASE | re.MULTILINE):  # a heading for each camera
        _, *parts = SECTION.split(text)
        return {name: _text_entries(body) for name, body in zip(parts[::2], parts[1::2], strict=True)}
    return _table_entries(text) or _text_entries(text)


def unwrapped(value: Any) -> Any:
    """OpenCV and ROS keep a matrix's numbers under `data`."""
    return value["data"] if isinstance(value, Mapping) and "data" in value else value


def flattened(entries: Mapping[str, Any]) -> dict[str, Any]:
    """Every value by its usual name, whatever heading it is under. The outermost wins."""
    flat: dict[str, Any] = {}
    tables = [entries]
    while tables:
        level: dict[str, Any] = {}
        items, tables = [item for table in tables for item in table.items()], []
        for key, value in items:
            if isinstance(value := unwrapped(value), Mapping):
                tables.append(value)
            elif usual_name(key) not in flat:
                _add(level, usual_name(key), value)
        flat |= level
    return flat


def _add(named: dict[str, Any], name: str, value: Any) -> None:
    if name in named and name in STATED_ONCE and named[name] != value:
        raise ValueError(f"it gives {name} twice. If it describes several cameras, name them left and right")
    named.setdefault(name, value)


def _xml_entries(element: ElementTree.Element) -> dict[str, Any]:
    return {child.tag: _xml_entries(child) if len(child) else child.text or "" for child in element}


def _yaml_entries(text: str) -> Mapping[str, Any]:
    # OpenCV's first line is not YAML. The base loader builds only strings, and passes over OpenCV's tags.
    text = re.sub(r"^%YAML.*", "", text).removesuffix("---")
    try:
        entries = yaml.load(text, yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        line = f" in line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise ValueError(f"it is not valid YAML{line}: {error.problem}") from None
    return entries if isinstance(entries, dict) else {"intrinsics": entries}


def _table_entries(text: str) -> dict[str, str]:
    """The cells under a spreadsheet's row of headings, if there is one."""
    lines = re.sub(r"[(\[](px|pixels)[)\]]", "", text).splitlines()
    for delimiter in ",;\t":
        rows = (row for row in csv.reader(lines, delimiter=delimiter) if "".join(row).strip())
        for row in rows:
            headings = [usual_name(cell) for cell in row]
            if {"fx", "fy"} <= {*headings} and not re.search(r"\b\d", " ".join(row)):
                named: dict[str, str] = {}
                for cells in (cells for cells in rows if re.search(r"\d", "".join(cells))):  # not a row of units
                    if len(cells) != len(headings):
                        raise ValueError(f"a row has {len(cells)} cells under {len(headings)} headings")
                    for name, cell in zip(headings, cells, strict=True):
                        _add(named, name, cell)
                return named
    return {}


def _text_entries(text: str) -> dict[str, list[float]]:
    """Each run of numbers, under the word before it or under a row of headings. Punctuation is ignored."""
    text = re.sub(r"(?<=\d) *[x×] *(?=\d{2})", " ", text.lower())
    text = re.sub(r"\b(camera|image|sensor|pixel|principal)[ -](?=matrix|width|height|size|point)", r"\1_", text)
    text = re.sub(r"\bbaseline[ (\[]+(mm|cm|m)\b", r"baseline_\1", text)
    text = re.sub(r"\bbaseline(\W+[\d.]+) *(mm|cm|m)\b", r"baseline_\2\1", text)
    named: dict[str, list[float]] = {}
    words = [""]
    for is_word, run in groupby(TOKEN.findall(text), key=lambda token: token[0].isalpha()):
        if is_word:
            words = [usual_name(word) for word in run]
            continue
        numbers = [float(token) for token in run]
        headings = words[-len(numbers) :]
        if len(headings) == len(numbers) and {*headings} <= NOT_TITLES:
            for name, number in zip(headings, numbers, strict=True):
                _add(named, name, [number])
        else:
            _add(named, words[-1], numbers)
    untitled = [name for name in named if name not in NOT_TITLES]
    if len(untitled) == 1 and not named.keys() & {"fx", "cam0"}:  # bare numbers, or under any title
        named["intrinsics"] = named.pop(untitled[0])
    return named


def one_number(keys: Keys, key: str) -> float:
    try:
        (value,) = numbers(keys[key])
    except ValueError:
        raise ValueError(f"{key} must be one number, with a point for decimals, not {keys[key]!r}") from None
    return value


def numbers(source: Any) -> list[float]:
    items = re.findall(r"[^\s,;\[\]()\"']+", source) if isinstance(source, str) else source
    try:
        values = np.ravel(np.asarray(items, dtype=float))
    except (ValueError, TypeError):
        raise ValueError(f"{source!r} is not a list of numbers") from None
    if not np.isfinite(values).all():
        raise ValueError(f"{source!r} has a value that is missing or not finite")
    return values.tolist()
