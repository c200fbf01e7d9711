"""Turns a table's columns into curves: it finds those that give steps, times, names and splits.

The step is the column that is named like a counter and whose values rise. A table with only epochs
has epochs for steps. A short list of numbers gives the curves `name[0]`, `name[1]` and so on. A
column such as `fold` or `seed` whose steps start again with each number gives each its own curves.
"""

import hashlib
import re
from array import array
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from typing import Any, BinaryIO, Literal, NamedTuple, TypeAlias, TypedDict

import numpy as np
import xxhash
from numpy.typing import NDArray

from registry.base import limits
from registry.base.masking import masked
from registry.base.points import Points
from registry.curves.metrics import metric_key
from registry.errors import FormatError
from registry.formats import pieces
from registry.formats.pieces import Block, BlockColumn, Bookmark, Pieces
from registry.formats.text import excerpt, read_head
from registry.plugins import layout
from registry.plugins.fields import moments, real, whole
from registry.plugins.logs import LogChunk, check_curve_count, check_value_count

#: The most telling first.
_STEP_COLUMNS = (
    *("global_step", "trainer_global_step", "step", "time_total_timesteps", "total_timesteps"),
    *("timesteps_total", "num_timesteps", "timesteps", "timestep", "env_steps", "iteration"),
    *("iter", "training_iteration", "steps", "total_steps", "update", "epoch", "episode"),
)
#: Other names of a counter, such as `current_steps`. Its values have to bear them out.
_OTHER_COUNTER = re.compile(
    r"((cur|current|global|total|train|training|trainer|num|n|env)_?){0,3}"
    r"(step|timestep|iter|iteration|itr|update|frame|interact|(?P<coarse>epoch|episode|round))s?"
    r"(_(num|number|idx|id|count|(max|total)_[a-z]+))?"
)
_OUT_OF = re.compile(r"\s*(\d+)\s*/\s*\d+\s*")
_TIME_COLUMNS = ("timestamp", "wall_time", "walltime", "time", "datetime")
_NAME_COLUMNS = ("metric", "name", "tag", "key")
_SPLIT_COLUMNS = ("split", "phase", "mode", "stage", "subset", "set")
#: Columns that number the trainings in one table.
_TRAINING_COLUMNS = ("fold", "seed", "trial", "run")
#: Printed dicts whose only counter is an epoch such as `0.25`. They are read as a printed log.
_PRINTED_FRACTION = re.compile(r"\s*\{'(?!.*steps?')(?=.*'epoch': ('|\d+\.))")
_MENTIONS_STEP = re.compile(r"step|ite?r|epoch|episode|update|round|frame", re.IGNORECASE)
#: A table that is not named like a log has to have a column of steps this early.
_TRIAL_BYTES = limits.MIB

#: What a cell is read as. A word is kept as its hash.
_Kind: TypeAlias = Literal["number", "step", "time", "word"]
_TYPES: dict[_Kind, str] = {"number": "d", "step": "q", "time": "d", "word": "q"}


class _Sparse(NamedTuple):
    """The rows that have a value, and those values."""

    rows: NDArray[Any]
    values: NDArray[Any]

    def where(self, chosen: NDArray[np.bool_]) -> "_Sparse":
        """Return only the cells that the mask `chosen` selects."""
        return self if chosen.all() else _Sparse(self.rows[chosen], self.values[chosen])


class _Trend(NamedTuple):
    """The last value of a column that may count steps, and how often it rose and fell."""

    last: int
    rises: int = 0
    falls: int = 0


class _AtNewEpoch(TypedDict):
    """What the step column has done where the epoch goes up."""

    #: The last epoch and step.
    last: list[float]
    goes_back: bool
    goes_on: bool


class TableReader:
    """Reads one open table up to byte `size`. See `TableLog` for `is_json` and `metric`."""

    def __init__(
        self, stream: BinaryIO, size: int, is_json: bool | None, metric: str | None = None
    ) -> None:
        self._stream, self._size, self._is_named = stream, size, is_json is not None
        self._metric, self._head = metric, read_head(stream, 4096)
        if self._head.startswith("{") and "\n" not in self._head:  # the step may come last
            stream.seek(0)
            self._head = read_head(stream, _TRIAL_BYTES).partition("\n")[0]
        looks_like_json = self._head.lstrip("\0 \r\n").startswith(("{", "["))
        self._is_json = looks_like_json if is_json is None else is_json

    def may_be_log(self) -> bool:
        """Return whether the file is not empty, and is named like a log or mentions a step."""
        has_steps = _MENTIONS_STEP.search(self._head) and not _PRINTED_FRACTION.match(self._head)
        return bool(self._size and (self._is_named or has_steps))

    def names_steps(self) -> bool:
        """Return whether the table's first line has a column of steps."""
        names = "|".join(name.replace("_", "[_/ ]") for name in _STEP_COLUMNS)
        column = rf'(?i)(.*[,;\t{{])? *"?({names})("\s*:|"? *[,;\t])'
        return bool(re.match(column, self._head[:4096]))

    def read(self, then: dict[str, Any] | None) -> LogChunk | None:
        """Parse the table into curves, from the top or from where the last read stopped."""
        if then is None:
            return self._read_all()
        with suppress(FormatError):  # from the top, it is judged with all its lines
            return self._read_on(then) if then["size"] >= 2 * pieces.PIECE_BYTES else None
        return None

    def _renamed(self, block: Block) -> Block:
        """Rename the value column of a one-metric table to `y`, so it is not taken for a step."""
        metric = self._metric
        if metric is None or not block.rows:
            return block
        if "step" not in block.columns:
            raise FormatError("no column is named step")
        kept = {name: c for name, c in block.columns.items() if name in ("step", "timestamp")}
        others = [name for name in block.columns if name not in kept]
        # The header has the metric's name without its folders. Any further column is a person's.
        if value := min(others, key=lambda name: not metric.endswith(name), default=None):
            kept["y"] = block.columns[value]
        return Block(block.rows, kept)

    def _read_all(self) -> LogChunk | None:
        """Read the table from the top. Gives None if it has no rows."""
        blocks, cells = Pieces(self._stream, self._size, Bookmark(self._is_json)), _Cells()
        for block in blocks:
            cells.add(self._renamed(block))
            is_too_late = not self._is_named and blocks.bookmark.offset > _TRIAL_BYTES
            if is_too_late and not counters_among(cells.keys):
                break
        if not cells.rows:
            return None
        return self._to_chunk(
            blocks, cells, _AtNewEpoch(last=[], goes_back=False, goes_on=False), []
        )

    def _read_on(self, then: dict[str, Any]) -> LogChunk | None:
        """Read the rows added since the bookmark `then`. Returns None if the table must be read
        again from the top."""
        blocks = Pieces(self._stream, self._size, Bookmark.of(then["piece"]))
        cells = _Cells(then["piece_row"], known_rows=then["rows"])
        cells.keys, cells.count = dict(then["keys"]), then["count"]
        cells.trends = {name: _Trend(*trend) for name, trend in then["trends"].items()}
        for block in blocks:
            cells.add(self._renamed(block))
        if cells.rows < then["rows"] or cells.keys != then["keys"]:
            return None
        # Only the whole table shows whether it has several trainings.
        trainings = cells.get("number", cells.column(_TRAINING_COLUMNS)).values
        if set(trainings.tolist()) - {then["only_training"]}:
            return None
        # A line that had no end may have gone on.
        if cells.digest(then["piece_row"], then["rows"]) != then["piece_digest"]:
            return None
        new = self._to_chunk(blocks, cells, then["at_new_epoch"], then["bad_rows"])
        return new if new.bookmark["axis"] == then["axis"] else None

    def _to_chunk(
        self, blocks: Pieces, cells: "_Cells", at_new_epoch: _AtNewEpoch, bad_rows: list[str]
    ) -> LogChunk:
        """Turn the cells that were read into curves, with a bookmark to go on from."""
        piece = blocks.bookmark.plain()
        piece["progress"]["damage"] = masked(piece["progress"]["damage"])
        piece_digest = cells.digest(cells.piece_row, cells.rows)
        axis, at_new_epoch = _find_axis(cells, at_new_epoch)
        column = cells.column(_TRAINING_COLUMNS)
        trainings = np.unique(cells.get("number", column).values).tolist()
        curves, faults = _to_curves(cells, axis, column if len(trainings) > 1 else None)
        if self._metric is not None:
            curves = {self._metric: curves["y"]} if "y" in curves else {}
        bookmark = {
            "piece": piece,
            "piece_row": cells.piece_row,
            "piece_digest": piece_digest,
            "rows": cells.rows,
            "keys": cells.keys,
            "count": cells.count,
            "axis": axis,
            "only_training": trainings[0] if len(trainings) == 1 else None,
            "trends": cells.trends,
            "at_new_epoch": at_new_epoch,
            "bad_lines": masked(blocks.damage[:3]),
            "bad_rows": [*bad_rows, *masked(faults)][:3],
        }
        return LogChunk(curves, bookmark)


class _Cells:
    """A table's cells in compact arrays, each read as all that its column's name allows."""

    def __init__(self, first_row: int = 0, known_rows: int = 0) -> None:
        #: How many rows there are so far, and the first one of the last piece.
        self.rows = self.piece_row = first_row
        #: How many of them an earlier ingest has read.
        self.known_rows = known_rows
        self.count = 0
        #: The key of each column by its name, in the order in which they turned up.
        self.keys: dict[str, str] = {}
        self.words: dict[int, str] = {}
        self.trends: dict[str, _Trend] = {}
        #: By column, the first few rows whose cell is no step, each with that cell.
        self.no_steps: dict[str, list[tuple[int, str]]] = {}
        self._arrays: dict[tuple[_Kind, str], tuple[array[int], array[Any]]] = {}

    def add(self, block: Block) -> None:
        """Append a block of parsed rows, sorting its cells into numbers, steps, times and words."""
        for name in (name for name in block.columns if name not in self.keys):
            self.keys[name] = metric_key(name).strip("_")
        has_values = any(self.keys[name] == "value" for name in block.columns)
        for name, (rows, cells) in block.columns.items():
            column, key = BlockColumn(rows + self.rows, cells), self.keys[name]
            self.count += len(rows) - int(column.rows.searchsorted(self.known_rows))
            self._append_cells("number", name, numbers := _numbers(column))
            if key in _STEP_COLUMNS or _OTHER_COUNTER.fullmatch(key):
                self._add_steps(name, column)
            elif key in _TIME_COLUMNS:
                self._append_cells("time", name, _times(column, numbers))
            elif key in _SPLIT_COLUMNS or key in _NAME_COLUMNS:
                self._add_words(name, column, is_split=key in _SPLIT_COLUMNS, is_used=has_values)
        self.piece_row, self.rows = self.rows, self.rows + block.rows
        check_curve_count(max(len(self.keys), len(self.words)) - len(_STEP_COLUMNS))
        check_value_count(self.count)

    def column(self, wanted: Iterable[str]) -> str | None:
        """Return the table's spelling of the first of the `wanted` columns that it has."""
        names = {key: name for name, key in reversed(self.keys.items())}
        return next((names[key] for key in wanted if key in names), None)

    def get(self, kind: _Kind, name: str | None) -> _Sparse:
        """Return a column's cells in the new rows, which count from 0."""
        rows, values = self._whole_column(kind, name or "")
        first = int(rows.searchsorted(self.known_rows)) if self.known_rows else 0
        return _Sparse(rows[first:] - self.known_rows if self.known_rows else rows, values[first:])

    def pop(self, kind: _Kind, name: str | None) -> _Sparse:
        """Return a column's cells in the new rows, and free the column's memory."""
        found = self.get(kind, name)
        self._arrays.pop((kind, name or ""), None)
        return found

    def pop_dense(self, kind: _Kind, name: str | None, default: float) -> NDArray[Any]:
        """Return a value for each new row, with `default` where the column has none."""
        (rows, values), count = self.pop(kind, name), self.rows - self.known_rows
        if len(rows) == count:
            return values
        if not len(rows):
            return np.broadcast_to(np.array(default, values.dtype), count)
        found = np.full(count, default, values.dtype)
        found[rows] = values
        return found

    def digest(self, begin: int, end: int) -> str:
        """Return a digest of the cells from one row up to another."""
        digest = hashlib.sha256()
        for key in sorted(self._arrays):
            rows, values = self._whole_column(*key)
            own = slice(*rows.searchsorted([begin, end]))
            if own.stop > own.start:
                digest.update(ascii(key).encode() + rows[own].tobytes() + values[own].tobytes())
        return digest.hexdigest()[:16]

    def _whole_column(self, kind: _Kind, name: str) -> _Sparse:
        """Return a column's cells of one kind, with those of rows that were read before."""
        rows, values = self._arrays.get((kind, name), (array("i"), array(_TYPES[kind])))
        return _Sparse(np.frombuffer(rows, np.intc), np.frombuffer(values, _TYPES[kind]))

    def _append_cells(self, kind: _Kind, name: str, new: _Sparse) -> None:
        if len(new.rows):
            rows, values = self._arrays.setdefault((kind, name), (array("i"), array(_TYPES[kind])))
            rows.frombytes(new.rows.astype(np.intc).tobytes())
            values.frombytes(new.values.astype(_TYPES[kind]).tobytes())

    def _add_steps(self, name: str, column: BlockColumn) -> None:
        """Keep a column's whole numbers as steps, and note the first few other cells."""
        rows, cells = column
        if isinstance(cells, list):
            steps = list(map(_step, cells))
            is_step = np.array([step is not None for step in steps])
            self._append_cells("step", name, _known(rows, steps, np.int64))
        else:
            is_step = cells == np.floor(cells)
            self._append_cells("step", name, _Sparse(rows[is_step], cells[is_step]))
        faults = self.no_steps.setdefault(name, [])
        for at in np.flatnonzero(~is_step & (rows >= self.known_rows))[: 3 - len(faults)]:
            faults.append((int(rows[at]), excerpt(str(cells[at]))))

    def _add_words(self, name: str, column: BlockColumn, *, is_split: bool, is_used: bool) -> None:
        """Keep a column that names each row's metric or split, as hashes of its words."""
        if isinstance(column.cells, list):
            words = {cell for cell in column.cells if isinstance(cell, str)}
            if is_split:
                words = {word for word in words if layout.SPLIT.fullmatch(word.lower())}
            codes = {word: xxhash.xxh64_intdigest(ascii(word).encode()) >> 1 | 1 for word in words}
            if is_split or is_used:
                self.words |= {code: word for word, code in codes.items()}
            cells = [codes.get(cell) if isinstance(cell, str) else None for cell in column.cells]
            self._append_cells("word", name, _known(column.rows, cells, np.int64))


def _step(cell: object) -> int | None:
    """Return the step in a cell, which may be written as in `20/438`."""
    out_of = _OUT_OF.fullmatch(cell) if isinstance(cell, str) else None
    return whole(out_of[1] if out_of else cell)


def _known(rows: NDArray[Any], cells: list[Any], dtype: Any) -> _Sparse:
    """Return the cells that are not None."""
    if None in cells:
        rows = rows[[cell is not None for cell in cells]]
        cells = [cell for cell in cells if cell is not None]
    return _Sparse(rows, np.array(cells, dtype))


def _numbers(column: BlockColumn) -> _Sparse:
    """Return the cells that are numbers."""
    rows, cells = column
    if not isinstance(cells, list):
        return _Sparse(rows, cells)
    is_plain = set(map(type, cells)) == {float}
    return _known(rows, cells if is_plain else list(map(real, cells)), np.float64)


def _times(column: BlockColumn, numbers: _Sparse) -> _Sparse:
    """Return the cells that are timestamps or dates with a time zone, as seconds since 1970."""
    if len(numbers.rows) < len(column.rows):
        cells = [_parse_date(cell) if (n := real(cell)) is None else n for cell in column.cells]
        numbers = _known(column.rows, cells, np.float64)
    times = moments(numbers.values)
    return _Sparse(numbers.rows, times).where(~np.isnan(times))


def _parse_date(cell: object) -> float | None:
    """Return an ISO date as seconds since 1970, or None unless it has a time zone."""
    try:
        moment = datetime.fromisoformat(cell) if isinstance(cell, str) else None
    except ValueError:
        return None
    return moment.timestamp() if moment and moment.tzinfo else None


def counters_among(keys: dict[str, str]) -> list[str]:
    """Return the columns that are named like a step counter, the likeliest x axis first."""
    ranks: dict[str, float] = {}
    for name, key in keys.items():
        if key in _STEP_COLUMNS:
            ranks[name] = _STEP_COLUMNS.index(key)
        elif other := _OTHER_COUNTER.fullmatch(key):
            ranks[name] = _STEP_COLUMNS.index("episode" if other["coarse"] else "steps") + 0.5
    return sorted(ranks, key=ranks.__getitem__)


def _rising_counter(cells: _Cells) -> str | None:
    """Return the likeliest step column whose values rise, or else the likeliest of all."""
    counters, rising = counters_among(cells.keys), []
    for name in counters:
        if len(steps := cells.get("step", name).values):
            last, rises, falls = cells.trends.get(name, _Trend(int(steps[0])))
            rises += int(steps[0] > last) + int((steps[1:] > steps[:-1]).sum())
            falls += int(steps[0] < last) + int((steps[1:] < steps[:-1]).sum())
            cells.trends[name] = _Trend(int(steps[-1]), rises, falls)
        _, rises, falls = cells.trends.get(name, _Trend(0))
        if rises and rises >= (1 if cells.keys[name] in _STEP_COLUMNS else 5) * falls:
            rising.append(name)
    return next(iter(rising or counters), None)


def _find_axis(cells: _Cells, so_far: _AtNewEpoch) -> tuple[str, _AtNewEpoch]:
    """Choose the x axis: the step column, or the epoch if the step restarts in each epoch."""
    axis, epoch = _rising_counter(cells), cells.column(["epoch"])
    if axis is None:
        raise FormatError("no column counts steps: name one step, iteration or epoch")
    if epoch is None or epoch == axis or so_far["goes_on"]:
        return axis, so_far
    (rows, epochs), (others, steps) = cells.get("number", epoch), cells.get("number", axis)
    epochs = np.append(so_far["last"][:1], epochs[np.isin(rows, others, kind="table")])
    steps = np.append(so_far["last"][1:], steps[np.isin(others, rows, kind="table")])
    is_back = (steps[1:] <= steps[:-1])[epochs[1:] > epochs[:-1]]
    now = _AtNewEpoch(
        last=[*epochs[-1:].tolist(), *steps[-1:].tolist()],
        goes_back=so_far["goes_back"] or bool(is_back.any()),
        goes_on=not is_back.all(),
    )
    return epoch if now["goes_back"] and not now["goes_on"] else axis, now


def _to_curves(
    cells: _Cells, axis: str, trainings: str | None
) -> tuple[dict[str, Points], list[str]]:
    """Build curves from the new cells, and free them. Also describes rows without a step.

    `trainings` is a column such as `fold`, which may tell several trainings apart.
    """
    clock = cells.column(_TIME_COLUMNS)
    has_step = np.zeros(cells.rows - cells.known_rows, bool)
    has_step[cells.get("step", axis).rows] = True
    # A closing summary may give its step under the usual name.
    usual = cells.column(_STEP_COLUMNS[:3]) if cells.keys[axis] not in _STEP_COLUMNS else None
    summaries = cells.get("step", usual).rows.copy()
    steps, times = cells.pop_dense("step", axis, 0), cells.pop_dense("time", clock, np.nan)
    lacks_step, found = np.zeros_like(has_step), dict[str, _Sparse]()
    metrics = _metrics(cells, axis, clock, times)
    if trainings and _starts_again(numbers := cells.get("number", trainings), steps):
        codes = np.zeros(len(steps), np.int64)
        codes[numbers.rows] = np.nan_to_num(numbers.values).clip(0, 2**53)
        metrics = (
            (f"{cells.keys[trainings]}_{number}/{name}", own)
            for name, values in metrics
            if name != trainings
            for number, own in _by_word(values, codes)
        )
    for name, values in metrics:
        lacks_step[values.rows[~has_step[values.rows]]] = True
        if len((own := values.where(has_step[values.rows])).rows):
            name = masked(name)
            found[name] = _merge_by_row(found[name], own) if name in found else own
            check_curve_count(len(found))
    curves = {}
    for name, (rows, own_values) in sorted(found.items(), key=lambda pair: int(pair[1].rows[0])):
        # Metrics that are in every row share their steps and times.
        at = slice(rows[0], rows[-1] + 1) if rows[-1] - rows[0] == len(rows) - 1 else rows
        curves[name] = Points(
            steps[at], own_values, times[at if times.strides[0] else slice(len(rows))], rows
        )
    lacks_step[summaries] = False
    if not cells.known_rows:  # rows above the first point may hold settings
        first_point = min((points.order[0] for points in curves.values()), default=len(steps))
        lacks_step[:first_point] = False
    rows = (np.flatnonzero(lacks_step)[:3] + cells.known_rows).tolist()
    faults = {row: f"row {row + 1} has no {axis}" for row in rows}
    for row, cell in cells.no_steps.get(axis, ()):
        faults[row] = f"row {row + 1}: {cell} is not a whole {axis}"
    return curves, [faults[row] for row in sorted(faults)]


def _starts_again(numbers: _Sparse, steps: NDArray[Any]) -> bool:
    """Return whether the steps stop rising where a column's number changes, as with a new fold."""
    rises = np.diff(steps[numbers.rows])[np.diff(numbers.values) != 0] > 0
    return bool(not rises.all() and rises.mean() <= 0.5)


def _metrics(
    cells: _Cells, axis: str, clock: str | None, times: NDArray[np.float64]
) -> Iterator[tuple[str, _Sparse]]:
    """Yield each metric's name and values, from a table with a column for each metric or with name
    and value columns."""
    value = cells.column(["value"])
    labels = cells.pop_dense("word", value and cells.column(_NAME_COLUMNS), 0)
    splits = cells.pop_dense("word", cells.column(_SPLIT_COLUMNS), 0)
    for name in cells.keys:
        column = cells.pop("number", name)
        cells.pop("step", name)
        if name == axis:
            continue
        if name == clock:  # what is no time of day is a duration, and so a metric
            column = column.where(np.isnan(times[column.rows]))
        for label, own in _by_word(column, labels):
            if label and name != value:
                continue
            metric = cells.words[label] if label else name
            if metric == "epoch":
                yield metric, own
                continue
            for split, part in _by_word(own, splits):
                yield f"{cells.words[split]}/{metric}" if split else metric, part


def _by_word(column: _Sparse, codes: NDArray[np.int64]) -> Iterator[tuple[int, _Sparse]]:
    """Group a column's cells by their row's code for a metric or split name. 0 means none."""
    rows, values = column
    if not len(rows) or not codes.strides[0]:
        yield 0, column
        return
    order = codes[rows].argsort(kind="stable")
    own = codes[rows[order]]
    for chosen in np.split(order, np.flatnonzero(own[1:] != own[:-1]) + 1):
        yield int(codes[rows[chosen[0]]]), _Sparse(rows[chosen], values[chosen])


def _merge_by_row(first: _Sparse, second: _Sparse) -> _Sparse:
    """Merge the cells of two sparse columns, in the order of their rows."""
    rows, values = map(np.concatenate, zip(first, second, strict=True))
    order = rows.argsort(kind="stable")
    return _Sparse(rows[order], values[order])
