"""Commands that add to the record or correct it: tags, notes, links and results on benchmarks."""

import sys
from typing import Any

import click

from registry.base.wording import counted, printable
from registry.cli.common import format_option, limit_option, open_registry, where_option
from registry.cli.lineage import show_edges
from registry.cli.output import remark, show_row, show_rows


@click.command()
@click.argument("ref", required=False)
@click.argument("tags", nargs=-1, metavar="[TAG]...")
@click.option("--remove", is_flag=True, help="Remove these tags.")
@format_option
def tag(ref: str | None, tags: tuple[str, ...], remove: bool, form: str) -> None:
    """Tag a run or a checkpoint. Without a TAG, list tags."""
    if remove and not tags:
        raise click.UsageError("--remove needs a REF and a TAG.")
    registry = open_registry()
    change = registry.untag if remove else registry.tag
    found = change(ref, *tags) if ref is not None and tags else registry.tags(ref)
    show_rows(found, form, "ref text created_at actor", empty="No tags.")


@click.command()
@click.argument("ref", required=False)
@click.argument("text", nargs=-1, metavar="[TEXT]")
@click.option("--remove", type=int, metavar="NOTE_ID", help="Remove this note.")
@format_option
def note(ref: str | None, text: tuple[str, ...], remove: int | None, form: str) -> None:
    """Add a note to a run or a checkpoint. Without TEXT, list notes."""
    if remove is not None and text:
        raise click.UsageError("--remove takes a NOTE_ID and no TEXT.")
    registry = open_registry()
    if remove is not None:
        registry.remove_note(remove)
    elif ref is not None and text:
        registry.note(ref, " ".join(text))
    show_rows(registry.notes(ref), form, "note_id ref created_at actor text", empty="No notes.")


@click.command()
@click.argument("child")
@click.argument("parent", required=False)
@click.option(
    "--kind",
    type=click.Choice(["initialized", "resumed", "copied", "adapter", "merged", "converted"]),
    default="initialized",
    help="With resumed and copied, the child's steps go on from the parent's.",
)
@click.option("--step", type=int, help="The fork's step, where no checkpoint is on record there.")
@click.option("--weight", type=float, help="A merged parent's coefficient.")
@click.option("--reason", help="Kept as the edge's evidence.")
@click.option(
    "--reset", is_flag=True, help="Undo the links and unlinks of CHILD, or those with PARENT."
)
@format_option
def link(child: str, parent: str | None, reset: bool, form: str, **options: Any) -> None:
    """Say that CHILD came from PARENT, whatever its files suggest."""
    if parent is None and not reset:
        raise click.UsageError("Give a PARENT, or --reset.")
    registry = open_registry()
    if reset or parent is None:
        edges = registry.reset_links(child, parent)
    else:
        edges = registry.link(child, parent, **options)
    show_edges(edges, form, f"{child} has no parent.")


@click.command()
@click.argument("child")
@click.argument("parent", required=False)
@format_option
def unlink(child: str, parent: str | None, form: str) -> None:
    """Say that CHILD did not come from PARENT, or from anything."""
    show_edges(open_registry().unlink(child, parent), form, f"{child} has no parent now.")


@click.command()
@click.argument("ref", metavar="RUN")
@click.option("--yes", "-y", is_flag=True, help="Don't ask on a terminal.")
@click.option("--undo", is_flag=True, help="Let the next ingest read this run's files again.")
def forget(ref: str, yes: bool, undo: bool) -> None:
    """Erase a run's rows, and have ingests pass it over. Its files are not touched."""
    registry = open_registry()
    if undo:
        registry.unforget(ref)
        remark(f"The next ingest reads {ref} again, if its folder is still there.")
        return
    name = registry.show(ref).run.ref
    if not yes and sys.stdin.isatty():
        question = f"Erase {printable(name)} with its notes, and all that its files no longer hold?"
        click.confirm(question, abort=True, err=True)
    registry.forget(ref)
    remark(f"Forgot {name}.")


# A value may be negative, and so look like an option.
@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("ref", required=False)
@click.argument("benchmark", required=False)
@click.argument("value", type=float, required=False)
@click.option(
    "--lower-is-better/--higher-is-better",
    default=None,
    help="Needed once. Default: as the benchmark's name says, else higher.",
)
@click.option(
    "--from",
    "file",
    metavar="FILE",
    help="Results of lm-eval, or CSV or JSON Lines with benchmark, value, and ref or sha256. "
    "All or none are recorded.",
)
@click.option("--benchmark", "directed", metavar="NAME", help="Only correct this one's direction.")
@format_option
def score(
    ref: str | None,
    benchmark: str | None,
    value: float | None,
    lower_is_better: bool | None,
    file: str | None,
    directed: str | None,
    form: str,
) -> None:
    """Record a checkpoint's result on a benchmark. Without a VALUE, show its results so far."""
    if unknown := [each for each in (ref, benchmark) if each and each.startswith("--")]:
        raise click.NoSuchOption(unknown[0])
    if [ref if file is None else None, file, directed].count(None) != 2 or (file and benchmark):
        raise click.UsageError("Give REF BENCHMARK VALUE, or --from FILE, or --benchmark NAME.")
    if directed is not None and lower_is_better is None:
        raise click.UsageError("--benchmark needs --lower-is-better or --higher-is-better.")
    registry = open_registry()
    if directed is not None:
        known = registry.set_direction(directed, lower_is_better=bool(lower_is_better))
        show_row(known, form)
    elif file is not None:
        path = "/dev/stdin" if file == "-" else file
        count = registry.score_from(path, lower_is_better=lower_is_better, ref=ref)
        remark(f"Recorded {counted(count, 'result')}.")
    elif ref is not None and benchmark is not None and value is not None:
        new = registry.score(ref, benchmark, value, lower_is_better=lower_is_better)
        show_row(new, form, "ref benchmark value direction actor")
    elif ref is not None:
        found = registry.evaluations(ref, benchmark, history=True)
        names = "ref benchmark value standard_error direction actor source created_at replaced_at"
        show_rows(found, form, names, empty=f"{ref} has no results.")


@click.command()
@click.argument("benchmark", required=False)
@click.option("--missing", is_flag=True, help="Those on disk or kept that have no result yet.")
@where_option
@limit_option
@format_option
def leaderboard(benchmark: str | None, form: str, **options: Any) -> None:
    """List checkpoints by their result on a benchmark, best first. Without one, list benchmarks."""
    if benchmark is None and any(options.values()):
        raise click.UsageError("These options need a BENCHMARK.")
    registry = open_registry()
    if benchmark is None:
        empty = "No results yet. `registry score REF BENCHMARK VALUE` adds one."
        show_rows(registry.benchmarks(), form, empty=empty)
        return
    found = registry.leaderboard(benchmark, **options)
    if options["missing"]:
        show_rows(found, form, "ref weights_digest", empty="None is left to evaluate.")
    else:
        names = "rank ref value standard_error direction actor source created_at"
        show_rows(found, form, names, always=["is_available"], empty="No checkpoints match.")


COMMANDS = [tag, note, link, unlink, forget, score, leaderboard]
