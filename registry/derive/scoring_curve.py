"""Looks checkpoints up on the curve that scores them, each in the launch that saved it.

A short curve is loaded whole at every change. A long one is smoothed from the means of equal
stretches, so all points of a repeated step count, and not only the last.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import sqlalchemy as sa
from numpy.typing import NDArray

from registry.curves.metrics import is_validation_loss
from registry.curves.smoothing import Level, SteadyCurve, spans_magnitudes
from registry.derive.curve_blocks import SCALE, PointReader, SeriesBlocks, StepValue, width_for
from registry.store.points import NewPoints, read_points
from registry.store.tables import BlocksRow, CheckpointRow, LaunchRow, SeriesRow

#: A curve with more points is scored from its blocks.
LONG = 50_000
#: Unless so few of them have finite points that were not abandoned.
_FEWEST_BLOCKS = 200
#: A series, and the step from which its points don't count.
_CutSeries = tuple[SeriesRow, int | None]


def point_reader(connection: sa.Connection, unsaved: Sequence[NewPoints]) -> PointReader:
    """Return a function that reads a series' points, also those not yet in the database."""
    by_series = {each.series_id: each for each in unsaved}

    def read(
        series: SeriesRow, begin: int, end: int
    ) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
        new = by_series.get(series.series_id)
        stored = new.position if new else series.points
        own = slice(max(begin - stored, 0), max(end - stored, 0))
        if new is not None and begin >= stored:
            return new.steps[own], new.values[own]
        old = read_points(connection, [series.series_id], begin, min(end, stored))
        if new is None:
            return old["step"], old["value"]
        return np.append(old["step"], new.steps[own]), np.append(old["value"], new.values[own])

    return read


@dataclass
class StepCurve:
    """One value for each step, in the order of steps. Some may be NaN or infinite."""

    steps: NDArray[np.int64]
    values: NDArray[np.float64]

    @cached_property
    def finite(self) -> NDArray[Any]:
        """Return the finite points, as rows of a step and a value."""
        return np.column_stack([self.steps, self.values])[np.isfinite(self.values)]

    @cached_property
    def steady(self) -> SteadyCurve:
        """Return the smoothed curve."""
        return SteadyCurve(self.finite)

    @cached_property
    def _usual_gap(self) -> float:
        """Return the median number of steps between two points."""
        gaps = np.diff(self.steps.astype(float))
        return float(np.median(gaps)) if len(gaps) else max(1, int(self.steps[0]) // 10)

    def ends(self) -> list[int]:
        """Return the first and the last step with a finite value."""
        return list(map(int, self.steps[np.isfinite(self.values)][[0, -1]]))

    def extreme(self, sign: int) -> int:
        """Return the step with the highest smoothed value, or with `sign` -1 the lowest."""
        return self.steady.extreme(sign)

    def _around(self, step: int) -> list[StepValue]:
        """Return the points just before and from a step, as pairs of step and value."""
        at = int(self.steps.searchsorted(step))
        near = slice(max(at - 1, 0), at + 1)
        return list(zip(self.steps[near].tolist(), self.values[near].tolist(), strict=True))

    def nearest(self, step: int, *, exact: bool = False) -> float | None:
        """Return the value nearest to a step: within the usual gap, or at it if `exact`."""
        close = min(self._around(step), key=lambda point: abs(point[0] - step), default=None)
        if close is None:
            return None
        if close[0] != step and (exact or abs(close[0] - step) > self._usual_gap):
            return None
        return close[1]

    def level(self, step: int) -> Level | None:
        """Return the smoothed value at a step, or None where training had diverged."""
        value = self.nearest(step)
        return self.steady.at(step) if value is None or np.isfinite(value) else None


class LongStepCurve(StepCurve):
    """A curve of the means of equal stretches. `nearest` still gives logged values."""

    def __init__(self, series: list[SeriesBlocks]) -> None:
        self._series = [each for each in series if each.blocks["distinct"].any()]
        blocks = np.concatenate([each.blocks for each in series])
        self._blocks = blocks = np.sort(blocks[blocks["count"] > 0], order="first", kind="stable")
        counts = blocks["count"].astype(np.int64)
        stretches = max(counts.sum() // series[0].width, 1)
        shares = (2 * counts.cumsum() - counts) * stretches // (2 * counts.sum())
        begins = np.unique(shares, return_index=True)[1]

        def mean_of_blocks(name: str) -> NDArray[np.float64]:
            return np.add.reduceat(blocks[name], begins) / np.add.reduceat(counts, begins)

        lowest = np.minimum.reduceat(blocks["lowest"], begins)
        highest = np.maximum.reduceat(blocks["highest"], begins)
        with np.errstate(over="ignore"):
            values = np.clip(mean_of_blocks("values") / SCALE, lowest, highest)
            peaked = np.where(highest == highest.max(), highest, values)
            if lowest.min() > 0 and spans_magnitudes(peaked):
                values = np.clip(np.exp(mean_of_blocks("logarithms")), lowest, highest)
        steps, once = np.unique(
            np.clip(mean_of_blocks("steps"), -9e18, 9e18).astype(np.int64), return_index=True
        )
        super().__init__(steps, values[once])

    @cached_property
    def _usual_gap(self) -> float:
        """Estimate the median number of steps between two points."""
        paced = self._blocks[self._blocks["count"] > 1]
        gaps = np.minimum(paced["count"] - 1, np.maximum(paced["distinct"], 1))
        return float(np.median((paced["last"] * 1.0 - paced["first"]) / gaps)) if len(paced) else 1

    def ends(self) -> list[int]:
        """Return the first and the last step."""
        return [int(self._blocks["first"][0]), int(self._blocks["last"].max())]

    def extreme(self, sign: int) -> int:
        """Return the step with the highest smoothed value, or with `sign` -1 the lowest."""
        step = self.steady.extreme(sign)
        return min((at for at, _ in self._around(step) if at >= step), default=step)

    @cached_property
    def _spans(self) -> NDArray[np.int64]:
        """Return the first and the last step of each series."""
        return np.array([(each.first, each.blocks["end"].max()) for each in self._series])

    def _around(self, step: int) -> list[StepValue]:
        """Return the points on both sides of a step, as pairs of step and value."""
        firsts, ends = self._spans.T
        is_near = (firsts <= step) & (step <= ends)
        is_near |= ends == ends[ends < step].max(initial=ends.min())
        is_near |= firsts == firsts[firsts > step].min(initial=firsts.max())
        near = (self._series[at] for at in np.flatnonzero(is_near))
        return sorted(dict(point for each in near for point in each.around(step)).items())


class ScoringCurve:
    """One metric of a behavior over all its launches."""

    def __init__(
        self,
        read: PointReader,
        series: list[SeriesRow],
        launches: list[LaunchRow],
        stored: list[BlocksRow],
    ) -> None:
        self._read, self._launches = read, launches
        self._followed: list[_CutSeries] = [(row, row.abandoned_from) for row in series]
        self._series: dict[int | None, list[SeriesRow]] = defaultdict(list)
        for row in series:
            self._series[row.launch_id].append(row)
        total = sum(row.points for row in series)
        self._width = width_for(total) if total > LONG else None
        self._stored = {(row.series_id, row.is_cut): row for row in stored}
        self._blocks: dict[tuple[int, int | None], SeriesBlocks] = {}
        self._points: dict[int, tuple[NDArray[np.int64], NDArray[np.float64]]] = {}
        self._curves: dict[tuple[int, bool], StepCurve] = {}
        #: By checkpoint id, for those that lie on the curve: the step there.
        self._steps: dict[int, int] = {}
        self._savers: dict[int, int | None] = {}
        self._is_exact = False
        self._numbered: set[int] = set()

    @cached_property
    def followed(self) -> StepCurve:
        """Return the curve across all launches, without the steps that a resume trained again."""
        return self._joined(self._followed, _FEWEST_BLOCKS)

    def blocks(self) -> list[BlocksRow]:
        """Return the block summaries of long series, to store for the next ingest."""
        cuts = {row.series_id: cut for row, cut in self._followed}
        used = self._blocks.items()
        return [each.row() for (series_id, cut), each in used if cut in (None, cuts[series_id])]

    def place(
        self, checkpoints: list[CheckpointRow], numbered: set[int], *, by_curve_step: bool
    ) -> None:
        """Work out each checkpoint's step on the curve, and the launch that saved it.

        One that several launches can have saved is left off. Where the launch is settled, it is
        kept in `launch_id`, so that a later launch that leaves the file alone does not take it.
        `numbered` has the ids of those that are named after their step or epoch.
        """
        self._steps, self._is_exact, self._numbered = {}, by_curve_step, numbered
        at_step: dict[int, list[CheckpointRow]] = defaultdict(list)
        for checkpoint in checkpoints:
            step = checkpoint.curve_step if by_curve_step else checkpoint.step
            if step is not None:
                at_step[step].append(checkpoint)
        latest = self._launches[-1].launch_id if self._launches else None
        for step, saved in at_step.items():
            passing = self._passing(step)
            known = {c.checkpoint_id: c.launch_id for c in saved if c.launch_id in passing}
            for checkpoint in saved:
                saver = self._saver(checkpoint, step, passing, saved, known)
                if saver is not None or len(passing) < 2:
                    self._steps[checkpoint.checkpoint_id] = step
                self._savers[checkpoint.checkpoint_id] = saver
                # A later launch may have saved it, and not yet have written its log that far.
                if saver == latest or len(passing) > 1:
                    checkpoint.launch_id = saver

    def _passing(self, step: int) -> list[int]:
        """Return the ids of the launches that trained through a step, oldest first."""
        passing = []
        for row, _ in self._followed:
            first, last = row.first_step or 0, row.last_step or 0
            # A loop may log a step before it counts it, and save afterwards.
            is_sparse = not self._is_exact and last - first > 2 * row.points
            if first <= step <= last + is_sparse:
                passing.append(row.launch_id)
        return list(dict.fromkeys(passing))

    def _saver(
        self,
        checkpoint: CheckpointRow,
        step: int,
        passing: list[int],
        saved: list[CheckpointRow],
        known: dict[int, int],
    ) -> int | None:
        """Return the id of the launch that saved a checkpoint, or None if that is unclear.

        `passing` are the launches that trained through its step.

        `saved` are all checkpoints at its step, and `known` has the launches settled for them.
        """
        saved_at = 0 if self._is_exact else checkpoint.created_at or 0
        if begun := [each for each in self._launches if 0 < (each.started_at or 0) <= saved_at]:
            return begun[-1].launch_id
        if len(passing) < 2:
            return next(iter(passing), None)
        values = {each: self._of_launch(each, alone=True).nearest(step) for each in passing}
        if (own := checkpoint.own_score) is not None:
            for launch_id, value in reversed(values.items()):
                if value is not None and math.isclose(value, own, rel_tol=1e-4):
                    return launch_id
        if checkpoint.checkpoint_id in known:
            return known[checkpoint.checkpoint_id]
        if len(left := [each for each in passing if each not in known.values()]) == 1:
            return left[0]
        # A file such as `model.pt` is from where a launch ended or did best. The last may have
        # crashed before it saved, or have used another name.
        likely = [each for each in passing if step in self._likely_save_steps(each)]
        if likely and likely[-1] != passing[-1] and checkpoint.checkpoint_id not in self._numbered:
            return None
        # A launch overwrites the file of a step that it passes again, unless both are there.
        rivals = [c for c in saved if c is not checkpoint and (c.on_disk or not checkpoint.on_disk)]
        return passing[-1] if not rivals or len(set(values.values())) == 1 else None

    def _likely_save_steps(self, launch_id: int) -> set[int | None]:
        """Return the steps at which a launch's curve ended, and was lowest and highest."""
        series = self._series[launch_id]
        return {at for row in series for at in (row.last_step, row.lowest_step, row.highest_step)}

    def clear(self) -> None:
        """Forget the checkpoints' steps on the curve, for when its x axis is in another unit."""
        self._steps = {}

    def score(self, checkpoint: CheckpointRow) -> float | None:
        """Return the curve's logged value at or near a checkpoint, to use as its score."""
        if (step := self._steps.get(checkpoint.checkpoint_id)) is None:
            return None
        value, saver = None, self._savers[checkpoint.checkpoint_id]
        if saver is not None and (checkpoint.created_at or self._is_abandoned(checkpoint)):
            own = self._of_launch(saver, alone=True)
            value = own.nearest(step, exact=self._is_exact)
        if value is None and not self._is_abandoned(checkpoint):
            value = self.followed.nearest(step, exact=self._is_exact)
        return value if value is not None and np.isfinite(value) else None

    def is_between_points(self, checkpoint: CheckpointRow) -> bool:
        """Return whether a checkpoint lies on the curve at a step that has no point."""
        step = self._steps.get(checkpoint.checkpoint_id)
        return step is not None and self.followed.nearest(step, exact=True) is None

    def level(self, checkpoint: CheckpointRow) -> Level | None:
        """Return the smoothed score at a checkpoint, along the launches that led to it."""
        if (step := self._steps.get(checkpoint.checkpoint_id)) is None:
            return None
        saver = self._savers[checkpoint.checkpoint_id]
        if saver is not None and self._is_abandoned(checkpoint):
            return self._of_launch(saver, alone=False).level(step)
        return self.followed.level(step)

    def _is_abandoned(self, checkpoint: CheckpointRow) -> bool:
        """Return whether a later launch trained through a checkpoint's step again."""
        step, saver = self._steps[checkpoint.checkpoint_id], self._savers[checkpoint.checkpoint_id]
        cuts = [row.abandoned_from for row in self._series[saver]]
        is_abandoned = any(cut is not None and cut <= step for cut in cuts)
        return is_abandoned or saver in self._passing(step)[:-1]

    def _of_launch(self, launch_id: int, *, alone: bool) -> StepCurve:
        """Return a launch's curve, after the earlier launches' points unless `alone` is set."""
        if (launch_id, alone) not in self._curves:
            parts: list[_CutSeries] = [(row, None) for row in self._series[launch_id]]
            if parts and not alone:
                first = min(self._span(row, None)[0] for row, _ in parts)
                spans = ((row, cut, *self._span(row, cut)) for row, cut in self._followed)
                before = [
                    (row, cut if end < first else first)
                    for row, cut, begin, end in spans
                    if begin < first
                ]
                parts = [*before, *parts]
            self._curves[launch_id, alone] = self._joined(parts, 1 if alone else _FEWEST_BLOCKS)
        return self._curves[launch_id, alone]

    def _joined(self, parts: list[_CutSeries], fewest_blocks: int) -> StepCurve:
        """Join series into one curve, with the last value of each step."""
        if self._width is not None:
            series = [self._in_blocks(*part, self._width) for part in parts]
            filled = sum(int(each.blocks["count"].sum()) for each in series) // self._width
            if filled >= fewest_blocks and all(each.rises for each in series):
                return LongStepCurve(series)
        kept = [self._up_to(*part) for part in parts]
        steps = np.concatenate([np.empty(0, np.int64), *(steps for steps, _ in kept)])
        values = np.concatenate([np.empty(0), *(values for _, values in kept)])
        steps, last = np.unique(steps[::-1], return_index=True)
        return StepCurve(steps, values[::-1][last])

    def _in_blocks(self, row: SeriesRow, cut: int | None, width: int) -> SeriesBlocks:
        """Return a series summarized in blocks of `width` points, reusing stored blocks."""
        if (key := (row.series_id, cut)) not in self._blocks:
            stored = self._stored.get((row.series_id, cut is not None))
            self._blocks[key] = SeriesBlocks(self._read, row, cut, width, stored)
        return self._blocks[key]

    def _up_to(
        self, row: SeriesRow, cut: int | None
    ) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
        """Return a series' steps and values below the step `cut`."""
        if row.series_id not in self._points:
            steps, values = self._read(row, 0, row.points)
            if is_validation_loss(row.name) and values.any():  # a 0 stands for a skipped one
                steps, values = steps[values != 0], values[values != 0]
            self._points[row.series_id] = steps, values
        steps, values = self._points[row.series_id]
        return (steps, values) if cut is None else (steps[steps < cut], values[steps < cut])

    def _span(self, row: SeriesRow, cut: int | None) -> tuple[int, int]:
        """Return a series' lowest and highest step. If all are cut off, both are beyond any."""
        if self._width is not None and (series := self._in_blocks(row, cut, self._width)).rises:
            end = int(series.blocks["end"].max())
            steps = np.array([series.first, end] if end >= series.first else [])
        else:
            steps = self._up_to(row, cut)[0]
        return (int(steps.min()), int(steps.max())) if len(steps) else (2**63, 2**63)
