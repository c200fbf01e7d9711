"""Computes each behavior's root ancestor, and the steps that its ancestors trained."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from typing import TypeAlias, TypeVar

import sqlalchemy as sa

from registry.store import rows, values
from registry.store.database import Transaction
from registry.store.rows import among
from registry.store.tables import BehaviorRow, DescentRow, EdgeRow, LaunchRow, RunRow, SeriesRow

Node: TypeAlias = tuple[int, str]
_Item = TypeVar("_Item")


def update_descent(transaction: Transaction, run_ids: list[int]) -> None:
    """Recompute roots and inherited steps for these runs and all their descendants."""
    connection = transaction.connection
    ids = _with_descendants(connection, run_ids)
    keys = sa.select(BehaviorRow.run_id, BehaviorRow.behavior).where(among(BehaviorRow.run_id, ids))
    nodes = [(run_id, behavior) for run_id, behavior in connection.execute(keys)]
    parents: dict[Node, list[EdgeRow]] = defaultdict(list)
    for edge in rows.load_by(connection, EdgeRow, "run_id", ids):
        parents[edge.run_id, edge.behavior].append(edge)
    outside = {e.parent_run_id for edges in parents.values() for e in edges} - ids - {None}
    known = rows.by_key(rows.load_by(connection, DescentRow, "run_id", outside))
    models = set(connection.scalars(sa.select(RunRow.run_id).where(RunRow.kind == "model")))
    inside = set(nodes)
    order = TopologicalSorter({n: inside.intersection(map(_parent, parents[n])) for n in nodes})
    with suppress(CycleError):  # all that no cycle holds up is still given out
        order.prepare()
    while ready := order.get_ready():
        known |= {node: _descent_row(node, parents[node], known, models) for node in ready}
        order.done(*ready)
    tangled = [node for node in nodes if node not in known]
    longest = len(tangled) + max((row.generations for row in known.values()), default=0) + 1
    for node in tangled:
        known[node] = row = _descent_row(node, parents[node], {}, models)
        row.root_run_id, row.steps_before, row.generations = None, None, longest
    _set_timing(connection, {node: known[node] for node in nodes}, parents)
    before = rows.load_by(connection, DescentRow, "run_id", ids)
    rows.replace(connection, before, [known[node] for node in nodes])


def _set_timing(
    connection: sa.Connection, found: dict[Node, DescentRow], parents: dict[Node, list[EdgeRow]]
) -> None:
    """Record on each descent row whether part of its training has no start and end times."""
    launches: dict[Node, list[LaunchRow]] = defaultdict(list)
    for launch in rows.load_by(connection, LaunchRow, "run_id", {run_id for run_id, _ in found}):
        launches[launch.run_id, launch.behavior].append(launch)
    relaunched = {run_id for (run_id, _), own in launches.items() if len(own) > 1}
    series: dict[int, list[SeriesRow]] = defaultdict(list)
    for each in rows.load_by(connection, SeriesRow, "run_id", relaunched):
        series[each.run_id].append(each)
    behaviors = rows.load_by(connection, BehaviorRow, "run_id", {run_id for run_id, _ in found})
    has_hours = {(each.run_id, each.behavior) for each in behaviors if each.active_hours}
    for node, row in found.items():
        row.is_partly_timed = is_partly_timed(launches[node], series[row.run_id], parents[node])
        # A runtime that was only logged leaves out the launches before a resume, which don't show.
        row.is_partly_timed |= node in has_hours and not any(s.ended_at for s in launches[node])


def _with_descendants(connection: sa.Connection, run_ids: list[int]) -> set[int]:
    """Return the ids of these runs and of all that descend from them."""
    children = sa.select(EdgeRow.run_id)
    down = children.where(among(EdgeRow.parent_run_id, run_ids)).cte(recursive=True)
    down = down.union(children.join(down, EdgeRow.parent_run_id == down.c.run_id))
    return {*run_ids, *connection.scalars(sa.select(down))}


def ancestors_of(start: _Item, parents_of: Callable[[_Item], Iterable[_Item]]) -> set[_Item]:
    """Return all that `parents_of` leads to from `start`. Cycles are allowed."""
    found, pending = set[_Item](), [start]
    while pending:
        parents = set(parents_of(pending.pop())) - found
        found |= parents
        pending += parents
    return found


def _parent(edge: EdgeRow) -> Node | None:
    """Return the run id and behavior name of an edge's parent, or None if it is unknown."""
    return None if edge.parent_run_id is None else (edge.parent_run_id, edge.parent_behavior or "")


def _descent_row(
    node: Node, edges: list[EdgeRow], known: dict[Node, DescentRow], models: set[int]
) -> DescentRow:
    """Compute a behavior's root, depth and inherited steps from its parents' rows.

    `models` has the ids of the runs that trained no steps of their own.
    """
    row = DescentRow(
        run_id=node[0], behavior=node[1], root_run_id=node[0], steps_before=0, generations=0
    )
    for edge in edges:
        parent = _parent(edge)
        above = known.get(parent) if parent else None
        if parent is not None:
            row.generations = max(row.generations, 1 + (above.generations if above else 0))
        if not edge.is_main or edge.is_external:
            continue
        row.parent_run_id, row.steps_before = edge.parent_run_id, None
        if parent is not None:
            row.root_run_id = above.root_run_id if above else parent[0]
            before = above.steps_before if above else None
            fork = 0 if edge.continues or parent[0] in models else edge.parent_step
            if before is not None and fork is not None:
                row.steps_before = values.count(before + fork)
    return row


def is_partly_timed(
    launches: list[LaunchRow], series: list[SeriesRow], edges: list[EdgeRow]
) -> bool:
    """Return whether only part of a behavior's training has start and end times.

    `series` is needed only with several launches.
    """
    if not any(each.started_at and each.ended_at for each in launches):
        return False
    launches = sorted(launches, key=lambda each: each.launch)
    # The steps before a resume from another run are that run's.
    is_handed_over = any(edge.continues and edge.kind != "copied" for edge in edges)
    if launches[0].resumed and launches[0].last_step and not is_handed_over:
        return True
    return any(map(_is_untimed, launches)) or _skips_steps(launches, series)


def _is_untimed(launch: LaunchRow) -> bool:
    """Return whether a launch trained, but left no usable duration."""
    if not (launch.started_at and launch.ended_at):
        return bool(launch.last_step)
    has_trained = (launch.last_step or 0) > (launch.first_step or 0)
    return has_trained and launch.ended_at <= launch.started_at


def _skips_steps(launches: list[LaunchRow], series: list[SeriesRow]) -> bool:
    """Return whether a launch began well past all earlier ones, so that one is missing."""
    own = {launch.launch_id for launch in launches}
    pauses = [
        ((row.last_step or 0) - (row.first_step or 0)) / (row.points - 1)
        for row in series
        if row.launch_id in own and row.points > 1
    ]
    reached = launches[0].last_step or 0
    for launch in launches[1:]:
        # A launch may have gone on for a pause after its last point, and before its first.
        slack = 2 * max(pauses, default=reached)
        if launch.resumed and slack and (launch.first_step or 0) > reached + slack:
            return True
        reached = max(reached, launch.last_step or 0)
    return False
