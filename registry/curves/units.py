"""Tells whether a curve counts the same steps as a run's checkpoints, or their epochs."""

from collections.abc import Collection
from typing import NamedTuple


class Span(NamedTuple):
    """The steps that a curve covers."""

    first: int
    last: int
    #: The mean number of steps between two points.
    interval: float = 1


def counts_steps_up_to(span: Span, step: int, *, closely: bool = False) -> bool:
    """Return whether a curve's x axis, which covers `span`, is plausibly in the same unit as
    checkpoint steps up to `step`.

    Where one ends far short of the other, it counts epochs or saves. Ask `closely` of a tracker's
    curve, which may count calls or batches.
    """
    if closely:
        return 0.9 * span.last - 1 <= step <= 1.1 * span.last + 1
    return span.first <= 2 * step + 1 and step <= 2 * span.last + 1


def counts_epochs(
    span: Span, *, epoch: int, step: int, planned: int | None, is_evaluation: bool
) -> bool:
    """Return whether a curve counts epochs, where its log does not say what its axis is.

    `epoch` and `step` are the highest that a checkpoint has, with 0 for no step. `planned` is the
    number of epochs in the settings.
    """
    first, last, interval = span
    if not first - 1 <= epoch <= last + interval or (step and abs(step - last) <= 1):
        return False
    if interval == 1 and is_evaluation:
        return True
    if step:
        return step > last + 2 * interval
    return abs(epoch - last) <= 1 or (planned is not None and last <= planned)


def epoch_offset(
    logged: Span, saved: Collection[int], *, has_latest: bool, is_complete: bool
) -> int | None:
    """Return what to add to a checkpoint's epoch, where one counts from 0 and the log from 1.

    It goes by the ends of both ranges, and gives None where those leave it open. A training that
    was cut off between logging and saving is told apart only if the log `is_complete`.
    `has_latest` says that the last epoch is among the `saved`.
    """
    if logged.first == 0 and max(saved) == logged.last + 1:
        return -1 if is_complete else None
    if logged.first == 1 and max(saved) == logged.last - 1 and (has_latest or min(saved) == 0):
        return 1 if is_complete else None
    # The first epoch is always an improvement, so it is saved if the second is.
    begins_otherwise = {logged.first, min(saved)} == {0, 1} and min(saved) + 1 in saved
    return None if begins_otherwise and max(saved) < logged.last else 0
