"""Loads one metric across launches and back through parents: in full, for a chart, or tiny."""

import math
import shlex
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

import sqlalchemy as sa

from registry.curves.downsampling import keep_peaks, spread_evenly
from registry.errors import InvalidInputError, NotFoundError
from registry.query import settings
from registry.query.fields import find_metric
from registry.query.refs import Target, only_behavior
from registry.results import Point, Rows, Sparkline
from registry.store import values
from registry.store.facts import StoredBehavior, each_behavior
from registry.store.rows import among
from registry.store.tables import CheckpointRow, EdgeRow, PointRow, RunRow, SeriesRow

#: Of a longer curve, a chart reads an even sample, with the highest and the lowest point.
_MOST_READ = 4000
#: If a chart has more points, it draws their means, with their ranges.
_MOST_DRAWN = 1000
_ALL_STEPS = (-(2**63), 2**63 - 1)
#: The first and the last step that a chart shows.
Window: TypeAlias = tuple[int, int]
_SPARK_POINTS = 40
_SAMPLE = sa.select(PointRow.step, PointRow.value).where(
    PointRow.series_id == sa.bindparam("series_id"), among(PointRow.position, key="positions")
)


class Logged(NamedTuple):
    step: int
    value: float | None
    nonfinite: str | None
    logged_at: float | None
    launch: int
    abandoned: bool


@dataclass
class Stretch:
    """The points that one run adds to a curve that goes back through its parents."""

    behavior: StoredBehavior
    points: list[Logged]
    #: What to add to its steps to count them from the start of the whole line.
    shift: int


#: Loads the wanted points of a series, as rows of `_points_query`.
Reader: TypeAlias = Callable[[StoredBehavior, SeriesRow], Iterable[Any]]


def _points_query(series: SeriesRow) -> sa.Select[*tuple[Any, ...]]:
    cells = PointRow.table.c["step", "value", "nonfinite", "logged_at"]
    return (
        sa.select(*cells).where(PointRow.series_id == series.series_id).order_by(PointRow.position)
    )


def _every_point(behavior: StoredBehavior, series: SeriesRow) -> Iterable[Any]:
    """Load all points of a series, in logged order."""
    return behavior.facts.connection.execute(_points_query(series))


def load_curve(
    target: Target,
    metric: str | None = None,
    *,
    ancestors: bool = False,
    abandoned: bool = False,
    points: int | None = None,
) -> Rows[Point]:
    """Return a metric's points across launches. The default is the one that scores the run.

    `ancestors` continues it back through parents, as far as the forks' steps are known.
    `abandoned` adds the points that a resume went back on. `points` downsamples, keeping peaks.
    """
    if points is not None and points < 4:
        raise InvalidInputError(f"A downsampled curve needs at least 4 points, not {points}.")
    behavior, name = _choose_metric(target, metric, ancestors)
    stretches = _stretches(behavior, name, target.checkpoint, ancestors=ancestors)
    found = [
        (stretch, point)
        for stretch in stretches
        for point in stretch.points
        if not point.abandoned or (abandoned and stretch.behavior is behavior)
    ]
    before_sampling = {stretch.behavior for stretch, _ in found}
    if points is not None:
        found = [found[at] for at in keep_peaks([point.value for _, point in found], points)]
    sampled_out = before_sampling - {stretch.behavior for stretch, _ in found}
    return Rows(
        Point,
        [
            Point(
                run_id=stretch.behavior.run_id,
                run=stretch.behavior.run.name,
                behavior=stretch.behavior.name or None,
                name=name,
                launch=point.launch,
                step=point.step,
                total_step=point.step + stretch.shift,
                value=point.value,
                nonfinite=point.nonfinite,
                logged_at=values.moment(point.logged_at),
                abandoned=point.abandoned,
            )
            for stretch, point in found
        ],
        warnings=_left_out_warnings(stretches, name, sampled_out) if ancestors else (),
    )


def _choose_metric(
    target: Target, metric: str | None, ancestors: bool
) -> tuple[StoredBehavior, str]:
    """Return the behavior and the full name of the metric that a request for a curve means."""
    logging = [behavior for behavior in target.behaviors if behavior.series]
    if ancestors and not logging:  # then its parents' curves are all that there is
        logging = [each for each in target.behaviors if _nearest_logging(each).series]
    sources = {behavior: _nearest_logging(behavior) for behavior in logging}
    names = {series.name for source in sources.values() for series in source.series}
    curves = {behavior: source.summary.score_curve for behavior, source in sources.items()}
    if metric is None:
        scored = [behavior for behavior in logging if curves[behavior] in names]
        if not scored:
            hint = f"Choose one: {', '.join(sorted(names)[:20])}." if names else ""
            cause = "no metric that scores it" if names else "no curves on record"
            raise NotFoundError(f"{target.ref} has {cause}. {hint}".strip(), sorted(names))
        behavior = only_behavior(scored)
        return behavior, curves[behavior] or ""
    if ancestors and metric not in names:
        names |= {
            s.name
            for behavior in target.behaviors
            for p in _main_ancestors(behavior)
            for s in p[0].series
        }
    name = find_metric(values.text(metric), names, target.ref, curves.values())
    having = [
        behavior for behavior in logging if any(series.name == name for series in behavior.series)
    ]
    return only_behavior(having or target.behaviors), name


def _nearest_logging(behavior: StoredBehavior) -> StoredBehavior:
    """Return the behavior itself if it has curves, and else its nearest ancestor that has."""
    if behavior.series:
        return behavior
    return next((parent for parent, _ in _main_ancestors(behavior) if parent.series), behavior)


def _load_points(
    behavior: StoredBehavior, name: str, fork: CheckpointRow | None, end: int | None, read: Reader
) -> list[Logged]:
    """Load a metric's points up to step `end`, and mark those that a resume went back on.

    With a `fork`, the points that led to that checkpoint count, even if they were abandoned later.
    """
    saver = settings.launch_of(behavior, fork, None)
    numbers = {launch.launch_id: launch.launch for launch in behavior.launches}
    series = [s for s in behavior.series if s.name == name]
    is_last = saver is None or saver is behavior.launches[-1]
    if saver is not None:
        series = [s for s in series if numbers[s.launch_id] <= saver.launch]
    found: list[Logged] = []
    for each in series:
        launch, cut = numbers[each.launch_id], each.abandoned_from
        if cut is not None and not is_last:
            later = [s.first_step or 0 for s in series if numbers[s.launch_id] > launch]
            cut = min(later, default=None)
        found += [
            Logged(step, value, nonfinite, at, launch, cut is not None and step >= cut)
            for step, value, nonfinite, at in read(behavior, each)
            if end is None or step <= end
        ]
    return sorted(found, key=lambda point: point.step)


def _main_ancestors(behavior: StoredBehavior) -> list[tuple[StoredBehavior, EdgeRow]]:
    """List the main parents with their edges, as far back as the forks' steps are known."""
    found, seen = [], {behavior}
    while edge := behavior.main_edge:
        parent = behavior.facts.parent(edge)
        if parent is None or parent in seen or (edge.parent_step is None and not parent.is_model):
            break
        seen.add(behavior := parent)
        found.append((behavior, edge))
    return found


def _step_shifts(behavior: StoredBehavior) -> dict[StoredBehavior, int]:
    """Return the offsets that put the steps of a behavior and its main ancestors on one axis."""
    found, shift = {behavior: 0}, 0
    for parent, edge in _main_ancestors(behavior):
        found[parent] = shift = shift - (0 if edge.continues else edge.parent_step or 0)
    return {each: own - shift for each, own in found.items()}


def _stretches(
    behavior: StoredBehavior,
    name: str,
    upto: CheckpointRow | None,
    *,
    ancestors: bool,
    read: Reader = _every_point,
) -> list[Stretch]:
    """Load a metric's points as one segment per run: this one's, and with `ancestors` its parents',
    the root first."""
    end, shift = upto.step if upto else None, _step_shifts(behavior) if ancestors else {behavior: 0}
    stretches = [Stretch(behavior, _load_points(behavior, name, upto, end, read), shift[behavior])]
    if not ancestors:
        return stretches
    for parent, edge in _main_ancestors(behavior):
        child, fork = stretches[-1], edge.parent_step or 0
        if edge.continues:
            # The child may have brought the parent's points along.
            limits = [fork, *(point.step - 1 for point in child.points[:1])]
            end = min(limits if end is None else [*limits, end])
        else:
            end = fork
        saved = parent.facts.checkpoint(parent.run_id, edge.parent_checkpoint_id)
        stretches.append(
            Stretch(parent, _load_points(parent, name, saved, end, read), shift[parent])
        )
    return stretches[::-1]


def _left_out_warnings(
    stretches: list[Stretch], name: str, sampled_out: Collection[StoredBehavior] = ()
) -> Iterator[str]:
    """Yield why each ancestor that has no point in the curve is left out, nearest first."""
    line = {stretch.behavior for stretch in stretches}
    if len(stretches) > 1 and not stretches[-1].points:
        yield f"{stretches[-1].behavior.run.ref} itself has no point of {name}."
    for child, stretch in pairwise([*reversed(stretches), None]):
        assert child is not None
        for edge in child.behavior.own(EdgeRow):
            if not edge.is_main or stretch is None:
                yield _why_not_followed(child.behavior, edge, line)
        if stretch is None:
            continue
        if stretch.behavior in sampled_out:
            yield f"{stretch.behavior.run.ref} is left out: downsampling kept none of its points."
        elif all(point.abandoned for point in stretch.points):
            yield f"{stretch.behavior.run.ref} is left out: {_why_empty(stretch, child, name)}."


def _why_empty(parent: Stretch, child: Stretch, name: str) -> str:
    """Say why a parent adds no point to its child's curve."""
    logged = [series for series in parent.behavior.series if series.name == name]
    if not logged:
        cause = f"it did not log {name}" if parent.behavior.series else "it has no curves on record"
        edge = child.behavior.main_edge
        is_gap = edge is not None and edge.parent_step
        return cause + (", so its steps are a gap in the curve" if is_gap else "")
    edge, first = child.behavior.main_edge, min(series.first_step or 0 for series in logged)
    assert edge is not None
    if first > (edge.parent_step or 0):
        return (
            f"{child.behavior.run.ref} forked from it at step {edge.parent_step}, "
            f"before its first point at step {first}"
        )
    if edge.continues:
        return "the runs after it have their own points for those steps"
    return "it has no point on the way to the checkpoint that was loaded"


def _why_not_followed(child: StoredBehavior, edge: EdgeRow, line: set[StoredBehavior]) -> str:
    """Say why a curve does not go back along this edge."""
    parent, ref = child.facts.parent(edge), child.run.ref
    if parent is None:
        cause = "is outside the registry" if edge.is_external else "matches no run"
        return f"{edge.reference or 'A parent'} is left out: {ref} loaded it, and it {cause}."
    if parent in line:
        return f"{parent.run.ref} is a parent of {ref} too, and is in the curve only once."
    cause = (
        f"the step at which {ref} forked from it is unknown. "
        f"`registry link {shlex.join([child.ref, parent.ref])} --step STEP` sets it"
        if edge.is_main
        else f"the curve follows the main parent of {ref}"
    )
    who = "and its ancestors are" if parent.main_edge else "is"
    return f"{parent.run.ref} {who} left out: {cause}."


def list_sparklines(connection: sa.Connection, run_ids: Sequence[int]) -> Rows[Sparkline]:
    """Return a small score curve for each of these runs that has one."""
    found = []
    is_asked = among(RunRow.run_id, [run_id for run_id in run_ids if 0 < run_id < 2**63])
    leads = sa.select(RunRow.run_id, RunRow.lead_behavior).where(is_asked).order_by(RunRow.run_id)
    for behavior in each_behavior(connection, connection.execute(leads).all()):
        if points := _sample_score_curve(behavior):
            kept = [points[at] for at in keep_peaks([v for _, v in points], _SPARK_POINTS)]
            steps, numbers = zip(*kept, strict=True)
            name = behavior.summary.score_curve or ""
            found.append(Sparkline(run_id=behavior.run_id, name=name, steps=steps, numbers=numbers))
    return Rows(Sparkline, found)


def _sample_score_curve(behavior: StoredBehavior) -> list[tuple[int, float]]:
    """Load evenly spaced points of the score curve, with its highest and lowest."""
    points: dict[int, float] = {}
    for series in behavior.series:
        if series.name == behavior.summary.score_curve:
            positions = spread_evenly(series.points, 3 * _SPARK_POINTS)
            given = {"series_id": series.series_id, "positions": positions}
            logged = behavior.facts.connection.execute(_SAMPLE, given)
            extremes = [(series.lowest_step, series.lowest), (series.highest_step, series.highest)]
            end = series.abandoned_from
            for step, value in [*logged, *extremes]:
                if step is not None and value is not None and (end is None or step < end):
                    points[step] = value
    return sorted(points.items())


@dataclass(frozen=True)
class Line:
    """A line of a chart: one run's part of the curve, or the abandoned points of one launch."""

    run_id: int
    ref: str
    is_abandoned: bool
    steps: list[int]
    times: list[float | None]
    #: None is NaN or infinite. With `lows` and `highs`, each is the mean of several points.
    values: list[float | None]
    lows: list[float | None] | None
    highs: list[float | None] | None


@dataclass(frozen=True)
class Plot:
    lines: list[Line]
    #: How many points were logged in its steps, and whether some of those were not read.
    logged: int
    is_sampled: bool
    #: What to add to the run's own steps to get those of the lines.
    shift: int
    warnings: list[str]


def chart_curve(
    behavior: StoredBehavior, name: str, *, ancestors: bool, window: Window | None
) -> Plot:
    """Load a curve for a chart. The work follows the chart's width, and not the curve's length."""
    offsets = _step_shifts(behavior) if ancestors else {behavior: 0}
    forks = {p: e.parent_step for p, e in _main_ancestors(behavior)} if ancestors else {}
    steps = {each: _own_steps(window, shift, forks.get(each)) for each, shift in offsets.items()}
    spans = {
        series.series_id: _positions(each, series, steps[each])
        for each in offsets
        for series in each.series
        if series.name == name
    }
    logged = sum(map(len, spans.values()))
    stride = max(1, math.ceil(logged / _MOST_READ))

    def read(owner: StoredBehavior, series: SeriesRow) -> Sequence[Any]:
        """Load a sample of one series' points within the chart's window."""
        return _sample(owner.facts.connection, series, spans[series.series_id], stride)

    stretches = _stretches(behavior, name, None, ancestors=ancestors, read=read)
    width = math.ceil(sum(len(each.points) for each in stretches) / _MOST_DRAWN)
    omitted = _left_out_warnings(stretches, name) if ancestors else ()
    return Plot(
        lines=[line for each in stretches for line in _lines(each, behavior, width)],
        logged=logged,
        is_sampled=stride > 1,
        shift=offsets[behavior],
        warnings=[] if window else [*_not_finite_warnings(stretches), *omitted],
    )


def _own_steps(window: Window | None, shift: int, fork: int | None) -> Window:
    """Convert a chart's window to one run's own steps, ending at its child's fork."""
    first, last = (step - shift for step in window) if window else _ALL_STEPS
    last = last if fork is None else min(last, fork)
    lowest, highest = _ALL_STEPS
    return min(max(first, lowest), highest), min(max(last, lowest), highest)


def _not_finite_warnings(stretches: Sequence[Stretch]) -> Iterator[str]:
    """Yield where each run is first NaN or infinite, which a line of means would hide."""
    for each in stretches:
        steps = (point.step for point in each.points if point.value is None and not point.abandoned)
        if (step := next(steps, None)) is not None:
            yield f"In {each.behavior.ref} it is NaN or infinite, first at step {step:,}."


def _positions(behavior: StoredBehavior, series: SeriesRow, steps: Window) -> range:
    """Return the positions of a series' points that lie within these steps."""
    first, last = steps
    if first <= (series.first_step or 0) and (series.last_step or 0) <= last:
        return range(series.points)
    ends = sa.select(sa.func.min(PointRow.position), sa.func.max(PointRow.position))
    inside = (PointRow.series_id == series.series_id) & PointRow.step.between(first, last)
    low, high = behavior.facts.connection.execute(ends.where(inside)).one()
    return range(0) if low is None else range(low, high + 1)


def _sample(
    connection: sa.Connection, series: SeriesRow, span: range, stride: int
) -> Sequence[Any]:
    """Load every `stride`th point in `span`, with the extremes and the first NaN among them."""
    if not span:
        return []
    query = _points_query(series)
    if stride == 1:
        return connection.execute(query.where(PointRow.position.between(span[0], span[-1]))).all()
    positions = [*span[::stride], span[-1]]
    found = connection.execute(query.where(among(PointRow.position, positions))).all()
    landmarks = {
        series.lowest_step: series.lowest,
        series.highest_step: series.highest,
        series.nonfinite_step: None,
    }
    sampled = {point.step for point in found}
    missed = (s for s in landmarks.keys() - sampled if s and min(sampled) < s < max(sampled))
    return [*found, *((step, landmarks[step], None, None) for step in missed)]


def _lines(stretch: Stretch, asked: StoredBehavior, width: int) -> list[Line]:
    """Build the chart lines for one run's segment of a curve. The run `asked` for also gets one for
    each abandoned launch."""
    by_launch: dict[int | None, list[Logged]] = defaultdict(list)
    for point in stretch.points:
        if not point.abandoned or stretch.behavior is asked:
            by_launch[point.launch if point.abandoned else None].append(point)
    return [_line(stretch, points, width) for points in by_launch.values()]


def _line(stretch: Stretch, points: list[Logged], width: int) -> Line:
    """Average each `width` points into one. The first and the last stay as they were logged."""
    count = len(points)
    edges = sorted({0, *range(1, count - 1, width), count - 1, count})
    bins = [points[start:end] for start, end in pairwise(edges)]
    finite = [[point.value for point in each if point.value is not None] for each in bins]
    times = ((p.logged_at for p in each[len(each) // 2 :] + each if p.logged_at) for each in bins)
    is_thinned = len(bins) < count
    return Line(
        run_id=stretch.behavior.run_id,
        ref=stretch.behavior.run.ref,
        is_abandoned=points[0].abandoned,
        steps=[each[len(each) // 2].step + stretch.shift for each in bins],
        times=[next(known, None) for known in times],
        # Each is divided first, since a sum could overflow.
        values=[sum(value / len(each) for value in each) if each else None for each in finite],
        lows=[min(each, default=None) for each in finite] if is_thinned else None,
        highs=[max(each, default=None) for each in finite] if is_thinned else None,
    )
