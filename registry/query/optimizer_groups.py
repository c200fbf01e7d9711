"""Finds and labels a run's optimizer groups, and turns names such as `actor.lr` into SQL."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import sqlalchemy as sa

from registry.query.settings import SettingValue
from registry.store import values
from registry.store.facts import StoredBehavior
from registry.store.rows import Test, json_number
from registry.store.tables import BehaviorRow, CheckpointRow, GroupRow, ManifestRow, RunRow

_RATE = re.compile(r"(?<![a-z])(lr\d?|learning.?rate)$", re.IGNORECASE)
#: Such as `lr_backbone`, but also `lr_decay`.
_MAYBE_RATE = re.compile(r"(?<![a-z])(lr|learning.?rate)_", re.IGNORECASE)
RATES = ("learning_rate", "lr")
#: `actor.lr`, or as `diff` writes it: `optimizer[actor].lr`, `group[actor#2].lr`, `group[0].lr`.
_NAME = re.compile(
    r"(?:(?P<optimizer>[^\[]+)\[)?(?P<group>.+?)(?:#(?P<nth>\d{1,6}))?(?(optimizer)\])\.(?P<key>\w+)"
)


def manifest_of(behavior: StoredBehavior) -> ManifestRow | None:
    """Return a run's latest load manifest, preferring one that is still on disk."""
    found = behavior.facts.of(ManifestRow, behavior.run_id)
    return max(found, key=lambda row: (row.on_disk, row.manifest_id), default=None)


def in_manifest(behavior: StoredBehavior) -> list[GroupRow]:
    """Return the optimizer groups that the run's load manifest lists."""
    rows, manifest = behavior.facts.of(GroupRow, behavior.run_id), manifest_of(behavior)
    return [row for row in rows if manifest and row.manifest_id == manifest.manifest_id]


def in_first_of(behavior: StoredBehavior, checkpoints: Iterable[CheckpointRow]) -> list[GroupRow]:
    """Return the optimizer groups of the first of these checkpoints that has any."""
    rows = behavior.facts.of(GroupRow, behavior.run_id)
    having = {row.owner for row in rows}
    owner = next((c.checkpoint_id for c in checkpoints if c.checkpoint_id in having), None)
    return [row for row in rows if row.owner == owner]


def labels(rows: Sequence[GroupRow]) -> list[str]:
    """Label each group, as in `group[actor]`, `group[actor#2]` or, without a name, `group[0]`."""
    seen: Counter[tuple[str, str | None]] = Counter()
    found = []
    for row in rows:
        seen[row.optimizer, row.name] += 1
        count = seen[row.optimizer, row.name]
        name = row.name if count == 1 else f"{row.name}#{count}"
        found.append(f"{row.optimizer or 'group'}[{name if row.name else row.position}]")
    return found


def _has_rate_setting(behavior: StoredBehavior) -> bool:
    return any(c.number is not None and _RATE.search(key) for key, c in behavior.settings.items())


def as_set(behavior: StoredBehavior, rows: Sequence[GroupRow]) -> list[GroupRow]:
    """Return a checkpoint's optimizer groups with their learning rates before any schedule.

    PyTorch's schedulers keep that as `initial_lr`. Without it, a rate is None if it changes between
    checkpoints, or if it is the only one and the run's settings give it.
    """
    own = {checkpoint.checkpoint_id for checkpoint in behavior.checkpoints}
    rates = defaultdict(set)
    for row in behavior.facts.of(GroupRow, behavior.run_id):
        if row.checkpoint_id in own:
            rates[row.optimizer, row.position].add(row.lr)
    is_in_settings = len({row.lr for row in rows}) == 1 and _has_rate_setting(behavior)
    found = []
    for row in rows:
        settings = json.loads(row.settings)
        rate = settings.pop("initial_lr", None)
        if not isinstance(rate, int | float):
            is_scheduled = len(rates[row.optimizer, row.position]) > 1
            rate = None if is_scheduled or is_in_settings else row.lr
        found.append(replace(row, lr=rate, settings=json.dumps(settings)))
    return found


def initial_rates(behavior: StoredBehavior) -> dict[str, SettingValue]:
    """Return each named group's first learning rate, unless the settings give a rate."""
    if _has_rate_setting(behavior):
        return {}
    rows = in_first_of(behavior, behavior.checkpoints)
    if not any(row.name for row in rows):
        rows = []
    rows = in_manifest(behavior) or rows
    found = {}
    # Without the optimizer's name, which a manifest lacks.
    for label, row in zip(labels([replace(row, optimizer="") for row in rows]), rows, strict=True):
        rate = json.loads(row.settings).get("initial_lr", row.lr)
        if row.name and isinstance(rate, float):
            found[f"{label}.lr"] = SettingValue(f"{rate:.7g}", float(f"{rate:.7g}"))
    given = {cell.number for key, cell in behavior.settings.items() if _MAYBE_RATE.search(key)}
    return found if given.isdisjoint(each.number for each in found.values()) else {}


@dataclass(frozen=True)
class GroupSetting:
    """A setting of optimizer groups that a user named, such as `actor.lr`, as SQL.

    Its value is the one that the run began with: from its manifest, or else from its first
    checkpoint that has the setting.
    """

    key: str
    group: str | None = None
    optimizer: str | None = None
    nth: int | None = None

    @classmethod
    def parse(cls, name: str) -> "GroupSetting | None":
        """Parse a name such as `lr` or `actor.lr`. Returns None if it has no such form."""
        if name in RATES:
            return cls(name)
        if len(name) > 400 or not (found := _NAME.fullmatch(values.text(name))):
            return None
        optimizer = None if found["optimizer"] == "group" else found["optimizer"]
        return cls(found["key"], found["group"], optimizer, int(found["nth"] or 0) or None)

    def is_stored(self, connection: sa.Connection) -> bool:
        """Return whether any run has an optimizer group with this setting."""
        query = sa.select(GroupRow.run_id).where(*self._conditions(GroupRow.table)).limit(1)
        return connection.scalar(query) is not None

    def value(self, row: sa.FromClause = GroupRow.table) -> sa.ColumnElement[Any]:
        """Build the expression for this setting's value in a row of optimizer groups."""
        if self.key in RATES:  # a schedule changes lr, and keeps what it was
            return sa.func.coalesce(json_number(row.c.settings, "initial_lr"), row.c.lr)
        if self.key == "parameters":
            return sa.cast(row.c.parameters, sa.Double)
        return json_number(row.c.settings, self.key)

    def aggregate_for_run(self, aggregate: sa.ColumnElement[Any]) -> sa.ColumnElement[Any]:
        """Build a subquery that aggregates the matching groups of the outer query's run."""
        row, saved, manifest = (k.table.alias() for k in (GroupRow, CheckpointRow, ManifestRow))
        is_own = (saved.c.behavior == BehaviorRow.behavior) & ~saved.c.is_stray
        first = (
            sa.select(row.c.owner)
            .outerjoin(saved, saved.c.checkpoint_id == row.c.checkpoint_id)
            .outerjoin(manifest, manifest.c.manifest_id == row.c.manifest_id)
            .where(row.c.run_id == RunRow.run_id, *self._conditions(row))
            .where(row.c.manifest_id.is_not(None) | is_own)
            .order_by(manifest.c.on_disk.desc().nulls_last(), row.c.manifest_id.desc())
            .order_by(saved.c.step.nulls_last(), row.c.owner)
            .limit(1)
            .correlate(RunRow.table, BehaviorRow.table)
        )
        return (
            sa.select(aggregate)
            .select_from(GroupRow.table)
            .where(GroupRow.run_id == RunRow.run_id, GroupRow.owner == first.scalar_subquery())
            .where(*self._conditions(GroupRow.table))
            .correlate(RunRow.table, BehaviorRow.table)
            .scalar_subquery()
        )

    def _conditions(self, row: sa.FromClause) -> list[Test]:
        """Build the conditions that a row is one of the named groups and has the setting."""
        tests: list[Test] = []
        if self.optimizer is not None:  # a manifest does not name the optimizer
            tests.append(row.c.optimizer.in_([self.optimizer, ""]))
        if (group := self.group) is not None:
            is_it = row.c.name == group
            if re.fullmatch("[0-9]{1,6}", group):
                is_it |= row.c.position == int(group)
            elif self.optimizer is None:
                ends = ("", ".optimizer", "_optimizer", "_optimizer_state_dict")
                is_it |= row.c.optimizer.in_([group + end for end in ends])
            tests.append(is_it)
        if self.nth is not None:
            other = GroupRow.table.alias()
            same = (other.c[name] == row.c[name] for name in ("run_id", "owner", "optimizer"))
            count = sa.select(sa.func.count()).select_from(other).correlate(row)
            count = count.where(*same, other.c.name == group, other.c.position <= row.c.position)
            tests.append(count.scalar_subquery() == self.nth)
        return [*tests, self.value(row).is_not(None)]
