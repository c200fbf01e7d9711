"""PostgreSQL transactions that depend on no default, and leave nothing in their session.

Behind a pooler each transaction may get another session, with whatever other clients left in it.
So all settings are local to a transaction, and no statement is prepared.
"""

from typing import Any, Literal

import sqlalchemy as sa

from registry.store.address import Address

Kind = Literal["read", "write", "repeatable", "upkeep"]

_SETTINGS = {
    "role": "DEFAULT",
    "client_encoding": "'UTF8'",
    "extra_float_digits": "3",
    "DateStyle": "'ISO, MDY'",
    "IntervalStyle": "postgres",
    "TimeZone": "'UTC'",
    "bytea_output": "hex",
    "standard_conforming_strings": "on",
    "array_nulls": "on",
    "transform_null_equals": "off",
    "quote_all_identifiers": "off",
    "statement_timeout": "0",
    "lock_timeout": "0",
    "idle_in_transaction_session_timeout": "0",
    # With no timeout, these free the writer's lock of a machine that has vanished.
    "tcp_keepalives_idle": "60",
    "tcp_keepalives_interval": "10",
    "jit": "off",
}
_SNAPSHOT = "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY"
#: A writer must see what was committed while it waited for its turn.
_LATEST = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED, READ WRITE"
#: A database or role that its administrator made read-only stays so.
_UNLESS_FROZEN = (
    "SET LOCAL default_transaction_read_only = DEFAULT; SELECT set_config("
    "'transaction_read_only', current_setting('default_transaction_read_only'), true)"
)
_DURABLE = (
    "SELECT set_config('synchronous_commit', 'on', true) "
    "WHERE current_setting('synchronous_commit') = 'off'"
)
_HOME = """
    SELECT coalesce((
        SELECT n.nspname FROM unnest(current_schemas(false)) WITH ORDINALITY path (name, place)
        JOIN pg_namespace n ON n.nspname = path.name
        JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = '_counters'
        WHERE place = 1 OR has_table_privilege(c.oid, 'SELECT') ORDER BY place LIMIT 1
    ), current_schema())"""


def _options(address: Address) -> dict[str, Any]:
    """Return psycopg's connection options, with a timeout unless the URL sets one."""
    patience = {} if "connect_timeout" in address.url.query else {"connect_timeout": 10}
    return patience | {"client_encoding": "UTF8", "prepare_threshold": None}


def make_engine(address: Address) -> sa.Engine:
    engine = sa.create_engine(
        address.url,
        max_overflow=35,
        pool_pre_ping=True,
        use_native_hstore=False,
        connect_args=_options(address),
    )
    # SQLAlchemy would spell backslashes for the session's default, which `begin` overrides.
    engine.dialect._set_backslash_escapes = lambda _: None  # type: ignore[attr-defined]
    engine.dialect._backslash_escapes = False  # type: ignore[attr-defined]
    return engine


def connect(address: Address) -> Any:
    """Open a psycopg connection outside of any pool."""
    import psycopg

    _, given = address.url.get_dialect()().create_connect_args(address.url)
    options: Any = {**given, **_options(address)}
    return psycopg.connect(**options)


def begin(driver: Any, schema: str | None, kind: Kind) -> None:
    """Set a PostgreSQL transaction's isolation level, search path and timeouts, at its start.

    With no `schema`, the login's path is used.
    """
    path = "DEFAULT" if schema is None else f"{quoted(schema)}, pg_temp"
    settings = _SETTINGS | {"search_path": path}
    if driver.info.server_version >= 170000:
        settings["transaction_timeout"] = "0"
    if kind in ("write", "repeatable"):
        # A plan made while the tables were small would outlive that during an ingest.
        settings["enable_seqscan"] = "off"
    script = [_SNAPSHOT if kind == "read" else _LATEST]
    script += (f"SET LOCAL {name} = {value}" for name, value in settings.items())
    if kind != "read":
        script.append(_UNLESS_FROZEN)
        script.append("SET LOCAL synchronous_commit = off" if kind == "repeatable" else _DURABLE)
    driver.execute("; ".join(script))


def home_schema(driver: Any) -> str | None:
    """Return the first schema on the login's path with a registry it may use, else the first."""
    begin(driver, None, "read")
    schema: str | None = driver.execute(_HOME).fetchone()[0]
    driver.rollback()
    return schema


def quoted(name: str) -> str:
    """Quote an SQL identifier."""
    return '"' + name.replace('"', '""') + '"'
