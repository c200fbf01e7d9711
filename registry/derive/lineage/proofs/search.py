"""Searches a family for the weights that explain one model: by rounding, a fold, or a mix."""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from registry.derive.lineage.proofs import folds, mixes, rounding
from registry.derive.lineage.proofs.rounding import DETOURS, Detour
from registry.derive.lineage.relatives import Family, Member, Relatives, Table
from registry.formats.models.samples import Layout, Samples, Values, excerpt

#: This many of the likeliest pairs of a base and an adapter are tested.
_MOST_PAIRS = 12
#: This many of a parent's nearest neighbours are tried in its place.
_NEIGHBOURS = 3


class Fold(NamedTuple):
    base: Member
    adapter: Member
    scale: float


class Mixture(NamedTuple):
    parents: list[Member]
    weights: list[float]
    mix: mixes.Mix


class _Adapters(NamedTuple):
    """Adapters' updates in the columns of a family's table, a row for each of their readings."""

    readings: list[tuple[Member, int]]
    #: Each of length 1.
    directions: Values
    #: The product of each of the family's members with each direction.
    products: Values


class FamilySearch:
    """Keeps what the searches for all the models of one family share."""

    def __init__(self, family: Family, relatives: Relatives) -> None:
        self.family = family
        self._relatives = relatives
        self._excerpts: dict[Layout, Values] = {}
        self._converted: dict[tuple[Layout, Detour | None], Values] = {}
        self._adapters: dict[Layout, _Adapters] = {}

    def conversions(
        self, child: Samples, can_be_parent: Callable[[Member], bool]
    ) -> tuple[list[Member], Detour | None]:
        """Find the members that give the child when cast or quantised, directly if any do."""
        for detour in (None, *DETOURS):
            if found := list(filter(can_be_parent, self._converting(child, detour))):
                return found, detour
        return [], None

    def _converting(self, child: Samples, detour: Detour | None) -> list[Member]:
        """Find the members that convert to the child. A few tensors rule out nearly all."""
        members, few = list(self.family.members.values()), excerpt(child.layout)
        if few not in self._excerpts:
            values = np.array([member.samples.like(few) for member in members])
            self._excerpts[few] = values.reshape(-1, few.size)
        if (few, detour) not in self._converted:
            values = detour.apply(self._excerpts[few], few) if detour else self._excerpts[few]
            self._converted[few, detour] = rounding.converted(values, few)
        is_missed = rounding.misses(child.like(few), self._converted[few, detour], few)
        return [
            members[at]
            for at in np.flatnonzero(~is_missed.any(axis=1))
            if (child.layout.architecture is not None or not members[at].is_gguf)
            and rounding.is_conversion(child, members[at].samples.like(child.layout), detour)
        ]

    def folds(self, child: Member) -> list[Fold]:
        """Find the pairs of a base and an adapter that give the child."""
        if not self._relatives.adapters(child.samples.layout).holders:
            return []
        table = self.family.table(child)
        adapters, values = self._adapters_for(child, table), table.row(child)
        if not adapters.readings:
            return []
        along = adapters.directions @ values - adapters.products
        left = table.distances(values)[:, None] - along**2
        is_base = [member is not child and not member.is_gguf for member in table.members]
        left[(along <= 0) | ~np.array(is_base)[:, None]] = np.inf
        best = np.argpartition(left, min(_MOST_PAIRS, left.size) - 1, axis=None)[:_MOST_PAIRS]
        found = []
        for row, column in zip(*np.unravel_index(np.sort(best), left.shape), strict=True):
            base, (adapter, reading) = table.members[row], adapters.readings[column]
            if left[row, column] < np.inf:
                if scale := folds.fold_scale(child.samples, base.samples, adapter.samples, reading):
                    found.append(Fold(base, adapter, scale))
        return found

    def _adapters_for(self, child: Member, table: Table) -> _Adapters:
        """Line up the adapters that fit a model with the columns of its table."""
        layout = table.layout
        if layout not in self._adapters:
            adapters = self._relatives.adapters(child.samples.layout).members.values()
            readings, directions = [], []
            for adapter in adapters:
                for reading in range(len(adapter.samples.readings)):
                    update = folds.updates(adapter.samples, layout, reading)[table.is_column]
                    if update.any():
                        readings.append((adapter, reading))
                        directions.append(update / np.linalg.norm(update))
            stacked = np.array(directions).reshape(len(readings), table.values.shape[1])
            self._adapters[layout] = _Adapters(readings, stacked, table.values @ stacked.T)
        return self._adapters[layout]

    def mixture(self, child: Member, allowed: set[Member]) -> Mixture | None:
        """Find two or more of the allowed members that the child is a linear mix of."""
        table = self.family.table(child)
        values = table.row(child)
        gaps = rounding.spacing(values, rounding.narrowest_type(child.samples))
        is_allowed = np.array([member in allowed for member in table.members])
        rows = mixes.shortlist(values, table, is_allowed, float(gaps @ gaps))
        shortlisted = [table.members[row] for row in rows]
        if len(shortlisted) < 2:
            return None
        needed = mixes.Mix(child.samples, [member.samples for member in shortlisted]).needed()
        return as_mixture(child, [shortlisted[at] for at in needed])

    def substitutes(
        self, child: Member, mixture: Mixture, allowed: set[Member]
    ) -> dict[Member, list[Member]]:
        """Return for each parent of a mix the near members that would fit as well in its place."""
        table, found = self.family.table(child), defaultdict(list)
        for parent in mixture.parents:
            distances = table.distances(table.row(parent))
            near = (table.members[row] for row in np.argsort(distances)[: _NEIGHBOURS + 1])
            for other in near:
                if other in allowed and other not in mixture.parents:
                    swapped = [other if each is parent else each for each in mixture.parents]
                    mix = mixes.Mix(child.samples, [member.samples for member in swapped])
                    if mix.fits(mixture.weights):
                        found[parent].append(other)
        return found


def as_mixture(child: Member, parents: list[Member]) -> Mixture | None:
    """Find the weights with which these parents give the child, if there are any."""
    if len(parents) < 2:
        return None
    parents = sorted(parents, key=lambda member: (member.holders[0].step or 0, member.digest))
    mix = mixes.Mix(child.samples, [parent.samples for parent in parents])
    weights = mix.weights()
    return Mixture(parents, weights, mix) if weights else None
