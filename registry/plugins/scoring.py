"""Chooses the metric that scores a run's checkpoints, and finds each of them on its curve.

A curve goes before a value that was logged once, and a validation loss of exactly 0 is taken for a
skipped validation. A running best such as `best_acc` scores the checkpoint named best. Without a
curve it also scores that of the best epoch, a run's only one, and each one of a loop that saves on
improvement.

If the furthest model is named `last` or `latest`, and is not halfway to the log's best point,
another training may have overwritten the models. They then get no score, and the ingest says so.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise
from operator import itemgetter
from typing import Any

from registry.curves import metrics, units
from registry.curves.metrics import (
    PICK_BEST,
    Direction,
    Score,
    is_running_best,
    measures_alike,
    metric_key,
)
from registry.curves.units import Span
from registry.plugins.fields import mapping, real, whole
from registry.plugins.launches import LoggedLaunch, span_of
from registry.plugins.records import Behavior, Launch
from registry.plugins.saves import Save

_PLANNED = (
    "epochs",
    "num_epochs",
    "n_epochs",
    "max_epochs",
    "max_epoch",
    "epoch_num",
    "total_epochs",
)


def score_loop(
    behavior: Behavior, saves: list[Save], launches: list[LoggedLaunch], by_epoch: Collection[str]
) -> None:
    """Score a custom training loop's checkpoints by a metric saved in them, else by a curve.

    `by_epoch` names the curves that are known to count epochs.
    """
    curve = choose_curve(launches)
    if curve and _is_of_batches(launches, curve[0]):
        curve = None
    if curve and not _place_on_curve(saves, launches, curve, by_epoch, behavior.settings):
        curve = None
    on_curve = [save for save in saves if curve and _is_on_curve(save)]
    if own := _own_metric(saves, curve if len(on_curve) == len(saves) else None):
        _give_scores(saves, *own)
        return
    if best := _running_best(saves):
        # Its name says that a file set the best. Of the others, the curve knows more.
        setters = _setting_best(saves, *best)
        _give_scores([s for s in setters if s.is_named("best") or s not in on_curve], *best)
    if curve and (on_curve or not any(save.checkpoint.score_name for save in saves)):
        behavior.score_curve, behavior.score_direction = curve


def left_behind(behavior: Behavior, saves: list[Save]) -> Save | None:
    """Return the checkpoint named "last" if it is from far earlier than the log's best step, and so
    of another training.

    No loop that saves at any interval leaves that, so the log is not of this file's training.
    """
    places = {save: _step_on_curve(save) or 0 for save in saves}
    last = max(saves, key=lambda save: (places[save], _is_latest(save)), default=None)
    if last is None or not _is_latest(last) or not all(map(_is_on_curve, saves)):
        return None
    for curve in (curve for launch in behavior.launches[-1:] for curve in launch.curves):
        if curve.name == behavior.score_curve and curve.extremes and behavior.score_direction:
            step, _ = PICK_BEST[behavior.score_direction](curve.extremes, key=itemgetter(1))
            return last if 2 * (places[last] + 1) < step else None
    return None


def _is_of_batches(launches: list[LoggedLaunch], name: str) -> bool:
    """Return whether a metric that names no split is a per-batch training metric: it is logged
    several times an epoch."""
    epochs = sum(len(launch.epoch_ends) for launch in launches)
    points = sum(launch.counts.get(name, 0) for launch in launches)
    is_unnamed = not metrics.is_evaluation(name) and not metrics.measures_alike(name, "reward")
    return is_unnamed and 0 < 2 * epochs <= points


def _own_metric(saves: list[Save], curve: Score | None) -> Score | None:
    """Return the metric among the checkpoints' own values that should rank them, if any.

    `curve` is one that can score them all. It goes before a value that may be of training.
    """
    names = _held_names(saves)
    if own := metrics.choose_score(names, held_out=bool(curve and metrics.is_evaluation(curve[0]))):
        return own
    loss = metrics.find_metric(names, ["loss"])
    return (loss, "min") if loss and not curve and not _running_best(saves) else None


def choose_curve(
    launches: Sequence[Launch], *, lone_tests: bool = False, held_out: bool = False
) -> Score | None:
    """Return the curve that best scores a run's checkpoints, with its direction.

    A validation curve goes before a single value. A single test counts only with `lone_tests`:
    it may be of the best weights, and not of the last. `held_out` leaves out metrics of training.
    """
    steps: dict[str, set[int | None]] = defaultdict(set)
    for curve in (curve for launch in launches for curve in launch.curves if curve.extremes != []):
        steps[curve.name] |= {curve.last_step, *curve.steps[:1], curve.first_step} - {None}
    repeated = [name for name in steps if len(steps[name]) > 1]
    usable = (n for n in steps if lone_tests or len(steps[n]) > 1 or "test" not in n.lower())
    return metrics.choose_score(repeated, held_out=True) or metrics.choose_score(
        usable, held_out=held_out
    )


def _step_on_curve(save: Save) -> int | None:
    """Return the step at which to look a checkpoint up on the scoring curve, if it has one."""
    checkpoint = save.checkpoint
    return checkpoint.curve_step if checkpoint.is_placed else checkpoint.step


def _is_on_curve(save: Save) -> bool:
    return _step_on_curve(save) is not None


def _numbers_in(save: Save) -> dict[str, float]:
    """Return the finite numbers that a checkpoint holds, also under `metrics`, by name."""
    values = (mapping(save.values.get("metrics")) | save.values).items()
    return {
        name: n for name, value in values if (n := real(value)) is not None and math.isfinite(n)
    }


def _held_names(saves: list[Save]) -> list[str]:
    """Return the names of all numbers that these checkpoints hold."""
    return list(dict.fromkeys(name for save in saves for name in _numbers_in(save)))


def _give_scores(saves: list[Save], name: str, direction: Direction) -> None:
    """Score each checkpoint by its own value of the metric `name`, if it holds one."""
    for save in saves:
        values = _numbers_in(save)
        if spelling := metrics.find_metric(values, [name]):
            save.checkpoint.set_score(spelling, values[spelling], direction)


def _running_best(saves: list[Save]) -> Score | None:
    """Return the name under which checkpoints hold the best value so far, such as `best_acc`."""
    names = filter(is_running_best, _held_names(saves))
    running = {metric_key(name).replace("best", "val"): name for name in names}
    chosen = metrics.choose_score(running)
    return (running[chosen[0]], chosen[1]) if chosen else None


def _setting_best(saves: list[Save], name: str, direction: Direction) -> list[Save]:
    """Return the checkpoints whose stored best-so-far value, such as `best_acc`, is their own.

    Those are the ones named best, those of the best epoch, and those that improve on the epoch
    just before them. It is all of them if the loop saves only when it improves. It is none if the
    best of all was set by an unknown one, since the rest would then be ranked without it.
    """
    held = {save: values[name] for save in saves if name in (values := _numbers_in(save))}
    if _saves_on_improvement(held):
        return list(held)
    by_epoch = {save.epoch: value for save, value in held.items()}
    best_epochs = {whole(save.values.get("best_epoch")) for save in saves}
    best_epochs |= {save.epoch for save in saves if save.is_named("best")}
    setters = []
    for save, value in held.items():
        epoch = save.epoch
        has_improved = epoch is not None and by_epoch.get(epoch - 1, value) != value
        if has_improved or save.is_named("best") or epoch in best_epochs - {None}:
            setters.append(save)
    top = PICK_BEST[direction](held.values())
    is_known = any(held[save] == top or save.is_named("best") for save in setters)
    return setters if is_known else []


def _saves_on_improvement(running_bests: dict[Save, float]) -> bool:
    """Guess whether checkpoints were saved only on a new best score, not at fixed intervals."""
    if any(_is_latest(save) or "best_epoch" in save.values for save in running_bests):
        return False
    places = sorted(save.epoch or save.checkpoint.step or 0 for save in running_bests)
    # The first and the last save of a loop with a rhythm may be off it.
    gaps = {later - earlier for earlier, later in pairwise(places)}
    has_rhythm = len(gaps) < 2 or math.gcd(*places[1:-1]) >= 5 or math.gcd(*gaps) >= 5
    are_distinct = len(set(running_bests.values())) == len(places)
    return len(places) == 1 or (are_distinct and not has_rhythm)


def _is_latest(save: Save) -> bool:
    """Return whether a checkpoint has "last" or "latest" in its path."""
    return save.is_named("last") or save.is_named("latest")


def _place_on_curve(
    saves: list[Save],
    launches: list[LoggedLaunch],
    curve: Score,
    by_epoch: Collection[str],
    settings: dict[str, Any],
) -> bool:
    """Give each checkpoint its step on a curve, by epoch. Returns whether the curve fits them."""
    name, planned = curve[0], planned_epochs(settings)
    span = span_of(launches, name)
    epochs = [save.epoch for save in saves if save.epoch is not None]
    step = max((save.checkpoint.step or 0 for save in saves), default=0)
    in_epochs = name in by_epoch
    if epochs and not in_epochs:
        in_epochs = logs_epochs(launches, name, max(epochs), step, planned)
    if in_epochs and not epochs:
        return not step
    # Of the launches that logged an epoch, the last has overwritten its checkpoint.
    ends = {epoch: (end, each) for each in launches for epoch, end in each.epoch_ends.items()}
    has_one_count = all(a < b for (a, _), (b, _) in pairwise(ends[e] for e in sorted(ends)))
    if not in_epochs and not (epochs and ends and not (step and has_one_count)):
        return not step or units.counts_steps_up_to(span, step)
    logged = span if in_epochs else Span(min(ends), max(ends))
    offset = _shown_offset(saves, launches, curve, logged, in_epochs=in_epochs)
    if offset is None and any(name in launch.unnumbered for launch in launches):
        # Only a checkpoint of epoch 0, or of the last one, shows where the loop began to count.
        is_from_0 = 0 in epochs or (max(epochs) == logged.last - 1 and any(map(_is_latest, saves)))
        offset = 0 if max(epochs) == logged.last else 1 if is_from_0 else None
    elif offset is None:
        is_complete = planned == logged.last - logged.first + 1
        has_latest = any(map(_is_latest, saves))
        offset = units.epoch_offset(logged, epochs, has_latest=has_latest, is_complete=is_complete)
    # Where all that was logged counts epochs, those are the run's steps.
    is_step = in_epochs and not step and span.last + 1 >= (launches[-1].last_step or 0)
    for save in saves:
        checkpoint = save.checkpoint
        place = epoch = None if save.epoch is None or offset is None else save.epoch + offset
        if epoch is not None and not in_epochs:
            place, launch = ends.get(epoch, (None, None))
            checkpoint.launch = launch.key if launch and not has_one_count else None
        checkpoint.place_on_curve(place)
        if is_step:
            checkpoint.step = epoch
    return True


def _shown_offset(
    saves: list[Save], launches: list[LoggedLaunch], curve: Score, logged: Span, *, in_epochs: bool
) -> int | None:
    """Return what to add to a checkpoint's epoch to get the log's, if the files show it.

    They do if a checkpoint states the curve's best value or is named best, or if its name counts
    from 1 and the epoch that it holds from 0.
    """
    possible = {0: {-1, 0}, 1: {0, 1}}.get(logged.first, {-1, 0, 1})
    if any(save.epoch == logged.last for save in saves):
        possible.discard(1)
    offsets = set()
    for launch in launches:
        epochs = {end: epoch for epoch, end in launch.epoch_ends.items()}
        for own in (each for each in launch.curves if each.name == curve[0] and each.extremes):
            step, value = PICK_BEST[curve[1]](own.extremes or (), key=itemgetter(1))
            if (best_epoch := step if in_epochs else epochs.get(step)) is not None:
                best = [save for save in saves if save.is_named("best")]
                stating = {
                    save.epoch for save in _checkpoints_with_value(saves, curve[0], value) or best
                }
                offsets |= {best_epoch - e for e in stating if e is not None and len(stating) == 1}
    if len(found := offsets.intersection(possible)) == 1:
        return found.pop()
    named = {s.named_epoch - s.epoch for s in saves if s.named_epoch and s.epoch is not None}
    return logged.first if named == {1} and logged.first in (0, 1) else None


def _checkpoints_with_value(saves: list[Save], metric: str, value: float) -> list[Save]:
    """Return the checkpoints that have this value of a metric, in their files or their names."""
    best = _running_best(saves)
    setters = _setting_best(saves, *best) if best else []
    stating = []
    for save in saves:
        held = (
            number
            for name, number in _numbers_in(save).items()
            if measures_alike(name, metric) and (save in setters or not is_running_best(name))
        )
        is_named = any(rounds_to(value, text) for text in save.named_values.values())
        if is_named or any(math.isclose(number, value, rel_tol=1e-4) for number in held):
            stating.append(save)
    return stating


def rounds_to(value: float, text: str) -> bool:
    """Return whether a number that is written with a few decimals is this value."""
    return f"{value:.{len(text.partition('.')[2])}f}" == text


def planned_epochs(settings: dict[str, Any]) -> int | None:
    """Return the number of epochs that the settings ask for, or None."""
    sections = (settings, *map(mapping, settings.values()))
    return next(filter(None, (whole(s.get(key)) for s in sections for key in _PLANNED)), None)


def logs_epochs(
    launches: list[LoggedLaunch], name: str, epoch: int, step: int, planned: int | None = None
) -> bool:
    """Return whether a curve counts epochs. `epoch` and `step` are the highest that were saved."""
    epoch_ends = (
        end for each in launches if name in each.steps for end in each.epoch_ends.values()
    )
    if max(epoch_ends, default=0) > max(epoch, planned or 0) + 1:
        return False  # the epoch is logged beside it, over steps
    span, is_evaluation = span_of(launches, name), metrics.is_evaluation(name)
    return units.counts_epochs(
        span, epoch=epoch, step=step, planned=planned, is_evaluation=is_evaluation
    )


def choose_score(behavior: Behavior, goals: Mapping[str, Direction] | None = None) -> None:
    """Set the curve that scores a behavior: one that has a declared goal, else one by its name."""
    logged = [curve.name for launch in behavior.launches for curve in launch.curves]
    # People also ask for the highest learning rate or memory use.
    declared = [
        (name, goal)
        for name, goal in (goals or {}).items()
        if name in logged and name != "epoch"
        if metrics.is_evaluation(name) or metrics.choose_score([name])
    ]
    chosen = declared[0] if declared else choose_curve(behavior.launches, lone_tests=True)
    if chosen and counts_like_checkpoints(behavior, chosen[0]):
        behavior.score_curve, behavior.score_direction = chosen


def counts_like_checkpoints(behavior: Behavior, name: str) -> bool:
    """Return whether a tracker's curve counts the steps of the behavior's checkpoints."""
    saved = [c.step for c in behavior.checkpoints if c.step is not None]
    curves = (c for launch in behavior.launches for c in launch.curves if c.name == name)
    last = max((curve.last_step or 0 for curve in curves), default=0)
    return not saved or units.counts_steps_up_to(Span(0, last), max(saved), closely=True)
