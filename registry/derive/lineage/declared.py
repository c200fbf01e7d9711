"""Resolves the parents that a run's files name, by path, hash or pattern, and adapters' bases."""

import json
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import replace

import sqlalchemy as sa

from registry.base import locations
from registry.derive.lineage import forks, paths
from registry.derive.lineage.copies import without_copies
from registry.derive.lineage.forks import Parent
from registry.derive.lineage.paths import looks_published
from registry.derive.lineage.search_keys import search_key
from registry.derive.lineage.weight_similarity import are_related
from registry.plugins import roles
from registry.store import rows
from registry.store.facts import StoredBehavior
from registry.store.tables import (
    BaseModelRow,
    CheckpointRow,
    EdgeRow,
    FileRow,
    LinkRow,
    MarkRow,
    PlaceRow,
    ReferenceRow,
)

OVERWRITTEN = "the run that had this name then has been overwritten or removed"


def declared_parents(
    child: StoredBehavior, references: list[ReferenceRow], searched_keys: set[str]
) -> list[Parent]:
    """Find the parent for each path or name that a run says it loaded, in order of loading.

    Each name that is looked up is added to `searched_keys`, so that a later ingest can try again.
    """
    found: dict[object, Parent] = {}
    for reference in sorted(references, key=lambda r: (r.loaded_at or 0, r.source)):
        parent = _resolve(child, reference, searched_keys)
        if parent is None or (parent.behavior is None and not reference.certain):
            continue
        key: object = parent.behavior or parent.reference
        if parent.kind == "merged":  # it can have several checkpoints of one run
            key = key, parent.step, parent.checkpoint and parent.checkpoint.checkpoint_id
        if (first := found.pop(key, None)) is not None:
            is_reload = (parent.step, parent.continues) != (first.step, first.continues)
            again = f"; loaded again: {parent.evidence}"
            parent = replace(parent, kind=first.kind, evidence=first.evidence + again)
            parent = parent if is_reload else first
        found[key] = parent
    return list(found.values())


def _resolve(
    child: StoredBehavior, reference: ReferenceRow, searched_keys: set[str]
) -> Parent | None:
    """Find the run and checkpoint that a loaded path means, or None if it is the run's own."""

    def as_parent(behavior: StoredBehavior | None, fork: forks.Fork) -> Parent:
        """Build the reference's `Parent`, given the run and the checkpoint that it loaded."""
        evidence = f"{reference.source}: {reference.reason}"
        return Parent(
            behavior=behavior,
            checkpoint=fork.checkpoint,
            step=fork.step if fork.step is not None else reference.step,
            kind=reference.kind,
            certainty="declared" if reference.certain else "inferred",
            evidence=f"{evidence}; {fork.how}" if fork.how else evidence,
            reference=reference.text,
            is_external=behavior is None and reference.maybe_external,
            continues=reference.continues,
            weight=reference.weight,
        )

    if reference.run_pattern is not None:
        latest = _latest_match(child, reference, searched_keys)
        behavior, checkpoint = latest or (None, None)
        return as_parent(behavior, forks.Fork(checkpoint))
    at = reference.loaded_at or child.began_at
    inside = "/".join(locations.path_parts(reference.text))
    own_files = child.facts.of(FileRow, child.run_id)
    if reference.path is None and any(file.path == inside for file in own_files):
        return None
    options: list[tuple[paths.PathMatch, StoredBehavior]] = []
    contested: set[StoredBehavior] = set()
    note = ""
    for match in paths.matches(child, reference, searched_keys):
        behaviors = [paths.behavior_at(child, place.run_id, match.rest) for place in match.places]
        others = [
            behavior
            for behavior in behaviors
            if behavior is not None
            and behavior.run_id != child.run_id
            and paths.was_written_to(behavior, match)
        ]
        is_own = match.trust == "sure" and any(
            behavior is not None and behavior.run_id == child.run_id for behavior in behaviors
        )
        if is_own and not options and _had_trained(child, reference, at):
            return None
        able = [
            behavior for behavior in others if _could_be_parent(child, behavior, reference, match)
        ]
        behavior = paths.choose_run(child, match, able, at)
        if behavior is not None and _is_believable(child, match, behavior, reference):
            options.append((match, behavior))
            if paths.is_contested(match, behavior, able, at):
                contested.add(behavior)
        elif not options and match.trust == "sure" and (others or is_own):
            note = OVERWRITTEN
            break
    if options:
        match, behavior = _choose(child, reference, options)
        fork = forks.find_fork(child, behavior, reference, match.rest, at)
        if fork.how == forks.BY_TIME and _vanished_unconfirmed(child, behavior):
            unknown = forks.Fork(how="it may have trained on after its last ingest")
            return replace(as_parent(behavior, unknown), certainty="inferred")
        if behavior in contested:
            how = "it was written under that name, which another run has had too"
            return replace(as_parent(behavior, replace(fork, how=how)), certainty="inferred")
        return as_parent(behavior, fork)
    if (behavior := _parent_by_hash(child, reference, searched_keys)) is not None:
        return as_parent(behavior, forks.find_fork(child, behavior, reference, "", at))
    unmatched = as_parent(None, forks.Fork(how=note))
    unmatched.is_external |= not (note or reference.continues) and looks_published(reference.text)
    return unmatched


def _had_trained(child: StoredBehavior, reference: ReferenceRow, at: float | None) -> bool:
    """Return whether a path into the run's own folder can mean a checkpoint it saved earlier."""
    if reference.continues or not reference.sibling:
        return True
    return any((launch.started_at or 0) < (at or 0) for launch in child.launches)


def _vanished_unconfirmed(child: StoredBehavior, behavior: StoredBehavior) -> bool:
    """Return whether a possible parent vanished before any ingest linked it to the child.

    Its folder may have held another run since.
    """
    return behavior.run.presence != "present" and not _was_confirmed(child, behavior)


def _was_confirmed(child: StoredBehavior, behavior: StoredBehavior) -> bool:
    """Return whether an earlier ingest stored a declared edge from the child to this run."""
    return any(
        edge.parent_run_id == behavior.run_id and edge.certainty == "declared"
        for edge in child.own(EdgeRow)
    )


def _could_be_parent(
    child: StoredBehavior, behavior: StoredBehavior, reference: ReferenceRow, match: paths.PathMatch
) -> bool:
    """Return whether the child can have loaded from this run, by times, steps and weights.

    Another training may have used the folder, unseen, after this run left it.
    """
    if any(launch.key == reference.launch_key for launch in behavior.launches):
        return False  # a copy of the child
    if (behavior.summary.local_start or 0) > (child.summary.local_start or math.inf):
        return False  # it took the name after the child had begun
    has_left = behavior.run.location != match.location or _vanished_unconfirmed(child, behavior)
    is_renamed = behavior.output_folder and behavior.run.location != match.location
    if not (reference.rolling or is_renamed) or not (
        has_left or len(behavior.facts.of(PlaceRow, behavior.run_id)) > 1
    ):
        return True
    step = None if reference.continues else forks.counted_step(child, behavior)
    if step is not None:
        at = reference.loaded_at or child.began_at or 0
        saved = [c for c in behavior.checkpoints if 0 < (c.created_at or 0) < at]
        reached = max(saved, key=lambda c: c.created_at or 0).step if saved else None
        later = [s.start_step for s in behavior.launches if (s.started_at or 0) > at > 0]
        most = max(later[0], reached or 0) if later and later[0] else forks.furthest_step(behavior)
        if not (reached or 1) <= step <= most:
            return False
    return (
        not has_left or _was_confirmed(child, behavior) or are_related(child, behavior) is not False
    )


def _is_believable(
    child: StoredBehavior, match: paths.PathMatch, behavior: StoredBehavior, reference: ReferenceRow
) -> bool:
    """Return whether a run that matches a loaded path is credible as the parent: by the path alone,
    by a hash or by similar weights."""
    if match.trust == "sure" or forks.by_hash(behavior, reference) is not None:
        return True
    related = are_related(child, behavior)
    return related is True or (related is None and match.trust == "likely")


def _choose(
    child: StoredBehavior,
    reference: ReferenceRow,
    options: list[tuple[paths.PathMatch, StoredBehavior]],
) -> tuple[paths.PathMatch, StoredBehavior]:
    """Pick one of several possible parents: by hash, then by related weights, then by nearness."""
    hashed = [option for option in options if forks.by_hash(option[1], reference) is not None]
    options = hashed or options
    if len(options) > 1:
        options = [o for o in options if are_related(child, o[1]) is not False] or options
    # In a copied tree, an absolute path still leads to the original, but means the copy.
    first = _fingerprints(options[0][1]) if len(options) > 1 else set()
    twins = [o for o in options[1:] if o[0].trust != "possible" and first & _fingerprints(o[1])]
    return max([options[0], *twins], key=lambda option: option[0].nearness)


def _fingerprints(behavior: StoredBehavior) -> set[str | None]:
    """Return the fingerprints that identify a run's training, or else its weights' digests."""
    marks: set[str | None] = {mark.mark for mark in behavior.facts.of(MarkRow, behavior.run_id)}
    return marks or {checkpoint.weights_digest for checkpoint in behavior.checkpoints} - {None}


def _parent_by_hash(
    child: StoredBehavior, reference: ReferenceRow, searched_keys: set[str]
) -> StoredBehavior | None:
    """Find the one other run that has a file with the reference's hash."""
    digest = forks.declared_hash(reference)
    if digest is None:
        return None
    searched_keys.add(search_key("file", digest))
    held = child.facts.connection.execute(
        sa.select(CheckpointRow.run_id, CheckpointRow.behavior)
        .join(FileRow.table)
        .where(FileRow.sha256 == digest, FileRow.run_id != child.run_id, ~CheckpointRow.is_stray)
        .distinct()
        .limit(20)
    ).all()
    behaviors = without_copies([child.facts.behavior(*each) for each in held])
    return behaviors[0] if len(behaviors) == 1 else None


_LONGEST_PATTERN = 200
#: A repeated group can take a regular expression engine for ever.
_REPEATED_GROUP = re.compile(r"\)[*+{]")


def _latest_match(
    child: StoredBehavior, reference: ReferenceRow, searched_keys: set[str]
) -> tuple[StoredBehavior, CheckpointRow | None] | None:
    """Find the sibling run and checkpoint that "load the latest matching run" meant for a child.

    It gives None unless the child's files or log single one out.
    """
    folder = locations.parent(child.run.location)
    searched_keys.add(search_key("beside", folder))
    at, steps = reference.loaded_at or child.began_at, json.loads(reference.steps)
    is_run, is_file = _matcher(reference.run_pattern), _matcher(reference.file_pattern)
    found = {}
    places = rows.load(child.facts.connection, PlaceRow, rows.within(PlaceRow.location, folder))
    for place in places:
        name = locations.leaf(place.location)
        if locations.parent(place.location) == folder and is_run(name):
            if place.run_id != child.run_id:
                found[place.run_id] = name
    literal = {n for n in found.values() if reference.run_pattern in (n, re.escape(n) + "$")}
    is_literal = bool(literal)
    older = []
    for run_id, name in found.items():
        for behavior in child.facts.behaviors(run_id):
            is_dated = bool(at and behavior.began_at)
            is_older = (behavior.began_at or 0) < (at or 0) if is_dated else is_literal
            # A start that failed has nothing to load, so it was not the match.
            if is_older and (name in literal if is_literal else not behavior.run.is_empty):
                older.append((behavior.began_at or 0, name, behavior))
    # Trainers take the last by name, which is the newest unless the names start with a month.
    newest = max(older, key=lambda each: each[:2], default=None)
    last = max(older, key=lambda each: each[1], default=None)
    fitting: list[tuple[StoredBehavior, CheckpointRow | None]] = []
    for behavior in {each[2] for each in (newest, last) if each is not None}:
        saved = [
            checkpoint
            for checkpoint in behavior.checkpoints
            if any(is_file(locations.leaf(file.path)) for file in behavior.files(checkpoint))
            and (not steps or checkpoint.step in steps)
        ]
        reached = behavior.summary.steps
        if is_literal:
            return behavior, saved[-1] if saved else None
        # The latest run may have been deleted, so the match needs the child's own log on its side.
        is_in_range = bool(steps) and not saved and (reached or 0) >= min(steps)
        if saved and are_related(child, behavior) is not False:
            fitting.append((behavior, saved[-1]))
        elif is_in_range and are_related(child, behavior):
            fitting.append((behavior, None))
    return fitting[0] if len(fitting) == 1 else None


def _matcher(pattern: str | None) -> Callable[[str], object]:
    """Make a test for names from a regular expression.

    One that could be slow is taken literally.
    """
    if pattern is None:
        return lambda name: True
    is_tame = len(pattern) <= _LONGEST_PATTERN and not _REPEATED_GROUP.search(pattern)
    try:
        if is_tame and sum(map(pattern.count, "*+{")) <= 4:
            expression = re.compile(pattern)
            return lambda name: name == pattern or expression.match(name)
    except (re.error, OverflowError):
        pass
    return pattern.__eq__


def base_rows(adapter: StoredBehavior, searched_keys: set[str]) -> Iterator[BaseModelRow]:
    """Yield a row for each base model of an adapter, linked by hand or named in its config."""
    facts, bases = adapter.facts, []
    for link in sorted(adapter.own(LinkRow), key=lambda link: -link.link_id):
        if link.kind == "adapter" and link.parent_run_id and not link.denied:
            linked = facts.behavior(link.parent_run_id, link.parent_behavior or "")
            saved = facts.checkpoint(linked.run_id, link.parent_checkpoint_id)
            bases.append(Parent(behavior=linked, checkpoint=saved, reference=linked.ref))
    references = [row for row in adapter.own(ReferenceRow) if row.kind == "adapter"]
    for position, base in enumerate(bases + declared_parents(adapter, references, searched_keys)):
        checkpoint = base.checkpoint
        if checkpoint is None and base.behavior and len(base.behavior.checkpoints) == 1:
            checkpoint = base.behavior.checkpoints[0]
        yield BaseModelRow(
            run_id=adapter.run_id,
            behavior=adapter.name,
            position=position,
            reference=base.reference or "",
            is_external=base.is_external,
            base_run_id=base.behavior.run_id if base.behavior else None,
            base_content=checkpoint.content if checkpoint else None,
        )


def needed_base(adapter: StoredBehavior, checkpoint: CheckpointRow) -> BaseModelRow | None:
    """Return the base model that an adapter's checkpoint needs, or None if it needs none."""
    bases = adapter.own(BaseModelRow)
    if not bases:
        return None
    weights = roles.weight_files(adapter.files(checkpoint))
    return bases[0] if any(roles.is_adapter(file.path) for file in weights) else None


def base_checkpoint(adapter: StoredBehavior, base: BaseModelRow) -> CheckpointRow | None:
    """Return the checkpoint of an adapter's base model, preferring an available copy."""
    if base.base_run_id is None or base.base_content is None:
        return None
    saved = adapter.facts.of(CheckpointRow, base.base_run_id)
    fitting = [c for c in saved if c.content == base.base_content]
    return max(fitting, key=lambda c: (c.is_complete, c.is_available), default=None)
