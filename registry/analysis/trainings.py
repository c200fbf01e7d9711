"""Loads the settings, seed and curve of each run for a comparison, and groups the runs by scale."""

import bisect
import math
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple

from registry.base.comparable import Scale, objective_of
from registry.base.traits import Traits
from registry.curves.metrics import direction_of, is_loss, metric_key
from registry.curves.metrics import find_metric as same_metric
from registry.curves.smoothing import Level, SteadyCurve
from registry.errors import NotFoundError
from registry.query import optimizer_groups, settings
from registry.query.fields import find_metric, unknown_metric
from registry.results import LeftOut
from registry.store.facts import Cell, StoredBehavior, comparable
from registry.store.tables import FindingRow, MarkRow

#: Settings that cannot change a score, besides each trainer's own bookkeeping.
_NO_EFFECT_ON_SCORE = Traits(
    bookkeeping=(
        *("/experiment.name", "/experiment.id", "/run.name", "/run.id", "/logger.*"),
        *(
            f"{what}_{how}"
            for what in ("log", "eval", "print")
            for how in ("freq", "interval", "every")
        ),
        *("eval_steps", "eval_strategy", "evaluation_strategy", "do_eval", "eval_on_start"),
        *("save_every", "save_strategy", "logging_strategy", "*eval_batch_size", "disable_tqdm"),
    )
)


class EarlierSettings(NamedTuple):
    """Values that were in force up to step `until`, before a resume changed them."""

    until: int
    settings: dict[str, Cell]


@dataclass(eq=False)
class Training:
    """One behavior of one run, with what a comparison needs to know of it."""

    stored: StoredBehavior
    ref: str
    scale: Scale
    #: As last launched, without seeds and bookkeeping.
    settings: dict[str, Cell]
    #: Whether its settings include the rates of optimizer groups, which only saved files give.
    has_rates: bool
    #: Settings that it had before a resume changed them, in the order of steps.
    earlier: list[EarlierSettings]
    seed: str | None
    points: list[tuple[int, float]]
    #: Set if it cannot be compared at any step.
    exclusion: LeftOut | None = None
    #: Untouched copies of its folder.
    copies: list[LeftOut] = field(default_factory=list)
    #: Set if its points end before its log does: at a NaN, or at a change of settings.
    cut_short: LeftOut | None = None
    #: Set for a metric of the whole run. Its one value is then the only point, at step 0.
    is_whole: bool = False
    #: For such a metric, the step that the value is from, if it has one.
    chosen_step: int | None = None
    _levels: dict[int, Level | None] = field(default_factory=dict, init=False)

    def level(self, step: int) -> Level | None:
        """Return the smoothed score at a step, or None if no point is near it."""
        if step not in self._levels:
            self._levels[step] = self.steady.at(step)
        return self._levels[step]

    @cached_property
    def steady(self) -> SteadyCurve:
        """Return the run's smoothed curve, from which its steady scores are read."""
        return SteadyCurve(self.points)

    @cached_property
    def step_range(self) -> tuple[float, float]:
        """Return the first and last step that the run has a value for, widened by half the gap
        between points."""
        if not self.points:
            return math.inf, -math.inf
        first, last = self.points[0][0], self.points[-1][0]
        slack = (last - first) / max(len(self.points) - 1, 1) / 2
        return first - slack, last + slack

    @property
    def is_empty(self) -> bool:
        """Return whether the run has no points and no checkpoints."""
        return not (self.stored.series or self.stored.checkpoints)

    @property
    def has_unknown_start(self) -> bool:
        """Return whether the run has no known parent, though its weights suggest one."""
        return any(row.rule == "likely-parent" for row in self.stored.own(FindingRow))

    @property
    def seed_key(self) -> Hashable:
        """Return a key that is equal for runs with the same seed and the same parent."""
        return (self.seed, self.parent) if self.seed else self

    def nearest(self, step: int) -> int:
        """Return the index of the point nearest to a step."""
        after = bisect.bisect_left(self.points, step, key=lambda point: point[0])
        close = [at for at in (after - 1, after) if 0 <= at < len(self.points)]
        return min(close, key=lambda at: abs(self.points[at][0] - step))

    @cached_property
    def parent(self) -> str | None:
        """Return the run's parent as RUN@STEP or an outside name, or None if it has none."""
        edge, facts = self.stored.main_edge, self.stored.facts
        if edge is None or (parent := facts.parent(edge)) is None:
            return edge.reference if edge else None
        saved = facts.checkpoint(parent.run_id, edge.parent_checkpoint_id)
        if saved and len(parent.at_step.get(saved.step, ())) > 1:  # the step does not say which
            return facts.checkpoint_ref(saved)
        name = parent.run.ref
        return name if edge.parent_step is None else f"{name}@{edge.parent_step}"


def settings_key(cells: Mapping[str, Cell]) -> Hashable:
    """Return a hashable value that is equal for equal settings."""
    return frozenset((key, comparable(cell)) for key, cell in cells.items())


def by_scale(
    behaviors: Iterable[StoredBehavior],
    load: Callable[[StoredBehavior], Training],
    *,
    across_projects: bool,
) -> dict[Scale, list[Training]]:
    """Load runs, and group those that may be compared. Runs without the metric come last.

    A copied folder counts once, and a model that was not trained does not count. With
    `across_projects`, runs of different projects can share a group.
    """
    originals: dict[Hashable, Training] = {}
    behaviors = (each for each in behaviors if not each.is_model)
    # A log keeps its mark as it grows, so of an original and its backup the longer one counts.
    for behavior in sorted(behaviors, key=lambda b: (-(b.summary.steps or 0), b.is_copy)):
        marks = frozenset(mark.mark for mark in behavior.facts.of(MarkRow, behavior.run_id))
        key = (marks or behavior.run_id, behavior.name)
        if original := originals.get(key):
            how = "a copy of" if behavior.is_copy else "the same training as"
            detail = f"is {how} {original.ref}"
            ref = behavior.ref
            original.copies.append(LeftOut(ref=ref, reason="copy", detail=detail))
        else:
            originals[key] = load(behavior)
    trainings = sorted(originals.values(), key=lambda each: each.stored.run_id)
    spellings: dict[str, str] = {}
    for each in trainings:
        if name := each.scale.metric:
            each.scale = each.scale._replace(metric=spellings.setdefault(metric_key(name), name))
    # A direction that a trainer states goes before one that the metric's name suggests.
    stated = {
        (t.scale.project, t.scale.metric): t.scale.direction
        for t in trainings[::-1]
        if t.scale.direction
    }
    found = defaultdict(list)
    for each in trainings:
        project, name, direction = each.scale.project, each.scale.metric, each.scale.direction
        if name is not None and direction is None:
            direction = stated.get((project, name)) or direction_of(name) or "max"
        each.scale = each.scale._replace(direction=direction)
        found[each.scale._replace(project=None) if across_projects else each.scale].append(each)
    named = {
        scale._replace(project=members[0].scale.project)
        if len({each.scale.project for each in members}) == 1
        else scale: members
        for scale, members in found.items()
    }
    return {scale: named[scale] for scale in sorted(named, key=_scale_order)}


def _scale_order(scale: Scale) -> tuple[bool, list[str]]:
    """Return a sort key for sets of comparable runs: by name, those with no metric last."""
    return scale.metric is None, [part or "" for part in scale]


def load_training(behavior: StoredBehavior, metric: str | None) -> Training:
    """Load a behavior's curve of `metric`, or else of its score, with its settings and seed."""
    traits, summary, ref = behavior.traits, behavior.summary, behavior.ref
    name, points = _metric_curve(behavior, metric)
    is_own = metric is None or name == (summary.score_curve or summary.score_name)
    direction: Literal["max", "min"] | None = None
    if name and is_own and summary.score_direction:
        direction = "min" if summary.score_direction == "min" else "max"
    own: dict[str, Cell] = {}
    seeds = []
    edge = behavior.main_edge
    parent_path = edge.reference if edge and edge.parent_run_id else None
    for key, cell in behavior.settings.items():
        if cell.value in (None, "", parent_path):  # the parent is compared in its own right
            continue
        if traits.is_seed(key):
            if cell.value and cell.value != traits.unset_seed:
                seeds.append((key, cell.value))
        elif not (traits.is_bookkeeping(key) or _NO_EFFECT_ON_SCORE.is_bookkeeping(key)):
            own[_without_addresses(key)] = _comparable_cell(cell)
    rates = optimizer_groups.initial_rates(behavior)
    objective = objective_of(behavior.settings.values()) if name and is_loss(name) else None
    scale = Scale.of_curve(behavior.run, summary)
    found = Training(
        stored=behavior,
        ref=ref,
        scale=scale._replace(metric=name, direction=direction, objective=objective),
        settings=own | rates,
        has_rates=bool(rates),
        earlier=_earlier_settings(behavior, name, own),
        seed=", ".join(value for _, value in sorted(seeds)) or None,
        points=points,
    )
    broken = [
        s.nonfinite_step
        for s in behavior.series
        if s.name == name and s.nonfinite_step is not None and s.abandoned_from is None
    ]
    if broken and (not points or max(broken) > points[-1][0]):
        detail = f"is not finite from step {max(broken):,}"
        found.cut_short = LeftOut(ref=ref, reason="not finite", detail=detail)
    if found.is_empty:
        found.exclusion = LeftOut(ref=ref, reason="empty", detail="has no point and no checkpoint")
    elif not points:
        detail = f"has no value of {name or metric}" if name or metric else "has no score"
        found.exclusion = found.cut_short or LeftOut(ref=ref, reason="no metric", detail=detail)
    return found


def _without_addresses(text: str) -> str:
    """Drop the memory addresses in Python's descriptions of objects, which differ in each run."""
    return re.sub(r" at 0x[0-9a-fA-F]+>", ">", text) if " at 0x" in text else text


def _comparable_cell(cell: Cell) -> Cell:
    """Return a setting's value without memory addresses."""
    text = _without_addresses(cell.value or "")
    return cell if text == cell.value else settings.SettingValue(text, None)


def curve_named(behavior: StoredBehavior, metric: str) -> str | None:
    """Return the behavior's curve that a name, another spelling or a part of it means, if any."""
    names = {series.name for series in behavior.series}
    try:
        return find_metric(metric, names, behavior.run.ref, [behavior.summary.score_curve])
    except NotFoundError:
        return same_metric(names, [metric])


def check_curve(
    behaviors: Sequence[StoredBehavior], metric: str | None, benchmarks: Sequence[str] = ()
) -> None:
    """Raise `NotFoundError` if runs have output and none has this curve. It suggests names."""
    is_any = any(each.series or each.checkpoints for each in behaviors)
    if metric is not None and is_any and not any(curve_named(each, metric) for each in behaviors):
        names = {row.name for each in behaviors for row in each.series}
        raise unknown_metric(metric, {*names, *benchmarks}, "these runs")


def _metric_curve(
    behavior: StoredBehavior, metric: str | None
) -> tuple[str | None, list[tuple[int, float]]]:
    """Return the name and points of the curve to compare by.

    Without `metric` it is the score curve, or else the scores of the checkpoints.
    """
    if metric is not None:
        found = curve_named(behavior, metric)
        return found, behavior.curve(found) if found else []
    name = behavior.summary.score_curve or behavior.summary.score_name
    if name and (points := behavior.curve(name)):
        return name, points
    scores = {
        c.step: c.score for c in behavior.checkpoints if c.step is not None and c.score is not None
    }
    return behavior.summary.score_name, sorted(scores.items())


def _earlier_settings(
    behavior: StoredBehavior, metric: str | None, last: Mapping[str, Cell]
) -> list[EarlierSettings]:
    """Find the settings that changed between launches, and the step they held until."""
    if len(behavior.launches) < 2:
        return []
    found: list[EarlierSettings] = []
    before: Mapping[str, Cell] = {}
    reached = None
    for launch in behavior.launches:
        now = settings.of_launch(behavior, launch) or before
        changed = {
            key: cell
            for key, cell in before.items()
            if key in now and key in last and comparable(cell) != comparable(now[key])
            if not behavior.traits.is_length(key)
        }
        if changed and reached is not None:
            found.append(EarlierSettings(reached, changed))
        before = now
        for series in behavior.series:
            if series.launch_id == launch.launch_id and series.name == metric:
                reached = next((step for step, _ in reversed(behavior.points(series))), reached)
    return found


def segment_after(training: Training, after: int | None, shift: int = 0) -> Training:
    """Cut a run down to its part after a step, up to its next change of settings.

    `shift` is subtracted from its steps. Settings that only set the length of training are dropped.
    """
    ahead = [each for each in training.earlier if after is None or each.until > after]
    cells, cut_short = dict(training.settings), training.cut_short
    for each in reversed(ahead):
        cells |= each.settings
    first, last = -math.inf if after is None else after, ahead[0].until if ahead else math.inf
    if ahead and training.points and training.points[-1][0] > last:
        detail = f"changed {', '.join(sorted(ahead[0].settings))} after step {last:,}"
        cut_short = LeftOut(ref=training.ref, reason="settings changed", detail=detail)
    points = training.points
    if ahead or after is not None:
        points = [(step - shift, value) for step, value in points if first < step <= last]
    is_length = training.stored.traits.is_length
    cells = {key: cell for key, cell in cells.items() if not is_length(key)}
    return replace(training, settings=cells, earlier=[], points=points, cut_short=cut_short)
