"""Applies the lineage rules and people's links, and stores the resulting edges."""

from collections.abc import Callable
from dataclasses import replace

from registry.derive.lineage.copies import Original, copied_parent, find_original
from registry.derive.lineage.declared import base_rows, declared_parents
from registry.derive.lineage.forks import Parent
from registry.derive.lineage.inferred import inferred_parent, parent_by_initial_weights
from registry.derive.lineage.inputs import link_inputs, with_parent_from_inputs
from registry.derive.lineage.paths import name_at
from registry.store import rows, values
from registry.store.database import Transaction
from registry.store.facts import Facts, StoredBehavior, counters
from registry.store.tables import BaseModelRow, EdgeRow, LinkRow, ReferenceRow, SearchKeyRow

#: The counter of updates that `formats.models` finds in any optimizer's state.
OPTIMIZER_STEPS = "adam"


def update_edges(transaction: Transaction, run_ids: list[int]) -> None:
    """Recompute and store the parent edges and base models of these runs."""
    connection = transaction.connection
    facts = Facts(connection, run_ids)
    edges: dict[int, list[EdgeRow]] = {}
    keys, bases = [], []
    proven = _prover(facts, run_ids)
    for run_id in run_ids:
        searched_keys: set[str] = set()
        original = find_original(facts, run_id, searched_keys)
        edges[run_id] = [
            e
            for child in facts.behaviors(run_id)
            for e in _edges_of(child, original, searched_keys, proven(child))
        ]
        bases += [
            row for child in facts.behaviors(run_id) for row in base_rows(child, searched_keys)
        ]
        link_inputs(facts, run_id, searched_keys)
        keys += [SearchKeyRow(run_id=run_id, wanted=True, key=key) for key in searched_keys]
    for run_id, after in edges.items():
        _assign_ids(transaction, facts.of(EdgeRow, run_id), after)
        if rows.by_key(facts.of(EdgeRow, run_id)) != rows.by_key(after):
            transaction.log_change(run_id, "lineage")
    before = [edge for run_id in run_ids for edge in facts.of(EdgeRow, run_id)]
    rows.replace(connection, before, [edge for after in edges.values() for edge in after])
    rows.replace(connection, [row for i in run_ids for row in facts.of(BaseModelRow, i)], bases)
    wanted = [row for run_id in run_ids for row in facts.of(SearchKeyRow, run_id) if row.wanted]
    rows.replace(connection, wanted, keys)


def _prover(facts: Facts, run_ids: list[int]) -> Callable[[StoredBehavior], list[Parent]]:
    """Return a function that gives a saved model's parents, as proven by arithmetic on weights."""
    if all(facts.run(run_id).kind != "model" for run_id in run_ids):
        return lambda behavior: []
    from registry.derive.lineage.proofs.parents import ProvenParents

    def stated_parents(behavior: StoredBehavior) -> list[StoredBehavior]:
        """Return the parents that a behavior has without any proof by arithmetic."""
        original = find_original(facts, behavior.run_id, set())
        return list(filter(None, map(facts.parent, _edges_of(behavior, original, set(), []))))

    proofs = ProvenParents(facts, stated_parents)
    return lambda behavior: proofs.of(behavior) if behavior.is_model else []


def _edges_of(
    child: StoredBehavior, original: Original | None, searched_keys: set[str], proven: list[Parent]
) -> list[EdgeRow]:
    """Return the edges to a behavior's parents: those set by hand, else those found and not denied.

    What is `proven` replaces what its files say, since those are often copied from an ancestor.
    """
    links = sorted(child.own(LinkRow), key=lambda link: link.link_id)
    if manual := [link for link in links if not link.denied]:
        edges = [_manual_edge(link) for link in manual]
    else:
        denied = {link.parent_run_id for link in links}
        found = [] if None in denied else proven or _parents(child, original, searched_keys)
        edges = [
            _edge_row(child, p)
            for p in found
            if p.behavior is None or p.behavior.run_id not in denied
        ]
    if edges:
        max(enumerate(edges), key=lambda pair: _rank_as_main(child, *pair))[1].is_main = True
    return edges


def _rank_as_main(child: StoredBehavior, position: int, edge: EdgeRow) -> tuple[object, ...]:
    """Return a sort key that is highest for the main parent. docs/concepts.md gives the rule.

    Only for the loads that files record does `position` mean something: their order in time.
    """
    parent = child.facts.parent(edge)
    is_timed = edge.certainty != "manual" and edge.kind not in ("merged", "converted")
    is_adapter = parent is not None and any(r.kind == "adapter" for r in parent.own(ReferenceRow))
    name = parent.run.name if parent else edge.reference or ""
    return (
        edge.kind != "adapter",
        position if is_timed else 0,
        edge.continues,
        is_adapter,
        edge.weight or 0,
        parent is not None,
        [-ord(letter) for letter in f"{name}\0"],
        edge.parent_step or 0,
    )


def _parents(
    child: StoredBehavior, original: Original | None, searched_keys: set[str]
) -> list[Parent]:
    """Find a behavior's parents: the original of a copy, those declared, or else one inferred."""
    references = child.own(ReferenceRow)
    copied = copied_parent(child, original) if original else None
    if copied is not None and original is not None:
        # What the original loaded came along in its files, but is not this run's parent.
        own = [r for r in references if (r.loaded_at or 0) > original.copied_until]
        inherited = {r.text for r in references if r not in own}
        own = [r for r in own if r.continues or r.text not in inherited]
        later = declared_parents(child, own, searched_keys)
        return [copied, *(parent for parent in later if parent.behavior != copied.behavior)]
    declared = declared_parents(child, references, searched_keys)
    if (start := parent_by_initial_weights(child, searched_keys)) is not None:
        return [start, *(parent for parent in declared if parent.behavior != start.behavior)]
    declared = with_parent_from_inputs(child, declared, searched_keys)
    if any(parent.behavior is not None for parent in declared):
        return declared
    inferred = inferred_parent(child, searched_keys)
    if inferred is None or inferred.behavior is None:
        return declared
    lost = [parent for parent in declared if not parent.is_external]
    if not lost:
        # A config keeps naming the hub model that the whole family began with.
        return [*(parent for parent in declared if parent.kind == "adapter"), inferred]
    # The parent was renamed and has lost its old name. One that had another name is only a twin.
    if len(lost) == 1 and inferred.behavior.traits.marks_have_names:
        if name_at(inferred.behavior, child.began_at) is None:
            return [replace(inferred, reference=lost[0].reference)]
    return declared


def _edge_row(child: StoredBehavior, parent: Parent) -> EdgeRow:
    """Turn a parent that a rule found into an edge."""
    return EdgeRow(
        run_id=child.run_id,
        behavior=child.name,
        parent_run_id=parent.behavior.run_id if parent.behavior else None,
        parent_behavior=parent.behavior.name if parent.behavior else None,
        parent_checkpoint_id=parent.checkpoint.checkpoint_id if parent.checkpoint else None,
        parent_step=parent.step,
        kind=parent.kind,
        certainty=parent.certainty,
        evidence=values.text(parent.evidence),
        reference=parent.reference,
        is_external=parent.is_external,
        continues=parent.continues or _continues_step_count(child, parent.step),
        weight=parent.weight,
    )


def _continues_step_count(child: StoredBehavior, fork: int | None) -> bool:
    """Return whether the child counts its steps on from the parent's step `fork`.

    That shows when each checkpoint's step is the fork plus its new optimizer's updates.
    """
    began = {
        c.step - counters(c)[OPTIMIZER_STEPS]
        for c in child.checkpoints
        if c.step is not None and OPTIMIZER_STEPS in counters(c)
    }
    return bool(fork) and began == {fork}


def _manual_edge(link: LinkRow) -> EdgeRow:
    """Turn a link that a person set into an edge."""
    return EdgeRow(
        run_id=link.run_id,
        behavior=link.behavior,
        parent_run_id=link.parent_run_id,
        parent_behavior=link.parent_behavior,
        parent_checkpoint_id=link.parent_checkpoint_id,
        parent_step=link.parent_step,
        kind=link.kind,
        certainty="manual",
        evidence=f"registry link: {link.reason}" if link.reason else "registry link",
        continues=link.kind in ("resumed", "copied"),
        weight=link.weight,
    )


def _assign_ids(transaction: Transaction, before: list[EdgeRow], after: list[EdgeRow]) -> None:
    """Give each edge the id of a stored edge to the same parent or reference, or a new id."""
    free = list(before)
    for edge in after:
        same = [
            old
            for old in free
            if old.behavior == edge.behavior
            and (
                (edge.parent_run_id is not None and old.parent_run_id == edge.parent_run_id)
                or (edge.reference is not None and old.reference == edge.reference)
            )
        ]
        same.sort(key=lambda old: old.parent_step != edge.parent_step)
        if same:
            free.remove(same[0])
        edge.edge_id = same[0].edge_id if same else transaction.new_id("edge")
