"""Groups runs by starting point and settings, and pairs the groups that differ in few settings."""

import operator
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import combinations, pairwise
from random import Random
from typing import NamedTuple

from registry.analysis import seeds, trainings
from registry.analysis.estimates import Estimate
from registry.analysis.trainings import Training, segment_after, settings_key
from registry.query import settings
from registry.query.settings import SettingValue
from registry.results import LeftOut
from registry.store.facts import Cell, StoredBehavior, comparable

#: If a setting has more values, each is paired only with its neighbours and the most common one.
_FEW_VALUES = 5
Keys = tuple[str, ...]


class StartingPoint(NamedTuple):
    """The weights that runs began with. Only runs with the same one are paired."""

    #: The checkpoint that they started from. None for new weights and for a published model.
    parent: str | None = None
    parent_behavior: str | None = None
    continues: bool = False
    #: Whether all settings are on record. What is missing might have differed.
    is_complete: bool = True
    has_rates: bool = False


@dataclass(eq=False)
class Configuration:
    """The runs that have one starting point and equal settings, and so differ only by seed."""

    start: StartingPoint
    settings: dict[str, Cell]
    trainings: list[Training] = field(default_factory=list)
    #: For a fork, its parent's values of the settings that it changed.
    inherited: dict[str, Cell | None] = field(default_factory=dict)

    def values(self, keys: Iterable[str]) -> tuple[object, ...]:
        """Return these settings' values in comparable form, so that 3e-4 equals 0.0003."""
        return tuple(comparable(self.settings[k]) if k in self.settings else None for k in keys)

    def texts(self, keys: Iterable[str]) -> tuple[str | None, ...]:
        """Return these settings' values as they were written."""
        return tuple(self.settings[key].value if key in self.settings else None for key in keys)

    @property
    def began(self) -> tuple[float, int]:
        """Return a sort key for when the first of its runs began."""
        return min((each.stored.began_at or 0, each.stored.run_id) for each in self.trainings)

    @property
    def has_points(self) -> bool:
        """Return whether any of its runs has logged the metric that is compared."""
        return any(each.points for each in self.trainings)


def by_start(
    members: Sequence[Training], metric: str | None
) -> dict[StartingPoint, list[Configuration]]:
    """Group runs by the checkpoint that they started from, and then by equal settings, in the order
    they were tried.

    A parent that kept training counts as one more run from its own checkpoint, unless a child had
    the same settings: that is the fairer match, since it too was started anew. A run whose start is
    in doubt is left out.
    """
    known = {(each.stored.run_id, each.stored.name): each for each in members}
    found: dict[StartingPoint, dict[Hashable, Configuration]] = defaultdict(dict)
    went_on: dict[StartingPoint, Training] = {}
    for each in members:
        if not each.settings or each.has_unknown_start:
            continue
        edge, is_complete = each.stored.main_edge, settings.is_complete(each.stored)
        start, inherited = StartingPoint(is_complete=is_complete, has_rates=each.has_rates), {}
        stored = each.stored.facts.parent(edge) if edge else None
        if edge is None or edge.is_external:
            own = segment_after(each, None)
            if edge and not any(cell.value == each.parent for cell in own.settings.values()):
                own.settings["parent"] = SettingValue(each.parent, None)
        elif stored is None:
            own = segment_after(each, None)
            start = start._replace(parent=each.parent, continues=edge.continues)
        else:
            if (stored.run_id, stored.name) not in known:
                known[stored.run_id, stored.name] = trainings.load_training(stored, metric)
            parent = known[stored.run_id, stored.name]
            at = _fork_on_curve(parent.stored, edge.parent_checkpoint_id, edge.parent_step)
            start = StartingPoint(
                each.parent, stored.name, edge.continues, is_complete, each.has_rates
            )
            own = segment_after(each, at if edge.continues else None)
            if parent.scale.task == each.scale.task:
                inherited = _parent_values_changed(
                    segment_after(parent, None if at is None else at - 1), own
                )
            if at is not None and start not in went_on and _parent_trained_on(parent, each, at):
                went_on[start] = segment_after(parent, at, 0 if edge.continues else at)
        config = Configuration(start, own.settings, inherited=inherited)
        found[start].setdefault(settings_key(own.settings), config).trainings.append(own)
    for start, parent in went_on.items():
        if parent.points and parent.settings:
            config = found[start].setdefault(
                settings_key(parent.settings), Configuration(start, parent.settings)
            )
            if not config.has_points:
                config.trainings.append(parent)
    return {start: sorted(each.values(), key=lambda s: s.began) for start, each in found.items()}


def _fork_on_curve(
    parent: StoredBehavior, checkpoint_id: int | None, step: int | None
) -> int | None:
    """Return the step or epoch of a parent's curve at which a child branched off.

    It is -1 if the child's starting checkpoint is known to have no place on that curve.
    """
    checkpoint = parent.facts.checkpoint(parent.run_id, checkpoint_id)
    if checkpoint is None or not checkpoint.is_placed:
        return step
    return -1 if checkpoint.curve_step is None else checkpoint.curve_step


def _parent_trained_on(parent: Training, child: Training, at: int) -> bool:
    """Return whether the parent's curve after step `at` can be compared with the child's.

    It cannot if the parent later went back to before the fork.
    """
    return (
        parent.scale.framework == child.scale.framework
        and (parent.scale.task, parent.scale.metric) == (child.scale.task, child.scale.metric)
        and parent.has_rates == child.has_rates
        and settings.is_complete(parent.stored) == settings.is_complete(child.stored)
        and not any(
            s.abandoned_from is not None and s.abandoned_from < at <= (s.last_step or 0)
            for s in parent.stored.series
        )
    )


def _parent_values_changed(parent: Training, child: Training) -> dict[str, Cell | None]:
    """Return the parent's value of each setting that the child changed."""
    is_alike = not parent.stored.is_model and parent.scale.framework == child.scale.framework
    sides = (
        (
            each.settings,
            is_alike and settings.is_complete(each.stored) and each.has_rates >= other.has_rates,
        )
        for each, other in ((parent, child), (child, parent))
    )
    return {found.key: parent.settings.get(found.key) for found in settings.differences(*sides)}


class MatchedPair(NamedTuple):
    """Two configurations that differ only in `keys`."""

    keys: Keys
    first: Configuration
    second: Configuration

    @property
    def is_confounded(self) -> bool:
        """Return whether the two began from different published models, and differ in more.

        The model alone may be what a study varies. Beside it, no other setting can be credited.
        """
        models = self.first.trainings[0].parent, self.second.trainings[0].parent
        if self.first.start.parent or models[0] == models[1]:
            return False
        sides = zip(self.first.texts(self.keys), self.second.texts(self.keys), strict=True)
        return any(values != models for values in sides)


def value_pattern(values: Iterable[Hashable]) -> tuple[int, ...]:
    """Number values by first appearance. Settings that change together get one pattern."""
    numbers: dict[Hashable, int] = {}
    return tuple(numbers.setdefault(value, len(numbers)) for value in values)


def value_sort_keys(values: Iterable[object]) -> list[tuple[bool, float, str]]:
    """Return a sort key for each value: numbers by size, and then the rest as text."""
    return [(False, v, "") if isinstance(v, int | float) else (True, 0, str(v)) for v in values]


def varying_settings(configs: Sequence[Configuration]) -> dict[str, tuple[object, ...]]:
    """Return each setting that varies, with its value in each configuration."""
    keys = sorted({key for config in configs for key in config.settings})
    found = zip(keys, zip(*(config.values(keys) for config in configs), strict=True), strict=True)
    return {key: column for key, column in found if len(set(column)) > 1}


def matched_pairs(configs: Sequence[Configuration]) -> list[MatchedPair]:
    """Pair configurations that differ in one setting, or else in as few as possible.

    They must share a starting point, and be in the order they were tried. Not all pairs are
    examined, so the work grows only with runs times settings.
    """
    together: dict[tuple[int, ...], list[str]] = defaultdict(list)
    for key, column in varying_settings(configs).items():
        together[value_pattern(column)].append(key)
    factors = list(together.values())
    rows = list(zip(*together, strict=True))
    # Rows that are equal in some factors have equal sums over those. With such large random
    # weights no others do, and leaving a factor out of a sum takes one subtraction.
    random = Random(0)
    weights = [random.getrandbits(128) for _ in factors]
    sums = [sum(map(operator.mul, weights, row)) for row in rows]
    found: list[MatchedPair] = []
    covered: set[int] = set()

    def add_pairs_differing_in(changed: set[int]) -> bool:
        """Add the pairs that differ in just these factors, and return whether there are any."""
        keys = tuple(sorted(key for at in changed for key in factors[at]))
        alike: dict[int, list[int]] = defaultdict(list)
        for place, row in enumerate(rows):
            alike[sums[place] - sum(weights[at] * row[at] for at in changed)].append(place)
        new = [
            MatchedPair(keys, configs[a], configs[b])
            for a, b in _pairs_among(configs, alike.values(), keys)
            if all(rows[a][at] != rows[b][at] for at in changed)
        ]
        found.extend(new)
        if new:
            covered.update(changed)
        return bool(new)

    for at in range(len(factors)):
        add_pairs_differing_in({at})
    # A setting that never changed alone is reported with the fewest others that it changed with.
    usual = rows[max(range(len(rows)), key=lambda at: len(configs[at].trainings))] if rows else ()
    steps = [*pairwise(rows), *((usual, row) for row in rows)]
    for changed in sorted((_differing_positions(*step) for step in steps), key=len):
        rest = changed - covered
        if rest and not (1 < len(rest) < len(changed) and add_pairs_differing_in(rest)):
            add_pairs_differing_in(changed)
            covered |= changed
    return found


def _differing_positions(first: Sequence[int], second: Sequence[int]) -> set[int]:
    return {at for at, (a, b) in enumerate(zip(first, second, strict=True)) if a != b}


def _pairs_among(
    configs: Sequence[Configuration], groups: Iterable[list[int]], keys: Keys
) -> Iterator[tuple[int, int]]:
    """Yield the positions of the pairs to compare, in groups that differ only in `keys`."""
    runs: Counter[Hashable] = Counter()
    for places in groups:
        if len(places) <= _FEW_VALUES:
            yield from combinations(places, 2)
            continue
        if not runs:
            runs.update(config.values(keys) for config in configs for _ in config.trainings)
        places.sort(key=lambda place: value_sort_keys(configs[place].values(keys)))
        usual = max(places, key=lambda place: runs[configs[place].values(keys)])
        yield from (pair for pair in pairwise(places) if usual not in pair)
        yield from ((usual, place) for place in places if place != usual)


@dataclass
class SettingsChange:
    """A change of settings from one set of values to another, with the evidence on it."""

    keys: Keys
    before: tuple[str | None, ...]
    after: tuple[str | None, ...]
    matched: list[tuple[Configuration, Configuration]] = field(default_factory=list)
    step: int | None = None
    samples: list[seeds.Pair] = field(default_factory=list)
    forks: int = 0
    runs: tuple[list[str], list[str]] = field(default_factory=lambda: ([], []))
    left_out: list[LeftOut] = field(default_factory=list)
    estimate: Estimate | None = None
