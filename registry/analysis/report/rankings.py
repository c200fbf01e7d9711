"""Ranks the best model of each run for the report, and says how sure that order is.

A run's best single score flatters it, so runs with too few points for a standard error are not
ranked among steady scores. The kind with more models is ranked, and the other is named apart.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Literal

from registry.analysis import effects
from registry.analysis.measures import doubt_about
from registry.analysis.report.entries import RankedRun, RankingKey
from registry.analysis.report.mattered import summarize_effects
from registry.base import locations
from registry.base.comparable import Scale, objective_of
from registry.base.wording import counted, distinguishable, list_some
from registry.curves.downsampling import keep_peaks, spread_evenly
from registry.curves.metrics import choose_score, is_loss
from registry.curves.smoothing import Level, SteadyCurve
from registry.query import selection
from registry.query.poor_runs import UsualLengths, only_got_worse
from registry.query.selection import can_be_loaded
from registry.query.to_result import to_result
from registry.results import Candidate, Ranking
from registry.store.tables import FindingRow

_MOST_CANDIDATES = 5
_LOGGED_POINTS, _STEADY_POINTS, _SPARKLINE_POINTS = 160, 60, 10
_BLOCKS = "▁▂▃▄▅▆▇█"
#: Standard errors of their difference by which two scores must differ to be told apart.
_CLEARLY = 2
#: A curve with fewer points says too little of its own noise to be clearly ahead or behind.
_ENOUGH_POINTS = 6
_BEHIND = "clearly behind"


def rankings(
    entered: dict[RankingKey, list[RankedRun]], lengths: UsualLengths, *, names_project: bool
) -> list[Ranking]:
    """Make all rankings: by benchmarks, then by metrics of the task, and last by losses.

    The first of each project and behavior says where the others disagree with it.
    """
    found = [_ranking(*each, lengths, names_project=names_project) for each in entered.items()]
    found.sort(
        key=lambda r: (r.runs == 1, is_loss(r.metric), r.by != "benchmark", -r.runs, r.title)
    )
    rivals = defaultdict(list)
    for at, each in enumerate(found):
        if not each.caveat:
            rivals[each.project, each.behavior].append(at)
    for first, *others in rivals.values():
        main = found[first]
        ahead = [
            f"{found[at].candidates[0].ref} by {found[at].metric}"
            for at in others
            if _disagree(main, found[at])
        ]
        if ahead:
            remark = f"Other measures disagree, and put first: {list_some(ahead, 2)}."
            found[first] = replace(main, remarks=(*main.remarks, remark))
    return found


def _disagree(one: Ranking, other: Ranking) -> bool:
    """Return whether each ranking's first run is behind in the other."""

    def is_behind(run_id: int, ranking: Ranking) -> bool:
        sign = -1 if ranking.direction == "min" else 1
        own = (c.score for c in (*ranking.candidates, *ranking.others) if c.run_id == run_id)
        return any(sign * score < sign * ranking.candidates[0].score for score in own)

    return is_behind(one.candidates[0].run_id, other) and is_behind(other.candidates[0].run_id, one)


def _ranking(
    key: RankingKey, entries: Sequence[RankedRun], lengths: UsualLengths, *, names_project: bool
) -> Ranking:
    """Rank runs for the report, choose the top models, and explain what was passed over.

    `lengths` tells which runs are too short to count. `names_project` puts the project in the
    title.
    """
    scale = key.scale
    sign = -1 if scale.direction == "min" else 1
    entries = sorted(entries, key=lambda e: (-sign * e.score, e.behavior.is_copy, e.behavior.ref))
    fit = entries
    unfit: dict[str, list[RankedRun]] = {}
    if not key.is_benchmark:
        fit, unfit = _set_aside_poor_runs(entries, lengths)
    judged, other_kind = _split_steady_and_single(fit)
    reasons = {e: why.lower() for why, unfits in unfit.items() for e in unfits}
    reasons |= {e: "a steady score" if e.is_steady else "a single score" for e in other_kind}
    shown = _without_copies([e for e in judged if e.checkpoint] or judged)[:_MOST_CANDIDATES]
    first = shown[0]
    row = first.behavior.summary
    by: Literal["steady score", "score", "benchmark"]
    if key.is_benchmark:
        by, metric = "benchmark", scale.metric or ""
    else:
        by = "steady score" if first.is_steady else "score"
        metric = first.curve or row.score_curve or row.score_name or ""
    doubt = doubt_about(scale, [e.behavior for e in shown], key.is_benchmark)
    steady = [e for e in entries if e.is_steady]
    is_own = all(e.curve == e.behavior.summary.score_curve for e in steady)
    found = effects.effects([e.behavior for e in steady], None if is_own else metric)
    # One pair of runs says nothing where they may have had other data.
    notable, sentences = summarize_effects([e for e in found if e.low is not None or not doubt])
    standings = [""] * len(shown) if doubt else _standings(shown)
    measure = f"steady {metric}" if first.is_steady else metric
    return Ranking(
        title=_title(scale, measure, len(entries), names_project),
        project=first.behavior.run.project,
        behavior=scale.behavior,
        task=scale.task,
        metric=metric,
        direction="min" if scale.direction == "min" else "max",
        by=by,
        runs=len(entries),
        objective=scale.objective,
        leader=first.ref if standings[0] == "leads" else None,
        caveat=doubt,
        candidates=tuple(_with_sparklines(list(map(_with_curves, shown, standings)))),
        remarks=(
            *([f"No leader. {doubt}"] if doubt else []),
            *_passed_over_remarks(first, judged, other_kind, unfit),
            *_comparability_remarks(key, shown),
        ),
        others=tuple(
            _candidate(e, _reason_passed_over(e, reasons)) for e in entries if e not in shown
        ),
        effects=tuple(notable),
        mattered=tuple(sentences),
    )


def _set_aside_poor_runs(
    entries: list[RankedRun], lengths: UsualLengths
) -> tuple[list[RankedRun], dict[str, list[RankedRun]]]:
    """Split off runs that are too short or only got worse, by reason, unless none would be left."""
    poor = {}
    tests = {"Too short to judge": lengths.is_too_short, "Only got worse": only_got_worse}
    for reason, is_poor in tests.items():
        failing = {entry for entry in entries if is_poor(entry.behavior)}
        if 0 < len(failing) < len(entries):
            poor[reason] = [entry for entry in entries if entry in failing]
            entries = [entry for entry in entries if entry not in failing]
    return entries, poor


def _split_steady_and_single(entries: Sequence[RankedRun]) -> list[list[RankedRun]]:
    """Split entries into those scored by a smoothed curve and those with single scores.

    A run's best single score flatters it, so the two kinds are not ranked together. The kind with
    more models, and else with more runs, comes first.
    """
    kinds = [[e for e in entries if e.is_steady == is_steady] for is_steady in (True, False)]
    return sorted(kinds, key=lambda kind: (-sum(bool(e.checkpoint) for e in kind), -len(kind)))


def _without_copies(entries: Sequence[RankedRun]) -> list[RankedRun]:
    """Keep only the first of the entries that have the same weights."""
    first: dict[object, RankedRun] = {}
    for entry in entries:
        first.setdefault((entry.checkpoint and entry.checkpoint.content) or entry, entry)
    return list(first.values())


def _title(scale: Scale, measure: str, runs: int, names_project: bool) -> str:
    """Write a ranking's title, as in "Roller: 4 runs by steady reward (higher is better)"."""
    project = scale.project if names_project else None
    task = scale.task and "/".join(locations.path_parts(scale.task)[-2:])
    owner = ", ".join(filter(None, [project, scale.behavior, task]))
    way = "lower" if scale.direction == "min" else "higher"
    if scale.objective:
        measure += f" with {scale.objective}"
    title = f"{counted(runs, 'run')} by {measure} ({way} is better)"
    return f"{owner}: {title}" if owner else title


def _passed_over_remarks(
    first: RankedRun,
    judged: Sequence[RankedRun],
    other_kind: Sequence[RankedRun],
    unfit: dict[str, list[RankedRun]],
) -> Iterator[str]:
    """Yield a sentence on each kind of run that was left out of the top models."""

    def list_with_scores(entries: Sequence[RankedRun]) -> str:
        return list_some([f"{e.ref} ({e.figure})" for e in entries], 2)

    if first.checkpoint is None:
        yield "None of these has a scored model to load."
    elif better := judged[: judged.index(first)]:
        yield f"As good or better, but with no scored model to load: {list_with_scores(better)}."
    if other_kind:
        if first.is_steady:
            yield f"Not ranked, because the curve is too short: {list_with_scores(other_kind)}."
        else:
            yield f"Not ranked with these single scores: {list_with_scores(other_kind)}."
    for why, entries in unfit.items():
        yield f"{why}: {list_some([e.behavior.ref for e in entries], 2)}."


def _comparability_remarks(key: RankingKey, shown: Sequence[RankedRun]) -> Iterator[str]:
    """Yield a caveat if a curriculum or self-play shifts the score, and if the held-out loss ranks
    the top two the other way."""
    moving = (e.behavior for e in shown if not key.is_benchmark and e.behavior.moving_target)
    if behavior := next(moving, None):
        yield f"{behavior.ref}: {behavior.moving_target}."
    if shown[0].is_steady and not is_loss(key.scale.metric or ""):
        yield from _loss_disagreement(shown[:2])


def _loss_disagreement(top: Sequence[RankedRun]) -> Iterator[str]:
    """Yield a sentence if the held-out loss clearly puts the top two in the other order."""
    levels, name = [], ""
    for entry in top:
        losses = filter(is_loss, (row.name for row in entry.behavior.series))
        if (loss := choose_score(losses, held_out=True)) and (level := entry.level_of(loss[0])):
            levels.append(level)
            name = loss[0]
    if len(levels) < 2 or not levels[0].exceeds(levels[1], _CLEARLY):
        return
    higher, lower = distinguishable(*(level.value for level in levels), digits=3)
    text = f"{name} says the opposite: {lower} for {top[1].ref}, and {higher} for {top[0].ref}"
    objectives = {objective_of(entry.behavior.settings.values()) for entry in top}
    if len(objectives) > 1:
        causes = list_some(sorted(filter(None, objectives)))
        text += f". But those losses do not compare, because of {causes}"
    yield f"{text}."


def _candidate_notes(entry: RankedRun, standing: str) -> str:
    """Describe a top model: its standing, its parent, and any caveats."""
    behavior, parts = entry.behavior, [standing]
    if 0 < len(entry.points) < _ENOUGH_POINTS:
        parts.append(f"only {len(entry.points)} points")
    if entry.checkpoint is None:
        left = [c for c in behavior.checkpoints if can_be_loaded(behavior, c)]
        if left:
            parts.append(f"has {counted(len(left), 'model')} with no score")
    elif (
        entry.is_steady
        and entry.curve == behavior.summary.score_curve
        and selection.luck_warning(behavior)
        and (lucky := selection.best_available(behavior)[0])
    ):
        parts.append(f"its @best, at {lucky.progress_text}, may be luck")
    if (edge := behavior.main_edge) and (parent := behavior.facts.parent(edge)):
        parts.append(f"{'a copy of' if edge.kind == 'copied' else 'from'} {parent.run.ref}")
    if behavior.run.status == "running":
        parts.append("still training")
    if rules := sorted({f.rule for f in behavior.own(FindingRow) if f.severity != "info"}):
        parts.append(f"see {list_some(rules)}")
    return "; ".join(filter(None, parts))


def _standings(shown: Sequence[RankedRun]) -> list[str]:
    """Label each ranked run by its gap to the first, as in "leads" or "clearly behind"."""
    first, *others = shown
    gaps = [_gap_to_first(entry, first) for entry in others]
    if not gaps:
        return [""]
    if all(gap == _BEHIND for gap in gaps):
        return ["leads", *gaps]
    if first.score == others[0].score:
        return gaps[:1] + gaps
    return ["top score, but no clear lead" if first.error is not None else "top score", *gaps]


def _gap_to_first(entry: RankedRun, first: RankedRun) -> str:
    """Say whether an entry ties, is within noise or is clearly behind, or "" if nothing tells."""
    if entry.score == first.score:
        return "ties for the top score"
    is_short = any(0 < len(each.points) < _ENOUGH_POINTS for each in (entry, first))
    if entry.error is None or first.error is None or is_short:
        return ""
    gap = Level(abs(first.score - entry.score), first.error)
    is_clear = gap.exceeds(Level(0, entry.error), _CLEARLY)
    return _BEHIND if is_clear else "within noise of the top score"


def _reason_passed_over(entry: RankedRun, reasons: dict[RankedRun, str]) -> str:
    """Say why a run is not among the top models, or return "" if it only scored lower."""
    parts = [reasons.get(entry)]
    if entry.checkpoint is None:
        parts.append("no scored model to load")
    return "; ".join(filter(None, parts))


def _candidate(entry: RankedRun, why: str) -> Candidate:
    """Build the public `Candidate` for an entry, without its curves."""
    owner = {"run_id": entry.behavior.run_id, "run": entry.behavior.run.name}
    return to_result(Candidate, entry, why=why, is_available=bool(entry.checkpoint), **owner)


def _with_curves(entry: RankedRun, standing: str) -> Candidate:
    """Build a top `Candidate`, with its downsampled and its smoothed curve for the chart."""
    points = entry.points
    return replace(
        _candidate(entry, _candidate_notes(entry, standing)),
        logged=tuple(points[at] for at in keep_peaks([v for _, v in points], _LOGGED_POINTS)),
        is_behind=standing == _BEHIND,
        steady=tuple(_steady_points(points)),
    )


def _steady_points(points: Sequence[tuple[int, float]]) -> Iterator[tuple[int, float]]:
    """Yield a curve's smoothed value at about 60 evenly spaced points."""
    if points:
        curve, last = SteadyCurve(points), len(points) - 1
        for at in sorted({last * n // _STEADY_POINTS for n in range(_STEADY_POINTS + 1)}):
            if level := curve.at(points[at][0]):
                yield points[at][0], level.value


def _with_sparklines(candidates: Sequence[Candidate]) -> Iterator[Candidate]:
    """Add a sparkline of its smoothed curve to each candidate, all on one vertical scale."""
    # Halves, since the span between two levels may overflow.
    halves = [[value / 2 for _, value in each.steady] for each in candidates]
    levels = [level for curve in halves for level in curve] or [0]
    low, span = min(levels), max(levels) - min(levels) or 1
    for each, curve in zip(candidates, halves, strict=True):
        even = (curve[at] for at in spread_evenly(len(curve), _SPARKLINE_POINTS) if curve[1:])
        heights = (round((level - low) / span * (len(_BLOCKS) - 1)) for level in even)
        yield replace(each, sparkline="".join(_BLOCKS[height] for height in heights))
