"""Turns the metric lines of a printed log into curves, and reads how it began and ended."""

import math
import re
from collections.abc import Collection
from dataclasses import asdict
from itertools import compress
from typing import Any, BinaryIO, Literal, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from registry.base import limits
from registry.base.masking import masked
from registry.base.points import Points
from registry.curves.metrics import direction_of, is_evaluation, is_running_best
from registry.errors import FormatError
from registry.formats.text import text_blocks
from registry.plugins.failures import printed_failure
from registry.plugins.logs import LogChunk, check_curve_count
from registry.plugins.printed import Facts, fractions
from registry.plugins.printed.scanner import UNKNOWN, Position, Scanner, Series, SeriesKey
from registry.plugins.printed.settings import printed_settings

#: A shorter log is read whole each time.
_SHORT_BYTES = limits.MIB // 4
_OF_TRAINING = re.compile(
    r"(?i)train|val|test|dev_|rew(ard|_)|return|ppl|(?<!packet_)(?<!stop_)loss"
)


class _Axis(NamedTuple):
    """What the steps of a log's curves count."""

    #: "batches" are those of each epoch, counted on from one epoch to the next.
    unit: Literal["steps", "batches", "epochs"]
    first_epoch: int
    #: The series whose lines come before that of their epoch, and not after it.
    ahead: list[SeriesKey]
    #: Later lines cannot change it.
    is_settled: bool


def read_chunk(
    stream: BinaryIO, size: int, bookmark: dict[str, Any] | None, pattern: str | None = None
) -> LogChunk | None:
    """Parse a printed log into curves, from the top or from where the last read stopped.

    With a `pattern`, its metric lines are those that match it.
    """
    before = cast(Facts | None, bookmark)
    if before and not before["can_go_on"]:
        return None
    scanner = Scanner(Position(**before["position"]) if before else Position(), pattern)
    ends_with_line = False
    for text in text_blocks(stream, before["size"] if before else 0, size):
        scanner.add(text)
        ends_with_line = text.endswith(("\n", "\r"))
    if before:
        axis, has_fractions = _Axis(*before["axis"]), False
        names = {SeriesKey(*key): name for key, name in before["names"]}
        totals = {before["position"]["step_total"], *scanner.rows.step_total}
        has_begun_again = scanner.openings or scanner.heads or scanner.folds
        is_alike = scanner.series.keys() <= names.keys() and (
            axis.unit != "batches" or len(totals) == 1
        )
        if has_begun_again or not is_alike:
            return None
    else:
        has_fractions = fractions.add_steps(scanner)
        _check_one_training(scanner)
        _separate_evaluations(scanner)
        names = curve_names(scanner)
        axis = _find_axis(scanner, names)
    curves = _curves(scanner, axis, names)
    by_fold = _by_fold(curves, scanner.folds)
    results = _final_results(scanner, names, has_folds=bool(by_fold))
    failure = printed_failure("\n".join(scanner.tail))
    # What the last lines mean may depend on the next ones.
    is_pending = scanner.running_at or scanner.box or scanner.is_opening or results or failure
    is_open = ends_with_line and not (is_pending or has_fractions or len(scanner.folds) > 1)
    facts = Facts(
        size=size,
        can_go_on=is_open and axis.is_settled and not axis.ahead and size >= _SHORT_BYTES,
        position=asdict(scanner.position),
        axis=axis,
        names=list(names.items()),
        examples=before["examples"] if before else _examples(scanner, names),
        settings=before["settings"] if before else _settings_by_row(scanner),
        results=results,
        mentions_best=bool(results) and _mentions_best(scanner),
        failure=failure,
        is_mid_epoch=_is_mid_epoch(scanner, bool(before and before["is_mid_epoch"])),
    )
    return LogChunk(by_fold or curves, dict(facts), restarts=() if by_fold else scanner.openings)


def _check_one_training(scanner: Scanner) -> None:
    """Raise `FormatError` if the epoch of the commonest lines keeps leaping back and forth.

    A resume goes back too, but then passes through each epoch again.
    """
    counted = (series.rows for key, series in scanner.series.items() if key.counter)
    own = max(counted, key=len, default=None)
    if own is None or scanner.position.epoch_name != "epoch":
        return
    epochs = _column(scanner.rows.epoch)[_column(own)]
    before, after, reached = epochs[:-1], epochs[1:], np.maximum.accumulate(epochs)[:-1]
    gap = np.diff(np.unique(epochs)).max(initial=1)
    backs = (epochs[0] < after) & (after < before)
    leaps = (before + gap < reached) & (reached <= after)
    if min(backs.sum(), leaps.sum()) >= 3:
        raise FormatError("its epochs go back and forth, as when several jobs write to one log")


def _separate_evaluations(scanner: Scanner) -> None:
    """Split a metric into `val_acc[0]` and `val_acc[1]` if each epoch prints it twice in a row, as
    for two datasets."""
    epochs, steps = _column(scanner.rows.epoch), _column(scanner.rows.step)
    for key in [key for key in scanner.series if is_evaluation(key.name) and key.counter != "step"]:
        rows, values, example = scanner.series[key]
        at = _column(rows)
        moves = np.flatnonzero(np.diff(epochs[at]) | np.diff(steps[at])) + 1
        count = int(moves[0]) if len(moves) else 0
        is_regular = 1 < count <= 4 and moves.tolist() == list(range(count, len(rows), count))
        if is_regular and rows[count - 1] - rows[0] < count and len(set(values[:count])) > 1:
            del scanner.series[key]
            for n in range(count):
                part = Series(rows[n::count], values[n::count], example)
                scanner.series[key._replace(name=f"{key.name}[{n}]")] = part


def _examples(scanner: Scanner, names: dict[SeriesKey, str]) -> dict[str, str]:
    """Return, for each curve, the first log line that it was read from."""
    examples: dict[str, str] = masked({n: scanner.series[key].example for key, n in names.items()})
    return examples


def _by_fold(curves: dict[str, Points], folds: dict[int, int]) -> dict[str, Points]:
    """Split curves by cross-validation fold, as in `fold_2/loss`. Returns none unless there are
    several folds.

    `folds` has the rows at which a line named a fold. If the first curve begins above those, the
    lines close their folds and do not open them.
    """
    if not folds or any(points.order[0] < min(folds) for points in curves.values()):
        return {}
    found, numbers = dict[str, Points](), np.array(list(folds.values()))
    for name, points in curves.items():
        own = numbers[np.searchsorted(list(folds), points.order, "right") - 1]
        found |= {f"fold_{fold}/{name}": points[own == fold] for fold in np.unique(own)}
    check_curve_count(len(found))
    return found if len(found) > len(curves) else {}


def _column(values: Any) -> NDArray[Any]:
    return np.frombuffer(values, values.typecode)


def _find_axis(scanner: Scanner, curves: Collection[SeriesKey]) -> _Axis:
    """Choose the x axis of a log's curves: steps, epochs, or batches that restart in each epoch."""
    rows = scanner.rows
    epochs, has_step = _column(rows.epoch), _column(rows.has_step) > 0
    first_epoch = int(0 not in epochs)
    ahead = [key for key in curves if epochs[scanner.series[key].rows[0]] == UNKNOWN]
    # An evaluation before the first epoch is of the untrained model, unless each epoch has one.
    is_training = (direction_of(key.name) and not is_evaluation(key.name) for key in ahead)
    if scanner.position.epoch == UNKNOWN or not any(is_training):
        ahead = [key for key in ahead if _precedes_each_epoch(scanner, key)]
    if has_step.sum() < 2:
        return _Axis("epochs" if (epochs > UNKNOWN).any() else "steps", first_epoch, ahead, True)
    steps, their_epochs = _column(rows.step)[has_step], epochs[has_step]
    new_epochs = np.flatnonzero(np.diff(their_epochs) > 0)
    goes_back = steps[new_epochs + 1] <= steps[new_epochs]
    is_settled = len(goes_back) > 1 or bool((epochs == UNKNOWN).all())
    if 2 * goes_back.sum() <= len(goes_back) and (len(goes_back) or len(set(steps[:99])) > 1):
        return _Axis("steps", first_epoch, ahead, is_settled)
    totals = _column(rows.step_total)[has_step]
    has_total = totals[0] > 0 and (totals == totals[0]).all()
    return _Axis("batches" if has_total else "epochs", first_epoch, ahead, is_settled)


def _precedes_each_epoch(scanner: Scanner, key: SeriesKey) -> bool:
    """Return whether a metric is printed once per epoch, just above the line that names that epoch.

    A loop that crashed may only have been about to print one more.
    """
    rows, own = scanner.rows, scanner.series[key].rows
    last = min(scanner.closing_row, len(rows.step)) - 1
    if own[-1] >= last or rows.has_step[last] or printed_failure("\n".join(scanner.tail)):
        return False
    return len(own) == np.count_nonzero(np.diff(_column(rows.epoch), prepend=UNKNOWN))


def _epochs_and_steps(scanner: Scanner, axis: _Axis) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return each row's epoch, and its position on the x axis, negative if it has none."""
    rows = scanner.rows
    epochs, steps, has_step = _column(rows.epoch), _column(rows.step), _column(rows.has_step) > 0
    if axis.ahead:
        is_ahead = np.zeros(len(epochs), bool)
        for key in axis.ahead:
            is_ahead[_column(scanner.series[key].rows)] = True
        first = epochs[epochs > UNKNOWN].min(initial=scanner.position.epoch)
        is_ahead &= _column(rows.has_epoch) == 0
        epochs = np.where(is_ahead, np.maximum(epochs + 1, first), epochs)
    if axis.unit == "epochs":
        return epochs, epochs
    if axis.unit == "steps":
        return epochs, np.where(epochs > UNKNOWN, np.maximum(steps, 0), steps)
    total = min(
        max(scanner.position.step_total, int(_column(rows.step_total).max(initial=0))), 2**22
    )
    passed = (epochs - axis.first_epoch) * total + np.where(has_step, steps, total)
    return epochs, np.where(epochs > UNKNOWN, passed, UNKNOWN)


def curve_names(scanner: Scanner) -> dict[SeriesKey, str]:
    """Pick the printed series of numbers that are training curves, and name them. Returns none if
    the log is not a training's.

    Lines without a counter of their own may be settings or final results, so they must repeat.
    """
    rows = scanner.rows
    epochs, steps = _column(rows.epoch), _column(rows.step)
    epoch_count = len(np.unique(epochs[np.diff(epochs, prepend=UNKNOWN) != 0]))
    rounds = epoch_count or np.count_nonzero(np.diff(steps, prepend=UNKNOWN))
    kept, is_training = [], bool(scanner.pattern)
    for key, series in scanner.series.items():
        own, values = _column(series.rows), _column(series.values)
        moves = int(np.count_nonzero(np.diff(epochs[own]) | np.diff(steps[own])))
        # Several values at one place, such as one for each class, are no single curve.
        repeats = scanner.beginnings < len(own) <= 1.5 * (moves + 1) and moves > 0
        is_regular = direction_of(key.name) or (rounds > 4 and 2 * len(own) > rounds)
        if key.counter or (repeats and is_regular and (values != values[0]).any()):
            kept.append(key)
            is_training = is_training or (moves > 0 and _shows_training(key, scanner))
    by_step = {key.name for key in kept if key.counter == "step"}
    return {
        key: f"{key.name}_epoch" if key.counter != "step" and key.name in by_step else key.name
        for key in kept
        if is_training
    }


def _shows_training(key: SeriesKey, scanner: Scanner) -> bool:
    """Return whether a series is one that only a training prints. Servers count steps too."""
    rows, values, _ = scanner.series[key]
    is_by_epoch = scanner.position.epoch > UNKNOWN and scanner.position.epoch_name == "epoch"
    if direction_of(key.name):
        return is_by_epoch or bool(_OF_TRAINING.search(key.name))
    has_both = scanner.rows.has_epoch[rows[0]] and key.counter == "step"
    return bool(is_by_epoch and has_both and (_column(values) % 1 > 0).any())


def _curves(scanner: Scanner, axis: _Axis, names: dict[SeriesKey, str]) -> dict[str, Points]:
    """Build the curves. Where they run over steps, the epoch is one of them."""
    with np.errstate(over="ignore"):
        epochs, steps = _epochs_and_steps(scanner, axis)
    times, is_used = _column(scanner.rows.time), np.zeros(len(steps), bool)
    found: dict[str, tuple[NDArray[Any], NDArray[Any]]] = {}
    for key in filter(names.__contains__, scanner.series):
        rows, values = _column(scanner.series[key].rows), _column(scanner.series[key].values)
        if not (has_step := steps[rows] >= 0).all():
            rows, values = rows[has_step], values[has_step]
        if earlier := found.get(names[key]):
            rows, values = np.append(earlier[0], rows), np.append(earlier[1], values)
            rows, values = np.sort(rows), values[rows.argsort(kind="stable")]
        is_used[rows], found[names[key]] = True, (rows, values)
    if axis.unit != "epochs" and scanner.position.epoch_name not in found:
        rows = np.flatnonzero(is_used & (epochs > UNKNOWN))
        found[scanner.position.epoch_name] = rows, epochs[rows].astype(float)
    order = np.arange(scanner.first_row, scanner.first_row + len(steps))
    curves = {}
    for name, (rows, values) in found.items():
        # Metrics that are in every row share their steps and times.
        at = slice(None) if len(rows) == len(steps) else rows
        if len(rows):
            curves[name] = Points(steps[at], values, times[at], order[at])
    return curves


def _final_results(
    scanner: Scanner, names: dict[SeriesKey, str], *, has_folds: bool
) -> dict[str, float]:
    """Return the values of an evaluation that is printed once, after the last line of training."""
    rows, position = scanner.rows, scanner.position
    has_begun = max(position.epoch, position.step) > UNKNOWN

    def is_after_training(row: int) -> bool:
        is_before_training = has_begun and rows.epoch[row] == rows.step[row] == UNKNOWN
        return row >= scanner.closing_row and not is_before_training

    return {
        key.name: series.values[-1]
        for key, series in scanner.series.items()
        if key not in names and is_after_training(series.rows[-1])
        if is_evaluation(key.name) and direction_of(key.name) and not is_running_best(key.name)
        # Of two different values under one name, neither is known to be the result.
        if len(set(compress(series.values, map(is_after_training, series.rows)))) == 1
        if math.isfinite(series.values[-1]) and not (has_folds and len(series.values) > 1)
    }


def _mentions_best(scanner: Scanner) -> bool:
    """Return whether the lines after training speak of the best model."""
    closing = (s.example for s in scanner.series.values() if s.rows[0] >= scanner.closing_row)
    return any("best" in line.lower() for line in (*closing, *scanner.tail))


def _is_mid_epoch(scanner: Scanner, was_before: bool) -> bool:
    """Return whether the last metric line is of a batch, with more of its epoch to come."""
    rows = scanner.rows
    if not rows.step:
        return was_before
    if not rows.has_step[-1]:
        return False
    gap = rows.step[-1] - rows.step[-2] if len(rows.step) > 1 else 0
    left = rows.step_total[-1] - rows.step[-1]
    return rows.step_total[-1] <= 0 or left >= max(gap, 2)


def _settings_by_row(scanner: Scanner) -> list[tuple[int, dict[str, Any]]]:
    """Return the settings that are printed where training begins, each with its first row."""
    heads = scanner.heads or {0: scanner.head}
    return [
        (row, masked(found)) for row, head in heads.items() if (found := printed_settings(head))
    ]
