"""Removes a run's rows, and keeps just enough of it for ingests to pass it over."""

import os
from dataclasses import replace

import sqlalchemy as sa

from registry.derive import stages
from registry.derive.lineage.search_keys import mark_affected_runs
from registry.errors import AmbiguousError, ConflictError, InvalidInputError, NotFoundError
from registry.query import annotations
from registry.query.refs import IS_FORGOTTEN, Ref, find, names_in_full, ref_text
from registry.query.retention import reasons_to_keep
from registry.store import rows
from registry.store.database import Transaction
from registry.store.facts import Facts
from registry.store.run_rows import RunRows, load_runs, refresh_refs, save_runs
from registry.store.tables import (
    PROVENANCE,
    AliasRow,
    BaseModelRow,
    CacheRow,
    CheckpointRow,
    EdgeRow,
    EvaluationRow,
    FileRow,
    KeepRow,
    LinkRow,
    MarkRow,
    PackageFileRow,
    RunRow,
    SmallFileRow,
    SourcesRow,
    Stale,
    SupportFileRow,
)


def forget_run(transaction: Transaction, ref: Ref) -> None:
    """Erase a run's rows, and have ingests pass it over. Its files are not touched.

    The run must be named in full. Raises `ConflictError` while an alias means it.
    """
    connection = transaction.connection
    run = find(connection, ref).run
    if not names_in_full(run, ref_text(ref)):
        raise InvalidInputError(f"Only a whole run, named in full, can be forgotten: {run.ref}.")
    (stored,) = load_runs(connection, [run.run_id]).values()
    if in_use := [row.alias for row in stored[AliasRow] if row.replaced_at is None]:
        raise ConflictError(f"The alias {in_use[0]} means {run.ref}. Move or remove it first.")
    facts = Facts(connection)
    for _, reasons in reasons_to_keep(connection, facts.behaviors(run.run_id)):
        if needing := [r.alias for each in reasons.values() for r in each if r.alias]:
            raise ConflictError(f"The alias {needing[0]} needs {run.ref}. Move or remove it first.")
    if stored[KeepRow]:
        raise ConflictError(f"The vault holds a checkpoint of {run.ref}. Release it first.")
    former_targets = annotations.describe_aliases(connection, AliasRow.run_id == run.run_id)
    _move_results_to_copies(connection, stored)
    # Runs that it kept from having a parent, as a second suspect, are looked at again too.
    mark_affected_runs(transaction, [run.run_id])
    is_parent = EdgeRow.parent_run_id == run.run_id
    children = sorted(set(connection.scalars(sa.select(EdgeRow.run_id).where(is_parent))))
    connection.execute(EdgeRow.table.delete().where(is_parent))
    # What a person overruled with a link to it stays overruled.
    linked = LinkRow.table.update().where(LinkRow.parent_run_id == run.run_id, ~LinkRow.denied)
    connection.execute(linked.values(denied=True, parent_run_id=None, parent_checkpoint_id=None))
    connection.execute(CacheRow.table.delete().where(CacheRow.run_id == run.run_id))
    run.forgotten, run.stale, run.lead_behavior = True, Stale.NOTHING, ""
    run.status, run.running_until, run.failure = run.quiet_status, None, None
    vars(run).update(dict.fromkeys((*PROVENANCE, "git_clean", "exit_status")))
    erased = RunRows(run)
    erased[MarkRow], erased[SourcesRow] = stored[MarkRow], stored[SourcesRow]
    erased[BaseModelRow] = stored[BaseModelRow]  # the adapter stays on disk, and needs its base
    former = sorted(stored[AliasRow], key=lambda row: (row.alias, row.alias_id))
    erased[AliasRow] = [
        replace(row, checkpoint_id=None, forgotten_ref=target.ref)
        for row, target in zip(former, former_targets, strict=True)
    ]
    save_runs(connection, load_runs(connection, [run.run_id]).values(), [erased], {})
    _erase_small_files(connection, stored)
    refresh_refs(connection, [run.name])
    transaction.log_change(run.run_id, "forgotten")
    for child in children:
        transaction.log_change(child, "lineage")
    stages.redo(connection, rows.among(RunRow.run_id, children))
    stages.derive_now(transaction)


def _move_results_to_copies(connection: sa.Connection, stored: RunRows) -> None:
    """Move results that people recorded to another run's copy of the same weights, if any."""
    contents = {row.checkpoint_id: row.content for row in stored[CheckpointRow] if row.content}
    copies = rows.load_by(connection, CheckpointRow, "content", contents.values())
    heirs = {copy.content: copy for copy in copies if copy.run_id != stored.run.run_id}
    for row in stored[EvaluationRow]:
        if row.source is None and (heir := heirs.get(contents.get(row.checkpoint_id))):
            row.run_id, row.checkpoint_id = heir.run_id, heir.checkpoint_id
            rows.update(connection, [row])


def _erase_small_files(connection: sa.Connection, stored: RunRows) -> None:
    """Erase the stored text of the run's configs, unless another run or file list has them."""
    hashes = {file.sha256 for file in stored[FileRow]} | {f.sha256 for f in stored[SupportFileRow]}
    unused = SmallFileRow.table.delete().where(
        rows.among(SmallFileRow.sha256, set(filter(None, hashes))),
        ~sa.exists().where(FileRow.sha256 == SmallFileRow.sha256),
        SmallFileRow.sha256.not_in(sa.select(SupportFileRow.sha256)),
        ~sa.exists().where(PackageFileRow.sha256 == SmallFileRow.masked_sha256),
    )
    connection.execute(unused)


def unforget_run(transaction: Transaction, name: str | os.PathLike[str]) -> None:
    """Let the next ingest read a forgotten run again, by its name or its path."""
    ref = os.fspath(name)
    forgotten = rows.load(transaction.connection, RunRow, IS_FORGOTTEN)
    forgotten.sort(key=lambda run: run.name)
    runs = [run for run in forgotten if names_in_full(run, ref)]
    names = [f"{run.name}#{run.run_id}" for run in runs or forgotten][:10]
    if len(runs) > 1:
        raise AmbiguousError(f"{ref} could mean {', '.join(names)}. Give one of these.", names)
    if not runs:
        known = f" These were: {', '.join(names)}." if names else ""
        raise NotFoundError(f"No run named {ref} was forgotten.{known}", names)
    (run,) = runs
    run.forgotten, run.signature = False, None
    rows.update(transaction.connection, [run])
    refresh_refs(transaction.connection, [run.name])
    transaction.log_change(run.run_id, "added")
