"""Sums up a long curve in blocks, which are stored, so that scoring reads only its new points.

A block is a power of two of points, by their position in a series. Its sums are added up in pairs,
so they come out the same to the last bit, in whatever portions the points arrived.
"""

import json
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from registry.store.tables import BlocksRow, SeriesRow

#: A series' steps and values from one position up to another, in the order they were logged.
PointReader = Callable[[SeriesRow, int, int], tuple[NDArray[np.int64], NDArray[np.float64]]]
Blocks = NDArray[Any]
StepValue = tuple[int, float]

#: Sums are scaled, so that numbers near the largest that there is don't overflow.
SCALE = 2.0**-40
_MOST_BLOCKS = 2000
_SLICE = 1 << 18
_LOW, _HIGH = -(2**63), 2**63 - 1
#: Each field, with how two blocks make one, and its value for no points.
_FIELDS: dict[str, tuple[str, np.ufunc, float]] = {
    # The highest step, and the number of different ones, finite or not.
    "end": ("<i8", np.maximum, _LOW),
    "distinct": ("<i4", np.add, 0),
    # The rest is of the finite points.
    "count": ("<i4", np.add, 0),
    "first": ("<i8", np.minimum, _HIGH),
    "last": ("<i8", np.maximum, _LOW),
    "steps": ("<f8", np.add, 0),
    "values": ("<f8", np.add, 0),
    "logarithms": ("<f8", np.add, 0),
    "lowest": ("<f8", np.minimum, np.inf),
    "highest": ("<f8", np.maximum, -np.inf),
}
_BLOCK = np.dtype([(name, kind) for name, (kind, _, _) in _FIELDS.items()])


def width_for(points: int) -> int:
    """Return how many points go into each block of a curve with that many."""
    return 1 << ((points - 1) // _MOST_BLOCKS).bit_length()


class SeriesBlocks:
    """One series in blocks, without its points from the step `cut` on."""

    def __init__(
        self,
        read: PointReader,
        series: SeriesRow,
        cut: int | None,
        width: int,
        stored: BlocksRow | None,
    ) -> None:
        self._read_points, self._series, self._cut, self.width = read, series, cut, width
        self.first = series.first_step or 0
        notes = json.loads(stored.notes) if stored else {}
        if stored is None or notes["cut"] != cut or notes["width"] > width:
            notes = {"points": 0, "width": width, "rises": True, "around": []}
        #: Its steps never go back. Otherwise the blocks are of no use.
        self.rises: bool = notes["rises"]
        self.blocks = np.frombuffer(stored.blocks if stored and notes["points"] else b"", _BLOCK)
        self._known: dict[int, list[StepValue]] = dict(notes["around"])
        self._asked: dict[int, list[StepValue]] = {}
        self._read: tuple[int, NDArray[np.int64], NDArray[np.float64]] | None = None
        if self.rises and (notes["points"], notes["width"]) != (series.points, width):
            factor, whole = width // notes["width"], notes["points"] // width
            self._extend(_merged(self.blocks[: whole * factor], factor))

    def row(self) -> BlocksRow:
        """Build the database row that stores these blocks."""
        notes = {"points": self._series.points, "width": self.width, "cut": self._cut}
        return BlocksRow(
            run_id=self._series.run_id,
            series_id=self._series.series_id,
            is_cut=self._cut is not None,
            notes=json.dumps(notes | {"rises": self.rises, "around": sorted(self._asked.items())}),
            blocks=self.blocks.tobytes(),
        )

    def around(self, step: int) -> list[StepValue]:
        """Return the logged point just below a step, and the first that is not below it."""
        if step not in self._known:
            ends = self.blocks["end"][self.blocks["end"] > _LOW]
            at = int(ends.searchsorted(step))
            found = [] if at == len(ends) else [self._last_of(ends, self._step_in(at, step, 0))]
            below = self._step_in(at, step, -1) if at < len(ends) else None
            if below is not None or at:
                found.insert(0, self._last_of(ends, int(ends[at - 1]) if below is None else below))
            if not found or not step <= found[-1][0] < ends[-1]:
                return found  # later points can change it
            self._known[step] = found
        self._asked[step] = self._known[step]
        return [(at, value) for at, value in self._known[step]]

    def _step_in(self, block: int, step: int, shift: int) -> Any:
        """Return a block's first step at or after `step`, or with `shift` -1 the one before."""
        steps = self._points(block)[0]
        at = int(steps.searchsorted(step)) + shift
        return int(steps[at]) if at >= 0 else None

    def _last_of(self, ends: NDArray[np.int64], step: int) -> StepValue:
        """Return the last point that was logged at a step."""
        block = min(int(ends.searchsorted(step, "right")), len(ends) - 1)
        if self._points(block)[0][0] > step:
            block -= 1
        steps, values = self._points(block)
        return step, float(values[steps.searchsorted(step, "right") - 1])

    def _points(self, block: int) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
        """Load the steps and values of one block. The last block read is cached."""
        if self._read is None or self._read[0] != block:
            begin = block * self.width
            self._read = block, *self._read_points(self._series, begin, begin + self.width)
        return self._read[1:]

    def _extend(self, whole: Blocks) -> None:
        """Set `blocks` to the full blocks `whole`, plus summaries of the points after them."""
        parts, size = [whole], max(_SLICE, self.width)
        for begin in range(len(whole) * self.width, self._series.points, size):
            steps, values = self._read_points(self._series, max(begin - 1, 0), begin + size)
            if (steps[1:] < steps[:-1]).any():
                self.rises, self.blocks = False, whole[:0]
                return
            is_new = np.append(True, steps[1:] > steps[:-1])
            own = slice(1 if begin else 0, None)
            parts.append(self._summarized(steps[own], values[own], is_new[own]))
        self.blocks = np.concatenate(parts)

    def _summarized(
        self, steps: NDArray[np.int64], values: NDArray[np.float64], is_new: NDArray[np.bool_]
    ) -> Blocks:
        """Summarize points in blocks. `is_new` marks each point that begins a new step."""
        is_kept = np.ones(len(steps), bool) if self._cut is None else steps < self._cut
        is_finite = is_kept & np.isfinite(values)
        logarithms = np.log(np.where(values > 0, values, 1))
        cells: tuple[Any, ...] = (
            steps,
            is_new,
            1,
            steps,
            steps,
            steps * 1.0,
            values * SCALE,
            logarithms,
            values,
            values,
        )
        blocks = np.empty(-(-len(steps) // self.width), _BLOCK)
        for (name, (kind, join, nothing)), column in zip(_FIELDS.items(), cells, strict=True):
            padded = np.full(len(blocks) * self.width, nothing, kind)
            counts = is_kept if name in ("end", "distinct") else is_finite
            np.copyto(padded[: len(steps)], column, where=counts)
            blocks[name] = _in_pairs(padded, join, self.width)
        return blocks


def _merged(blocks: Blocks, factor: int) -> Blocks:
    """Merge each `factor` blocks into one."""
    merged = np.empty(len(blocks) // factor, _BLOCK)
    for name, (_, join, _) in _FIELDS.items():
        merged[name] = _in_pairs(blocks[name], join, factor)
    return merged


def _in_pairs(cells: NDArray[Any], join: np.ufunc, factor: int) -> NDArray[Any]:
    """Reduce each `factor` neighbouring cells to one, by applying `join` to pairs."""
    for _ in range(factor.bit_length() - 1):
        cells = join(cells[0::2], cells[1::2])
    return cells
