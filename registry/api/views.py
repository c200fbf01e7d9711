"""Operations that only HTTP offers: one public one, and the queries behind the web page.

Routes under /page/ are for the page alone, and may change with any release.
"""

import threading
from dataclasses import dataclass
from itertools import chain
from weakref import WeakKeyDictionary

from registry import results
from registry.analysis import sweep
from registry.api import Registry
from registry.api.operations import view
from registry.base import caller
from registry.curves.metrics import is_loss, is_task_metric
from registry.errors import InvalidInputError
from registry.export.report import render
from registry.query import annotations, details, diff, lineage, paging, runs, story
from registry.query.curves import Plot, chart_curve
from registry.query.fields import Fields
from registry.query.refs import Ref, Target, find, resolve
from registry.results import Rows
from registry.store.facts import Facts

_MAX_RUNS_SIDE_BY_SIDE = 12
#: Requests for one report wait for the first, in place of each making it.
_REPORT_LOCK = threading.Lock()
#: Each project's last report, with the change marker that it was made at.
_REPORTS: WeakKeyDictionary[Registry, dict[str, tuple[object, results.Report]]]
_REPORTS = WeakKeyDictionary()


@dataclass(frozen=True)
class PageSession:
    #: The token's name.
    actor: str | None
    can_write: bool
    projects: list[runs.Project]
    #: Where the change feed ends.
    last_change: int


class PageDetails(results.Details):
    #: The REF meant `run.behavior` alone, and not the whole run.
    names_behavior: bool
    #: The run's losses and its metrics of the task, which are charted before the others.
    main_metrics: list[str]


@dataclass(frozen=True)
class NearestEdges:
    edges: list[results.Edge]
    #: The number of edges, with those that are further away.
    total: int
    #: The parents that are suggested for these runs, and those that people have denied.
    suggested: list[results.SuggestedParent]
    denied: list[lineage.Denial]


@dataclass(frozen=True)
class PageReport:
    report: results.Report
    #: False if the registry has changed since it was made.
    is_current: bool


@view("GET /curves?ref={refs}")
def curves(
    registry: Registry,
    refs: list[Ref],
    metric: str | None = None,
    ancestors: bool = False,
    abandoned: bool = False,
    points: int | None = None,
) -> Rows[results.Point]:
    """Return a metric's points for one run or several, as `curve` does for one."""
    found = [
        registry.curve(ref, metric, ancestors=ancestors, abandoned=abandoned, points=points)
        for ref in dict.fromkeys(refs)
    ]
    warnings = [text for curve in found for text in curve.warnings]
    return Rows(results.Point, chain(*found), warnings=warnings)


@view("GET /page/session")
def session(registry: Registry) -> PageSession:
    """Return who is signed in, whether they may write, and the projects."""
    me = caller.current()
    with registry._database.read() as connection:
        last = annotations.last_change(connection)
        return PageSession(me.token_name, me.may("write"), runs.projects(connection), last)


@view("GET /page/report")
def cached_report(registry: Registry, project: str, or_earlier: bool = False) -> PageReport:
    """Return a project's report. It reads every run, so it is kept until something changes.

    With `or_earlier`, the last one that was made will do.
    """
    with registry._database.read() as connection:
        marker = annotations.change_marker(connection)
    reports = _REPORTS.setdefault(registry, {})
    if not (or_earlier and project in reports):
        with _REPORT_LOCK:
            if project not in reports or reports[project][0] != marker:
                reports[project] = marker, registry.report(project)
    made_at, report = reports[project]
    return PageReport(report, is_current=made_at == marker)


def report_as_html(registry: Registry, project: str) -> str:
    return render(cached_report(registry, project).report, "report.html")


@view("GET /page/story")
def model_story(registry: Registry, ref: Ref) -> story.Story:
    """Return the stages that led to a model, with the results at each."""
    with registry._read_target(ref) as target:
        return story.tell_story(target)


@view("GET /page/sweeps")
def list_sweeps(registry: Registry, where: str | None = None) -> list[sweep.Sweep]:
    """Return the scores and the varying settings of the runs that pass a filter."""
    with registry._database.read() as connection:
        return sweep.sweeps(runs.select_behaviors(connection, (), where))


@view("GET /page/run-count")
def count_runs(registry: Registry, where: str | None = None, search: str | None = None) -> int:
    with registry._database.read() as connection:
        return paging.count(connection, runs.runs_query(Fields(connection), where, search))


@view("GET /page/finding-count")
def count_findings(
    registry: Registry,
    ref: Ref | None = None,
    where: str | None = None,
    severity: results.Severity = "info",
    rule: str | None = None,
) -> int:
    with registry._database.read() as connection:
        target = None if ref is None else find(connection, ref)
        query = annotations.findings_query(connection, target, where, severity, rule)
        return paging.count(connection, query)


@view("GET /page/run")
def run_details(registry: Registry, ref: Ref) -> PageDetails:
    """Describe a run as `registry show` does, and say whether `ref` names one model of it."""
    with registry._read_target(ref) as target:
        names_behavior = target.behavior_name is not None
        found = details.describe_run(target)
    names = sorted({name for behavior in found.behaviors for name in behavior.metrics})
    main = [name for name in names if is_loss(name) or is_task_metric(name)]
    return PageDetails(**vars(found), names_behavior=names_behavior, main_metrics=main)


@view("GET /page/curves?ref={refs}")
def plot_curves(
    registry: Registry,
    refs: list[str],
    metric: str,
    ancestors: bool = False,
    first: int | None = None,
    last: int | None = None,
) -> list[Plot]:
    """Return each run's curve, downsampled for a chart. `first` and `last` zoom in on steps."""
    window = None if first is None or last is None else (first, last)
    with registry._database.read() as connection:
        return [
            chart_curve(target.behavior, metric, ancestors=ancestors, window=window)
            for target in _resolve_all(Facts(connection), refs)
        ]


@view("GET /page/differences?ref={refs}")
def differences(registry: Registry, refs: list[str]) -> list[diff.Variation]:
    """Return what differs between these runs, with each run's value."""
    with registry._database.read() as connection:
        return diff.variations(_resolve_all(Facts(connection), refs))


def _resolve_all(facts: Facts, refs: list[str]) -> list[Target]:
    """Return what each REF means. Raises `InvalidInputError` for more than the page shows."""
    if len(refs) > _MAX_RUNS_SIDE_BY_SIDE:
        raise InvalidInputError(f"At most {_MAX_RUNS_SIDE_BY_SIDE} runs can be shown side by side.")
    return [resolve(facts, ref) for ref in refs]


@view("GET /page/family")
def nearest_edges(
    registry: Registry, ref: Ref, direction: lineage.Direction, limit: int = 100
) -> NearestEdges:
    """Return the lineage edges that are nearest to a run, with what changed at each.

    The family of a checkpoint is its ancestors and its own descendants.
    """
    with registry._read_target(ref) as target:
        connection, edges = target.facts.connection, lineage.list_edges(target, direction=direction)
        if target.checkpoint is not None and direction == "family":
            edges = Rows(results.Edge, [*lineage.ancestors(target), *lineage.descendants(target)])
        near = lineage.nearest(edges, target.run_id, limit)
        ids = {target.run_id, *(i for e in near for i in (e.child_run_id, e.parent_run_id) if i)}
        suggested = [] if direction == "descendants" else lineage.suggested_parents(target)
        return NearestEdges(
            edges=lineage.with_changes(connection, near),
            total=len(edges),
            suggested=[each for each in suggested if each.child_run_id in ids],
            denied=lineage.denials(connection, ids)[:limit],
        )
