"""Estimates effects in a random search by regression, as few runs differ in one setting alone.

Numbers are cut into halves, or into thirds in a larger search. The errors are the larger of the
classical ones and MacKinnon and White's HC3.
"""

import statistics
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from itertools import combinations, pairwise

from registry.analysis.at_step import common_step, measure
from registry.analysis.configurations import (
    Configuration,
    Keys,
    SettingsChange,
    value_pattern,
    value_sort_keys,
    varying_settings,
)
from registry.analysis.estimates import Estimate, Regression
from registry.base.wording import number
from registry.results import LeftOut

_FEWEST_CONFIGURATIONS = 8
#: A number with more values than this is cut into ranges.
_MOST_VALUES = 4
_FEWEST_OF_A_VALUE = 3
#: With more levels than this, each is compared with the first alone.
_MOST_PAIRED_LEVELS = 5
_ENOUGH_FOR_THIRDS = 24
#: Random draws change half of the settings or more from run to run. A person or a grid does not.
_RANDOM_SHARE = 0.45


def trends(configs: Sequence[Configuration], step: int | None) -> list[SettingsChange]:
    """Estimate each setting's effect by a regression on all of them.

    The list is empty unless the settings look random and there are enough runs to separate them.
    """
    if len(configs) < _FEWEST_CONFIGURATIONS or not _looks_random(configs):
        return []
    if step is None:
        step = common_step([each for config in configs for each in config.trainings])
    seen: dict[Hashable, str] = {}
    measured = {config: measure(config.trainings, step, seen) for config in configs}
    left_out = [each for found in measured.values() for each in found.left_out]
    kept = [config for config in configs if measured[config].levels]
    rare = _with_rare_values(kept)
    for config, key in rare.items():
        detail = f"has a value of {key} that too few runs share"
        refs = (each.ref for each in measured[config].levels)
        left_out += [LeftOut(ref=ref, reason="no counterpart", detail=detail) for ref in refs]
    kept = [config for config in kept if config not in rare]
    factors = _factors(kept)
    unknowns = 1 + sum(max(levels) for levels in factors.values())
    if not factors or len(kept) < max(_FEWEST_CONFIGURATIONS, unknowns + 4, len(rare)):
        return []
    fit = Regression(list(factors.values()), [measured[config].sample().mean for config in kept])
    if not fit.is_sound:
        return []
    is_one_seed = len({each.seed_key for s in kept for each in measured[s].levels}) == 1
    found = []
    for at, (keys, levels) in enumerate(factors.items()):
        sides: dict[int, list[Configuration]] = defaultdict(list)
        for config, level in zip(kept, levels, strict=True):
            sides[level].append(config)
        # One seed may be lucky with one value, but hardly with a whole range of them.
        may_be_luck = is_one_seed and len({config.values(keys) for config in kept}) == len(sides)
        for pair in combinations(range(len(sides)), 2):
            if pair[0] and len(sides) > _MOST_PAIRED_LEVELS:
                break
            before, after = (tuple(_range_text(key, sides[n]) for key in keys) for n in pair)
            change = SettingsChange(keys, before, after, step=step, left_out=left_out)
            for runs, level in zip(change.runs, pair, strict=True):
                runs += (each.ref for config in sides[level] for each in measured[config].levels)
            estimate = fit.difference(at, *pair)
            change.estimate = Estimate(estimate.value) if may_be_luck else estimate
            found.append(change)
    return found


def _looks_random(configs: Sequence[Configuration]) -> bool:
    """Return whether about half of the varying settings, or more, change from run to run."""
    rare = _with_rare_values(configs)
    varying = list(varying_settings([config for config in configs if config not in rare]).values())
    rows = zip(*varying, strict=True)
    changes = [sum(a != b for a, b in zip(*pair, strict=True)) for pair in pairwise(rows)]
    return bool(changes) and statistics.fmean(changes) >= _RANDOM_SHARE * len(varying)


def _with_rare_values(configs: Sequence[Configuration]) -> dict[Configuration, str]:
    """Map each configuration that has a rarely tried value to the key of that setting."""
    found: dict[Configuration, str] = {}
    for key, column in varying_settings(configs).items():
        levels = _bin_values(column)
        counts = Counter(levels)
        for config, level in zip(configs, levels, strict=True):
            if counts[level] < _FEWEST_OF_A_VALUE:
                found.setdefault(config, key)
    return found


def _bin_values(column: Sequence[object]) -> list[int]:
    """Number the values from 0 in sorted order. Many numbers are cut into halves or thirds."""
    numbers = sorted(value for value in column if isinstance(value, int | float))
    if len(set(numbers)) > _MOST_VALUES:
        parts = 3 if len(numbers) >= _ENOUGH_FOR_THIRDS else 2
        cuts = [numbers[len(numbers) * part // parts] for part in range(1, parts)]
        column = [sum(v >= c for c in cuts) if isinstance(v, int | float) else v for v in column]
    places = value_sort_keys(column)
    ranks = {place: rank for rank, place in enumerate(sorted(set(places)))}
    return [ranks[place] for place in places]


def _factors(configs: Sequence[Configuration]) -> dict[Keys, list[int]]:
    """Return each varying setting's levels. Settings that change together form one factor."""
    together: dict[Hashable, dict[str, list[int]]] = defaultdict(dict)
    for key, column in varying_settings(configs).items():
        if max(levels := _bin_values(column)):
            together[value_pattern(levels)][key] = levels
    return {tuple(found): next(iter(found.values())) for found in together.values()}


def _range_text(key: str, configs: Sequence[Configuration]) -> str | None:
    """Describe a setting's values in these configurations, as in "0.001 to 0.004"."""
    values = {config.values([key])[0] for config in configs}
    numbers = [value for value in values if isinstance(value, int | float)]
    if len(numbers) < 2:
        return configs[0].texts([key])[0]
    return f"{number(min(numbers), 3)} to {number(max(numbers), 3)}"
