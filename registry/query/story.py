"""Tells where one model came from, stage by stage, with the results at each stage."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from registry.errors import NotFoundError
from registry.query import checkpoints, evaluations, lineage
from registry.query.refs import Target
from registry.results import Checkpoint, Edge, Evaluation, SuggestedParent
from registry.store.facts import Facts, StoredBehavior
from registry.store.tables import CheckpointRow

_MOST_EDGES = 60
#: Without standard errors, a result must fall by this part of the parent's to count as lost.
_CLEAR_FALL = 0.1


@dataclass(frozen=True)
class Loss:
    """A result that is clearly worse than at each parent, or at the nearest measured ancestors."""

    benchmark: str
    #: The worst of those earlier results.
    before: Evaluation
    after: Evaluation


@dataclass(frozen=True)
class Stage:
    """A checkpoint on the way to a model, or a run if the checkpoint is unknown."""

    ref: str
    run_id: int
    behavior: str | None
    checkpoint_id: int | None
    #: That of the run: "training" or "model".
    kind: str
    dataset: str | None
    parents: list[Edge]
    suggested: list[SuggestedParent]
    #: For each benchmark, the checkpoint's own result, or else its run's last one before it.
    results: list[Evaluation]
    losses: list[Loss]


@dataclass(frozen=True)
class Story:
    checkpoint: Checkpoint
    #: Parents come before their children, and the model itself comes last.
    stages: list[Stage]
    #: How many edges to ancestors that are further back were left out.
    omitted: int


#: A behavior, with the checkpoint or the step at which the line leaves it.
_Fork = tuple[StoredBehavior, int | None, int | None]


def tell_story(target: Target) -> Story:
    """Return a model's history: each ancestor with its data, its results and any lost skill."""
    saved, _ = checkpoints.selected_checkpoint(target)
    if saved is None:
        raise NotFoundError(f"{target.ref} has no checkpoint, so it is no model.")
    own = Target(target.facts, target.run_id, saved.behavior, saved)
    every = lineage.ancestors(own)
    edges = every[:_MOST_EDGES]
    facts = Facts(target.facts.connection, {target.run_id, *(e.parent_run_id or 0 for e in edges)})
    last: _Fork = facts.behavior(target.run_id, saved.behavior), saved.checkpoint_id, saved.step
    forks = dict.fromkeys([last, *(_fork(facts, edge) for edge in edges if edge.parent_run_id)])
    into = {
        fork: [
            e for e in edges if (e.child_run_id, e.behavior or "") == (fork[0].run_id, fork[0].name)
        ]
        for fork in forks
    }
    parents = {fork: [_fork(facts, e) for e in into[fork] if e.parent_run_id] for fork in forks}
    suggested = lineage.suggested_parents(own)
    stages, measured = [], dict[_Fork, dict[str, list[Evaluation]]]()
    for fork in _parents_first(last, parents, set()):
        behavior, checkpoint_id, step = fork
        checkpoint = facts.checkpoint(behavior.run_id, checkpoint_id)
        results = _results_at(behavior, checkpoint, step)
        earlier: dict[str, list[Evaluation]] = {}
        for parent in parents[fork]:
            for name, found in measured.get(parent, {}).items():
                earlier.setdefault(name, []).extend(found)
        measured[fork] = earlier | {result.benchmark: [result] for result in results}
        losses = (_lost_skill(result, earlier.get(result.benchmark, [])) for result in results)
        stages.append(
            Stage(
                ref=_name(behavior, checkpoint, step),
                run_id=behavior.run_id,
                behavior=behavior.name or None,
                checkpoint_id=checkpoint_id,
                kind=behavior.run.kind,
                dataset=behavior.task or behavior.run.dataset,
                parents=into[fork],
                suggested=[each for each in suggested if each.child_run_id == behavior.run_id],
                results=results,
                losses=list(filter(None, losses)),
            )
        )
    return Story(checkpoints.describe(last[0], saved), stages, len(every) - len(edges))


def _parents_first(
    fork: _Fork, parents: dict[_Fork, list[_Fork]], seen: set[_Fork]
) -> Iterator[_Fork]:
    """Yield a checkpoint after all its ancestors, depth first and main parent first."""
    seen.add(fork)
    for parent in parents[fork]:
        if parent not in seen:
            yield from _parents_first(parent, parents, seen)
    yield fork


def _fork(facts: Facts, edge: Edge) -> _Fork:
    """Return the parent at an edge's end: its behavior, checkpoint id and step."""
    parent = facts.behavior(edge.parent_run_id or 0, edge.parent_behavior or "")
    return parent, edge.parent_checkpoint_id, edge.parent_step


def _name(behavior: StoredBehavior, checkpoint: CheckpointRow | None, step: int | None) -> str:
    """Return the REF of a checkpoint, or else of a run at a step."""
    if checkpoint is not None:
        return behavior.facts.checkpoint_ref(checkpoint)
    return behavior.ref if step is None else f"{behavior.ref}@{step}"


def _results_at(
    behavior: StoredBehavior, checkpoint: CheckpointRow | None, step: int | None
) -> list[Evaluation]:
    """Return for each benchmark a checkpoint's result, or else its run's last one before `step`."""
    found = evaluations.list_evaluations(Target(behavior.facts, behavior.run_id, behavior.name))
    own = [e for e in found if checkpoint and e.checkpoint_id == checkpoint.checkpoint_id]
    before = [e for e in found if step is not None and e.step is not None and e.step <= step]
    latest = {result.benchmark: result for result in (*before, *own)}
    return [latest[name] for name in sorted(latest)]


def _lost_skill(result: Evaluation, earlier: list[Evaluation]) -> Loss | None:
    """Return the drop on a benchmark if a result is clearly worse than each that the model
    inherits, else None."""
    if not earlier or result.direction is None or result.value is None:
        return None
    sign = -1 if result.direction == "min" else 1
    before = min(earlier, key=lambda each: sign * (each.value or 0))
    errors = [each.standard_error for each in (before, result)]
    least = _CLEAR_FALL * abs(before.value or 0)
    if errors[0] is not None and errors[1] is not None:
        least = 2 * math.hypot(errors[0], errors[1])
    is_clear = sign * ((before.value or 0) - result.value) > least
    return Loss(result.benchmark, before, result) if is_clear else None
