"""Finds a checkpoint's family: all the weights that began from the same random start.

An index of 64-bit signatures says which they are. Only then are their samples loaded.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple
from weakref import WeakKeyDictionary, proxy

import numpy as np
import sqlalchemy as sa
from numpy.typing import NDArray

from registry.formats.models import samples
from registry.formats.models.samples import SIGNATURE_BITS, Layout, Samples, Values
from registry.store import rows
from registry.store.facts import Facts
from registry.store.rows import Test, among
from registry.store.tables import BehaviorRow, CheckpointRow, LaunchRow, RunRow, SamplesRow

#: Unrelated signatures differ in 32 bits on average, and in this few once in 300,000 pairs.
_MOST_DIFFERENT_BITS = 14
#: A search looks at about this many values of each member. What it finds is then tested on all.
_SEARCHED_VALUES = 512

_IS_RESULT = CheckpointRow.is_final | CheckpointRow.is_best | (BehaviorRow.checkpoints == 1)
_WAS_LAUNCHED = sa.exists().where(LaunchRow.run_id == CheckpointRow.run_id)
#: A checkpoint at step 0, or one of several without a step, may be what its run began with.
_IS_TRAINED = sa.case(
    (CheckpointRow.step.is_not(None), CheckpointRow.step > 0),
    else_=CheckpointRow.epoch.is_not(None) | (_IS_RESULT & _WAS_LAUNCHED),
)
_HOLDERS = (
    sa.select(SamplesRow.weights, SamplesRow.signature)
    .add_columns(*CheckpointRow.table.c["run_id", "behavior", "checkpoint_id", "step"])
    .add_columns(RunRow.kind == "model", _IS_TRAINED)
    .select_from(SamplesRow.table)
    .join(CheckpointRow.table, CheckpointRow.weights == SamplesRow.weights)
    .join(BehaviorRow.table)
    .join(RunRow.table, RunRow.run_id == CheckpointRow.run_id)
    .where(~CheckpointRow.is_stray)
    .order_by(CheckpointRow.checkpoint_id)
)


class Holder(NamedTuple):
    """A checkpoint that has some weights."""

    run_id: int
    behavior: str
    checkpoint_id: int
    step: int | None
    #: Its run is of the kind `model`.
    is_model: bool
    #: Its run is known to have trained these weights.
    is_trained: bool


@dataclass(eq=False)
class Member:
    """One set of weights in a family, with every checkpoint that has it."""

    digest: str
    holders: list[Holder]
    samples: Samples

    @cached_property
    def is_trained(self) -> bool:
        """Return whether some run is known to have produced these weights by training."""
        return any(holder.is_trained for holder in self.holders)

    @property
    def is_gguf(self) -> bool:
        return self.samples.layout.architecture is not None


class Table(NamedTuple):
    """The members that have most of some layout's values, with a row of those for each."""

    layout: Layout
    members: list[Member]
    values: Values
    #: The layout's values that all of them have, and that are the columns.
    is_column: NDArray[np.bool_]
    #: Each row's sum of squares.
    norms: Values

    def row(self, member: Member) -> Values:
        """Return a model's sampled weights, lined up with the table's columns."""
        return member.samples.like(self.layout)[self.is_column]

    def distances(self, values: Values) -> Values:
        """Return the squared distance from these sampled weights to each model in the table."""
        return np.maximum(self.norms - 2 * (self.values @ values) + values @ values, 0)


@dataclass(eq=False)
class Family:
    """Related weights, or the adapters that fit one kind of model."""

    connection: sa.Connection
    #: By the digest of the weights.
    holders: dict[str, list[Holder]]
    _tables: dict[Layout, Table] = field(default_factory=dict)

    @cached_property
    def run_ids(self) -> set[int]:
        return {holder.run_id for holders in self.holders.values() for holder in holders}

    @cached_property
    def members(self) -> dict[str, Member]:
        """Load the sampled values of each related set of weights, keyed and sorted by digest."""
        found = {}
        for row in rows.load_by(self.connection, SamplesRow, "weights", self.holders):
            if decoded := samples.decode(row.samples):
                found[row.weights] = Member(row.weights, self.holders[row.weights], decoded)
        return dict(sorted(found.items()))

    def table(self, model: Member) -> Table:
        """Return a matrix of a few hundred sampled weights, with a row for each related model that
        shares most of this one's tensors."""
        layout = samples.thinned(model.samples.layout, _SEARCHED_VALUES)
        if layout not in self._tables:
            members = list(self.members.values())
            values = np.array([member.samples.like(layout) for member in members])
            is_alike = np.isnan(values).mean(axis=1) <= 0.5
            is_column = ~np.isnan(values[is_alike]).any(axis=0)
            alike = [member for member, keep in zip(members, is_alike, strict=True) if keep]
            values = values[np.ix_(is_alike, is_column)]
            norms = np.einsum("ij,ij->i", values, values)
            self._tables[layout] = Table(layout, alike, values, is_column, norms)
        return self._tables[layout]

    def by_distance(self, model: Member) -> Iterator[tuple[Member, float]]:
        """Yield the related models, the nearest first, each with its relative distance |other -
        model| / |model|."""
        table = self.table(model)
        values = table.row(model)
        if values.any():
            distances = np.sqrt(table.distances(values) / (values @ values)).round(7)
            for row in np.argsort(distances, kind="stable"):
                yield table.members[row], float(distances[row])

    def cosine(self, corner: str | None, first: str | None, second: str | None) -> float | None:
        """Return the cosine of `first - corner` and `second - corner`, models given by digest."""
        found = [self.members.get(digest or "") for digest in (corner, first, second)]
        if found[0] is None or found[1] is None or found[2] is None:
            return None
        table = self.table(found[0])
        a, b = (np.nan_to_num(table.row(each) - table.row(found[0])) for each in found[1:] if each)
        return float(a @ b / np.sqrt((a @ a) * (b @ b))) if a.any() and b.any() else None


class _Index:
    """The signatures of all weights whose matrices have one row length."""

    def __init__(self, connection: sa.Connection, row_length: int) -> None:
        self._connection = connection
        self._holders: dict[int, dict[str, list[Holder]]] = defaultdict(dict)
        is_indexed = (SamplesRow.row_length == row_length) & SamplesRow.signature.is_not(None)
        for digest, signature, holder in _load_holders(connection, is_indexed):
            self._holders[signature].setdefault(digest, []).append(holder)
        self._signatures = list(self._holders)
        self._signs = _as_signs(self._signatures)
        self._families: dict[int, Family] = {}

    def family(self, signature: int) -> Family:
        """Return the models whose similarity hashes are near this one, or near theirs."""
        if signature not in self._families:
            is_found, pending = np.zeros(len(self._signatures), bool), _as_signs([signature])
            while len(pending):
                agreement = (self._signs @ pending[:256].T).max(axis=1)
                is_new = (agreement >= SIGNATURE_BITS - 2 * _MOST_DIFFERENT_BITS) & ~is_found
                is_found |= is_new
                pending = np.vstack([pending[256:], self._signs[is_new]])
            found = [self._signatures[at] for at in np.flatnonzero(is_found)]
            holders = {digest: own for each in found for digest, own in self._holders[each].items()}
            self._families |= dict.fromkeys([signature, *found], Family(self._connection, holders))
        return self._families[signature]


def _as_signs(signatures: list[int]) -> NDArray[np.float32]:
    """Turn each signature into a row of 1 and -1, so that a product counts the equal bits."""
    bits = np.unpackbits(np.array(signatures, "<i8").view(np.uint8))
    return (2 * bits.astype(np.float32) - 1).reshape(-1, SIGNATURE_BITS)


def _load_holders(connection: sa.Connection, test: Test) -> Iterable[tuple[str, int, Holder]]:
    """Yield the weights' digest, their signature and the checkpoint, for each sampled checkpoint
    that meets an SQL condition."""
    for digest, signature, *cells in connection.execute(_HOLDERS.where(test)).all():
        yield digest, signature, Holder(*cells)


class Relatives:
    """Looks up families and adapters, and keeps them while nothing is written."""

    def __init__(self, facts: Facts) -> None:
        self._connection, self._facts = facts.connection, proxy(facts)
        self._indexes: dict[int, _Index] = {}
        self._adapters: dict[tuple[int, ...], Family] = {}
        self._keys: dict[str | None, tuple[int, int | None] | None] = {None: None}

    def key_of(self, checkpoint: CheckpointRow) -> tuple[int, int | None] | None:
        """Return the key for looking up a checkpoint's relatives: its matrices' row length and its
        64-bit signature."""
        if checkpoint.weights not in self._keys:
            digests = self._facts.weights_in_batch(checkpoint) | {checkpoint.weights}
            keys = sa.select(SamplesRow.weights, SamplesRow.row_length, SamplesRow.signature)
            found = self._connection.execute(keys.where(among(SamplesRow.weights, digests)))
            self._keys |= dict.fromkeys(digests)
            self._keys |= {digest: (length, signature) for digest, length, signature in found}
        return self._keys[checkpoint.weights]

    def is_adapter(self, checkpoint: CheckpointRow) -> bool:
        key = self.key_of(checkpoint)
        return key is not None and key[1] is None

    def family_of(self, checkpoint: CheckpointRow) -> Family | None:
        """Return the stored models that share a checkpoint's random initialisation. None for an
        adapter, or without samples."""
        row_length, signature = self.key_of(checkpoint) or (0, None)
        return None if signature is None else self.family(row_length, signature)

    def family(self, row_length: int, signature: int) -> Family:
        """Return the stored models whose weights are related to those with this similarity hash."""
        if row_length not in self._indexes:
            self._indexes[row_length] = _Index(self._connection, row_length)
        return self._indexes[row_length].family(signature)

    def adapters(self, layout: Layout) -> Family:
        """Return the adapters whose matrices may fit a model."""
        lengths = tuple(layout.row_lengths)
        if lengths not in self._adapters:
            # An update to a transposed matrix has rows as long as that matrix's columns.
            sizes = {*lengths, *(tensor.shape[0] for tensor in layout.tensors if tensor.is_matrix)}
            fits = among(SamplesRow.row_length, sizes) & SamplesRow.signature.is_(None)
            holders = defaultdict(list)
            for digest, _, holder in _load_holders(self._connection, fits):
                holders[digest].append(holder)
            self._adapters[lengths] = Family(self._connection, holders)
        return self._adapters[lengths]


_BY_FACTS: "WeakKeyDictionary[Facts, Relatives]" = WeakKeyDictionary()


def relatives_in(facts: Facts) -> Relatives:
    """Return the cached index of models with related weights, creating it on first use."""
    if facts not in _BY_FACTS:
        _BY_FACTS[facts] = Relatives(facts)
    return _BY_FACTS[facts]
