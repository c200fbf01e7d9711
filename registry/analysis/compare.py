"""Ranks groups of runs by their mean over seeds, on one metric or several."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import sqlalchemy as sa

from registry.analysis import seeds
from registry.analysis.at_step import Measurement, common_step, last_steps, measure, verdict
from registry.analysis.estimates import NO_INTERVAL
from registry.analysis.grouping import Grouping
from registry.analysis.measures import Measure, doubt_about, find_measure
from registry.analysis.trainings import Training, by_scale
from registry.base.comparable import Scale
from registry.base.wording import as_sequence, list_some
from registry.curves.metrics import direction_of
from registry.errors import InvalidInputError
from registry.query.refs import Ref
from registry.query.runs import select_behaviors, split_names
from registry.results import BandPoint, Group, LeftOut, Measured, Rows, Summary
from registry.store import values

_BAND_POINTS = 25
#: A run that did not finish counts in a metric of the whole run once it has come this far,
#: as a share of the longest run of its group.
_FAR_ENOUGH = 0.9


def compare(
    connection: sa.Connection,
    refs: Sequence[Ref],
    where: str | None,
    metrics: Sequence[str],
    step: int | None,
    by: Sequence[str],
    ignore: Sequence[str],
) -> Rows[Group]:
    """Group runs with equal settings, and rank the groups by the first metric, best first.

    Runs that cannot be compared, such as those of another metric or task, are ranked apart.
    """
    selected = list(select_behaviors(connection, refs, where))
    behaviors = [each for each in selected if not each.is_model]
    curves = {row.name for each in behaviors for row in each.series}  # a name may have a comma
    asked = (n for m in as_sequence(metrics) for n in ([m] if m in curves else split_names(m)))
    names: Sequence[str | None] = list(dict.fromkeys(asked)) or [None]
    measures = [
        find_measure(connection, name, behaviors, has_step=step is not None) for name in names
    ]
    if step is not None and not measures[0].is_curve:
        raise InvalidInputError(f"{names[0]} is one value of a whole run, so it takes no step.")
    grouping = Grouping(connection, behaviors, split_names(by), split_names(ignore))
    scales = by_scale(behaviors, measures[0].load, across_projects=bool(refs))
    grouped = grouping.groups(scales)
    everyone = [members for found in grouped.values() for members in found]
    varying = grouping.varying_keys([members[0] for members in everyone])
    groups: list[Group] = []
    warnings = list(grouping.warnings(everyone))
    for scale, found in grouped.items():
        ranking = _Ranking(scale, measures, grouping, varying[scale.behavior])
        groups += ranking.rank(found, step)
        warnings += ranking.warnings()
    named = {ref for group in groups for ref in group.runs}
    if empty := [each.ref for found in scales.values() for each in found if each.ref not in named]:
        warnings.append(f"Left out, with no point and no checkpoint: {list_some(empty, 10)}.")
    if models := [each.ref for each in selected if each.is_model]:
        warnings.append(f"Left out, since no training wrote them: {list_some(models, 10)}.")
    return Rows(Group, groups, warnings=warnings)


@dataclass
class _Ranking:
    """Measures and ranks the groups of one set of comparable runs."""

    scale: Scale
    measures: Sequence[Measure]
    grouping: Grouping
    #: The keys of the settings that set groups apart.
    varying: Sequence[str]

    def __post_init__(self) -> None:
        #: For each metric after the first, the objectives that its runs have.
        self._objectives: dict[str, set[str | None]] = {}

    def rank(self, groups: Sequence[Sequence[Training]], step: int | None) -> Iterator[Group]:
        """Yield the groups best first, each with its difference from the best.

        Groups with no value come last, without a rank.
        """
        if step is None and self.measures[0].is_curve:
            everyone = [each for members in groups for each in members]
            step = common_step(everyone)
            ranges = [each.step_range for each in everyone if each.points]
            if step is not None and ranges[1:] and sum(a <= step <= b for a, b in ranges) == 1:
                # No two runs share a step, so each group is measured at its own, and has no rank.
                for members in sorted(groups, key=lambda members: members[0].ref):
                    yield self._describe(members, common_step(members))[0]
                return
        described = [self._describe(members, step) for members in groups]
        ranked = [(group, found.sample()) for group, found in described if found.levels]
        sign = 1 if self.scale.direction == "min" else -1
        ranked.sort(key=lambda pair: (sign * pair[1].mean, pair[0].runs))
        counted = [each.stored for _, found in described for each in found.levels]
        caveat = (
            doubt_about(self.scale, counted, self.measures[0].is_benchmark) if ranked[1:] else None
        )
        samples = [sample for _, sample in ranked]
        # A lone run at the top would leave every group without an interval.
        best = next((at for at, sample in enumerate(samples) if sample.size > 1), 0)
        differences = chain(seeds.from_best(samples[: best + 1]), seeds.from_best(samples[best:]))
        for at, (group, _) in enumerate(ranked):
            steady = None if step is None else group.score
            group = replace(group, rank=at + 1, steady_score=steady, caveat=caveat)
            if at:
                difference, interval = next(differences)
                low, high, method = interval or NO_INTERVAL
                group = replace(group, difference=values.number(difference), method=method)
                group = replace(group, difference_low=low, difference_high=high)
                against = best + 1 if at > best else 1
                group = replace(group, verdict=verdict(interval), against=against)
            yield group
        unranked = (group for group, found in described if not found.levels)
        yield from sorted(unranked, key=lambda group: group.runs)

    def warnings(self) -> Iterator[str]:
        """Yield a warning for each further metric that is a loss under several objectives."""
        for name, objectives in self._objectives.items():
            if len(objectives) > 1:
                listed = list_some(sorted(each or "the default" for each in objectives))
                yield f"{name} does not compare, since its objective differs: {listed}."

    def _describe(self, members: Sequence[Training], step: int | None) -> tuple[Group, Measurement]:
        """Summarize one group's runs. Returns the `Group` without a rank, and each run's score."""
        found = _measure(_without_unfinished(members), step)
        first, counted = members[0], sorted(found.levels, key=lambda each: each.ref)
        summaries = [self._summarize(self.measures[0], self.scale.metric, found, step)]
        for other in self.measures[1:]:
            beside = [other.load_beside(each, step) for each in counted]
            own = _measure(beside, step)
            name = other.name or ""
            self._objectives.setdefault(name, set()).update(t.scale.objective for t in own.levels)
            summaries.append(self._summarize(other, name, own, step))
        lead, cells = summaries[0], self.grouping.settings_of(first)
        numbers = [each.points[each.nearest(step or 0)][1] for each in counted]
        earlier = self.grouping.earlier_of(first)
        group = Group(
            **self.scale._asdict(),
            settings={key: cells[key].value for key in self.varying if key in cells},
            score=lead.score,
            low=lead.low,
            high=lead.high,
            statistic=lead.statistic if counted else None,
            parent=self.grouping.parent_of(first),
            step=step,
            count=len(numbers),
            seeds=len({each.seed for each in counted if each.seed}),
            mean=values.number(statistics.mean(numbers)) if numbers else None,
            std=_standard_deviation(numbers),
            min=min(numbers, default=None),
            max=max(numbers, default=None),
            runs=tuple(sorted(each.ref for each in members if not each.is_empty)),
            changed_settings=tuple(sorted({key for each in earlier for key in each.settings})),
            measured=tuple(_describe_run(each, found.levels[each].value) for each in counted),
            left_out=tuple(sorted(found.left_out, key=lambda each: each.ref)),
            band=tuple(point for point in lead.band if point.low is not None),
            summaries=tuple(summaries) if counted else (),
            values=dict(_columns(summaries)) if summaries[1:] and counted else {},
        )
        return group, found

    def _summarize(
        self, metric: Measure, name: str | None, found: Measurement, step: int | None
    ) -> Summary:
        """Return the mean over seeds of one metric, with its interval."""
        sample = found.sample() if found.levels else None
        stated = next((each.scale.direction for each in found.levels), None)
        low, high, _ = (sample and seeds.mean(sample).interval()) or NO_INTERVAL
        return Summary(
            metric=name or "",
            direction=stated or direction_of(name or ""),
            statistic=metric.statistic(step, self.measures[0]),
            score=sample.mean if sample else None,
            low=low,
            high=high,
            scores=tuple(sample.scores.values()) if sample else (),
            band=tuple(_confidence_band([each for each in found.levels if not each.is_whole])),
        )


def _measure(trainings: Sequence[Training], step: int | None) -> Measurement:
    """Take each run's smoothed score at a step, or its one value, as of a benchmark."""
    return measure(trainings, 0 if any(each.is_whole for each in trainings) else step)


def _without_unfinished(members: Sequence[Training]) -> list[Training]:
    """Exclude runs that broke off early from a metric of the whole run, which they would skew."""
    longest = max(each.stored.summary.steps or 0 for each in members)
    found = []
    for each in members:
        status, steps = each.stored.run.status, each.stored.summary.steps or 0
        is_short = status not in ("finished", "unknown") and steps < _FAR_ENOUGH * longest
        if each.is_whole and each.points and is_short:
            detail = f"has reached step {steps:,} of {longest:,} ({status})"
            each = replace(
                each, exclusion=LeftOut(ref=each.ref, reason="unfinished", detail=detail)
            )
        found.append(each)
    return found


def _describe_run(training: Training, score: float) -> Measured:
    stored = training.stored
    return Measured(
        run_id=stored.run_id,
        ref=training.ref,
        seed=training.seed,
        score=score,
        steady_score=None if training.is_whole else score,
        last_step=(stored.summary.steps or 0) if training.is_whole else training.points[-1][0],
        status=stored.run.status,
    )


def _columns(summaries: Sequence[Summary]) -> Iterator[tuple[str, float | None]]:
    """Yield each metric's score and the ends of its interval, under names for columns."""
    for each in summaries:
        yield each.metric, each.score
        yield f"{each.metric}_low", each.low
        yield f"{each.metric}_high", each.high


def _confidence_band(trainings: Sequence[Training]) -> Iterator[BandPoint]:
    """Yield a group's mean smoothed score and its 95% interval at evenly spaced steps.

    It covers only the steps that all runs share, so that no run's end shows as a jump.
    """
    if not trainings:
        return
    first, last = max(each.points[0][0] for each in trainings), min(last_steps(trainings))
    count = min(_BAND_POINTS, *(len(each.points) for each in trainings))
    for step in sorted({first + (last - first) * at // max(count - 1, 1) for at in range(count)}):
        levels = {each: level for each in trainings if (level := each.level(step))}
        if len(levels) == len(trainings):
            mean = seeds.mean(Measurement(levels).sample())
            low, high, _ = mean.interval() or NO_INTERVAL
            yield BandPoint(step=step, steady_score=mean.value, low=low, high=high)


def _standard_deviation(numbers: list[float]) -> float | None:
    try:
        return statistics.stdev(numbers)
    except (statistics.StatisticsError, OverflowError):
        return None
