"""Collects all that is on record about one run, for `registry show`."""

from collections.abc import Iterator

from registry.query import annotations, checkpoints, evaluations, lineage, selection, settings
from registry.query.poor_runs import UsualLengths
from registry.query.refs import Target
from registry.query.runs import describe_runs
from registry.query.to_result import to_result
from registry.results import Behavior, Details, Input, Launch, Problem, Setting, Unread
from registry.store import rows, tables
from registry.store.facts import Facts, StoredBehavior, by_step


def describe_run(target: Target) -> Details:
    """Return all that is on record about a run."""
    facts, connection, run_id = target.facts, target.facts.connection, target.run_id
    whole = Target(facts, run_id)
    behaviors = facts.behaviors(run_id)
    shown = target.run.lead_behavior if target.behavior_name is None else target.behavior_name
    (run,) = describe_runs(connection, [(run_id, shown if behaviors else None)])
    groups = checkpoints.list_optimizer_groups(whole)
    having = {group.checkpoint_id for group in groups}
    saved = [
        [c for c in behavior.checkpoints if c.checkpoint_id in having][-1:]
        for behavior in behaviors
    ]
    owners = {c.checkpoint_id for each in saved for c in each}
    if target.checkpoint is not None:
        owners = {target.checkpoint.checkpoint_id}
    skipped = facts.of(tables.ProblemRow, run_id)
    is_current_alias = (tables.AliasRow.run_id == run_id) & tables.AliasRow.replaced_at.is_(None)
    lengths = UsualLengths(connection)
    return Details(
        run=run,
        selected=checkpoints.resolved(target) if target.checkpoint else None,
        behaviors=tuple(map(_describe_behavior, behaviors)),
        launches=tuple(launch for behavior in behaviors for launch in _describe_launches(behavior)),
        checkpoints=tuple(
            checkpoints.describe(behavior, row, lengths)
            for behavior in behaviors
            for row in sorted(behavior.own(tables.CheckpointRow), key=by_step)
        ),
        settings=tuple(to_result(Setting, p) for p in facts.of(tables.ParamRow, run_id)),
        versions={v.library: v.version for v in facts.of(tables.VersionRow, run_id)},
        lessons={n.parameter: n.lesson for n in facts.of(tables.LessonRow, run_id)},
        parents=tuple(
            lineage.with_changes(connection, lineage.neighbours(connection, run_id, up=True))
        ),
        children=tuple(lineage.neighbours(connection, run_id, up=False)),
        manifests=tuple(checkpoints.list_manifests(whole)),
        optimizer_groups=tuple(g for g in groups if g.manifest_id or g.checkpoint_id in owners),
        findings=tuple(
            annotations.findings(connection, annotations.findings_query(connection, whole))
        ),
        tags=tuple(annotations.tags_or_notes(connection, tables.TagRow, whole)),
        notes=tuple(annotations.tags_or_notes(connection, tables.NoteRow, whole)),
        aliases=tuple(annotations.describe_aliases(connection, is_current_alias)),
        problems=tuple(Problem(p.location, p.cause) for p in skipped if not p.is_unread),
        unread=tuple(Unread(p.location, p.cause) for p in skipped if p.is_unread),
        evaluations=tuple(evaluations.list_evaluations(target)),
        provenance=target.run.provenance,
        inputs=tuple(_describe_input(facts, row) for row in facts.of(tables.InputRow, run_id)),
        git_clean=target.run.git_clean,
        exit_status=target.run.exit_status,
    )


def _describe_input(facts: Facts, row: tables.InputRow) -> Input:
    is_it = tables.CheckpointRow.checkpoint_id == row.checkpoint_id
    if saved := rows.first(facts.connection, tables.CheckpointRow, is_it):
        return to_result(Input, row, ref=facts.checkpoint_ref(saved))
    return to_result(Input, row, checkpoint_id=None, ref=None)


def _describe_behavior(behavior: StoredBehavior) -> Behavior:
    row = behavior.summary
    before = next((descent.steps_before for descent in behavior.own(tables.DescentRow)), None)
    is_derived = any(each.parent_run_id for each in behavior.own(tables.DescentRow))
    steps = 0 if behavior.is_model and is_derived else row.steps
    return to_result(
        Behavior,
        row,
        total_steps=None if before is None or steps is None else before + steps,
        metrics=tuple(sorted({series.name for series in behavior.series})),
        remark=selection.luck_warning(behavior),
        is_partly_timed=behavior.is_partly_timed,
    )


def _describe_launches(behavior: StoredBehavior) -> Iterator[Launch]:
    """Yield each launch, with the settings that changed since the one before."""
    earlier: dict[str, tables.LaunchParamRow] = {}
    for row in behavior.launches:
        own = settings.of_launch(behavior, row)
        changed = settings.differences((earlier, False), (own, False))
        earlier = own or earlier
        yield to_result(
            Launch,
            row,
            changes=tuple(d for d in changed if not behavior.traits.is_bookkeeping(d.key)),
        )
