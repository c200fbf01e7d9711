"""Infers parents that no file names.

Each rule needs evidence of which run came first, and exactly one run that fits.
"""

from collections.abc import Iterable
from dataclasses import replace

import sqlalchemy as sa

from registry.base import locations
from registry.derive.lineage import weight_similarity
from registry.derive.lineage.copies import without_copies
from registry.derive.lineage.forks import Parent
from registry.derive.lineage.search_keys import search_key
from registry.store import rows
from registry.store.facts import StoredBehavior, comparable, counters
from registry.store.tables import (
    CheckpointRow,
    HistoryRow,
    KeyMatrixRow,
    LaunchRow,
    RunRow,
    SearchKeyRow,
)

#: With more candidates than this, a trace says too little to be worth following.
_MOST_CANDIDATES = 300
#: Siblings learn the same things, which alone brings them to about 0.8 of the parent's distance.
_CLEARLY_CLOSER = 0.7

ParentCandidate = tuple[StoredBehavior, CheckpointRow]
#: Of several, the parent's curves must end this much nearer to the child's than any other's.
_CLEARLY_NEARER = 0.5


def inferred_parent(child: StoredBehavior, searched_keys: set[str]) -> Parent | None:
    """Infer a model's parent from its log, its counters or its frozen weights.

    What is looked up is added to `searched_keys`, so that a later ingest can try again.
    """
    if child.summary.cold:
        return None
    if any(entry.own is False for entry in child.own(HistoryRow)):
        return _by_history(child, searched_keys)
    if child.summary.resumed_to is not None:
        return _by_continuation(child, searched_keys) or _by_log_end(child, searched_keys)
    return _by_counter(child, searched_keys) or _by_frozen_tensor(child, searched_keys)


def parent_by_initial_weights(child: StoredBehavior, searched_keys: set[str]) -> Parent | None:
    """Find the checkpoint of which the child's trainer kept a frozen copy, such as TRL's `ref/`."""
    digest = child.summary.initial_weights
    if digest is None:
        return None
    searched_keys.add(search_key("weights", digest))
    candidates = [
        (behavior, checkpoint)
        for behavior, checkpoint in _earlier_checkpoints(child, CheckpointRow.weights == digest)
        if behavior.summary.initial_weights != digest  # a sibling that has not moved yet
    ]
    if (chosen := _only_candidate(candidates)) is None:
        return None
    evidence = "the frozen reference adapter that it saved has the very weights of the parent"
    return replace(_as_parent(chosen, candidates, "initialized", evidence), certainty="proven")


def _by_history(child: StoredBehavior, searched_keys: set[str]) -> Parent | None:
    """Find the run whose log the child's log repeats, up to the step where it resumed."""
    last = max((e for e in child.own(HistoryRow) if e.own is False), key=lambda e: e.step)
    searched_keys.add(search_key("history", last.digest))
    is_other = (HistoryRow.digest == last.digest) & (HistoryRow.run_id != child.run_id)
    entries = rows.load(child.facts.connection, HistoryRow, is_other, limit=_MOST_CANDIDATES)
    behaviors = [child.facts.behavior(e.run_id, e.behavior) for e in entries if e.own is not False]
    behaviors = without_copies([behavior for behavior in behaviors if _came_first(behavior, child)])
    if len(behaviors) != 1:
        return None
    source = child.traits.history_file or "its history"
    saved = [c for c in behaviors[0].checkpoints if c.step == last.step]
    return Parent(
        behavior=behaviors[0],
        checkpoint=saved[-1] if saved else None,
        step=last.step,
        kind="resumed",
        evidence=f"{source}: its log repeats the parent's up to step {last.step}",
        continues=True,
    )


def _by_continuation(child: StoredBehavior, searched_keys: set[str]) -> Parent | None:
    """Find the run with a checkpoint of the same shapes at the step where the child begins."""
    first = weight_similarity.earliest_weights(child)
    if first is None:
        return None
    low, high = child.summary.resumed_from or 0, child.summary.resumed_to or 0
    searched_keys.add(search_key("shapes", first.shapes))
    candidates = [
        (behavior, checkpoint)
        for behavior, checkpoint in _earlier_checkpoints(
            child, CheckpointRow.shapes == first.shapes, CheckpointRow.step.between(low, high)
        )
        # It must have reached that step by training, not by loading it too.
        if (behavior.summary.resumed_to or -1) < (checkpoint.step or 0)
    ]
    own = {c.weights_digest: c for c in child.checkpoints if c.weights_digest}
    if twins := [candidate for candidate in candidates if candidate[1].weights_digest in own]:
        chosen = _only_candidate(twins)
        source = _weights_path(child, own[chosen[1].weights_digest or ""]) if chosen else ""
        reason = "has the very weights of the parent's checkpoint, and the log begins there"
    else:
        counter = child.traits.step_counter or ""
        offset = child.inherited.get(counter)
        chosen = _only_candidate(
            (behavior, checkpoint)
            for behavior, checkpoint in candidates
            if _is_related(child, checkpoint)
            and behavior.inherited.get(counter, offset) == offset
            and _changes_on_resume(child, behavior) is not None
        )
        source = _weights_path(child, first)
        changed = _changes_on_resume(child, chosen[0]) if chosen else None
        but = f" (but for {', '.join(changed)})" if changed else ""
        reason = f"the steps go on from the parent's, with equal settings{but} and related weights"
    if chosen is None:
        return None
    return _as_parent(chosen, twins or candidates, "resumed", f"{source}: {reason}")


def _by_counter(child: StoredBehavior, searched_keys: set[str]) -> Parent | None:
    """Find the run that had reached the value at which one of the child's counters began."""
    inherited = {name: value for name, value in child.inherited.items() if value > 1}
    first = weight_similarity.earliest_weights(child) if inherited else None
    if first is None:
        return None
    name, value = min(inherited.items())
    searched_keys.update((search_key("count", name, value), search_key("inherited", name, value)))
    candidates = [
        (behavior, checkpoint)
        for behavior in _behaviors_with_key(child, search_key("count", name, value))
        for checkpoint in behavior.checkpoints
        if all(counters(checkpoint).get(key, count) == count for key, count in inherited.items())
        and counters(checkpoint).get(name) == value > behavior.inherited.get(name, 0)
        and _existed(checkpoint, child)
        and _is_related(child, checkpoint)
    ]
    chosen = _only_candidate(candidates)
    if chosen is None:
        return None
    if _may_be_hand_placed(child, first, chosen[1], search_key("inherited", name, value)):
        return None
    evidence = (
        f"{_weights_path(child, first)}: its {name} counter began at {value}, where the parent's "
        f"stood, and the weights correlate at {weight_similarity.similarity(child, chosen[1]):.3f}"
    )
    return _as_parent(chosen, candidates, "initialized", evidence)


def _may_be_hand_placed(
    child: StoredBehavior, first: CheckpointRow, candidate: CheckpointRow, sibling_key: str
) -> bool:
    """Return whether the child may have resumed a sibling's checkpoint, copied in by hand.

    It would then have the grandparent's counter.
    """
    if not (child.launches and child.launches[0].resumed):
        return False
    if (child.began_at or 0) >= (child.launches[0].started_at or 0):
        return True
    # It saved checkpoints of its own before its oldest log, but that launch may have resumed too.
    gap = weight_similarity.distance(child, candidate) or 0
    distances = [
        weight_similarity.distance(child, other)
        for sibling in _behaviors_with_key(child, sibling_key)
        for other in sibling.checkpoints
        if (other.step or 0) <= (first.step or 0)
    ]
    return any(each is not None and each < _CLEARLY_CLOSER * gap for each in distances)


def _by_frozen_tensor(child: StoredBehavior, searched_keys: set[str]) -> Parent | None:
    """Find the run that trained a matrix which the child has unchanged and frozen."""
    first = weight_similarity.earliest_weights(child)
    if first is None:
        return None
    latest = [c for c in child.checkpoints if c.weights][-1]
    stayed = child.facts.key_matrices(latest) if latest.weights != first.weights else {}
    frozen = {
        digest: matrix
        for digest, matrix in child.facts.key_matrices(first).items()
        if matrix.trained is False or (matrix.trained is None and digest in stayed)
    }
    if not frozen:
        return None
    searched_keys.update(search_key("matrix", digest) for digest in frozen)
    own = {c.weights for c in child.checkpoints}
    candidates, names = [], []
    having = sa.select(KeyMatrixRow.weights).where(rows.among(KeyMatrixRow.digest, frozen))
    for behavior, checkpoint in _earlier_checkpoints(child, CheckpointRow.weights.in_(having)):
        theirs = child.facts.key_matrices(checkpoint)
        start = weight_similarity.earliest_weights(behavior)
        at_start = (
            child.facts.key_matrices(start) if start and checkpoint.step is not None else theirs
        )
        trained = [
            frozen[digest].name
            for digest, matrix in theirs.items()
            if digest in frozen
            and (matrix.trained or (matrix.trained is None and digest not in at_start))
        ]
        if trained and checkpoint.weights not in own:
            candidates.append((behavior, checkpoint))
            names = trained
    chosen = _only_candidate(candidates)
    if chosen is None:
        return None
    reason = f"{min(names)} is frozen, and bit for bit what the parent trained it to"
    return _as_parent(chosen, candidates, "initialized", f"{_weights_path(child, first)}: {reason}")


def _earlier_checkpoints(child: StoredBehavior, *tests: rows.Test) -> list[ParentCandidate]:
    """Find other runs' checkpoints that meet the SQL conditions and are older than the child.

    Returns none if there are too many.
    """
    is_other = (CheckpointRow.run_id != child.run_id) & ~CheckpointRow.is_stray
    connection = child.facts.connection
    found = rows.load(connection, CheckpointRow, *tests, is_other, limit=_MOST_CANDIDATES + 1)
    if len(found) > _MOST_CANDIDATES:
        return []
    pairs = [(child.facts.behavior(c.run_id, c.behavior), c) for c in found]
    return [
        (behavior, checkpoint)
        for behavior, checkpoint in pairs
        if _came_first(behavior, child) and _existed(checkpoint, child)
    ]


def _behaviors_with_key(child: StoredBehavior, offer: str) -> list[StoredBehavior]:
    """Find the older runs that are indexed under a search key, unless there are too many."""
    ids = child.facts.connection.scalars(
        sa.select(SearchKeyRow.run_id)
        .where(SearchKeyRow.key == offer, ~SearchKeyRow.wanted, SearchKeyRow.run_id != child.run_id)
        .limit(_MOST_CANDIDATES + 1)
    ).all()
    if len(ids) > _MOST_CANDIDATES:
        return []
    return [b for run_id in ids for b in child.facts.behaviors(run_id) if _came_first(b, child)]


def _came_first(behavior: StoredBehavior, child: StoredBehavior) -> bool:
    """Return whether a behavior began before the child, or may have."""
    return behavior.began_at is None or child.began_at is None or behavior.began_at < child.began_at


def _existed(checkpoint: CheckpointRow, child: StoredBehavior) -> bool:
    """Return whether a checkpoint was saved before the child began, or may have been."""
    return child.began_at is None or (checkpoint.created_at or 0) <= child.began_at


def _is_related(child: StoredBehavior, checkpoint: CheckpointRow) -> bool:
    """Return whether a checkpoint's weights correlate with the child's earliest ones."""
    return (weight_similarity.similarity(child, checkpoint) or 0) >= weight_similarity.RELATED


def _changes_on_resume(child: StoredBehavior, parent: StoredBehavior) -> list[str] | None:
    """List the seed and training-length settings that differ, or None if others differ too."""
    traits, own, theirs = child.traits, child.settings, parent.settings
    shared = sorted(key for key in own.keys() & theirs if not traits.is_bookkeeping(key))
    free = {key for key in shared if traits.is_seed(key) or traits.is_length(key)}
    changed = [key for key in shared if comparable(own[key]) != comparable(theirs[key])]
    return changed if len(free) < len(shared) and free.issuperset(changed) else None


def _only_candidate(candidates: Iterable[ParentCandidate]) -> ParentCandidate | None:
    """Return the earliest candidate if all belong to one behavior, not counting copies."""
    found = sorted(candidates, key=lambda s: (s[1].step or 0, s[1].checkpoint_id))
    behaviors = without_copies(behavior for behavior, _ in found)
    return next(s for s in found if s[0] is behaviors[0]) if len(behaviors) == 1 else None


def _as_parent(
    chosen: ParentCandidate, candidates: list[ParentCandidate], kind: str, evidence: str
) -> Parent:
    """Build a `Parent` of the chosen candidate, with its checkpoint only if one step fits."""
    behavior, checkpoint = chosen
    steps = {each.step for other, each in candidates if other is behavior}
    return Parent(
        behavior=behavior,
        checkpoint=checkpoint if len(steps) == 1 else None,
        kind=kind,
        evidence=evidence,
        continues=kind == "resumed",
    )


def _weights_path(behavior: StoredBehavior, checkpoint: CheckpointRow) -> str:
    """Name a checkpoint for a message: by its weights file, or else by its step."""
    files = [file for file in behavior.files(checkpoint) if file.weights == checkpoint.weights]
    return min(files, key=lambda file: file.is_copy).path if files else checkpoint.progress_text


def _by_log_end(child: StoredBehavior, searched_keys: set[str]) -> Parent | None:
    """Find the run beside the child whose log ends at the step where the child's begins."""
    low, high = child.summary.resumed_from, child.summary.resumed_to
    if low is None or high is None or not child.traits.resumes_beside:
        return None
    folder = locations.parent(child.run.location)
    searched_keys.add(search_key("beside", folder))
    candidates = without_copies(
        [s for s in _runs_ending_at(child, folder, low, high) if _could_be_resumed(child, s)]
    )
    parent = candidates[0] if len(candidates) == 1 else _nearest(child, candidates)
    end = parent.launches[-1].last_step if parent and parent.launches else None
    if parent is None or end is None or not low - 1 <= end <= max(low, high - 1):
        return None
    saved = [c for c in parent.checkpoints if c.step is not None and low <= c.step <= high]
    among = f", and of {len(candidates)} such runs it is the last and the nearest in its values"
    return Parent(
        behavior=parent,
        checkpoint=saved[0] if len(saved) == 1 else None,
        step=max(low, end),
        kind="resumed",
        evidence=f"its log begins at step {child.launches[0].first_logged_step}, "
        f"where that of the run beside it ends at {end}{among if len(candidates) > 1 else ''}",
        continues=True,
    )


def _runs_ending_at(
    child: StoredBehavior, folder: str, low: int, high: int
) -> list[StoredBehavior]:
    """Find the runs in a folder that end, or have a checkpoint, between two steps."""
    ends = sa.exists().where(
        LaunchRow.run_id == RunRow.run_id, LaunchRow.last_step.between(low - 1, high)
    )
    saves = sa.exists().where(
        CheckpointRow.run_id == RunRow.run_id, CheckpointRow.step.between(low, high)
    )
    is_other = (RunRow.run_id != child.run_id) & (RunRow.reader == child.run.reader)
    found = rows.load(
        child.facts.connection, RunRow, rows.within(RunRow.location, folder), is_other, ends | saves
    )
    beside = (run for run in found if locations.parent(run.location) == folder)
    return [child.facts.behavior(run.run_id, child.name) for run in beside]


def _could_be_resumed(child: StoredBehavior, other: StoredBehavior) -> bool:
    """Return whether the child can be a resume of another run, by time, settings and metrics."""
    if not _came_first(other, child):
        return False
    # It must have reached that step by training, not by loading it too.
    if (other.summary.resumed_to or -1) >= (child.summary.resumed_from or 0):
        return False
    traits, own, theirs = child.traits, child.settings, other.settings
    is_one_experiment = all(
        comparable(own[key]) == comparable(theirs[key])
        for key in own.keys() & theirs
        if not (traits.is_bookkeeping(key) or traits.is_seed(key) or traits.is_length(key))
    )
    names = [{series.name for series in each.series} for each in (child, other)]
    logs_alike = 2 * len(names[0] & names[1]) > min(map(len, names))
    return (
        is_one_experiment
        and logs_alike
        and weight_similarity.are_related(child, other) is not False
    )


def _nearest(child: StoredBehavior, candidates: list[StoredBehavior]) -> StoredBehavior | None:
    """Pick the last run to begin before the child, if its final values are clearly nearest too."""
    if not candidates or not child.began_at or not all(each.began_at for each in candidates):
        return None
    *others, last = sorted(candidates, key=lambda each: each.began_at or 0)
    own = _gaps(child, last)
    for other in others:
        pairs = [(own[name], gap) for name, gap in _gaps(child, other).items() if name in own]
        telling = [(near, far) for near, far in pairs if near != far]
        if not telling or any(near > _CLEARLY_NEARER * far for near, far in telling):
            return None
    return last


def _gaps(child: StoredBehavior, other: StoredBehavior) -> dict[str, float]:
    """Measure, for each curve, how far the child's first value is from the other's last."""
    firsts = {series.name: series.first_value for series in reversed(child.series)}
    return {
        series.name: abs(first - series.last_value)
        for series in other.series
        if (first := firsts.get(series.name)) is not None and series.last_value is not None
    }
