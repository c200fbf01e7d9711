"""Describes a child's parent, and works out which of its checkpoints the child loaded."""

import re
from dataclasses import dataclass

from registry.base import locations
from registry.store.facts import StoredBehavior, counters
from registry.store.tables import BaseModelRow, CheckpointRow, EdgeRow, LaunchRow, ReferenceRow

BY_TIME = "it was the parent's latest when this run began"


@dataclass(kw_only=True)
class Parent:
    """A parent, as one of the rules proposes it."""

    #: None for a reference that matches no run.
    behavior: StoredBehavior | None
    checkpoint: CheckpointRow | None = None
    step: int | None = None
    kind: str = "initialized"
    certainty: str = "inferred"
    evidence: str = ""
    reference: str | None = None
    is_external: bool = False
    continues: bool = False
    #: Its coefficient in a linear mix.
    weight: float | None = None

    def __post_init__(self) -> None:
        if self.checkpoint is None and self.behavior is not None and self.behavior.is_model:
            self.checkpoint = next(iter(self.behavior.checkpoints), None)
        if self.checkpoint is not None and self.checkpoint.step is not None:
            self.step = self.checkpoint.step


@dataclass
class Fork:
    """The checkpoint and step of the parent that a child started from, as far as they are known."""

    checkpoint: CheckpointRow | None = None
    step: int | None = None
    #: How it is known, where the path alone doesn't say.
    how: str = ""


def declared_hash(reference: ReferenceRow) -> str | None:
    """Return the SHA-256, or its start, that a reference gives for the loaded file."""
    match = re.fullmatch(r"(?:sha256:)?([0-9a-f]{12,64})", (reference.sha256 or "").lower())
    return match[1] if match else None


def by_hash(parent: StoredBehavior, reference: ReferenceRow) -> CheckpointRow | None:
    """Find the parent's checkpoint that has a file with the reference's hash."""
    digest = declared_hash(reference)
    if digest is None:
        return None
    for checkpoint in parent.checkpoints:
        if any((file.sha256 or "").startswith(digest) for file in parent.files(checkpoint)):
            return checkpoint
    return None


def find_fork(
    child: StoredBehavior,
    parent: StoredBehavior,
    reference: ReferenceRow,
    rest: str,
    at: float | None,
) -> Fork:
    """Find the checkpoint that a child loaded: by hash, step, counter, file name or time.

    `rest` is the path inside the parent's folder, and `at` the time of loading.
    """
    if (hashed := by_hash(parent, reference)) is not None:
        return Fork(hashed, how="its hash matches")
    named = _checkpoints_at_path(parent, rest)
    step = reference.step
    if step is not None:
        saved = named or [c for c in parent.checkpoints if c.step == step]
        earlier = [c for c in saved if not (at and c.created_at and c.created_at > at)]
        return Fork(earlier[-1] if earlier else None, step)
    counted = None if reference.continues else _by_counter(child, parent)
    if counted is not None and counted.checkpoint is not None:
        return counted
    went_on = bool(at) and any((launch.ended_at or 0) > (at or 0) + 1 for launch in parent.launches)
    is_numbered = bool(re.search(r"\d", rest)) and not reference.rolling
    if len(named) == 1 and not reference.rolling and (is_numbered or not went_on):
        return Fork(named[0])
    if reference.rolling and at and (fork := _by_time(parent, at)) is not None:
        return counted if counted is not None and counted.step != fork.step else fork
    if counted is not None:
        return counted
    forked = {edge.parent_checkpoint_id for edge in child.own(EdgeRow)}
    bases = {base.base_content for base in child.own(BaseModelRow)} - {None}
    if len(named) > 1:
        for checkpoint in named:
            if checkpoint.checkpoint_id in forked or checkpoint.content in bases:
                return Fork(checkpoint, how="the file held this checkpoint at an earlier ingest")
    is_settled = parent.began_at is None or (not went_on and not parent.launches)
    return Fork(named[0]) if len(named) == 1 and is_settled else Fork()


def _checkpoints_at_path(parent: StoredBehavior, rest: str) -> list[CheckpointRow]:
    """Return the checkpoints that have had a file at or below a path in the run.

    An empty path means the model at the top of the run's folder.
    """
    wanted = locations.folded(rest)
    return [
        checkpoint
        for checkpoint in parent.checkpoints
        if any(
            locations.is_within(locations.folded(file.path), wanted)
            if wanted
            else "/" not in file.path and file.format in ("safetensors", "torch") and file.weights
            for file in parent.files(checkpoint)
        )
    ]


def _by_counter(child: StoredBehavior, parent: StoredBehavior) -> Fork | None:
    """Find the parent's checkpoint whose counter, such as Adam's step, the child started from."""
    for name, value in child.inherited.items():
        equal = [c for c in parent.checkpoints if counters(c).get(name) == value]
        how = f"the {name} counter carried over at {value}"
        if len({c.step for c in equal}) == 1:
            return Fork(equal[0], equal[0].step, how)
        # A counter of steps dates even a checkpoint that has been pruned.
        is_steps = name == parent.traits.step_counter and not equal
        step = counted_step(child, parent) if is_steps else None
        if step is not None and 0 < step <= furthest_step(parent):
            return Fork(None, step, how)
    return None


def counted_step(child: StoredBehavior, parent: StoredBehavior) -> int | None:
    """Return the parent's step at which its step counter had the child's starting value."""
    own, theirs = (each.inherited.get(each.traits.step_counter or "") for each in (child, parent))
    return None if own is None or theirs is None else own - theirs


def furthest_step(behavior: StoredBehavior) -> int:
    """Return the highest step of any checkpoint, or 0."""
    return max((c.step or 0 for c in behavior.checkpoints), default=0)


def _by_time(parent: StoredBehavior, at: float) -> Fork | None:
    """Find the parent's latest save at a given time, if that is certain."""
    dated = sorted((c for c in parent.checkpoints if c.created_at), key=lambda c: c.created_at or 0)
    newest = next((c for c in reversed(dated) if (c.created_at or 0) <= at), None)
    following = next((c for c in dated if (c.created_at or 0) > at), None)
    before = [s for s in parent.launches if s.started_at and s.started_at <= at]
    after = [s for s in parent.launches if s.started_at and s.started_at > at]
    last = before[-1] if before else None
    if last is not None and (last.ended_at or 0) <= at:
        if newest is not None and _saved_nothing_since(parent, newest, before):
            return Fork(newest, newest.step, BY_TIME)
        return _after_a_kill(parent, last, after)
    if newest is None:
        return None
    every = _save_interval(parent)
    if following is None:
        is_certain = last is None or (last.last_step or 0) <= (newest.step or 0) + every
    else:
        # Within one list, nothing between two entries has been pruned.
        gap = (following.step or 0) - (newest.step or 0)
        is_certain = not every or gap < 1.5 * every
    return Fork(newest, newest.step, BY_TIME) if is_certain else None


def _save_interval(parent: StoredBehavior) -> float:
    """Return the configured steps between two saves, or 0 if they are unknown."""
    return parent.number(parent.traits.save_interval) or 0


def _saved_nothing_since(
    parent: StoredBehavior, newest: CheckpointRow, before: list[LaunchRow]
) -> bool:
    """Return whether none of the launches `before` can have saved a checkpoint after `newest`."""
    step = newest.step or 0
    for launch in before:
        if (launch.ended_at or 0) >= (newest.created_at or 0) and (launch.last_step or 0) > step:
            every = _save_interval(parent)
            unlisted = any(
                c.created_at is None and step < (c.step or 0) <= (launch.last_step or 0)
                for c in parent.checkpoints
            )
            # A killed launch logs on past its last save, though not as far as the next.
            if unlisted or not every or (launch.last_step or 0) >= step + every:
                return False
    return True


def _after_a_kill(parent: StoredBehavior, last: LaunchRow, after: list[LaunchRow]) -> Fork | None:
    """Find the last save of a launch that was killed before it listed that save."""
    if after:
        step = after[0].start_step if after[0].resumed else None
        saved = [c for c in parent.checkpoints if c.step == step and step is not None]
        return Fork(saved[0], step, BY_TIME) if saved else None
    latest = [
        checkpoint
        for checkpoint in parent.checkpoints
        for file in parent.files(checkpoint)
        if file.on_disk and locations.leaf(file.path) == parent.traits.latest_file
    ]
    is_certain = latest and last is parent.launches[-1]
    return Fork(latest[0], latest[0].step, BY_TIME) if is_certain else None
