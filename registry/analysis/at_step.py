"""Chooses the step at which runs are compared, and measures their steady scores there.

The default step is the end of one of the runs. Of those that more than half of the runs reach, it
is the one with the largest step times the square of the runs. Failing that, it is the one that the
most runs reach. Where no two runs share a step, each group is measured at its own, and has no rank.
"""

import bisect
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field

from registry.analysis.estimates import Interval
from registry.analysis.seeds import Sample, mean_of
from registry.analysis.trainings import Training
from registry.curves.smoothing import Level
from registry.results import LeftOut, Verdict

StepRange = tuple[float, float]


def default_step(ranges: Sequence[StepRange], candidates: Iterable[int]) -> int | None:
    """Choose a late step among `candidates` that lies within most of the runs' step ranges.

    An earlier step wins if it brings in enough more runs.
    """
    ranges = [(first, last) for first, last in ranges if first <= last]
    firsts, lasts = (sorted(reach[end] for reach in ranges) for end in (0, 1))

    def step_rank(step: int) -> tuple[bool, float, int]:
        """Return a step's sort key: whether most runs reach it, how many, and how late."""
        count = bisect.bisect_right(firsts, step) - bisect.bisect_left(lasts, step)
        is_most = 2 * count > len(ranges)
        return is_most, count**2 * max(step, 1) if is_most else count, step

    return max(set(candidates), key=step_rank, default=None) if ranges else None


def common_step(trainings: Sequence[Training]) -> int | None:
    """Choose a late step that most of these runs reach."""
    return default_step([each.step_range for each in trainings], last_steps(trainings))


def last_steps(trainings: Iterable[Training]) -> list[int]:
    """Return the last step of each run that has points."""
    return [each.points[-1][0] for each in trainings if each.points]


@dataclass
class Measurement:
    """The steady scores of runs with equal settings at one step, and the runs left out."""

    levels: dict[Training, Level] = field(default_factory=dict)
    left_out: list[LeftOut] = field(default_factory=list)

    def sample(self) -> Sample:
        """Return one score for each seed. Runs that share a seed are averaged."""
        scores: dict[Hashable, list[float]] = defaultdict(list)
        for each, level in self.levels.items():
            scores[each.seed_key].append(level.value)
        noise = mean_of([level.error * level.error for level in self.levels.values()])
        return Sample({seed: mean_of(found) for seed, found in scores.items()}, noise)


def measure(
    trainings: Iterable[Training], step: int | None, seen: dict[Hashable, str] | None = None
) -> Measurement:
    """Take each run's smoothed score at a step, leaving out repeats and runs with no value.

    Pass the same `seen` to several calls, so that no run counts in more than one of them.
    """
    found, seen = Measurement(), {} if seen is None else seen
    for each in trainings:
        found.left_out += each.copies
        level = _level_or_reason(each, step)
        if isinstance(level, LeftOut):
            found.left_out.append(level)
            continue
        marks = [each.ref, *_repeat_keys(each, step or 0)]
        if twin := next((seen[mark] for mark in marks if mark in seen), None):
            detail = "counts once only" if twin == each.ref else f"has the seed and curve of {twin}"
            found.left_out.append(LeftOut(ref=each.ref, reason="repeat", detail=detail))
        else:
            seen |= dict.fromkeys(marks, each.ref)
            found.levels[each] = level
    return found


def _level_or_reason(training: Training, step: int | None) -> Level | LeftOut:
    """Return a run's smoothed score at a step, or the reason why it has none."""
    ref, points = training.ref, training.points
    if training.exclusion:
        return training.exclusion
    if not points or step is None:
        detail = "shares no step with the other side"
        return training.cut_short or LeftOut(ref=ref, reason="no counterpart", detail=detail)
    if step > training.step_range[1]:
        detail = f"ends at step {points[-1][0]:,}"
        return training.cut_short or LeftOut(ref=ref, reason="ends earlier", detail=detail)
    if step < training.step_range[0]:
        return LeftOut(ref=ref, reason="begins later", detail=f"begins at step {points[0][0]:,}")
    detail = f"has no value near step {step:,}"
    return training.level(step) or LeftOut(ref=ref, reason="no metric", detail=detail)


def _repeat_keys(training: Training, step: int) -> list[Hashable]:
    """Return a key that an exact rerun would share: the seed and the curve up to `step`.

    A single value gets none, nor does a flat curve without a seed: different runs can have those.
    """
    points = tuple(training.points[: training.nearest(step) + 1])
    is_flat = all(value == points[0][1] for _, value in points)
    if training.is_whole or (training.seed is None and is_flat):
        return []
    return [(training.seed, len(points), hash(points))]


def verdict(interval: Interval | None) -> Verdict:
    """Say whether a difference is beyond seed noise, which it is if its interval excludes 0."""
    if interval is None:
        return "too few seeds"
    return "within seed noise" if interval.low <= 0 <= interval.high else "beyond seed noise"
