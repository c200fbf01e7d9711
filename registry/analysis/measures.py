"""Turns each name that `compare --metric` takes into one value or one curve for each run.

The first metric ranks the groups, and chooses a step in each run. The others are read at that
step, so that a model is selected on validation and reported on test.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, cast

import sqlalchemy as sa

from registry.analysis.trainings import Training, check_curve, load_training
from registry.base.comparable import Scale, objective_of, reason_for_doubt
from registry.curves.metrics import (
    PICK_BEST,
    Direction,
    direction_of,
    is_loss,
    is_task_metric,
    metric_key,
    names_its_data,
)
from registry.errors import InvalidInputError
from registry.query import benchmarks, selection
from registry.query.fields import AGGREGATE, BUILT_IN
from registry.query.runs import describe_runs
from registry.results import LeftOut, Value
from registry.store.facts import StoredBehavior, current_values
from registry.store.tables import BehaviorRow, CheckpointRow

#: The columns that hold a run's own score, each with the column of its step.
_SCORES = {
    **dict.fromkeys(("score", "best_score"), "best_step"),
    **dict.fromkeys(("steady", "steady_score"), "steady_step"),
    "final_score": "steps",
}
_COSTS = ("active_hours", "findings")


@dataclass
class Measure:
    """The steady level of a curve: the one that `name` means, or else each run's score curve."""

    name: str | None
    is_curve: ClassVar[bool] = True
    is_benchmark: ClassVar[bool] = False

    def load(self, behavior: StoredBehavior) -> Training:
        """Load a run's values of this metric, for when it is the one that groups are ranked by."""
        return load_training(behavior, self.name)

    def load_beside(self, first: Training, step: int | None) -> Training:
        """Load a run's values of this metric as a further column, at the step where the ranking
        metric was read."""
        found = self.load(first.stored)
        if not first.is_whole or not found.points:
            return found
        at = found.points[-1][0] if first.chosen_step is None else first.chosen_step
        begin, end = found.step_range
        value = found.points[found.nearest(at)][1] if begin <= at <= end else None
        return _with_single_value(found, found.scale, value, at)

    def statistic(self, step: int | None, first: "Measure") -> str:
        """Describe, for a caption, which value of this metric each run contributes."""
        if step is not None:
            return f"its steady level at step {step:,}"
        return f"its logged value at the step of {first.name}"


@dataclass
class _OfWholeRun(Measure):
    """One value for each run, which does not depend on the first metric."""

    is_curve = False

    def load_beside(self, first: Training, step: int | None) -> Training:
        return self.load(first.stored)


@dataclass
class _Aggregate(_OfWholeRun):
    """The highest, the lowest, the last or the only logged value of a curve."""

    function: Literal["max", "min", "last", "only"]
    curve: str

    def load(self, behavior: StoredBehavior) -> Training:
        found = load_training(behavior, self.curve)
        if not found.points:
            return _with_single_value(found, found.scale._replace(metric=self.name), None, None)
        if self.function in ("last", "only"):
            if found.cut_short:
                return replace(
                    _with_single_value(found, found.scale, None, None), exclusion=found.cut_short
                )
            step, value = found.points[-1]
        else:
            step, value = PICK_BEST[self.function](found.points, key=lambda point: point[1])
        name = found.scale.metric or ""
        usual: Direction = "min" if self.function == "min" else "max"
        direction = found.scale.direction or direction_of(name) or usual
        if self.function != "only":
            name = f"{self.function}({name})"
        return _with_single_value(
            found, found.scale._replace(metric=name, direction=direction), value, step
        )

    def statistic(self, step: int | None, first: Measure) -> str:
        which = {"max": "highest", "min": "lowest"}.get(self.function, self.function)
        return f"its {which} logged value"


@dataclass
class _Column(_OfWholeRun):
    """A numeric column of `registry runs`."""

    values: dict[StoredBehavior, float | None]

    def load(self, behavior: StoredBehavior) -> Training:
        found, value = load_training(behavior, None), self.values[behavior]
        if self.name in _SCORES:
            scale = found.scale._replace(metric=f"{self.name} of {found.scale.metric}")
            return _with_single_value(
                found, scale, value, getattr(behavior.summary, _SCORES[self.name])
            )
        direction: Direction = "min" if self.name in _COSTS else "max"
        scale = found.scale._replace(metric=self.name, direction=direction, objective=None)
        return _with_single_value(found, scale, value, None)

    def statistic(self, step: int | None, first: Measure) -> str:
        return "its value in the list of runs"


@dataclass
class _Benchmark(Measure):
    """A checkpoint's result: the best of the run, or the nearest to the first metric's step."""

    direction: Direction
    #: By checkpoint id.
    results: dict[int, float]
    #: Some run has results for several checkpoints.
    has_choice: bool
    is_curve, is_benchmark = False, True

    def load(self, behavior: StoredBehavior) -> Training:
        return self._load(behavior, None)

    def load_beside(self, first: Training, step: int | None) -> Training:
        at = first.chosen_step if first.is_whole else step
        return self._load(first.stored, (first.stored.summary.steps or 0) if at is None else at)

    def _load(self, behavior: StoredBehavior, near: int | None) -> Training:
        """Load a run with the result of its checkpoint nearest to a step, or else with its best."""
        ranked = selection.rank_results(behavior, self.results, self.direction)
        if near is not None:
            ranked.sort(key=lambda r: (abs((step_on_curve(r[1]) or 0) - near), r[1].checkpoint_id))
        found = load_training(behavior, None)
        scale = benchmark_scale(behavior, self.name or "", self.direction)
        if not ranked:
            return _with_single_value(found, scale, None, None)
        return _with_single_value(found, scale, ranked[0][0], step_on_curve(ranked[0][1]))

    def statistic(self, step: int | None, first: Measure) -> str:
        if not self.has_choice:
            return "the result of its evaluated checkpoint"
        if first is self:
            return "the best result among its checkpoints"
        place = f"the step of {first.name}" if step is None else f"step {step:,}"
        return f"the result of its evaluated checkpoint nearest to {place}"


def step_on_curve(checkpoint: CheckpointRow) -> int | None:
    """Return a checkpoint's step in the unit of its run's curves, which may count epochs."""
    return checkpoint.step if checkpoint.curve_step is None else checkpoint.curve_step


def benchmark_scale(behavior: StoredBehavior, name: str, direction: Direction) -> Scale:
    """Return the key that groups a run's result on a benchmark with the results that it may be
    compared with.

    A benchmark with data of its own holds for any model. One such as `test_loss` is of each run's.
    """
    scale = Scale.of_model(behavior.run, behavior.summary)
    scale = scale._replace(metric=name, direction=direction, objective=None)
    if names_its_data(name):
        return scale if scale.behavior else scale._replace(task=None)
    if is_loss(name):
        return scale._replace(objective=objective_of(behavior.settings.values()))
    return scale


def doubt_about(
    scale: Scale, behaviors: Sequence[StoredBehavior], is_benchmark: bool = False
) -> str | None:
    """Say why runs of one scale may not be comparable on its metric, or return None."""
    name = scale.metric or ""
    if is_benchmark and names_its_data(name):
        return None
    if _may_mix_percent_and_fractions(name, behaviors):
        return "Some seem to give it in percent, and others as a fraction."
    return reason_for_doubt(scale, behaviors, is_loss=is_loss(name))


def _may_mix_percent_and_fractions(metric: str, behaviors: Sequence[StoredBehavior]) -> bool:
    """Return whether a metric such as accuracy exceeds 1 in the runs of only some scripts.

    Runs with the same setting keys are of one script, so a low one among them has only failed.
    """
    if not is_task_metric(metric) or direction_of(metric) != "max":
        return False
    scripts: dict[bool, set[frozenset[str]]] = {False: set(), True: set()}
    for each in behaviors:
        logged = (s.highest for s in each.series if metric_key(s.name) == metric_key(metric))
        if top := max(filter(None, logged), default=None):
            scripts[top > 1].add(frozenset(each.settings))
    fractions, percents = scripts[False], scripts[True]
    return bool(percents and (fractions - percents or frozenset() in fractions))


def _with_single_value(
    training: Training, scale: Scale, value: float | None, step: int | None
) -> Training:
    """Return a run with one value in place of its curve. Without a value, it is left out."""
    scale = scale._replace(framework=None)  # only steps depend on it
    found = replace(training, scale=scale, is_whole=True, chosen_step=step, cut_short=None)
    if value is not None:
        return replace(found, points=[(0, value)], exclusion=None)
    missing = LeftOut(ref=found.ref, reason="no metric", detail=f"has no value of {scale.metric}")
    scale = scale._replace(metric=None, direction=None, objective=None)
    return replace(
        found, scale=scale, points=[], exclusion=found.exclusion if found.is_empty else missing
    )


def find_measure(
    connection: sa.Connection,
    name: str | None,
    behaviors: Sequence[StoredBehavior],
    *,
    has_step: bool,
) -> Measure:
    """Look a name up as a curve, a function of one, a benchmark, a column or part of a curve.

    Without a step, a curve that only repeats final results is taken for those results.
    """
    if name is None:
        return Measure(None)
    points = {each: sum(s.points for s in each.series if s.name == name) for each in behaviors}
    is_curve = any(points.values())
    if is_curve and has_step:
        return Measure(name)
    if not is_curve and (found := AGGREGATE.fullmatch(name)):
        check_curve(behaviors, curve := found[2].strip("\"'"))
        return _Aggregate(name, cast(Any, found[1].lower()), curve)
    known = benchmarks.lookup(connection, name)
    if known := known or benchmarks.lookup(connection, name.removeprefix("evaluations.")):
        ids = [c.checkpoint_id for each in behaviors for c in each.checkpoints]
        results = current_values(connection, known.benchmark, ids)
        counts = {b: sum(c.checkpoint_id in results for c in b.checkpoints) for b in behaviors}
        if not is_curve or (known.direction and all(points[b] <= counts[b] for b in behaviors)):
            is_min = benchmarks.direction(connection, known.benchmark) == "min"
            has_choice = max(counts.values(), default=0) > 1
            return _Benchmark(known.benchmark, "min" if is_min else "max", results, has_choice)
    if is_curve:
        return _Aggregate(name, "only", name) if max(points.values()) == 1 else Measure(name)
    if name in BUILT_IN:
        if BUILT_IN[name].number is None or BUILT_IN[name].is_time:
            raise InvalidInputError(f"{name} is no number. To group by it, give --by {name}.")
        cells = column_values(connection, behaviors, [name])
        return _Column(name, {each: cast(float | None, cells[each][name]) for each in behaviors})
    check_curve(behaviors, name, [b.benchmark for b in benchmarks.list_benchmarks(connection)])
    return Measure(name)


def column_values(
    connection: sa.Connection, behaviors: Sequence[StoredBehavior], names: Sequence[str]
) -> dict[StoredBehavior, dict[str, Value]]:
    """Return each behavior's values of settings or columns, as `runs --columns` gives them."""
    keys = [(each.run_id, each.name if each.own(BehaviorRow) else None) for each in behaviors]
    runs = describe_runs(connection, keys, names)
    return {each: run.values for each, run in zip(behaviors, runs, strict=True)}
