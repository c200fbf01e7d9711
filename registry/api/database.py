"""The methods for the database as a whole: SQL, exports, migrations, copies and tokens."""

import os
from contextlib import closing, suppress
from dataclasses import replace
from typing import Literal
from urllib.parse import urlencode

from registry import results
from registry.api.core import Location, refresh_after_upgrade
from registry.api.operations import in_snapshot, in_transaction, reads
from registry.api.querying import QueryMethods
from registry.base import caller
from registry.curation.tokens import find_token, list_tokens, new_token, revoke
from registry.errors import AccessError, InvalidInputError, VaultError
from registry.query import paging
from registry.query.cookbook import recipes
from registry.query.refs import Ref
from registry.results import Rows, Table
from registry.store import migrate, readonly
from registry.store.database import Database
from registry.store.parameters import Parameters, check_parameters, numbered
from registry.store.relations import RELATIONS
from registry.vault import ownership


class DatabaseMethods(QueryMethods):
    revoke_token = in_transaction(revoke)
    tokens = in_snapshot(list_tokens)
    authenticate = in_snapshot(find_token)
    grants = in_snapshot(readonly.grants)

    @reads("POST /sql", queue="sql")
    def sql(
        self,
        query: str,
        parameters: Parameters = None,
        *,
        engine: Literal["database", "duckdb"] = "database",
        limit: int | None = None,
        timeout: float | None = None,
        memory_mb: int | None = None,
        login: str | None = None,
    ) -> Table:
        """Run one read-only SELECT. A server applies its own time limit and row cap.

        `parameters` is a list with a value for each `?`, or a dict with one for each `:name`.
        Timestamps come as ISO 8601 text and JSON as text, from every engine. `warnings` says where
        SQLite misread the query. "duckdb" runs it on a snapshot in memory, of at most `memory_mb`,
        with the export's macros and `run_settings`, and no access to files. Raises `QueryError` if
        the query is wrong, would write, or takes too long.

        For SQL that others wrote, give a `timeout` in seconds, and on PostgreSQL the URL of a
        `login` that has the rights of `grants` and no more. A server has its own login.
        """
        if allowed := caller.current().sql_limits:  # a client can only ask for less
            limit = allowed.rows if limit is None else min(limit, allowed.rows)
            if memory_mb is None or memory_mb > allowed.memory_mb:
                memory_mb = allowed.memory_mb
            if timeout is None or not 0 < timeout < allowed.seconds:
                timeout = allowed.seconds
            login = allowed.login
            if login is None and self.database.startswith("postgresql://"):
                raise AccessError(
                    "On PostgreSQL, SQL over HTTP needs a login of its own. Create a role, give it "
                    "the rights that `registry db grants ROLE` prints, and serve with "
                    "--sql-login URL."
                )
        paging.check_limit(limit)
        check_parameters(parameters)
        if engine not in ("database", "duckdb"):
            raise InvalidInputError(f"The engine is database or duckdb, not {engine}.")
        if memory_mb is not None and not 50 <= memory_mb <= 10**7:
            raise InvalidInputError(f"memory_mb is from 50 to 10,000,000, not {memory_mb}.")
        self._database.open()
        address = self._database.address
        if login is not None:
            address = readonly.restricted_login(address, login)
        query = readonly.clean_query(query)
        if engine == "database":
            return readonly.run_query(
                address, self._database.schema, query, parameters, limit, timeout
            )
        from registry.export.query import run_in_duckdb, run_with_limits

        query, bound = numbered(query, parameters, "duckdb")
        if timeout is None:
            return run_in_duckdb(self._database, query, bound, limit, memory_mb)
        # The query never reaches the database, so the owner can take the snapshot.
        return run_with_limits(self._database.address, query, bound, limit, timeout, memory_mb)

    @reads("GET /schema")
    def schema(self, relation: str | None = None) -> Rows[results.Relation]:
        """Describe the public relations, or one of them, with a comment on each column."""
        if relation not in (None, *RELATIONS):
            names = ", ".join(RELATIONS)
            raise InvalidInputError(f"There is no relation {relation}. There are: {names}.")
        return Rows(results.Relation, [RELATIONS[relation]] if relation else RELATIONS.values())

    @reads("GET /cookbook")
    def cookbook(self) -> Rows[results.Recipe]:
        """List the example queries."""
        return recipes()

    def export(
        self,
        target: Location,
        *,
        to: Literal["duckdb", "parquet"] | None = None,
        project: str | None = None,
        family: Ref | None = None,
    ) -> dict[str, int]:
        """Write one snapshot of the public relations, and return each one's number of rows.

        `family` limits it to the runs that edges join to this one. Raises `ExportError` if the
        target cannot be written, or holds something that is not an export.
        """
        from registry import export

        if self._server is None:
            return export.export(self._database, os.fspath(target), to, project, family)
        chosen = {"project": project, "family": family and f"#{self.show(family).run.run_id}"}
        query = urlencode({name: text for name, text in chosen.items() if text is not None})
        return export.from_server(self._server.download(f"export?{query}"), os.fspath(target), to)

    def schema_version(self) -> results.SchemaVersion:
        """Return the database's revision, without creating or upgrading it."""
        found, latest = migrate.revision(self._database.address), migrate.known_revisions()[-1]
        return results.SchemaVersion(database=self.database, current=found, latest=latest)

    def upgrade(self) -> results.SchemaVersion:
        """Create the schema, or migrate it to this release's. An older file is backed up first."""
        address = self._database.address
        is_new = migrate.revision(address) is None
        backup = migrate.upgrade(address)
        if not is_new:
            refresh_after_upgrade(self._database)
        return replace(self.schema_version(), backup=str(backup) if backup else None)

    def copy_to(self, database: Location) -> int:
        """Copy everything into another database, verify it, and return the number of rows.

        The copy can fetch from this registry's vault, but cannot change it. Raises `ConflictError`
        if the other database holds runs.
        """
        from registry.store.bulk import copy_database

        with suppress(VaultError):  # so that the copy can never be the first to claim it
            if self._vault().sizes():
                self._writable_vault()
        with closing(Database(database)) as target:
            return copy_database(self._database, target)

    def adopt_vault(self) -> str:
        """Make the vault this registry's, in place of the one that it was copied or restored from.

        Returns its location. The other registry can then no longer change it.
        """
        ownership.adopt(self._database, vault := self._vault())
        return str(vault)

    def create_token(self, name: str, scope: results.Scope = "read") -> str:
        """Make a token for the HTTP API, and return its secret, which cannot be shown again."""
        self._database.open(create=True)
        with self._database.write() as transaction:
            return new_token(transaction, name, scope)
