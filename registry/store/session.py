"""One transaction: SQL with `?` placeholders, and rows of the types in `rows`."""

import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from sqlalchemy import Connection

from registry.store import values
from registry.store.rows import ChangeRow, CountersRow
from registry.store.schema import LAYOUTS, Layout

Row = TypeVar("Row")
Item = TypeVar("Item")


def chunks(items: Iterable[Item], size: int = 500) -> Iterator[list[Item]]:
    """Pieces small enough for one `IN ?`."""
    ordered = list(items)
    for start in range(0, len(ordered), size):
        yield ordered[start : start + size]


def below(folder: str) -> tuple[str, str]:
    """Bounds for `location >= ? AND location < ?`, which an index can serve."""
    folder = folder.rstrip("/")
    return folder + "/", folder + "0"


class Session:
    """Reads see one snapshot. Only a session from `Database.write` may write."""

    def __init__(self, connection: Connection) -> None:
        #: Statements go straight to the driver: an ingest runs dozens of small ones for each run.
        self.driver: Any = connection.connection.driver_connection
        self.postgres = connection.dialect.name == "postgresql"
        self.now = time.time()
        self._counters: CountersRow | None = None
        self._counters_before: CountersRow | None = None

    def rows(self, sql: str, *arguments: Any) -> Sequence[Sequence[Any]]:
        """A list or set argument fills the parentheses of an `IN ?`."""
        found: list[Any] = self.driver.execute(*self.bind(sql, arguments)).fetchall()
        return found

    def column(self, sql: str, *arguments: Any) -> list[Any]:
        return [row[0] for row in self.rows(sql, *arguments)]

    def value(self, sql: str, *arguments: Any) -> Any:
        rows = self.rows(sql, *arguments)
        return rows[0][0] if rows else None

    def execute(self, sql: str, *arguments: Any) -> int:
        return int(self.driver.execute(*self.bind(sql, arguments)).rowcount)

    def select(self, kind: type[Row], where: str = "TRUE", *arguments: Any) -> list[Row]:
        layout = LAYOUTS[kind]
        found = []
        for stored in self.rows(layout.select + where, *arguments):
            fields = dict(zip(layout.columns, stored, strict=True))
            for name in layout.booleans:
                if fields[name] is not None:
                    fields[name] = bool(fields[name])
            found.append(kind(**fields))
        return found

    def first(self, kind: type[Row], where: str, *arguments: Any) -> Row | None:
        found = self.select(kind, where + " LIMIT 1", *arguments)
        return found[0] if found else None

    def one(self, kind: type[Row], *key: Any) -> Row:
        """The row with this key, which must exist."""
        (found,) = self.select(kind, LAYOUTS[kind].by_key, *key)
        return found

    def among(self, kind: type[Row], column: str, keys: Iterable[Any]) -> list[Row]:
        """The rows whose `column` is one of `keys`, however many there are."""
        return [row for part in chunks(keys) for row in self.select(kind, f"{column} IN ?", part)]

    def insert(self, rows: Sequence[Any]) -> None:
        if rows:
            layout = LAYOUTS[type(rows[0])]
            fields = [layout.values_of(row) for row in rows]
            if len(rows) == 1:
                self._many(layout.insert, fields)
            else:
                self.load(layout, fields)

    def load(self, layout: Layout, rows: Sequence[Sequence[Any]]) -> None:
        """Insert rows that are plain tuples."""
        if not self.postgres:
            self._many(layout.insert, rows)
            return
        with self.driver.cursor().copy(f"COPY {layout.table} ({layout.names}) FROM STDIN") as copy:
            for row in rows:
                copy.write_row(_clean(row))

    def update(self, rows: Sequence[Any]) -> None:
        if rows:
            layout = LAYOUTS[type(rows[0])]
            others = [i for i, name in enumerate(layout.columns) if name not in layout.key]
            fields = [(layout.values_of(row), layout.key_of(row)) for row in rows]
            self._many(layout.update, [(*(row[i] for i in others), *key) for row, key in fields])

    def delete(self, rows: Sequence[Any]) -> None:
        if rows:
            layout = LAYOUTS[type(rows[0])]
            sql = f"DELETE FROM {layout.table} WHERE {layout.by_key}"
            self._many(sql, [layout.key_of(row) for row in rows])

    def sync(self, before: Collection[Row], after: Collection[Row]) -> bool:
        """Turn the stored rows `before` into `after`. Says whether anything differed."""
        if not before and not after:
            return False
        key_of = LAYOUTS[type(next(iter(before or after)))].key_of
        old = {key_of(row): row for row in before}
        new = {key_of(row): row for row in after}
        removed = [row for key, row in old.items() if key not in new]
        changed = [row for key, row in new.items() if key in old and old[key] != row]
        added = [row for key, row in new.items() if key not in old]
        self.delete(removed)
        self.update(changed)
        self.insert(added)
        return bool(removed or changed or added)

    def next_id(self, kind: str) -> int:
        """`kind` is a field of `CountersRow`."""
        result: int = getattr(self._counters, kind) + 1
        setattr(self._counters, kind, result)
        return result

    def log_change(self, run_id: int, change: str) -> None:
        sequence = self.next_id("change")
        self.insert(
            [ChangeRow(sequence=sequence, run_id=run_id, change=change, changed_at=self.now)]
        )

    def begin_writing(self) -> None:
        """Wait for other writers. On SQLite the transaction's BEGIN IMMEDIATE has done so."""
        lock = " FOR UPDATE" if self.postgres else ""
        (self._counters,) = self.select(CountersRow, "TRUE" + lock)
        self._counters_before = replace(self._counters)
        self.now = time.time()

    def finish_writing(self) -> None:
        if self._counters != self._counters_before:
            self.update([self._counters])

    def _many(self, sql: str, rows: Sequence[Sequence[Any]]) -> None:
        clean = [_clean(row) for row in rows]
        if not self.postgres:
            self.driver.executemany(sql, clean)
        elif len(clean) == 1:
            self.driver.execute(sql.replace("?", "%s"), clean[0])
        else:
            with self.driver.cursor() as cursor:
                cursor.executemany(sql.replace("?", "%s"), clean)

    def bind(self, sql: str, arguments: tuple[Any, ...]) -> tuple[str, tuple[Any, ...]]:
        mark = "%s" if self.postgres else "?"
        first, *pieces = (sql.replace("%", "%%") if self.postgres else sql).split("?")
        parts = [first]
        flat: list[Any] = []
        for argument, piece in zip(arguments, pieces, strict=True):
            is_list = isinstance(argument, list | set | frozenset)
            if is_list and self.postgres:
                # As one array, the statement stays the same for any length, and is planned once.
                test, head = "= ANY", parts[-1].removesuffix("IN ")
                if head.endswith("NOT "):
                    test, head = "<> ALL", head.removesuffix("NOT ")
                parts[-1] = f"{head}{test}(%s)"
                flat.append(list(_clean(argument)))
            elif is_list:
                parts.append(f"({', '.join([mark] * len(argument)) or 'NULL'})")
                flat += argument
            else:
                parts.append(mark)
                flat.append(argument)
            parts.append(piece)
        return "".join(parts), _clean(flat)


def _clean(cells: Iterable[Any]) -> tuple[Any, ...]:
    return tuple([values.text(cell) if type(cell) is str else cell for cell in cells])
