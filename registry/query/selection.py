"""Selects the checkpoint that @best, @steady, @latest, @final or @STEP means.

Functions that return a pair give the checkpoint and a remark for the user. Either may be None.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from math import hypot, inf

import sqlalchemy as sa

from registry.base.wording import distinguishable
from registry.errors import AmbiguousError, NotFoundError
from registry.query import benchmarks
from registry.store import rows
from registry.store.facts import StoredBehavior, by_steady, by_step
from registry.store.tables import CheckpointRow

#: Two steady scores clearly differ if they are more than this many standard errors apart.
_BEYOND_NOISE = 2


def example_ref(behaviors: Sequence[StoredBehavior]) -> str:
    """Return a REF of one checkpoint, to advise: `RUN@best` if it loads, or else the latest.

    Raises `NotFoundError` if these behaviors of a run have no checkpoint.
    """
    for behavior in behaviors:
        if (top := best_available(behavior)[0]) and can_be_loaded(behavior, top):
            return f"{behavior.ref}@best"
        if saved := behavior.checkpoints:
            return behavior.facts.checkpoint_ref(latest(behavior)[0] or saved[-1])
    raise NotFoundError(f"{behaviors[0].run.ref} has no checkpoint on record.")


def best(behavior: StoredBehavior) -> tuple[CheckpointRow | None, str | None]:
    """Return the checkpoint `RUN@best`, with a remark if a better one is gone or it may be luck."""
    found, gone = best_available(behavior)
    return found, " ".join(filter(None, (gone, luck_warning(behavior)))) or None


def best_available(behavior: StoredBehavior) -> tuple[CheckpointRow | None, str | None]:
    """Return `RUN@best`, with a remark if the best on record is gone or lacks its weights."""
    top, found = behavior.best, _pick_best(behavior.checkpoints)
    if top is None or (top.is_available and has_weights(behavior, top)):
        return top, None
    name = f"The best checkpoint of {behavior.ref} ({_step_and_score(top)})"
    if top.on_disk:
        return top, f"{name} lacks its weights."
    if found is top:
        return top, f"{name} is not on disk, and neither is any other with a score."
    return found, f"{name} is not on disk; this is the best that is."


def _pick_best(checkpoints: Sequence[CheckpointRow]) -> CheckpointRow | None:
    """Pick `@best` among one behavior's checkpoints, which must be in step order.

    It is the best on record. If that is neither on disk nor kept, the top score among those that
    are stands in for it.
    """
    top = next((c for c in checkpoints if c.is_best), None)
    if top is None or top.is_available:
        return top
    left = [c for c in checkpoints if c.is_available and c.score is not None]
    return min(left, key=lambda c: _cost(c.score or 0, c.score_direction), default=top)


def best_condition(connection: sa.Connection, run_ids: Collection[int] | None) -> rows.Test:
    """Build the SQL condition that a checkpoint is `@best`, valid for these runs or all."""
    is_available = CheckpointRow.on_disk | CheckpointRow.is_kept
    gone = sa.select(CheckpointRow.run_id).where(CheckpointRow.is_best, ~is_available)
    if run_ids is not None:
        gone = gone.where(rows.among(CheckpointRow.run_id, run_ids))
    in_those_runs = CheckpointRow.run_id.in_(gone.correlate(None)) & ~CheckpointRow.is_stray
    found = rows.load(
        connection, CheckpointRow, in_those_runs, CheckpointRow.is_best | is_available
    )
    by_behavior = defaultdict(list)
    for checkpoint in sorted(found, key=by_step):
        by_behavior[checkpoint.run_id, checkpoint.behavior].append(checkpoint)
    picked = [c.checkpoint_id for c in map(_pick_best, by_behavior.values()) if c]
    return (CheckpointRow.is_best & is_available) | rows.among(CheckpointRow.checkpoint_id, picked)


def _cost(score: float, direction: str | None) -> float:
    """Turn a score into a number of which less is better."""
    return score if direction == "min" else -score


def _step_and_score(checkpoint: CheckpointRow) -> str:
    """Describe a checkpoint, as in "step 500, score 0.93"."""
    text = checkpoint.progress_text
    if checkpoint.score is not None:
        text += f", score {checkpoint.score:.6g}"
        if checkpoint.is_score_borrowed:
            text += " from the curve"
    return text


def steady(behavior: StoredBehavior) -> tuple[CheckpointRow | None, str | None]:
    """Return `RUN@steady`: the loadable checkpoint with the best steady score.

    The remark says so if a better one cannot be loaded.
    """
    ranked = by_steady(behavior.checkpoints, behavior.summary.score_direction)
    if not ranked or behavior.summary.score_direction is None:
        return None, None
    top = ranked[0]
    found = next((c for c in ranked if can_be_loaded(behavior, c)), None)
    if found is top:
        return top, _best_off_curve_remark(behavior)
    if has_weights(behavior, top):
        fault = "has NaN or infinite weights"
    else:
        fault = "lacks its weights" if top.on_disk else "is not on disk"
    lost = (
        f"The best checkpoint of {behavior.ref} by steady score "
        f"({top.progress_text}, {top.steady_score:.6g}) {fault}"
    )
    if found is None:
        return top, f"{lost}, and no other with a steady score can be loaded."
    return found, f"{lost}; this is the best that can be loaded."


def _best_off_curve_remark(behavior: StoredBehavior) -> str | None:
    """Return a remark if `@best` has no steady score, and so could not compete."""
    top = behavior.best
    if top is None or top.steady_score is not None or not top.is_available:
        return None
    name = f"{behavior.ref}@best ({top.progress_text})"
    return f"{name} is not on the curve, so it was not considered."


def luck_warning(behavior: StoredBehavior) -> str | None:
    """Return a warning if the curve is clearly better at `@steady` than at `@best`."""
    lucky, steadiest = best_available(behavior)[0], steady(behavior)[0]
    if lucky is None or steadiest is None or (lucky.is_available and not steadiest.is_available):
        return None
    if lucky.steady_error is None or steadiest.steady_error is None:
        return None
    levels = lucky.steady_score or 0, steadiest.steady_score or 0
    sign = -1 if behavior.summary.score_direction == "min" else 1
    errors = _BEYOND_NOISE / 2 if _beats_whole_curve(behavior, lucky, sign) else _BEYOND_NOISE
    if sign * (levels[1] - levels[0]) <= errors * hypot(lucky.steady_error, steadiest.steady_error):
        return None
    there, at_best = distinguishable(*levels)
    caveat = f" But {behavior.moving_target}." if behavior.moving_target else ""
    return (
        f"{behavior.ref}@best ({_step_and_score(lucky)}) may have been lucky: "
        f"{behavior.summary.score_curve} is steady at {there} there, and at {at_best} at "
        f"{steadiest.progress_text}, which is {behavior.ref}@steady.{caveat}"
    )


def _beats_whole_curve(behavior: StoredBehavior, checkpoint: CheckpointRow, sign: int) -> bool:
    """Return whether a score is better than every point of the curve, a sign of luck."""
    curve = (row for row in behavior.series if row.name == behavior.summary.score_curve)
    ends = [sign * end for row in curve for end in (row.lowest, row.highest) if end is not None]
    return checkpoint.score is not None and sign * checkpoint.score > max(ends, default=inf)


def can_be_loaded(behavior: StoredBehavior, checkpoint: CheckpointRow) -> bool:
    """Return whether a checkpoint's weights are available, and not known to be NaN or infinite."""
    return has_weights(behavior, checkpoint) and behavior.is_finite(checkpoint) is not False


def top_scoring(behavior: StoredBehavior) -> list[CheckpointRow]:
    """Return the top loadable checkpoint by the run's score, and by each of the trainer's own.

    The best one may be another: a trainer forgets its best when it starts again.
    """
    loadable = [c for c in behavior.checkpoints if can_be_loaded(behavior, c)]
    rankings: dict[object, list[tuple[float, CheckpointRow]]] = defaultdict(list)
    for c in loadable:
        if c.score is not None and c.score_direction:
            rankings[None].append((_cost(c.score, c.score_direction), c))
        if c.own_score is not None and c.own_direction and c.own_score_name != c.score_name:
            rankings[c.own_score_name].append((_cost(c.own_score, c.own_direction), c))
    return [
        min(ranked, key=lambda pair: (pair[0], not pair[1].is_best))[1]
        for ranked in rankings.values()
        if len(ranked) == 1 or len({cost for cost, _ in ranked}) > 1
    ]


def results_on(behavior: StoredBehavior, benchmark: str) -> list[tuple[float, CheckpointRow]]:
    """Return a behavior's results on a benchmark, each with its checkpoint, best first."""
    facts = behavior.facts
    if benchmark not in facts.directions:
        facts.directions[benchmark] = benchmarks.direction(facts.connection, benchmark)
    results = facts.results(benchmark, behavior.run_id)
    return rank_results(behavior, results, facts.directions[benchmark])


def rank_results(
    behavior: StoredBehavior, results: Mapping[int, float], direction: str
) -> list[tuple[float, CheckpointRow]]:
    """Rank a behavior's checkpoints by `results`, which is keyed by id. The earlier wins a tie."""
    scored = [c for c in behavior.checkpoints if c.checkpoint_id in results]
    pairs = [(results[c.checkpoint_id], c) for c in scored]
    return sorted(pairs, key=lambda pair: _cost(pair[0], direction))


def best_on(behavior: StoredBehavior, benchmark: str) -> tuple[CheckpointRow, str | None]:
    """Return `RUN@best:BENCHMARK`: the best result among checkpoints on disk or kept."""
    name, ranked = behavior.ref, results_on(behavior, benchmark)
    if not ranked:
        raise NotFoundError(f"No checkpoint of {name} has a result on {benchmark}.")
    (value, top), left = ranked[0], [c for _, c in ranked if c.is_available]
    if top.is_available:
        return top, None
    gone = f"The best of {name} on {benchmark} ({top.progress_text}, {value:.6g}) is not on disk"
    return (left[0], f"{gone}; this is the best that is.") if left else (top, f"{gone}.")


def newest(checkpoints: list[CheckpointRow]) -> CheckpointRow | None:
    """Return the checkpoint that was saved last, or None if that cannot be told.

    Times decide if all have one, since a launch may have gone back to an earlier step.
    """
    if checkpoints and all(c.created_at for c in checkpoints):
        return max(checkpoints, key=lambda c: (c.created_at, by_step(c)))
    known = [c for c in checkpoints if c.step is not None]
    finals = [c for c in checkpoints if c.is_final]
    if len(finals) == 1 and finals[0].step is None:
        return finals[0]
    if not known and (counted := [c for c in checkpoints if max(c.progress) >= 0]):
        return max(counted, key=by_step)
    if not known:
        return checkpoints[0] if len(checkpoints) == 1 else None
    return max(known, key=lambda c: (c.step, c.is_final, by_step(c)))


def latest(behavior: StoredBehavior) -> tuple[CheckpointRow | None, str | None]:
    """Return `RUN@latest`: the newest checkpoint that still has its weights."""

    def newest_after_rollback(checkpoints: list[CheckpointRow]) -> CheckpointRow | None:
        return newest(_saved_after_rollback(behavior, checkpoints) or checkpoints)

    present = [c for c in behavior.checkpoints if c.is_available]
    loadable = [c for c in present if has_weights(behavior, c)]
    last, kept = newest_after_rollback(behavior.checkpoints), newest_after_rollback(loadable)
    if last is None or last is kept or (last.on_disk and not kept):
        return last, None
    name = f"The latest checkpoint of {behavior.ref} ({last.progress_text})"
    if last.on_disk:
        return kept, f"{name} lacks its weights; this is the latest that has them."
    kept = kept or newest_after_rollback(present)
    gone = f"{name} is not on disk"
    return (kept, f"{gone}; this is the latest that is.") if kept else (last, f"{gone}.")


def has_weights(behavior: StoredBehavior, checkpoint: CheckpointRow) -> bool:
    """Return whether a checkpoint's weights are on disk and undamaged, or kept."""
    return (
        checkpoint.is_complete
        or checkpoint.is_kept
        or any(
            file.on_disk and file.weights and not file.damaged
            for file in behavior.files(checkpoint)
        )
    )


def _saved_after_rollback(
    behavior: StoredBehavior, checkpoints: list[CheckpointRow]
) -> list[CheckpointRow]:
    """Return the checkpoints within the last launch's steps, if training went back.

    The list is empty unless that launch ended before an earlier one did, and some checkpoint has no
    time to order it by.
    """
    launches = [launch for launch in behavior.launches if launch.last_step is not None]
    ends = [launch.last_step or 0 for launch in launches]
    if not ends or ends[-1] == max(ends) or all(c.created_at for c in checkpoints):
        return []
    gaps = [
        ((row.last_step or 0) - (row.first_step or 0)) // (row.points - 1)
        for row in behavior.series
        if row.launch_id == launches[-1].launch_id and row.points > 1
    ]
    # A save can come after the last point, but not after the next was due.
    slack = max(min(filter(None, gaps), default=0) - 1, 1)
    if any((c.step or 0) > 2 * max(ends) + slack for c in checkpoints):
        return []  # the log counts in another unit
    first, last = launches[-1].first_step or 0, ends[-1] + slack
    return [c for c in checkpoints if c.step is not None and first <= c.step <= last]


def select(behavior: StoredBehavior, selector: str) -> tuple[CheckpointRow, str | None]:
    """Return the checkpoint for best, best:BENCHMARK, steady, latest, final or a step.

    Raises `NotFoundError`, with the reason, if there is none.
    """
    name = behavior.ref
    if not behavior.checkpoints:
        raise NotFoundError(f"{name} has no checkpoint on record.")
    if selector.startswith("best:"):
        return best_on(behavior, selector.removeprefix("best:"))
    found, remark, why = None, None, ""
    if selector == "best":
        found, remark = best(behavior)
        is_scored = any(c.score is not None for c in behavior.checkpoints)
        why = "its scores don't rank them" if is_scored else "none has a score"
    elif selector == "steady":
        found, remark = steady(behavior)
        has_curve = behavior.summary.steady_score is not None
        why = "none has a place on its curve" if has_curve else "no curve scores it"
    elif selector == "latest":
        found, remark = latest(behavior)
        why = "neither steps nor times order them"
    elif selector == "final":
        found = newest([c for c in behavior.checkpoints if c.is_final])
        why = "the trainer saved none as its result"
    else:
        return _at_step(behavior, int(selector)), None
    if found is None:
        others = [behavior.facts.checkpoint_ref(c) for c in behavior.checkpoints[-3:]]
        raise NotFoundError(
            f"{name} has no {selector} checkpoint: {why}. Choose one, such as {others[-1]}.", others
        )
    return found, remark


def _at_step(behavior: StoredBehavior, step: int) -> CheckpointRow:
    """Return the one checkpoint at this step, or raise an error that names the nearest."""
    found = behavior.at_step.get(step) or [c for c in behavior.own(CheckpointRow) if c.step == step]
    if len(found) == 1:
        return found[0]
    name = behavior.ref
    if found:
        refs = [behavior.facts.checkpoint_ref(c) for c in found]
        raise AmbiguousError(
            f"{name} saved {len(found)} states at step {step}: {', '.join(refs)}.", refs
        )
    near = sorted(behavior.checkpoints, key=lambda c: abs((c.step or 0) - step))[:3]
    refs = [behavior.facts.checkpoint_ref(c) for c in near]
    raise NotFoundError(
        f"{name} has no checkpoint at step {step}. Nearest: {', '.join(refs)}.", refs
    )
