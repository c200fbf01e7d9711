"""`registry ingest`, `registry explain` and `registry run`."""

import time
from collections import defaultdict
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from registry.base.locations import is_server
from registry.base.wording import counted
from registry.cli.common import format_option, open_registry, progress_bar
from registry.cli.output import remark, say, show_cells, show_rows, warn
from registry.errors import DatabaseError, NoRunError, SchemaError, SourceError

if TYPE_CHECKING:
    from registry.api import Registry
    from registry.results import IngestReport

_OUTCOMES = (
    "added",
    "changed",
    "moved",
    "unchanged",
    "missing",
    "superseded",
    "forgotten",
    "removed",
)


@click.command()
@click.argument("paths", nargs=-1, required=True, metavar="PATH...")
@click.option("--project", help="A label for these runs. Default: the folder above the given one.")
@click.option("--exclude", multiple=True, metavar="PATTERN", help="Names or paths to pass over.")
@click.option(
    "--jobs", "-j", type=click.IntRange(min=1), help="Processes that read. Default: auto."
)
@click.option("--scheduler", metavar="ADDRESS", help="Read and hash on this Dask cluster.")
@click.option("--no-hash", is_flag=True, help="Read only headers. A later ingest fills in hashes.")
@click.option("--reread", is_flag=True, help="Read unchanged runs again too. Hashes are kept.")
@click.option(
    "--keep",
    type=click.Choice(["best"]),
    help="Copy each run's best checkpoint into the vault, and release one that it has outdone.",
)
@click.option("--dry-run", is_flag=True, help="Say what would change, and store nothing.")
@click.option("--strict", is_flag=True, help="Exit with 1 if any file was skipped.")
@click.option("--watch", is_flag=True, help="Keep ingesting until Ctrl-C.")
@click.option(
    "--interval",
    type=click.FloatRange(min=0.1, max=86400),
    default=5.0,
    show_default=True,
    help="Seconds between two looks of --watch.",
)
@format_option
def ingest(
    paths: tuple[str, ...],
    no_hash: bool,
    strict: bool,
    watch: bool,
    interval: float,
    form: str,
    **options: Any,
) -> None:
    """Read runs from folders, files or URLs. Nothing under them is changed."""
    if watch and (strict or options["dry_run"] or options["reread"]):
        raise click.UsageError("--watch goes with none of --strict, --dry-run and --reread.")
    registry = open_registry()

    def ingest_once() -> "IngestReport":
        return _read(registry, paths, hashing=not no_hash, **options)

    if watch:
        _watch(ingest_once, interval, form)
        return
    report = ingest_once()
    _warn_of_problems(report, set())
    _show_summary(report, form, is_dry=options["dry_run"])
    if form == "table" and not options["dry_run"]:
        _suggest_next_commands(registry, report)
    _show_unread(report)
    _check_outcome(report)
    if report.not_kept:
        raise click.ClickException("The runs are stored, but the checkpoints above are not kept.")
    if strict and report.problems:
        raise click.ClickException("Files were skipped, and --strict was given.")


def ingest_first(registry: "Registry", paths: tuple[str, ...]) -> "IngestReport":
    """Ingest for a command that then goes on. All that it prints goes to standard error."""
    report = _read(registry, paths, jobs=None)
    _warn_of_problems(report, set())
    remark(f"{_counts(report)} Stored in {registry.database}.")
    _show_unread(report)
    _check_outcome(report)
    return report


def _read(registry: "Registry", paths: tuple[str, ...], **options: Any) -> "IngestReport":
    """Ingest with a progress bar."""
    with progress_bar("Reading", counts=True) as progress:
        return registry.ingest(*paths, progress=progress, **options)


def _check_outcome(report: "IngestReport") -> None:
    """Fail if a path held no run, or if a bug cost one."""
    if report.empty_paths:
        raise SourceError(f"No run was found in {', '.join(report.empty_paths)}.")
    if report.bugs:
        raise click.ClickException("A bug in the registry cost the runs above. Please report it.")


def _watch(once: Callable[[], "IngestReport"], interval: float, form: str) -> None:
    """Ingest again and again until Ctrl-C, and print only what is new.

    It polls, since file events miss what happens on network disks and in object stores.
    """
    seen: set[object] = set()
    is_first = True
    try:
        while True:
            try:
                report = once()
            except (SourceError, DatabaseError) as error:
                is_mistake = is_first and not isinstance(error, NoRunError)
                if is_mistake or isinstance(error, SchemaError):
                    raise
                if str(error) not in seen:
                    remark(f"Warning: {error} Trying again.")
                seen.add(str(error))
            else:
                _warn_of_problems(report, seen)
                seen = {*report.problems, *report.not_kept}
                news = (report.added, report.changed, report.moved, report.missing, report.removed)
                if is_first or any(news) or report.kept or report.released:
                    _show_summary(report, form, is_dry=False)
                if is_first:
                    _show_unread(report)
            if is_first:
                remark(f"Watching every {interval:g} s. Ctrl-C stops.")
            is_first = False
            time.sleep(interval)
    except KeyboardInterrupt:
        remark("Stopped.")


def _warn_of_problems(report: "IngestReport", known: set[object]) -> None:
    """Print a warning for each problem that is not in `known`."""
    for problem in report.problems:
        if problem not in known:
            remark(f"Warning: {problem.location}: {problem.cause}")
    warn(problem.cause for problem in report.not_kept if problem not in known)


def _show_summary(report: "IngestReport", form: str, *, is_dry: bool) -> None:
    """Print what an ingest added, changed and skipped."""
    runs = {outcome: getattr(report, outcome) for outcome in _OUTCOMES}
    in_vault = {"kept": report.kept, "released": report.released}
    if form != "table":
        rows: list[tuple[Any, ...]] = [
            (how, r.run_id, r.name, r.location, None) for how in runs for r in runs[how]
        ]
        rows += [("skipped", None, None, p.location, p.cause) for p in report.problems]
        rows += [("unread", None, None, each.location, each.kind) for each in report.unread]
        rows += [(how, None, ref, None, None) for how in in_vault for ref in in_vault[how]]
        show_cells(("outcome", "run_id", "name", "location", "cause"), rows, form)
        return
    say(f"{'Dry run, nothing stored. ' if is_dry else ''}{_counts(report)}")
    if report.checkpoints_added or report.points_added:
        new = counted(report.checkpoints_added, "checkpoint"), counted(report.points_added, "point")
        say(f"New: {new[0]} and {new[1]}.")
    named = {how: [run.name for run in found] for how, found in runs.items()}
    for how, names in (named | in_vault).items():
        if names and how != "unchanged":
            more = f" and {len(names) - 6:,} more" if len(names) > 6 else ""
            say(f"  {how}: {', '.join(names[:6])}{more}")


def _counts(report: "IngestReport") -> str:
    """Count the runs of each outcome and the skipped files, in one line."""
    runs, always = (
        {how: getattr(report, how) for how in _OUTCOMES},
        ("added", "changed", "unchanged"),
    )
    counts = [f"{len(found):,} {how}" for how, found in runs.items() if found or how in always]
    return f"Runs: {', '.join(counts)}. {counted(len(report.problems), 'file')} skipped."


def _show_unread(report: "IngestReport") -> None:
    """Print how many files of each kind looked like training output but were not read."""
    by_kind = defaultdict(list)
    for each in report.unread:
        by_kind[each.kind].append(each.location)
    if by_kind:
        remark("Not read, though it looks like training output (SELECT * FROM unread_files):")
    for kind, found in by_kind.items():
        remark(f"  {counted(len(found), kind)}{', such as' if found[1:] else ':'} {found[0]}")


def _suggest_next_commands(registry: "Registry", report: "IngestReport") -> None:
    """Print where the runs were stored, and the commands to try next."""
    is_chosen = click.get_current_context().obj is not None
    say(f"Stored in {registry.database}. Try next{', with the same --db' if is_chosen else ''}:")
    say("  registry report   what happened, and which models to consider")
    say("  registry runs     what is there")
    say("  registry check    what deserves a look")
    if not is_server(registry.database):
        say("  registry serve    curves and lineage in a browser")
    if report.problems:
        say('  registry sql "SELECT * FROM ingest_problems"')


@click.command()
@click.argument("path")
@format_option
def explain(path: str, form: str) -> None:
    """Say how a file or folder is read, or why it is not. Nothing is stored."""
    rows = open_registry().explain(path)
    if form != "table":
        show_rows(rows, form)
        return
    folder = None
    for row in rows:
        if row.role == "run":
            folder = row.location
            say(f"Run {row.run}, by the reader {row.reader}. {row.detail}")
        elif row.role == "curves":
            say(f"    {row.detail}")
        else:
            name = row.location.removeprefix(f"{folder}/") if row.run else row.location
            indent, detail = "  " if row.run else "", f" ({row.detail})" if row.detail else ""
            say(f"{indent}{name}: {row.role}{detail}")
    if not rows:
        remark("There is no file to read.")


@click.command(context_settings={"allow_interspersed_args": False})
@click.option(
    "--output",
    "outputs",
    multiple=True,
    metavar="FOLDER",
    help="Write a manifest here too, as for a trainer that is not in Python. Can be repeated.",
)
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED, metavar="-- COMMAND...")
def run(command: tuple[str, ...], outputs: tuple[str, ...]) -> None:
    """Run a training, and leave a manifest of what it read and how it ended.

    Its output, signals and exit status pass through. No database is needed.
    """
    from registry.wrapper import process

    process.run(command, outputs)


COMMANDS = [ingest, explain, run]
