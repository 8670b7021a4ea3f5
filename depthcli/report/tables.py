"""Several models on several datasets, as one table."""

import re
from collections.abc import Sequence

from depthcli.evaluation.scores import Scores
from depthcli.metrics.glossary import Term, quoted, term
from depthcli.text import printable

LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "<": r"\textless{}",
         ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}",
         "δ": r"$\delta$", "°": r"$^\circ$", "↑": r"$\uparrow$",
         "↓": r"$\downarrow$", **{sign: "\\" + sign for sign in "&%$#_{}"}}  # fmt: skip
Cell = tuple[str, bool]
"""A number, and whether it is the best of its column."""


def _quoted(results: Sequence[Scores]) -> list[str]:
    return list(dict.fromkeys(name for one in results for name in quoted(list(one.metrics), one.headline)))


def _term(name: str, results: Sequence[Scores]) -> Term:
    """Errors against labels with no metres have no unit."""
    found = term(name)
    return found._replace(unit="") if found.unit == "m" and not all(one.in_metres for one in results) else found


def headline_rows(results: Sequence[Scores]) -> list[list[str]]:
    """A heading, and a row for each model on each dataset."""
    names = _quoted(results)
    rows = [["Data", "Model", "Frames", *(_term(name, results).heading for name in names)]]
    for one, metrics in ((one, one.metrics) for one in results):
        rows.append(
            [one.data, one.model, str(one.count), *(term(n).format(metrics[n]) if n in metrics else "" for n in names)]
        )
    return rows


def _columns(results: Sequence[Scores]) -> tuple[list[str], list[tuple[str, str, list[Cell]]]]:
    """The models, and each column's dataset, heading and cells."""
    models, columns = list(dict.fromkeys(one.model for one in results)), []
    for data in dict.fromkeys(one.data for one in results):
        scored = [one for one in results if one.data == data]
        metrics = {one.model: one.metrics for one in scored}
        for name in _quoted(scored):
            about = _term(name, scored)
            texts = {model: about.format(found[name]) for model, found in metrics.items() if name in found}
            # An aligned score is no rival to one in metres.
            is_race = (
                len(texts) > 1 and about.higher_is_better is not None and len({one.alignment for one in scored}) == 1
            )
            best = (max if about.higher_is_better else min)(texts.values(), key=float) if is_race else None
            columns.append(
                (data, about.heading, [(texts.get(model, ""), texts.get(model, "") == best) for model in models])
            )
    return models, columns


def _one_line(text: str) -> str:
    return printable(text).replace("\n", " ")


def as_markdown(results: Sequence[Scores]) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", _one_line(text))

    models, columns = _columns(results)
    rows = [
        ["Model", *(escaped(f"{data} {heading}") for data, heading, _ in columns)],
        ["---", *["---:"] * len(columns)],
    ]
    for model, *cells in zip(models, *(cells for *_, cells in columns), strict=True):
        rows.append([escaped(model), *(f"**{text}**" if is_best else text for text, is_best in cells)])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def as_latex(results: Sequence[Scores]) -> str:
    """For booktabs."""

    def escaped(text: str) -> str:
        return _one_line(text).translate(str.maketrans(LATEX))

    models, columns = _columns(results)
    datasets = [data for data, *_ in columns]
    rows = [
        ["", *(rf"\multicolumn{{{datasets.count(data)}}}{{c}}{{{escaped(data)}}}" for data in dict.fromkeys(datasets))],
        ["Model", *(escaped(heading) for _, heading, _ in columns)],
    ]
    for model, *cells in zip(models, *(cells for *_, cells in columns), strict=True):
        rows.append([escaped(model), *(rf"\textbf{{{text}}}" if is_best else text for text, is_best in cells)])
    lines = [" & ".join(row) + r" \\" for row in rows]
    opening = rf"\begin{{tabular}}{{l{'r' * len(columns)}}}"
    return "\n".join([opening, r"\toprule", *lines[:2], r"\midrule", *lines[2:], r"\bottomrule", r"\end{tabular}"])
