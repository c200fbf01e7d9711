"""Runs the migrations, for the registry itself and for the `alembic` command."""

import os

from alembic import context
from alembic.util import CommandError
from sqlalchemy import Connection

from registry.errors import RegistryError
from registry.store import migrate
from registry.store.address import Address
from registry.store.tables import metadata


def run(connection: Connection) -> None:
    for index in (index for table in metadata.tables.values() for index in table.indexes):
        if (where := index.dialect_kwargs.get("sqlite_where")) is not None:
            index.dialect_kwargs["postgresql_where"] = where
    context.configure(
        connection=connection,
        target_metadata=metadata,
        version_table=migrate.VERSION_TABLE,
        render_as_batch=True,
        transactional_ddl=True,
    )
    context.run_migrations()


def chosen_database() -> str:
    return (
        context.get_x_argument(as_dictionary=True).get("db")
        or context.config.get_main_option("sqlalchemy.url")
        or os.environ.get("REGISTRY_DB")
        or "registry.db"
    )


if context.is_offline_mode():
    raise CommandError("The migrations need a connection, so --sql is not supported.")
if "connection" in context.config.attributes:
    run(context.config.attributes["connection"])
else:
    try:
        with migrate.migrating(Address.parse(chosen_database())) as opened:
            run(opened)
    except RegistryError as error:
        raise CommandError(str(error)) from None
