"""Rules on whether the best model is still to be had. A gap counts only if the curve shows it."""

import json
import math
from collections.abc import Iterator
from typing import NamedTuple

from registry.base.wording import distinguishable
from registry.derive.findings.finding import Alert
from registry.store.facts import StoredBehavior
from registry.store.tables import CheckpointRow

#: A gap is worth a warning from this share of all the ground that the curve has covered,
_WIDE_GAP = 0.2
#: unless it is below this share of the level itself,
_SLIGHT = 0.05
#: or within this many standard errors.
_BEYOND_NOISE = 2.5
#: The landmarks show how training began if they start within this share of it.
_EARLY = 0.25


class Landmark(NamedTuple):
    """The steady level of a curve at one step."""

    step: int
    value: float
    error: float


class Landmarks(NamedTuple):
    """What findings need of a curve. They are stored, so that it need not be smoothed again."""

    start: Landmark
    peak: Landmark
    trough: Landmark
    end: Landmark
    #: At each checkpoint's step, if the run has no curve and these are of their scores.
    of_scores: list[Landmark]


def _landmarks(behavior: StoredBehavior) -> Landmarks | None:
    """Return the start, peak, trough and end of a score curve, or None if it is too short."""
    if (stored := behavior.summary.landmarks) is None:
        return None
    start, peak, trough, end, *of_scores = (Landmark(*each) for each in json.loads(stored))
    return Landmarks(start, peak, trough, end, of_scores)


def got_worse(behavior: StoredBehavior) -> Iterator[Alert]:
    """Report a training that was never clearly better than at its start."""
    marks = _landmarks(behavior)
    if marks is None or not _only_fell(behavior, marks):
        return
    start, end = distinguishable(marks.start.value, marks.end.value)
    untrained = ""
    if behavior.is_best_untrained:
        untrained = " Its best checkpoint is the untrained one, at step 0."
    yield Alert(
        "warning",
        f"It only got worse: {_metric(behavior, marks)} went from about {start} at step "
        f"{marks.start.step} to {end} at step {marks.end.step}, and was never clearly better "
        f"than at first.{untrained} "
        "Check the task and the settings before you use a model of this run.",
    )


def lost_peak(behavior: StoredBehavior) -> Iterator[Alert]:
    """Report that the score peaked at a step from which no checkpoint is left."""
    marks = _landmarks(behavior)
    saved = [c for c in behavior.checkpoints if c.is_available]
    if marks is None or marks.of_scores or _only_fell(behavior, marks):
        return
    # A checkpoint with no place on the curve may be the one from the peak.
    if any(c.is_placed and c.curve_step is None and c.steady_score is None for c in saved):
        return
    survivor = _highest(behavior, marks, saved)
    if survivor is not None and _is_wide(behavior, marks, marks.peak, survivor[1]):
        peak, left = distinguishable(marks.peak.value, survivor[1].value)
        yield _fall(
            behavior,
            f"{behavior.summary.score_curve} peaked at about {peak} at step {marks.peak.step}, "
            f"and no checkpoint from there is left. At those on disk it reaches {left} at best.",
            "Keep more checkpoints, or stop earlier.",
        )


def best_gone(behavior: StoredBehavior) -> Iterator[Alert]:
    """Report a best checkpoint that is neither on disk nor in the vault."""
    best, marks = behavior.best, _landmarks(behavior)
    kept = [c for c in behavior.checkpoints if c.is_available]
    if best is None or best.is_available or not kept:
        return
    scored = [c for c in kept if c.score is not None]
    heir = max(scored, key=lambda c: _sign(behavior) * (c.score or 0), default=None)
    matters = best.declared_best or heir is None
    if marks and (gone := _level_of(marks, best)) and (other := _highest(behavior, marks, kept)):
        is_loss = _is_wide(behavior, marks, gone, other[1]) and not behavior.moving_target
        matters = best.declared_best or is_loss
    its, heirs = distinguishable(best.score or 0, (heir and heir.score) or 0)
    score = "" if best.score is None else f" ({best.score_name} {its})"
    left = "is unknown"
    if heir is not None:
        source = "" if heir.score_name == best.score_name else f" by {heir.score_name}"
        heirs = "the same" if heir.score == best.score else heirs
        left = f"scores {heirs}{source}, at {heir.progress_text}"
    yield Alert(
        "warning" if matters else "info",
        f"The best checkpoint, at {best.progress_text}{score}, is no longer on disk. The best that "
        f"remains {left}. Restore it from a backup, or keep more checkpoints next time.",
    )


def final_below_best(behavior: StoredBehavior) -> Iterator[Alert]:
    """Report a final checkpoint that is clearly worse than an earlier one."""
    marks, saved = _landmarks(behavior), behavior.checkpoints
    final = next((c for c in reversed(saved) if c.is_final), None)
    word = "final" if final else "last"
    if final is None and behavior.run.status != "running":
        final = max(saved, key=lambda c: (c.created_at or 0, c.progress), default=None)
    if marks is None or final is None or (last := _level_of(marks, final)) is None:
        return
    for choice in ([c for c in saved if c.is_available], saved):
        best, top = _highest(behavior, marks, choice) or (final, last)
        if _is_wide(behavior, marks, top, last):
            break
    else:
        return
    if best.step == 0 and _only_fell(behavior, marks):
        return
    low, high = distinguishable(last.value, top.value)
    pick = f"{behavior.ref}@{best.step if marks.of_scores else 'steady'}"
    advice = f"Use {pick}, not" if best.is_available else "That one is gone. Don't rely on"
    yield _fall(
        behavior,
        f"The steady level of {_metric(behavior, marks)} is {low} at the {word} checkpoint "
        f"({final.progress_text}), and was {high} at that of {best.progress_text}.",
        f"{advice} the {word} model.",
    )


def no_model(behavior: StoredBehavior) -> Iterator[Alert]:
    """Report a run whose checkpoints are all gone."""
    saved = behavior.checkpoints
    if saved and behavior.run.presence == "present" and not any(c.is_available for c in saved):
        gone = (
            f"all {len(saved)} checkpoints on record are" if saved[1:] else "its one checkpoint is"
        )
        yield Alert(
            "info",
            f"No model is left on disk: {gone} gone. If you need one, restore it from a backup.",
        )


def equal_scores(behavior: StoredBehavior) -> Iterator[Alert]:
    """Report checkpoints that all have one score, so that none is best."""
    scored = [c for c in behavior.checkpoints if c.score is not None]
    scored = [c for c in scored if c.own_score is not None] or scored
    if len(scored) > 1 and len({c.score for c in scored}) == 1 and behavior.best is None:
        yield Alert(
            "info",
            f"All {len(scored)} scored checkpoints have {scored[0].score_name} "
            f"{scored[0].score:.4g}, so none is best. Rank by another metric in registry.toml.",
        )


def _fall(behavior: StoredBehavior, facts: str, advice: str) -> Alert:
    """Build the warning that a score fell. It is only "info" if the task changed meanwhile."""
    if behavior.moving_target:
        return Alert("info", f"{facts} But {behavior.moving_target}. Evaluate before you choose.")
    return Alert("warning", f"{facts} {advice}")


def _sign(behavior: StoredBehavior) -> int:
    """Return 1 if a higher score is better, and -1 if a lower one is."""
    return -1 if behavior.summary.score_direction == "min" else 1


def _metric(behavior: StoredBehavior, marks: Landmarks) -> str | None:
    """Name the metric whose start, peak and end are in `marks`, for a message."""
    row = behavior.summary
    return f"its checkpoints' {row.score_name}" if marks.of_scores else row.score_curve


def _level_of(marks: Landmarks, checkpoint: CheckpointRow) -> Landmark | None:
    """Return the smoothed score at a checkpoint's step, if it is known."""
    if checkpoint.steady_score is None:
        return next((level for level in marks.of_scores if level.step == checkpoint.step), None)
    return Landmark(checkpoint.step or 0, checkpoint.steady_score, checkpoint.steady_error or 0)


def _highest(
    behavior: StoredBehavior, marks: Landmarks, checkpoints: list[CheckpointRow]
) -> tuple[CheckpointRow, Landmark] | None:
    """Return the checkpoint with the best smoothed score, and that score."""
    placed = [(c, level) for c in reversed(checkpoints) if (level := _level_of(marks, c))]
    return max(placed, key=lambda pair: _sign(behavior) * pair[1].value, default=None)


def _is_above(behavior: StoredBehavior, one: Landmark, other: Landmark, errors: float) -> bool:
    """Return whether one smoothed score beats another by `errors` standard errors."""
    gap = _sign(behavior) * (one.value - other.value)
    return gap > errors * math.hypot(one.error, other.error)


def _is_wide(behavior: StoredBehavior, marks: Landmarks, better: Landmark, worse: Landmark) -> bool:
    """Return whether the gap between two smoothed scores is large enough for a warning."""
    gap, ground = abs(better.value - worse.value), abs(marks.peak.value - marks.trough.value)
    # A loss covers most of its ground at once, and may then double without coming near its start.
    has_grown = _sign(behavior) < 0 and gap > max(abs(better.value) / 2, _SLIGHT * ground)
    matters = has_grown or gap > max(_WIDE_GAP * ground, _SLIGHT * abs(better.value))
    return matters and _is_above(behavior, better, worse, _BEYOND_NOISE)


def _only_fell(behavior: StoredBehavior, marks: Landmarks) -> bool:
    """Return whether a curve clearly ends worse than it began, and never rose between."""
    start, peak, end = marks.start, marks.peak, marks.end
    # A run may have risen before what is left of its log, or of its list of checkpoints, begins.
    edge = behavior.main_edge
    began = (edge.parent_step or 0) if edge and edge.continues and edge.kind != "copied" else 0
    if behavior.moving_target or start.step - began > _EARLY * (end.step - began):
        return False
    is_slight = abs(peak.value - start.value) < _SLIGHT * abs(start.value - end.value)
    has_risen = not is_slight and _is_above(behavior, peak, start, 1)
    return not has_risen and _is_wide(behavior, marks, start, end)
