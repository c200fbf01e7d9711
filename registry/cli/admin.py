"""Commands that export, serve and maintain a registry."""

from typing import Any

import click

from registry.base.locations import is_server
from registry.base.wording import counted
from registry.cli.common import format_option, open_registry
from registry.cli.ingest import ingest_first
from registry.cli.output import remark, say, show_row, show_rows
from registry.errors import import_optional


@click.command()
@click.argument("path")
@click.option(
    "--to", type=click.Choice(["duckdb", "parquet"]), help="Default: duckdb, for x.duckdb."
)
@click.option("--project", help="Only this project's runs.")
@click.option("--family", metavar="REF", help="Only the runs that edges join to this one.")
def export(path: str, **options: Any) -> None:
    """Write a snapshot as a DuckDB file, or as Parquet in a folder or an object store."""
    from registry.base.masking import masked

    rows = open_registry().export(path, **options)
    nouns = {"runs": "run", "checkpoints": "checkpoint", "metrics": "point"}
    counts = ", ".join(counted(rows[relation], noun) for relation, noun in nouns.items())
    say(f"Exported {counts} to {masked(path)}.")


@click.command(context_settings={"show_default": True})
@click.argument("paths", nargs=-1, metavar="[PATH]...")
@click.option("--host", default="127.0.0.1", help="Any but loopback needs tokens.")
@click.option("--port", type=click.IntRange(0, 65535), default=8000, help="0 takes a free one.")
@click.option("--require-tokens", is_flag=True, help="On loopback too, as behind a proxy.")
@click.option(
    "--sql-login",
    metavar="URL",
    envvar="REGISTRY_SQL_LOGIN",
    show_envvar=True,
    help="On PostgreSQL, the restricted login that runs SQL from the web. See `db grants`.",
)
@click.option(
    "--sql-seconds", type=click.FloatRange(0.01, 3600), default=5.0, help="The time limit of SQL."
)
@click.option(
    "--sql-rows", type=click.IntRange(1, 10**7), default=10_000, help="The row cap of SQL."
)
@click.option(
    "--sql-memory",
    type=click.IntRange(50, 10**7),
    default=1000,
    help="The megabytes that one query in DuckDB may use.",
)
def serve(paths: tuple[str, ...], **options: Any) -> None:
    """Serve the web page and the HTTP API, after ingesting any PATH."""
    from registry.web.app import serve

    registry = open_registry()
    if paths:
        if is_server(registry.database):
            raise click.UsageError("--db names a server. To send it runs, use `registry ingest`.")
        ingest_first(registry, paths)
    serve(registry, announce=remark, **options)


@click.command()
def mcp() -> None:
    """Serve the read-only operations to a coding assistant, over standard input and output."""
    import_optional("mcp", extra="mcp")
    from registry.web.mcp_server import serve

    serve(open_registry())


@click.group()
def db() -> None:
    """Migrate the database, copy it, or grant rights to it."""


@db.command()
def upgrade() -> None:
    """Create the schema, or migrate it to this release's."""
    version = open_registry().upgrade()
    backup = f" The old file is kept as {version.backup}." if version.backup else ""
    say(f"{version.database} has schema {version.current}.{backup}")


@db.command()
@format_option
def current(form: str) -> None:
    """Show the schema's revision, and this release's."""
    version = open_registry().schema_version()
    if version.current is None:
        raise click.ClickException(f"There is no registry at {version.database} yet.")
    show_row(version, form, "current latest database")


@db.command()
@click.argument("url")
def copy(url: str) -> None:
    """Copy the whole registry into an empty database, and verify it."""
    from registry.api import Registry

    rows = open_registry().copy_to(url)
    say(f"Copied {counted(rows, 'row')} to {Registry(url).database}, and compared each.")


@db.command("adopt-vault")
def adopt_vault() -> None:
    """Take over the vault of the registry that this one was copied or restored from."""
    say(f"The vault at {open_registry().adopt_vault()} now belongs to this registry.")


@db.command()
@click.argument("role")
def grants(role: str) -> None:
    """Print the SQL that lets a PostgreSQL role read the public relations alone."""
    click.echo(open_registry().grants(role))


@click.group()
def token() -> None:
    """Manage tokens for the HTTP API."""


@token.command()
@click.argument("name")
@click.option(
    "--scope",
    type=click.Choice(["read", "push", "write"]),
    default="read",
    show_default=True,
    help="push is for training machines: it can read, ingest, score and keep. write can do all.",
)
def create(name: str, scope: Any) -> None:
    """Make a token, and print its secret this once."""
    click.echo(open_registry().create_token(name, scope))


@token.command("list")
@format_option
def list_tokens(form: str) -> None:
    """List tokens, without their secrets."""
    show_rows(open_registry().tokens(), form, empty="No tokens.")


@token.command()
@click.argument("name")
def revoke(name: str) -> None:
    """Refuse a token from the next request on."""
    open_registry().revoke_token(name)
    remark(f"Revoked {name}.")


COMMANDS = [export, serve, mcp, db, token]
