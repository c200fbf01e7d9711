"""Copies the table of points, as it is, from SQLite into DuckDB through ADBC."""

import sys
from pathlib import Path

import duckdb
from adbc_driver_sqlite import dbapi

source, target = sys.argv[1:]
Path(target).unlink(missing_ok=True)
with (
    dbapi.connect(source) as connection,
    connection.cursor() as cursor,
    duckdb.connect(target) as duck,
):
    cursor.adbc_statement.set_options(**{"adbc.sqlite.query.batch_rows": "100000"})
    cursor.execute("SELECT series_id, step, value, logged_at FROM _points")
    duck.register("batches", cursor.fetch_record_batch())
    duck.execute("CREATE TABLE metrics AS FROM batches")
