"""Parents that people set or deny. They outrank whatever the files say."""

from typing import get_args

from registry.curation.labels import checked_text
from registry.errors import ConflictError, InvalidInputError, NotFoundError
from registry.ingest.derive import derive_now
from registry.query import lineage
from registry.query.refs import Target, only_line
from registry.results import EdgeKind
from registry.store.facts import Line
from registry.store.rows import BehaviorRow, EdgeRow, LinkRow, Stale
from registry.store.session import Session


def link(
    session: Session, child: Target, parent: Target, kind: str, step: int | None, reason: str | None
) -> None:
    if kind not in get_args(EdgeKind):
        raise InvalidInputError(f"The kind is one of {', '.join(get_args(EdgeKind))}.")
    if step is not None and (parent.checkpoint is not None or not 0 <= step < 2**63):
        raise InvalidInputError("A step is a count, and is given only for a parent without an @.")
    if child.run_id == parent.run_id:
        raise ConflictError(f"{child.run.ref} cannot be its own parent.")
    for own, theirs in _pairs(child, parent):
        above = lineage.ancestors(Target(parent.facts, theirs.run_id, theirs.behavior))
        if any(edge.parent_run_id == child.run_id for edge in above):
            raise ConflictError(
                f"{parent.run.ref} descends from {child.run.ref}, so this would make a cycle. "
                "Unlink the wrong edge first."
            )
        if not own.own(BehaviorRow):
            session.insert([own.summary])
        saved = theirs.at_step.get(step, []) if step is not None else []
        fork = parent.checkpoint or (saved[0] if len(saved) == 1 else None)
        session.delete([r for r in own.own(LinkRow) if r.parent_run_id == parent.run_id])
        row = LinkRow(
            link_id=session.next_id("annotation"),
            run_id=own.run_id,
            behavior=own.behavior,
            denied=False,
            parent_run_id=parent.run_id,
            parent_behavior=theirs.behavior,
            parent_checkpoint_id=fork.checkpoint_id if fork else None,
            parent_step=fork.step if fork else step,
            kind=kind,
            reason=checked_text(reason, "A reason", 2000) if reason else None,
            created_at=session.now,
        )
        session.insert([row])
    _rederive(session, child.run_id)


def _pairs(child: Target, parent: Target) -> list[tuple[Line, Line]]:
    theirs = {line.behavior: line for line in parent.lines}
    same = [(line, theirs[line.behavior]) for line in child.lines if line.behavior in theirs]
    return same or [(only_line(child.lines), only_line(parent.lines))]


def unlink(session: Session, child: Target, parent: Target | None) -> None:
    """Denies one parent, or without one, every parent that files suggest now or later."""
    parent_id = parent.run_id if parent else None
    lines = [
        line
        for line in child.lines
        if any(parent is None or edge.parent_run_id == parent_id for edge in line.own(EdgeRow))
    ]
    if not lines:
        cause = "no parent" if parent is None else f"no edge to {parent.run.ref}"
        raise NotFoundError(f"{child.ref} has {cause}.")
    for line in lines:
        session.delete([r for r in line.own(LinkRow) if parent_id in (None, r.parent_run_id)])
        row = LinkRow(
            link_id=session.next_id("annotation"),
            run_id=line.run_id,
            behavior=line.behavior,
            denied=True,
            parent_run_id=parent_id,
            created_at=session.now,
        )
        session.insert([row])
    _rederive(session, child.run_id)


def reset_links(session: Session, child: Target) -> None:
    """Go back to what the files say."""
    session.delete([row for line in child.lines for row in line.own(LinkRow)])
    _rederive(session, child.run_id)


def _rederive(session: Session, run_id: int) -> None:
    session.execute("UPDATE _runs SET stale = ? WHERE run_id = ?", Stale.CHANGED, run_id)
    derive_now(session)
