"""Builds the report on a project: its best models, families, findings, hours and disk use."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from datetime import UTC, datetime

import sqlalchemy as sa

from registry.analysis.report.entries import entries_by_ranking
from registry.analysis.report.failures import failure_causes
from registry.analysis.report.families import families
from registry.analysis.report.rankings import rankings
from registry.base import locations
from registry.base.wording import counted, duration, list_some, size
from registry.query import annotations, retention, runs
from registry.query.poor_runs import UsualLengths
from registry.query.selection import can_be_loaded
from registry.query.to_result import to_result
from registry.results import Concern, DeadRun, FailureCause, Finding, Report, Spending
from registry.store import rows
from registry.store.facts import StoredBehavior, each_behavior
from registry.store.tables import FindingRow, ProblemRow, RunRow

_MOST_FINDINGS = 5


def report(connection: sa.Connection, project: str | None, where: str | None) -> Report:
    """Build the report on one project or on all, for the runs that pass a filter."""
    tests = [runs.filter_condition(connection, where)]
    if project is not None:
        runs.check_project(connection, project)
        tests.append(RunRow.project == project)
    everything = list(each_behavior(connection, runs.matching_behaviors(connection, *tests)))
    stored = list({each.run_id: each.run for each in everything}.values())
    behaviors = list(filter(_is_reported, everything))
    live = list({each.run_id: each.run for each in behaviors}.values())
    projects = tuple(sorted({run.project for run in stored}))
    entered, lengths = entries_by_ranking(connection, behaviors), UsualLengths(connection)
    ranked = rankings(entered, lengths, names_project=len(projects) > 1)
    # A run that is alone in its ranking has shown nothing, if others were measured against rivals.
    contests = [each for each in ranked if each.runs > 1] or ranked
    picked = {c.run_id for each in contests for c in each.candidates if not c.is_behind}
    scored = {entry.behavior.run_id for entries in entered.values() for entry in entries}
    unscored = [each for each in behaviors if each.run_id not in scored]
    main_families, family_count = families(behaviors, picked)
    live_ids = {run.run_id for run in live}
    absent = sum(run.presence != "present" and run.run_id not in live_ids for run in stored)
    empty, ids = len(stored) - len(live) - absent, {run.run_id for run in stored}
    title = projects[0] if len(projects) == 1 else project or counted(len(projects), "project")
    return Report(
        title=title + (f", where {where.strip()}" if where and where.strip() else ""),
        projects=projects,
        made_at=datetime.now(UTC),
        runs=len(live),
        empty_runs=empty,
        absent_runs=absent,
        summary=_summary(live, behaviors),
        gaps=tuple(_gaps(connection, stored, unscored, empty, absent)),
        rankings=tuple(ranked),
        aliases=tuple(each for each in annotations.list_aliases(connection) if each.run_id in ids),
        families=tuple(main_families),
        family_count=family_count,
        concerns=tuple(concerns(behaviors, picked)),
        spending=spending(connection, list(filter(_has_cost, everything))),
    )


def _is_reported(behavior: StoredBehavior) -> bool:
    """Return whether a run is in the report: it is present and not empty, or has a kept model."""
    if behavior.run.presence != "present":
        return any(checkpoint.is_kept for checkpoint in behavior.checkpoints)
    return not behavior.run.is_empty


def _has_cost(behavior: StoredBehavior) -> bool:
    """Return whether a run's time counts. A failure before the first point may have taken hours."""
    return not behavior.run.is_empty or behavior.run.status == "failed"


def _summary(live: Sequence[RunRow], behaviors: Sequence[StoredBehavior]) -> str:
    """Write the opening sentence: how many runs and models there are, and from when."""
    if not live:
        return "No run has a point or a checkpoint."
    frameworks = [name for name, _ in Counter(run.framework for run in live).most_common()]
    text = f"{counted(len(live), 'run')} ({list_some(frameworks)})"
    if times := [time for run in live for time in (run.started_at, run.ended_at) if time]:
        first, last = (f"{datetime.fromtimestamp(at(times), UTC):%Y-%m-%d}" for at in (min, max))
        text += f" on {first}" if first == last else f" from {first} to {last}"
    saved = sum(can_be_loaded(each, c) for each in behaviors for c in each.checkpoints)
    text += f", with {counted(saved, 'model') if saved else 'no model'} to load."
    if running := sum(run.status == "running" for run in live):
        text += f" Still training: {running:,}."
    return text


def _gaps(
    connection: sa.Connection,
    stored: Sequence[RunRow],
    unscored: Sequence[StoredBehavior],
    empty: int,
    absent: int,
) -> Iterator[str]:
    """Yield a sentence on each thing that the report leaves out: runs, scores and unread files."""
    parts = []
    if empty:
        parts.append(f"{counted(empty, 'empty run')}, with no point and no checkpoint")
    if absent:
        parts.append(f"{counted(absent, 'run')} deleted or overwritten since")
    if parts:
        yield f"Left out: {'; '.join(parts)}."
    if refs := sorted({each.run.ref for each in unscored}):
        logs_others = any(each.series and not each.summary.score_key for each in unscored)
        hint = " A [[ranking]] in registry.toml can name a metric." if logs_others else ""
        yield f"No score, so not ranked: {list_some(refs, 2)}.{hint}"
    ids, folders = {run.run_id for run in stored}, set(map(_ingested_folder, stored))
    kinds = Counter(
        row.is_unread
        for row in rows.load(connection, ProblemRow)
        if row.run_id in ids
        or (row.run_id is None and not folders.isdisjoint(locations.upwards(row.location)))
    )
    if kinds[False]:
        yield f"Skipped or partly read: {counted(kinds[False], 'file')} (see ingest_problems)."
    if kinds[True]:
        unread = counted(kinds[True], "file")
        yield f"Like training output, but not read: {unread} (see unread_files)."


def _ingested_folder(run: RunRow) -> str:
    """Guess the folder that a run was ingested from: its location without its name."""
    above = run.location.removesuffix(f"/{run.name}")
    return locations.parent(above) if above == run.location else above


def concerns(behaviors: Sequence[StoredBehavior], picked: Collection[int]) -> list[Concern]:
    """Group warnings and errors by rule, most urgent first.

    Errors come first, then rules that touch a `picked` run, then those that touch the most runs.
    """

    def urgency_order(finding: Finding) -> tuple[bool, bool]:
        return finding.severity != "error", finding.run_id not in picked

    by_rule = defaultdict(list)
    for behavior in behaviors:
        for row in behavior.own(FindingRow):
            if row.severity != "info":
                run = behavior.run
                by_rule[row.rule].append(to_result(Finding, row, run=run.name, ref=run.ref))
    found = []
    for rule, findings in by_rule.items():
        findings.sort(key=lambda finding: (urgency_order(finding), finding.ref))
        found.append(
            Concern(
                rule=rule,
                severity=findings[0].severity,
                runs=len({finding.run_id for finding in findings}),
                findings=tuple(findings[:_MOST_FINDINGS]),
            )
        )
    return sorted(found, key=lambda each: (urgency_order(each.findings[0]), -each.runs, each.rule))


def spending(connection: sa.Connection, behaviors: Sequence[StoredBehavior]) -> Spending:
    """Total the training hours and checkpoint bytes, and how many of those could be freed."""
    hours: dict[int, float] = {}
    untimed = set()
    for each in behaviors:
        # The behaviors of a run train at the same time.
        hours[each.run_id] = max(hours.get(each.run_id, 0), _own_hours(each))
        if each.is_partly_timed or (each.summary.active_hours is None and not each.is_bare):
            untimed.add(each.run_id)
    files = retention.stored_files(connection, behaviors)
    refs = {each.run_id: each.run.ref for each in behaviors}
    sizes: Counter[tuple[int, str]] = Counter()
    for file in files:
        if file.dead and not file.reclaimable:
            sizes[file.run_id, file.dead] += file.size
    dead = [
        DeadRun(run_id=run_id, ref=refs[run_id], cause=cause, size=count)
        for (run_id, cause), count in sizes.most_common()
    ]
    total, free = sum(f.size for f in files), sum(f.size for f in files if f.reclaimable)
    timed = {e.run_id: hours[e.run_id] for e in behaviors if e.summary.active_hours is not None}
    failures = failure_causes({each.run_id: each.run for each in behaviors}.values(), timed)
    return Spending(
        hours=sum(hours.values()),
        untimed_runs=len(untimed),
        size=total,
        reclaimable=free,
        dead_runs=tuple(dead),
        time=_time_text(hours, len(untimed), refs),
        disk=_disk_text(total, free, dead),
        failures=tuple(failures),
        failed=_failures_text(failures),
    )


def _own_hours(behavior: StoredBehavior) -> float:
    """Return a run's training hours, without those that it shares with a run it is a copy of."""
    hours, edge = behavior.summary.active_hours or 0, behavior.main_edge
    if edge and edge.kind == "copied" and (original := behavior.facts.parent(edge)):
        ends = {launch.started_at: launch.ended_at for launch in original.launches}
        for launch in behavior.launches:
            if launch.started_at and launch.ended_at and (end := ends.get(launch.started_at)):
                hours -= (min(launch.ended_at, end) - launch.started_at) / 3600
    return hours if hours > 1e-9 else 0


def _time_text(hours: dict[int, float], untimed: int, refs: dict[int, str]) -> str:
    """Write the sentences on total training time and the longest run."""
    if not any(hours.values()):
        return "How long training took was not found in the files that were read."
    total = duration(sum(hours.values()))
    text = f"Training took {total}"
    if untimed:
        text = f"Training took at least {total} ({counted(untimed, 'run')} not fully timed)"
    if sum(map(bool, hours.values())) > 1:
        longest = max(hours, key=hours.__getitem__)
        which = "longest timed one" if untimed else "longest"
        text += f". The {which} was {refs[longest]} ({duration(hours[longest])})"
    return f"{text}."


def _failures_text(failures: Sequence[FailureCause]) -> str:
    """Write the sentence on how many runs failed, and how long they had trained."""
    if not failures:
        return ""
    text = f"{counted(sum(each.runs for each in failures), 'run')} failed"
    if hours := sum(each.hours for each in failures):
        least = "at least " if any(each.untimed_runs for each in failures) else ""
        text += f", which cost {least}{duration(hours)}"
    return f"{text}."


def _disk_text(total: int, free: int, dead: Sequence[DeadRun]) -> str:
    """Write the sentences on disk use, and on how much of it could be freed."""
    if not total:
        return "No checkpoint file is on disk."
    text = f"Checkpoints hold {size(total)}."
    if free:
        text += f" {size(free)} could go, with each run's best and last checkpoints kept."
    if dead:
        more = size(sum(run.size for run in dead))
        if free:
            more += " more"
        names = list_some([run.ref for run in dead])
        text += f" {more} could go with {counted(len(dead), 'dead run')}: {names}."
    return text if free or dead else f"{text} Each has a reason to stay."
