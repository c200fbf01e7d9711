"""Masks the secrets in what is already stored, after the rules for telling them have changed."""

import json
from contextlib import suppress
from functools import lru_cache

import sqlalchemy as sa

from registry.base.masking import masked
from registry.plugins import cache
from registry.store import rows, tables, values
from registry.store.engine import overwrite_deleted

#: Raise it when `base.masking` finds more. The next ingest or upgrade masks all stored runs.
VERSION = 2
_RUNS_AT_ONCE = 400
_TEXTS: dict[type[tables.TableRow], tuple[str, ...]] = {
    tables.RunRow: ("command", "dataset", "git_remote", "failure"),
    tables.ReferenceRow: ("text", "path"),
    tables.ManifestRow: ("checkpoint_ref", "document"),
    tables.GroupRow: ("settings",),
}


def mask_stored(connection: sa.Connection) -> None:
    """Mask the secrets in every stored run's settings, commands and cached file contents."""
    overwrite_deleted(connection)
    run_ids = list(connection.scalars(sa.select(tables.RunRow.run_id)))
    for start in range(0, len(run_ids), _RUNS_AT_ONCE):
        batch = run_ids[start : start + _RUNS_AT_ONCE]
        for kind in (tables.ParamRow, tables.LaunchParamRow, *_TEXTS, tables.CacheRow):
            before: list[tables.TableRow] = rows.load_by(connection, kind, "run_id", batch)
            rows.write(connection, before, list(map(_masked_row, before)))


def _masked_row(stored: tables.TableRow) -> tables.TableRow:
    """Return a copy of a row with its secrets masked."""
    row = rows.copy(stored)
    if isinstance(row, tables.CacheRow):
        _mask_cache(row)
    elif isinstance(row, tables.ParamRow | tables.LaunchParamRow):
        if row.value is not None and (hidden := _masked_cell(row.value, row.key)) != row.value:
            row.value, row.number = hidden, None
    else:
        for name in _TEXTS[type(row)]:
            if text := getattr(row, name):
                setattr(row, name, _masked_cell(text, ""))
    return row


@lru_cache(maxsize=65536)
def _masked_cell(text: str, key: str) -> str:
    """Mask a stored value. Lists, mappings, numbers and booleans are stored as JSON."""
    value = text
    with suppress(ValueError, RecursionError):
        value = json.loads(text)
    hidden = masked(value, key)
    if hidden is value or hidden == value:
        return text
    return hidden if isinstance(hidden, str) else values.document(hidden)


def _mask_cache(row: tables.CacheRow) -> None:
    """Mask the secrets in a run's cache, if it has any. Entries other than models and hashes are
    then dropped, to be read again."""
    versions, notes = cache.unpack(row.cache)
    plain = list(notes.values())
    if versions is None or json.dumps(masked(plain)) == json.dumps(plain):
        return
    older = versions._replace(reader="")
    notes = cache.still_true(notes, older, versions)
    for note in notes.values():
        if "value" in note:
            note["value"]["values"] = masked(note["value"]["values"])
    row.cache = cache.pack(older, notes)
