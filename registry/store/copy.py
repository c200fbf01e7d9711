"""Copies a whole registry into an empty one, and checks the copy before it commits."""

from contextlib import closing
from itertools import zip_longest

from registry.errors import ConflictError, DatabaseError
from registry.store import bulk
from registry.store.database import Database, clear_errors
from registry.store.rows import CountersRow
from registry.store.schema import LAYOUTS
from registry.store.session import Session


def copy_database(source: Database, target: Database) -> int:
    """Returns the number of rows."""
    source.open()
    if source.address == target.address:
        raise ConflictError(f"{target.address} is the registry itself.")
    target.open(create=True)
    with source.read() as old, target.write() as new:
        if new.value("SELECT 1 FROM _runs LIMIT 1") or new.value("SELECT 1 FROM _tokens LIMIT 1"):
            raise ConflictError(
                f"{target.address} already holds a registry, and was left as it is. "
                "Copy into an empty database."
            )
        for kind, layout in reversed(LAYOUTS.items()):
            if kind is not CountersRow:
                new.execute(f"DELETE FROM {layout.table}")
        new.update(old.select(CountersRow))
        for kind, layout in LAYOUTS.items():
            with closing(bulk.table_rows(old, layout)) as parts:
                while kind is not CountersRow:
                    with clear_errors(source.address):
                        rows = next(parts, None)
                    if rows is None:
                        break
                    new.load(layout, rows)
        total = _verify(old, new, target)
    target.analyze()
    return total


def _verify(old: Session, new: Session, target: Database) -> int:
    total = 0
    for layout in LAYOUTS.values():
        with (
            closing(bulk.table_rows(old, layout)) as theirs,
            closing(bulk.table_rows(new, layout)) as ours,
        ):
            for before, after in zip_longest(theirs, ours):
                if before != after:
                    raise DatabaseError(
                        f"The copy of {layout.table} in {target.address} differs from the "
                        "original, so nothing was kept."
                    )
                total += len(before)
    return total
