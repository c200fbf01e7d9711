"""Opens a database, and hands out transactions whose failures are clear errors."""

import os
import sqlite3
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sa

from registry.errors import DatabaseError
from registry.store.address import Address
from registry.store.session import Session

#: How long a SQLite writer waits for its turn.
_PATIENCE_SECONDS = 600


def make_engine(address: Address, *, migrating: bool = False) -> sa.Engine:
    if address.path is None:
        options = {} if "connect_timeout" in address.url.query else {"connect_timeout": 10}
        engine = sa.create_engine(
            address.url, max_overflow=35, pool_pre_ping=True, connect_args=options
        )
        sa.event.listen(engine, "connect", _prepare_postgres)
        return engine

    engine = sa.create_engine(address.url, max_overflow=-1, connect_args={"timeout": 1})

    @sa.event.listens_for(engine, "connect")
    def prepare(connection: sqlite3.Connection, _: Any) -> None:
        # The driver would commit before DDL, so transactions are begun by hand.
        connection.isolation_level = None
        # With foreign keys on, rebuilding a table in a migration would delete its children.
        connection.execute(f"PRAGMA foreign_keys = {'OFF' if migrating else 'ON'}")
        run_patiently(connection, "PRAGMA synchronous = NORMAL")
        connection.execute("PRAGMA cache_size = -32000")
        connection.execute("PRAGMA wal_autocheckpoint = 8000")

    return engine


def _prepare_postgres(connection: Any, _: Any) -> None:
    connection.execute("SET TIME ZONE 'UTC'; SET jit = off; SET client_encoding = 'UTF8'")
    connection.commit()


def run_patiently(connection: Any, sql: str) -> None:
    """Retry while SQLite is busy. Waiting here, not inside SQLite, lets Ctrl-C through."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        try:
            connection.execute(sql)
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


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
        raise DatabaseError(f"Cannot use the database {address}: {reason}") from cause


def is_about_values(error: DatabaseError) -> bool:
    """Whether the database is well, and only refused what it was given."""
    kinds = {kind.__name__ for kind in type(error.__cause__).__mro__}
    return not kinds.isdisjoint({"IntegrityError", "DataError", "ProgramLimitExceeded"})


class Database:
    """Safe to share between threads. Nothing is opened or created before the first use."""

    def __init__(self, given: str | os.PathLike[str]) -> None:
        self.address = Address.parse(given)
        self._engine: sa.Engine | None = None
        self._opening = threading.Lock()

    def open(self, *, create: bool = False) -> sa.Engine:
        from registry.store import migrate

        with self._opening, clear_errors(self.address):
            if self._engine is None:
                migrate.make_current(self.address, create=create)
                self._engine = make_engine(self.address)
            return self._engine

    def exists(self) -> bool:
        from registry.store import migrate

        return self._engine is not None or migrate.revision(self.address) is not None

    def close(self) -> None:
        with self._opening:
            if self._engine is not None:
                self._engine.dispose()
                self._engine = None

    @contextmanager
    def read(self) -> Iterator[Session]:
        """One consistent snapshot. Writers are not held up."""
        with clear_errors(self.address), self.open().connect() as connection:
            session = Session(connection)
            session.execute(
                "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY"
                if session.postgres
                else "BEGIN"
            )
            yield session

    @contextmanager
    def write(self, *, repeatable: bool = False) -> Iterator[Session]:
        """All or nothing, and one writer at a time.

        A commit of `repeatable` work, which the next ingest would do again, does not wait for
        the server's disk.
        """
        with clear_errors(self.address), self.open().begin() as connection:
            session = Session(connection)
            if not session.postgres:
                run_patiently(session.driver, "BEGIN IMMEDIATE")
            else:
                # A plan made while the tables were small would outlive that during an ingest.
                lazy = "; SET LOCAL synchronous_commit = off" if repeatable else ""
                session.driver.execute(f"SET LOCAL enable_seqscan = off{lazy}", prepare=False)
            session.begin_writing()
            yield session
            session.finish_writing()

    def analyze(self) -> None:
        """After a bulk load, PostgreSQL plans badly until it has looked at the tables."""
        if self.address.path is None:
            with clear_errors(self.address), self.open().begin() as connection:
                tables = "_runs, _behaviors, _launches, _series, _checkpoints, _params, _edges"
                connection.exec_driver_sql(f"ANALYZE (SKIP_LOCKED) {tables}")
