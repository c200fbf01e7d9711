"""Opens a database, and hands out transactions."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sa

from registry.base import caller
from registry.store import migrate, postgres, rows, sqlite
from registry.store.address import Address
from registry.store.engine import clear_errors, driver_of, home_schema, make_engine, snapshot
from registry.store.tables import ChangeRow, CountersRow

_COUNTERS = sa.select(CountersRow.table).with_for_update()


class Transaction:
    """A write transaction. It gives out ids, and adds to the change feed when it commits."""

    def __init__(self, connection: sa.Connection) -> None:
        self.connection = connection
        self._counted = connection.execute(_COUNTERS).one()._asdict()
        self._counters = dict(self._counted)
        self._changes: list[ChangeRow] = []
        self.now = time.time()
        self.actor = caller.current().actor

    def new_id(self, kind: str) -> int:
        """Return the next unused id of a kind, which is a column of `CountersRow`."""
        self._counters[kind] += 1
        return int(self._counters[kind])

    def log_change(self, run_id: int, change: str, **details: Any) -> None:
        """Add an entry to the change feed. `details` are further columns of `ChangeRow`."""
        row = ChangeRow(
            sequence=self.new_id("change"),
            run_id=run_id,
            change=change,
            changed_at=self.now,
            actor=self.actor,
            **details,
        )
        self._changes.append(row)

    def finish(self) -> None:
        """Write the change feed's new entries and the id counters, just before the commit."""
        rows.insert(self.connection, self._changes)
        if self._counters != self._counted:
            changed = dict(self._counters.items() - self._counted.items())
            self.connection.execute(CountersRow.table.update(), changed)


class Database:
    """A registry's database, which is opened on first use and is safe to share between threads.

    `after_upgrade` is called when opening has upgraded an older file.
    """

    def __init__(
        self,
        given: str | os.PathLike[str],
        after_upgrade: "Callable[[Database], None] | None" = None,
    ) -> None:
        self._after_upgrade = after_upgrade
        self.address = Address.parse(given)
        self._engine: sa.Engine | None = None
        #: In PostgreSQL, once it is open.
        self.schema: str | None = None
        self._opening = threading.RLock()

    def open(self, *, create: bool = False) -> sa.Engine:
        """Return the engine. The first call checks the schema, and may create or upgrade a file."""
        with self._opening, clear_errors(self.address):
            if self._engine is None:
                was_older = migrate.make_current(self.address, create=create)
                engine = make_engine(self.address)
                self.schema, self._engine = home_schema(engine), engine
                if was_older and self._after_upgrade is not None:
                    self._after_upgrade(self)
            return self._engine

    def exists(self) -> bool:
        return self._engine is not None or migrate.revision(self.address) is not None

    def close(self) -> None:
        with self._opening:
            if self._engine is not None:
                self._engine.dispose()
                self._engine = None

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        """Open a consistent snapshot for reading. It does not hold up writers."""
        with clear_errors(self.address), snapshot(self.open(), self.schema) as connection:
            yield connection

    @contextmanager
    def write(self, *, repeatable: bool = False) -> Iterator[Transaction]:
        """Open a write transaction. There is one writer at a time.

        A commit of `repeatable` work, which the next ingest would do again, does not wait for the
        disk.
        """
        with clear_errors(self.address), self.open().begin() as connection:
            if self.address.path:
                sqlite.begin_writing(driver_of(connection), durable=not repeatable)
            else:
                kind: postgres.Kind = "repeatable" if repeatable else "write"
                postgres.begin(driver_of(connection), self.schema, kind)
            transaction = Transaction(connection)
            yield transaction
            transaction.finish()

    def place(self, connection: sa.Connection) -> str:
        """Return a text that identifies this database, and differs for any copy of it."""
        if self.address.path is not None:
            return str(self.address.path)
        # A restored dump has other object ids.
        query = "SELECT current_database(), CAST(CAST('_counters' AS regclass) AS oid)"
        name, table_id = connection.exec_driver_sql(query).one()
        return f"postgresql:///{name}#{table_id}"

    def analyze(self) -> None:
        """Refresh PostgreSQL's planner statistics, which it needs after a bulk load."""
        if self.address.path is None:
            with clear_errors(self.address), self.open().begin() as connection:
                postgres.begin(driver_of(connection), self.schema, "upkeep")
                tables = "_runs, _behaviors, _launches, _series, _checkpoints, _params, _edges"
                connection.exec_driver_sql(f"ANALYZE (SKIP_LOCKED) {tables}")
