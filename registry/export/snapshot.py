"""Copies the rows of an export into DuckDB, from the database or from a server's export."""

import json
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
import sqlalchemy as sa
from duckdb import DuckDBPyConnection

from registry.export.engine import TYPES, connect, identifier, literal
from registry.query.lineage import family_ids
from registry.query.refs import Ref, find, ref_text
from registry.query.runs import check_project
from registry.results import Relation
from registry.store import bulk, migrate, values
from registry.store.points import read_points
from registry.store.relations import RELATIONS
from registry.store.tables import ChangeRow, LaunchRow, RunRow, SeriesRow

FORMAT = "sql-experiment-registry export"
BATCH_POINTS = 2 * 122_880  # whole row groups
_BATCH_SERIES = 5_000
_SERIES = (
    sa.select(SeriesRow.series_id, SeriesRow.points, SeriesRow.run_id, RunRow.name)
    .add_columns(sa.func.nullif(LaunchRow.behavior, ""), SeriesRow.name, LaunchRow.launch)
    .add_columns(SeriesRow.abandoned_from)
    .select_from(
        SeriesRow.table.join(RunRow.table).join(
            LaunchRow.table, LaunchRow.launch_id == SeriesRow.launch_id
        )
    )
    .order_by(SeriesRow.series_id)
)
_SERIES_COLUMNS = {
    "run_id": "BIGINT",
    "run": "VARCHAR",
    "behavior": "VARCHAR",
    "name": "VARCHAR",
    "launch": "BIGINT",
    "abandoned_from": "BIGINT",
}
_METRICS = """
    SELECT s.run_id, s.run, s.behavior, s.name, p.step,
        CASE WHEN isfinite(p.value) THEN p.value END AS value,
        CASE WHEN isfinite(p.value) THEN NULL WHEN p.value = '-inf'::DOUBLE THEN '-inf'
            WHEN p.value = 'inf'::DOUBLE THEN 'inf' ELSE 'nan' END AS nonfinite,
        CASE WHEN p.micros > 0 THEN make_timestamp(p.micros) END AS logged_at,
        s.launch, coalesce(p.step >= s.abandoned_from, FALSE) AS abandoned
    FROM batch_points p JOIN batch_series s ON s.number = p.series"""

_PointBatch = tuple[list[Sequence[Any]], int, int]  # series, and the positions to take from each


def create_table(duck: DuckDBPyConnection, relation: Relation, json_type: str) -> None:
    """Create an empty DuckDB table for a public relation."""
    types = TYPES | {"json": json_type}
    columns = ", ".join(f"{identifier(c.name)} {types[c.type]}" for c in relation.columns)
    duck.execute(f"CREATE TABLE {relation.name} ({columns})")


class Snapshot:
    """Reads all runs, or a project or family, in one transaction."""

    def __init__(self, connection: sa.Connection, project: str | None, family: Ref | None) -> None:
        self._connection = connection
        self._run_ids: set[int] | None = None
        if project is not None:
            check_project(connection, project)
            runs = sa.select(RunRow.run_id).where(~RunRow.forgotten, RunRow.project == project)
            self._run_ids = set(connection.scalars(runs))
        if family is not None:
            related = family_ids(connection, find(connection, family).run_id)
            self._run_ids = related if self._run_ids is None else related & self._run_ids
        self.counts = dict.fromkeys(RELATIONS, 0)
        self.info = {
            "format": FORMAT,
            "schema": migrate.known_revisions()[-1],
            "exported_at": values.moment(time.time()).isoformat(),
            "last_change": str(connection.scalar(sa.select(sa.func.max(ChangeRow.sequence))) or 0),
            "project": project,
            "family": None if family is None else ref_text(family),
        }

    def copy_relation(self, duck: DuckDBPyConnection, relation: Relation) -> None:
        """Insert the chosen runs' rows of one relation into its table."""
        if relation.name == "metrics":
            self.copy_metrics(duck, lambda query, _: f"INSERT INTO metrics {query}")
            return
        # Text is cast on insert. Read as JSON, a JSON text would stay one string.
        types = TYPES | {"json": "VARCHAR", "timestamp": "VARCHAR"}
        select = _unpack_query({column.name: types[column.type] for column in relation.columns})
        ids = None if self._run_ids is None else sorted(self._run_ids)
        with closing(bulk.relation_rows(self._connection, relation, ids)) as parts:
            for rows in parts:
                duck.execute(f"INSERT INTO {relation.name} {select}", _pack_columns(rows))
                self.counts[relation.name] += len(rows)

    def copy_metrics(self, duck: DuckDBPyConnection, statement: Callable[[str, int], str]) -> None:
        """Run `statement` for each batch of points, while the next batch is read."""

        def write_batch(batch: int, series: list[Sequence[Any]], points: dict[str, Any]) -> None:
            select = _unpack_query({"number": "BIGINT", **_SERIES_COLUMNS})
            numbered = [(number, *row[2:]) for number, row in enumerate(series)]
            duck.execute(
                f"CREATE OR REPLACE TEMP TABLE batch_series AS {select}", _pack_columns(numbered)
            )
            duck.register("batch_points", points)
            duck.execute(statement(_METRICS, batch))
            duck.unregister("batch_points")

        with ThreadPoolExecutor(1) as writer:
            writing: Future[None] | None = None
            for batch, (series, start, end) in enumerate(self._batches()):
                points = read_points(self._connection, [row[0] for row in series], start, end)
                lengths = [min(row[1], end) - start for row in series]
                columns = {
                    "series": np.repeat(np.arange(len(series)), lengths),
                    "step": points["step"].copy(),
                    "value": points["value"].copy(),
                    "micros": (np.nan_to_num(points["logged_at"]) * 1e6 + 0.5).astype(np.int64),
                }
                if writing is not None:
                    writing.result()
                writing = writer.submit(write_batch, batch, series, columns)
                self.counts["metrics"] += len(points)
            if writing is not None:
                writing.result()

    def _batches(self) -> Iterator[_PointBatch]:
        """Split the points into batches, at least a few so that engines can read in parallel."""
        total = self._connection.scalar(sa.select(sa.func.sum(SeriesRow.points))) or 0
        size = min(BATCH_POINTS, max(100, int(total) // 4))
        batch: list[Sequence[Any]] = []
        held = 0
        with closing(bulk.stream(self._connection, _SERIES)) as parts:
            for row in (row for rows in parts for row in rows):
                if self._run_ids is not None and row[2] not in self._run_ids:
                    continue
                if row[1] > size:
                    yield from (([row], start, start + size) for start in range(0, row[1], size))
                    continue
                batch.append(row)
                held += row[1]
                if held >= size or len(batch) >= _BATCH_SERIES:
                    yield batch, 0, size
                    batch, held = [], 0
        if batch:
            yield batch, 0, size


def _unpack_query(types: dict[str, str]) -> str:
    """Build a SELECT that turns the parameters from `_pack_columns` back into typed rows."""
    columns = (f"unnest(from_json(?, '[\"{t}\"]')) AS {identifier(n)}" for n, t in types.items())
    return f"SELECT {', '.join(columns)}"


def _pack_columns(rows: Sequence[Sequence[Any]]) -> list[str]:
    """Encode rows as one JSON list per column, which is fast and needs no Arrow."""
    return [json.dumps(column, default=datetime.isoformat) for column in zip(*rows, strict=True)]


class DownloadedExport:
    """Reads a DuckDB file which a server exported."""

    def __init__(self, file: Path) -> None:
        self._attach = f"ATTACH IF NOT EXISTS {literal(file)} AS source (READ_ONLY)"
        with closing(connect()) as duck:
            duck.execute(self._attach)
            info = duck.execute("FROM source.export_info WHERE key <> 'contents'")
            self.info = dict(info.fetchall())
            self.counts: dict[str, int] = {
                name: len(duck.sql(f"FROM source.{name}")) for name in RELATIONS
            }

    def copy_relation(self, duck: DuckDBPyConnection, relation: Relation) -> None:
        """Insert the rows of any relation but `metrics` into its table."""
        duck.execute(self._attach)
        duck.execute(f"INSERT INTO {relation.name} {_select(relation.name)}")

    def copy_metrics(self, duck: DuckDBPyConnection, statement: Callable[[str, int], str]) -> None:
        """Run the SQL that `statement` builds for each batch of the downloaded metric points."""
        for batch, start in enumerate(range(0, self.counts["metrics"], BATCH_POINTS)):
            part = f"WHERE rowid >= {start} AND rowid < {start + BATCH_POINTS}"
            duck.execute(statement(f"{_select('metrics')} {part}", batch))


def _select(name: str) -> str:
    """Build a SELECT of a relation's columns from the downloaded file."""
    columns = ", ".join(identifier(column.name) for column in RELATIONS[name].columns)
    return f"SELECT {columns} FROM source.{name}"


#: What an export is written from.
ExportSource = Snapshot | DownloadedExport


def copy_tables(source: ExportSource, duck: DuckDBPyConnection, *, json_type: str) -> None:
    """Create a table for each relation, and fill all but `metrics`."""
    for relation in RELATIONS.values():
        create_table(duck, relation, json_type)
        if relation.name != "metrics":
            source.copy_relation(duck, relation)
