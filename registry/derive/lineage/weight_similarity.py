"""Measures how close two sets of weights are. That shows a family, but not who the parent is."""

from registry.store.facts import StoredBehavior
from registry.store.tables import CheckpointRow

#: Unrelated models correlate up to about 0.15, and relatives from about 0.75.
RELATED = 0.5


def earliest_weights(behavior: StoredBehavior) -> CheckpointRow | None:
    """Return the earliest checkpoint with finite weights that can be compared."""
    for checkpoint in sorted(behavior.checkpoints, key=lambda c: c.step is None):
        weights = behavior.facts.weights(checkpoint)
        if weights and weights.finite is not False and weights.sketch is not None:
            return checkpoint
    return None


def similarity(child: StoredBehavior, other: CheckpointRow) -> float | None:
    """Return the correlation between the child's earliest weights and a checkpoint's."""
    from registry.formats.models import sketch

    pair = _sketches(child, other)
    return sketch.similarity(*pair) if pair else None


def distance(child: StoredBehavior, other: CheckpointRow) -> float | None:
    """Return the distance between the child's earliest weights and a checkpoint's."""
    from registry.formats.models import sketch

    pair = _sketches(child, other)
    return sketch.distance(*pair) if pair else None


def are_related(child: StoredBehavior, other: StoredBehavior) -> bool | None:
    """Return whether two behaviors' weights correlate, or None if they cannot be compared."""
    found = [similarity(child, c) for c in [c for c in other.checkpoints if c.weights][-8:]]
    known = [value for value in found if value is not None]
    return max(known) >= RELATED if known else None


def _sketches(child: StoredBehavior, other: CheckpointRow) -> tuple[str, str] | None:
    """Return the weight samples of the child's earliest checkpoint and of another, or None."""
    own = earliest_weights(child)
    if own is None:
        return None
    first, second = child.facts.sketch(own), child.facts.sketch(other)
    return (first, second) if first and second else None
