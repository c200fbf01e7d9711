"""Runs a user's SQL in an in-memory DuckDB, into which only the needed relations are copied."""

import faulthandler
import json
import os
import pickle
import re
import subprocess
import sys
import threading
from contextlib import closing
from typing import Any

import duckdb
from duckdb import DuckDBPyConnection

from registry.errors import DatabaseError, QueryError, RegistryError
from registry.export.duckdb_file import macros
from registry.export.engine import (
    RUN_SETTINGS,
    RUN_SETTINGS_SOURCES,
    connect,
    create_run_settings,
)
from registry.export.snapshot import Snapshot, create_table
from registry.results import Table
from registry.store import readonly
from registry.store.address import Address
from registry.store.database import Database
from registry.store.relations import RELATIONS

#: Further queries wait, so that a server's memory is bounded too.
_QUERY_SLOTS = threading.BoundedSemaphore(4)
_START_SECONDS = 60
#: For Python, the libraries and the rows on their way.
_SPARE_MB = 1000
_UNKNOWN_TABLE = re.compile(r"Table with name (\w+) does not exist")
_END = re.compile(r";(?:[\s;]|--[^\n]*+)*+\Z")


def run_in_duckdb(
    database: Database, sql: str, bound: list[Any], limit: int | None, memory_mb: int | None
) -> Table:
    """Run one read-only query in DuckDB, on a snapshot. `bound` has the values of $1, $2..."""
    with closing(_sandboxed_duckdb(memory_mb)) as duck:
        try:
            _check_is_query(duck, sql)
            with database.read() as connection:
                copied = _copy_needed(duck, sql, bound, Snapshot(connection, None, None))
            # The query reads none of the others, but it may list them.
            for name in RELATIONS.keys() - copied:
                create_table(duck, RELATIONS[name], "JSON")
            duck.execute("BEGIN TRANSACTION READ ONLY")
            duck.execute(sql, bound)
            names = [column[0] for column in duck.description or ()]
            rows = duck.fetchall() if limit is None else duck.fetchmany(limit + 1)
        except (duckdb.OutOfMemoryException, MemoryError):
            raise _out_of_memory(memory_mb) from None
        except duckdb.PermissionException:
            raise QueryError("A query has no access to files. Open an export for that.") from None
        except duckdb.Error as error:
            if "read-only" in str(error):
                raise QueryError(readonly.ONLY_READS) from None
            cause = " ".join(str(error).partition("\n\nLINE ")[0].split())
            if "Table with name" in cause:  # DuckDB would suggest among the few that it has
                cause = cause.partition("! Did you mean")[0]
            raise QueryError(readonly.failure_message(cause)) from None
        except RuntimeError as error:
            if "interrupted" in str(error):  # DuckDB's word for Ctrl-C
                raise KeyboardInterrupt from None
            raise
    return readonly.as_table(names, rows, limit)


def _out_of_memory(memory_mb: int | None) -> QueryError:
    """Build the error for a query that needs too much memory."""
    most = "there is" if memory_mb is None else f"its limit of {memory_mb:,} MB"
    return QueryError(f"The query needs more memory than {most}. Run it on an export.")


def _sandboxed_duckdb(memory_mb: int | None) -> DuckDBPyConnection:
    """Open a DuckDB that has the macros, no tables, and no access to files."""
    duck = connect()
    for relation in RELATIONS.values():  # a macro is checked when it is made
        create_table(duck, relation, "JSON")
    statements = [*macros(), *(f"DROP TABLE {name}" for name in RELATIONS)]
    if memory_mb is not None:
        statements.append(f"SET memory_limit = '{memory_mb:d}MB'")
    statements += [
        "SET TimeZone = 'UTC'",
        "SET temp_directory = ''",
        "SET python_enable_replacements = false",
        "SET enable_external_access = false",
        "SET lock_configuration = true",
    ]
    duck.execute("; ".join(statements))
    return duck


def _check_is_query(duck: DuckDBPyConnection, sql: str) -> None:
    """Raise `QueryError` unless the text is one SELECT or one PIVOT."""
    if [each.type.name for each in duck.extract_statements(sql)] == ["SELECT"]:
        return
    try:
        # A PIVOT counts as several statements. Unlike any others, it can be a subquery.
        duck.extract_statements(f"SELECT * FROM (\n{_END.sub('', sql)}\n)")
    except duckdb.Error:
        raise QueryError(readonly.ONLY_READS) from None


def _copy_needed(
    duck: DuckDBPyConnection, sql: str, bound: list[Any], snapshot: Snapshot
) -> set[str]:
    """Copy in the relations that the query reads, and return their names.

    DuckDB names each table that it misses, also behind a macro, before it runs anything.
    """
    copied: set[str] = set()

    def copy_relation(name: str) -> None:
        if name in copied:
            return
        copied.add(name)
        if name == RUN_SETTINGS:
            for source in RUN_SETTINGS_SOURCES:
                copy_relation(source)
            create_run_settings(duck)
        else:
            create_table(duck, RELATIONS[name], "JSON")
            snapshot.copy_relation(duck, RELATIONS[name])

    while True:
        duck.execute("BEGIN TRANSACTION READ ONLY")
        try:
            duck.sql(sql, params=bound or None)
            return copied
        except duckdb.Error as error:
            missed = found[1].lower() if (found := _UNKNOWN_TABLE.search(str(error))) else None
            if missed is None or missed in copied or missed not in (*RELATIONS, RUN_SETTINGS):
                raise
        finally:
            duck.execute("ROLLBACK")
        copy_relation(missed)


def run_with_limits(
    address: Address,
    sql: str,
    bound: list[Any],
    limit: int | None,
    seconds: float,
    memory_mb: int | None,
) -> Table:
    """Run a query in a child process that is stopped after `seconds`.

    DuckDB cannot interrupt one long function call, and leaves much out of its count of memory.
    """
    place = str(address.path or address.url.render_as_string(hide_password=False))
    seconds = min(max(seconds, 0.001), 1e6)
    paths = os.pathsep.join(map(os.path.abspath, sys.path))
    if not _QUERY_SLOTS.acquire(timeout=seconds):
        raise QueryError("Too many queries are running in DuckDB. Try again.")
    try:
        done = subprocess.run(
            [sys.executable, "-P", "-m", __name__],
            input=pickle.dumps((place, sql, bound, limit, seconds, memory_mb)),
            capture_output=True,
            env=os.environ | {"PYTHONPATH": paths, "OPENBLAS_NUM_THREADS": "1"},
            timeout=seconds + _START_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise readonly.timeout_error(seconds) from None
    finally:
        _QUERY_SLOTS.release()
    if done.returncode:
        if b"Timeout (" in done.stderr:
            raise readonly.timeout_error(seconds)
        last = done.stderr.decode("utf-8", "replace").strip().rpartition("\n")[2]
        raise QueryError(readonly.failure_message(last or "DuckDB stopped without an answer"))
    answer = json.loads(done.stdout)
    if "error" in answer:
        kind = QueryError if answer["is_of_query"] else DatabaseError
        raise kind(answer["error"])
    return Table(tuple(answer["columns"]), list(map(tuple, answer["rows"])), answer["truncated"])


def _run_in_this_process(
    place: str, sql: str, bound: list[Any], limit: int | None, seconds: float, memory_mb: int | None
) -> str:
    """Apply the limits to this process, run the query, and return the answer as JSON."""
    if memory_mb is not None and sys.platform == "linux":
        import resource

        most, allowed = (memory_mb + _SPARE_MB) * 10**6, resource.getrlimit(resource.RLIMIT_DATA)[0]
        if allowed == resource.RLIM_INFINITY or most < allowed:
            resource.setrlimit(resource.RLIMIT_DATA, (most, most))
    with closing(Database(place)) as database:
        database.open()
        # Unlike a timer in Python, this ends the process whatever it is doing.
        faulthandler.dump_traceback_later(seconds, exit=True)
        try:
            text = json.dumps(vars(run_in_duckdb(database, sql, bound, limit, memory_mb)))
        except MemoryError:
            raise _out_of_memory(memory_mb) from None
        faulthandler.cancel_dump_traceback_later()
    readonly.check_size(len(text))
    return text


def _main() -> None:
    """Read a query from standard input, and write its answer or its error to standard output."""
    with open(os.dup(1), "w", encoding="ascii") as output:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # a query can make DuckDB print
        try:
            output.write(_run_in_this_process(*pickle.load(sys.stdin.buffer)))
        except RegistryError as error:
            is_of_query = isinstance(error, QueryError)
            json.dump({"error": str(error), "is_of_query": is_of_query}, output)


if __name__ == "__main__":
    _main()
