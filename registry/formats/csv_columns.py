"""Parses CSV into columns, whatever its delimiter, title lines and decimal separator."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import compress, islice, zip_longest
from typing import Any, NamedTuple

from registry.base import limits
from registry.errors import FormatError
from registry.formats.text import check_values, excerpt, refuse_nul

_DELIMITERS = ",;\t|"
_HEADER_ROWS = 30  # how far down the header may be
_PREAMBLE = re.compile(r'(?:[^\S\n]*+(?:"?#[^\n]*+|"?sep=[^\n]"?)?\n)*+')
_NUMBER = re.compile(
    r"[-+]?(?:(?P<int>\d{1,300}+)|(?:\d++\.?\d*+|\.\d++)(?:e[-+]?\d++)?|nan|inf|infinity)",
    re.IGNORECASE | re.ASCII,
)
_DECIMAL_COMMA = re.compile(r"[-+]?(?:\d+|[1-9]\d{0,2}(?:\.\d{3})+),\d+(?:[eE][-+]?\d+)?", re.ASCII)
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?", re.ASCII)
_MAYBE_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}\.\d{3}")
_MISSING = frozenset(
    {"n/a", "na", "null", "none", "-", "#n/a", "#div/0!", "#value!", "#num!", "#ref!", "#name?"}
)
# Full-width forms and the minus sign, as word processors and East Asian keyboards type them.
_TO_ASCII = {0xFF01 + n: 0x21 + n for n in range(94)} | {0x2212: ord("-")}


@dataclass
class TableState:
    """What the lines so far have shown of a CSV or JSON Lines table that is read in pieces."""

    lines: int = 0
    delimiter: str = ""
    names: list[str] = field(default_factory=list)
    #: Some number can only be read with a decimal point, or only with a decimal comma.
    has_points: bool = False
    has_commas: bool = False
    #: For each column, how many more numbers than words it has had.
    lead: dict[str, int] = field(default_factory=dict)
    #: Of JSON Lines: whether any was a row, how many are damaged, and a note on the first few.
    has_rows: bool = False
    damaged: int = 0
    damage: list[str] = field(default_factory=list)


class CsvColumn(NamedTuple):
    """The cells of a column that are not empty, and the number of the line that each is on."""

    lines: Sequence[int]
    cells: Any


class _Grid(NamedTuple):
    """Cells as text, by column. Short rows are padded, so `widths` has each row's own length."""

    lines: Sequence[int]
    widths: list[int]
    columns: Sequence[Sequence[str]]

    def row(self, at: int) -> list[str]:
        """Return the cells of one row, stripped of spaces."""
        return [column[at].strip() for column in self.columns[: self.widths[at]]]

    def between(self, start: int, end: int) -> "_Grid":
        """Return the rows from `start` up to `end`."""
        if end - start == len(self.lines):
            return self
        columns = [column[start:end] for column in self.columns]
        return _Grid(self.lines[start:end], self.widths[start:end], columns)


def csv_columns(
    text: str, state: TableState, as_array: Callable[[Sequence[str]], Any] | None = None
) -> dict[str, CsvColumn]:
    """Parse a table, or its next piece, into columns of numbers and words.

    `as_array` converts a whole column of plain numbers, and returns None for any other column.
    """
    parts: dict[str, list[CsvColumn]] = {}
    for grid in _sections(text, state):
        _check_widths(grid, state)
        for name, cells in zip(state.names, grid.columns, strict=False):
            column = _without_empty(grid.lines, cells)
            if name and column.cells:
                parts.setdefault(name, []).append(column)
    columns = {name: _concatenate(each) for name, each in parts.items()}
    maybe_grouped = _look_for_points(columns, state)
    arrays = {name: as_array(cells) for name, (_, cells) in columns.items()} if as_array else {}
    values = {
        name: {cell: _value(cell.strip()) for cell in dict.fromkeys(column.cells)}
        for name, column in columns.items()
        if arrays.get(name) is None
    }
    words = [word for each in values.values() for word in each.values() if isinstance(word, str)]
    _look_for_commas(words, maybe_grouped, state)
    for name, column in columns.items():
        if name in values:
            columns[name] = _convert_column(name, column, values[name], state)
        else:
            state.lead[name] = state.lead.get(name, 0) + len(column.lines)
            columns[name] = CsvColumn(column.lines, arrays[name])
    return {name: column for name, column in columns.items() if column.lines}


def _without_empty(lines: Sequence[int], cells: Sequence[Any]) -> CsvColumn:
    """Build a column of the cells that are not empty, with their line numbers."""
    if all(cells):
        return CsvColumn(lines, cells)
    return CsvColumn(list(compress(lines, cells)), list(filter(None, cells)))


def _concatenate(parts: list[CsvColumn]) -> CsvColumn:
    if len(parts) == 1:
        return parts[0]
    lines = [line for part in parts for line in part.lines]
    return CsvColumn(lines, [cell for part in parts for cell in part.cells])


# Rows


def _sections(text: str, state: TableState) -> Iterator[_Grid]:
    """Yield each stretch of data rows, with `state.names` set to the header above it.

    Titles, comments, blank rows and a torn last line are left out.
    """
    above = state.lines
    state.lines += text.count("\n")
    refuse_nul(text, above)
    if not state.names and (preamble := _PREAMBLE.match(text)):
        text = "\n" * preamble[0].count("\n") + text[preamble.end() :]
    body = text.lstrip()
    if not body or (body.startswith("#") and "\n" not in body):
        return
    ended, line_end, last = text.rpartition("\n")
    if last.count('"') % 2 and text.count('"') % 2:  # torn inside a quoted cell
        text = ended + line_end
    header_line = 0
    if not state.names:
        state.delimiter, header_line = _find_header(text)
        header_line += above
    if len(text) > limits.TEXT_VALUES:
        check_values(state.lines - above + text.count(state.delimiter))

    grid = _split(text, state.delimiter, above)
    if header_line:
        at = grid.lines.index(header_line)
        state.names = _column_names(grid.row(at), header_line)
        grid = grid.between(at + 1, len(grid.lines))
    start, end = 0, len(grid.lines)
    for at in _rows_without_numbers(grid):
        cells = grid.row(at)
        is_skipped = not any(cells) or _is_comment(cells)
        if is_skipped or _repeats_header(cells, state.names):
            yield grid.between(start, at)
            start = at + 1
            if not is_skipped:
                state.names = _column_names(cells, grid.lines[at])
    if start < end and grid.lines[-1] > state.lines and _is_torn(grid, state.names):
        end -= 1
    yield grid.between(start, end)


def _split(text: str, delimiter: str, above: int) -> _Grid:
    """Split text into cells. `above` is the number of lines that came before it."""
    if '"' not in text:
        # With each line end as a cell of its own, one split serves all rows of equal length.
        ended = text if text.endswith("\n") else text + "\n"
        spread = ended.replace("\n", f"{delimiter}\n{delimiter}")
        count = (len(spread) - len(ended)) // 2
        cells = spread.split(delimiter)
        width = cells.index("\n")
        if cells[width :: width + 1] == ["\n"] * count:
            columns = [cells[at : -1 : width + 1] for at in range(width)]
            return _Grid(range(above + 1, above + 1 + count), [width] * count, columns)
    rows = dict(_csv_rows(text, delimiter, above))
    widths = list(map(len, rows.values()))
    check_values(len(rows) * max(widths, default=0))
    return _Grid(list(rows), widths, list(zip_longest(*rows.values(), fillvalue="")))


def _csv_rows(text: str, delimiter: str, above: int = 0) -> Iterator[tuple[int, list[str]]]:
    """Yield each row that is not blank, with the number of its last line. Honours quotes."""
    lines = (match[0] for match in re.finditer(r"[^\n]*\n|[^\n]+", text))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    first, has_odd_quote = above + 1, text.count('"') % 2
    try:
        for row in reader:
            if has_odd_quote and row and row[-1].endswith("\n"):
                raise FormatError(f"line {first}: a quote is never closed")
            cells = [cell.strip() for cell in row]
            if any(cells):
                yield above + reader.line_num, cells
            first = above + reader.line_num + 1
    except csv.Error as error:
        raise FormatError(f"line {first}: invalid CSV, {error}") from None


def _rows_without_numbers(grid: _Grid) -> list[int]:
    """Find the rows that may be headers, comments or blank, since no cell of theirs is a number."""
    if any(all(map(str.isdigit, column)) for column in grid.columns):  # a column of steps
        return []
    rows = enumerate(zip(*grid.columns, strict=True))
    return [at for at, cells in rows if not any(map(_NUMBER.fullmatch, cells))]


def _check_widths(grid: _Grid, state: TableState) -> None:
    """Raise FormatError for the first row with fewer or more cells than the header."""
    width = len(state.names)
    if grid.widths.count(width) == len(grid.widths):
        return
    for at, line in enumerate(grid.lines):
        cells = grid.row(at)
        if len(cells) < width or any(cells[width:]):
            raise FormatError(
                f"line {line}: {len(cells)} cells where the header has {width}: "
                + excerpt(state.delimiter.join(cells))
            )


def _find_header(text: str) -> tuple[str, int]:
    """Find the delimiter and the header: the line above the numbers with the most names."""
    best: tuple[tuple[bool, int], str, int] | None = None
    fault = FormatError("no header: no row of column names comes before the numbers")
    for delimiter in _DELIMITERS:
        rows: list[tuple[int, list[str]]] = []
        try:
            rows.extend(islice(_csv_rows(text, delimiter), _HEADER_ROWS))
        except FormatError as error:
            fault = fault if rows else error
        for index, (line, cells) in enumerate(rows):
            filled = [cell for cell in cells if cell]
            numbers = sum(_is_number(cell) for cell in filled)
            if numbers * 2 > len(filled):
                break
            if len(cells) == 1 and any(other in cells[0] for other in _DELIMITERS):
                continue
            names = {cell for cell in filled if _is_name(cell)}
            below = rows[index + 1 : index + 4]
            fits = len(names) > 1 and any(len(filled) <= len(row) <= len(cells) for _, row in below)
            if names and (best is None or (fits, len(names)) > best[0]):
                best = (fits, len(names)), delimiter, line
    if best is None:
        raise fault
    return best[1], best[2]


def _is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell) or _DECIMAL_COMMA.fullmatch(cell))


def _is_name(cell: str) -> bool:
    """Return whether a cell could be a column's name: it has a letter and is no number."""
    return any(map(str.isalpha, cell)) and not _is_number(cell)


def _is_comment(cells: list[str]) -> bool:
    return cells[0].startswith("#") and not any(map(_is_number, cells[1:]))


def _repeats_header(cells: list[str], names: list[str]) -> bool:
    """Return whether a row is a header that a restarted logger wrote again.

    It may have some other columns than the first.
    """
    if cells[0] and _NUMBER.fullmatch(cells[0]):
        return False
    known = len(set(cells).intersection(names) - {""})
    return known * 2 > len(names) - names.count("") and not any(map(_is_number, cells))


def _column_names(cells: list[str], line: int) -> list[str]:
    """Name the columns from a header row, and refuse repeated names.

    A first column with no name is a row index, as pandas writes it. Its name stays empty.
    """
    names = [cell or (f"column {n}" if n > 1 else "") for n, cell in enumerate(cells, 1)]
    while not cells[len(names) - 1]:
        names.pop()
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise FormatError(f"line {line}: {count} columns are named {excerpt(name)}")
    return names


def _is_torn(grid: _Grid, names: list[str]) -> bool:
    """Return whether the last row, which has no line end, stops short of those above it."""
    width = len(names)
    if grid.widths[-1] != width:
        return grid.widths[-1] < width
    is_wide = (own >= width for own in grid.widths)
    *above, last = map(str.strip, compress(grid.columns[width - 1], is_wide))
    above = [cell for cell in above if cell != names[-1]]
    if not last:
        return bool(above) and all(above)
    if any(cell and isinstance(_value(cell), str) for cell in above):
        return False
    unfinished = re.fullmatch(r"[-+]?(?:\d*\.|[\d.]+[eE][-+]?|na?|in?)?", last)
    return unfinished is not None


# Values


def _value(cell: str) -> float | int | str:
    """Parse a cell as an integer or a float, or else return it as it is."""
    plain = cell if cell.isascii() else cell.translate(_TO_ASCII)
    if number := _NUMBER.fullmatch(plain):
        return int(plain) if number["int"] else float(plain)
    return cell


def _look_for_points(columns: dict[str, CsvColumn], state: TableState) -> tuple[int, str] | None:
    """Record in `state` whether some number proves that the table writes decimals with a point.

    Without such proof, returns the line and text of the first number like 1.234, if any.
    """
    if state.has_points:
        return None
    undecided = []
    for lines, cells in columns.values():
        for line, cell in zip(lines, map(str.strip, cells), strict=True):
            if "." in cell and isinstance(_value(cell), float):
                if not _MAYBE_GROUPED.fullmatch(cell):
                    state.has_points = True
                    return None
                undecided.append((line, cell))
    return min(undecided, default=None)


def _look_for_commas(
    words: list[str], maybe_grouped: tuple[int, str] | None, state: TableState
) -> None:
    """Set in `state` whether the table uses decimal commas. If so, refuse a number like 1.234."""
    if state.has_points:
        state.has_commas = False
    elif any(_DECIMAL_COMMA.fullmatch(word) and not _GROUPED.fullmatch(word) for word in words):
        state.has_commas = True
    if state.has_commas and maybe_grouped and any(words):
        raise _ambiguous(*maybe_grouped)


def _convert_column(
    name: str, column: CsvColumn, values: dict[str, float | int | str], state: TableState
) -> CsvColumn:
    """Convert a column whose cells are not all plain numbers. `values` has each cell's `_value`.

    In a column of mostly numbers, markers such as N/A are dropped, and other words are refused.
    """
    words = {cell: word for cell, word in values.items() if isinstance(word, str)}
    for cell, word in list(words.items()):
        if state.has_commas and _DECIMAL_COMMA.fullmatch(word):
            values[cell] = float(word.replace(".", "").replace(",", "."))
            del words[cell]
        elif _GROUPED.fullmatch(word):
            if not state.has_points and _DECIMAL_COMMA.fullmatch(word):
                raise _ambiguous(column.lines[column.cells.index(cell)], word)
            values[cell] = _value(word.replace(",", ""))
            del words[cell]
    dropped = {cell for cell, word in words.items() if not word}
    markers = {cell for cell, word in words.items() if word.lower() in _MISSING}
    others = [cell for cell in words if cell not in dropped and cell not in markers]
    counts = Counter(column.cells)
    numbers = len(column.cells) - sum(counts[cell] for cell in words)
    state.lead[name] = state.lead.get(name, 0) + numbers - sum(counts[cell] for cell in others)
    if state.lead[name] > 0:
        if others:
            raise FormatError(
                f"line {column.lines[column.cells.index(others[0])]}: {excerpt(words[others[0]])} "
                f"is not a number, as the rest of column {excerpt(name)} is"
            )
        dropped |= markers
    if dropped:
        column = _without_empty(column.lines, ["" if c in dropped else c for c in column.cells])
    return CsvColumn(column.lines, list(map(values.get, column.cells)))


def _ambiguous(line: int, cell: str) -> FormatError:
    """Make the error for a number whose separator could mean decimals or thousands."""
    return FormatError(
        f"line {line}: {excerpt(cell)} may have a decimal or a thousands separator; "
        "save the file with decimal points and no thousands separators"
    )
