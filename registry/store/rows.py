"""Loads and writes rows of any table, many in a statement."""

import json
from collections.abc import Collection, Iterable, Sequence
from functools import cache
from operator import attrgetter
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import sqlite
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.functions import FunctionElement

from registry.base.locations import DATABASE_ENDINGS
from registry.store import values
from registry.store.tables.declare import AnyRow, SafeText, TableRow

Test = sa.ColumnElement[bool]


class _List(sa.TypeDecorator[Collection[Any]]):
    """Any number of values in one parameter: an array, or for SQLite, JSON."""

    impl = sa.types.NullType
    cache_ok = True

    def process_bind_param(self, value: Collection[Any] | None, dialect: sa.Dialect) -> Any:
        """Bind a list as an array on PostgreSQL, and as JSON text on SQLite."""
        items = _safe(list(value or ()))
        return items if dialect.name == "postgresql" else json.dumps(items)


class _InList(FunctionElement[Any]):
    inherit_cache = True


@compiles(_InList)
def _in_list(element: _InList, compiler: sa.sql.compiler.SQLCompiler, **options: Any) -> str:
    """Write the SQL of `among` for the dialect in use."""
    items = compiler.process(element.clauses, **options)
    is_postgres = compiler.dialect.name == "postgresql"
    return f"= ANY({items})" if is_postgres else f"IN (SELECT value FROM json_each({items}))"


def among(
    column: sa.ColumnElement[Any], items: Collection[Any] = (), key: str | None = None
) -> Test:
    """Make an `IN` test for a list of any length. With a `key`, the list is bound at execution."""
    return column.bool_op("")(_InList(sa.bindparam(key, list(items), _List())))


class _JsonNumber(FunctionElement[Any]):
    inherit_cache = True
    type = sa.Double()


@compiles(_JsonNumber)
def _json_number(
    element: _JsonNumber, compiler: sa.sql.compiler.SQLCompiler, **options: Any
) -> str:
    """Write the SQL of `json_number` for the dialect in use."""
    text, key = (compiler.process(each, **options) for each in element.clauses)
    if compiler.dialect.name == "postgresql":
        item = f"CAST({text} AS jsonb) -> CAST({key} AS text)"
        return f"CASE WHEN jsonb_typeof({item}) = 'number' THEN CAST({item} AS float8) END"
    item = f"{text}, '$.' || {key}"
    is_number = f"json_type({item}) IN ('real', 'integer')"
    return f"CASE WHEN {is_number} THEN CAST(json_extract({item}) AS REAL) END"


def json_number(column: sa.ColumnElement[str], key: str) -> sa.ColumnElement[Any]:
    """Select the number under a top-level key of a JSON text column, or else NULL."""
    return _JsonNumber(column, sa.literal(key))


def within(column: sa.ColumnElement[str], folder: str) -> Test:
    """Test that a location is the folder, lies below it, or is a row of that database file.

    An index can serve this test.
    """
    top = folder.rstrip("/")
    test = (column == folder) | ((column >= f"{top}/") & (column < f"{top}0"))
    if top.endswith(DATABASE_ENDINGS):
        test |= (column >= f"{top}#") & (column < f"{top}$")
    return test


def as_rows(kind: type[AnyRow], found: Iterable[Sequence[Any]]) -> list[AnyRow]:
    """Make row objects from the tuples that a query on the whole table returned."""
    names, rows = kind.table.columns.keys(), []
    for cells in found:
        row = object.__new__(kind)  # several times faster than by keywords
        row.__dict__ = dict(zip(names, cells))  # noqa: B905
        rows.append(row)
    return rows


def load(
    connection: sa.Connection, kind: type[AnyRow], *tests: Test, limit: int | None = None
) -> list[AnyRow]:
    """Load the rows of a table that pass all tests."""
    query = sa.select(kind.table).where(*tests).limit(limit)
    return as_rows(kind, connection.execute(query).all())


def first(connection: sa.Connection, kind: type[AnyRow], *tests: Test) -> AnyRow | None:
    """Load any one row that passes all tests, or return None."""
    return next(iter(load(connection, kind, *tests, limit=1)), None)


@cache
def _select_by(table: sa.Table, name: str) -> sa.Select[*tuple[Any, ...]]:
    """Build a SELECT of the rows whose column `name` is in the parameter `keys`."""
    return sa.select(table).where(among(table.c[name], key="keys"))


def load_by(
    connection: sa.Connection, kind: type[AnyRow], name: str, keys: Collection[Any]
) -> list[AnyRow]:
    """Load the rows whose column `name` is one of `keys`, in the order of the table's key."""
    if not keys:
        return []
    result = connection.execute(_select_by(kind.table, name), {"keys": keys})
    return sorted(as_rows(kind, result.all()), key=kind.key_of)


def unknown_keys(
    connection: sa.Connection, column: sa.Column[str], keys: Collection[str]
) -> list[str]:
    """Return those of the keys that no row has in this column."""
    query = sa.select(column).where(among(column, keys))
    known = set(connection.scalars(query)) if keys else ()
    return [key for key in keys if key not in known]


def insert(connection: sa.Connection, rows: Sequence[TableRow]) -> None:
    """Insert rows of one table. They are bound by column, which is much faster than by row."""
    if not rows:
        return
    table = rows[0].table
    columns = {c.name: list(map(attrgetter(c.name), rows)) for c in table.columns}
    if connection.dialect.name == "postgresql":
        connection.execute(_insert_arrays(table), columns)
    else:
        cells = zip(*map(_safe, columns.values()), strict=True)
        connection.exec_driver_sql(_insert_row(table), list(cells))


def _safe(cells: list[Any]) -> list[Any]:
    """Clean a column's text as `SafeText` does. Columns of other types pass unchanged."""
    whole = "".join(filter(None, cells)) if type(next(filter(None, cells), None)) is str else ""
    return cells if values.text(whole) == whole else list(map(values.optional_text, cells))


@cache
def _insert_row(table: sa.Table) -> str:
    """Return SQLite's INSERT statement for one row of a table."""
    return str(table.insert().compile(dialect=sqlite.dialect()))


@cache
def _insert_arrays(table: sa.Table) -> sa.Insert:
    """Make an INSERT that takes one array for each column, which PostgreSQL runs fastest."""
    # Early releases of SQLAlchemy 2.0 would write a collation into the cast.
    kinds = {c.name: sa.Text() if isinstance(c.type, SafeText) else c.type for c in table.columns}
    arrays = (sa.cast(sa.bindparam(name, type_=_List()), sa.ARRAY(kinds[name])) for name in kinds)
    return table.insert().from_select(list(table.columns), sa.select(*map(sa.func.unnest, arrays)))


def _matches_old_key(table: sa.Table) -> Test:
    """Make the WHERE clause that picks a row by the parameters of `_old_key`."""
    return sa.and_(*(each == sa.bindparam(f"old_{each.name}") for each in table.primary_key))


def _old_key(row: TableRow) -> dict[str, Any]:
    """Return a row's primary key as the parameters `old_<column>`."""
    return {f"old_{each.name}": getattr(row, each.name) for each in row.table.primary_key}


def update(connection: sa.Connection, rows: Sequence[TableRow]) -> None:
    if rows:
        table = rows[0].table
        others = [each.name for each in table.columns if not each.primary_key]
        cells = [{name: getattr(row, name) for name in others} | _old_key(row) for row in rows]
        connection.execute(table.update().where(_matches_old_key(table)), cells)


def delete(connection: sa.Connection, rows: Sequence[TableRow]) -> None:
    if rows:
        table = rows[0].table
        connection.execute(
            table.delete().where(_matches_old_key(table)), [_old_key(row) for row in rows]
        )


def by_key(rows: Collection[AnyRow]) -> dict[Any, AnyRow]:
    """Index rows of one table by their primary key."""
    return dict(zip(map(next(iter(rows)).key_of, rows), rows, strict=True)) if rows else {}


def copy(row: AnyRow) -> AnyRow:
    other = object.__new__(type(row))
    other.__dict__ = vars(row).copy()
    return other


def absent(before: Collection[TableRow], after: Collection[TableRow]) -> list[TableRow]:
    """Return the rows of `before` whose key is not in `after`."""
    kept = by_key(after) if before else {}
    return [row for key, row in by_key(before).items() if key not in kept]


def write(
    connection: sa.Connection, before: Collection[TableRow], after: Collection[TableRow]
) -> None:
    """Update and insert what differs from the stored rows `before`."""
    old, new = by_key(before), by_key(after)
    update(connection, [r for key, r in new.items() if key in old and vars(old[key]) != vars(r)])
    insert(connection, [row for key, row in new.items() if key not in old])


def replace(
    connection: sa.Connection, before: Collection[TableRow], after: Collection[TableRow]
) -> None:
    """Turn the stored rows `before` into `after`."""
    delete(connection, absent(before, after))
    write(connection, before, after)


def put(connection: sa.Connection, rows: Sequence[TableRow]) -> None:
    """Insert rows, in place of any that have their keys."""
    delete(connection, rows)
    insert(connection, rows)
