"""Ties a vault to its registry. Any copy of the database may read it, but none may change it."""

import json
import os
import uuid
from pathlib import Path

import sqlalchemy as sa

from registry.errors import VaultError
from registry.store.database import Database
from registry.store.tables import CountersRow
from registry.vault.contents import Vault


def require(database: Database, vault: Vault) -> None:
    """Raise `VaultError` unless the vault is this registry's. One without an owner becomes so."""
    with database.read() as connection:
        if _read(vault) == _note(database, connection, vault):
            return
    _name_registry(database)
    with database.write() as transaction:
        if owner := _other_owner(database, transaction.connection, vault):
            raise VaultError(
                f"The vault at {vault} belongs to another registry, {owner}, and was left as it "
                "is. Give this one a vault of its own. If it replaces the other, as a restored "
                "backup does, run `registry db adopt-vault`."
            )
        vault.write_owner(json.dumps(_note(database, transaction.connection, vault)).encode())


def adopt(database: Database, vault: Vault) -> None:
    """Make the vault this registry's, whoever has had it."""
    _name_registry(database)
    with database.read() as connection:
        vault.write_owner(json.dumps(_note(database, connection, vault)).encode())


def _name_registry(database: Database) -> None:
    """Give the registry an id if it has none. That is committed before any vault is told."""
    with database.write() as transaction:
        unnamed = CountersRow.table.update().where(CountersRow.registry_id.is_(None))
        transaction.connection.execute(unnamed.values(registry_id=uuid.uuid4().hex))


def _other_owner(database: Database, connection: sa.Connection, vault: Vault) -> str | None:
    """Return the database of the registry that owns a vault, unless that is this one."""
    own, owner, folder = _note(database, connection, vault), _read(vault), vault.folder
    if owner is None:
        # The default vault of a SQLite file is that file's, even before it says so.
        beside = folder.with_suffix("") if folder and folder.suffix == ".vault" else None
        is_theirs = beside and beside.is_file() and beside != database.address.path
        return str(beside) if is_theirs else None
    if owner == own:
        return None
    place = str(owner.get("database", ""))
    if folder is None or not place or "://" in place:
        return place or "whose name cannot be read"
    file = Path(os.path.normpath(folder / place))
    has_moved = owner.get("registry") == own["registry"] and not file.exists()
    return None if has_moved else str(file)


def _note(database: Database, connection: sa.Connection, vault: Vault) -> dict[str, str | None]:
    """Return the registry id and database location that mark a vault as this registry's.

    A copied file or a restored dump has the same id, so the database's place counts too. That of a
    file is relative, so that both can be moved or copied together.
    """
    place = database.place(connection)
    if database.address.path is not None and vault.folder is not None:
        if database.address.path.anchor == vault.folder.anchor:
            place = os.path.relpath(place, vault.folder).replace(os.sep, "/")
    return {"registry": connection.scalar(sa.select(CountersRow.registry_id)), "database": place}


def _read(vault: Vault) -> dict[str, object] | None:
    """Return the vault's record of its owner: None if it has none, and {} if it is damaged."""
    if (note := vault.read_owner()) is None:
        return None
    try:
        return dict(json.loads(note))
    except (ValueError, TypeError):
        return {}
