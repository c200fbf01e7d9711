"""Runs a user's SQL, and sets up the PostgreSQL logins for it.

The database engine, not a text pattern, keeps it from writing.
"""

import math
import re
import sqlite3
import time
from collections.abc import Collection, Sequence
from contextlib import closing
from datetime import UTC, date, datetime, timedelta
from datetime import time as time_of_day
from decimal import Decimal
from itertools import count
from typing import Any

import sqlalchemy as sa

from registry.errors import InvalidInputError, QueryError
from registry.results import Table
from registry.store import postgres, sqlite, values
from registry.store.address import Address
from registry.store.engine import clear_errors
from registry.store.parameters import Parameters, numbered, tokenize
from registry.store.postgres import quoted
from registry.store.relations import RELATIONS

_HIDDEN = ("_tokens", "_caches")
_READS = (
    sqlite3.SQLITE_SELECT,
    sqlite3.SQLITE_READ,
    sqlite3.SQLITE_FUNCTION,
    sqlite3.SQLITE_RECURSIVE,
)
_BOOLEANS = {c.name for r in RELATIONS.values() for c in r.columns if c.type == "boolean"}
_TIMES = {c.name for r in RELATIONS.values() for c in r.columns if c.type == "timestamp"}
ONLY_READS = "Only one SELECT (or WITH ... SELECT) is allowed; nothing was changed."
#: A query with a time limit also has limits on the size of one value, since one long function
#: call cannot be interrupted, and on the size of its whole answer.
_VALUE_BYTES = 1_000_000
_ANSWER_BYTES = 64_000_000
_TOO_LARGE = "The answer is too large. Ask for fewer rows or columns."
#: An error may quote a value of any length.
_CAUSE_LENGTH = 2000
#: Rights that the login has, or can take up with SET ROLE. The query is allowed to find none.
_EXCESS = """
    WITH reach AS (SELECT * FROM pg_roles WHERE pg_has_role(session_user, oid, 'MEMBER'))
    SELECT 'is or can become the superuser ' || rolname FROM reach WHERE rolsuper
    UNION ALL SELECT 'is a member of ' || rolname FROM reach WHERE rolname LIKE 'pg\\_%'
    UNION ALL SELECT 'can create roles' FROM reach WHERE rolcreaterole
    UNION ALL SELECT 'has rights to ' || c.relname FROM reach, pg_class c
        JOIN pg_namespace n ON n.oid = c.relnamespace
        WHERE c.relkind IN ('r', 'p') AND n.nspname NOT IN ('pg_catalog', 'information_schema')
        AND has_any_column_privilege(reach.oid, c.oid, 'SELECT, INSERT, UPDATE')
    UNION ALL SELECT 'can call ' || p.proname FROM reach, pg_proc p
        WHERE p.proname IN ('pg_read_file', 'pg_read_binary_file', 'pg_ls_dir', 'lo_import',
            'lo_export') AND has_function_privilege(reach.oid, p.oid, 'EXECUTE')
    LIMIT 1"""
#: Only the role itself, or one that may create roles, can do this.
_SET_PATH = """BEGIN
    {statement};
EXCEPTION WHEN insufficient_privilege THEN
    RAISE WARNING 'To find the relations without their schema, the role must itself run: %',
        {text};
END"""


def clean_query(sql: str) -> str:
    """Strip a query of its byte order mark and outer spaces. Refuses empty or invalid text."""
    sql = sql.removeprefix("\ufeff").strip()
    if not sql.strip("; \t\r\n"):
        raise QueryError("The query is empty. Try: SELECT * FROM runs")
    if values.text(sql) != sql:
        raise QueryError("The query holds a NUL character, or is not valid Unicode.")
    return sql


def run_query(
    address: Address,
    schema: str | None,
    sql: str,
    parameters: Parameters,
    limit: int | None,
    seconds: float | None,
) -> Table:
    """Run a query on a read-only connection, with an optional row limit and time limit."""
    with clear_errors(address):
        if address.path is None:
            return _run_on_postgres(address, schema, sql, parameters, limit, seconds)
        with closing(sqlite.connect(address.path, read_only=True)) as connection:
            try:
                return _run_on_sqlite(connection, sql, parameters, limit, seconds)
            finally:
                sqlite.check_unchanged(connection)


def as_table(
    names: list[str],
    rows: Sequence[Sequence[Any]],
    limit: int | None,
    warnings: Sequence[str] = (),
    booleans: Collection[str] = (),
) -> Table:
    """Build the answer from a driver's rows, with the same value types for every engine.

    Timestamps and JSON become text. In the columns named in `booleans`, 0 and 1 become booleans.
    """
    flags = [name in booleans for name in names]
    cells = [tuple(map(_portable_value, row, flags)) for row in rows[:limit]]
    return Table(_distinct_names(names), cells, len(rows) > len(cells), tuple(warnings))


def check_size(size: int) -> None:
    """Raise `QueryError` if an answer of this many bytes is too large."""
    if size > _ANSWER_BYTES:
        raise QueryError(_TOO_LARGE)


def _run_on_sqlite(
    connection: sqlite3.Connection,
    sql: str,
    parameters: Parameters,
    limit: int | None,
    seconds: float | None,
) -> Table:
    """Run a query under an authorizer that allows only reads, and add any warnings."""
    sqlite.begin_reading(connection)
    deadline = time.monotonic() + (math.inf if seconds is None else seconds)
    connection.text_factory = lambda data: data.decode("utf-8", "replace")
    # The authorizer would refuse what SQLite does on the first use of these two.
    connection.execute("SELECT * FROM json_each('[]'), json_tree('[]')").fetchall()
    connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
    if seconds is not None:
        connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, _VALUE_BYTES)
        connection.setlimit(sqlite3.SQLITE_LIMIT_LIKE_PATTERN_LENGTH, 1000)
    connection.set_authorizer(_authorize)
    # Python runs its signal handlers in this callback, so Ctrl-C stops a query too.
    connection.set_progress_handler(lambda: time.monotonic() > deadline, 1000)
    try:
        cursor = connection.execute(sql, parameters or ())
        rows, size = [], 0
        for row in cursor:
            rows.append(row)
            if seconds is not None:
                size += sum(len(cell) for cell in row if isinstance(cell, str | bytes))
                check_size(size)
            if limit is not None and len(rows) > limit:
                break
    except sqlite3.Error as error:
        code = getattr(error, "sqlite_errorcode", None)
        if code == sqlite3.SQLITE_INTERRUPT:
            if time.monotonic() <= deadline:
                raise KeyboardInterrupt from None
            raise timeout_error(seconds) from None
        is_refused = "authoriz" in str(error) or "one statement" in str(error)
        raise QueryError(ONLY_READS if is_refused else failure_message(str(error))) from None
    if cursor.description is None:
        raise QueryError(ONLY_READS)
    names = [column[0] for column in cursor.description]
    booleans = _BOOLEANS.intersection(names)
    if '"' not in sql and {*_TIMES, *booleans, "value"}.isdisjoint(re.findall(r"\w+", sql.lower())):
        return as_table(names, rows, limit, booleans=booleans)
    from registry.store.sqlite_warnings import own_names, parse, query_warnings

    query = parse(sql, parameters)
    warnings = query_warnings(connection, sql, query, _TIMES, deadline)
    # SQLite has only 0 and 1. A column that the query itself names may be a count.
    return as_table(names, rows, limit, warnings, booleans.difference(own_names(query)))


def _authorize(action: int, table: str | None, *_: str | None) -> int:
    """Tell SQLite to allow only reads, and none of the tables with tokens or caches."""
    is_hidden = action == sqlite3.SQLITE_READ and (table or "").lower() in _HIDDEN
    return sqlite3.SQLITE_OK if action in _READS and not is_hidden else sqlite3.SQLITE_DENY


def _run_on_postgres(
    address: Address,
    schema: str | None,
    sql: str,
    parameters: Parameters,
    limit: int | None,
    seconds: float | None,
) -> Table:
    """Run a query in a read-only transaction, on a connection that is then closed."""
    import psycopg
    from psycopg.types.string import TextLoader

    # Closing in mid-transaction undoes what even a read-only one can do, and has a pooler drop
    # the session, with any locks that the query left in it.
    with closing(postgres.connect(address)) as connection:
        for kind in ("json", "jsonb"):
            connection.adapters.register_loader(kind, TextLoader)
        _begin_for_query(connection, schema)
        try:
            query, bound = numbered(sql.rstrip("; \t\r\n"), parameters, "postgres")
            names, rows = _fetch(connection, query, bound, limit, seconds)
            touched = connection.execute(
                "SELECT c.relname FROM pg_catalog.pg_locks l JOIN pg_catalog.pg_class c "
                "ON c.oid = l.relation WHERE l.pid = pg_catalog.pg_backend_pid()"
            ).fetchall()
        except psycopg.errors.QueryCanceled:
            raise timeout_error(seconds) from None
        except psycopg.Error as error:
            cause = error.diag.message_primary or str(error)
            if _TOO_LARGE in cause:
                raise QueryError(_TOO_LARGE) from None
            is_refused = error.sqlstate in ("25006", "0A000") or "multiple commands" in cause
            is_query = sql.lower().startswith(("select", "with", "values", "(", "--", "/*"))
            hint = f" {ONLY_READS}" if is_refused or not is_query else ""
            raise QueryError(failure_message(cause) + hint) from None
        except (NotImplementedError, UnicodeError) as error:  # it changed how values are spelled
            raise QueryError(failure_message(str(error))) from None
    if hidden := [name for (name,) in touched if name in _HIDDEN]:
        raise QueryError(f"Access to {hidden[0]} is prohibited.")
    return as_table(names, rows, limit)


def _begin_for_query(connection: Any, schema: str | None) -> None:
    """Begin a read-only transaction that finds the registry's schema first.

    The login's own schemas stay on the search path, since they may hold tables and extensions.
    """
    postgres.begin(connection, None, "read")
    is_superuser, _ = connection.execute(
        "SELECT current_setting('is_superuser') = 'on', set_config('search_path', array_to_string("
        "ARRAY(SELECT quote_ident(s) FROM unnest(CAST(%s AS name) || current_schemas(false)) s)"
        " || text 'pg_temp', ', '), true)",
        [schema],
    ).fetchone()
    # A superuser's SELECT can write files on the server.
    if is_superuser and connection.info.server_version >= 140000:
        connection.execute("SET LOCAL ROLE pg_read_all_data")


def _fetch(
    connection: Any, sql: str, bound: list[Any], limit: int | None, seconds: float | None
) -> tuple[list[str], list[Any]]:
    """Run a query on PostgreSQL. Returns its column names and at most `limit` + 1 rows."""
    from psycopg import RawServerCursor

    if seconds is not None:
        # It will become a subquery, which cannot end in a semicolon and a comment.
        ends = [end for start, end in tokenize(sql, "postgres") if sql[start:end] != ";"]
        sql = sql[: max(ends, default=None)]
    deadline = time.monotonic() + (seconds or 0)

    def set_statement_timeout() -> None:
        if seconds is not None:
            left = min(max(deadline - time.monotonic(), 0.001), 2e6)
            connection.execute(f"SET LOCAL statement_timeout = {round(left * 1000)}")

    # A named cursor takes one whole query and nothing else, and runs none of it yet.
    with RawServerCursor(connection, "answer") as cursor:
        set_statement_timeout()
        cursor.execute(sql, bound)
        names = [column.name for column in cursor.description or ()]
        if seconds is not None:
            set_statement_timeout()
            cursor.execute(_with_size_limit(sql, len(names)), bound)
        # After its first fetch, the query could have lifted the time limit, so there is only one.
        set_statement_timeout()
        return names, cursor.fetchall() if limit is None else cursor.fetchmany(limit + 1)


def _with_size_limit(sql: str, columns: int) -> str:
    """Wrap a query so that PostgreSQL fails it once its answer grows too large.

    The server must do the counting, since one row alone can hold a gigabyte.
    """
    names = [f"c{at}" for at in range(columns)]
    size = " + ".join(f"CAST(octet_length(concat({name})) AS bigint)" for name in names) or "0"
    listed = ", ".join(names)
    return f"""SELECT {listed} FROM (
        SELECT *, sum({size}) OVER (ROWS UNBOUNDED PRECEDING) AS total
        FROM (SELECT * FROM ({sql}\n) given OFFSET 0) named {listed and f"({listed})"}
    ) sized
    WHERE CAST(CASE WHEN total > {_ANSWER_BYTES} THEN '{_TOO_LARGE}' ELSE 't' END AS bool)"""


def timeout_error(seconds: float | None) -> QueryError:
    limit = "was cancelled" if seconds is None else f"ran past its limit of {seconds:g} seconds"
    return QueryError(f"The query {limit}. Narrow it, or run it on an export.")


def failure_message(cause: str) -> str:
    """Word an engine's error for the user, with a hint on what to try."""
    if len(cause) > _CAUSE_LENGTH:
        cause = f"{cause[:_CAUSE_LENGTH]}..."
    is_unknown = "no such" in cause or "does not exist" in cause
    hint = " `registry schema` lists the relations and their columns." if is_unknown else ""
    end = "" if cause.endswith((".", "?", "!")) else "."
    if cause.startswith("no such function") or 'near "PIVOT"' in cause.replace("pivot", "PIVOT"):
        hint = " The duckdb engine has more functions, and PIVOT."
    elif is_unknown and "run_settings" in cause:
        hint = (
            ' run_settings is in DuckDB only: add --engine duckdb, or engine="duckdb" in Python. '
            "On every engine, params has a row for each setting."
        )
    return f"The query failed: {values.text(cause)}{end}{hint}"


def _distinct_names(names: list[str]) -> tuple[str, ...]:
    """Make repeated column names distinct by adding _2, _3 and so on."""
    found: dict[str, None] = {}
    for name in names:
        unique, copies = name, 1
        while unique in found or (copies > 1 and unique in names):
            copies += 1
            unique = f"{name}_{copies}"
        found[unique] = None
    return tuple(found)


def _portable_value(value: Any, is_flag: bool = False) -> Any:
    """Convert a driver's value to a number, text or None, or to a boolean if `is_flag`."""
    if type(value) is int:
        return bool(value) if is_flag and value in (0, 1) else value
    if value is None or isinstance(value, str | float | bool):
        return value
    if isinstance(value, datetime):
        moment = value.astimezone(UTC) if value.tzinfo else value
        return moment.replace(tzinfo=None).isoformat(timespec="microseconds") + "Z"
    if isinstance(value, Decimal):
        return int(value) if value.as_tuple().exponent == 0 else float(value)
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, date | time_of_day):
        return value.isoformat()
    if isinstance(value, bytes | memoryview):
        return value.hex()
    if isinstance(value, list | tuple | dict):
        return values.document(_portable_collection(value))
    return str(value)


def _portable_collection(value: Any) -> Any:
    """Convert each value inside nested lists and dicts with `_portable_value`."""
    if isinstance(value, dict):
        return {key: _portable_collection(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_portable_collection, value))
    return _portable_value(value)


def grants(connection: sa.Connection, role: str) -> str:
    """Return the SQL that lets a PostgreSQL role read the public relations, and no more."""
    if connection.dialect.name != "postgresql":
        raise InvalidInputError("Roles are for PostgreSQL. Share a SQLite registry as an export.")
    here = sa.select(sa.func.current_database(), sa.func.current_schema())
    database, schema, role = map(quoted, (*connection.execute(here).one(), role))
    views = ",\n    ".join(f"{schema}.{name}" for name in RELATIONS)
    script = (
        f"GRANT CONNECT ON DATABASE {database} TO {role};\n"
        f"GRANT USAGE ON SCHEMA {schema} TO {role};\n"
        f"GRANT SELECT ON\n    {views}\nTO {role};"
    )
    if schema == quoted("public"):
        return script
    alter = f'ALTER ROLE {role} IN DATABASE {database} SET search_path = "$user", {schema}, public'
    block = _SET_PATH.format(statement=alter, text=_in_dollars(alter))
    return f"{script}\nDO {_in_dollars(block)};"


def _in_dollars(text: str) -> str:
    """Quote text with PostgreSQL's dollar quotes."""
    tag = next(tag for n in count() if (tag := f"${'q' * n}$") not in f"{text}$")
    return f"{tag}{text}{tag}"


def restricted_login(registry: Address, login: str) -> Address:
    """Parse a login's URL, and raise unless it is safe for running other people's SQL."""
    address = Address.parse(login)
    if registry.path or address.path or address.url.database != registry.url.database:
        raise InvalidInputError(f"A login for SQL is a postgresql:// URL of {registry} itself.")
    with clear_errors(address), closing(postgres.connect(address)) as connection:
        postgres.begin(connection, "pg_catalog", "read")
        excess = connection.execute(_EXCESS).fetchone()
        connection.rollback()
        if excess:
            raise InvalidInputError(
                f"The login in {address} {excess[0]}, so it cannot run other people's SQL. "
                "Create a role with no other rights, and give it those of `registry db grants`."
            )
    return address
