"""Scores a behavior's checkpoints, and picks the best.

A checkpoint without a score of its own borrows the curve's value, from the launch that saved it.
That launch is told by the checkpoint's time, by a value that it holds, or because only one launch
passed its step. A file that an ingest has already seen stays with its launch. Otherwise a lone file
is taken for the last launch's, which would have overwritten an earlier one.

A file borrows no score if its name has no step and it lies where only an earlier launch ended or
did best. Nor does either of two files of one step.
"""

import json
import math
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import sqlalchemy as sa

from registry.base.comparable import objective_of
from registry.base.traits import Traits
from registry.curves import units
from registry.curves.metrics import direction_of, find_metric, is_loss, metric_key
from registry.derive.identity import sum_up_checkpoints
from registry.store.database import Transaction
from registry.store.facts import Facts, by_step
from registry.store.feed import log_status_and_best
from registry.store.run_rows import RunRows, load_runs, save_runs
from registry.store.tables import (
    BehaviorRow,
    BlocksRow,
    CheckpointRow,
    FileRow,
    LaunchRow,
    ParamRow,
    SeriesRow,
)

if TYPE_CHECKING:  # an ingest that finds nothing new does not load NumPy
    from registry.derive.scoring_curve import ScoringCurve
    from registry.store.points import NewPoints

VERSION = 9


def update_scores(transaction: Transaction, run_ids: list[int]) -> None:
    """Score these runs again from their stored facts."""
    before = list(load_runs(transaction.connection, run_ids).values())
    after = [stored.copy() for stored in before]
    traits = Facts(transaction.connection).traits
    for stored in after:
        sum_up_checkpoints(stored)
        set_tasks(stored, traits[stored.run.reader])
        score_run(transaction.connection, stored)
    save_runs(transaction.connection, before, after, {})
    for old, new in zip(before, after, strict=True):
        if new.differs(old):
            transaction.log_change(new.run.run_id, "updated")
            log_status_and_best(transaction, old, new)


def set_tasks(stored: RunRows, traits: Traits) -> None:
    """Set each behavior's environment or dataset. Scores compare only within one."""
    named = sorted(
        (p.key, p.behavior, p.value) for p in stored[ParamRow] if p.value and traits.is_task(p.key)
    )
    for behavior in stored[BehaviorRow]:
        own = (value for _, owner, value in named if owner in ("", behavior.behavior))
        behavior.task = ", ".join(dict.fromkeys(own)) or stored.run.dataset


def score_run(
    connection: sa.Connection, stored: RunRows, unsaved: "Sequence[NewPoints]" = ()
) -> None:
    """Fill in a run's scores. `unsaved` are points that are not in the database yet."""
    from registry.derive.scoring_curve import ScoringCurve, point_reader
    from registry.derive.steady import set_steady

    read = point_reader(connection, unsaved)
    by_launch: dict[int, list[SeriesRow]] = defaultdict(list)
    for row in stored[SeriesRow]:
        by_launch[row.launch_id].append(row)
    blocks, stored[BlocksRow] = stored[BlocksRow], []
    for behavior in stored[BehaviorRow]:
        launches = [each for each in stored[LaunchRow] if each.behavior == behavior.behavior]
        launches.sort(key=lambda launch: launch.launch)
        series = [row for launch in launches for row in by_launch[launch.launch_id]]
        checkpoints = [c for c in stored[CheckpointRow] if c.behavior == behavior.behavior]
        own = [c for c in checkpoints if not c.is_stray]
        ranking = _ranking(behavior, own, series, json.loads(stored.run.rankings or "[]"))
        behavior.score_curve, behavior.score_direction = ranking.curve, ranking.direction
        curve = ScoringCurve(read, [s for s in series if s.name == ranking.curve], launches, blocks)
        by_curve_step = uses_curve_steps(own, behavior, series)
        curve.place(own, _numbered(own, stored[FileRow]), by_curve_step=by_curve_step)
        if not (ranking.lends_scores or _counts_alike(own, curve, by_curve_step)):
            curve.clear()
        for checkpoint in checkpoints:
            _score(checkpoint, ranking, curve)
        _sum_up(behavior, own, ranking, curve)
        set_steady(behavior, checkpoints, curve)
        if not checkpoints and stored.run.status == "finished":
            _score_by_result(behavior, series)
        is_scored = behavior.score_name is not None or len(curve.followed.finite)
        metric = (ranking.curve or behavior.score_name) if is_scored else None
        behavior.score_key = metric and metric_key(metric)
        settings = (p for p in stored[ParamRow] if p.behavior in ("", behavior.behavior))
        behavior.objective = objective_of(settings) if metric and is_loss(metric) else None
        stored[BlocksRow] += curve.blocks()
    lead = max(stored[BehaviorRow], key=_prominence, default=None)
    stored.run.lead_behavior = lead.behavior if lead else ""


def _numbered(checkpoints: list[CheckpointRow], files: list[FileRow]) -> set[int]:
    """Return the ids of checkpoints whose paths contain their step or epoch, give or take 1."""
    counts = {c.checkpoint_id: {c.step, c.epoch} - {None} for c in checkpoints}
    return {
        file.checkpoint_id
        for file in files
        for number in map(int, re.findall(r"\d{1,18}", file.path))
        if {number - 1, number, number + 1} & counts.get(file.checkpoint_id, set())
    }


def _score_by_result(behavior: BehaviorRow, series: list[SeriesRow]) -> None:
    """Score a run without checkpoints by its single logged result, as a tuner's trial has."""
    scoring = [(row.points, row.last_step) for row in series if row.name == behavior.score_curve]
    if scoring == [(1, 0)] and behavior.steady_score is not None:
        behavior.best_score, behavior.score_name = behavior.steady_score, behavior.score_curve


def _prominence(row: BehaviorRow) -> tuple[bool, int, str]:
    """Return a sort key that puts last the behavior with a score and the most steps."""
    return row.best_score is not None, row.steps or 0, row.behavior


class _Ranking(NamedTuple):
    """What a behavior's checkpoints are ranked by."""

    #: The name of their own scores, where those count.
    own_name: str | None
    curve: str | None
    direction: str | None
    #: The curve's points stand in for the scores that checkpoints lack.
    lends_scores: bool
    #: `registry.toml` asks for something else than the trainer went by.
    overrules_trainer: bool


def _ranking(
    behavior: BehaviorRow,
    checkpoints: list[CheckpointRow],
    series: list[SeriesRow],
    configured: list[tuple[str | None, str]],
) -> _Ranking:
    """Choose the metric and direction to rank checkpoints by: registry.toml's or the trainer's."""
    latest = max((c for c in checkpoints if c.own_score_name), key=by_step, default=None)
    name = latest.own_score_name if latest else None
    direction = (latest.own_direction if latest else None) or behavior.own_direction
    curve, overrules, logged = behavior.own_curve, False, [row.name for row in series]
    if name and curve and {direction_of(name), direction_of(curve)} == {"max", "min"}:
        curve = None  # the checkpoints go by another metric, whose direction is not this curve's
    for metric, wanted in configured:
        asked = _find(metric, logged)
        if metric is None or _find(metric, [name or ""]) or (asked and asked == curve):
            overrules, curve = direction != wanted, curve or asked
        elif asked is not None:
            overrules, name, curve = True, None, asked
        else:
            continue
        direction = wanted
        break
    if curve is not None:
        return _Ranking(name, curve, direction, True, overrules)
    # Such a curve has a level, but lends no score: the trainer chose not to go by its points.
    if name is not None:
        curve = _find(name, logged) or _find(name.removeprefix("best_"), logged)
    elif direction == "max":
        curve = min((n for n in logged if metric_key(n).endswith("episode_reward")), default=None)
    return _Ranking(name, curve, direction, False, overrules)


def _find(metric: str | None, names: Sequence[str]) -> str | None:
    """Return a metric as `names` spell it, or None if it is not among them."""
    return metric if metric is None or metric in names else find_metric(names, [metric])


def uses_curve_steps(
    checkpoints: list[CheckpointRow], behavior: BehaviorRow, series: list[SeriesRow]
) -> bool:
    """Return whether to look checkpoints up on the score curve by `curve_step`, not `step`."""
    if not any(checkpoint.is_placed for checkpoint in checkpoints):
        return False
    asked, own = (
        max((row.last_step or 0 for row in series if row.name == name), default=None)
        for name in (behavior.score_curve, behavior.own_curve)
    )
    # A ranking in registry.toml may ask for a curve that counts steps after all.
    return own is None or units.counts_steps_up_to(units.Span(0, own), asked or 0)


def _counts_alike(checkpoints: list[CheckpointRow], curve: "ScoringCurve", is_placed: bool) -> bool:
    """Return whether a curve's steps seem to be in the same unit as the checkpoints' steps.

    `is_placed` says that an ingestor has given each checkpoint its step on the curve.
    """
    for checkpoint in checkpoints:
        value, own = curve.score(checkpoint), checkpoint.own_score
        if value is not None and own is not None and math.isclose(value, own, rel_tol=1e-4):
            return True
    saved, steps = max((c.step or 0 for c in checkpoints), default=0), curve.followed.steps
    if is_placed or not len(steps):
        return False
    return units.counts_steps_up_to(units.Span(int(steps[0]), int(steps[-1])), saved)


def _score(checkpoint: CheckpointRow, ranking: _Ranking, curve: "ScoringCurve") -> None:
    """Set a checkpoint's score: its own value of the ranking metric, or else the curve's."""
    checkpoint.is_best = checkpoint.is_score_borrowed = False
    checkpoint.score = checkpoint.score_name = None
    is_comparable = checkpoint.own_score_name == ranking.own_name or checkpoint.is_stray
    if is_comparable and (checkpoint.own_score is not None or checkpoint.own_nonfinite):
        checkpoint.score, checkpoint.score_name = checkpoint.own_score, checkpoint.own_score_name
    elif ranking.lends_scores and (value := curve.score(checkpoint)) is not None:
        checkpoint.score, checkpoint.score_name = value, f"{ranking.curve} (curve)"
        checkpoint.is_score_borrowed = True
    checkpoint.score_direction = ranking.direction if checkpoint.score_name else None


def _sum_up(
    behavior: BehaviorRow,
    checkpoints: list[CheckpointRow],
    ranking: _Ranking,
    curve: "ScoringCurve",
) -> None:
    """Mark the best checkpoint, and copy the best and the final score to the behavior."""
    declared = [c for c in checkpoints if c.declared_best and not ranking.overrules_trainer]
    best = (
        max(declared, key=by_step)
        if declared
        else _top_scoring(checkpoints, ranking.direction, curve)
    )
    final = max((c for c in checkpoints if c.is_final), key=by_step, default=None)
    if best is not None:
        best.is_best = True
    named = next((c for c in (best, final, *reversed(checkpoints)) if c and c.score_name), None)
    behavior.score_name = named.score_name if named else None
    behavior.is_score_borrowed = named is not None and named.is_score_borrowed
    behavior.best_score, behavior.best_step = (best.score, best.step) if best else (None, None)
    behavior.final_score = final.score if final else None
    behavior.final_score_name = final.score_name if final and final.score is not None else None
    behavior.is_final_score_borrowed = final is not None and final.is_score_borrowed
    behavior.checkpoints = len(checkpoints)


def _top_scoring(
    checkpoints: list[CheckpointRow], direction: str | None, curve: "ScoringCurve"
) -> CheckpointRow | None:
    """Return the earliest checkpoint with the best score, or None if all score the same."""
    scored = [c for c in checkpoints if c.score is not None]
    # A curve is an average over other episodes, so it can't break a tie among the trainer's scores.
    trainers = [c for c in scored if not c.is_score_borrowed]
    for group in (scored, trainers):
        if len(group) > 1 and len({c.score for c in group}) == 1:
            return None
    if not scored or direction is None:
        return None
    sign = -1 if direction == "max" else 1
    top = min(sign * (c.score or 0) for c in scored)
    tied = [c for c in scored if sign * (c.score or 0) == top]
    # Those that borrow a neighbour's value go after the one that was evaluated.
    return min(tied, key=lambda c: (c.is_score_borrowed and curve.is_between_points(c), by_step(c)))
