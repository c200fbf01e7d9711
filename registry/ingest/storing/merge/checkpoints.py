"""Merges checkpoints, with their support files and results.

One that is pruned or overwritten stays, with its files marked as gone.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from registry.base import locations
from registry.derive.identity import sum_up_files
from registry.ingest.storing.merge.context import Merge
from registry.ingest.storing.merge.matching import Saved, match, successor
from registry.plugins import layout
from registry.plugins.records import (
    Behavior,
    Checkpoint,
    Evaluation,
    File,
    OptimizerGroup,
    SupportFile,
)
from registry.plugins.roles import weight_files
from registry.store import values
from registry.store.run_rows import RunRows
from registry.store.tables import (
    LABELS,
    CheckpointRow,
    EvaluationRow,
    FileRow,
    GroupRow,
    KeepRow,
    LaunchRow,
    SupportFileRow,
)


def merge_checkpoints(
    merge: Merge, behaviors: dict[str, Behavior], relaunched: set[str]
) -> list[tuple[int, Evaluation]]:
    """Merge the reported checkpoints into the stored ones, keeping those that are gone.

    Returns the results that the files give, each with its checkpoint's id.
    """
    rows = merge.rows
    stored = gather(rows)
    # Until a run has been read with its support files, its checkpoints may lack weight files too.
    if rows.run.has_support_files:
        evaluated = {row.checkpoint_id for row in rows[EvaluationRow] if row.source is None}
        for saved in stored:
            saved.is_evaluated = saved.row.checkpoint_id in evaluated
    reported = {
        _reported_checkpoint(merge.run_id, name, checkpoint): checkpoint
        for name, behavior in behaviors.items()
        for checkpoint in behavior.checkpoints
    }
    launch_ids = {(row.behavior, row.key): row.launch_id for row in rows[LaunchRow]}
    for saved, checkpoint in reported.items():
        if checkpoint.launch is not None:
            saved.row.launch_id = launch_ids.get((saved.row.behavior, checkpoint.launch))
    incoming = list(reported)
    if stored:
        _clear_outdated_flags(stored, incoming, behaviors, relaunched)
    rewritten = _rewritten_without_hash(merge, stored)
    matches = match(
        incoming, [saved for saved in stored if saved not in rewritten], merge.file_history
    )
    for saved in incoming:
        if earlier := matches.get(saved):
            _carry_over(merge, earlier, saved)
        saved.identify(earlier.row.checkpoint_id if earlier else merge.new_id("checkpoint"))
    _merge_support(merge, reported, matches, has_relaunched=bool(relaunched))
    labels = [label for kind in LABELS for label in rows[kind]]
    labelled = {label.checkpoint_id for label in labels if not vars(label).get("source")}
    kept, matched = list(incoming), set(matches.values())
    for saved in (saved for saved in stored if saved not in matched):
        key = saved.row.checkpoint_id
        heir = None if saved in rewritten else successor(saved, incoming, merge.file_history)
        if heir is None and (_was_erased(merge, saved) or key in labelled or saved in rewritten):
            saved.files = {path: _gone(merge, file) for path, file in saved.files.items()}
            saved.support = {name: replace(f, on_disk=False) for name, f in saved.support.items()}
            saved.row.remembered = True
            kept.append(saved)
        else:
            merge.successors[key] = heir.row.checkpoint_id if heir else None
    for label in labels:
        label.checkpoint_id = merge.successors.get(label.checkpoint_id or 0, label.checkpoint_id)
    scatter(rows, kept)
    return [(s.row.checkpoint_id, each) for s, c in reported.items() for each in c.evaluations]


def _clear_outdated_flags(
    stored: list[Saved], incoming: list[Saved], behaviors: Iterable[str], relaunched: set[str]
) -> None:
    """Take "final" and "best" from stored checkpoints where the files now say otherwise."""
    for name in behaviors:
        old, new = ([s.row for s in each if s.row.behavior == name] for each in (stored, incoming))
        went_on = name in relaunched or _highest_step(new) > _highest_step(old)
        has_final, has_best = any(c.is_final for c in new), any(c.declared_best for c in new)
        for row in old:
            row.is_final &= not (has_final or went_on)
            row.declared_best &= not has_best


def _rewritten_without_hash(merge: Merge, stored: list[Saved]) -> list[Saved]:
    """Return the evaluated checkpoints whose weights have changed, going by size and time."""
    changed = {source.path for source in merge.file_history.just_lost if source.digest is None}
    evaluated = {row.checkpoint_id for row in merge.rows[EvaluationRow]}
    return [
        saved
        for saved in stored
        if saved.row.checkpoint_id in evaluated
        and any(file.path in changed for file in weight_files(saved.files.values()))
    ]


def gather(rows: RunRows) -> list[Saved]:
    """Group a run's checkpoint, file and optimizer rows by checkpoint."""
    found = {row.checkpoint_id: Saved(row) for row in rows[CheckpointRow]}
    for file in rows[FileRow]:
        found[file.checkpoint_id].files[file.path] = file
    for support in rows[SupportFileRow]:
        found[support.checkpoint_id].support[support.name] = support
    for group in rows[GroupRow]:
        if group.checkpoint_id is not None:
            found[group.checkpoint_id].groups.append(group)
    return list(found.values())


def scatter(rows: RunRows, checkpoints: list[Saved]) -> None:
    """Write checkpoints, with their files and optimizer groups, back into a run's rows."""
    kept = {keep.checkpoint_id for keep in rows[KeepRow]}
    for saved in checkpoints:
        sum_up_files(saved.row, list(saved.files.values()))
        saved.row.is_kept = saved.row.checkpoint_id in kept
    rows[CheckpointRow] = [saved.row for saved in checkpoints]
    rows[FileRow] = [file for saved in checkpoints for file in saved.files.values()]
    for file in rows[FileRow]:
        is_outside = file.path.startswith("../")
        file.outside = locations.join(rows.run.folder, file.path) if is_outside else None
    rows[SupportFileRow] = [file for saved in checkpoints for file in saved.support.values()]
    rows[GroupRow] = [group for group in rows[GroupRow] if group.manifest_id is not None]
    rows[GroupRow] += [group for saved in checkpoints for group in saved.groups]


def _reported_checkpoint(run_id: int, behavior: str, checkpoint: Checkpoint) -> Saved:
    """Make a checkpoint's rows from what the files alone say, without an id."""
    main = next((file for file in checkpoint.files if file.layout), None)
    usable = [file for file in checkpoint.files if file.on_disk and not file.damaged]
    has_score = checkpoint.score is not None
    row = CheckpointRow(
        checkpoint_id=0,
        run_id=run_id,
        behavior=behavior,
        step=values.count(checkpoint.step),
        epoch=values.count(checkpoint.epoch),
        number=values.count(checkpoint.number),
        is_placed=checkpoint.is_placed,
        curve_step=values.count(checkpoint.curve_step),
        created_at=values.time(checkpoint.created_at),
        own_score=values.number(checkpoint.score),
        own_nonfinite=values.nonfinite(checkpoint.score),
        own_score_name=values.optional_text(checkpoint.score_name) if has_score else None,
        own_direction=checkpoint.score_direction if has_score else None,
        declared_best=checkpoint.declared_best,
        is_final=checkpoint.is_final and not checkpoint.is_stray,
        is_stray=checkpoint.is_stray,
        is_resumable=any(f.layout for f in usable) and any(f.has_optimizer for f in usable),
        weights=main.weights if main else None,
        shapes=main.layout if main else None,
        counters=values.document(checkpoint.counters),
    )
    files = (_file_row(run_id, file) for file in checkpoint.files)
    return Saved(row, {f.path: f for f in files}, group_rows(checkpoint.groups, run_id))


def _file_row(run_id: int, file: File) -> FileRow:
    """Make a file's row. Its weights are recorded only if it is on disk and undamaged."""
    is_whole = file.on_disk and not file.damaged
    return FileRow(
        checkpoint_id=0,
        path=values.label(file.path),
        run_id=run_id,
        format=file.format,
        size=values.count(file.size) if is_whole else values.count(file.size) or None,
        sha256=file.sha256,
        weights=file.weights if is_whole else None,
        on_disk=file.on_disk,
        damaged=file.damaged,
        has_optimizer=is_whole and file.has_optimizer,
        is_copy=file.is_copy,
    )


def _carry_over(merge: Merge, old: Saved, new: Saved) -> None:
    """Copy into a checkpoint's new rows what is on record but is no longer in its files."""
    file_history, was, row = merge.file_history, old.row, new.row
    arrived = {file.sha256 for path, file in new.files.items() if path not in old.files}
    for path, file in old.files.items():
        now = new.files.get(path)
        is_erased = file.was_whole and not file_history.is_there(file)
        if merge.found.hides(path):
            new.files[path], row.is_resumable = file, was.is_resumable
        elif now is None:
            is_renamed = file.sha256 is not None and file.sha256 in arrived and not file.is_copy
            is_listed = was.created_at is not None and not file.on_disk and file_history.trusts(was)
            if (is_erased and not is_renamed) or is_listed:
                new.files[path] = _gone(merge, file)
        elif is_erased and (now.damaged or not now.on_disk):
            state = {"on_disk": now.on_disk, "damaged": now.damaged, "is_copy": now.is_copy}
            new.files[path] = replace(file, format=now.format or file.format, **state)  # type: ignore[arg-type]
    row.launch_id = was.launch_id or row.launch_id
    if not file_history.trusts(was):
        return
    fresh = replace(row), new.groups
    was_listed = was.created_at is not None and not was.is_stray
    row.is_stray = (row.is_stray and not was_listed) or (was.is_stray and row.created_at is None)
    row.step = was.step if row.step is None else row.step
    row.epoch = was.epoch if row.epoch is None else row.epoch
    row.number = was.number if row.number is None else row.number
    row.created_at = row.created_at or was.created_at
    if not row.is_placed and row.shapes is None:
        row.is_placed, row.curve_step = was.is_placed, was.curve_step
    if row.own_score is None and row.own_nonfinite is None:
        row.own_score, row.own_nonfinite = was.own_score, was.own_nonfinite
        row.own_score_name, row.own_direction = was.own_score_name, was.own_direction
    row.is_final = (row.is_final or was.is_final) and not row.is_stray
    row.declared_best |= was.declared_best
    row.counters = was.counters if row.counters == "{}" else row.counters
    new.groups = new.groups or old.groups
    # An export that outlives the full checkpoint doesn't start to stand for it.
    is_outlived = not any(f.on_disk and f.weights == was.weights for f in new.files.values())
    if row.shapes is None or (was.weights is not None and is_outlived):
        row.weights, row.shapes = was.weights, was.shapes
    row.remembered = (row, new.groups) != fresh


def _was_erased(merge: Merge, saved: Saved) -> bool:
    """Return whether a checkpoint that is no longer reported was deleted, and so is remembered.

    A save that was never completed is not.
    """
    row, files = saved.row, saved.files.values()
    if any(merge.found.hides(file.path) for file in files):
        return True
    if main := saved.main_files:
        return not all(map(merge.file_history.is_there, main))
    is_listed = row.created_at is not None or row.own_score_name or row.declared_best
    return merge.file_history.trusts(row) and bool(
        is_listed or not any(file.on_disk for file in files)
    )


def _gone(merge: Merge, file: FileRow) -> FileRow:
    """Return a file's row marked as not on disk, unless the scan could not see it."""
    return file if merge.found.hides(file.path) else replace(file, on_disk=False, damaged=False)


def _highest_step(checkpoints: list[CheckpointRow]) -> int:
    return max((c.step or 0 for c in checkpoints if not c.is_stray), default=0)


def group_rows(
    groups: list[OptimizerGroup], run_id: int, *, manifest_id: int | None = None
) -> list[GroupRow]:
    """Make the rows of a checkpoint's or a manifest's optimizer groups."""
    return [
        GroupRow(
            run_id=run_id,
            owner=-(manifest_id or 0),
            optimizer=values.label(group.optimizer or ""),
            position=group.position,
            manifest_id=manifest_id,
            checkpoint_id=None,
            name=None if group.name is None else values.text(group.name),
            lr=values.number(group.lr),
            parameters=values.count(group.parameters),
            parameters_exact=group.parameters_exact,
            has_state=group.has_state,
            settings=values.document(group.settings),
        )
        for group in groups
    ]


def _merge_support(
    merge: Merge,
    reported: dict[Saved, Checkpoint],
    matches: dict[Saved, Saved],
    *,
    has_relaunched: bool,
) -> None:
    """Set each checkpoint's config and tokenizer files, keeping the config it first had.

    `matches` has each checkpoint's stored rows, if any.
    """
    has_gone_on = has_relaunched or len(matches) < len(reported)
    on_disk = [saved for saved in reported if any(f.on_disk for f in saved.files.values())]
    newest = max(on_disk, key=lambda saved: saved.row.checkpoint_id, default=None)
    is_lone_model = len(on_disk) == 1 and not merge.rows[LaunchRow]
    for saved, checkpoint in reported.items():
        earlier = matches[saved].support if saved in matches else {}
        if not merge.has_support_files:
            saved.support = earlier
            continue
        saved.support = {
            name: replace(row, on_disk=row.on_disk and merge.found.hides(row.path))
            for name, row in earlier.items()
        }
        for file in checkpoint.support:
            old = earlier.get(values.label(file.name))
            # A launch writes its config before its checkpoints, and a normalizer after each.
            is_config = layout.is_config(layout.base_name(file.path))
            can_follow = saved is newest and not has_gone_on and (is_lone_model or not is_config)
            # The stored version may have been only half-written.
            is_same = old and (old.size == 0 or old.sha256 in (file.sha256, file.grew_from))
            if old is None or can_follow or is_same:
                saved.support[values.label(file.name)] = _support_row(saved, file)


def _support_row(saved: Saved, file: SupportFile) -> SupportFileRow:
    return SupportFileRow(
        checkpoint_id=saved.row.checkpoint_id,
        name=values.label(file.name),
        run_id=saved.row.run_id,
        path=values.text(file.path),
        size=file.size,
        sha256=file.sha256,
        on_disk=True,
    )


def merge_evaluations(merge: Merge, stated: Iterable[tuple[int, Evaluation]], now: float) -> None:
    """Merge the results that files state, each given with its checkpoint's id.

    A result that a file has since erased stays on record.
    """
    rows, file_history = merge.rows, merge.file_history
    steps = {row.checkpoint_id: row.step for row in rows[CheckpointRow]}
    kept = [row for row in rows[EvaluationRow] if row.source is None]
    read = [row for row in rows[EvaluationRow] if row.source and row.checkpoint_id in steps]
    kept += [row for row in read if row.result_file]
    read = [row for row in read if not row.result_file]
    latest = {(row.checkpoint_id, row.source, row.benchmark): row for row in read}
    current = []
    for checkpoint_id, each in stated:
        name, value = values.label(each.benchmark), values.number(each.value)
        source = values.label(each.source)
        if (row := latest.pop((checkpoint_id, source, name), None)) and row.value == value:
            row.direction, row.remembered = each.direction, False
            row.statement = each.statement
            current.append(row)
        elif value is not None:
            new = EvaluationRow(
                evaluation_id=(new_id := merge.new_id("annotation")),
                result_id=new_id,
                run_id=merge.run_id,
                checkpoint_id=checkpoint_id,
                benchmark=name,
                value=value,
                direction=each.direction,
                actor=None,
                created_at=now,
                source=source,
                statement=each.statement,
            )
            current.append(new)
    stated_now = {row.evaluation_id for row in current}
    erased = [
        row
        for row in read
        if row.evaluation_id not in stated_now
        and (file_history.trusts(row) or merge.found.hides(str(row.source)))
    ]
    for row in erased:
        row.remembered = True
    _mark_stale(current, erased, steps)
    rows[EvaluationRow] = kept + current + erased


def _mark_stale(
    current: list[EvaluationRow], erased: list[EvaluationRow], steps: dict[int, int | None]
) -> None:
    """Mark as stale each result that was first reported for weights since overwritten."""

    def is_same_statement(old: EvaluationRow, new: EvaluationRow) -> bool:
        """Return whether two results come from the same entry of an evaluation file."""
        if old.statement is None:  # a plug-in's, or one that was stored without
            return steps[old.checkpoint_id] == steps[new.checkpoint_id]
        return old.statement == new.statement

    earlier = defaultdict(list)
    for row in erased:
        earlier[row.source, row.benchmark, row.value].append(row)
    for row in current:
        if row.result_id == row.evaluation_id:  # a copy's is stale if the original's is
            row.is_stale = any(
                other.checkpoint_id != row.checkpoint_id
                and other.evaluation_id < row.evaluation_id
                and is_same_statement(other, row)
                for other in earlier[row.source, row.benchmark, row.value]
            )
