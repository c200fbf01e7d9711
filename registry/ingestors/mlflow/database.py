"""Reads MLflow's SQLite store. Older versions lack the tables of datasets and logged models."""

import hashlib
import math
import posixpath
import sys
from collections import defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from registry.ingestors.mlflow.record import (
    MODEL_URI,
    SYSTEM,
    LoggedModel,
    ModelMetric,
    NewMetrics,
    Point,
    RunRecord,
    artifact_places,
    located_outputs,
)
from registry.plugins import FormatError, Ties, masked
from registry.plugins.fields import moment, real, whole, words
from registry.plugins.tracking import names_output, table_names

if TYPE_CHECKING:
    from sqlite3 import Connection

_RUNS = """
    SELECT r.run_uuid, r.name, e.name, r.status, r.user_id, r.start_time, r.end_time,
           r.artifact_uri, 'deleted' IN (r.lifecycle_stage, e.lifecycle_stage)
    FROM runs r LEFT JOIN experiments e USING (experiment_id)
"""
#: By the table that each needs. The first column is the run's id.
_QUERIES = {
    "params": "SELECT run_uuid AS run, key, value FROM params",
    "tags": "SELECT run_uuid AS run, key, value FROM tags",
    "datasets": """
        SELECT i.destination_id AS run, d.name, {purpose}
        FROM inputs i JOIN datasets d ON d.dataset_uuid = i.source_id
        WHERE i.destination_type = 'RUN'
    """,
    "logged_models": """
        SELECT m.source_run_id AS run, m.model_id, m.artifact_location, i.step
        FROM logged_models m LEFT JOIN inputs i
            ON (i.destination_type, i.destination_id) = ('MODEL_OUTPUT', m.model_id)
        WHERE m.lifecycle_stage IS NOT 'deleted'
    """,
    "logged_model_metrics": """
        SELECT run_id AS run, model_id, metric_name, metric_timestamp_ms, metric_step,
            metric_value, dataset_name
        FROM logged_model_metrics
    """,
}
_PURPOSE = """(
    SELECT value FROM input_tags t
    WHERE t.input_uuid = i.input_uuid AND t.name = 'mlflow.data.context'
)"""
_ADDRESSES = {
    "runs": "SELECT artifact_uri FROM runs WHERE run_uuid = ?",
    "logged_models": "SELECT artifact_location FROM logged_models WHERE model_id = ?",
}
_COUNTS = "SELECT run_uuid, count(*) FROM metrics GROUP BY run_uuid"
_ROWS = "FROM metrics WHERE run_uuid = ? AND rowid > ? AND rowid <= ?"
_POINTS = f"SELECT key, timestamp, step, value, is_nan {_ROWS} ORDER BY rowid"
_CHECKSUM = f"""
    SELECT max(rowid), total((timestamp + step + is_nan + value * 1e9 % 1000003) % 1000003) {_ROWS}
"""
_NANS = "SELECT key, timestamp, step FROM metrics WHERE run_uuid = ? AND (is_nan OR value IS NULL)"


def list_runs(connection: "Connection", folder: str) -> list[tuple[Ties, str]]:
    """List each run's id and folders, with a digest of its rows. Empty if it is not MLflow's."""
    tables = table_names(connection)
    columns = {name for _, name, *_ in connection.execute("PRAGMA table_info(runs)")}
    if "run_uuid" not in columns or not {"runs", "experiments"} <= tables:
        return []
    details: dict[str, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
    for table in _QUERIES:
        for run, *cells in _select(connection, tables, table):
            details[run][table].append(cells)
    counts = dict(connection.execute(_COUNTS)) if "metrics" in tables else {}
    homes = (folder, posixpath.dirname(folder))
    found = []
    for row in connection.execute(_RUNS):
        run, name, _, _, _, started, _, address, is_deleted = row
        own, address = details[run], masked(words(address) or "")
        needs = list(artifact_places(address, run, homes))
        for model, location, _ in own["logged_models"]:
            needs += artifact_places(masked(str(location)), model, homes)
        written = [str(value) for key, value in own["params"] if names_output(str(key))]
        facts = (row, counts.get(run), [sorted(map(ascii, own[table])) for table in _QUERIES])
        ties = Ties(
            id=str(run),
            name=words(name),
            started_at=moment(started),
            has_points=run in counts,
            home=folder,
            outputs=located_outputs(written, folder, address),
            needs=tuple(needs),
            is_deleted=bool(is_deleted),
        )
        found.append((ties, hashlib.sha256(ascii(facts).encode()).hexdigest()[:16]))
    return found


def read_record(connection: "Connection", name: str, run: str) -> RunRecord:
    """Read a run's parameters, tags, datasets and models from the database file `name`."""
    row = connection.execute(f"{_RUNS} WHERE r.run_uuid = ?", [run]).fetchone()
    if row is None:
        raise FormatError("the run was removed from the database during the ingest")
    tables = table_names(connection)
    own = {table: [r[1:] for r in _select(connection, tables, table, run)] for table in _QUERIES}
    record = RunRecord(
        id=run,
        source=name,
        name=words(row[1]),
        experiment=words(row[2]),
        status=words(row[3]),
        user=words(row[4]),
        started_at=moment(row[5]),
        ended_at=moment(row[6]),
        params={str(key): str(value) for key, value in own["params"]},
        tags={str(key): str(value or "") for key, value in own["tags"]},
        datasets=[(str(dataset), words(purpose)) for dataset, purpose in own["datasets"]],
        models={
            model: LoggedModel(whole(step) or 0, []) for model, _, step in own["logged_models"]
        },
    )
    for named in filter(None, map(MODEL_URI.fullmatch, record.params.values())):
        for table in _ADDRESSES.keys() & tables:
            for (address,) in connection.execute(_ADDRESSES[table], [named[1]]):
                record.addresses[named[1]] = masked(str(address))
    # A model's table holds a NaN as 0, so the run's own points decide.
    has_zeros = "metrics" in tables and any(row[4] == 0 for row in own["logged_model_metrics"])
    nans = set(connection.execute(_NANS, [run])) if has_zeros else set()
    for model, metric, time, step, value, dataset in own["logged_model_metrics"]:
        point = _point(time, step, value, is_nan=value == 0 and (metric, time, step) in nans)
        if model in record.models:
            record.models[model].metrics.append(ModelMetric(metric, point, words(dataset)))
    return record


def read_points(then: Any, connection: "Connection", _: str, run: str) -> NewMetrics | None:
    """Read a run's points after the bookmark `then`, or None if earlier ones have changed.

    A position is the last row's id, with a checksum of the rows up to it.
    """
    if "metrics" not in table_names(connection):
        return None
    known, checksum = then or (0, 0)
    if known and connection.execute(_CHECKSUM, [run, 0, known]).fetchone() != (known, checksum):
        return None
    last, added = connection.execute(_CHECKSUM, [run, known, sys.maxsize]).fetchone()
    found: dict[str, list[Point]] = {}
    for key, time, step, value, is_nan in connection.execute(_POINTS, [run, known, last]):
        if not str(key).startswith(SYSTEM):
            found.setdefault(str(key), []).append(_point(time, step, value, is_nan))
    return found, (last or known, checksum + added)


def _select(
    connection: "Connection", tables: set[str], table: str, run: str | None = None
) -> Iterable[Any]:
    """Run the query for one table, for one run or all. A missing table has no rows."""
    if table not in tables:
        return ()
    query = _QUERIES[table].format(purpose=_PURPOSE if "input_tags" in tables else "NULL")
    if run is None:
        return connection.execute(query)
    return connection.execute(f"SELECT * FROM ({query}) WHERE run = ?", [run])


def _point(time: object, step: object, cell: object, is_nan: object) -> Point:
    """Convert a row of the metrics table to a point. The largest float stands for infinity."""
    value = real(cell)
    if is_nan or value is None:
        value = math.nan
    elif abs(value) == sys.float_info.max:
        value = math.copysign(math.inf, value)
    return whole(time) or 0, whole(step) or 0, value
