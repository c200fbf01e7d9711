"""All that is on record about one run."""

from collections.abc import Iterator

from registry.query import annotations, checkpoints, lineage, settings
from registry.query.refs import Target
from registry.query.runs import describe_runs
from registry.results import Behavior, Details, Launch, Problem, Setting
from registry.store import rows, values
from registry.store.facts import Line, by_step


def details(target: Target) -> Details:
    facts, session, run_id = target.facts, target.facts.session, target.run_id
    whole = Target(facts, run_id)
    lines = facts.lines(run_id)
    shown = target.run.lead_behavior if target.behavior is None else target.behavior
    (run,) = describe_runs(session, [(run_id, shown if lines else None)])
    groups = checkpoints.optimizer_groups(whole)
    having = {group.checkpoint_id for group in groups}
    saved = [[c for c in line.checkpoints if c.checkpoint_id in having][-1:] for line in lines]
    owners = {c.checkpoint_id for each in saved for c in each}
    if target.checkpoint is not None:
        owners = {target.checkpoint.checkpoint_id}
    return Details(
        run=run,
        selected=checkpoints.resolved(target) if target.checkpoint else None,
        behaviors=tuple(map(_behavior, lines)),
        launches=tuple(launch for line in lines for launch in _launches(line)),
        checkpoints=tuple(
            checkpoints.describe(line, row)
            for line in lines
            for row in sorted(line.own(rows.CheckpointRow), key=by_step)
        ),
        settings=tuple(
            Setting(behavior=p.behavior or None, key=p.key, value=p.value, number=p.number)
            for p in sorted(facts.of(rows.ParamRow, run_id), key=lambda p: (p.behavior, p.key))
        ),
        versions=dict(sorted((v.library, v.version) for v in facts.of(rows.VersionRow, run_id))),
        lessons=dict(sorted((n.parameter, n.lesson) for n in facts.of(rows.LessonRow, run_id))),
        parents=tuple(lineage.with_changes(session, lineage.neighbours(session, run_id, up=True))),
        children=tuple(lineage.neighbours(session, run_id, up=False)),
        manifests=tuple(checkpoints.manifests(whole)),
        optimizer_groups=tuple(g for g in groups if g.manifest_id or g.checkpoint_id in owners),
        findings=tuple(annotations.findings(session, whole)),
        tags=tuple(annotations.tags(session, whole)),
        notes=tuple(annotations.notes(session, whole)),
        aliases=tuple(annotations.aliases(session, run_id=run_id)),
        problems=tuple(
            Problem(row.location, row.cause)
            for row in sorted(facts.of(rows.ProblemRow, run_id), key=lambda row: row.location)
        ),
    )


def _behavior(line: Line) -> Behavior:
    row = line.summary
    before = next((descent.steps_before for descent in line.own(rows.DescentRow)), None)
    return Behavior(
        behavior=row.behavior or None,
        trainer=row.trainer,
        elo=row.elo,
        steps=row.steps,
        total_steps=None if before is None or row.steps is None else before + row.steps,
        active_hours=row.active_hours,
        best_score=row.best_score,
        best_step=row.best_step,
        final_score=row.final_score,
        score_name=row.score_name,
        score_direction=row.score_direction,
        score_curve=row.score_curve,
        metrics=tuple(sorted({series.name for series in line.series})),
    )


def _launches(line: Line) -> Iterator[Launch]:
    earlier: dict[str, rows.LaunchParamRow] = {}
    for row in line.launches:
        own = settings.of_launch(line, row)
        changed = settings.differences((earlier, False), (own, False))
        earlier = own or earlier
        yield Launch(
            behavior=row.behavior or None,
            launch=row.launch,
            started_at=values.moment(row.started_at),
            ended_at=values.moment(row.ended_at),
            first_step=row.first_step,
            last_step=row.last_step,
            changes=tuple(d for d in changed if not settings.is_bookkeeping(d.key)),
        )
