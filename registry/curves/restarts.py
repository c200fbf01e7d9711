"""Finds where training began again within one log.

No record says so, and not every step that goes back means it: a curve may count the batches of
each epoch, a point may arrive late, and an evaluation may be logged at step 0.
"""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple, TypeAlias

import numpy as np

from registry.base import limits
from registry.base.points import Points
from registry.curves.metrics import is_evaluation

Curves: TypeAlias = Mapping[str, Points]
#: Each curve's last step, or None if its next point may move a restart.
LastSteps: TypeAlias = dict[str, int | None]

#: Up to this many, steps that go back are restarts, wherever they go.
_FEW = 100


class Restarts(NamedTuple):
    #: The `order` at which each launch after the first begins.
    cuts: list[int]
    #: What `extends` needs in order to judge later points. None if any of them may move the cuts.
    last_steps: LastSteps | None
    #: How often the steps went back without getting further, which is no restart.
    cycles: int


@dataclass
class _Setback:
    """A place where curves go back, and the step to which the first of them does."""

    order: int
    step: int
    names: set[str] = field(default_factory=set)


def find_restarts(curves: Curves, declared: Sequence[int] = ()) -> Restarts:
    """Find the restarts in a log. `declared` has the `order` of any that the log itself shows."""
    training = {name: points for name, points in curves.items() if not is_evaluation(name)}
    falls = {name: _falls(points) for name, points in curves.items()}
    falls = {name: found for name, found in falls.items() if len(found)}
    backs = {n: _going_back(curves[n], falls[n]) for n in _leading(curves, training) if n in falls}
    cycles = {name: len(at) for name, at in backs.items() if not _are_launches(curves[name], at)}
    backs = {name: at for name, at in backs.items() if name not in cycles}
    for name in _counting_batches(curves, _setbacks(curves, backs)):
        del backs[name]
    first_step = min((int(points.steps[0]) for points in training.values()), default=0)
    cuts = {_launch_start(curves, each, first_step) for each in _setbacks(curves, backs)}
    if declared and curves:
        longest = max(curves.values(), key=len)
        at = [min(longest.count_before(order), len(longest) - 1) for order in declared]
        cuts.update(declared if _are_launches(longest, at) else ())
    opening = _after_opening_evaluation(curves, training)
    last_fall = max((int(curves[name].order[at[-1]]) for name, at in falls.items()), default=-1)
    last_steps = {
        name: int(points.steps[-1]) if points.order[-1] > last_fall else None
        for name, points in curves.items()
    }
    is_settled = bool(curves) and opening is not None
    return Restarts(
        cuts=sorted(cuts.union(opening or ())),
        last_steps=last_steps if is_settled else None,
        cycles=max(cycles.values(), default=0),
    )


def extends(last_steps: LastSteps, new: Curves) -> bool:
    """Return whether newly read points simply continue a log's last launch, so that its restarts
    need not be found again."""
    if all(map(is_evaluation, last_steps)) and not new.keys() <= last_steps.keys():
        return False  # a new curve may take over from those that have shown the restarts
    for name, points in new.items():
        last = last_steps.get(name, -math.inf)
        if last is None or points.steps[0] < last or len(_falls(points)):
            return False
    return True


def split_at(curves: Curves, cuts: Sequence[int]) -> list[dict[str, Points]]:
    """Split curves into one set for each launch, at the positions `cuts` in the log.

    A curve is left out where it has no point.
    """
    if not cuts:
        return [dict(curves)]
    launches: list[dict[str, Points]] = [{} for _ in range(len(cuts) + 1)]
    for name, points in curves.items():
        edges = np.array([0, *points.order.searchsorted(cuts), len(points)])
        for at in np.flatnonzero(edges[1:] > edges[:-1]):
            launches[at][name] = points[edges[at] : edges[at + 1]]
    return launches


def assign_by_step(points: Points, first_steps: Sequence[int | None]) -> dict[int, Points]:
    """Give each point to the last launch that began at or before its step, by position."""
    never = 2**63 - 1
    firsts = [never if step is None else min(step, never) for step in reversed(first_steps)]
    begins = np.minimum.accumulate(firsts)[::-1]
    owners = np.maximum(begins[begins < never].searchsorted(points.steps, "right") - 1, 0)
    order = owners.argsort(kind="stable")
    shares = np.split(order, np.flatnonzero(np.diff(owners[order])) + 1)
    return {int(owners[chosen[0]]): points[chosen] for chosen in shares if len(chosen)}


def _leading(curves: Curves, training: Curves) -> Collection[str]:
    """Return the curves in which to look for restarts: training's, else validation's, else all."""
    validation = [name for name in curves if name != "epoch" and not name.startswith("test")]
    return training.keys() or validation or curves.keys()


def _falls(points: Points) -> np.ndarray:
    """Return the positions of the points whose step is below the one before."""
    is_fall = points.steps[1:] < points.steps[:-1]
    return is_fall.nonzero()[0] + 1


def _going_back(points: Points, falls: np.ndarray) -> list[int]:
    """Return the positions at which a curve's step drops because training restarted.

    `falls` has every position whose step is below the one before. A point that was only logged late
    does not count, nor does a closing value.
    """
    steps, has_next = points.steps, falls + 1 < len(points)
    is_late = has_next & (steps[falls + has_next] > steps[falls - 1])
    # So may be the points that a log ends with, unless they are a new beginning. A closing value
    # that is given no step is logged at 0.
    is_last = (falls == falls[-1]) & (steps[falls[-1] :] == steps[-1]).all()
    is_closing = is_last & ((steps[falls] <= 0) | (steps[falls] != steps[0]))
    found: list[int] = falls[~is_late & ~is_closing].tolist()
    return found


def _are_launches(points: Points, backs: list[int]) -> bool:
    """Return whether the drops in a curve's step are resumes, and not a counter that wraps.

    A job that is preempted takes up further and further on. A count of batches does not.
    """
    begins = points.steps[[0, *backs]].tolist()
    if len(begins) > limits.LOG_LAUNCHES:
        return False
    if len(backs) <= _FEW:
        return True
    setbacks = sum(later < earlier for earlier, later in pairwise(begins))
    first_end, middle = int(points.steps[backs[0] - 1]), begins[len(begins) // 2]
    return bool(10 * setbacks < len(begins) and 2 * middle > begins[0] + first_end)


def _setbacks(curves: Curves, backs: dict[str, list[int]]) -> list[_Setback]:
    """Group the drops in single curves' steps into restarts, each shared by several curves."""
    setbacks: list[_Setback] = []
    found = ((int(curves[name].order[at]), name, at) for name in backs for at in backs[name])
    for order, name, at in sorted(found):
        if not setbacks or curves[name].order[at - 1] >= setbacks[-1].order:
            setbacks.append(_Setback(order, int(curves[name].steps[at])))
        setbacks[-1].names.add(name)
    return setbacks


def _counting_batches(curves: Curves, setbacks: list[_Setback]) -> set[str]:
    """Return the curves whose steps restart while others go on, as a count of batches does."""
    passing = [_going_on(curves, setback) for setback in setbacks]
    passes = Counter(name for name, _ in set().union(*passing))
    return {
        name
        for setback, others in zip(setbacks, passing, strict=True)
        if len(others) >= len(setback.names) or any(passes[other] > 1 for other, _ in others)
        for name in setback.names
    }


def _going_on(curves: Curves, setback: _Setback) -> set[tuple[str, int]]:
    """Return the curves whose steps keep rising across a restart seen in others, each with its
    position there."""
    return {
        (name, at)
        for name, points in curves.items()
        if 0 < (at := points.count_before(setback.order)) < len(points)
        and setback.step <= points.steps[at - 1] < points.steps[at]
    }


def _launch_start(curves: Curves, setback: _Setback, first_step: int) -> int:
    """Return the log position at which a restart begins, which may precede the drop in steps.

    An evaluation at step 0 before a resume is left to the earlier launch, or else it would seem
    to replace all of that one's evaluations.
    """
    opening, closed = [setback.order], -1
    for points in curves.values():
        at = points.count_before(setback.order) - 1
        is_new = at == 0 and points.steps[0] == setback.step
        has_fallen = at > 0 and points.steps[at] < points.steps[at - 1]
        if is_new or (has_fallen and (points.steps[at] > 0 or setback.step <= first_step)):
            opening.append(int(points.order[at]))
            at -= 1
        if at >= 0:
            closed = max(closed, int(points.order[at]))
    return min(order for order in opening if order > closed) if closed >= 0 else setback.order


def _after_opening_evaluation(curves: Curves, training: Curves) -> list[int] | None:
    """Find where a resumed training begins in a log that opens with an evaluation at step 0.

    Returns a list of that position, an empty list if there is no such resume, or None if training
    has logged too few points to tell.
    """
    began = min((int(points.order[0]) for points in training.values()), default=None)
    earlier = [p for p in curves.values() if began is None or p.order[0] < began]
    before = [p.steps if began is None else p.steps[: p.count_before(began)] for p in earlier]
    if not before or any(steps.any() for steps in before):
        return []
    paced = [points for points in training.values() if len(points) > 1]
    if began is None or not paced:
        return None
    first, second = min(paced, key=lambda points: int(points.order[1])).steps[:2].tolist()
    return [began] if first > 1.5 * (second - first) > 0 else []
