"""Gives a behavior and its checkpoints their steady scores, and notes its curve's landmarks."""

import json

import numpy as np

from registry.curves.smoothing import Level
from registry.derive.findings.scores import Landmark
from registry.derive.scoring_curve import ScoringCurve, StepCurve
from registry.store.facts import by_steady
from registry.store.tables import BehaviorRow, CheckpointRow

#: With fewer points, a curve's noise cannot be told from its trend.
_FEWEST_POINTS = 3
#: With fewer, chance too often puts them in a row, and no finding is drawn from them.
_FEWEST_TO_JUDGE = 5


def set_steady(
    behavior: BehaviorRow, checkpoints: list[CheckpointRow], curve: ScoringCurve
) -> None:
    """Set the smoothed scores of a model and its checkpoints, and its curve's peak and ends."""
    followed, direction = curve.followed, behavior.score_direction
    sign, has_noise = -1 if direction == "min" else 1, len(followed.finite) >= _FEWEST_POINTS

    def set_steady_score(row: BehaviorRow | CheckpointRow, level: Level | Landmark | None) -> None:
        row.steady_score = level.value if level else None
        row.steady_error = level.error if level and has_noise else None

    for checkpoint in checkpoints:
        set_steady_score(checkpoint, None if checkpoint.own_nonfinite else curve.level(checkpoint))
    behavior.steady_score = behavior.steady_error = behavior.steady_step = behavior.landmarks = None
    if direction is None:
        return
    if ranked := by_steady(checkpoints, direction):
        behavior.steady_step = ranked[0].step
        set_steady_score(behavior, curve.level(ranked[0]))
    elif len(followed.finite):
        (peak,) = _levels_at(followed, [followed.extreme(sign)])
        behavior.steady_step = peak.step
        set_steady_score(behavior, peak)
    if len(followed.finite) >= _FEWEST_TO_JUDGE:
        behavior.landmarks = _landmarks(followed, sign, [])
    elif not len(followed.finite):
        behavior.landmarks = _landmarks_of_scores(checkpoints, sign)


def _landmarks_of_scores(checkpoints: list[CheckpointRow], sign: int) -> str | None:
    """Return as JSON the start, peak, trough and end of the checkpoints' own scores."""
    own = [c for c in checkpoints if not c.is_stray]
    scores = {c.step: c.score for c in own if c.step is not None and c.score is not None}
    steps = measured = sorted(scores)
    # A save on the way out repeats the last score, which must not count as a second measurement.
    if len(steps) > 1 and scores[steps[-1]] == scores[steps[-2]]:
        measured = steps[:-1]
    if len(measured) < _FEWEST_TO_JUDGE:
        return None
    curve = StepCurve(np.array(measured), np.array([scores[step] for step in measured]))
    return _landmarks(curve, sign, steps)


def _landmarks(curve: StepCurve, sign: int, more: list[int]) -> str:
    """Return as JSON a smoothed curve at its start, peak, trough, end and the steps `more`."""
    first, last = curve.ends()
    steps = [first, curve.extreme(sign), curve.extreme(-sign), last, *more]
    return json.dumps(_levels_at(curve, steps))


def _levels_at(curve: StepCurve, steps: list[int]) -> list[Landmark]:
    """Return the smoothed value at each of these steps that has one."""
    # A float rounds the largest steps up, beyond what a database holds.
    levels = ((min(step, 2**63 - 1), curve.steady.at(step)) for step in steps)
    return [Landmark(step, *level) for step, level in levels if level]
