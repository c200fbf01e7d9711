"""Writes rows and comparisons in Markdown or LaTeX, for a document. Users' text stays text."""

import math
import re
import statistics
from collections.abc import Callable, Iterator, Sequence

from registry.base.comparable import split_by_scale
from registry.base.group_labels import group_columns, scale_label
from registry.base.wording import markdown_text, printable
from registry.cli.layout import TextColumn, width_of
from registry.results import Group, Summary

_LATEX = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    # At the start of a row, these would be read as arguments of the line break before it.
    **{sign: f"{{{sign}}}" for sign in "[]*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",
    "±": r"$\pm$",
}
_MINUS = re.compile(r"(?<!\S)-(?=\.?\d)")


def as_document(columns: Sequence[TextColumn], form: str, caption: str = "") -> str:
    """Return a table as "markdown" or "latex". In LaTeX, one with a caption is a float."""
    return (_as_latex if form == "latex" else _as_markdown)(columns, caption)


def groups_as_document(groups: Sequence[Group], form: str) -> str:
    """Return a table for each ranking of `compare`, with a caption that says what it shows."""
    rankings = split_by_scale(group for group in groups if group.summaries)
    tables = []
    for ranking in rankings:
        columns = [TextColumn(name, cells, False) for name, cells in group_columns(ranking).items()]
        seeds = [str(len(group.summaries[0].scores)) for group in ranking]
        columns += [TextColumn("seeds", seeds, True), *metric_columns(ranking)]
        caption = [f"{scale_label(ranking[0])}."] if rankings[1:] else []
        caption.append("Mean over seeds, ± the half-width of its 95% interval (Student's t).")
        if ranking[0].rank is None:  # each was measured at a step of its own
            columns.append(TextColumn("step", [f"{group.step:,}" for group in ranking], True))
            caption.append("Each run gives its steady level at the step in its row.")
        else:
            caption += describe_statistics(ranking)
        tables.append(as_document(columns, form, " ".join(caption)))
    return "\n".join(tables)


def describe_statistics(ranking: Sequence[Group]) -> Iterator[str]:
    """Yield a sentence on which value each run gives for each metric, and any caveat."""
    for each in ranking[0].summaries:
        yield f"For {each.metric}, each run gives {each.statistic}."
    if ranking[0].caveat:
        yield f"No group is named the best. {ranking[0].caveat}"


def metric_columns(ranking: Sequence[Group]) -> list[TextColumn]:
    """Return a column for each metric, with cells such as "80.0 ± 1.9"."""
    columns = []
    for summaries in zip(*(group.summaries for group in ranking), strict=True):
        places, cells = _decimal_places(summaries), []
        for each, group in zip(summaries, ranking, strict=True):
            text = "" if each.score is None else f"{each.score:{places}}"
            if each.low is not None and each.high is not None:
                text += f" ± {each.high / 2 - each.low / 2:{places}}"
            if 0 < len(each.scores) < len(group.summaries[0].scores):
                text += f" (n={len(each.scores)})"
            cells.append(text)
        columns.append(TextColumn(printable(summaries[0].metric), cells, True))
    return columns


def _decimal_places(summaries: Sequence[Summary]) -> str:
    """Return a column's format, with two digits of its median interval and three of its size."""
    ends = ((each.low, each.high) for each in summaries)
    halves = [high / 2 - low / 2 for low, high in ends if low is not None and high is not None]
    largest = max(abs(each.score or 0) for each in summaries)
    finest = min(statistics.median_low(halves or [0]) / 10, largest / 100) or largest / 1000 or 1
    places = max(0, -math.floor(math.log10(finest)))
    return ".3g" if places > 7 or largest >= 1e9 else f"z.{places}f"


def _as_markdown(columns: Sequence[TextColumn], caption: str) -> str:
    head, *body = _padded_rows(columns, _markdown_cell)
    rule = [
        "-" * (width_of(name) - 1) + (":" if column.is_number else "-")
        for name, column in zip(head, columns, strict=True)
    ]
    table = "".join(f"| {' | '.join(row)} |\n" for row in (head, rule, *body))
    return f"{table}\n{markdown_text(caption)}\n" if caption else table


def _markdown_cell(text: str) -> str:
    """Escape a cell's text. A sign at its start begins no list there, and so stays as it is."""
    return re.sub(r"^\\(?=[-+])", "", markdown_text(text))


def _as_latex(columns: Sequence[TextColumn], caption: str) -> str:
    head, *body = (" & ".join(row) + r" \\" for row in _padded_rows(columns, _latex_text))
    sides = "".join("r" if column.is_number else "l" for column in columns)
    lines = [rf"\begin{{tabular}}{{{sides}}}", r"\toprule", head, r"\midrule", *body]
    lines += [r"\bottomrule", r"\end{tabular}"]
    if caption:
        opening = [r"\begin{table}", r"\centering", rf"\caption{{{_latex_text(caption)}}}"]
        lines = [*opening, *lines, r"\end{table}"]
    return "\n".join([r"% Needs \usepackage{booktabs}", *lines, ""])


def _latex_text(text: str) -> str:
    """Escape text for LaTeX. A number gets a real minus sign, and two hyphens stay two."""
    escaped = printable(text).translate(str.maketrans(_LATEX))
    return re.sub("-(?=-)", "-{}", _MINUS.sub("$-$", escaped))


def _padded_rows(columns: Sequence[TextColumn], escape: Callable[[str], str]) -> list[list[str]]:
    """Return the heading and each row as escaped cells, padded so that the source lines up."""
    padded = []
    for column in columns:
        cells = [escape(text) for text in (column.name, *column.cells)]
        width = min(max(3, *map(len, cells)), 60)
        padded.append([c.rjust(width) if column.is_number else c.ljust(width) for c in cells])
    return [list(row) for row in zip(*padded, strict=True)]
