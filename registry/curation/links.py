"""Parents that people set or deny. They outrank whatever the files say."""

import math
from typing import Any, get_args

from registry.curation.labels import checked_text
from registry.derive import stages
from registry.derive.lineage.suggested import suggest_parents
from registry.errors import ConflictError, InvalidInputError, NotFoundError
from registry.query import lineage
from registry.query.refs import Ref, Target, find, only_behavior
from registry.results import Edge, EdgeKind, Rows
from registry.store import rows
from registry.store.database import Transaction
from registry.store.facts import StoredBehavior
from registry.store.tables import BehaviorRow, EdgeRow, LinkRow, RunRow


def set_parent(
    transaction: Transaction,
    child: Ref,
    parent: Ref,
    *,
    kind: EdgeKind = "initialized",
    step: int | None = None,
    reason: str | None = None,
    weight: float | None = None,
) -> Rows[Edge]:
    """Set a parent, in place of those that files suggest. Returns the child's parents.

    A further call adds a parent. `step` gives a fork that has no checkpoint on record, and `weight`
    a merged parent's coefficient. Raises `ConflictError` for a cycle.
    """
    target, source = find(transaction.connection, child), find(transaction.connection, parent)
    if kind not in get_args(EdgeKind):
        raise InvalidInputError(f"The kind is one of {', '.join(get_args(EdgeKind))}.")
    if step is not None and (source.checkpoint is not None or not 0 <= step < 2**63):
        raise InvalidInputError("A step is a count, and is given only for a parent without an @.")
    if weight is not None and (kind != "merged" or not math.isfinite(weight)):
        raise InvalidInputError("A weight is a finite number, and only a merged parent has one.")
    if target.run_id == source.run_id:
        raise ConflictError(f"{target.run.ref} cannot be its own parent.")
    warnings = []
    for own, theirs in _pair_behaviors(target, source):
        # This does not stop the link, since logs can be lost.
        if step is not None and (reached := theirs.summary.steps) is not None and step > reached:
            warnings.append(
                f"{theirs.ref} is not known to have reached step {step:,}: "
                f"its record ends at {reached:,}."
            )
        above = lineage.ancestors(Target(source.facts, theirs.run_id, theirs.name))
        if any(edge.parent_run_id == target.run_id for edge in above):
            raise ConflictError(
                f"{source.run.ref} descends from {target.run.ref}, so this would make a cycle. "
                "Unlink the wrong edge first."
            )
        saved = theirs.at_step.get(step, []) if step is not None else []
        if theirs.is_model:
            saved = theirs.checkpoints
        fork = source.checkpoint or (saved[0] if len(saved) == 1 else None)
        _store_link(
            transaction,
            own,
            source.run_id,
            denied=False,
            parent_behavior=theirs.name,
            parent_checkpoint_id=fork.checkpoint_id if fork else None,
            parent_step=fork.step if fork else step,
            kind=kind,
            weight=weight,
            reason=checked_text(reason, "A reason", 2000) if reason else None,
        )
    return Rows(Edge, _refresh_parents(transaction, target.run_id), warnings=warnings)


def _pair_behaviors(child: Target, parent: Target) -> list[tuple[StoredBehavior, StoredBehavior]]:
    """Pair the child's behaviors with the parent's: by name, or else the only one of each."""
    theirs = {behavior.name: behavior for behavior in parent.behaviors}
    same = [
        (behavior, theirs[behavior.name]) for behavior in child.behaviors if behavior.name in theirs
    ]
    return same or [(only_behavior(child.behaviors), only_behavior(parent.behaviors))]


def reject_parent(transaction: Transaction, child: Ref, parent: Ref | None = None) -> Rows[Edge]:
    """Reject one parent or suggested parent of a run, or all. Returns the parents that are left."""
    target = find(transaction.connection, child)
    behaviors, parent_id = target.behaviors, None
    if parent is not None:
        run = find(transaction.connection, parent).run
        parent_id = run.run_id
        behaviors = [behavior for behavior in behaviors if parent_id in _possible_parents(behavior)]
        if not behaviors:
            raise NotFoundError(f"{target.ref} has no edge to {run.ref}.")
    for behavior in behaviors:
        _store_link(transaction, behavior, parent_id, denied=True)
    return _refresh_parents(transaction, target.run_id)


def _possible_parents(behavior: StoredBehavior) -> set[int | None]:
    """Return the ids of the runs that are a behavior's parents, or are suggested to be."""
    suggested = {each.behavior.run_id for each in suggest_parents(behavior)}
    return {*suggested, *(edge.parent_run_id for edge in behavior.own(EdgeRow))}


def undo_links(transaction: Transaction, child: Ref, parent: Ref | None = None) -> Rows[Edge]:
    """Undo every `link` and `unlink` of a run, or those about one parent. Returns its parents."""
    target = find(transaction.connection, child)
    links = [row for behavior in target.behaviors for row in behavior.own(LinkRow)]
    if parent is not None:
        parent_id = find(transaction.connection, parent).run_id
        links = [link for link in links if link.parent_run_id == parent_id]
    rows.delete(transaction.connection, links)
    return _refresh_parents(transaction, target.run_id)


def _store_link(
    transaction: Transaction, child: StoredBehavior, parent_id: int | None, **cells: Any
) -> None:
    """Store a link or a denial, in place of those about this parent. None means every parent."""
    if not child.own(BehaviorRow):
        rows.insert(transaction.connection, [child.summary])
    earlier = [row for row in child.own(LinkRow) if parent_id in (None, row.parent_run_id)]
    if cells.get("kind") == "merged":  # it can have several checkpoints of one run
        replaced = (cells["parent_step"], cells["parent_checkpoint_id"]), (None, None)
        earlier = [
            row
            for row in earlier
            if row.kind != "merged" or (row.parent_step, row.parent_checkpoint_id) in replaced
        ]
    rows.delete(transaction.connection, earlier)
    row = LinkRow(
        link_id=transaction.new_id("annotation"),
        run_id=child.run_id,
        behavior=child.name,
        parent_run_id=parent_id,
        created_at=transaction.now,
        actor=transaction.actor,
        **cells,
    )
    rows.insert(transaction.connection, [row])


def _refresh_parents(transaction: Transaction, run_id: int) -> Rows[Edge]:
    """Log that a run's links changed, derive its edges again, and return those to its parents."""
    transaction.log_change(run_id, "links")
    stages.redo(transaction.connection, RunRow.run_id == run_id)
    stages.derive_now(transaction)
    return lineage.neighbours(transaction.connection, run_id, up=True)
