"""Commands that compare and assess runs: report, compare, effects, tried, check and reclaimable."""

import os
from collections import Counter
from collections.abc import Iterator
from copy import copy
from textwrap import shorten
from typing import TYPE_CHECKING, Any

import click

from registry.base.wording import counted, duration, list_some, printable, size
from registry.cli.common import (
    format_choice,
    format_option,
    limit_option,
    open_registry,
    plot_option,
    warn_of_filter,
    where_option,
)
from registry.cli.ingest import ingest_first
from registry.cli.output import remark, say, show_json, show_rows, warn, write_data
from registry.errors import DatabaseError

if TYPE_CHECKING:
    from registry.api import Registry
    from registry.results import IngestReport, Report

#: What fits on one screen. The files have the rest.
_MOST_CAUSES = 4
_MOST_RANKINGS, _MOST_MODELS, _MOST_SENTENCES, _MOST_CONCERNS = 3, 6, 4, 4
_SEVERITIES = ["info", "warning", "error"]


@click.command()
@click.argument("refs", nargs=-1, metavar="[RUN]...")
@where_option
@click.option(
    "--metric",
    multiple=True,
    help="A curve, a benchmark, a column or such as 'max(val_acc)'. The first ranks, and further "
    "ones are read at its step. Default: the curve that scores each run.",
)
@click.option("--step", type=int, help="Default: a late one that most runs reached.")
@click.option("--by", multiple=True, metavar="KEY", help="Group by these settings alone.")
@click.option(
    "--ignore", multiple=True, metavar="KEY", help="A setting, or parent, that splits no group."
)
@plot_option
@click.option(
    "--all", "show_all", is_flag=True, help="Show every run and setting, and each reason."
)
@format_option
def compare(
    refs: tuple[str, ...], plot: str | None, show_all: bool, form: str, **options: Any
) -> None:
    """Rank groups of runs with equal settings, and tell which differences are beyond seed noise."""
    from registry.cli import comparisons, documents

    registry = open_registry()
    groups = registry.compare(*refs, **options)
    if plot is not None:
        registry.plot(groups, plot)
        remark(f"Wrote {plot}.")
    if form in ("json", "csv"):
        show_rows(groups, form)
    else:
        if form == "table":
            comparisons.show_groups(groups, show_all=show_all)
        else:
            write_data(documents.groups_as_document(groups, form))
        warn(groups.warnings)
    if not any(group.count for group in groups):
        remark("No run has a value to compare." if groups else "No runs match.")
    left_out = [
        each
        for group in groups
        for each in group.left_out
        # A group with a value and no rank has a step of its own, which the table does not give.
        if group.rank or not group.count or each.reason in comparisons.NO_VALUE_REASONS
        if each.reason != "empty"  # a warning has named those
    ]
    comparisons.show_left_out(left_out, show_all=show_all)


@click.command()
@click.argument("refs", nargs=-1, metavar="[RUN]...")
@where_option
@click.option("--metric", help="Default: the one that scores each run.")
@click.option("--step", type=int, help="Default: a late one that most pairs of an effect reached.")
@click.option(
    "--all", "show_all", is_flag=True, help="Show every effect, in full and with its runs."
)
@format_option
def effects(refs: tuple[str, ...], show_all: bool, form: str, **options: Any) -> None:
    """Show what mattered: how the steady score moved with each change of settings."""
    from registry.cli import comparisons

    found = open_registry().effects(*refs, **options)
    if form == "table":
        comparisons.show_effects(found, show_all=show_all)
        warn(found.warnings)
    else:
        names = "behavior task metric settings before after change low high step pairs verdict"
        show_rows(found, form, names)
    if not found:
        remark("No two of these runs have scores, the same start and different settings.")
    measured = {ref for effect in found for ref in (*effect.runs_before, *effect.runs_after)}
    left_out = [each for effect in found for each in effect.left_out if each.ref not in measured]
    comparisons.show_left_out(left_out, show_all=show_all)


@click.command()
@click.argument("config")
@format_option
def tried(config: str, form: str) -> None:
    """Find the runs that had a config file's settings, or else the nearest."""
    trials = open_registry().tried(config)
    names = "ref best_score score_name equal unrecorded differences"
    show_rows(trials, form, names, always=["is_same"], empty="No run has most of these settings.")
    if trials and not trials[0].is_same:
        remark("No run is known to have had exactly these settings. Those above are the nearest.")


@click.command()
@click.argument("ref", required=False, metavar="[RUN]")
@click.option(
    "--severity", type=click.Choice(_SEVERITIES), default="info", help="The least to show."
)
@click.option("--rule", help="Only this rule's findings.")
@where_option
@click.option("--fail-on", type=click.Choice(_SEVERITIES), help="Exit with 1 if any is this bad.")
@limit_option
@format_option
def check(ref: str | None, fail_on: Any, form: str, **options: Any) -> None:
    """List findings: lost peaks, broken parents, partial loads and more."""
    registry = open_registry()
    found = registry.check(ref, **options)
    show_rows(found, form, "severity ref behavior rule message", empty="No findings.")
    counts = Counter(finding.severity for finding in found)
    remark(", ".join(counted(count, severity) for severity, count in counts.items()))
    rule, where = options["rule"], options["where"]
    if fail_on and registry.check(ref, severity=fail_on, rule=rule, where=where, limit=1):
        raise click.ClickException(f"There are findings of severity {fail_on} or worse.")


@click.command()
@click.argument("refs", nargs=-1, metavar="[RUN]...")
@where_option
@click.option("--kept", is_flag=True, help="Also list the files that stay, each with its reasons.")
@click.option("--dead", is_flag=True, help="The best and last models of dead runs can go too.")
@click.option("--optimizer", is_flag=True, help="List the optimizer state that could go instead.")
@format_option
def reclaimable(refs: tuple[str, ...], kept: bool, dead: bool, form: str, **options: Any) -> None:
    """List checkpoint files that could go, as of the last ingest. Deletes nothing."""
    files = open_registry().reclaimable(*refs, kept=True, dead=dead, **options)
    shown = copy(files)
    shown[:] = [file for file in files if kept or file.reclaimable]
    columns = "run step size location reason"
    show_rows(shown, form, f"{columns} dead" if dead else columns, empty="Nothing could go.")
    sizes: dict[str, list[int]] = {"": []}
    for file in files:
        sizes.setdefault((file.reason or "").partition(",")[0], []).append(file.size)
    for reason, each in sizes.items():
        fate = f"stay as {reason}" if reason else "could go"
        remark(f"{size(sum(each)):>9} in {counted(len(each), 'file')} {fate}")
    if spared := sum(file.size for file in files if file.dead and not file.reclaimable):
        remark(f"Of what stays, {size(spared)} is in dead runs. --dead adds it.")
    remark("Nothing was deleted.")


@click.command()
@click.argument("name", required=False, metavar="[PROJECT|PATH]")
@click.option("--project", help="The same as PROJECT. Default: all projects.")
@where_option
@click.option(
    "--output", "-o", metavar="FILE", help="Write x.html or x.md, with curves and graphs."
)
@format_choice(["table", "json"], "json has all that the files have.")
def report(
    name: str | None, project: str | None, where: str | None, output: str | None, form: str
) -> None:
    """Tell what happened in a project or a folder: the models to consider, and what mattered.

    A PATH that is no project's name is ingested first, as by `registry ingest`, and the report is
    of its runs alone.
    """
    registry = open_registry(remarks=False)
    within = None
    if name and _is_path(registry, name):
        within = _filter_for(registry, name, ingest_first(registry, (name,)))
    else:
        project = name or project
    warn_of_filter(registry, where)
    where = " and ".join(filter(None, (within, where))) or None
    if output is None:
        found = registry.report(project, where=where)
    else:
        found = registry.export_report(output, project, where=where)
        (remark if form == "json" else say)(f"Wrote {output}.")
    if form == "json":
        show_json(found)
    elif output is None:
        for line in _report_lines(found):
            say(line)


def _is_path(registry: "Registry", name: str) -> bool:
    """Return whether the argument of `report` is to be ingested. A project's name goes first."""
    if "/" not in name and not os.path.exists(name):
        return False
    try:
        return not registry.runs(where=f"project = {_quoted(name)}", sort="run_id", limit=1)
    except DatabaseError:  # there is none yet, or the ingest will say what is wrong with it
        return True


def _filter_for(registry: "Registry", path: str, ingested: "IngestReport") -> str | None:
    """Make a filter for the runs at a path that was just ingested. None if there are no others."""
    from registry.base import locations

    folder = (
        path.rstrip("/") if locations.is_url(path) else locations.stored(locations.resolved(path))
    )
    met = (*ingested.added, *ingested.changed, *ingested.moved, *ingested.unchanged)
    everything = registry.runs(sort="run_id")
    own = {run.run_id for run in met}
    own |= {run.run_id for run in everything if locations.is_within(run.location, folder)}
    if all(run.run_id in own for run in everything):
        return None
    # The filter shows in the report's title, so take the most readable one that is exact.
    projects = [run.project for run in everything if run.run_id in own]
    tests = [f"project = {_quoted(project)}" for project in projects[:1]]
    for test in (*tests, f"location ~ {_quoted(folder + '/')}"):
        if {run.run_id for run in registry.runs(where=test, sort="run_id")} == own:
            return test
    return f"run_id in ({', '.join(map(str, sorted(filter(None, own)))) or 0})"


def _quoted(text: str) -> str:
    """Write text as a value in a filter."""
    return "'" + text.replace("'", "''") + "'"


def _report_lines(found: "Report") -> Iterator[str]:
    """Yield the one-screen summary of a report, line by line."""
    yield f"{found.title}: {found.summary}"
    yield from (f"  {gap}" for gap in found.gaps)
    if len(found.projects) > 1:
        yield f"  `registry report PROJECT` tells of one: {list_some(found.projects, 4)}."
    yield from _ranking_lines(found)
    yield ""
    if found.aliases:
        yield f"In use    {list_some([f'{each.alias} is {each.ref}' for each in found.aliases])}."
    if found.families:
        rest = found.family_count - len(found.families)
        titles = [f"{each.members[0].ref} ({each.runs:,} runs)" for each in found.families]
        if rest:
            titles.append(f"{rest:,} more")
        yield f"Families  {list_some(titles, 4)}."
    for at, line in enumerate(_concern_lines(found)):
        yield f"{'' if at else 'To check':10}{line}"
    yield f"Time      {found.spending.time}"
    yield from _failure_lines(found)
    yield f"Disk      {found.spending.disk}"
    yield ""
    yield "More: registry report --output report.html, registry check, registry compare"


def _failure_lines(found: "Report") -> Iterator[str]:
    """Yield the number of failed runs, and their costliest causes."""
    failures = found.spending.failures
    if failures:
        yield f"Failures  {found.spending.failed}"
    for each in failures[:_MOST_CAUSES]:
        cost = f", {duration(each.hours)}" if each.hours else ""
        cause = shorten(each.cause, 120, placeholder="...")
        yield f"{'':10}{counted(each.runs, 'run')}{cost}: {cause}"
    if rest := failures[_MOST_CAUSES:]:
        yield f"{'':10}and {counted(len(rest), 'other cause')}"


def _ranking_lines(found: "Report") -> Iterator[str]:
    """Yield the first few rankings, each with its top models and main effects."""
    from registry.cli.layout import align

    shown = found.rankings[:_MOST_RANKINGS]
    if found.runs and not shown:
        yield from ("", "No run has a score, so no model can be recommended.")
    for ranking in shown:
        yield from ("", ranking.title)
        models = ranking.candidates[: _MOST_MODELS // len(shown)]
        rows = [(printable(m.ref), m.figure, m.sparkline, printable(m.why)) for m in models]
        yield from (f"  {line}" for line in align(rows, is_number=(False, True, False, False)))
        yield from (f"  {remark}" for remark in ranking.remarks)
        for at, sentence in enumerate(ranking.mattered[: _MOST_SENTENCES // len(shown)]):
            yield f"  {'' if at else 'Mattered':10}{sentence}"
    if rest := len(found.rankings) - len(shown):
        yield from ("", f"A report with --output has {counted(rest, 'more ranking')}.")


def _concern_lines(found: "Report") -> Iterator[str]:
    """Yield a line for each of the most urgent rules with findings, naming a few runs."""
    for each in found.concerns[:_MOST_CONCERNS]:
        refs = [*dict.fromkeys(finding.ref for finding in each.findings)][:2]
        if each.runs > len(refs):
            refs.append(f"{each.runs - len(refs):,} more")
        rule = f"{each.rule} (error)" if each.severity == "error" else each.rule
        yield f"{rule}: {list_some(refs)}"
    if rest := [each.rule for each in found.concerns[_MOST_CONCERNS:]]:
        yield f"also {list_some(rest)}"


COMMANDS = [report, compare, effects, tried, check, reclaimable]
