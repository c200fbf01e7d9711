"""Follows a W&B log, and turns its rows into curves over the columns that count their steps.

The log is read from the top again after a new metric, or when a metric gets another x axis. If a
later launch counts its calls to `log` from 0 again, as an offline resume does, the count is
continued, and the log is read from the top at every change.
"""

import re
from array import array
from collections import Counter
from copy import deepcopy
from dataclasses import fields
from fnmatch import fnmatchcase
from functools import partial
from typing import TYPE_CHECKING, Any, BinaryIO

from registry.base.masking import masked
from registry.formats.wandb import LoggedValues, WandbLog, read_records
from registry.plugins import logs
from registry.plugins.cache import LOG, Note
from registry.plugins.files import RunFiles, cache_of
from registry.plugins.launches import make_points
from registry.plugins.logs import LaunchLog, LogChunk

if TYPE_CHECKING:
    from numpy.typing import NDArray

#: W&B's own step counts calls to `log`.
_CALLS = "_step"
#: Points that are copied from event files come with their step, though no record says so.
_SYNCED = "global_step"


def follow_wandb_log(files: RunFiles, path: str) -> tuple[WandbLog, list[LaunchLog], set[str]]:
    """Read what was appended to a W&B log since the last ingest.

    Returns what it says of the run, each launch's part, and the metrics whose steps count
    something else than those of the rest.
    """
    new: logs.PointsByLaunch = []

    def read_new_records(stream: BinaryIO, earlier: Note) -> Note:
        read = partial(read_chunk, stream, files.size(path))
        note, new[:] = logs.follow_file(stream, files.size(path), read, earlier.get("value"))
        return note

    if path not in files or not (
        note := cache_of(files).note(LOG, path, read_new_records).get("value")
    ):
        return WandbLog(), [], set()
    bookmark, parts = note["bookmark"], logs.training_logs(note, new)
    for curve in (curve for part in parts for curve in part.curves):
        curve.counts_calls = bookmark["axes"][curve.name] in (None, _CALLS)
    return _restore(bookmark), parts, set(bookmark["other_units"])


def read_chunk(stream: BinaryIO, size: int, then: dict[str, Any] | None) -> LogChunk | None:
    """Read a log's curves from the top, or from the bookmark `then`.

    Gives None if the new records may change the steps of earlier points.
    """
    log = _restore(then) if then else WandbLog()
    if log.offset is None:
        return None
    known_rows = log.rows
    read_records(stream, log, size)
    if then and (log.columns.keys() != then["last"].keys() or log.axes != then["log"]["axes"]):
        return None
    axes, curves, counts = {}, {}, Counter[str](then["counts"] if then else {})
    for name in sorted(name for name in log.columns if not name.startswith("_")):
        # A restored column begins with its last known point.
        rows, values = log.columns[name].rows, log.columns[name].values
        if rows[0] < known_rows:
            rows, values = rows[1:], values[1:]
        fitting = (axis for axis in _possible_axes(log, name) if _is_axis_of(log, axis, name, rows))
        axis = axes[name] = then["axes"][name] if then else next(fitting, None)
        if then and axis and not _is_axis_of(log, axis, name, rows):
            return None
        if rows:
            steps = _values_at(log, axis, rows) if axis else rows
            curves[name] = make_points(steps, values, _values_at(log, "_timestamp", rows), rows)
        counts[axis or _CALLS] += len(rows)
    main = max(counts, key=lambda axis: (axis != _CALLS, counts[axis], axis), default=None)
    other_units = [name for name, axis in axes.items() if (axis or _CALLS) != main]
    if then and other_units != then["other_units"]:
        return None
    state = {each.name: getattr(log, each.name) for each in fields(log)}
    state |= {key: masked(state[key]) for key in ("run", "config", "summary", "environment")}
    bookmark = {
        "log": state | {"columns": {}, "synced": []},
        "last": {name: (each.rows[-1], each.values[-1]) for name, each in log.columns.items()},
        "axes": axes,
        "counts": counts,
        "other_units": other_units,
    }
    return LogChunk(curves, bookmark, set(other_units))


def _restore(bookmark: dict[str, Any]) -> WandbLog:
    """Rebuild a log from its bookmark, with secrets masked and only each column's last point."""
    log = WandbLog(**deepcopy(bookmark["log"]))
    for name, (row, value) in bookmark["last"].items():
        log.columns[name] = LoggedValues(array("q", [row]), array("d", [value]))
    return log


def _possible_axes(log: WandbLog, name: str) -> list[str]:
    """Return the columns that may count a metric's steps, the likeliest first."""
    if declared := _declared_axis(log, name):
        return [declared, _CALLS]
    # With several folders of event files, each has a prefix and a step of its own.
    prefixes = [name[: slash.end()] for slash in re.finditer("(?<=.)/", name)]
    return [*(prefix + _SYNCED for prefix in reversed(prefixes)), _SYNCED, _CALLS]


def _declared_axis(log: WandbLog, name: str) -> str | None:
    """Return the x axis that `define_metric` gave a metric, by name or by pattern."""
    if name in log.axes.values():
        return log.axes.get(name, name)
    patterns = (axis for pattern, axis in reversed(log.axes.items()) if fnmatchcase(name, pattern))
    return log.axes.get(name) or next(patterns, None)


def _is_axis_of(log: WandbLog, axis: str, name: str, rows: "array[int]") -> bool:
    """Return whether a column gives whole steps for these rows of a metric.

    One that was not declared as its axis must be logged in each of the rows.
    """
    import numpy as np

    if axis not in log.columns:
        return False
    is_guess = axis not in (_CALLS, _declared_axis(log, name))
    if is_guess and not np.isin(rows, log.columns[axis].rows).all():
        return False
    steps = _values_at(log, axis, rows)
    return bool(((np.abs(steps) < 2**63) & (steps == np.round(steps))).all())


def _values_at(log: WandbLog, column: str, rows: "array[int]") -> "NDArray[Any]":
    """Return the latest value of a column at each of these rows, and 0 before its first."""
    import numpy as np

    known = log.columns.get(column, LoggedValues())
    values: NDArray[Any] = np.append(0, known.values)[np.searchsorted(known.rows, rows, "right")]
    return values
