"""Chooses and describes the main families of runs for the report, following main parents."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import cast

from registry.base.wording import counted, list_some, short_value
from registry.query import diff
from registry.results import EdgeKind, Family, Member
from registry.store.facts import StoredBehavior
from registry.store.tables import EdgeRow

_MOST_FAMILIES = 3
_MOST_MEMBERS = 16


@dataclass(eq=False)
class _FamilyNode:
    behavior: StoredBehavior
    parent: "_FamilyNode | None" = None
    children: list["_FamilyNode"] = field(default_factory=list)
    #: In steps since the root began: where it starts, and where its own counter was or would be 0.
    start: int = 0
    zero: int = 0
    depth: int = 0

    @property
    def end(self) -> int:
        """Return the step at which the run ends, counted from the start of its root run."""
        return max(self.start, self.zero + (self.behavior.summary.steps or 0))


def families(
    behaviors: Sequence[StoredBehavior], picked: Collection[int]
) -> tuple[list[Family], int]:
    """Return the family trees to show, and the number of all. Those with a recommended (`picked`)
    run come first."""
    found = [list(_walk_family(root)) for root in _roots(behaviors)]
    found.sort(key=lambda nodes: (all(n.behavior.run_id not in picked for n in nodes), -len(nodes)))
    # Behaviors that trained side by side have the same family.
    by_runs: dict[frozenset[int], list[_FamilyNode]] = {}
    for nodes in found:
        by_runs.setdefault(frozenset(node.behavior.run_id for node in nodes), nodes)
    return [_family(nodes, picked) for nodes in [*by_runs.values()][:_MOST_FAMILIES]], len(by_runs)


def _roots(behaviors: Sequence[StoredBehavior]) -> list[_FamilyNode]:
    """Link runs to their parents, and return the roots that have children.

    Ancestors belong to a family even if they are gone, or of another project.
    """
    nodes = {(each.run_id, each.name): _FamilyNode(each) for each in behaviors}
    queue = list(nodes.values())
    for node in queue:
        edge = node.behavior.main_edge
        if edge and (parent := node.behavior.facts.parent(edge)):
            if (key := (parent.run_id, parent.name)) not in nodes:
                queue.append(nodes.setdefault(key, _FamilyNode(parent)))
            node.parent = nodes[key]
            node.parent.children.append(node)
    return [node for node in queue if node.parent is None and node.children]


def _walk_family(root: _FamilyNode) -> Iterator[_FamilyNode]:
    """Yield a family depth first, and set each child's depth and start on the way.

    Later forks come first, so that in a drawing no fork crosses a sibling.
    """
    stack = [root]
    while stack:
        yield (node := stack.pop())
        for child in node.children:
            edge, child.depth = child.behavior.main_edge, node.depth + 1
            step = edge.parent_step if edge else None
            child.start = node.end if step is None else node.zero + step
            child.zero = node.zero if edge and edge.continues else child.start
        by_name = sorted(node.children, key=lambda child: child.behavior.ref, reverse=True)
        stack += sorted(by_name, key=lambda child: child.start)


def _family(nodes: Sequence[_FamilyNode], picked: Collection[int]) -> Family:
    """Build the public `Family` from its nodes, of which the root is the first."""
    root, generations = nodes[0].behavior, max(node.depth for node in nodes) + 1
    shown = _nodes_to_show(nodes, picked)
    title = f"{root.ref}: {counted(len(nodes), 'run')} in {generations:,} generations"
    if len(shown) < len(nodes):
        title += f", {len(shown)} of them shown"
    return Family(
        title=title,
        runs=len(nodes),
        generations=generations,
        members=tuple(_member(node, shown, picked) for node in nodes if node in shown),
    )


def _nodes_to_show(nodes: Sequence[_FamilyNode], picked: Collection[int]) -> set[_FamilyNode]:
    """Choose the root, the picked runs and the longest lines, each with near ancestors."""
    shown = {nodes[0]}
    for tip in sorted(nodes, key=lambda node: (node.behavior.run_id not in picked, -node.end)):
        node: _FamilyNode | None = tip
        while node and node not in shown and len(shown) < _MOST_MEMBERS:
            shown.add(node)
            node = node.parent
    return shown


def _member(node: _FamilyNode, shown: Collection[_FamilyNode], picked: Collection[int]) -> Member:
    """Build the public `Member`, attached to its nearest ancestor that is shown."""
    behavior, above = node.behavior, node.parent
    while above and above not in shown:
        above = above.parent
    edge = behavior.main_edge if above else None
    between = node.depth - above.depth - 1 if above else 0
    return Member(
        run_id=behavior.run_id,
        ref=behavior.run.ref,
        parent_run_id=above.behavior.run_id if above else None,
        kind=cast(EdgeKind, edge.kind) if edge else None,
        is_inferred=edge is not None and edge.certainty == "inferred",
        start=node.start,
        end=node.end,
        steady_score=behavior.summary.steady_score,
        is_candidate=behavior.run_id in picked,
        origin=f"through {counted(between, 'more run')}" if between else _origin_text(behavior),
    )


def _origin_text(behavior: StoredBehavior) -> str:
    """Describe how a run came from its parent, and the main settings that it changed."""
    if (edge := behavior.main_edge) is None:
        return "" if behavior.run.presence == "present" else behavior.run.presence
    if edge.parent_run_id is None:
        return f"from {edge.reference} ({'external' if edge.is_external else 'not found'})"
    step = "an unknown step" if edge.parent_step is None else f"{edge.parent_step:,}"
    parent = behavior.facts.parent(edge)
    text = edge.kind if parent and parent.is_model else f"{edge.kind} at {step}"
    if edge.kind == "merged":
        others = (behavior.facts.parent(e) for e in behavior.own(EdgeRow) if not e.is_main)
        if names := list(dict.fromkeys(each.run.ref for each in others if each and each != parent)):
            text += f", with {list_some(names, 2)}"
    if edge.certainty == "inferred":
        text += " (inferred)"
    changes: dict[bool, list[str]] = defaultdict(list)
    for each in diff.changes_from_parent(behavior.facts, edge.edge_id, behavior):
        if each.section in ("settings", "optimizer") and not behavior.traits.is_seed(each.key):
            key = each.key.rpartition(".")[2] if each.section == "settings" else each.key
            is_telling = each.before and each.after and not behavior.traits.is_length(each.key)
            changes[bool(is_telling)].append(
                f"{key} {short_value(each.before)} -> {short_value(each.after)}"
            )
    return "; ".join(filter(None, [text, list_some(changes[True] + changes[False], 2)]))
