"""Reads whole tables in bounded memory."""

from collections.abc import Generator, Iterable
from contextlib import closing
from typing import Any

from registry.results import Relation
from registry.store.schema import Layout
from registry.store.session import Session, chunks

_ROWS = 20_000
#: How a relation that has no run_id belongs to runs.
_OF_RUNS = {
    "tensors": "checkpoint_id IN (SELECT checkpoint_id FROM _checkpoints WHERE run_id IN ?)",
    "action_noise": "manifest_id IN (SELECT manifest_id FROM _manifests WHERE run_id IN ?)",
    "lineage_edges": "child_run_id IN ?",
}


def stream(session: Session, sql: str, *arguments: Any) -> Generator[list[Any], None, None]:
    cursor = session.driver.cursor(name="stream") if session.postgres else session.driver.cursor()
    with closing(cursor):
        cursor.execute(*session.bind(sql, arguments))
        while rows := cursor.fetchmany(_ROWS):
            yield rows


def relation_rows(
    session: Session, relation: Relation, run_ids: Iterable[int] | None
) -> Generator[list[Any], None, None]:
    """JSON comes as text."""
    columns = ", ".join(
        f'CAST("{c.name}" AS TEXT)' if c.type == "json" else f'"{c.name}"' for c in relation.columns
    )
    sql = f"SELECT {columns} FROM {relation.name}"
    if run_ids is None:
        yield from stream(session, sql)
    for part in chunks(run_ids or ()):
        yield from stream(
            session, f"{sql} WHERE {_OF_RUNS.get(relation.name, 'run_id IN ?')}", part
        )


def table_rows(session: Session, layout: Layout) -> Generator[list[Any], None, None]:
    """In the order of the key, which is the same in both databases."""
    key = ", ".join(f'"{name}"' for name in layout.key)
    return stream(session, f"{layout.select} TRUE ORDER BY {key}")
