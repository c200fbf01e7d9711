"""Operations that only HTTP offers: one public one, and the queries behind the web page.

Routes under /page/ are for the page alone, and may change with any release.
"""

import threading
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain

from registry import results
from registry.api import Registry
from registry.api.operations import view
from registry.base import caller
from registry.errors import InvalidInputError
from registry.export.report import render
from registry.query import annotations, details, diff, lineage, paging, runs
from registry.query.curves import Plot, chart_curve
from registry.query.fields import Fields
from registry.query.refs import Ref, Target, find, resolve
from registry.results import Rows
from registry.store.facts import Facts

_MAX_RUNS_SIDE_BY_SIDE = 12
#: Requests for one report wait for the first, in place of each making it.
_REPORT_LOCK = threading.Lock()


@dataclass(frozen=True)
class PageSession:
    #: The token's name.
    actor: str | None
    can_write: bool
    projects: list[runs.Project]


class PageDetails(results.Details):
    #: The REF meant `run.behavior` alone, and not the whole run.
    names_behavior: bool


@dataclass(frozen=True)
class NearestEdges:
    edges: list[results.Edge]
    #: The number of edges, with those that are further away.
    total: int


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
        return PageSession(me.token_name, me.may("write"), runs.projects(connection))


@view("GET /page/report")
def cached_report(registry: Registry, project: str) -> results.Report:
    """Return a project's report. It reads every run, so it is cached until something changes."""
    with registry._database.read() as connection:
        marker = annotations.change_marker(connection)
    with _REPORT_LOCK:
        return _report_as_of(registry, project, marker)


@lru_cache(maxsize=32)
def _report_as_of(registry: Registry, project: str, marker: object) -> results.Report:
    """Return a project's report, which is made once for each value of the change marker."""
    return registry.report(project)


def report_as_html(registry: Registry, project: str) -> str:
    return render(cached_report(registry, project), "report.html")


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
        return PageDetails(**vars(details.describe_run(target)), names_behavior=names_behavior)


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
    """Return the lineage edges that are nearest to a run, with what changed at each."""
    with registry._read_target(ref) as target:
        edges = lineage.list_edges(target, direction=direction)
        near = lineage.nearest(edges, target.run_id, limit)
        return NearestEdges(lineage.with_changes(target.facts.connection, near), len(edges))
