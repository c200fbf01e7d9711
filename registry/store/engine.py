"""Makes connections as each database needs them, and turns their failures into clear errors."""

import sqlite3
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sa

from registry.errors import DatabaseError
from registry.store import postgres, sqlite
from registry.store.address import Address


def make_engine(address: Address, *, migrating: bool = False) -> sa.Engine:
    """Make the SQLAlchemy engine for a database. `migrating` turns SQLite's foreign keys off."""
    if (path := address.path) is None:
        return postgres.make_engine(address)

    def connect() -> sqlite3.Connection:
        connection = sqlite.connect(path)
        connection.execute("PRAGMA cache_size = -32000")
        if not sqlite.is_guest_connection(connection):
            # With foreign keys on, rebuilding a table in a migration would delete its children.
            connection.execute(f"PRAGMA foreign_keys = {'OFF' if migrating else 'ON'}")
            connection.execute("PRAGMA wal_autocheckpoint = 8000")
        return connection

    engine = sa.create_engine(address.url, creator=connect, max_overflow=-1)

    @sa.event.listens_for(engine, "checkin")
    def close_if_read_only(connection: Any, record: Any) -> None:
        """Close a read-only user's connection after each use, instead of keeping it in the pool."""
        if sqlite.is_guest_connection(connection):
            record.close()

    return engine


def driver_of(connection: sa.Connection) -> Any:
    """Return the sqlite3 or psycopg connection under a SQLAlchemy one."""
    return connection.connection.driver_connection


@contextmanager
def snapshot(engine: sa.Engine, schema: str | None) -> Iterator[sa.Connection]:
    """Open a read-only transaction that sees one consistent state."""
    with engine.connect() as connection, connection.begin():
        driver = driver_of(connection)
        if engine.dialect.name == "postgresql":
            postgres.begin(driver, schema, "read")
        else:
            sqlite.begin_reading(driver)
        try:
            yield connection
        finally:
            sqlite.check_unchanged(driver)


def overwrite_deleted(connection: sa.Connection) -> None:
    """Have SQLite zero what this connection deletes, so that no secret stays in a free page."""
    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql("PRAGMA secure_delete = ON")


def home_schema(engine: sa.Engine) -> str | None:
    """Return the PostgreSQL schema that holds the registry, or is to. None for SQLite."""
    if engine.dialect.name != "postgresql":
        return None
    with engine.connect() as connection:
        return postgres.home_schema(driver_of(connection))


@contextmanager
def clear_errors(address: Address) -> Iterator[None]:
    """Turn a driver's exception into a `DatabaseError` that names the database."""
    try:
        yield
    except Exception as error:
        cause = error.orig if isinstance(error, sa.exc.DBAPIError) else error
        psycopg = sys.modules.get("psycopg")
        drivers = (sqlite3.Error, sa.exc.TimeoutError, *([psycopg.Error] if psycopg else []))
        if not isinstance(cause, drivers):
            raise
        reason = " ".join(str(cause).split())
        code = getattr(cause, "sqlite_errorcode", 0) & 0xFF
        if address.path is not None and code == sqlite3.SQLITE_READONLY:
            reason = sqlite.why_read_only(address.path) or reason
        raise DatabaseError(f"Cannot use the database {address}: {reason}") from cause


def is_about_values(error: DatabaseError) -> bool:
    """Return whether the database is healthy, and only refused the values it was given."""
    kinds = {kind.__name__ for kind in type(error.__cause__).__mro__}
    return not kinds.isdisjoint({"IntegrityError", "DataError", "ProgramLimitExceeded"})
