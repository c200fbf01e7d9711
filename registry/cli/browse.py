"""Commands that show what is stored: runs, checkpoints, curves, SQL and the change feed."""

import sys
from itertools import islice
from typing import Any

import click

from registry.base.wording import counted
from registry.cli.common import (
    FORMATS,
    empty_runs,
    format_choice,
    format_option,
    limit_option,
    open_registry,
    plot_option,
    where_option,
)
from registry.cli.output import (
    remark,
    say,
    show_cells,
    show_json,
    show_json_line,
    show_row,
    show_rows,
    show_table,
    warn,
)

#: The columns that a narrow table may leave out, the most useful first.
_OPTIONAL_FOR_RUNS = (
    "status findings is_empty parent_run steady_error final_score framework steady_step best_step"
)
_OPTIONAL_FOR_CHECKPOINTS = "size is_final above_final is_kept is_resumable"


@click.command()
@where_option
@click.option("--search", metavar="WORDS", help="Words in the name, project, behavior or tags.")
@click.option(
    "--sort",
    default="name",
    metavar="KEYS",
    help="Columns, settings, benchmarks or metrics, with a - for descending: score or steady "
    "(best first), -final_score, '-max(reward)'.",
)
@click.option(
    "--columns",
    "-c",
    multiple=True,
    metavar="KEYS",
    help="Settings, benchmarks or metrics to add: learning_rate,'last(reward)'.",
)
@limit_option
@format_option
def runs(form: str, columns: tuple[str, ...], **options: Any) -> None:
    """List runs, one a row."""
    from registry.cli.run_tables import columns_in_sort, ranking_field, show_scored

    registry = open_registry(remarks=False)
    found = registry.runs(columns=columns, **options)
    names = "ref framework behavior status presence steps is_short steady_score best_score"
    names += " best_step final_score parent_run findings tags is_empty"
    if all(run.presence == "present" for run in found):
        names = names.replace("presence", "")
    chosen = [*(found[0].values if found else ()), *columns_in_sort(options["sort"], names)]
    score = ranking_field(options["sort"], score="best_score", steady="steady_score")
    if score == "steady_score":
        names = names.replace(score, f"{score} steady_error steady_step")
    if found and form == "table":
        show_scored(
            found, names, chosen, optional=_OPTIONAL_FOR_RUNS, score=score, sort=options["sort"]
        )
    else:
        show_rows(found, form, names, always=chosen, empty="No runs match.")


@click.command()
@click.argument("ref", required=False, metavar="[RUN]")
@click.option("--best", is_flag=True, help="For each run and behavior, the best one on disk.")
@click.option("--on-disk/--gone", default=None, help="Only those on disk, or only the others.")
@where_option
@click.option(
    "--sort",
    default="run",
    help="run, score, steady, step, created_at, size or a benchmark; - reverses.",
)
@click.option("--columns", "-c", multiple=True, metavar="BENCHMARKS", help="Results to add.")
@limit_option
@format_option
def checkpoints(ref: str | None, form: str, **options: Any) -> None:
    """List checkpoints, of one run or of all."""
    from registry.cli.run_tables import columns_in_sort, ranking_field, show_scored

    registry = open_registry()
    found = registry.checkpoints(ref, **options)
    names = "ref score score_name steady_score above_final is_short is_best is_final is_stray"
    names += " is_resumable is_kept size"
    if any("@#" in each.ref for each in found):  # such a REF does not say which one it is
        names = names.replace("ref", "ref epoch file", 1)
    is_plain_best = options["best"] and options["on_disk"] is None and not options["where"]
    empty = "No checkpoint is best: scores are equal or unknown." if is_plain_best else ""
    always = [
        "on_disk",
        *(found[0].values if found else ()),
        *columns_in_sort(options["sort"], names),
    ]
    score = ranking_field(options["sort"], score="score", steady="steady_score")
    if options["best"] and options["sort"] == "run":
        score = "score"
    if found and form == "table":
        if score:
            names = names.replace("score_name", "")
        optional = _OPTIONAL_FOR_CHECKPOINTS
        show_scored(found, names, always, optional=optional, score=score, sort=options["sort"])
    else:
        show_rows(found, form, names, always=always, empty=empty or "No checkpoints match.")
    if options["best"] and any(not checkpoint.is_best for checkpoint in found):
        remark("Where is_best is no, a better checkpoint is on record but no longer on disk.")
    if ref is None and (options["best"] or score):
        if count := len(empty_runs(registry, options["where"])):
            remark(f"Left out: {counted(count, 'run')} with no point and no checkpoint.")


@click.command()
@click.argument("ref")
@format_option
def show(ref: str, form: str) -> None:
    """Show all that is on record about a run or a checkpoint."""
    from registry.cli.run_tables import show_details

    found = open_registry().show(ref)
    selected = found.selected
    if form == "table":
        show_details(found)
    elif form == "json":
        show_json(found)
    else:
        show_row(selected.checkpoint if selected else found.run, form)


@click.command()
@click.argument("ref", metavar="RUN")
@click.argument("metric", required=False)
@click.option("--ancestors", is_flag=True, help="Continue it back through the parents.")
@click.option("--abandoned", is_flag=True, help="Add the points that a resume went back on.")
@click.option("--points", type=click.IntRange(min=4), help="Downsample, keeping peaks.")
@plot_option
@format_choice(["plot", *FORMATS], "Rows in place of the plot.")
def curve(ref: str, metric: str | None, plot: str | None, form: str, **options: Any) -> None:
    """Plot one metric across launches. Part of its name is enough; the default is the score."""
    from registry.cli.plot import show_plot

    registry = open_registry()
    points = registry.curve(ref, metric, **options)
    if plot is not None:
        registry.plot(points, plot)
        remark(f"Wrote {plot}.")
    if form == "plot" and points:
        show_plot(points)
        warn(points.warnings)
    else:
        names = "run launch step total_step value nonfinite abandoned logged_at"
        show_rows(points, form, names, empty="The curve has no points.")


@click.command()
@click.argument("query")
@click.option(
    "--engine",
    type=click.Choice(["database", "duckdb"]),
    default="database",
    help="duckdb runs it on a snapshot, with stddev, PIVOT and the export's macros.",
)
@limit_option
@click.option(
    "--timeout", type=click.FloatRange(min=0.001, max=1e6), help="Seconds. Default: none."
)
@format_option
def sql(query: str, form: str, **options: Any) -> None:
    """Run one read-only SELECT. Give - to read it from standard input."""
    if query == "-":
        from registry.base.decoding import to_text

        query = to_text(sys.stdin.buffer.read())[0]
    answer = open_registry().sql(query, **options)
    show_rows(answer, form, requested=answer.columns)
    if answer.truncated:
        remark(f"Cut off after {len(answer.rows)} rows.")


@click.command()
@click.argument("relation", required=False)
@format_option
def schema(relation: str | None, form: str) -> None:
    """Describe the public relations, or one of them."""
    chosen = open_registry().schema(relation)
    if form != "table":
        rows = [(r.name, c.name, c.type, c.comment, r.comment) for r in chosen for c in r.columns]
        show_cells(("relation", "column", "type", "comment", "relation_comment"), rows, form)
        return
    for each in chosen:
        say(f"{each.name}: {each.comment}")
        show_table(
            ("column", "type", "comment"), [(c.name, c.type, c.comment) for c in each.columns], "  "
        )
        say()


@click.command()
@click.option("--after", type=click.IntRange(min=0), default=0, help="Only later sequences.")
@click.option("--follow", is_flag=True, help="Keep printing new ones, as JSON Lines, until Ctrl-C.")
@limit_option
@format_option
def changes(after: int, follow: bool, limit: int | None, form: str) -> None:
    """Print the change feed: new runs, new best checkpoints, changes of status and more."""
    if follow and form not in ("table", "json"):
        raise click.UsageError(f"--follow prints JSON Lines, and not {form}.")
    registry = open_registry()
    if follow:
        for change in islice(registry.follow(after), limit):
            show_json_line(change)
    else:
        names = "sequence changed_at change ref status score score_name failure actor"
        show_rows(registry.changes(after, limit=limit), form, names, empty="No changes.")


COMMANDS = [runs, checkpoints, show, curve, sql, schema, changes]
