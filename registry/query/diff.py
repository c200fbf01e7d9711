"""Lists what differs between runs or checkpoints."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

from registry.base.wording import list_some
from registry.errors import NotFoundError
from registry.query import optimizer_groups, settings
from registry.query.checkpoints import noise_of
from registry.query.refs import Ref, Target, only_behavior, resolve
from registry.results import Difference, Rows
from registry.store.facts import Cell, Facts, StoredBehavior
from registry.store.tables import (
    CheckpointRow,
    EdgeRow,
    GroupRow,
    VersionRow,
)

_UNKNOWN = object()
_MANIFEST_FIELDS = (
    "policy_strict",
    "policy_migration",
    "critic_strict",
    "optimizer_state_entries",
    "accelerator_precision",
    "noise_requested_std",
    "noise_frozen",
    "noise_units",
)


@dataclass
class _Side:
    """One side of a diff: a whole behavior, or its state at a checkpoint or step."""

    behavior: StoredBehavior
    checkpoint: CheckpointRow | None = None
    step: int | None = None

    def settings(self) -> tuple[Mapping[str, Cell], bool]:
        """Return the settings in force at this point, and whether all are on record."""
        step = self.checkpoint.step if self.checkpoint else self.step
        return settings.in_force(
            self.behavior, settings.launch_of(self.behavior, self.checkpoint, step)
        )

    def candidates(self) -> list[CheckpointRow]:
        """Return the checkpoints to read from: the chosen one, or else all, latest first."""
        if self.checkpoint is not None or self.step is not None:
            return list(filter(None, [self.checkpoint]))
        return self.behavior.checkpoints[::-1]


def list_differences(target: Target, other: Ref | None = None) -> Rows[Difference]:
    """List what changed from `ref` to `other`, or with one REF, since its parent's fork."""
    return _between(target, None if other is None else resolve(target.facts, other))


def _between(first: Target, second: Target | None) -> Rows[Difference]:
    """List the differences between two runs or checkpoints, or between one and its parent."""
    if second is None:
        having = [behavior for behavior in first.behaviors if behavior.own(EdgeRow)]
        behavior = only_behavior(having or first.behaviors[:1])
        sides = _parent_side(behavior), _Side(behavior, first.checkpoint)
    else:
        ours, theirs = first.behaviors, second.behaviors
        shared = {s.name for s in ours} & {s.name for s in theirs}
        if shared:
            ours, theirs = ([s for s in each if s.name in shared] for each in (ours, theirs))
        sides = (
            _Side(only_behavior(ours), first.checkpoint),
            _Side(only_behavior(theirs), second.checkpoint),
        )
    found = _training_differences(*sides)
    found += _dict_differences("tensors", *map(_tensor_shapes, sides))
    versions = list(map(_library_versions, sides))
    models = [side.behavior.ref for side in sides if side.behavior.is_model]
    if models:
        versions = _with_shared_keys(*versions)
    found += _dict_differences("versions", *versions)
    provenance = _with_shared_keys(*(side.behavior.run.provenance for side in sides))
    found += _dict_differences("provenance", *provenance)
    warning = f"No training wrote {list_some(models)}, so only what both sides have is compared."
    return Rows(Difference, found, warnings=[warning] if models else [])


def _with_shared_keys(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return both sides with only the keys that both have."""
    return [{key: side[key] for key in old if key in new} for side in (old, new)]


def changes_from_parent(
    facts: Facts, edge_id: int, child: StoredBehavior
) -> tuple[Difference, ...]:
    """List how a child's training differs from its parent's at the checkpoint it loaded.

    Settings that only name, place or log a run are left out. So are those that only one of two
    different trainers has, since they are mostly its defaults.
    """
    (edge,) = [edge for edge in child.own(EdgeRow) if edge.edge_id == edge_id]
    if edge.parent_run_id is None:
        return ()
    parent = _side_at_fork(facts, edge)
    is_same_trainer = parent.behavior.run.framework == child.run.framework

    def is_change(found: Difference) -> bool:
        """Return whether a difference matters to training, unlike a name, a path or a key that only
        one trainer has."""
        is_one_sided = found.before is None or found.after is None
        return not child.traits.is_bookkeeping(found.key) and (is_same_trainer or not is_one_sided)

    found = _training_differences(parent, _Side(child))
    return tuple(each for each in found if each.section != "settings" or is_change(each))


def _parent_side(behavior: StoredBehavior) -> _Side:
    """Return the main parent at the fork, or raise `NotFoundError` if there is none."""
    edge = behavior.main_edge
    if edge is None or edge.parent_run_id is None:
        cause = "has no parent" if edge is None else f"loaded {edge.reference}, which is no run"
        raise NotFoundError(f"{behavior.ref} {cause} on record. Give a second REF.")
    return _side_at_fork(behavior.facts, edge)


def _side_at_fork(facts: Facts, edge: EdgeRow) -> _Side:
    """Return the parent's state at the checkpoint or step where this edge forks."""
    behavior = facts.parent(edge)
    assert behavior is not None
    return _Side(
        behavior, facts.checkpoint(behavior.run_id, edge.parent_checkpoint_id), edge.parent_step
    )


def _training_differences(before: _Side, after: _Side) -> list[Difference]:
    """List the differences in settings, optimizer groups and load manifests."""
    old, new = before.settings(), after.settings()
    if before.behavior.is_model or after.behavior.is_model:
        # A merge has no training settings, so one that only the other side has is no change.
        old, new = (old[0], False), (new[0], False)
    found = settings.differences(old, new)
    # Manifests name their groups and count them exactly, so they go first where both have one.
    groups = [optimizer_groups.in_manifest(side.behavior) for side in (before, after)]
    if not all(groups):
        groups = [optimizer_groups.in_first_of(s.behavior, s.candidates()) for s in (before, after)]
        if before.behavior.run_id != after.behavior.run_id:
            groups = list(map(optimizer_groups.as_set, (before.behavior, after.behavior), groups))
    found += _dict_differences("optimizer", *map(_group_values, groups, _matching_labels(*groups)))
    return found + _dict_differences("manifest", _manifest_values(before), _manifest_values(after))


def _dict_differences(section: Any, old: dict[str, Any], new: dict[str, Any]) -> list[Difference]:
    """List the keys whose values differ. An empty side is unknown, and gives none."""
    if not old or not new:
        return []
    return [
        Difference(section=section, key=key, before=_text(old.get(key)), after=_text(new.get(key)))
        for key in old | new
        if old.get(key) != new.get(key) and _UNKNOWN not in (old.get(key), new.get(key))
    ]


def _text(value: Any) -> str | None:
    """Return text and None as they are, and any other value as JSON."""
    return value if value is None or isinstance(value, str) else json.dumps(value)


def _matching_labels(old: list[GroupRow], new: list[GroupRow]) -> tuple[list[str], list[str]]:
    """Label both sides' optimizer groups so that corresponding groups get one label.

    Groups correspond by name. If only one side has names, the other borrows them by position.
    """
    ours, theirs = optimizer_groups.labels(old), optimizer_groups.labels(new)
    named = [rows for rows in (old, new) if any(row.name for row in rows)]
    if len(named) != 1:
        return ours, theirs
    places = [(row.optimizer, row.position) for row in named[0]]
    lent = dict(zip(places, optimizer_groups.labels(named[0]), strict=True))
    first, second = (
        [lent.get((row.optimizer, row.position), own) for row, own in zip(*side, strict=True)]
        for side in ((old, ours), (new, theirs))
    )
    return first, second


def _group_values(rows: list[GroupRow], labels: list[str]) -> dict[str, Any]:
    """Flatten optimizer groups into keys such as `group[actor].lr`, with their values."""
    found: dict[str, Any] = {}
    for row, label in zip(rows, labels, strict=True):
        count = row.parameters if row.parameters_exact else f">={row.parameters}"
        cells = {
            "name": row.name,
            "lr": _UNKNOWN if row.lr is None else float(f"{row.lr:.7g}"),
            "parameters": _UNKNOWN if row.parameters is None else count,
            **json.loads(row.settings),
        }
        found |= {f"{label}.{key}": value for key, value in cells.items()}
    return found


def _manifest_values(side: _Side) -> dict[str, Any]:
    """Return the fields of one compared run's load manifest that a diff shows."""
    row = optimizer_groups.manifest_of(side.behavior)
    if row is None:
        return {}
    noise = [
        n.std_after and float(f"{n.std_after:.6g}") for n in noise_of(side.behavior.facts, row)
    ]
    found = {name: getattr(row, name) for name in _MANIFEST_FIELDS}
    found["noise_dimensions"] = len(noise) or None
    found["noise_std"] = noise[0] if len(set(noise)) == 1 else noise or None
    return found


def _tensor_shapes(side: _Side) -> dict[str, str]:
    """Return the type and shape of each tensor, by its name."""
    # Shapes stay the same within a run. An ONNX export names and orders its tensors differently.
    saved = [*side.candidates(), *reversed(side.behavior.checkpoints)]
    found = next(filter(side.behavior.has_own_shapes, saved), None)
    rows = side.behavior.facts.tensors(found) if found else []
    return {row.name: f"{row.dtype} {row.shape}" for row in rows}


def _library_versions(side: _Side) -> dict[str, str]:
    rows = side.behavior.facts.of(VersionRow, side.behavior.run_id)
    return {row.library: row.version for row in rows}


@dataclass(frozen=True)
class Variation:
    """One key whose value is not the same in all of several runs."""

    section: str
    key: str
    #: By the run's position. None if the run lacks the key, and absent if that is unknown.
    values: dict[int, str | None]


def variations(targets: Sequence[Target]) -> list[Variation]:
    """List each key that differs among the targets, with its value in each of them."""
    found: dict[str, dict[str, dict[int, str | None]]] = defaultdict(lambda: defaultdict(dict))
    for (one, first), (other, second) in combinations(enumerate(targets), 2):
        for each in _between(first, second):
            found[each.section][each.key] |= {one: each.before, other: each.after}
    return [
        Variation(section, key, keys[key])
        for section, keys in found.items()
        for key in sorted(keys)
    ]
