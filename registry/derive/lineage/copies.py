"""Finds run folders that began as a copy of another run's folder.

A copy shares its original's marks, which are fingerprints of launches and saves.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import sqlalchemy as sa

from registry.base import locations
from registry.derive.lineage.forks import Parent
from registry.derive.lineage.search_keys import search_key
from registry.store.facts import Facts, StoredBehavior
from registry.store.rows import among
from registry.store.tables import BehaviorRow, MarkRow, PlaceRow, RunRow

_EARLIER_RUNS_WITH_MARK = (
    sa.select(MarkRow.run_id)
    .join(RunRow.table)
    .where(MarkRow.mark == sa.bindparam("mark"), MarkRow.run_id < sa.bindparam("run_id"))
    .where(RunRow.first_seen_at <= sa.bindparam("absent_at"), ~RunRow.forgotten)
    .limit(20)
)


@dataclass
class Original:
    """The run that another run's folder was copied from."""

    run_id: int
    #: The time of the newest mark that came along with the copy.
    copied_until: float
    reason: str


def find_original(facts: Facts, run_id: int, searched_keys: set[str]) -> Original | None:
    """Find the run that this run's folder was copied from, if any."""
    return _original_by_name(facts, run_id, searched_keys) or _original_by_arrival(facts, run_id)


def without_copies(found: Iterable[StoredBehavior]) -> list[StoredBehavior]:
    """List each behavior once, without those that are copies of others among them.

    Those with only model files are dropped too, unless no other would be left.
    """
    behaviors = list(dict.fromkeys(found))
    if len(behaviors) < 2:
        return behaviors
    ids = {behavior.run_id for behavior in behaviors}
    kept = []
    for behavior in behaviors:
        original = find_original(behavior.facts, behavior.run_id, set())
        if original is None or original.run_id not in ids:
            kept.append(behavior)
    return [behavior for behavior in kept if not behavior.is_bare] or kept


def _seen_names(facts: Facts, run_id: int) -> set[str]:
    """Return the folder names under which ingests have seen the run."""
    return {place.leaf for place in facts.of(PlaceRow, run_id) if place.since is not None}


def _foreign_marks(facts: Facts, run_id: int) -> list[MarkRow]:
    """Return a run's file fingerprints that name another run, as a copy's do, newest first."""
    named = [mark for mark in facts.of(MarkRow, run_id) if mark.run_name]
    own = _seen_names(facts, run_id) if named else set()
    foreign = [mark for mark in named if locations.folded(mark.run_name or "") not in own]
    return sorted(foreign, key=lambda mark: -(mark.made_at or 0))


def _original_by_name(facts: Facts, run_id: int, searched_keys: set[str]) -> Original | None:
    """Find a copy's original: the nearest run with the name and fingerprints in its files."""
    foreign = _foreign_marks(facts, run_id)
    if not foreign:
        return None
    name = foreign[0].run_name or ""
    searched_keys.add(search_key("place", locations.folded(name)))
    shared = among(MarkRow.mark, [m.mark for m in foreign if m.run_name == name][:200])
    sharing = facts.connection.scalars(
        sa.select(PlaceRow.run_id)
        .where(PlaceRow.leaf == locations.folded(name), PlaceRow.since.is_not(None))
        .where(sa.exists().where(MarkRow.run_id == PlaceRow.run_id, shared))
        .distinct()
        .order_by(PlaceRow.run_id)
        .limit(200)
    ).all()
    here = facts.run(run_id).location.split("/")
    nearness = {
        other: locations.shared(here, facts.run(other).location.split("/"))
        for other in sharing
        if not facts.run(other).forgotten
    }
    nearest = [other for other in nearness if nearness[other] == max(nearness.values())]
    if len(nearest) != 1:
        return None
    reason = f"its files were written under the name {name}, and that run has them too"
    return Original(nearest[0], foreign[0].made_at or 0, reason)


def _original_by_arrival(facts: Facts, run_id: int) -> Original | None:
    """Find a copy's original: a run with the same fingerprints that was ingested earlier."""
    absent_at = facts.run(run_id).absent_at
    marks = facts.of(MarkRow, run_id) if absent_at is not None else []
    if not marks:
        return None
    newest = sorted(marks, key=lambda mark: -(mark.made_at or 0))[:200]
    for mark in newest:
        given = {"mark": mark.mark, "run_id": run_id, "absent_at": absent_at}
        if sharing := facts.connection.scalars(_EARLIER_RUNS_WITH_MARK, given).all():
            break
    own = _seen_names(facts, run_id)
    earlier = [
        other
        for other in sorted(sharing)
        if not any(locations.folded(m.run_name or "") in own for m in _foreign_marks(facts, other))
    ]
    if not earlier:
        return None
    reason = "it shares logs with a run that was ingested before this folder appeared"
    return Original(earlier[0], mark.made_at or 0, reason)


def copied_parent(child: StoredBehavior, original: Original) -> Parent | None:
    """Make the original a parent, forked at the last checkpoint that came with the copy.

    Returns None for a behavior that the original does not have.
    """
    behavior = child.facts.behavior(original.run_id, child.name)
    if not behavior.own(BehaviorRow):
        return None
    keys = {launch.key for launch in behavior.launches}
    shared = [launch for launch in child.launches if launch.key in keys]
    own_start = min(
        (s.started_at or 0 for s in child.launches if (s.started_at or 0) > original.copied_until),
        default=None,
    )
    theirs = {(c.step, c.created_at, c.weights_digest): c for c in behavior.checkpoints}
    by_time = {(c.step, c.created_at): c for c in behavior.checkpoints}
    came_along = [
        c
        for c in child.checkpoints
        if (c.created_at and (own_start is None or c.created_at < own_start))
        or (c.step, c.created_at, c.weights_digest) in theirs
    ]
    last = max(came_along, key=lambda c: (c.created_at or 0, c.step or 0), default=None)
    checkpoint, step = None, shared[-1].last_step if shared else None
    if last is not None:
        step = last.step
        checkpoint = by_time.get((step, last.created_at)) if last.created_at else None
        checkpoint = checkpoint or theirs.get((step, last.created_at, last.weights_digest))
    file = shared[0].key.rpartition(" ")[0] if shared else "the checkpoint list"
    return Parent(
        behavior=behavior,
        checkpoint=checkpoint,
        step=step,
        kind="copied",
        evidence=f"{file}: {original.reason}",
        continues=True,
    )
