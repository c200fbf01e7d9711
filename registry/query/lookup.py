"""Finds checkpoints by their content: by a hash, by equal weights, or by similar weights."""

import base64
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

import sqlalchemy as sa

from registry.base import locations
from registry.derive.lineage.weight_similarity import RELATED
from registry.errors import FormatError, InvalidInputError, NotFoundError
from registry.query import lineage, paging
from registry.query.refs import Target
from registry.query.to_result import to_result
from registry.results import Match, Relative, Rows
from registry.store import bulk, rows, values
from registry.store.facts import Facts, StoredBehavior
from registry.store.rows import among
from registry.store.tables import (
    CheckpointRow,
    DescentRow,
    FileRow,
    KeyMatrixRow,
    ShapesRow,
    WeightsRow,
)

_Found = TypeVar("_Found", Match, Relative)
#: Up to this many distinct weights, a file that nothing else matches is compared with them all.
_MOST_SCANNED = 20_000


@dataclass
class Fingerprint:
    """The hashes and the summary of weights by which a model file is looked up."""

    #: Of the file, or of each of its shards.
    hashes: list[str]
    weights: str | None = None
    sketch: str | None = None
    key_matrices: list[str] = field(default_factory=list)
    elements: int = 0
    #: In base64.
    samples: str | None = None
    #: Why it could not be read as a model.
    fault: str | None = None


def by_fingerprint(connection: sa.Connection, file: Fingerprint) -> Rows[Match]:
    """Find the checkpoints that a model file is a copy of, by hash and else by weights.

    If only models that no training wrote have it, what it was converted from comes first.
    """
    each = [by_hash(connection, digest) for digest in file.hashes]
    common = set.intersection(*[{m.checkpoint_id for m in found} for found in each] or [set()])
    if not common and file.fault is not None:
        raise FormatError(file.fault)
    facts = Facts(connection)
    copies = [match for found in each[:1] for match in found if match.checkpoint_id in common]
    if file.weights is None or not _are_bare(facts, copies):
        return Rows(Match, copies)
    equal = _with_weights(connection, [file.weights], "weights")
    copies = [match for match in equal if match.checkpoint_id not in common] + copies
    if not _are_bare(facts, copies):
        return Rows(Match, copies)
    origins = _origins(facts, copies) or _containing(connection, file) or _sources(facts, file)
    return Rows(Match, [*origins, *copies])


def _are_bare(facts: Facts, matches: list[Match]) -> bool:
    """Return whether all these checkpoints are stand-alone models, with no sign of training."""
    return all(facts.behavior(match.run_id, match.behavior or "").is_bare for match in matches)


def _origins(facts: Facts, copies: list[Match]) -> list[Match]:
    """Return the checkpoints that these models were cast or quantised from, following edges back,
    the oldest first."""
    from registry.formats.models.dtypes import DTYPES

    found: dict[int, Match] = {}
    for copy in copies:
        behavior, how = facts.behavior(copy.run_id, copy.behavior or ""), "cast"
        while (edge := behavior.main_edge) and edge.kind == "converted":
            parent = facts.parent(edge)
            saved = facts.checkpoint(edge.parent_run_id or 0, edge.parent_checkpoint_id)
            if parent is None or saved is None or saved.checkpoint_id in found:
                break
            if any(t.dtype not in DTYPES for c in behavior.checkpoints for t in facts.tensors(c)):
                how = "quantised"
            files = [file for file in parent.files(saved) if file.weights == saved.weights]
            found |= {m.checkpoint_id: m for m in _describe_matches(facts.connection, files, how)}
            behavior = parent
    return list(found.values())[::-1]


def _sources(facts: Facts, file: Fingerprint) -> list[Match]:
    """Find the checkpoints that give a GGUF file's sampled weights when cast or quantised."""
    from registry.derive.lineage.proofs import rounding, search
    from registry.derive.lineage.relatives import relatives_in
    from registry.formats.models import samples

    try:
        own = samples.decode(base64.b64decode(file.samples or ""))
    except ValueError:
        raise InvalidInputError("The samples are not in base64.") from None
    if own is None or own.layout.architecture is None:  # the sketches know casts better
        return []
    relatives = relatives_in(facts)
    family = relatives.family(own.layout.row_lengths[0], own.signature())
    found, _ = search.FamilySearch(family, relatives).conversions(
        own, lambda member: member.digest != file.weights
    )
    how = "quantised" if rounding.is_quantised(own.layout) else "cast"
    return _with_weights(facts.connection, [member.digest for member in found], how)


def by_hash(connection: sa.Connection, digest: str) -> Rows[Match]:
    """Find checkpoints by the start of a file's SHA-256, or else by their `weights_digest`."""
    files = files_with(connection, digest)
    start = digest.lower().removeprefix("sha256:")
    is_of_weights = not any((file.sha256 or "").startswith(start) for file in files)
    return _describe_matches(connection, files, "weights" if is_of_weights else "sha256")


def files_with(connection: sa.Connection, digest: str) -> list[FileRow]:
    """Find the files that match a SHA-256, the start of one, or a `weights_digest`."""
    digest = digest.lower().removeprefix("sha256:")
    if not re.fullmatch(r"[0-9a-f]{8,64}", digest):
        raise InvalidInputError("A hash has 8 to 64 hexadecimal digits.")
    files = rows.load(connection, FileRow, FileRow.sha256 >= digest, FileRow.sha256 < digest + "g")
    if files:
        return files
    # The digest of a checkpoint with several weight files is that of none of them.
    whole = sa.select(CheckpointRow.checkpoint_id).where(CheckpointRow.content == digest)
    files = rows.load(
        connection, FileRow, FileRow.checkpoint_id.in_(whole), FileRow.role == "weights"
    )
    return rows.load_by(connection, FileRow, "weights", [digest]) or files


def _containing(connection: sa.Connection, file: Fingerprint) -> Rows[Match]:
    """Find the checkpoints that contain all of a file's weights, or else that it is a cast of."""
    from registry.formats.models import sketch

    if file.sketch is None:
        return Rows(Match)
    sharing = sa.select(KeyMatrixRow.weights).where(among(KeyMatrixRow.digest, file.key_matrices))
    as_large = sa.select(ShapesRow.shapes).where(
        ShapesRow.elements == (values.count(file.elements) or 0)
    )
    every = sa.select(WeightsRow.weights, WeightsRow.sketch).where(WeightsRow.sketch.is_not(None))
    every = every.where(WeightsRow.weights != file.weights)
    searches = [every.where(WeightsRow.weights.in_(sharing) | WeightsRow.shapes.in_(as_large))]
    if (connection.scalar(sa.select(sa.func.count(WeightsRow.weights))) or 0) <= _MOST_SCANNED:
        searches.append(every)
    for search in searches:
        related = [
            (w, sketch.relation(file.sketch, s or "")) for w, s in connection.execute(search)
        ]
        for how in ("subset", "cast"):
            if found := _with_weights(connection, [w for w, r in related if r == how], how):
                return found
    return Rows(Match)


def _with_weights(connection: sa.Connection, digests: list[str], how: Any) -> Rows[Match]:
    """Find the checkpoints that have a file with one of these weight digests."""
    return _describe_matches(connection, rows.load_by(connection, FileRow, "weights", digests), how)


def _describe_matches(connection: sa.Connection, files: list[FileRow], how: Any) -> Rows[Match]:
    """Build one `Match` per checkpoint. Real trainings come first, the earliest on top."""
    facts = Facts(connection, {file.run_id for file in files})
    saved = rows.by_key([c for file in files for c in facts.of(CheckpointRow, file.run_id)])
    found: dict[int, tuple[Any, Match]] = {}
    for file in sorted(files, key=lambda file: (not file.on_disk, file.is_copy, file.path)):
        checkpoint = saved[file.checkpoint_id]
        behavior = facts.behavior(checkpoint.run_id, checkpoint.behavior)
        order = behavior.is_bare, behavior.began_at or 1e18, behavior.run.ref, checkpoint.step or 0
        at = locations.join(behavior.run.folder, file.path)
        match = _describe(Match, behavior, checkpoint, match=how, location=at, on_disk=file.on_disk)
        found.setdefault(file.checkpoint_id, (order, match))
    return Rows(Match, [match for _, match in sorted(found.values(), key=lambda pair: pair[0])])


def _describe(
    kind: type[_Found], behavior: StoredBehavior, checkpoint: CheckpointRow, **given: Any
) -> _Found:
    """Build a `Match` or a `Relative` for a checkpoint, with the fields that are `given`."""
    ref = behavior.facts.checkpoint_ref(checkpoint)
    return to_result(kind, checkpoint, ref=ref, run=behavior.run.name, **given)


def similar_runs(target: Target, *, limit: int = 20) -> Rows[Relative]:
    """List runs with similar weights. That shows a family, and not who came from whom."""
    from registry.formats.models import sketch

    paging.check_limit(limit)
    facts, connection = target.facts, target.facts.connection
    behavior = target.saving_behavior
    choices = [target.checkpoint] if target.checkpoint else behavior.checkpoints
    own = next(filter(None, map(facts.sketch, choices)), None)
    if own is None:
        raise NotFoundError(f"No weights of {target.ref} are on record, so none can be compared.")
    closest: dict[tuple[int, str], tuple[float, float, int]] = {}
    for checkpoint_id, run_id, name, other in _same_shape_sketches(connection, behavior):
        similarity, distance = sketch.similarity(own, other), sketch.distance(own, other)
        if similarity is not None and distance is not None and similarity >= RELATED:
            entry = (distance, similarity, -checkpoint_id)  # of equal weights, the later
            closest[run_id, name] = min(entry, closest.get((run_id, name), entry))
    above = {edge.parent_run_id for edge in lineage.ancestors(target)}
    below = {
        e.child_run_id for e in lineage.descendants(Target(facts, behavior.run_id, behavior.name))
    }
    found = []
    ranked = sorted(closest.items(), key=lambda item: item[1])
    for node, (distance, similarity, checkpoint_id) in ranked[:limit]:
        relative, relation = facts.behavior(*node), "unknown"
        if node[0] in above or node[0] in below:
            relation = "ancestor" if node[0] in above else "descendant"
        elif (root := _root_run_id(behavior)) is not None and root == _root_run_id(relative):
            relation = "same root"
        saved = rows.by_key(relative.own(CheckpointRow))[-checkpoint_id]
        closeness = {"similarity": similarity, "distance": distance, "relation": relation}
        found.append(_describe(Relative, relative, saved, **closeness))
    return Rows(Relative, found)


def _same_shape_sketches(
    connection: sa.Connection, behavior: StoredBehavior
) -> Iterator[Iterable[Any]]:
    """Yield the weight sketches of other runs' checkpoints that have these shapes."""
    shapes = {c.shapes for c in behavior.own(CheckpointRow) if c.shapes}
    query = (
        sa.select(*CheckpointRow.table.c["checkpoint_id", "run_id", "behavior"], WeightsRow.sketch)
        .join(WeightsRow.table)
        .where(among(CheckpointRow.shapes, shapes), CheckpointRow.run_id != behavior.run_id)
        .where(WeightsRow.sketch.is_not(None))
    )
    return (row for part in bulk.stream(connection, query) for row in part)


def _root_run_id(behavior: StoredBehavior) -> int | None:
    return next((row.root_run_id for row in behavior.own(DescentRow)), None)
