"""Finds ancestors, descendants and families along lineage edges, at any depth and with cycles."""

from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Literal, TypeAlias

import sqlalchemy as sa

from registry.derive.lineage.suggested import suggest_parents
from registry.errors import InvalidInputError
from registry.query.diff import changes_from_parent
from registry.query.evaluations import add_results_to_edges
from registry.query.refs import Target
from registry.results import Edge, Rows, SuggestedParent
from registry.store import rows
from registry.store.facts import Facts
from registry.store.rows import among
from registry.store.tables import BehaviorRow, EdgeRow, LinkRow, RunRow

Direction: TypeAlias = Literal["ancestors", "descendants", "family"]
Node: TypeAlias = tuple[int, str]
_CHILD, _PARENT = RunRow.table.alias(), RunRow.table.alias()


def _steps_subquery(
    run_id: sa.Column[Any], behavior: sa.Column[Any]
) -> sa.ScalarSelect[int | None]:
    """Build a subquery for the number of steps that a run's behavior trained."""
    is_it = (BehaviorRow.run_id == run_id) & (BehaviorRow.behavior == behavior)
    return sa.select(BehaviorRow.steps).where(is_it).scalar_subquery()


#: Selects the fields of `Edge`, except its depth.
_EDGES = (
    sa.select(
        *(c for c in EdgeRow.table.c if c.name not in ("run_id", "behavior", "parent_behavior")),
        EdgeRow.run_id.label("child_run_id"),
        sa.func.nullif(EdgeRow.behavior, "").label("behavior"),
        sa.func.nullif(EdgeRow.parent_behavior, "").label("parent_behavior"),
        *(_CHILD.c.name.label("child_run"), _CHILD.c.ref.label("child_ref")),
        *(_PARENT.c.name.label("parent_run"), _PARENT.c.ref.label("parent_ref")),
        _steps_subquery(EdgeRow.run_id, EdgeRow.behavior).label("child_steps"),
        _steps_subquery(EdgeRow.parent_run_id, EdgeRow.parent_behavior).label("parent_steps"),
    )
    .join(_CHILD, _CHILD.c.run_id == EdgeRow.run_id)
    .outerjoin(_PARENT, _PARENT.c.run_id == EdgeRow.parent_run_id)
    .order_by(EdgeRow.edge_id)
)
_FIELDS = _EDGES.selected_columns.keys()
_EdgeFields: TypeAlias = dict[str, Any]


@cache
def _reachable_edges_query(*, up: bool) -> sa.Select[*tuple[Any, ...]]:
    """Build a recursive query for the edges to all ancestors if `up`, else descendants."""
    by, to = EdgeRow.table.c[("run_id", "parent_run_id") if up else ("parent_run_id", "run_id")]
    walk = sa.select(RunRow.run_id).where(among(RunRow.run_id, key="ids")).cte(recursive=True)
    walk = walk.union(sa.select(to).join_from(walk, EdgeRow.table, by == walk.c.run_id))
    return _EDGES.where(by.in_(sa.select(walk)))


def _reachable_edges(
    target: Target, run_ids: list[int], *, up: bool
) -> dict[Node, list[_EdgeFields]]:
    """Load the edges to all ancestors if `up`, else descendants, keyed by their near end."""
    found = defaultdict(list)
    for row in target.facts.connection.execute(
        _reachable_edges_query(up=up), {"ids": run_ids}
    ).all():
        edge = dict(zip(_FIELDS, row, strict=True))
        found[_child(edge) if up else _parent(edge)].append(edge)
    return found


def _child(edge: _EdgeFields) -> Node:
    """Return the run id and behavior at the child's end of an edge."""
    return edge["child_run_id"], edge["behavior"] or ""


def _parent(edge: _EdgeFields) -> Node:
    """Return the run id and behavior at the parent's end of an edge."""
    return edge["parent_run_id"], edge["parent_behavior"] or ""


def _start_nodes(target: Target) -> list[Node]:
    """Return the run id and name of each of a target's behaviors."""
    return [(behavior.run_id, behavior.name) for behavior in target.behaviors]


def list_edges(
    target: Target,
    *,
    direction: Direction = "ancestors",
    changes: bool = False,
    benchmark: str | None = None,
) -> Rows[Edge]:
    """List lineage edges with their evidence, nearest first. `changes` adds what differs.

    The descendants of a checkpoint leave out children that forked before its step. The family
    is the ancestors and all that descends from them. `benchmark` adds each side's last result
    on it: the parent's up to the fork.
    """
    walks = {"ancestors": ancestors, "descendants": descendants, "family": family}
    if direction not in walks:
        raise InvalidInputError("The direction is ancestors, descendants or family.")
    edges = walks[direction](target)
    if benchmark is not None:
        edges = add_results_to_edges(target, edges, benchmark, is_one_line=direction == "ancestors")
    return with_changes(target.facts.connection, edges) if changes else edges


def ancestors(target: Target) -> Rows[Edge]:
    """List the edges to all ancestors, nearest first, with references that match no run."""
    parents = _reachable_edges(target, [target.run_id], up=True)
    for edges in parents.values():
        edges.sort(key=lambda edge: not edge["is_main"])
    return Rows(Edge, _walk(parents, _start_nodes(target), _parent))


def suggested_parents(target: Target) -> Rows[SuggestedParent]:
    """Suggest parents where a run's lineage ends: for it, or for its ancestors that have none.

    They are the checkpoints with the nearest weights, which proves nothing.
    """
    nodes = _start_nodes(target)
    nodes += [
        (e.parent_run_id, e.parent_behavior or "") for e in ancestors(target) if e.parent_run_id
    ]
    facts = Facts(target.facts.connection, {run_id for run_id, _ in nodes})
    found = (
        SuggestedParent(
            child_run_id=run_id,
            child_ref=each.child.ref,
            behavior=name or None,
            parent_run_id=each.behavior.run_id,
            parent_checkpoint_id=each.checkpoint.checkpoint_id,
            parent_ref=each.ref,
            distance=each.distance,
            kind=each.kind,
            command=each.command,
        )
        for run_id, name in dict.fromkeys(nodes)
        for each in suggest_parents(facts.behavior(run_id, name))
    )
    return Rows(SuggestedParent, found)


@dataclass(frozen=True)
class Denial:
    """A parent that a person has denied. Without a parent, they have denied them all."""

    child_run_id: int
    child_ref: str
    behavior: str | None
    parent_run_id: int | None
    parent_ref: str | None
    actor: str | None


def denials(connection: sa.Connection, run_ids: Collection[int]) -> list[Denial]:
    """List the denials that have one of these runs as their child or their parent."""
    is_near = among(LinkRow.run_id, run_ids) | among(LinkRow.parent_run_id, run_ids)
    links = sorted(rows.load(connection, LinkRow, LinkRow.denied, is_near), key=LinkRow.key_of)
    facts = Facts(connection, {i for link in links for i in (link.run_id, link.parent_run_id) if i})
    return [
        Denial(
            child_run_id=link.run_id,
            child_ref=facts.run(link.run_id).ref,
            behavior=link.behavior or None,
            parent_run_id=link.parent_run_id,
            parent_ref=facts.run(link.parent_run_id).ref if link.parent_run_id else None,
            actor=link.actor,
        )
        for link in links
    ]


def _walk(
    edges: dict[Node, list[_EdgeFields]], starts: list[Node], far_end: Callable[[_EdgeFields], Node]
) -> Iterator[Edge]:
    """Yield the edges that lead on from `starts`, nearest first, and take them out of `edges`."""
    queue = deque((node, 1) for node in starts)
    while queue:
        node, depth = queue.popleft()
        for edge in edges.pop(node, ()):
            yield Edge(**edge, depth=depth)
            queue.append((far_end(edge), depth + 1))


def descendants(target: Target) -> Rows[Edge]:
    """List the edges to all descendants, nearest first.

    For a checkpoint, children that forked before its step are left out. Those that forked at an
    unknown step are included.
    """
    children, checkpoint = _reachable_edges(target, [target.run_id], up=False), target.checkpoint
    queue = deque(
        (node, 1, checkpoint.step if checkpoint else None) for node in _start_nodes(target)
    )
    found: dict[int, Edge] = {}
    seen = set()
    while queue:
        node, depth, since = queue.popleft()
        if (node, since) in seen:
            continue
        seen.add((node, since))
        edges = ((Edge(**stored, depth=depth), _child(stored)) for stored in children[node])
        for edge, child in sorted(edges, key=lambda pair: _in_fork_order(pair[0])):
            step = edge.parent_step
            is_before = since is not None and step is not None and step < since
            if depth == 1 and checkpoint and (checkpoint.step is None or checkpoint.is_stray):
                is_before = edge.parent_checkpoint_id not in (None, checkpoint.checkpoint_id)
            if not is_before:
                found.setdefault(edge.edge_id, edge)
                # A copy holds the earlier checkpoints too, and its children may fork from those.
                queue.append((child, depth + 1, since if edge.kind == "copied" else None))
    return Rows(Edge, found.values())


def _in_fork_order(edge: Edge) -> tuple[bool, int, str]:
    """Return a sort key that puts earlier forks first, and unknown ones last."""
    return edge.parent_step is None, edge.parent_step or 0, edge.child_ref


def neighbours(connection: sa.Connection, run_id: int, *, up: bool) -> Rows[Edge]:
    """List the edges to a run's parents if `up`, and else to its children."""
    query = _EDGES.where((EdgeRow.run_id if up else EdgeRow.parent_run_id) == run_id)
    return Rows(Edge, [Edge(**row._asdict(), depth=1) for row in connection.execute(query)])


def family_ids(connection: sa.Connection, run_id: int) -> set[int]:
    """Return the ids of all runs that edges connect to this one, in either direction."""
    walk = sa.select(RunRow.run_id).where(RunRow.run_id == run_id).cte(recursive=True)
    is_child, is_parent = EdgeRow.run_id == walk.c.run_id, EdgeRow.parent_run_id == walk.c.run_id
    other = sa.case((is_child, EdgeRow.parent_run_id), else_=EdgeRow.run_id)
    walk = walk.union(sa.select(other).join_from(walk, EdgeRow.table, is_child | is_parent))
    return set(filter(None, connection.scalars(sa.select(walk))))


def family(target: Target) -> Rows[Edge]:
    """List the edges among a run's ancestors and all their descendants. Depth counts from roots."""
    above = ancestors(target)
    starts = {*_start_nodes(target)}
    starts |= {(e.parent_run_id, e.parent_behavior or "") for e in above if e.parent_run_id}
    children = _reachable_edges(target, sorted({run_id for run_id, _ in starts}), up=False)
    inner = {(e.child_run_id, e.behavior or "") for e in above if e.parent_run_id}
    found = [replace(edge, depth=0) for edge in above if edge.parent_run_id is None]
    for roots in (sorted(starts - inner), sorted(inner)):  # the second is left only by a cycle
        found += _walk(children, roots, _child)
    return Rows(Edge, found)


def nearest(edges: Sequence[Edge], run_id: int, most: int) -> list[Edge]:
    """Pick the `most` edges that are the fewest hops from a run. Its parents come first."""
    touching: dict[int, list[Edge]] = defaultdict(list)
    for edge in edges:
        touching[edge.child_run_id].insert(0, edge)
        if edge.parent_run_id is not None:
            touching[edge.parent_run_id].append(edge)
    found: dict[int, Edge] = {}
    queue: deque[int | None] = deque([run_id])
    while queue and len(found) < most:
        for edge in touching.pop(queue.popleft() or 0, ()):
            found.setdefault(edge.edge_id, edge)
            queue += (edge.parent_run_id, edge.child_run_id)
    return list(found.values())[:most]


def with_changes(connection: sa.Connection, edges: Iterable[Edge]) -> Rows[Edge]:
    """Add to each edge the settings and optimizer groups that the child changed."""
    edges = list(edges)
    facts = Facts(connection, {i for e in edges for i in (e.child_run_id, e.parent_run_id) if i})
    found = []
    for edge in edges:
        child = facts.behavior(edge.child_run_id, edge.behavior or "")
        found.append(replace(edge, changes=changes_from_parent(facts, edge.edge_id, child)))
    return Rows(Edge, found)
