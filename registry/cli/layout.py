"""Fits text and tables to the width of the terminal, without cutting any text.

wcwidth measures and wraps the text, and tabulate lines it up. This module decides what happens to
the columns that do not fit: they are summed up after the table, moved below their row, or named as
left out.
"""

import os
import posixpath
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import zip_longest
from typing import TextIO

_NARROWEST_TERMINAL = 30
_GAP = 2
_INDENT = 4
#: In a pipe, a row with a longer value is not lined up, or it would pad all the others.
_WIDEST_PADDED, _WIDEST_LAST = 200, 1000
#: Text up to this width is never wrapped, and is as quick to scan as a number.
_SHORT = 12
_NARROWEST_PROSE = 24
_KEY_COLUMNS = re.compile(r"run|key|(\w+_)?ref")
_PATH_COLUMNS = re.compile(r"location|path|(\w+_)?(ref|run)")
#: Unicode's rules allow a break after a slash, but not inside a dotted or snake_case name.
_PLACE_TO_BREAK = re.compile(r"(?<=[._])(?=[^\W_])")
_ZERO_WIDTH_SPACE = "\u200b"


def line_width(stream: TextIO | None = None) -> int | None:
    """Return COLUMNS if it is set, else the terminal's width, or None for a pipe."""
    asked = os.environ.get("COLUMNS", "")
    if asked.isdecimal() and int(asked):
        return max(_NARROWEST_TERMINAL, int(asked))
    try:
        columns = os.get_terminal_size((stream or sys.stdout).fileno()).columns
    except (OSError, ValueError):
        return None
    return max(_NARROWEST_TERMINAL, columns or 80)


def width_of(text: str) -> int:
    """Count the terminal cells that the text takes. A CJK character takes two."""
    if text.isascii():
        return len(text)
    import wcwidth  # slow to load

    return wcwidth.width(text)


def longest_word_width(text: str) -> int:
    return max(map(width_of, text.split(" ")))


def wrap(text: str, width: int, indent: int = 0) -> list[str]:
    """Break text into lines at spaces, and indent all lines but the first.

    A word that is too long for a line breaks after its slashes, dots and underscores.
    """
    if width_of(text) <= width:
        return [text]
    import wcwidth

    words = text.split(" ")
    for at, word in enumerate(words):
        if width_of(word) > width - indent:
            words[at] = _PLACE_TO_BREAK.sub(_ZERO_WIDTH_SPACE, word)
    lines = wcwidth.wrap(
        " ".join(words),
        width,
        subsequent_indent=" " * indent,
        break_on_hyphens=False,
        line_break="unicode" if longest_word_width(text) > width - indent else "ascii",
    )
    return [line.replace(_ZERO_WIDTH_SPACE, "") for line in lines]


@dataclass
class TextColumn:
    """A column of a table, with its values already formatted."""

    name: str
    cells: Sequence[str]
    is_number: bool
    #: The user asked for this column, so it gets room before the others.
    is_requested: bool = False

    @cached_property
    def widest_cell(self) -> int:
        return max(map(width_of, self.cells), default=0)

    @property
    def is_short(self) -> bool:
        """Return whether the column holds only numbers or short text, which are never wrapped."""
        return self.is_number or self.widest_cell <= _SHORT

    @cached_property
    def min_width(self) -> int:
        """Return the width it needs with its heading wrapped, and long text on about four lines."""
        width = self.widest_cell
        if width > _NARROWEST_PROSE:
            width = max(_NARROWEST_PROSE, width // 4, *map(longest_word_width, self.cells))
        return max(width, 1, *map(width_of, re.split("(?<=[_./ ])", self.name)))


def align(lines: Sequence[Sequence[str] | str], is_number: Iterable[bool]) -> list[str]:
    """Line up the rows of cells, with numbers to the right. A plain string stays as it is."""
    from tabulate import tabulate  # slow to load

    rows = [line for line in lines if not isinstance(line, str)]
    sides = ["right" if each else "left" for each in is_number]
    text = tabulate(
        rows, tablefmt="plain", colalign=sides, disable_numparse=True, preserve_whitespace=True
    )
    aligned = iter(text.split("\n"))
    return [line if isinstance(line, str) else next(aligned) for line in lines]


def lay_out(
    columns: Sequence[TextColumn], width: int | None, optional: Sequence[str] = ()
) -> tuple[list[str], list[str]]:
    """Arrange a table within `width`, and return its heading lines and its other lines.

    With no width, each row is one line. `optional` names the columns that may be left out, the
    most useful first. The key column, which says what a row is about, is always shown.
    """
    if width is None:
        rows = zip(*([column.name, *column.cells] for column in columns), strict=True)
        lines = align([_unless_too_long(row) for row in rows], (c.is_number for c in columns))
        return lines[:1], lines[1:]
    key = next((c for c in columns if _KEY_COLUMNS.fullmatch(c.name)), columns[0])
    notes: list[str] = []
    if _total_width([max(c.widest_cell, c.min_width) for c in columns]) > width:
        columns, notes = _factor_out_repeats(columns, key, width)
        key = next(column for column in columns if column.name == key.name)
        _narrow_key(columns, key, width, optional)
        columns, note = _drop_optional(columns, width, optional)
        notes += note
    grid, widths = _fit_columns(columns, key, width)
    below = [column for column in columns if not any(column is kept for kept in grid)]
    headings = (wrap(c.name, room)[::-1] for c, room in zip(grid, widths, strict=True))
    head = list(zip_longest(*headings, fillvalue=""))[::-1]
    body: list[Sequence[str] | str] = []
    for row in range(len(key.cells)):
        body += _row_lines(grid, widths, row, key, width)
        body += _fill_lines([f"{c.name}: {c.cells[row]}" for c in below if c.cells[row]], width)
    lines = align([*head, *body], (column.is_number for column in grid))
    return lines[: len(head)], lines[len(head) :] + notes


def _unless_too_long(row: Sequence[str]) -> Sequence[str] | str:
    """Return a row's cells to be lined up, or one plain line if a cell is too long for that."""
    if len(row[-1]) > _WIDEST_LAST or any(len(cell) > _WIDEST_PADDED for cell in row[:-1]):
        return (" " * _GAP).join(row).rstrip()
    return row


def _total_width(widths: Sequence[int]) -> int:
    return sum(widths) + _GAP * (len(widths) - 1)


def _factor_out_repeats(
    columns: Sequence[TextColumn], key: TextColumn, width: int
) -> tuple[list[TextColumn], list[str]]:
    """Remove constant columns, shared folders and long score names, and state them in notes."""
    kept, same, empty, notes = [], [], [], []
    for column in columns:
        if column is not key and not any(column.cells):
            empty.append(column.name)
        elif column is not key and len(column.cells) > 1 and len(set(column.cells)) == 1:
            same.append(f"{column.name}: {column.cells[0]}")
        elif _PATH_COLUMNS.fullmatch(column.name) and len(top := _shared_folder(column)) > _SHORT:
            cells = [text and f".../{text.removeprefix(top)}" for text in column.cells]
            kept.append(replace(column, cells=cells))
            notes += wrap(f"Each {column.name} begins with {top}", width, _INDENT)
        elif column.name == "score_name" and column.cells[1:] and not column.is_requested:
            long = dict.fromkeys(text for text in column.cells if len(text) > _SHORT)
            marks = {text: f"[{number}]" for number, text in enumerate(long, 1)}
            kept.append(replace(column, cells=[marks.get(text, text) for text in column.cells]))
            for text, mark in marks.items():
                notes += wrap(f"{mark} {text}", width, _INDENT)
        else:
            kept.append(column)
    if same:
        notes += _fill_lines(same, width, "In every row:")
    if empty:
        notes += wrap(f"{'Empty' if key.cells else 'Also'}: {', '.join(empty)}", width, _INDENT)
    return kept, notes


def _shared_folder(column: TextColumn) -> str:
    """Return the folder that all paths in a column begin with, or ""."""
    paths = list(filter(None, column.cells))
    start = posixpath.commonprefix(paths) if len(paths) > 1 else ""
    return start[: start.rfind("/") + 1]


def _drop_optional(
    columns: list[TextColumn], width: int, optional: Sequence[str]
) -> tuple[list[TextColumn], list[str]]:
    """Drop the optional columns that do not fit. Returns the rest, and a note that names them."""
    dropped = set(optional) - {column.name for column in columns if column.is_requested}
    for name in optional:
        if _total_width([c.min_width for c in columns if c.name not in dropped - {name}]) <= width:
            dropped.discard(name)
    names = ", ".join(column.name for column in columns if column.name in dropped)
    note = f"No room for {names}. A wider terminal or --format csv has them."
    return [c for c in columns if c.name not in dropped], wrap(
        note, width, _INDENT
    ) if names else []


def _narrow_key(
    columns: list[TextColumn], key: TextColumn, width: int, optional: Sequence[str]
) -> None:
    """Limit the width of the column that names each row, to leave room for the short columns.

    A longer key gets a line of its own. A few such lines are better than two lines for each row.
    """
    short = [c for c in columns if c.is_short and c.name not in (*optional, key.name)]
    room = width - _total_width([0, *(column.min_width for column in short)])
    widths = list(map(width_of, key.cells))
    if all(each > room for each in widths):
        room = width // 2
    if not key.is_number:
        fitting = (each for each in widths if each <= min(room, width * 2 // 3))
        key.min_width = max(width_of(key.name), max(fitting, default=0), 1)


def _fit_columns(
    columns: Sequence[TextColumn], key: TextColumn, width: int
) -> tuple[list[TextColumn], list[int]]:
    """Choose the columns that stay side by side, narrowest first, and share out the width."""

    def column_order(at: int) -> tuple[bool, int, bool]:
        column = columns[at]
        needed = 0 if column.is_short else column.min_width
        return column is not key, needed, not column.is_requested

    widths: dict[int, int] = {}
    for at in sorted(range(len(columns)), key=column_order):
        if not widths or _total_width([*widths.values(), columns[at].min_width]) <= width:
            widths[at] = min(columns[at].min_width, width)
    pair = [at for at, c in enumerate(columns) if c.name in ("before", "after") and c is not key]
    if any(at not in widths for at in pair):  # they are read together
        widths = {at: room for at, room in widths.items() if at not in pair}
    for wanted in ([c.widest_cell for c in columns], [width_of(c.name) for c in columns]):
        for at in widths:
            free = width - _total_width(list(widths.values()))
            widths[at] += max(0, min(free, wanted[at] - widths[at]))
    return [columns[at] for at in sorted(widths)], [widths[at] for at in sorted(widths)]


def _row_lines(
    grid: list[TextColumn], widths: list[int], row: int, key: TextColumn, width: int
) -> Iterator[Sequence[str] | str]:
    """Yield the lines of one row. A key that is wider than its column gets its own line."""
    texts = [column.cells[row] for column in grid]
    at = next(at for at, column in enumerate(grid) if column is key)
    if width_of(texts[at]) > widths[at]:
        yield from wrap((" " * _GAP).join(texts[: at + 1]), width, _GAP)
        texts[: at + 1] = [""] * (at + 1)
        if not any(texts):
            return
    yield from zip_longest(*map(wrap, texts, widths), fillvalue="")


def _fill_lines(items: Sequence[str], width: int, opening: str = "") -> list[str]:
    """Pack whole items into indented lines of `width`. `opening` begins the first line."""
    lines = [opening] if opening else []
    can_append = bool(opening)
    for item in items:
        if can_append and width_of(lines[-1]) + _GAP + width_of(item) <= width:
            lines[-1] += " " * _GAP + item
        else:
            own = wrap(" " * _INDENT + item, width, _INDENT + _GAP)
            lines += own
            can_append = len(own) == 1
    return lines
