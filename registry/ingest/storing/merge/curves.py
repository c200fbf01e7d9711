"""Appends new points to stored series."""

import math
import zlib
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from registry.ingest.storing.merge.context import Merge
from registry.plugins.records import Behavior, Curve, Launch
from registry.store import values
from registry.store.points import NewPoints
from registry.store.run_rows import RunRows
from registry.store.tables import LaunchParamRow, LaunchRow, SeriesRow

_SLICE = 100_000


class PointsAreMissing(Exception):
    """A reading left out points as already stored, and they are not."""


def merge_curves(merge: Merge, pairs: list[tuple[LaunchRow, Launch]], marks: set[str]) -> None:
    """Append each launch's new points to its series, and drop launches with nothing left.

    `marks` are those that the files have now.
    """
    rows = merge.rows
    spare = {(row.launch_id, row.name, row.source): row for row in rows[SeriesRow]}
    series = [
        row
        for launch_row, launch in pairs
        for key, curves in _grouped(launch.curves).items()
        if (row := _extend(merge, launch_row, key, curves, spare)) is not None
    ]
    shown = {row.launch_id for row, _ in pairs}
    launches = {
        row.launch_id: row if row.launch_id in shown else replace(row, remembered=True)
        for row in rows[LaunchRow]
        if row.launch_id in shown or (merge.file_history.trusts(row) and row.key not in marks)
    }
    # A table's points can be given to another launch, or be found in an event file after all.
    reported = {(launches[s.launch_id].behavior, s.name, s.first_step): s for s in series}
    repeated = set()
    for row in (row for row in spare.values() if row.launch_id in launches):
        twin = reported.get((launches[row.launch_id].behavior, row.name, row.first_step))
        if twin and not row.source and _begins(twin, row.first_value, row.last_step):
            repeated.add(row.launch_id)
        elif merge.file_history.trusts(row):
            series.append(replace(row, remembered=True))
    for launch_id in repeated - shown - {row.launch_id for row in series}:
        del launches[launch_id]
    rows[SeriesRow], rows[LaunchRow] = series, list(launches.values())
    rows[LaunchParamRow] = [row for row in rows[LaunchParamRow] if row.launch_id in launches]


def _extend(
    merge: Merge,
    launch: LaunchRow,
    key: tuple[str, str],
    curves: list[Curve],
    spare: dict[tuple[int, str, str], SeriesRow],
) -> SeriesRow | None:
    """Add one metric's new points to its stored series, or start a new one if they differ."""
    points = _concatenate(curves)
    total = points.position + len(points.steps)
    if not total:
        return None
    row = spare.pop((launch.launch_id, *key), None)
    # A log that has become shorter was cut, and what it held before is kept.
    if row is not None and total < row.points:
        if not merge.file_history.trusts(row):
            row = None
    elif row is not None and _differs(points, row, in_time=True):
        row = None
    if row is not None and points.position and curves[0].first_step not in (None, row.first_step):
        raise PointsAreMissing  # the stored points were shifted to other steps
    # Such a log may since have grown by other points than those that it lost.
    is_regrown = row is not None and row.remembered and total >= row.points and len(points.steps)
    if points.position > (row.points if row and not is_regrown else 0):
        raise PointsAreMissing
    if row is None:
        row = SeriesRow(
            series_id=merge.new_id("series"),
            run_id=merge.run_id,
            launch_id=launch.launch_id,
            name=key[0],
            source=key[1],
        )
    row.remembered = total < row.points
    if total > row.points:
        new = slice(row.points - points.position, None)
        merge.points.append(
            NewPoints(
                row.series_id, row.points, points.steps[new], points.values[new], points.times[new]
            )
        )
        _update_summary(row, merge.points[-1])
    return row


def without_repeats(merge: Merge, behaviors: dict[str, Behavior]) -> dict[str, list[Launch]]:
    """Return each behavior's launches, without those that repeat a deleted event file.

    A table of the same points would otherwise be taken for a new launch.
    """
    found = {}
    for name, behavior in behaviors.items():
        keys = {values.label(launch.key) for launch in behavior.launches}
        stored = [row for row in merge.rows[LaunchRow] if row.behavior == name]
        gone = {
            row.launch_id
            for row in stored
            if row.key not in keys and merge.file_history.trusts(row)
        }
        logged = [row for row in merge.rows[SeriesRow] if row.launch_id in gone and row.source]
        reached = max((row.last_step or 0 for row in stored), default=0)
        found[name] = [
            launch
            for launch in behavior.launches
            if launch.started_at
            or (launch.last_step or 0) > reached
            or not any(_is_start_of(row, curve) for row in logged for curve in launch.curves)
        ]
    return found


def _is_start_of(row: SeriesRow, curve: Curve) -> bool:
    """Return whether a curve has a stored series' name, first step and first value."""
    is_same = row.name == curve.name and len(curve.steps) and row.first_step == curve.steps[0]
    return bool(is_same) and _begins(row, float(curve.values[0]), row.last_step)


def _begins(row: SeriesRow, first_value: float | None, last_step: int | None) -> bool:
    """Return whether a series starts with this value, to float32's precision, and gets as far."""
    is_close = math.isclose(row.first_value or 0, first_value or 0, rel_tol=1e-6)
    return is_close and (row.last_step or 0) >= (last_step or 0)


def continues_log(stored: RunRows, behaviors: list[Behavior]) -> bool:
    """Return whether a stored launch's curves are the start of those that the files have now."""
    ids = {(row.behavior, row.key): row.launch_id for row in stored[LaunchRow]}
    series = {(row.launch_id, row.name, row.source): row for row in stored[SeriesRow]}

    def series_continue(launch_id: int | None, launch: Launch) -> Iterator[bool]:
        """Yield for each of a launch's stored series whether its new curve begins with it."""
        for key, curves in _grouped(launch.curves).items():
            if (row := series.get((launch_id or 0, *key))) is not None:
                yield not _differs(_concatenate(curves), row)

    launches = ((behavior.name or "", each) for behavior in behaviors for each in behavior.launches)
    return any(
        set(series_continue(ids.get((name, values.label(launch.key))), launch)) == {True}
        for name, launch in launches
    )


def _grouped(curves: list[Curve]) -> dict[tuple[str, str], list[Curve]]:
    """Group curves by name and source file."""
    groups: dict[tuple[str, str], list[Curve]] = {}
    for curve in curves:
        groups.setdefault((values.label(curve.name), values.label(curve.source)), []).append(curve)
    return groups


def _concatenate(curves: list[Curve]) -> NewPoints:
    """Join the curves of one metric into arrays. Implausible times become NaN."""

    def join_arrays(parts: list[np.ndarray]) -> np.ndarray:
        return np.concatenate(parts) if parts[1:] else parts[0]

    def times_of(curve: Curve) -> np.ndarray:
        if curve.times is None:
            return np.broadcast_to(np.nan, len(curve.steps))
        times = np.asarray(curve.times, np.float64)
        is_time = (times > 0) & (times < values.LAST_TIME)
        return times if is_time.all() else np.where(is_time, times, np.nan)

    steps = join_arrays([np.asarray(c.steps, np.int64) for c in curves])
    numbers = join_arrays([np.asarray(c.values, np.float64) for c in curves])
    times = join_arrays(list(map(times_of, curves)))
    if not len(steps) == len(numbers) == len(times):
        raise ValueError(f"the curve {curves[0].name} has more steps than values, or fewer")
    return NewPoints(0, curves[0].start, steps, numbers, times)


def _checksum(steps: np.ndarray, numbers: np.ndarray, previous: int) -> int:
    """Extend a CRC-32 over these steps and values."""
    for at in range(0, len(steps), _SLICE):
        part = slice(at, at + _SLICE)
        pairs = np.array((steps[part], numbers[part].view(np.int64))).T
        previous = zlib.crc32(pairs.tobytes(), previous)
    return previous


def _differs(points: NewPoints, row: SeriesRow, *, in_time: bool = False) -> bool:
    """Return whether newly read points differ from a stored series over its length. `in_time`
    compares times too.

    Points that a reading left out are taken on trust.
    """
    if points.position:
        return False
    stored = slice(row.points)
    is_same = row.checksum == _checksum(points.steps[stored], points.values[stored], 0)
    if in_time and row.times_checksum is not None:
        is_same &= row.times_checksum == zlib.crc32(points.times[stored].tobytes())
    return not is_same


def _update_summary(row: SeriesRow, points: NewPoints) -> None:
    """Update a series' count, checksums, ends and extremes with new points."""
    steps, numbers = points.steps, points.values
    if not row.points:
        row.first_step, row.first_value = int(steps[0]), values.number(float(numbers[0]))
    row.last_step, row.last_value = int(steps[-1]), values.number(float(numbers[-1]))
    row.points += len(steps)
    row.checksum = _checksum(steps, numbers, row.checksum)
    if row.times_checksum is not None:
        row.times_checksum = zlib.crc32(points.times.tobytes(), row.times_checksum)
    finite = np.isfinite(numbers)
    if not finite.all():
        if row.nonfinite_step is None:
            row.nonfinite_step = int(steps[~finite][0])
        steps, numbers = steps[finite], numbers[finite]
    if len(numbers):
        low, high = numbers.argmin(), numbers.argmax()
        if row.lowest is None or numbers[low] < row.lowest:
            row.lowest, row.lowest_step = float(numbers[low]), int(steps[low])
        if row.highest is None or numbers[high] > row.highest:
            row.highest, row.highest_step = float(numbers[high]), int(steps[high])
