"""Prints messages and rows. Users' text is never run as escape codes or formulas.

`--help` loads this module, so whatever is slow to import is imported where it is used.
"""

import io
import re
import sys
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import click

from registry.base.wording import duration, format_value, printable, size

if TYPE_CHECKING:
    from registry.cli.layout import TextColumn
    from registry.results import Rows, Table

_FORMULA = re.compile(r"\s*[=+@-]|[\t\r]")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?|-inf", re.IGNORECASE)
#: The indent of a line, with the label that two spaces set off from its text.
_LABEL = re.compile(r" *(\S+( \S+)*  +)?")


class PrefixedNumber(float):
    """A number that a table shows after a few words, such as "at least "."""

    prefix: str

    def __new__(cls, value: float, prefix: str = "") -> "PrefixedNumber":
        made = super().__new__(cls, value)
        made.prefix = prefix
        return made


def say(text: str = "", *, bold: bool = False) -> None:
    """Print a line on standard output, wrapped to the terminal and indented under its label."""
    from registry.cli.layout import line_width, longest_word_width, width_of, wrap

    text, width = printable(text), line_width()
    if width is not None:
        label = width_of(found[0]) if (found := _LABEL.match(text)) else 0
        is_narrow = label > width // 2 or label + longest_word_width(text) > width
        text = "\n".join(wrap(text, width, min(label, 4) if is_narrow else label))
    click.echo(click.style(text, bold=True) if bold else text)


def remark(text: str | None) -> None:
    """Print a message on standard error, unless it is empty."""
    from registry.cli.layout import line_width, longest_word_width, wrap

    if not text:
        return
    text = printable(text)
    width = line_width(sys.stderr) if sys.stderr.isatty() else None
    # A long path is left whole, so that it can be copied.
    if width is not None and longest_word_width(text) <= width - 2:
        text = "\n".join(wrap(text, width, 2))
    click.echo(text, err=True)


def warn(texts: Iterable[str]) -> None:
    """Print each text as a warning on standard error."""
    for text in texts:
        remark(f"Warning: {text}")


def show_rows(
    rows: "Rows[Any] | Table",
    form: str,
    columns: str = "",
    *,
    always: Sequence[str] = (),
    optional: str = "",
    empty: str = "",
    requested: Collection[str] = (),
) -> None:
    """Print rows in one of the formats, and their warnings on standard error.

    JSON and CSV have every field. The others have those of `columns` that hold a value, and then
    those in `always`. `empty` is the message for no rows. See `show_table` for the other arguments.
    """
    table = rows.table()
    if form == "json":
        show_json(table.dicts())
    elif form == "csv":
        _show_csv(table)
    elif table.rows or not empty:
        names: Sequence[str] = table.columns
        if columns and table.rows:
            filled = [name for name in columns.split() if _has_values(table, name)]
            names = list(dict.fromkeys([*filled, *always]))
        if isinstance(rows, list) and rows:
            requested = {*requested, *getattr(rows[0], "values", ())}
        positions = [table.columns.index(name) for name in names]
        cells = [[row[at] for at in positions] for row in table.rows]
        droppable = [name for name in optional.split() if name not in always]
        show_table(names, cells, requested=requested, optional=droppable, form=form)
    if not table.rows:
        remark(empty)
    warn(table.warnings)


def show_row(row: Any, form: str, columns: str = "") -> None:
    from registry.results import Rows

    show_rows(Rows(type(row), [row]), form, columns)


def show_cells(names: Sequence[str], rows: list[tuple[Any, ...]], form: str) -> None:
    """Print rows that are plain tuples, under these column names."""
    from registry.results import Table

    show_rows(Table(tuple(names), rows), form)


def _has_values(table: "Table", column: str) -> bool:
    """Return whether a column holds anything but None, False and empty collections."""
    at = table.columns.index(column)
    return any(row[at] is not False and row[at] not in (None, [], {}) for row in table.rows)


def show_table(
    names: Sequence[str],
    rows: Sequence[Sequence[Any]],
    indent: str = "",
    *,
    requested: Collection[str] = (),
    optional: Sequence[str] = (),
    form: str = "table",
) -> None:
    """Print a table that fits the terminal, or one in Markdown or LaTeX.

    A column named size, bytes, hours, x_bytes or x_hours gets units, unless it is in `requested`: a
    user named those, and may mean something else. Columns in `optional` may be left out.
    """
    from registry.cli.layout import lay_out, line_width

    columns = [
        _format_column(name, [row[at] for row in rows], is_requested=name in requested)
        for at, name in enumerate(names)
    ]
    if form != "table":
        from registry.cli.documents import as_document

        write_data(as_document(columns, form))
        return
    width = line_width()
    head, body = lay_out(columns, width and width - len(indent), optional)
    click.secho("\n".join(indent + line for line in head), bold=True)
    if body:
        click.echo("\n".join(indent + line for line in body))


def _format_column(name: str, values: list[Any], *, is_requested: bool) -> "TextColumn":
    """Format a column's values as text. Sizes and hours get units, unless the user named it."""
    from registry.cli.layout import TextColumn

    is_number = all(type(value) in (int, float, PrefixedNumber, type(None)) for value in values)
    to_text: Callable[[Any], str] = format_value
    if is_number and not is_requested:
        unit = "bytes" if name == "size" else name.rpartition("_")[2]
        to_text = {"bytes": size, "hours": duration}.get(unit, format_value)
    cells = ["" if v is None else getattr(v, "prefix", "") + to_text(v) for v in values]
    return TextColumn(printable(name), cells, is_number, is_requested)


def show_json(value: Any) -> None:
    """Print a value as JSON. A list gets one item per line."""
    import json

    from registry.results import to_json_types

    plain = to_json_types(value)
    if isinstance(plain, list):
        write_data("[" + ",\n ".join(json.dumps(item) for item in plain) + "]\n")
    else:
        write_data(json.dumps(plain, indent=2) + "\n")


def show_json_line(value: Any) -> None:
    """Print a value as one line of JSON, at once."""
    import json

    from registry.results import to_json_types

    write_data(json.dumps(to_json_types(value)) + "\n")


def _show_csv(table: "Table") -> None:
    import csv

    from registry.results import to_json_types

    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_csv_cell, table.columns))
    writer.writerows(map(_csv_cell, row) for row in to_json_types(table.rows))
    write_data(text.getvalue())


def _csv_cell(value: Any) -> Any:
    """Format a value for CSV. Text that a spreadsheet would run as a formula is quoted."""
    if isinstance(value, list | dict | bool):
        import json

        return json.dumps(value, ensure_ascii=False)
    is_formula = isinstance(value, str) and _FORMULA.match(value) and not _NUMBER.fullmatch(value)
    return f"'{value}" if is_formula else value


def write_data(text: str) -> None:
    """Write text to standard output as UTF-8, with its line ends unchanged."""
    sys.stdout.flush()
    sys.stdout.buffer.write(text.encode("utf-8", "backslashreplace"))
    sys.stdout.buffer.flush()
