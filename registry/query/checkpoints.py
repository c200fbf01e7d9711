"""Lists checkpoints, with their files, manifests and optimizer groups."""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import sqlalchemy as sa

from registry.base import locations
from registry.errors import InvalidInputError
from registry.query import benchmarks, paging, selection
from registry.query.paging import Key
from registry.query.poor_runs import UsualLengths
from registry.query.refs import Ref, Target, find
from registry.query.runs import best_first, filter_condition, scale_sort_keys, split_names
from registry.query.to_result import to_result
from registry.results import Checkpoint, File, Manifest, OptimizerGroup, Resolved, Rows
from registry.store.facts import Facts, StoredBehavior, by_step, current_values, each_behavior
from registry.store.rows import among
from registry.store.tables import (
    BehaviorRow,
    CheckpointRow,
    FileRow,
    GroupRow,
    ManifestRow,
    NoiseRow,
    RunRow,
)

_BYTES = sa.cast(sa.func.coalesce(sa.func.sum(FileRow.size), 0), sa.BigInteger)
_OWN_FILES = (FileRow.checkpoint_id == CheckpointRow.checkpoint_id) & FileRow.on_disk
_RANKINGS = {"score": CheckpointRow.score, "steady": CheckpointRow.steady_score}
_SORTS = {
    "run": None,
    **{name: best_first(score, BehaviorRow.score_direction) for name, score in _RANKINGS.items()},
    "step": CheckpointRow.step,
    "created_at": CheckpointRow.created_at,
    "size": sa.select(_BYTES).where(_OWN_FILES).scalar_subquery(),
}
_IN_RUN_ORDER: tuple[sa.ColumnElement[Any], ...] = (
    *(CheckpointRow.run_id, CheckpointRow.behavior),
    *(sa.func.coalesce(CheckpointRow.step, -1), CheckpointRow.checkpoint_id),
)


def list_checkpoints(
    connection: sa.Connection,
    ref: Ref | None = None,
    *,
    where: str | None = None,
    best: bool = False,
    on_disk: bool | None = None,
    sort: str = "run",
    columns: Sequence[str] = (),
    limit: int | None = None,
    cursor: str | None = None,
) -> Rows[Checkpoint]:
    """List the checkpoints of one run, or of the runs that pass `where`.

    With `best`, it lists only what RUN@best means for each run. `sort` is run, score or steady
    (best first, metric by metric), step, created_at, size or a benchmark, with a - for
    descending. `columns` adds benchmarks to `values`.
    """
    target = None if ref is None else find(connection, ref)
    name = sort.removeprefix("-")
    if sort == "-run" or not (name in _SORTS or benchmarks.lookup(connection, name)):
        known = ", ".join(_SORTS)
        raise InvalidInputError(
            f"Checkpoints can be sorted by {known} or a benchmark, not '{sort}'."
        )
    value = _SORTS.get(name, benchmarks.current_result(name, CheckpointRow.table))
    keys = [] if value is None else [Key(value, sort.startswith("-"))]
    if name in _RANKINGS or (best and name == "run"):
        keys[:0] = scale_sort_keys(_RANKINGS.get(name, CheckpointRow.score))
    shown = [benchmarks.find(connection, each).benchmark for each in split_names(columns)]
    query = sa.select(CheckpointRow.run_id, CheckpointRow.behavior, CheckpointRow.checkpoint_id)
    if where or best or name in _RANKINGS:
        joined = CheckpointRow.table.join(BehaviorRow.table).join(RunRow.table)
        query = query.select_from(joined).where(
            filter_condition(connection, where, CheckpointRow.table)
        )
    if target is not None:
        query = query.where(CheckpointRow.run_id == target.run_id)
        query = query.where(among(CheckpointRow.behavior, [b.name for b in target.behaviors]))
    if target is not None and target.checkpoint is not None:
        query = query.where(CheckpointRow.checkpoint_id == target.checkpoint.checkpoint_id)
    elif best:
        query = query.where(
            selection.best_condition(connection, [target.run_id] if target else None)
        )
    if on_disk is not None:
        query = query.where(CheckpointRow.on_disk == on_disk)
    keys += map(Key, _IN_RUN_ORDER)
    found, more = paging.page(connection, query, keys, order=sort, limit=limit, cursor=cursor)
    described = dict.fromkeys(checkpoint_id for *_, checkpoint_id in found)
    lengths = UsualLengths(connection)
    for behavior in each_behavior(connection, sorted({(row[0], row[1]) for row in found})):
        listed = (row for row in behavior.own(CheckpointRow) if row.checkpoint_id in described)
        described |= {row.checkpoint_id: describe(behavior, row, lengths) for row in listed}
    listing = Rows(Checkpoint, filter(None, described.values()), more)
    for benchmark in shown:
        results = current_values(connection, benchmark, described)
        for each in listing:
            each.values[benchmark] = results.get(each.checkpoint_id)
    return listing


def describe(
    behavior: StoredBehavior, row: CheckpointRow, lengths: UsualLengths | None = None
) -> Checkpoint:
    """Build the public `Checkpoint` for a stored row. Share `lengths` to save queries."""
    lengths = lengths or UsualLengths(behavior.facts.connection)
    files, final, above = behavior.files(row), behavior.summary.final_score, None
    if row.score is not None and final is not None and not row.is_stray:
        above = final - row.score if row.score_direction == "min" else row.score - final
    main = min(
        files,
        key=lambda f: (not f.on_disk, f.weights != row.weights, f.is_copy, f.format == "onnx"),
        default=None,
    )
    return to_result(
        Checkpoint,
        row,
        ref=behavior.facts.checkpoint_ref(row),
        run=behavior.run.name,
        score_direction=row.score_direction
        or (None if row.steady_score is None else behavior.summary.score_direction),
        above_final=above if above is None or math.isfinite(above) else None,
        weights_finite=behavior.is_finite(row),
        is_damaged=any(file.damaged and file.on_disk for file in files),
        size=sum(file.size or 0 for file in files if file.on_disk),
        location=locations.join(behavior.run.folder, main.path) if main else None,
        file=main.path if main else None,
        score_curve=behavior.summary.score_curve,
        score_key=behavior.summary.score_key,
        task=behavior.task,
        objective=behavior.summary.objective,
        is_short=lengths.is_too_short(behavior),
    )


def files_of(behavior: StoredBehavior, row: CheckpointRow) -> list[File]:
    """List all files of a checkpoint, on disk or gone."""
    return [
        to_result(File, file, location=locations.join(behavior.run.folder, file.path))
        for file in behavior.files(row)
    ]


def all_files(target: Target) -> list[File]:
    """List a checkpoint's files, or all of a run's that were on disk at the last ingest."""
    if target.checkpoint is not None:
        return files_of(target.behavior, target.checkpoint)
    facts, saved = target.facts, _in_step_order(target)
    files = (f for c in saved for f in files_of(facts.behavior(c.run_id, c.behavior), c))
    return [file for file in files if file.on_disk]


def _in_step_order(target: Target) -> list[CheckpointRow]:
    """Return a run's checkpoints by behavior and step, with those of an overwritten training."""
    return [c for each in target.behaviors for c in sorted(each.own(CheckpointRow), key=by_step)]


def selected_checkpoint(target: Target) -> tuple[CheckpointRow | None, str | None]:
    """Return the checkpoint that a target means, and any remark on that choice.

    A bare run means its best checkpoint that is on disk or kept, and else its latest.
    """
    if target.checkpoint is not None:
        return target.checkpoint, target.remark
    behavior = target.saving_behavior
    row, remark = selection.best(behavior)
    if row is None or not row.is_available:
        last, why = selection.latest(behavior)
        if row is None or (last is not None and last.is_available):
            return last, " ".join(filter(None, (remark, why))) or None
    return row, remark


def resolved(target: Target) -> Resolved:
    """Return the checkpoint that a REF means, with its files and their hashes."""
    behavior, (row, remark) = target.saving_behavior, selected_checkpoint(target)
    return Resolved(
        run_id=target.run_id,
        ref=target.ref,
        checkpoint=describe(behavior, row) if row else None,
        files=tuple(files_of(behavior, row)) if row else (),
        remark=remark,
    )


def list_manifests(target: Target) -> Rows[Manifest]:
    """List a run's load manifests, which record how a parent's weights were loaded."""
    found = []
    for row in target.facts.of(ManifestRow, target.run_id):
        noise = noise_of(target.facts, row)
        manifest = to_result(
            Manifest,
            row,
            location=locations.join(target.run.folder, row.path),
            document=json.loads(row.document),
            noise_before=tuple(n.std_before for n in noise),
            noise_after=tuple(n.std_after for n in noise),
        )
        found.append(manifest)
    return Rows(Manifest, found)


def noise_of(facts: Facts, manifest: ManifestRow) -> list[NoiseRow]:
    """Return a manifest's action noise, one row for each action dimension."""
    return [n for n in facts.of(NoiseRow, manifest.run_id) if n.manifest_id == manifest.manifest_id]


def list_optimizer_groups(target: Target) -> Rows[OptimizerGroup]:
    """List the optimizer groups of a checkpoint, or of a run's manifests and checkpoints."""
    saved = [target.checkpoint] if target.checkpoint else _in_step_order(target)
    places = {c.checkpoint_id: (at, c.step) for at, c in enumerate(saved, 1)}
    found = []
    for row in target.facts.of(GroupRow, target.run_id):
        if row.checkpoint_id in places or (row.manifest_id and target.checkpoint is None):
            at, step = places.get(row.checkpoint_id or 0, (0, None))
            cells = asdict(row)
            order = (at, -cells.pop("owner"), row.optimizer, row.position)
            cells |= {"optimizer": row.optimizer or None, "settings": json.loads(row.settings)}
            found.append((order, OptimizerGroup(**cells, step=step)))
    return Rows(OptimizerGroup, [group for _, group in sorted(found, key=lambda pair: pair[0])])
