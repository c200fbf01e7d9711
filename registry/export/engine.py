"""A DuckDB that needs no network, and the quoting of its SQL."""

from pathlib import Path
from typing import Any

import duckdb

TYPES = {
    "integer": "BIGINT",
    "double": "DOUBLE",
    "text": "VARCHAR",
    "boolean": "BOOLEAN",
    # Without a zone, so that no client needs time zone data to read it. All times are UTC.
    "timestamp": "TIMESTAMP",
    "json": "JSON",
}


def connect(scratch: Path | None = None) -> duckdb.DuckDBPyConnection:
    config: dict[str, Any] = {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "threads": 1,  # more would each leave row groups half full, and reading needs a core too
    }
    if scratch is not None:
        config |= {"memory_limit": "256MB", "temp_directory": str(scratch / "spill")}
    connection = duckdb.connect(config=config)
    connection.execute("SET enable_progress_bar = false")
    return connection


def literal(text: str | Path) -> str:
    return "'" + str(text).replace("'", "''") + "'"


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
