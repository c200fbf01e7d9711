"""Finds the checkpoints that a run under `registry run` read, and which of them is its parent.

A teacher, a reward model and a reference model are read just as a parent is. So a model is the
parent only if its weights are related to the run's, and no other that was read could be.
"""

import re
from dataclasses import replace

import sqlalchemy as sa

from registry.base import locations
from registry.derive.lineage.copies import without_copies
from registry.derive.lineage.declared import OVERWRITTEN, declared_parents
from registry.derive.lineage.forks import Parent
from registry.derive.lineage.paths import looks_published
from registry.derive.lineage.search_keys import search_key
from registry.derive.lineage.weight_similarity import RELATED, are_related, earliest_weights
from registry.plugins import layout
from registry.plugins.saves import named_step
from registry.store import rows
from registry.store.facts import Facts, StoredBehavior
from registry.store.tables import CheckpointRow, FileRow, InputRow, ReferenceRow

_MOST_COPIES = 50


def link_inputs(facts: Facts, run_id: int, searched_keys: set[str]) -> None:
    """Store for each model that a run read which checkpoint it is, if that is on record."""
    for row in facts.of(InputRow, run_id):
        if row.kind == "model":
            child = facts.behavior(run_id, facts.run(run_id).lead_behavior)
            checkpoint = _find(child, row, searched_keys).checkpoint
            found = checkpoint.checkpoint_id if checkpoint else None
            if found != row.checkpoint_id:
                rows.update(facts.connection, [replace(row, checkpoint_id=found)])


def with_parent_from_inputs(
    child: StoredBehavior, declared: list[Parent], searched_keys: set[str]
) -> list[Parent]:
    """Put the parent that a training was seen to read in place of what its settings name.

    An adapter's base, and a run that a later launch resumed, stay as they are declared.
    """
    # A training that saves nothing but its model looks like a cast, except that it reads data.
    has_data = any(row.kind == "data" for row in child.facts.of(InputRow, child.run_id))
    is_derived = any(each.kind in ("merged", "converted") for each in declared)
    is_trained = child.run.kind == "training" or (has_data and not is_derived)
    parent = _parent_among_inputs(child, searched_keys) if is_trained else None
    if parent is None:
        return declared
    named = [each for each in declared if each.behavior and each.kind != "adapter"]
    if parent.behavior is None and any(each.checkpoint is None for each in named):
        return declared  # a checkpoint that is not on record, of a run that is
    for each in named:
        if each.behavior is parent.behavior and each.continues:
            parent = replace(parent, kind=each.kind, continues=True)
    others = [
        each for each in declared if each.behavior is None or each.behavior is not parent.behavior
    ]
    bases = [each for each in others if each.kind == "adapter"]
    return [*bases, parent, *(each for each in others if each in named and each.continues)]


def _parent_among_inputs(child: StoredBehavior, searched_keys: set[str]) -> Parent | None:
    """Return the model that the child's training read and started from, if exactly one fits."""
    from registry.formats.models.sketch import similarity

    read = [row for row in child.facts.of(InputRow, child.run_id) if row.may_be_parent]
    own = earliest_weights(child) if read else None
    if own is None:
        return None
    # Each with its correlation, or None if its weights are unknown. Copies count once.
    possible: dict[object, tuple[InputRow, Parent, float | None]] = {}
    for row in read:
        found = _find(child, row, searched_keys)
        sketch = row.sketch or (child.facts.sketch(found.checkpoint) if found.checkpoint else None)
        alike = similarity(child.facts.sketch(own) or "", sketch) if sketch else None
        if (alike or 0) >= RELATED or not (sketch or row.weights):
            if row.resumes or (row.weights or row.location) not in possible:
                possible[row.weights or row.location] = row, found, alike
    # A script builds its model from the base, and the trainer then loads a checkpoint over it.
    chosen = [each for each in possible.values() if each[0].resumes] or list(possible.values())
    if len(chosen) != 1 or chosen[0][2] is None:
        return None
    ((row, parent, alike),) = chosen
    continues = row.resumes or any(launch.resumed for launch in child.launches[:1])
    evidence = f"{row.source}: the training read it, and their weights correlate at {alike:.2f}"
    return replace(
        parent,
        kind="resumed" if continues else "initialized",
        evidence=f"{evidence}; {parent.evidence}" if parent.evidence else evidence,
        continues=continues,
    )


def _find(child: StoredBehavior, row: InputRow, searched_keys: set[str]) -> Parent:
    """Find the run and checkpoint of a model that was read: by its weights, else by its path."""
    places = [row.location]
    if row.relative_path:
        places.insert(0, locations.join(child.run.folder, row.relative_path))
    found = Parent(behavior=None, reference=row.download or row.location, certainty="declared")
    if (held := _by_content(child, row, places, searched_keys)) is not None:
        return replace(found, behavior=held[0], checkpoint=held[1])
    if row.download:
        return replace(found, is_external=True)
    for place in places:
        reference = ReferenceRow.to_path(child.run_id, place, row.read_at)
        for at_path in declared_parents(child, [reference], searched_keys):
            behavior, saved = at_path.behavior, at_path.checkpoint
            if behavior is None:
                continue
            end = "/".join(place.split("/")[-2:])
            if row.weights and _has_other_weights(behavior, saved, end, row.weights):
                return replace(found, evidence=OVERWRITTEN)
            if saved is not None:
                return replace(found, behavior=behavior, checkpoint=saved)
            if layout.save_folder(place) and are_related(child, behavior):
                step, how = named_step(end) or _trainer_step(place), "no ingest saw that checkpoint"
                return replace(
                    found, behavior=behavior, step=step, certainty="inferred", evidence=how
                )
            return found
    return replace(found, is_external=looks_published(locations.parent(row.location)))


def _has_other_weights(
    behavior: StoredBehavior, saved: CheckpointRow | None, path_end: str, weights: str
) -> bool:
    """Return whether other weights than those that were read are on record at their path."""
    if saved is not None and any(file.weights == weights for file in behavior.files(saved)):
        return False
    files = behavior.facts.of(FileRow, behavior.run_id)
    at_path = (file for file in files if f"/{file.path}".endswith(f"/{path_end}"))
    return bool(saved and saved.weights) or any(file.weights for file in at_path)


def _by_content(
    child: StoredBehavior, row: InputRow, places: list[str], searched_keys: set[str]
) -> tuple[StoredBehavior, CheckpointRow] | None:
    """Find the checkpoint whose weights a training read, preferring a copy at one of `places`."""
    if row.weights is None and row.sha256 is None:
        return None
    facts = child.facts
    searched_keys.add(
        search_key("weights", row.weights) if row.weights else search_key("file", row.sha256)
    )
    is_same = FileRow.weights == row.weights if row.weights else FileRow.sha256 == row.sha256
    query = sa.select(FileRow.table).where(is_same, FileRow.run_id != child.run_id)
    query = query.order_by(FileRow.checkpoint_id).limit(_MOST_COPIES)
    held: dict[str, list[tuple[StoredBehavior, CheckpointRow]]] = {}
    for file in rows.as_rows(FileRow, facts.connection.execute(query)):
        saved = facts.checkpoint(file.run_id, file.checkpoint_id)
        if saved is not None and not saved.is_stray and file.role != "other":
            location = locations.join(facts.run(file.run_id).folder, file.path)
            held.setdefault(location, []).append(
                (facts.behavior(file.run_id, saved.behavior), saved)
            )
    if place := next(filter(held.__contains__, places), None):
        return held[place][-1]
    everywhere = [pair for pairs in held.values() for pair in pairs]
    originals = without_copies(behavior for behavior, _ in everywhere)
    fitting = {pair[1].checkpoint_id: pair for pair in everywhere if pair[0] in originals}
    return next(iter(fitting.values())) if len(fitting) == 1 else None


def _trainer_step(path: str) -> int | None:
    """Return the step in a path such as `checkpoint-500/model.safetensors`."""
    match = re.search(r"/checkpoint-(\d{1,18})/[^/]*$", path)
    return int(match[1]) if match else None
