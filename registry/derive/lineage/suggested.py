"""Suggests parents for a run that has none on record, by how near their weights are.

Nearness proves nothing: siblings that train on the same data are nearer to each other than to
their parent. So a suggestion is never an edge.
"""

import shlex
from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

from registry.curves.metrics import is_loss
from registry.derive.lineage.copies import without_copies
from registry.derive.lineage.descent import ancestors_of
from registry.results import EdgeKind
from registry.store.facts import StoredBehavior
from registry.store.tables import CheckpointRow, EdgeRow, LinkRow

if TYPE_CHECKING:
    from registry.derive.lineage.relatives import Family, Member

_MOST_SUGGESTED = 3
_MOST_EXAMINED = 20
#: The furthest that a fine-tune is taken to move the weights, relative to their size.
_FURTHEST = 0.5
#: Two losses are at one level if they differ by less than this part of a run's fall in loss.
_ALIKE = 0.2
#: The cosine below which weights lie behind the start of a run, as seen along its course.
_BEHIND = -0.2


class Candidate(NamedTuple):
    child: StoredBehavior
    behavior: StoredBehavior
    checkpoint: CheckpointRow
    #: From the child's earliest weights, relative to their size.
    distance: float
    #: Of the edge that it would likely be.
    kind: EdgeKind

    @property
    def ref(self) -> str:
        """Return a REF that means the candidate's checkpoint alone."""
        return self.behavior.facts.checkpoint_ref(self.checkpoint)

    @property
    def command(self) -> str:
        """Return the command that makes the candidate a parent."""
        kind = ["--kind", self.kind] if self.kind != "initialized" else []
        return shlex.join(["registry", "link", self.child.ref, self.ref, *kind])


def suggest_parents(child: StoredBehavior) -> list[Candidate]:
    """Return the few checkpoints that a run most likely began from, the nearest first.

    There are none if files or people have said anything of its parent.
    """
    denied = {link.parent_run_id for link in child.own(LinkRow)}
    saved = [c for c in child.checkpoints if c.weights]
    if not saved or child.summary.cold or child.own(EdgeRow) or None in denied:
        return []
    from registry.derive.lineage.relatives import relatives_in

    saved = [c for c in saved if c.step is not None] or saved
    family = relatives_in(child.facts).family_of(saved[0])
    if family is None or len(family.run_ids) < 2 or saved[0].weights not in family.members:
        return []
    nearest = _nearest_runs(child, family.members[saved[0].weights or ""], family)
    found = (
        candidate
        for candidate in islice(nearest, _MOST_EXAMINED)
        if candidate.behavior.run_id not in denied
        and not _is_converted(candidate.behavior)
        and _could_have_come_first(candidate, child)
        and not _is_sibling_or_child(candidate, saved[0])
        and _lies_on_the_way(candidate, saved, family)
    )
    return list(islice(found, _MOST_SUGGESTED))


def _nearest_runs(child: StoredBehavior, first: "Member", family: "Family") -> Iterator[Candidate]:
    """Yield the checkpoint of each other run that is nearest to the child's first, in order."""
    from registry.formats.models.dtypes import DTYPES

    facts, seen = child.facts, {child.run_id}
    kind: EdgeKind = "converted" if first.is_gguf else "merged" if child.is_model else "initialized"
    for member, distance in family.by_distance(first):
        if distance > _FURTHEST:
            return
        holders = [each for each in member.holders[:_MOST_EXAMINED] if each.run_id not in seen]
        if member.is_gguf and not (first.is_gguf and member.samples.layout.dtype in DTYPES):
            continue
        seen.update(holder.run_id for holder in holders)
        saved = {facts.behavior(h.run_id, h.behavior): h.checkpoint_id for h in holders}
        for behavior in sorted(without_copies(saved), key=lambda each: each.ref):
            if checkpoint := facts.checkpoint(behavior.run_id, saved[behavior]):
                yield Candidate(child, behavior, checkpoint, distance, kind)


def _is_converted(behavior: StoredBehavior) -> bool:
    """Return whether a model is only a cast or a copy of another model."""
    edge = behavior.main_edge
    is_derived = edge is not None and edge.kind in ("converted", "copied") and edge.parent_run_id
    return behavior.is_model and bool(is_derived)


def _could_have_come_first(candidate: Candidate, child: StoredBehavior) -> bool:
    """Return whether neither times nor edges show that the candidate came after the child."""
    for behavior in (candidate.behavior, *ancestors_of(candidate.behavior, _known_parents)):
        saved_at = candidate.checkpoint.created_at if behavior is candidate.behavior else None
        existed_from = saved_at or behavior.began_at
        is_later = existed_from and child.began_at and existed_from > child.began_at
        if is_later or behavior.run_id == child.run_id:
            return False
    return True


def _known_parents(behavior: StoredBehavior) -> Iterator[StoredBehavior]:
    return filter(None, map(behavior.facts.parent, behavior.own(EdgeRow)))


def _is_sibling_or_child(candidate: Candidate, earliest: CheckpointRow) -> bool:
    """Return whether a candidate's loss curve shows it to be a sibling or child, and so no parent.

    On a new task, such losses can be chance. They are taken for that if the other run came nearest
    to the child's `earliest` checkpoint only after more than twice as many steps.
    """
    if 0 < 2 * (earliest.step or 0) < (candidate.checkpoint.step or 0):
        return False
    own, theirs = _losses(candidate.child), _losses(candidate.behavior)
    # Trainers name their losses differently, so failing equal names, any two are compared.
    pairs = [(own[name], theirs[name]) for name in own.keys() & theirs.keys()]
    pairs = pairs or list(zip(own.values(), theirs.values(), strict=False))[:1]
    return any(
        abs(first - other_first) <= _ALIKE * (other_first - other_lowest)
        or abs(lowest - other_first) <= _ALIKE * (first - lowest)
        for (first, lowest), (other_first, other_lowest) in pairs
    )


def _losses(behavior: StoredBehavior) -> dict[str, tuple[float, float]]:
    """Return the first and the lowest value of each loss, the most often logged one first."""
    found: dict[str, tuple[float, float]] = {}
    for row in sorted(behavior.series, key=lambda row: (-row.points, row.name)):
        if is_loss(row.name) and row.first_value is not None and row.lowest is not None:
            found.setdefault(row.name, (row.first_value, row.lowest))
    return found


def _lies_on_the_way(candidate: Candidate, own: list[CheckpointRow], family: "Family") -> bool:
    """Return whether the directions in which both runs' weights moved fit the child having started
    from the candidate.

    Training moves away from where it began. So the child must not come nearer to its parent, and
    must not lie behind the parent's first checkpoint, where that run came from.
    """
    theirs = [c for c in candidate.behavior.checkpoints if c.weights and c.step is not None]
    first, last, saved = own[0].weights, own[-1].weights, candidate.checkpoint.weights
    if (family.cosine(first, saved, last) or 0) > -_BEHIND:
        return False
    is_their_first = bool(theirs) and theirs[0].weights == saved
    return not is_their_first or (family.cosine(saved, first, theirs[-1].weights) or 0) > _BEHIND
