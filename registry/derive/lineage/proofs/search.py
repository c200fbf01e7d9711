"""Searches a family for the weights that explain one model: by rounding, a fold, or a mix."""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from registry.derive.lineage.proofs import folds, mixes, rounding
from registry.derive.lineage.proofs.rounding import DETOURS, Detour
from registry.derive.lineage.relatives import Family, Member, Relatives, Table
from registry.formats.models.samples import Layout, Samples, Values, excerpts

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
        self._members = list(family.members.values())
        self._relatives = relatives
        self._excerpts: dict[Layout, Values] = {}
        self._converted: dict[tuple[Layout, Detour | None], Values] = {}
        self._adapters: dict[Layout, _Adapters] = {}

    def conversions(
        self, child: Samples, can_be_parent: Callable[[Member], bool]
    ) -> tuple[list[Member], Detour | None]:
        """Find the related models that give the child when cast or quantised, and the intermediate
        cast, if one is needed."""
        for detour in (None, *DETOURS):
            if found := list(filter(can_be_parent, self._converting(child, detour))):
                return found, detour
        return [], None

    def _converting(self, child: Samples, detour: Detour | None) -> list[Member]:
        """Find the related models that give the child when cast or quantised, after the
        intermediate cast `detour`."""
        members, rows = self._members, np.arange(len(self._members))
        for few in excerpts(child.layout):
            rows = self._fitting(rows, child, few, detour)
        return [
            members[at]
            for at in rows
            if (child.layout.architecture is not None or not members[at].is_gguf)
            and rounding.is_conversion(child, members[at].samples.like(child.layout), detour)
        ]

    def _fitting(
        self, rows: NDArray[np.intp], child: Samples, few: Layout, detour: Detour | None
    ) -> NDArray[np.intp]:
        """Keep the indices in `rows` of the models that, once converted, match the child on the few
        tensors in `few`."""
        if not (few.size and len(rows)):
            return rows
        if few not in self._excerpts:
            self._excerpts[few] = np.array([member.samples.like(few) for member in self._members])
        if (few, detour) not in self._converted:
            values = detour.apply(self._excerpts[few], few) if detour else self._excerpts[few]
            self._converted[few, detour] = rounding.converted(values, few)
        is_missed = rounding.misses(child.like(few), self._converted[few, detour][rows], few)
        return rows[~is_missed.any(axis=1)]

    def folds(self, child: Member) -> list[Fold]:
        """Find each base model and LoRA adapter that, merged, reproduce the child."""
        if not self._relatives.adapters(child.samples.layout).holders:
            return []
        table = self.family.table(child)
        adapters, values = self._adapters_for(child, table), table.row(child)
        if not adapters.readings:
            return []
        distances = table.distances(values)
        rows = self._possible_bases(child, table, distances)
        along = adapters.directions @ values - adapters.products[rows]
        left = distances[rows, None] - along**2
        # Quantising adds so much noise that an update need not stand out in a few hundred values.
        by_chance = 0 if rounding.is_quantised(child.samples.layout) else 9 * left / len(values)
        pairs = np.argwhere((along > 0) & (along**2 > by_chance))
        found = []
        for row, column in pairs[np.argsort(left[*pairs.T], kind="stable")[:_MOST_PAIRS]]:
            base, (adapter, reading) = table.members[rows[row]], adapters.readings[column]
            if scale := folds.fold_scale(child.samples, base.samples, adapter.samples, reading):
                found.append(Fold(base, adapter, scale))
        return found

    def _possible_bases(self, child: Member, table: Table, distances: Values) -> list[int]:
        """Return the rows of `table` that may be a merged LoRA's base: the nearest models, and
        those with the child's norms and biases.

        Most adapters leave those alone.
        """
        everyone, (vector, _) = np.arange(len(self._members)), excerpts(child.samples.layout)
        alike = {
            self._members[at]
            for detour in (None, *(each for each in DETOURS if each.has_vectors))
            for at in self._fitting(everyone, child.samples, vector, detour)
        }
        alike |= {table.members[row] for row in np.argsort(distances)[:_MOST_PAIRS]}
        alike -= {child}
        return [row for row, each in enumerate(table.members) if each in alike and not each.is_gguf]

    def _adapters_for(self, child: Member, table: Table) -> _Adapters:
        """Return the LoRA adapters that fit the child, with each one's B @ A lined up with the
        columns of `table`."""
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
        """Find two or more of the allowed models whose weighted sum is the child."""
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
        """Return, for each parent of a mix, the similar models that could replace it."""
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
    """Return the mix of these parents that reproduces the child, or None."""
    if len(parents) < 2:
        return None
    parents = sorted(parents, key=lambda member: (member.holders[0].step or 0, member.digest))
    mix = mixes.Mix(child.samples, [parent.samples for parent in parents])
    weights = mix.weights()
    return Mixture(parents, weights, mix) if weights else None
