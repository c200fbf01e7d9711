"""Shows results as HTML tables in a notebook."""

from collections.abc import Mapping, Sequence
from html import escape
from typing import Any

from registry.base.wording import counted, format_value

_MOST_ROWS = 60
_LONGEST_CELL = 120


def rows_as_html(
    names: Sequence[str],
    rows: Sequence[Sequence[Any]],
    notes: Sequence[str] = (),
    *,
    all_columns: bool = False,
) -> str:
    """Return a table of the first rows, with notes below. It has only columns that hold a value."""
    shown = rows[:_MOST_ROWS]
    kept = [
        at
        for at in range(len(names))
        if all_columns or not shown or any(format_value(row[at]) for row in shown)
    ]
    head = "".join(f"<th>{escape(names[at])}</th>" for at in kept)
    body = "".join(f"<tr>{''.join(f'<td>{_cell(r[at])}</td>' for at in kept)}</tr>" for r in shown)
    if len(shown) < len(rows):
        notes = [f"The first {len(shown)} of {counted(len(rows), 'row')}.", *notes]
    below = "".join(f"<p>{escape(note)}</p>" for note in notes)
    return f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>{below}"


def fields_as_html(fields: Mapping[str, Any]) -> str:
    """Return a table of one result's fields. Results inside it get tables of their own."""
    lines = []
    for name, value in fields.items():
        if hasattr(value, "__dataclass_fields__"):
            cell = fields_as_html(vars(value))
        elif isinstance(value, tuple) and value and hasattr(value[0], "__dataclass_fields__"):
            cell = rows_as_html([*vars(value[0])], [[*vars(each).values()] for each in value])
        else:
            cell = escape(format_value(value))
        if cell:
            lines.append(f'<tr><th>{escape(name)}</th><td style="text-align:left">{cell}</td></tr>')
    return f"<table>{''.join(lines)}</table>"


def _cell(value: Any) -> str:
    """Format a value as escaped text, cut short if it is long."""
    text = format_value(value)
    return escape(text if len(text) <= _LONGEST_CELL else f"{text[:_LONGEST_CELL]}...")
