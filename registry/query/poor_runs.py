"""Recognises runs that are too short to judge, and dead runs, whose models are of no use."""

import sqlalchemy as sa

from registry.store import rows
from registry.store.facts import StoredBehavior
from registry.store.tables import (
    AliasRow,
    BehaviorRow,
    EdgeRow,
    FindingRow,
    NoteRow,
    RunRow,
    TagRow,
)

#: In a larger project, only this many of the latest runs are sampled.
_MOST_PEERS = 500
_PEERS = (
    sa.select(BehaviorRow.steps)
    .join_from(RunRow.table, BehaviorRow.table)
    .where(RunRow.project == sa.bindparam("project"), ~RunRow.forgotten)
    .where(BehaviorRow.score_key == sa.bindparam("score_key"), BehaviorRow.steps > 0)
    .where(sa.func.coalesce(BehaviorRow.task, "") == sa.bindparam("task"))
    .order_by(RunRow.run_id.desc(), BehaviorRow.behavior)
    .limit(_MOST_PEERS)
)


class UsualLengths:
    """Knows how many steps runs usually have, for each project, task and score metric."""

    def __init__(self, connection: sa.Connection) -> None:
        self._connection = connection
        self._usual: dict[tuple[str, str, str], tuple[int, int]] = {}

    def is_short(
        self,
        project: str,
        task: str | None,
        score_key: str | None,
        steps: int | None,
        *,
        has_landmarks: bool = True,
    ) -> bool:
        """Return whether a run has far fewer steps than the runs it would be ranked with.

        That is under a tenth of their median, or under a fiftieth of their upper quartile, which
        matters where most runs were false starts. If its curve has too few points to show a trend,
        the limit is a fifth of the upper quartile.
        """
        if score_key is None or steps is None:
            return False
        if (kind := (project, task or "", score_key)) not in self._usual:
            given = dict(zip(("project", "task", "score_key"), kind, strict=True))
            peers = sorted(filter(None, self._connection.scalars(_PEERS, given))) or [0]
            self._usual[kind] = peers[len(peers) // 2], peers[3 * len(peers) // 4]
        median, upper = self._usual[kind]
        return steps < max(median / 10, upper / (50 if has_landmarks else 5))

    def is_too_short(self, behavior: StoredBehavior) -> bool:
        """Return whether a stored behavior has far fewer steps than those it is ranked with."""
        row = behavior.summary
        return self.is_short(
            behavior.run.project,
            row.task,
            row.score_key,
            row.steps,
            has_landmarks=row.landmarks is not None,
        )


def only_got_worse(behavior: StoredBehavior) -> bool:
    """Return whether a run was at its best before any training, and then clearly fell.

    A run that overfits from its first save on does not count, as it may still be the best. Nor does
    a fall under a curriculum or self-play, which proves nothing.
    """
    findings = behavior.own(FindingRow)
    has_fallen = any(f.rule == "got-worse" and f.severity != "info" for f in findings)
    return has_fallen and behavior.is_best_untrained


def cause_of_death(behavior: StoredBehavior, lengths: UsualLengths) -> str | None:
    """Say why a run is useless, or return None. One with a tag, note, alias or child never is."""
    facts, run = behavior.facts, behavior.run
    is_aliased = any(alias.replaced_at is None for alias in facts.of(AliasRow, run.run_id))
    tags, notes = facts.of(TagRow, run.run_id), facts.of(NoteRow, run.run_id)
    cause = None if is_aliased or tags or notes else _reason_useless(behavior, lengths)
    if cause and rows.first(facts.connection, EdgeRow, EdgeRow.parent_run_id == run.run_id):
        return None
    return cause


def _reason_useless(behavior: StoredBehavior, lengths: UsualLengths) -> str | None:
    """Say why a run's models are useless: NaN weights, only got worse, or a false start."""
    run = behavior.run
    if {behavior.is_finite(c) for c in behavior.checkpoints if c.on_disk} == {False}:
        return "has only NaN or infinite weights"
    if only_got_worse(behavior):
        return "only got worse"
    # A fine-tune needs few steps, and a run that finished was meant to be short.
    # Without logged times, one that has stopped looks just like one that is still training.
    is_dated = any(launch.ended_at for launch in behavior.launches)
    is_false_start = run.status in ("stopped", "failed") and is_dated and behavior.main_edge is None
    is_short = lengths.is_short(
        run.project, behavior.task, behavior.summary.score_key, behavior.summary.steps
    )
    return "stopped almost at once" if is_false_start and is_short else None
