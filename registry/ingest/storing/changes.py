"""Writes the runs that one transaction changes, and what follows from that for other runs' rows."""

from collections.abc import Collection
from operator import attrgetter

import sqlalchemy as sa

from registry.base import locations
from registry.derive import stages
from registry.ingest.messages import Outcome
from registry.ingest.storing.merge.checkpoints import gather, scatter
from registry.ingest.storing.merge.progress import sum_up_extent
from registry.results import IngestedRun
from registry.store import rows
from registry.store.database import Transaction
from registry.store.feed import log_status_and_best
from registry.store.run_rows import RunRows, load_runs, refresh_refs, save_runs
from registry.store.tables import (
    LABELS,
    CacheRow,
    CheckpointRow,
    EdgeRow,
    EvaluationRow,
    FileRow,
    KeepRow,
    KeyRow,
    LinkRow,
    MarkRow,
    ParamRow,
    ProblemRow,
    RunRow,
    Stale,
)

_REF_RESTS_ON = attrgetter("run.name", "run.project", "run.presence", "run.forgotten", "run.run_id")


class Changes:
    """The runs that one transaction changes, kept in memory and then written together."""

    def __init__(self, connection: sa.Connection, runs: Collection[RunRow]) -> None:
        """Loads these runs, and those that were overwritten at their locations."""
        beneath = rows.load_by(connection, RunRow, "location", {run.location for run in runs})
        ids = {run.run_id for run in (*runs, *(r for r in beneath if r.presence == "superseded"))}
        self._before = load_runs(connection, ids)
        self._after: dict[int, RunRows] = {}
        self._overwritten = {i for i in ids if self._before[i].run.presence == "superseded"}
        #: See `save_runs`.
        self.successors: dict[int, int | None] = {}

    def __getitem__(self, run_id: int) -> RunRows:
        return self._after.get(run_id) or self._before[run_id]

    def run(self, run_id: int) -> RunRow | None:
        """Return a run's row as it now stands, or None if it was not loaded."""
        return self[run_id].run if run_id in self._before else None

    def put(self, *runs: RunRows) -> None:
        """Note the new state of these runs, to be written by `save`."""
        self._after |= {each.run.run_id: each for each in runs}
        self._overwritten.update(r.run.run_id for r in runs if r.run.presence == "superseded")

    def runs(self) -> list[RunRow]:
        """Return the rows of the runs that were `put`."""
        return [each.run for each in self._after.values()]

    def overwritten_at(self, location: str, host: str) -> list[RunRows]:
        """Return the superseded runs at a location on this host."""
        found = (self[i] for i in sorted(self._overwritten) if self[i].run.host in ("", host))
        return [r for r in found if (r.run.location, r.run.presence) == (location, "superseded")]

    def outcomes(self) -> list[tuple[Outcome, IngestedRun]]:
        """List what has happened to each changed run, for the ingest's report."""
        found = ((self._outcome(each), each.run) for each in self._after.values())
        return [(how, IngestedRun(r.run_id, r.name, r.location)) for how, r in found if how]

    def _outcome(self, after: RunRows) -> Outcome | None:
        """Tell whether a run was added, moved, changed, lost and so on.

        None is not worth reporting.
        """
        before, run = self._before.get(after.run.run_id), after.run
        if run.merged_into is not None:
            return "removed"
        if run.forgotten:
            return "forgotten" if run.presence == "present" else None
        if before is None:
            return "added"
        if run.presence != "present":
            if run.presence == before.run.presence:
                return None
            return "missing" if run.presence == "missing" else "superseded"
        if run.location != before.run.location:
            return "moved"
        return "changed" if after.differs(before) else "unchanged"

    def save(self, transaction: Transaction) -> list[tuple[Outcome, IngestedRun]]:
        """Write all changed runs and their change feed entries, and return the outcomes."""
        connection, outcomes = transaction.connection, self.outcomes()
        told = {run.run_id: outcome for outcome, run in outcomes}
        after = list(self._after.values())
        before = [self._before[run_id] for run_id in self._after if run_id in self._before]
        for run_id, each in self._after.items():
            outcome = told.get(run_id)
            if outcome is None and not each.run.forgotten and each.differs(self._before[run_id]):
                outcome = "changed"
            if outcome not in (None, "unchanged", "forgotten"):
                each.run.stale = Stale.NOTHING if each.run.forgotten else Stale.CHANGED
                transaction.log_change(run_id, "updated" if outcome == "changed" else outcome)
                log_status_and_best(transaction, self._before.get(run_id), each)
        # The scan, or another run, may have reported the same file.
        problems = [[row for each in runs for row in each[ProblemRow]] for runs in (after, before)]
        rows.delete(connection, rows.absent(*problems))
        save_runs(connection, before, after, self.successors)
        _link_repeated_results(connection, before, after)
        for run in (each.run for each in after if each.run.merged_into is not None):
            _release_children(connection, run)
        keys = sorted({row.key for each in after for row in each[ParamRow]})
        rows.insert(
            connection, [KeyRow(key=key) for key in rows.unknown_keys(connection, KeyRow.key, keys)]
        )
        renamed = set(map(_REF_RESTS_ON, before)) ^ set(map(_REF_RESTS_ON, after))
        refresh_refs(connection, {name for name, *_ in renamed})
        return outcomes


def _release_children(connection: sa.Connection, run: RunRow) -> None:
    """Point the children of a removed run at the run that it was merged into."""
    children = sa.select(EdgeRow.run_id).where(EdgeRow.parent_run_id == run.run_id)
    stages.redo(connection, RunRow.run_id.in_(children))
    is_linked = (LinkRow.parent_run_id == run.run_id) & (LinkRow.run_id != run.merged_into)
    connection.execute(
        LinkRow.table.update().where(is_linked).values(parent_run_id=run.merged_into)
    )
    connection.execute(CacheRow.table.delete().where(CacheRow.run_id == run.run_id))


def _link_repeated_results(
    connection: sa.Connection, before: Collection[RunRows], after: Collection[RunRows]
) -> None:
    """Give an evaluation that was read from a copied file the result id of its original.

    Otherwise ingesting a copy of a folder would undo a person's correction. Where the copy's
    weights have been overwritten, the result is not theirs, and is marked as stale.
    """
    known = {(e.checkpoint_id, e.benchmark) for run in before for e in run[EvaluationRow]}
    first = {
        row.evaluation_id: run
        for run in after
        for row in run[EvaluationRow]
        if row.source and (row.checkpoint_id, row.benchmark) not in known
    }
    if not first:
        return
    runs = {run.run.run_id: run for run in first.values()}.values()
    marks = rows.load_by(
        connection, MarkRow, "mark", {m.mark for run in runs for m in run[MarkRow]}
    )
    contents = {c.content for run in runs for c in run[CheckpointRow] if c.content}
    results = sa.select(CheckpointRow.content, EvaluationRow.table)
    results = results.join_from(EvaluationRow.table, CheckpointRow.table).where(
        EvaluationRow.source.is_not(None),
        EvaluationRow.result_file.is_(None),
        rows.among(CheckpointRow.content, contents)
        | rows.among(EvaluationRow.run_id, {mark.run_id for mark in marks}),
    )
    by_weights: dict[object, EvaluationRow] = {}
    by_training: dict[object, EvaluationRow] = {}
    marks_of = {
        mark.run_id: mark.mark for mark in sorted(marks, key=lambda m: m.mark, reverse=True)
    }
    repeated = []
    for content, *cells in connection.execute(results.order_by(EvaluationRow.evaluation_id)):
        (row,) = rows.as_rows(EvaluationRow, [cells])
        of_weights = content or row.checkpoint_id, row.benchmark, row.value
        of_training = marks_of.get(row.run_id, row.run_id), row.source, row.benchmark, row.statement
        if row.evaluation_id in first:
            same, overwritten = by_weights.get(of_weights), by_training.get(of_training)
            if same and same.checkpoint_id != row.checkpoint_id:
                row.result_id, row.created_at = same.result_id, same.created_at
                row.is_stale |= same.is_stale
                repeated.append(row)
            elif overwritten and overwritten.run_id != row.run_id and content and row.statement:
                row.result_id, row.is_stale = overwritten.result_id, True
                repeated.append(row)
        elif content:
            by_training[of_training] = row
        by_weights[of_weights] = row
    rows.update(connection, repeated)


def move_labels_to_split_runs(transaction: Transaction) -> None:
    """Move tags, notes, aliases and keeps along with a checkpoint whose files another run now has.

    That happens when one run is now seen as two. The merge kept such a checkpoint in the old run
    only for the sake of its labels.
    """
    connection = transaction.connection
    old, new, left, heir = (each.table.alias() for each in (FileRow, FileRow, RunRow, RunRow))
    labelled = sa.union(*(sa.select(kind.checkpoint_id) for kind in LABELS))
    query = (
        sa.select(old.c.run_id, old.c.checkpoint_id, new.c.run_id, new.c.checkpoint_id)
        .add_columns(left.c.folder, old.c.path, heir.c.folder, new.c.path)
        .join_from(old, left, left.c.run_id == old.c.run_id)
        .join(new, (new.c.sha256 == old.c.sha256) & (new.c.weights == old.c.weights))
        .join(heir, heir.c.run_id == new.c.run_id)
        .where(old.c.checkpoint_id.in_(labelled), ~old.c.on_disk, new.c.on_disk)
        .where(left.c.location != heir.c.location)
    )
    heirs = {
        (old_run, old_id): (run_id, checkpoint_id)
        for old_run, old_id, run_id, checkpoint_id, *places in connection.execute(query)
        if locations.join(*places[:2]) == locations.join(*places[2:])
    }
    for (old_run, old_id), (run_id, checkpoint_id) in heirs.items():
        for kind in LABELS:
            moved = kind.table.update().values(run_id=run_id, checkpoint_id=checkpoint_id)
            connection.execute(moved.where(kind.checkpoint_id == old_id))
        (before,) = load_runs(connection, [old_run]).values()
        after = before.copy()
        scatter(after, [saved for saved in gather(after) if saved.row.checkpoint_id != old_id])
        sum_up_extent(after)
        save_runs(connection, [before], [after], {old_id: None})
        is_kept = sa.exists().where(KeepRow.checkpoint_id == checkpoint_id)
        heir_row = CheckpointRow.table.update().where(CheckpointRow.checkpoint_id == checkpoint_id)
        connection.execute(heir_row.values(is_kept=is_kept))
        stages.redo(connection, RunRow.run_id == old_run, Stale.SCORES)
        transaction.log_change(run_id, "updated")
