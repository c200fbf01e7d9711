"""Divides runs into the groups of a comparison: by all their settings, or as a user asks."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence

import sqlalchemy as sa

from registry.analysis.measures import column_values
from registry.analysis.trainings import EarlierSettings, Training, settings_key
from registry.base.comparable import Scale
from registry.base.wording import list_some
from registry.query import settings
from registry.query.fields import Fields
from registry.query.optimizer_groups import RATES
from registry.query.settings import SettingValue
from registry.results import Value
from registry.store.facts import Cell, StoredBehavior, comparable

#: For `by` and `ignore`, it means the model that a run started from.
_PARENT = "parent"


class Grouping:
    """Groups runs that have one parent and equal settings: all but `ignore`, or only `by`."""

    def __init__(
        self,
        connection: sa.Connection,
        behaviors: Sequence[StoredBehavior],
        by: Sequence[str],
        ignore: Sequence[str],
    ) -> None:
        self._is_chosen, self._ignore = bool(by), ignore
        self._by = [name for name in by if name != _PARENT]
        self._values = column_values(connection, behaviors, self._by) if self._by else {}
        fields = Fields(connection)
        for name in ignore:
            if name != _PARENT:
                fields.find(name)

    def settings_of(self, training: Training) -> dict[str, Cell]:
        """Return the settings that decide a run's group."""
        if not self._is_chosen:
            return {key: cell for key, cell in training.settings.items() if self._counts(key)}
        values = self._values.get(training.stored, {})
        return {name: _as_cell(value) for name, value in values.items() if value is not None}

    def parent_of(self, training: Training) -> str | None:
        """Return a run's parent, unless parents are ignored."""
        return None if _PARENT in self._ignore else training.parent

    def earlier_of(self, training: Training) -> Iterator[EarlierSettings]:
        """Yield the values that the deciding settings had before a resume changed them."""
        for each in training.earlier:
            if cells := {key: cell for key, cell in each.settings.items() if self._counts(key)}:
                yield each._replace(settings=cells)

    def _counts(self, key: str) -> bool:
        """Return whether a stored setting's key decides groups."""
        return _is_named(key, self._by) if self._is_chosen else not _is_named(key, self._ignore)

    def _key(self, training: Training) -> Hashable:
        """Return what the runs of one group share. A run without settings equals no other."""
        earlier = tuple((e.until, settings_key(e.settings)) for e in self.earlier_of(training))
        is_known = self._is_chosen or training.settings
        equal = settings_key(self.settings_of(training)) if is_known else training
        scale = training.scale
        return scale.framework, scale.behavior, scale.task, self.parent_of(training), equal, earlier

    def groups(self, scales: dict[Scale, list[Training]]) -> dict[Scale, list[list[Training]]]:
        """Split each set of comparable runs into groups.

        A run with no score joins the group of its other seeds. An empty run starts no group.
        """
        found: dict[Scale, list[list[Training]]] = defaultdict(list)
        groups: dict[Hashable, list[Training]] = {}
        scored: dict[Hashable, list[Training]] = {}
        empty = []
        for scale, trainings in scales.items():
            for each in trainings:
                key = self._key(each)
                if each.is_empty:
                    empty.append(each)
                elif scale.metric is None and (each.scale.project, key) in scored:
                    scored[each.scale.project, key].append(each)
                elif (scale, key) in groups:
                    groups[scale, key].append(each)
                else:
                    groups[scale, key] = [each]
                    found[scale].append(groups[scale, key])
                    scored.setdefault((each.scale.project, key), groups[scale, key])
        for each in empty:
            if members := scored.get((each.scale.project, self._key(each))):
                members.append(each)
        return found

    def varying_keys(self, trainings: Sequence[Training]) -> dict[str | None, list[str]]:
        """Return, for each behavior, the setting keys whose values differ between groups."""
        if self._is_chosen:
            return defaultdict(lambda: self._by)
        seen: dict[str | None, dict[str, set[object]]] = defaultdict(lambda: defaultdict(set))
        shapes: dict[str | None, set[frozenset[str]]] = defaultdict(set)
        for each in trainings:
            behavior, cells = each.scale.behavior, self.settings_of(each)
            key_sets = shapes[behavior]
            if settings.is_complete(each.stored):
                key_sets.add(frozenset(cells))
            for key, cell in cells.items():
                seen[behavior][key].add(comparable(cell))
        return {
            behavior: sorted(
                key
                for key, found in seen[behavior].items()
                if len(found) > 1
                # One that is absent counts only among runs that otherwise have much the same keys.
                or any(key not in keys and 2 * len(keys) > len(seen[behavior]) for keys in known)
            )
            for behavior, known in shapes.items()
        }

    def warnings(self, groups: Iterable[Sequence[Training]]) -> Iterator[str]:
        """Yield a warning if grouping `by` a few keys has mixed runs that differ in others."""
        mixed: set[str] = set()
        if not self._is_chosen:
            return
        for first, *others in groups:
            for each in others:
                found = settings.differences((first.settings, True), (each.settings, True))
                mixed.update(difference.key for difference in found)
        if mixed := {key for key in mixed if not _is_named(key, self._ignore)}:
            yield (
                f"Runs within a group differ in {list_some(sorted(mixed), 5)}, "
                "so a group's score is a mean over those too."
            )


def _is_named(key: str, names: Sequence[str]) -> bool:
    """Return whether one of the names that a user gave means a stored setting's key."""
    if any(name in RATES for name in names):
        names = [*names, *RATES]
    return any(f".{key}".endswith(f".{name.removeprefix('params.')}") for name in names)


def _as_cell(value: Value) -> SettingValue:
    return SettingValue(str(value), None if isinstance(value, str) else value)
