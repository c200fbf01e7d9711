"""Decides which parents the arithmetic proves, for the models that no training wrote.

Arithmetic shows that weights are related, but seldom which came first: a parent is also a mix of
its child and its other parents. So a model is the child only if no other member of the relation
could be. A checkpoint that was trained cannot, and neither can one that is explained already.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from itertools import combinations
from math import inf

import numpy as np

from registry.derive.lineage.copies import without_copies
from registry.derive.lineage.descent import ancestors_of
from registry.derive.lineage.forks import Parent
from registry.derive.lineage.proofs import rounding
from registry.derive.lineage.proofs.search import FamilySearch, Mixture, as_mixture
from registry.derive.lineage.relatives import Family, Holder, Member, relatives_in
from registry.formats.models import sketch
from registry.formats.models.dtypes import DTYPES
from registry.store.facts import Facts, StoredBehavior, by_step
from registry.store.tables import CheckpointRow, ReferenceRow

#: Gives the parents that files or people name for a behavior.
StatedParents = Callable[[StoredBehavior], Iterable[StoredBehavior]]
#: How often the search for a mix is repeated without the members that might be its children.
_RETRIES = 4
#: Of the mixes that may be part of a larger one, so many are tried in pairs.
_MOST_PAIRED = 6


@dataclass
class _Source:
    """One parent in a proof. Several members mean that the samples cannot tell them apart."""

    members: list[Member]
    weight: float | None = None


@dataclass
class _Proof:
    kind: str
    sources: list[_Source]
    #: What was computed. `{0}`, `{1}` and so on stand for the sources.
    computation: str
    is_mix: bool = False

    @property
    def members(self) -> list[Member]:
        """Return every set of weights that the proof names as a parent."""
        return [member for source in self.sources for member in source.members]


class ProvenParents:
    """Explains models family by family, from stored facts alone."""

    def __init__(self, facts: Facts, stated: StatedParents) -> None:
        self._facts = facts
        self._stated = stated
        self._relatives = relatives_in(facts)
        self._solved: dict[Family, _FamilyProofs] = {}

    def of(self, model: StoredBehavior) -> list[Parent]:
        """Return the parents that a model is proven to have. Most have none."""
        if not model.checkpoints or (digest := model.checkpoints[0].weights) is None:
            return []
        family = self._relatives.family_of(model.checkpoints[0])
        if family is None or len(family.run_ids) < 2 or digest not in family.members:
            return []
        if family not in self._solved:
            search = FamilySearch(family, self._relatives)
            self._solved[family] = _FamilyProofs(self._facts, search, self._stated)
        return self._solved[family].parents(model, family.members[digest])


class _FamilyProofs:
    """The proof for each model of one family that has one."""

    def __init__(self, facts: Facts, search: FamilySearch, stated: StatedParents) -> None:
        self._facts, self._search = facts, search
        self._members = list(search.family.members.values())
        self._proofs: dict[Member, _Proof] = {}
        #: Gives the ancestors that files or people name for a behavior.
        self._ancestors = cache(partial(ancestors_of, parents_of=stated))
        models = [
            m for m in self._members if not m.is_trained and any(h.is_model for h in m.holders)
        ]
        # A cast of a folded model passes as a fold too, and a cast of a mix as a mix.
        self._prove(models, self._conversion)
        self._prove(models, self._fold)
        mixed = [model for model in models if self._may_be_a_mix(model)]
        self._independent = self._independent_members()
        self._prove(mixed, self._mix_of_independent_members)
        self._proofs |= {model: self._through_smaller_mixes(model) for model in self._mixes()}
        while self._prove(mixed, self._mix_of_any_members):
            pass

    def _prove(self, models: list[Member], prove: Callable[[Member], _Proof | None]) -> bool:
        """Apply `prove` to each model that has no proof yet, and return whether any got one.

        None sees the result for another, so that their order does not matter.
        """
        tried = {model: prove(model) for model in models if model not in self._proofs}
        found = {model: proof for model, proof in tried.items() if proof is not None}
        self._proofs |= found
        return bool(found)

    def _conversion(self, child: Member) -> _Proof | None:
        """Prove that a model is another one cast or quantised."""
        found, detour = self._search.conversions(
            child.samples, lambda parent: self._can_convert(parent, child)
        )
        if (source := self._one_source(self._originals(found))) is None:
            return None
        layout = child.samples.layout
        verb = "quantising" if rounding.is_quantised(layout) else "casting"
        way = f"through {detour.dtype} " if detour else ""
        scales = " with this file's scales" if rounding.has_searched_scales(layout) else ""
        computation = f"{verb} {{0}} {way}to {_types(child)}{scales} gives"
        return _Proof("converted", [source], computation)

    def _can_convert(self, parent: Member, child: Member) -> bool:
        """Return whether the child can be a conversion of the parent, and not the reverse."""
        if parent is child or self._descends(parent, child):
            return False
        own, theirs = child.samples, parent.samples
        if child.is_gguf and not parent.is_gguf:
            return True
        if (np.abs(own.values - theirs.like(own.layout)) > 0).any():
            return child.is_gguf or not self._sketches_differ(child, parent)
        # Nothing was lost. No file with values that fit a narrower type was ever really wider.
        if _bits(theirs.layout.dtype) < _bits(own.layout.dtype):
            return True
        return parent.is_trained and self._sketch_relation(child, parent) is not None

    def _sketches_differ(self, child: Member, parent: Member) -> bool:
        """Return whether a second sample of weights, from all over each tensor, shows that the
        child is no cast of the parent."""
        own, theirs = ([t.name for t in each.samples.layout.tensors] for each in (child, parent))
        can_tell = own == theirs and child.samples.layout.dtype in rounding.HALVES
        can_tell &= child.samples.layout.dtype != parent.samples.layout.dtype
        return can_tell and self._sketch_relation(child, parent) is None

    def _sketch_relation(self, child: Member, parent: Member) -> str | None:
        """Return "subset" or "cast" if that is how the child relates to the parent, or None."""
        own, theirs = (self._facts.sketch(self._saved(m.holders[0])) for m in (child, parent))
        return sketch.relation(own or "", theirs or "")

    def _originals(self, members: list[Member]) -> list[Member]:
        """Drop the models that are a cast or quantised copy of another one in the list."""

        def is_converted(member: Member) -> bool:
            return not member.is_trained and any(
                (member.is_gguf or not other.is_gguf)
                and rounding.is_conversion(
                    member.samples, other.samples.like(member.samples.layout)
                )
                and self._can_convert(other, member)
                for other in members
            )

        return [member for member in members if not is_converted(member)]

    def _fold(self, child: Member) -> _Proof | None:
        """Prove that a model is a base with an adapter folded in."""
        found = [
            fold
            for fold in self._search.folds(child)
            if not (self._descends(fold.base, child) or self._descends(fold.adapter, child))
        ]
        # Folding an adapter twice as strongly is folding it once more.
        found = [fold for fold in found if self._descends(fold.adapter, fold.base)] or found
        base = self._one_source(self._originals(list(dict.fromkeys(f.base for f in found))))
        found = [fold for fold in found if base and fold.base in base.members]
        adapter = self._one_source(list(dict.fromkeys(fold.adapter for fold in found)))
        if base is None or adapter is None:
            return None
        computation = f"{{0}} + {found[0].scale:g} * B @ A of {{1}}{_then_saved(child)} gives"
        return _Proof("merged", [base, adapter], computation)

    def _may_be_a_mix(self, model: Member) -> bool:
        """Return whether to test a model for being a weighted sum of others: not if it is
        quantised, or a merge config names its parents."""
        references = (row for each in self._behaviors(model) for row in each.own(ReferenceRow))
        has_config = any(row.kind == "merged" and not row.maybe_external for row in references)
        return not (has_config or rounding.is_quantised(model.samples.layout))

    def _independent_members(self) -> set[Member]:
        """Return the models that are surely no mix of others: trained, with a LoRA folded in, or
        casts of those."""

        def is_independent(member: Member) -> bool:
            while (proof := self._proofs.get(member)) and proof.kind == "converted":
                member = proof.members[0]
            return member.is_trained or member in self._proofs

        return {member for member in self._members if not member.is_gguf and is_independent(member)}

    def _mix_of_independent_members(self, child: Member) -> _Proof | None:
        """Prove that the child is a weighted sum of models that are surely no mixes themselves."""
        mixture = self._search.mixture(child, self._independent)
        if mixture is None or any(self._descends(parent, child) for parent in mixture.parents):
            return None
        return self._as_proof(child, mixture, self._independent)

    def _mix_of_any_members(self, child: Member) -> _Proof | None:
        """Prove that the child is a weighted sum of any models, even of other mixes."""
        allowed = {m for m in self._members if not (m.is_gguf or self._was_computed_from(m, child))}
        for _ in range(_RETRIES):
            if allowed <= self._independent:
                break
            if (mixture := self._search.mixture(child, allowed)) is None:
                break
            if not (rivals := set(self._possible_children(child, mixture))):
                return self._as_proof(child, mixture, allowed)
            allowed -= rivals
        return None

    def _possible_children(self, child: Member, mixture: Mixture) -> Iterator[Member]:
        """Yield the parents of a mix that may really have come after the child."""
        dtype = rounding.narrowest_type(child.samples)
        # Only an average in one half precision leaves a trace of its direction: it lost bits.
        has_trace = min(mixture.weights) > 0 and dtype != "float32"
        for row, parent in enumerate(mixture.parents):
            if self._descends(parent, child):
                yield parent
            elif parent.is_trained or parent in self._proofs:
                continue
            elif not any(self._descends(o, parent) for o in mixture.parents if o is not parent):
                is_traced = has_trace and rounding.narrowest_type(parent.samples) == dtype
                if not is_traced or mixture.mix.could_be_computed(mixture.weights, row):
                    yield parent

    def _mixes(self) -> list[Member]:
        """Return the models that have been proven to be weighted sums of others."""
        return [member for member, proof in self._proofs.items() if proof.is_mix]

    def _through_smaller_mixes(self, child: Member) -> _Proof:
        """Return a proof with fewer parents, if some can be replaced by a known mix of them, as in
        a soup of soups.

        A plain average stays as it is: the average of fewer of its parents is only a sibling.
        """
        proof = self._proofs[child]
        if len({source.weight for source in proof.sources}) == 1:
            return proof
        parents = {source.members[0] for source in proof.sources}
        inner = {m: {each.members[0] for each in self._proofs[m].sources} for m in self._mixes()}
        smaller = [other for other in inner if inner[other] < parents and not other.is_gguf]
        # Two mixes that share a parent can only take its place together.
        choices = [*combinations(smaller, 1), *combinations(smaller[:_MOST_PAIRED], 2)]
        found = [
            as_mixture(child, [*parents.difference(*(inner[m] for m in mixes)), *mixes])
            for mixes in choices
        ]
        shorter = sorted(filter(None, found), key=lambda mixture: len(mixture.parents))
        return (self._as_proof(child, shorter[0], set()) if shorter else None) or proof

    def _as_proof(self, child: Member, mixture: Mixture, allowed: set[Member]) -> _Proof | None:
        """Turn a mix into a proof, or return None if another run fits as well as a parent."""
        substitutes, sources = self._search.substitutes(child, mixture, allowed), []
        for parent, weight in zip(mixture.parents, mixture.weights, strict=True):
            source = self._one_source(self._originals([parent, *substitutes[parent]]))
            if source is None:
                return None
            sources.append(_Source(source.members, round(weight, 6)))
        terms = " + ".join(f"{each.weight:.4g} * {{{at}}}" for at, each in enumerate(sources))
        computation = f"{terms.replace('+ -', '- ')}{_then_saved(child)} gives"
        return _Proof("merged", sources, computation, is_mix=True)

    def _one_source(self, members: list[Member]) -> _Source | None:
        """Group models that fit equally well into one parent, if all are from one run."""
        origins = {self._origin(member)[0] for member in members}
        return _Source(members) if len(origins) == 1 else None

    def _was_computed_from(self, member: Member, other: Member) -> bool:
        """Return whether a model is `other`, or has been proven to be computed from it."""
        proof = self._proofs.get(member)
        parents = proof.members if proof else ()
        return member is other or any(self._was_computed_from(each, other) for each in parents)

    def _descends(self, member: Member, other: Member) -> bool:
        """Return whether a model is `other`, or its proven or declared descendant."""
        if member is other:
            return True
        if proof := self._proofs.get(member):
            return any(self._descends(parent, other) for parent in proof.members)
        above = self._ancestors(self._origin(member)[0])
        return not above.isdisjoint(self._behaviors(other))

    def _behaviors(self, member: Member) -> list[StoredBehavior]:
        """Return the behavior of each checkpoint that has these weights."""
        return [self._facts.behavior(each.run_id, each.behavior) for each in member.holders]

    def _saved(self, holder: Holder) -> CheckpointRow:
        """Load the row of a checkpoint that has some model's weights."""
        checkpoint = self._facts.checkpoint(holder.run_id, holder.checkpoint_id)
        assert checkpoint is not None
        return checkpoint

    def _origin(self, member: Member) -> tuple[StoredBehavior, list[CheckpointRow]]:
        """Return the run that first produced these weights, and its checkpoints that have them."""
        holders = [each for each in member.holders if each.is_trained == member.is_trained]
        behaviors = [self._facts.behavior(each.run_id, each.behavior) for each in holders]
        first = min(without_copies(behaviors), key=_earliest_first)
        own = [each for each, behavior in zip(holders, behaviors, strict=True) if behavior is first]
        return first, sorted(map(self._saved, own), key=by_step)

    def parents(self, model: StoredBehavior, member: Member) -> list[Parent]:
        """Return the proven parents of a model, whose weights are those of `member`."""
        if member.is_trained:
            return self._original_of(model, member)
        if (proof := self._proofs.get(member)) is None:
            return []
        forks = [self._fork(source.members) for source in proof.sources]
        names = [_name(behavior, checkpoint) for behavior, checkpoint in forks]
        compared = proof.sources[0].members[0].samples.like(member.samples.layout)
        count = (~np.isnan(compared) & (member.samples.layout.is_matrix | (not proof.is_mix))).sum()
        evidence = f"{proof.computation.format(*names)} all {count:,} sampled values"
        if any(checkpoint is None for _, checkpoint in forks):
            evidence += "; several checkpoints of one run fit equally"
        return [
            Parent(
                behavior=behavior,
                checkpoint=checkpoint,
                kind=proof.kind,
                certainty="proven",
                evidence=evidence,
                weight=source.weight,
            )
            for source, (behavior, checkpoint) in zip(proof.sources, forks, strict=True)
        ]

    def _fork(self, members: list[Member]) -> tuple[StoredBehavior, CheckpointRow | None]:
        """Return the run that produced these weights, and the checkpoint if only one fits."""
        origins = [self._origin(member) for member in members]
        saved = [checkpoint for _, checkpoints in origins for checkpoint in checkpoints]
        steps = {checkpoint.progress for checkpoint in saved}
        return origins[0][0], saved[0] if len(members) == len(steps) == 1 else None

    def _original_of(self, model: StoredBehavior, member: Member) -> list[Parent]:
        """Return as its parent the trained checkpoint that a model is an exact copy of."""
        behavior, checkpoint = self._fork([member])
        is_equal = checkpoint is not None and checkpoint.content == model.checkpoints[0].content
        if not is_equal or model in self._ancestors(behavior):
            return []
        evidence = f"it has the very weights of {_name(behavior, checkpoint)}"
        return [
            Parent(
                behavior=behavior,
                checkpoint=checkpoint,
                kind="copied",
                certainty="proven",
                evidence=evidence,
            )
        ]


def _earliest_first(behavior: StoredBehavior) -> tuple[float, bool, int, str]:
    """Return a sort key for runs with equal weights. A copy mostly has the longer path."""
    run = behavior.run
    return behavior.began_at or inf, run.presence != "present", len(run.location), run.location


def _name(behavior: StoredBehavior, checkpoint: CheckpointRow | None) -> str:
    """Name a parent for the evidence."""
    name = behavior.run.name
    if checkpoint is None or (checkpoint.step is None and checkpoint.epoch is None):
        return name
    if checkpoint.step is None:
        return f"{name} at epoch {checkpoint.epoch}"
    return f"{name}@{checkpoint.step}"


def _then_saved(child: Member) -> str:
    """Return a phrase such as ", rounded to float16," for an edge's evidence."""
    verb = "quantised" if rounding.is_quantised(child.samples.layout) else "rounded"
    return f", {verb} to {_types(child)},"


def _types(model: Member) -> str:
    """Name the types of a model's matrices, such as "Q4_K/Q6_K"."""
    return "/".join(sorted({t.dtype for t in model.samples.layout.tensors if t.is_matrix}))


def _bits(dtype: str) -> int:
    """Return the bits that a value of a type takes. A quantised type counts as the narrowest."""
    return DTYPES[dtype].bits if dtype in DTYPES else 0
