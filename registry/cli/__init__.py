"""The `registry` command: it parses arguments, calls `Registry` and prints the result.

The command modules import the database code only when a command runs, so that `--help` is quick.
"""

import gc
import io
import os
import sys
from itertools import pairwise, takewhile

import click

from registry.base.wording import printable
from registry.cli import admin, analyze, browse, curate, deploy, ingest, lineage
from registry.errors import InvalidInputError, RegistryError

#: The commands by task, as `--help` lists them.
TASKS = {
    "Start here": "report serve ingest explain",
    "Look at runs": "runs show checkpoints curve diff check",
    "Trace a model": "lineage which similar run link unlink",
    "Compare runs": "compare effects tried score leaderboard",
    "Promote and deploy": "alias protect keep fetch verify",
    "Label and tidy up": "tag note reclaimable forget",
    "Query and export": "sql schema export changes mcp",
    "Run it for a team": "db token",
}


class _GroupedByTask(click.Group):
    """A group whose help lists its commands under the headings in `TASKS`."""

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, self.commands))
        for task, names in TASKS.items():
            helps = {name: self.commands[name].get_short_help_str(200) for name in names.split()}
            with formatter.section(task):
                formatter.write_dl([(name.ljust(width), text) for name, text in helps.items()])


@click.group(
    cls=_GroupedByTask,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.option(
    "--db",
    metavar="PATH_OR_URL",
    help="A SQLite file, a postgresql:// URL, or a server's https:// URL with its token in "
    "REGISTRY_TOKEN. Default: REGISTRY_DB, else registry.toml's database, else registry.db.",
)
@click.version_option(package_name="sql-experiment-registry", prog_name="registry")
@click.pass_context
def cli(context: click.Context, db: str | None) -> None:
    """Turn a folder of training results into tables, and ask them where each model came from.

    Start with `registry report results/`, which ingests that folder and tells what happened in it.

    A REF is a run (its name, the unique end of its name, or its id), RUN/BEHAVIOR, RUN@STEP,
    RUN@best, RUN@steady, RUN@best:BENCHMARK, RUN@latest, RUN@final, an alias, or a path.
    """
    context.obj = db
    # numpy would start threads that nothing here uses. A training must not inherit the limit.
    if context.invoked_subcommand != "run":
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


for _module in (ingest, browse, lineage, analyze, curate, deploy, admin):
    for _command in _module.COMMANDS:
        cli.add_command(_command)


def main() -> None:
    """Run the command line, and turn each expected error into a message and an exit status."""
    # The collector would walk the freshly imported modules again and again. They stay below this.
    gc.set_threshold(250_000, 10, 10)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        sys.exit(cli.main(prog_name="registry", standalone_mode=False, windows_expand_args=False))
    except click.Abort:
        _fail(RegistryError("Interrupted."), 130, "Interrupted.")
    except click.ClickException as error:
        shown = io.StringIO()
        error.show(shown)
        kind = InvalidInputError if isinstance(error, click.UsageError) else RegistryError
        _fail(kind(error.format_message()), error.exit_code, shown.getvalue().rstrip())
    except RegistryError as error:
        _fail(error, 2 if isinstance(error, InvalidInputError) else 1)
    except OSError as error:
        _fail(RegistryError(str(error)), 1)
    finally:
        gc.freeze()  # so that leaving does not wait for a last collection


def _fail(error: RegistryError, status: int, text: str | None = None) -> None:
    """Print an error on standard error, without passwords, and exit. `text` words it for people."""
    import json

    from registry.base.masking import without_url_passwords

    if _asks_for_json(sys.argv[1:]):
        details = error.details() | {"message": without_url_passwords(str(error))}
        click.echo(json.dumps({"error": details}), err=True)
    else:
        for line in without_url_passwords(text or f"Error: {error}").split("\n"):
            click.echo(printable(line), err=True)
    sys.exit(status)


def _asks_for_json(arguments: list[str]) -> bool:
    """Return whether a command line asks for JSON. It may be one that click could not parse."""
    options = list(takewhile(lambda word: word != "--", arguments))
    is_named = "--format=json" in options or ("--format", "json") in pairwise(options)
    return is_named or "--follow" in options
