"""Writes and reads logged points in bulk, each database in its own fastest way."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain
from typing import Any

import numpy as np
import sqlalchemy as sa
from numpy.typing import NDArray

from registry.store import values
from registry.store.engine import driver_of

_COLUMNS = "_points (series_id, position, step, value, logged_at, nonfinite)"
_BATCHES = (250, 25, 1)
_SLICE = 100_000
_COPY_HEAD = b"PGCOPY\n\xff\r\n\0" + bytes(8)
_COPY_TAIL = b"\xff\xff"
_POINT = np.dtype([("step", "i8"), ("value", "f8"), ("logged_at", "f8")])


@dataclass(slots=True)
class NewPoints:
    """Consecutive points of one series. A time that is unknown is NaN."""

    series_id: int
    position: int
    steps: NDArray[np.int64]
    values: NDArray[np.float64]
    times: NDArray[np.float64]


def write_points(connection: sa.Connection, batches: Sequence[NewPoints]) -> None:
    """Append points to their series."""
    driver = driver_of(connection)
    slices = []
    for batch in batches:
        for at in range(0, len(batch.steps), _SLICE):
            part = slice(at, at + _SLICE)
            arrays = batch.steps[part], batch.values[part], batch.times[part]
            slices.append(NewPoints(batch.series_id, batch.position + at, *arrays))
    if not slices:
        return
    if connection.dialect.name == "postgresql":
        with driver.cursor().copy(f"COPY {_COLUMNS} FROM STDIN (FORMAT BINARY)") as copy:
            copy.write(_COPY_HEAD)
            for points in slices:
                copy.write(_encode_for_copy(points))
            copy.write(_COPY_TAIL)
    else:
        for points in slices:
            _insert_into_sqlite(driver, points)


@cache
def _insert_statement(rows: int) -> str:
    """Make an INSERT for this many points. SQLite stores NaN as NULL by itself."""
    tuples = (f"(?1, ?2 + {row}, ?, ?, ?, NULL)" for row in range(rows))
    return f"INSERT OR FAIL INTO {_COLUMNS} VALUES {', '.join(tuples)}"


def _insert_into_sqlite(driver: Any, points: NewPoints) -> None:
    total = len(points.steps)
    flat: list[Any] = [None] * (3 * total)
    flat[0::3] = points.steps.tolist()
    flat[1::3] = points.values.tolist()
    flat[2::3] = points.times.tolist()
    done = 0
    for rows in _BATCHES:
        starts = range(done, total - rows + 1, rows)
        if starts:
            driver.executemany(
                _insert_statement(rows),
                (
                    [points.series_id, points.position + at, *flat[3 * at : 3 * (at + rows)]]
                    for at in starts
                ),
            )
            done = starts[-1] + rows
    if odd := (~np.isfinite(points.values)).nonzero()[0].tolist():
        driver.executemany(
            "UPDATE _points SET value = NULL, nonfinite = ? WHERE series_id = ? AND position = ?",
            [
                (values.nonfinite(flat[3 * at + 1]), points.series_id, points.position + at)
                for at in odd
            ],
        )


def _encode_for_copy(points: NewPoints) -> bytes:
    """Encode points in the binary format of PostgreSQL's COPY.

    Rows with the same NULLs have the same length, so each such group is one array.
    """
    finite, timed = np.isfinite(points.values), ~np.isnan(points.times)
    kinds = {
        "": finite,
        "nan": np.isnan(points.values),
        "inf": points.values == math.inf,
        "-inf": points.values == -math.inf,
    }
    positions = np.arange(points.position, points.position + len(points.steps))
    pieces = []
    for kind, of_kind in kinds.items():
        for has_time in (True, False):
            chosen = np.flatnonzero(of_kind & (timed == has_time))
            if len(chosen):
                fields = [
                    (">i8", points.series_id),
                    (">i8", positions[chosen]),
                    (">i8", points.steps[chosen]),
                    None if kind else (">f8", points.values[chosen]),
                    (">f8", points.times[chosen]) if has_time else None,
                    (f"S{len(kind)}", kind.encode()) if kind else None,
                ]
                pieces.append(_pack_rows(fields, len(chosen)))
    return b"".join(pieces)


def _pack_rows(fields: Sequence[tuple[str, Any] | None], count: int) -> bytes:
    """Pack `count` rows of COPY's format from each field's type and values. None is a NULL."""
    cells: list[tuple[str, Any]] = [(">i2", len(fields))]
    for field in fields:
        cells += [(">i4", -1)] if field is None else [(">i4", np.dtype(field[0]).itemsize), field]
    rows = np.empty(count, [(f"f{at}", kind) for at, (kind, _) in enumerate(cells)])
    for at, (_, content) in enumerate(cells):
        rows[f"f{at}"] = content
    return rows.tobytes()


def read_points(
    connection: sa.Connection, series_ids: list[int], start: int, end: int
) -> NDArray[Any]:
    """Read step, value and time at positions `start` to `end` of each series, in order of ids.

    Values are NaN and infinite again, and a time that is unknown is NaN.
    """
    driver = driver_of(connection)
    where = (
        f"WHERE series_id IN ({', '.join(map(str, series_ids))}) "
        f"AND position >= {start:d} AND position < {end:d} ORDER BY series_id, position"
    )
    if connection.dialect.name == "postgresql":
        # One long value travels many times faster than as many rows.
        sql = (
            "SELECT string_agg(int8send(step) || float8send(coalesce(value, nonfinite::float8)) || "
            f"float8send(coalesce(logged_at, 'NaN')), '') FROM (SELECT * FROM _points {where}) p"
        )
        packed = driver.execute(sql, binary=True).fetchone()[0]
        return np.frombuffer(packed or b"", _POINT.newbyteorder(">")).astype(_POINT)
    value = "coalesce(value, CASE nonfinite WHEN 'inf' THEN 9e999 WHEN '-inf' THEN -9e999 END)"
    sql = f"SELECT step, {value}, logged_at FROM _points {where}"
    # Reading everything as floats is a third faster, and exact for all but absurd steps.
    flat = np.fromiter(chain.from_iterable(driver.execute(sql)), np.float64)
    if np.abs(flat[0::3]).max(initial=0) >= 2**53:
        return np.fromiter(driver.execute(sql), _POINT)
    points = flat.view(_POINT)
    points["step"] = flat[0::3].astype(np.int64)
    return points
