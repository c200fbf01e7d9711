"""The base of `Registry`: its database or server, and its vault."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Self, TypeAlias

from registry.api.operations import register_operations
from registry.base.locations import is_server
from registry.curation.aliases import pin_files
from registry.derive.stages import derive
from registry.errors import AccessError, VaultError
from registry.ingest.reading.config import default_database, nearest_config
from registry.query.refs import Ref, Target, find
from registry.store.database import Database
from registry.vault import ownership
from registry.vault.contents import Vault

if TYPE_CHECKING:
    from registry.remote.client import ServerClient

Location: TypeAlias = str | os.PathLike[str]


class RegistryBase:
    def __init_subclass__(cls) -> None:
        register_operations(cls)

    def __init__(
        self,
        database: Location | None = None,
        *,
        token: str | None = None,
        vault: Location | None = None,
    ) -> None:
        given = os.fspath(default_database() if database is None else database)
        self._server: ServerClient | None = None
        self._given_vault = None if vault is None else os.fspath(vault)
        if is_server(given):
            from registry.remote import client

            self._server = client.ServerClient(given, token)
        else:
            self._own_database = Database(given, after_upgrade=refresh_after_upgrade)

    @property
    def _database(self) -> Database:
        """Return the database. Raises `AccessError` if this registry is a server's client."""
        if self._server is not None:
            raise AccessError(
                f"Only the database's owner can do this, and {self._server.url} is a server. "
                "Run it with the --db that the server was started with."
            )
        return self._own_database

    def _vault(self) -> Vault:
        """Return the vault: the one given, else registry.toml's, else the one beside the file."""
        address, config = self._database.address, nearest_config(Path.cwd())
        if given := self._given_vault or os.environ.get("REGISTRY_VAULT"):
            return Vault(given)
        # A vault that is named beside another database is that one's.
        if config.vault and (config.database is None or address.is_named_by(config.database)):
            return Vault(config.vault)
        if address.path:
            return Vault(f"{address.path}.vault")
        raise VaultError(
            "A registry in PostgreSQL has no vault until REGISTRY_VAULT, or `vault` in "
            "registry.toml, names a folder or a URL. For a server, set it where that runs."
        )

    def _writable_vault(self) -> Vault:
        """Return the vault, to change it. Raises `VaultError` if it is another registry's."""
        ownership.require(self._database, vault := self._vault())
        return vault

    def _vault_if_any(self) -> Vault | None:
        """Return the vault, or None for a PostgreSQL registry that has not been given one."""
        with suppress(VaultError):
            return self._vault()
        return None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Registry({self.database!r})"

    @property
    def database(self) -> str:
        """Return the database's path, or its URL without the password."""
        return self._server.url if self._server else str(self._database.address)

    def close(self) -> None:
        """Close the connections. The next call opens them again."""
        (self._server or self._database).close()

    @contextmanager
    def _read_target(self, ref: Ref) -> Iterator[Target]:
        """Open a read transaction, and yield the run or checkpoint that a REF means."""
        with self._database.read() as connection:
            yield find(connection, ref)


def refresh_after_upgrade(database: Database) -> None:
    """Bring an upgraded database's scores, findings and aliases up to date, before any ingest."""
    derive(database)
    pin_files(database)
