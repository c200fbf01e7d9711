"""Finds the steps of lines that have only an epoch such as `0.25`, as Hugging Face prints them."""

from bisect import bisect_left

from registry.plugins.printed.scanner import UNKNOWN, Scanner, SeriesKey

_EPOCH = SeriesKey("epoch", "step")
#: Epochs may be rounded to two decimals, and two such errors can add up.
_ROUNDING = 0.011


def add_steps(scanner: Scanner) -> bool:
    """Number the steps of a log that prints only fractional epochs, from its progress bar or else
    by counting lines.

    Returns whether the log is of that kind.
    """
    rows, series = scanner.rows, scanner.series.get(_EPOCH)
    if series is None or any(rows.has_step) or sum(rows.has_epoch) > len(series.rows):
        return False
    epochs = dict(zip(series.rows, series.values, strict=True))
    steps, step = _steps_by_bar(scanner, epochs) or _counted_steps(scanner, epochs), UNKNOWN
    for row in range(len(rows.step)):
        step = steps.get(row, UNKNOWN if row in epochs else step)
        rows.step[row], rows.has_step[row], rows.epoch[row] = step, row in epochs, UNKNOWN
    return True


def _steps_by_bar(scanner: Scanner, epochs: dict[int, float]) -> dict[int, int]:
    """Return each row's step as the progress bar beside it shows, or nothing if the bars disagree
    with the epochs.

    They do not where the output was buffered, so that the lines came long after their bars.
    """
    bars = {row: bar for row, bar in scanner.bars.items() if row in epochs}
    if len(bars) < max(2, len(epochs) - 1):  # the last line's bar may be yet to come
        return {}
    total = bars[min(bars)].total  # an evaluation has a bar of its own
    shown = {row: bar.done for row, bar in bars.items() if bar.total == total}
    last = max(shown, key=epochs.__getitem__)
    if not epochs[last] > 0:
        return {}
    per_epoch, steps, step = shown[last] / epochs[last], {}, UNKNOWN
    for row, epoch in epochs.items():
        # An evaluation without its bar has the step of the line before.
        expected, slack = epoch * per_epoch, _ROUNDING * per_epoch + 1
        fitting = [each for each in (shown.get(row, step), step) if abs(each - expected) <= slack]
        if fitting and fitting[0] != UNKNOWN:
            step = steps[row] = fitting[0]
        elif row in bars:
            return {}
    return steps


def _counted_steps(scanner: Scanner, epochs: dict[int, float]) -> dict[int, int]:
    """Number the training lines from 1, as steps. The count goes back where the epoch does."""
    metrics = (series.rows for key, series in scanner.series.items() if key != _EPOCH)
    training = set(max(metrics, key=len, default=()))
    steps, passed = {}, list[float]()
    for row, epoch in epochs.items():
        if passed and epoch < passed[-1]:
            del passed[bisect_left(passed, epoch) :]
        if row in training or not passed or epoch > passed[-1]:
            passed.append(epoch)
        steps[row] = len(passed)
    return steps
