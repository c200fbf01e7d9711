"""Lists tags, notes, aliases, findings and the change feed."""

from typing import Any

import sqlalchemy as sa

from registry.errors import InvalidInputError
from registry.query import paging
from registry.query.fields import RUNS
from registry.query.paging import Key
from registry.query.refs import Ref, Target, find
from registry.query.runs import SEVERITIES, filter_condition
from registry.query.to_result import to_result
from registry.results import Alias, AliasEvent, Annotation, Change, Finding, Rows
from registry.store import rows
from registry.store.facts import Facts
from registry.store.tables import (
    AliasEventRow,
    AliasRow,
    ChangeRow,
    FindingRow,
    KeepRow,
    Label,
    NoteRow,
    ProblemRow,
    RunRow,
    TagRow,
)

_STILL_MATTERS = (
    (RunRow.presence == "present")
    | RunRow.run_id.in_(sa.select(KeepRow.run_id))
    | RunRow.run_id.in_(sa.select(AliasRow.run_id).where(AliasRow.replaced_at.is_(None)))
)


def _labelled_ref(facts: Facts, row: Label) -> str:
    """Return the REF of the checkpoint or run that a tag, note or alias is on."""
    checkpoint = facts.checkpoint(row.run_id, row.checkpoint_id)
    return facts.checkpoint_ref(checkpoint) if checkpoint else facts.run(row.run_id).ref


def tags_or_notes(
    connection: sa.Connection, kind: type[TagRow | NoteRow], target: Target | None
) -> Rows[Annotation]:
    """List the tags or the notes of a run, of a checkpoint or of everything, oldest first."""
    tests = [] if target is None else [kind.run_id == target.run_id]
    if target is not None and target.checkpoint is not None:
        tests.append(kind.checkpoint_id == target.checkpoint.checkpoint_id)
    found = sorted(rows.load(connection, kind, *tests), key=kind.key_of)
    facts = Facts(connection, {row.run_id for row in found})
    labels = []
    for row in found:
        text = row.tag if isinstance(row, TagRow) else row.text
        labels.append(to_result(Annotation, row, ref=_labelled_ref(facts, row), text=text))
    return Rows(Annotation, labels)


def list_tags(connection: sa.Connection, ref: Ref | None = None) -> Rows[Annotation]:
    """List all tags, or those of a checkpoint, or of a run and its checkpoints."""
    return tags_or_notes(connection, TagRow, None if ref is None else find(connection, ref))


def list_notes(connection: sa.Connection, ref: Ref | None = None) -> Rows[Annotation]:
    """List all notes, or those of a checkpoint, or of a run and its checkpoints."""
    return tags_or_notes(connection, NoteRow, None if ref is None else find(connection, ref))


def list_aliases(
    connection: sa.Connection, name: str | None = None, *, history: bool = False
) -> Rows[Alias]:
    """List what aliases mean now, and with `history`, what they meant before."""
    tests: list[rows.Test] = [] if history else [AliasRow.replaced_at.is_(None)]
    if name is not None:
        tests.append(AliasRow.alias == name)
    return describe_aliases(connection, *tests)


def describe_aliases(connection: sa.Connection, *tests: rows.Test) -> Rows[Alias]:
    """List the present and past alias targets that meet the conditions, by name and age."""
    found = rows.load(connection, AliasRow, *tests)
    found.sort(key=lambda row: (row.alias, row.alias_id))
    facts = Facts(connection, {row.run_id for row in found})
    described = (to_result(Alias, r, ref=r.forgotten_ref or _labelled_ref(facts, r)) for r in found)
    return Rows(Alias, described)


def list_alias_events(connection: sa.Connection, name: str | None = None) -> Rows[AliasEvent]:
    """List each move, removal and change of rule, with its actor, for one alias or all."""
    tests = [] if name is None else [AliasEventRow.alias == name]
    events = []
    for row in sorted(rows.load(connection, AliasEventRow, *tests), key=AliasEventRow.key_of):
        requirements = tuple((row.requirements or "").splitlines())
        events.append(to_result(AliasEvent, row, requirements=requirements))
    return Rows(AliasEvent, events)


def run_conditions(
    connection: sa.Connection, run_id: sa.Column[int], target: Target | None, where: str | None
) -> list[rows.Test]:
    """Build SQL conditions that limit `run_id` to the target's run and to a filter."""
    tests = [] if target is None else [run_id == target.run_id]
    if where and where.strip():
        passing = (
            sa.select(RunRow.run_id).select_from(RUNS).where(filter_condition(connection, where))
        )
        tests.append(run_id.in_(passing.correlate(None)))
    return tests


def findings_query(
    connection: sa.Connection,
    target: Target | None,
    where: str | None = None,
    severity: str = "info",
    rule: str | None = None,
) -> sa.Select[*tuple[Any, ...]]:
    """Build a query for findings of at least this severity.

    Without a target, runs that are gone are left out, unless they are kept or have an alias.
    """
    if severity not in SEVERITIES:
        raise InvalidInputError(f"The severity is one of {', '.join(SEVERITIES)}.")
    query = (
        sa.select(*FindingRow.table.c["run_id", "rule", "severity", "message"], RunRow.ref)
        .add_columns(
            RunRow.name.label("run"), sa.func.nullif(FindingRow.behavior, "").label("behavior")
        )
        .join_from(FindingRow.table, RunRow.table)
        .where(FindingRow.severity.in_(SEVERITIES[SEVERITIES.index(severity) :]))
    )
    if target is None:
        query = query.where(_STILL_MATTERS)
    if target is not None and target.behavior_name is not None:
        query = query.where(FindingRow.behavior == target.behavior_name)
    query = query.where(*run_conditions(connection, FindingRow.run_id, target, where))
    return query if rule is None else query.where(FindingRow.rule == rule)


def findings(
    connection: sa.Connection,
    query: sa.Select[*tuple[Any, ...]],
    *,
    limit: int | None = None,
    cursor: str | None = None,
) -> Rows[Finding]:
    """Return one page of a `findings_query`, the worst first."""
    rank = sa.case({name: at for at, name in enumerate(SEVERITIES)}, value=FindingRow.severity)
    keys = [Key(rank, descends=True), Key(FindingRow.run_id), Key(FindingRow.position)]
    found, more = paging.page(connection, query, keys, order="findings", limit=limit, cursor=cursor)
    fields = query.selected_columns.keys()
    return Rows(Finding, [Finding(**dict(zip(fields, row, strict=True))) for row in found], more)


def last_change(connection: sa.Connection) -> int:
    """Return the sequence of the feed's latest entry, or 0. Follow from it to skip the past."""
    return connection.scalar(sa.select(sa.func.max(ChangeRow.sequence))) or 0


def change_marker(connection: sa.Connection) -> tuple[int | None, ...]:
    """Return a value that changes whenever a run or the number of unread files does."""
    unread = sa.select(sa.func.count()).select_from(ProblemRow.table)
    return last_change(connection), connection.scalar(unread)


def list_changes(
    connection: sa.Connection, after: int = 0, *, limit: int | None = None
) -> Rows[Change]:
    """List the changes with a sequence above `after`. Polling with the last misses none."""
    paging.check_limit(limit)
    if after > (last := last_change(connection)):
        warning = f"The feed ends at {last}, so {after} may be a sequence of another registry."
        return Rows(Change, warnings=[warning])
    query = sa.select(ChangeRow.table).where(ChangeRow.sequence > max(0, after))
    query = query.order_by(ChangeRow.sequence).limit(limit)
    found = rows.as_rows(ChangeRow, connection.execute(query))
    facts = Facts(connection, {row.run_id for row in found})
    return Rows(Change, (_describe_change(facts, row) for row in found))


def _describe_change(facts: Facts, row: ChangeRow) -> Change:
    """Build the public `Change`, with the names that its run and its checkpoint have now."""
    run, best = facts.run(row.run_id), facts.checkpoint(row.run_id, row.checkpoint_id)
    return to_result(
        Change,
        row,
        run=run.name,
        ref=facts.checkpoint_ref(best) if best else run.ref,
        failure=run.failure if row.status == "failed" else None,
        score_name=best.score_name if best else None,
    )
