"""Reads a log in CSV or JSON Lines a piece at a time, as columns.

Where a piece ends depends only on the bytes up to there. So reading on from the beginning of the
last piece gives what reading from the top would.
"""

import re
from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import asdict, dataclass, field, replace
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from registry.base import limits
from registry.base.decoding import to_text
from registry.errors import FormatError
from registry.formats import tables, text
from registry.formats.csv_columns import TableState, csv_columns
from registry.formats.events.framing import read_at

PIECE_BYTES = 64 * 1024
#: A longer list in a row is a histogram or a batch, and gives no curves.
_LIST_ITEMS = 16
#: An array, or an object that is not closed on its line.
_DOCUMENT = re.compile(r"\s*(```\w*\s*)?(\[\s*\{|\{[^\n}]*\n(?!\{))")


class BlockColumn(NamedTuple):
    """The numbers of the rows that have a cell in a column, and those cells."""

    rows: NDArray[np.intp]
    cells: NDArray[np.float64] | list[Any]


class Block(NamedTuple):
    """The rows of one piece, by column."""

    rows: int
    #: Nested names are joined by slashes.
    columns: dict[str, BlockColumn]


@dataclass
class Bookmark:
    """Where a piece begins, with all that is needed to go on reading from there."""

    is_json: bool
    offset: int = 0
    encoding: str = ""
    line_end: str = "\n"
    is_fenced: bool = False
    progress: TableState = field(default_factory=TableState)

    def plain(self) -> dict[str, Any]:
        """Return the bookmark as a dict that JSON can hold."""
        return asdict(self)

    @staticmethod
    def of(plain: dict[str, Any]) -> "Bookmark":
        """Rebuild a bookmark from what `plain` returned."""
        return replace(Bookmark(**plain), progress=TableState(**deepcopy(plain["progress"])))


class Pieces:
    """Iterates over the blocks up to byte `size`. `bookmark` moves to the beginning of each."""

    def __init__(self, stream: BinaryIO, size: int, bookmark: Bookmark) -> None:
        self._stream, self._size = stream, size
        self.bookmark = bookmark
        #: Known once all is read.
        self.damage: list[str] = []

    def __iter__(self) -> Iterator[Block]:
        mark = self.bookmark
        if mark.offset or self._start():
            while (data := self._next_piece()) is not None:
                yield self._block(self._decode(data), mark.progress)
                mark.offset += len(data)
        progress = deepcopy(mark.progress)
        block = self._block(self._last_piece(), progress)
        self.damage = tables.damage_of(progress)
        yield block

    def _read(self, count: int) -> bytes:
        """Read up to `count` bytes from the bookmark on."""
        offset = self.bookmark.offset
        return read_at(self._stream, offset, min(count, self._size - offset))

    def _start(self) -> bool:
        """Note the log's encoding and line ends. Returns False if it must be read whole."""
        mark, data = self.bookmark, self._read(PIECE_BYTES)
        mark.encoding = text.part_encoding(data)
        if self._size < 2 * PIECE_BYTES:
            return False
        head = to_text(data)[0]
        mark.line_end = "\r" if "\r" in head and "\n" not in head else "\n"
        head = text.with_line_feeds(head)
        mark.is_fenced = bool(text.FENCE.match(head.lstrip()))
        return not (mark.is_json and _DOCUMENT.match(head))

    def _next_piece(self) -> bytes | None:
        """Return the bytes of the next piece, up to a line end outside quotes.

        Returns None when only the last piece is left. That is never short, since a torn line is
        judged by the lines above it.
        """
        mark, wanted = self.bookmark, 2 * PIECE_BYTES
        line_end, quote = mark.line_end.encode(mark.encoding), '"'.encode(mark.encoding)
        while True:
            data, at = self._read(wanted), PIECE_BYTES
            first = 0
            has_quotes = not mark.is_json and quote in data
            quotes = data.count(quote, 0, at) if has_quotes else 0
            while (found := data.find(line_end, at)) >= 0:
                quotes += data.count(quote, at, found + 1) if has_quotes else 0
                at = found + 1
                if found % len(line_end) == 0:
                    first = first or found + len(line_end)
                    if quotes % 2 == 0:
                        return self._unless_last(data[: found + len(line_end)])
            if len(data) < wanted:
                return None
            if first and wanted >= 8 * PIECE_BYTES:  # the quote is part of a text
                return self._unless_last(data[:first])
            if wanted >= (most := PIECE_BYTES + limits.LOG_LINE_BYTES):
                limit = limits.LOG_LINE_BYTES // limits.MIB
                raise FormatError(f"a line is longer than the limit of {limit} MiB")
            wanted = min(2 * wanted, most)

    def _unless_last(self, data: bytes) -> bytes | None:
        """Return a piece of the log, or None if too little follows it to fill another piece."""
        return data if self.bookmark.offset + len(data) + PIECE_BYTES <= self._size else None

    def _last_piece(self) -> str:
        """Return the text from the bookmark to the end of the log."""
        mark = self.bookmark
        data = self._read(self._size if mark.offset else limits.TEXT_BYTES + 1)
        # A writer may have stopped inside a character, which must not spoil the lines above.
        if mark.encoding != "utf-8":
            data = data[: len(data) - len(data) % len(mark.line_end.encode(mark.encoding))]
        elif not data.rpartition(b"\n")[2].isascii():
            ended, line_end, last = data.rpartition(b"\n")
            data = (to_text(ended + line_end)[0] + to_text(last)[0]).encode()
        if mark.offset:
            return self._decode(data).rstrip("\0\x1a")
        return text.without_fence(text.decode(data))

    def _decode(self, data: bytes) -> str:
        """Decode a piece to text with line feeds, and drop any Markdown code fence."""
        mark = self.bookmark
        piece = text.with_line_feeds(to_text(data, mark.encoding)[0])
        return text.FENCE.sub("", piece) if mark.is_fenced and "`" in piece else piece

    def _block(self, piece: str, progress: TableState) -> Block:
        """Parse a piece of CSV or JSON Lines into columns."""
        if self.bookmark.is_json:
            return _json_block(piece, progress)
        return _csv_block(piece, progress)


def _json_block(piece: str, state: TableState) -> Block:
    """Read a piece of JSON Lines into columns."""
    rows = list(map(_flatten, tables.json_rows(piece, state)))
    found: dict[str, tuple[list[int], list[Any]]] = {}
    for number, row in enumerate(rows):
        for name, cell in row.items():
            if (column := found.get(name)) is None:
                column = found[name] = [], []
            column[0].append(number)
            column[1].append(cell)
    return Block(
        len(rows), {n: BlockColumn(np.array(at), cells) for n, (at, cells) in found.items()}
    )


def _flatten(row: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Turn nested objects into one, with their keys joined by slashes.

    A short list of numbers gives `name[0]`, `name[1]` and so on.
    """
    if not prefix and {dict, list}.isdisjoint(map(type, row.values())):
        return row
    flat: dict[str, Any] = {}
    for name, value in row.items():
        if isinstance(value, dict):
            flat |= _flatten(value, f"{prefix}{name}/")
        elif isinstance(value, list) and 0 < len(value) <= _LIST_ITEMS and _are_numbers(value):
            flat |= {f"{prefix}{name}[{at}]": item for at, item in enumerate(value)}
        else:
            flat[prefix + name] = value
    return flat


def _are_numbers(items: list[Any]) -> bool:
    return {int, float}.issuperset(map(type, items))


def _csv_block(piece: str, state: TableState) -> Block:
    """Read a piece of CSV. Rows are counted from 0, and columns come in order of first use."""
    first = state.lines
    found = csv_columns(piece, state, _as_floats)
    lines = {name: _as_array(column.lines) for name, column in found.items()}
    is_row = np.zeros(state.lines + 2 - first, bool)
    for each in lines.values():
        is_row[each - first] = True
    row_of_line = np.cumsum(is_row) - 1
    names = sorted(found, key=lambda name: found[name].lines[0])
    columns = {
        name: BlockColumn(row_of_line[lines[name] - first], found[name].cells) for name in names
    }
    return Block(int(is_row.sum()), columns)


def _as_array(lines: Sequence[int]) -> NDArray[np.intp]:
    if isinstance(lines, range):
        return np.arange(lines.start, lines.stop)
    return np.fromiter(lines, np.intp, len(lines))


def _as_floats(cells: Sequence[str]) -> NDArray[np.float64] | None:
    """Convert a column at once. Returns None unless floats hold all of its cells exactly."""
    joined = "".join(cells)
    if "_" in joined or not joined.isascii():  # Python's float() takes more than a table means
        return None
    try:
        numbers = np.fromiter(map(float, cells), np.float64, len(cells))
    except ValueError:
        return None
    return None if (np.abs(numbers) >= 2**53).any() else numbers
