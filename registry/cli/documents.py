"""Writes a table in Markdown or LaTeX, to be pasted into a document. Users' text stays text."""

import re
from collections.abc import Callable, Sequence

from registry.base.wording import markdown_text, printable
from registry.cli.layout import TextColumn, width_of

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
