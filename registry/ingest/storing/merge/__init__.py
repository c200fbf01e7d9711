"""Merges a reading of a run's files into the run's stored rows.

Nothing here touches a database or a file, or changes what it is given.
"""

import json
from collections.abc import Callable
from dataclasses import replace

from registry.base import locations
from registry.ingest.messages import Reading
from registry.ingest.storing.merge import metadata, progress
from registry.ingest.storing.merge.checkpoints import merge_checkpoints, merge_evaluations
from registry.ingest.storing.merge.context import Merge, set_sources
from registry.ingest.storing.merge.curves import merge_curves, without_repeats
from registry.ingest.storing.merge.launches import merge_launches, number_launches
from registry.plugins.records import Behavior
from registry.store import tables, values
from registry.store.run_rows import RunRows
from registry.store.tables import BehaviorRow, CheckpointRow, LaunchRow, LinkRow

_OF_A_BEHAVIOR = (tables.ReferenceRow, tables.HistoryRow, tables.EdgeRow, tables.DescentRow)


def merge_run(stored: RunRows, reading: Reading, new_id: Callable[[str], int], now: float) -> Merge:
    """Merge what a run's files say now into its stored rows. Returns new rows and points."""
    merge = Merge(stored, reading, new_id)
    rows, run, found = merge.rows, reading.run, reading.found
    behaviors = {values.label(behavior.name or ""): behavior for behavior in run.behaviors}
    known = {row.behavior for row in rows[BehaviorRow]}
    rows[BehaviorRow] += [
        BehaviorRow(run_id=merge.run_id, behavior=name) for name in behaviors if name not in known
    ]
    metadata.merge_marks(merge, run.marks)
    metadata.merge_references(merge, behaviors)
    metadata.merge_settings(merge, run, behaviors)
    metadata.merge_provenance(merge, run.provenance)
    metadata.merge_inputs(merge, reading)
    metadata.merge_manifests(merge, run.manifests)
    pairs = merge_launches(merge, without_repeats(merge, behaviors))
    merge_curves(merge, pairs, {values.label(mark.key) for mark in run.marks})
    shown = {row.launch_id for row, _ in pairs}
    earlier, relaunched = {row.launch_id for row in stored[LaunchRow]}, set()
    for row in rows[BehaviorRow]:
        own = number_launches(merge, row.behavior)
        if len(own) > 1 and own[-1].launch_id not in earlier:
            relaunched.add(row.behavior)
        if row.behavior in behaviors:
            is_cut = bool(own) and own[0].launch_id not in shown
            _update_behavior(row, behaviors[row.behavior], merge.file_history.has_lost, is_cut)
    merge_evaluations(merge, merge_checkpoints(merge, behaviors, relaunched), now)
    _drop_empty_behaviors(rows, behaviors)
    progress.sum_up(rows, run, now)
    set_sources(rows, merge.file_history.sources)
    rows.run.framework, rows.run.reader = values.label(run.framework), values.label(found.reader)
    # A tracker's record, or what lost files said, can show that it was trained after all.
    is_model = run.kind == "model" and not rows[LaunchRow] and len(rows[CheckpointRow]) == 1
    rows.run.kind = "model" if is_model else "training"
    rows.run.has_support_files |= reading.has_support_files
    rows.run.rankings = json.dumps(found.rankings) if found.rankings else None
    rows[tables.ProblemRow] = [
        tables.ProblemRow(
            location=values.text(locations.join(found.folder, path)),
            run_id=merge.run_id,
            cause=values.text(cause),
            is_unread=path not in reading.problems,
        )
        for path, cause in (reading.unread | reading.problems).items()
    ]
    return merge


def _update_behavior(row: BehaviorRow, behavior: Behavior, has_lost: bool, is_cut: bool) -> None:
    """Copy a behavior's trainer, starting point and scoring curve into its row. Values from lost
    files are kept.

    `is_cut` says that the files no longer show a first launch that is on record.
    """
    origin = behavior.origin
    if behavior.trainer or not has_lost:
        row.trainer = values.optional_text(behavior.trainer or None)
    if behavior.elo is not None or not has_lost:
        row.elo = values.number(behavior.elo)
    if origin.inherited or not has_lost:
        row.inherited = values.document(origin.inherited)
    if origin.initial_weights or not has_lost:
        row.initial_weights = values.optional_text(origin.initial_weights)
    starts = (values.time(origin.local_start), row.local_start if has_lost else None)
    row.local_start = min(filter(None, starts), default=None)
    if not is_cut:
        row.cold = origin.cold
        row.resumed_from, row.resumed_to = map(values.count, origin.resumed_between or (None, None))
    row.own_curve = values.label(behavior.score_curve) if behavior.score_curve else None
    row.own_direction = behavior.score_direction


def _drop_empty_behaviors(rows: RunRows, reported: dict[str, Behavior]) -> None:
    """Drop the behaviors that are no longer reported and have no launch or checkpoint.

    If only one behavior is left, people's links go to it.
    """
    kept = {*reported, *(row.behavior for row in rows[LaunchRow])}
    kept |= {row.behavior for row in rows[CheckpointRow]}
    if len(kept) == 1:
        rows[LinkRow] = [replace(link, behavior=next(iter(kept))) for link in rows[LinkRow]]
    kept |= {link.behavior for link in rows[LinkRow]}
    for kind in (BehaviorRow, *_OF_A_BEHAVIOR):
        rows[kind] = [row for row in rows[kind] if vars(row)["behavior"] in kept]
