"""Enters each run's best model in the report's rankings: by benchmark, task metric and score.

A model that its trainer chose by a loss is also ranked by a metric of the task, unless
`registry.toml` names the ranking. A result such as `best_val_acc` only repeats the top of a curve,
and gets no ranking.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import sqlalchemy as sa

from registry.analysis.measures import benchmark_scale, step_on_curve
from registry.base.comparable import Scale
from registry.base.wording import number
from registry.curves.metrics import (
    Direction,
    choose_score,
    is_loss,
    is_running_best,
    is_task_metric,
    metric_key,
)
from registry.curves.smoothing import Level, SteadyCurve
from registry.query import benchmarks, selection
from registry.query.selection import can_be_loaded
from registry.store.facts import StoredBehavior, current_values
from registry.store.tables import CheckpointRow


class RankingKey(NamedTuple):
    """Identifies one ranking of the report."""

    scale: Scale
    is_benchmark: bool


@dataclass(eq=False)
class RankedRun:
    """A run's best model and its score, as an entry in one ranking."""

    behavior: StoredBehavior
    #: None if it has no scored model that can be loaded.
    checkpoint: CheckpointRow | None
    step: int | None
    score: float
    error: float | None = None
    #: The curve that a steady score was read from.
    curve: str | None = None
    #: A benchmark's result is held against rules, so it gets as many as on a leaderboard.
    digits: int = 4

    @property
    def is_steady(self) -> bool:
        """Return whether the score was read off a smoothed curve of three points or more."""
        return self.curve is not None and self.error is not None

    @cached_property
    def points(self) -> list[tuple[int, float]]:
        """Return the points of the curve that a steady score was read from."""
        return self.behavior.curve(self.curve) if self.curve and self.is_steady else []

    def level_of(self, metric: str) -> Level | None:
        """Return the smoothed value of another metric at the ranked checkpoint's step."""
        step = step_on_curve(self.checkpoint) if self.checkpoint else self.step
        points = self.behavior.curve(metric)
        return SteadyCurve(points).at(step) if points[2:] and step is not None else None

    @property
    def ref(self) -> str:
        """Return the REF of the ranked checkpoint, or of the run if it has none."""
        saved = self.checkpoint
        return self.behavior.facts.checkpoint_ref(saved) if saved else self.behavior.ref

    @property
    def figure(self) -> str:
        """Format the score, as in "5.02 ± 0.11". A negligible error is left out."""
        if not self.error or self.error < abs(self.score) / 2000:
            return number(self.score, self.digits)
        places = max(0, 1 - math.floor(math.log10(self.error)))
        form = ".3g" if places > 6 or self.error > 1e9 else f".{places}f"
        return f"{self.score:z{form}} ± {self.error:{form}}"


def entries_by_ranking(
    connection: sa.Connection, behaviors: Sequence[StoredBehavior]
) -> dict[RankingKey, list[RankedRun]]:
    """Collect each run's best model into one list per ranking: by its score, and by each benchmark.

    A model that was not trained has only benchmarks.
    """
    found = defaultdict(list)
    for each in behaviors:
        row = each.summary
        is_scored = not each.is_model and row.score_key and row.score_direction
        if is_scored and (entry := _entry_by_score(each)):
            scale = Scale.of_model(each.run, row)
            found[RankingKey(scale, is_benchmark=False)].append(entry)
            if other := _entry_by_task_metric(scale, entry):
                found[RankingKey(other[0], is_benchmark=False)].append(other[1])
    for key, entry in _entries_by_benchmark(connection, behaviors):
        found[key].append(entry)
    return found


def _entry_by_task_metric(scale: Scale, entry: RankedRun) -> tuple[Scale, RankedRun] | None:
    """Return a second ranking entry, by accuracy or the like, for a model chosen by its loss."""
    behavior = entry.behavior
    if not is_loss(scale.metric or "") or behavior.run.rankings not in (None, "[]"):
        return None
    names = filter(is_task_metric, (row.name for row in behavior.series))
    if (score := choose_score(names, held_out=True)) and (level := entry.level_of(score[0])):
        scale = scale._replace(metric=metric_key(score[0]), direction=score[1], objective=None)
        return scale, RankedRun(behavior, entry.checkpoint, entry.step, *level, curve=score[0])
    return None


def _entry_by_score(behavior: StoredBehavior) -> RankedRun | None:
    """Build a run's ranking entry from `@steady`, else `@best`, else a score with no model."""
    row, steady, best = (
        behavior.summary,
        selection.steady(behavior)[0],
        selection.best_available(behavior)[0],
    )
    if steady and steady.steady_score is not None and can_be_loaded(behavior, steady):
        level = steady.steady_score, steady.steady_error
        return RankedRun(behavior, steady, steady.step, *level, curve=row.score_curve)
    if best and best.score is not None and can_be_loaded(behavior, best):
        return RankedRun(behavior, best, best.step, best.score)
    if row.steady_score is not None:
        level = row.steady_score, row.steady_error
        return RankedRun(behavior, None, row.steady_step, *level, curve=row.score_curve)
    return (
        None if row.best_score is None else RankedRun(behavior, None, row.best_step, row.best_score)
    )


def _entries_by_benchmark(
    connection: sa.Connection, behaviors: Sequence[StoredBehavior]
) -> Iterator[tuple[RankingKey, RankedRun]]:
    """Yield each run's ranking entry on each benchmark, from its best loadable checkpoint."""
    ids = [c.checkpoint_id for each in behaviors for c in each.checkpoints]
    for known in benchmarks.list_benchmarks(connection):
        # A number such as best_val_acc only repeats the top of a curve.
        if known.direction is None or is_running_best(known.benchmark):
            continue
        direction: Direction = "min" if known.direction == "min" else "max"
        results = current_values(connection, known.benchmark, ids)
        errors = current_values(connection, known.benchmark, results, "standard_error")
        for each in behaviors:
            if ranked := selection.rank_results(each, results, direction):
                loadable = [pair for pair in ranked if can_be_loaded(each, pair[1])]
                value, top = (loadable or ranked)[0]
                error = errors[top.checkpoint_id]
                entry = RankedRun(each, top if loadable else None, top.step, value, error, digits=6)
                scale = benchmark_scale(each, known.benchmark, direction)
                yield RankingKey(scale, is_benchmark=True), entry
