"""Estimates how much each change of settings moved the steady score.

Only runs with one starting point are paired, and runs from two published models only if nothing
else differs. With more than five values of a setting, each is held against its neighbours and the
usual value. Each change has its own step. A run whose settings changed at a resume counts up to
there.

How long to train is no setting here, even though a schedule may depend on it. Where the settings
give no learning rate, those of named optimizer groups stand in, as in `group[actor].lr`.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from functools import cache
from typing import get_args

from registry.analysis import random_search, seeds
from registry.analysis.at_step import (
    Measurement,
    StepRange,
    common_step,
    default_step,
    last_steps,
    measure,
    verdict,
)
from registry.analysis.configurations import (
    Configuration,
    Keys,
    MatchedPair,
    SettingsChange,
    by_start,
    matched_pairs,
)
from registry.analysis.measures import Measure, doubt_about
from registry.analysis.trainings import Training, by_scale, check_curve, curve_named
from registry.base.comparable import Scale
from registry.base.wording import list_some
from registry.errors import InvalidInputError
from registry.query.fields import AGGREGATE
from registry.results import Effect, LeftOut, Rows, Verdict
from registry.store import values
from registry.store.facts import StoredBehavior, comparable


def effects(
    behaviors: Sequence[StoredBehavior],
    metric: str | None = None,
    step: int | None = None,
    *,
    across_projects: bool = False,
) -> Rows[Effect]:
    """Estimate how each change of settings moved the score, among comparable runs.

    Within a scale, effects beyond seed noise come first, with the largest on top.
    """
    if (
        metric
        and AGGREGATE.fullmatch(metric)
        and not any(curve_named(b, metric) for b in behaviors)
    ):
        raise InvalidInputError(f"Effects are measured on a curve. `compare` takes {metric}.")
    check_curve(behaviors, metric)
    found, warnings = [], []
    scales = by_scale(behaviors, Measure(metric).load, across_projects=across_projects)
    for scale, members in scales.items():
        changes = _measure_changes(members, metric, step)
        if (
            changes
            and scale.metric
            and (doubt := doubt_about(scale, [each.stored for each in members]))
        ):
            warnings.append(f"The runs by {scale.metric} may not compare. {doubt}")
        among = sum(bool(change.estimate and change.estimate.variances) for change in changes)
        found += sorted(
            (_describe_effect(scale, change, among) for change in changes), key=_effect_order
        )
    everyone = (each for members in scales.values() for each in members)
    if unknown := [each.ref for each in everyone if each.has_unknown_start and each.points]:
        warnings.append(
            f"Left out, since they seem to have an unrecorded parent: {list_some(unknown)}. "
            "`registry check --rule likely-parent` suggests some."
        )
    return Rows(Effect, found, warnings=warnings)


def _effect_order(effect: Effect) -> tuple[int, bool, float, Keys]:
    """Return a sort key that orders effects by verdict, and then the largest first."""
    size = abs(effect.change or 0)
    return get_args(Verdict).index(effect.verdict), effect.change is None, -size, effect.settings


def _measure_changes(
    members: Sequence[Training], metric: str | None, step: int | None
) -> list[SettingsChange]:
    """Find the changes of settings among comparable runs, and estimate each one's effect."""
    starts = by_start(members, metric)
    matched: list[MatchedPair] = []
    trends: list[SettingsChange] = []
    for configs in starts.values():
        own, searched = _pairs_and_trends([config for config in configs if config.has_points], step)
        matched += own
        trends += searched
    changes = _group_into_changes(matched)
    common = common_step(members)
    repeated = [config for configs in starts.values() for config in configs if config.trainings[1:]]

    @cache
    def pooled_variance(at: int | None) -> seeds.Pool:
        """Pool the seed variance of all repeated configurations at a step."""
        found = (measure(config.trainings, at) for config in repeated)
        return seeds.pool(each.sample() for each in found if each.levels)

    for change in changes.values():
        change.step = _comparison_step(change.matched, common) if step is None else step
        _collect_samples(change)
        if change.samples:
            has_repeats = any(a.size > 1 and b.size > 1 for a, b in change.samples)
            others = pooled_variance(change.step) if has_repeats else seeds.Pool()
            change.estimate = seeds.difference(change.samples, others)
    used = {config for match in matched for config in match[1:]}
    in_trends = {ref for trend in trends for ref in (*trend.runs[0], *trend.runs[1])}
    for config in (config for configs in starts.values() for config in configs):
        if config not in used and not any(each.ref in in_trends for each in config.trainings):
            _add_unmatched_fork(changes, config)
    return [*changes.values(), *trends]


def _pairs_and_trends(
    configs: Sequence[Configuration], step: int | None
) -> tuple[list[MatchedPair], list[SettingsChange]]:
    """Find matched pairs, and fit trends for the settings of a random search.

    A setting gets a trend only if pairs would leave most runs unused.
    """
    matched = [pair for pair in matched_pairs(configs) if not pair.is_confounded]
    served: dict[Keys, set[Configuration]] = defaultdict(set)
    for change in _group_into_changes(matched).values():
        if sum(min(len(a.trainings), len(b.trainings)) for a, b in change.matched) > 1:
            served[change.keys].update(config for pair in change.matched for config in pair)
    paired = {keys for keys, found in served.items() if 2 * len(found) > len(configs)}
    if all(match.keys in paired for match in matched):
        return matched, []
    paired_keys = {key for keys in paired for key in keys}
    trends = [
        trend
        for trend in random_search.trends(configs, step)
        if not paired_keys.issuperset(trend.keys)
    ]
    searched = {key for trend in trends for key in trend.keys}
    return [m for m in matched if m.keys in paired or searched.isdisjoint(m.keys)], trends


def _group_into_changes(matched: Iterable[MatchedPair]) -> dict[Hashable, SettingsChange]:
    """Group pairs by the values that they compare. Those tried first count as "before"."""
    found: dict[Hashable, list[MatchedPair]] = defaultdict(list)
    for match in matched:
        found[match.keys, frozenset(config.values(match.keys) for config in match[1:])].append(
            match
        )
    changes = {}
    for identity, own in found.items():
        keys = own[0].keys
        first = min((s for match in own for s in match[1:]), key=lambda s: s.began).values(keys)
        pairs = [(a, b) if a.values(keys) == first else (b, a) for _, a, b in own]
        changes[identity] = SettingsChange(
            keys, pairs[0][0].texts(keys), pairs[0][1].texts(keys), pairs
        )
    return changes


def _comparison_step(
    matched: Sequence[tuple[Configuration, Configuration]], common: int | None
) -> int | None:
    """Choose a step that most of these pairs reach, preferring `common` if it is as good."""
    ranges: list[StepRange] = []
    for pair in matched:
        sides = (sorted((t.step_range for t in s.trainings), key=lambda r: -r[1]) for s in pair)
        ranges += [(max(a[0], b[0]), min(a[1], b[1])) for a, b in zip(*sides, strict=False)]
    own = default_step(ranges, last_steps(t for pair in matched for s in pair for t in s.trainings))
    if own is None or common is None or not 0.8 * own <= common <= own:
        return own
    served = [sum(first <= at <= last for first, last in ranges) for at in (common, own)]
    return common if served[0] >= served[1] else own


def _collect_samples(change: SettingsChange) -> None:
    """Add to a change the scores of its runs before and after, taken at the change's step."""
    seen: list[dict[Hashable, str]] = [{}, {}]
    for pair in change.matched:
        sides = [measure(s.trainings, change.step, own) for s, own in zip(pair, seen, strict=True)]
        if not all(side.levels for side in sides):
            for side in sides:
                _leave_out(side, list(side.levels), "has no counterpart at this step")
        else:
            _keep_shared_seeds(sides, is_only_pair=len(change.matched) == 1)
            before, after = (side.sample() for side in sides)
            change.samples.append((before, after))
            if pair[0].start.parent:
                change.forks += min(before.size, after.size)
        for side, runs in zip(sides, change.runs, strict=True):
            runs.extend(each.ref for each in side.levels)
            change.left_out += side.left_out


def _keep_shared_seeds(sides: Sequence[Measurement], *, is_only_pair: bool) -> None:
    """Leave out seeds that only one of two compared groups has, if they share most seeds.

    "Most" is stricter if `is_only_pair` says that no other pair of groups shows this change.

    Otherwise a seed's luck would count on one side only, and again in every pair.
    """
    stated = [{each.seed for each in side.levels} for side in sides]
    shared = (stated[0] & stated[1]) - {None}
    fewer, more = sorted(map(len, stated))
    is_most = len(shared) >= max(3, 0.75 * more) if is_only_pair else 2 * len(shared) > fewer
    if not is_most:
        return
    for side in sides:
        lone = [each for each in side.levels if each.seed not in shared]
        _leave_out(side, lone, "has no counterpart with its seed")


def _leave_out(side: Measurement, trainings: Iterable[Training], detail: str) -> None:
    """Move runs from a measurement's scores to its left-out list."""
    for each in trainings:
        del side.levels[each]
        side.left_out.append(LeftOut(ref=each.ref, reason="no counterpart", detail=detail))


def _add_unmatched_fork(changes: dict[Hashable, SettingsChange], config: Configuration) -> None:
    """Record the changes of a fork that has nothing to compare with, as not measured.

    It trained for longer than its parent, so its score says nothing about what it changed.
    """
    detail = f"has nothing comparable that went on from {config.start.parent}"
    left_out = [
        each.exclusion or LeftOut(ref=each.ref, reason="no counterpart", detail=detail)
        for each in config.trainings
    ]
    if not config.inherited or all(each.reason == "empty" for each in left_out):
        return
    keys, cells = tuple(config.inherited), config.inherited.values()
    before = tuple(comparable(cell) if cell else None for cell in cells)
    change = SettingsChange(
        keys, tuple(cell.value if cell else None for cell in cells), config.texts(keys)
    )
    changes.setdefault(
        (keys, frozenset([before, config.values(keys)])), change
    ).left_out += left_out


def _describe_effect(scale: Scale, change: SettingsChange, among: int) -> Effect:
    """Build the public `Effect`, with its interval widened for `among` comparisons in all."""
    interval = change.estimate.interval(among) if change.estimate else None
    counted = {*change.runs[0], *change.runs[1]}
    left_out = {each.ref: each for each in change.left_out if each.ref not in counted}
    return Effect(
        **scale._asdict(),
        settings=change.keys,
        before=change.before,
        after=change.after,
        step=change.step,
        change=values.number(change.estimate.value) if change.estimate else None,
        low=interval.low if interval else None,
        high=interval.high if interval else None,
        pairs=sum(min(before.size, after.size) for before, after in change.samples),
        forks=change.forks,
        verdict=verdict(interval),
        method=interval.method if interval else None,
        runs_before=tuple(sorted(change.runs[0])),
        runs_after=tuple(sorted(change.runs[1])),
        left_out=tuple(left_out[ref] for ref in sorted(left_out)),
    )
