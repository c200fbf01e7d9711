"""The record of what is kept. A file is in the vault before its row, and leaves after it."""

import os
from collections.abc import Collection, Iterator, Sequence

import sqlalchemy as sa

from registry.base import locations
from registry.base.limits import SUPPORT_FILE_BYTES
from registry.base.wording import command, list_some
from registry.derive import stages
from registry.errors import AmbiguousError, ConflictError, NotFoundError
from registry.plugins.roles import weight_files
from registry.query import selection
from registry.query.refs import Target
from registry.query.retention import Need, Reason, need_of, reasons_to_keep
from registry.results import Finding, Kept, Rows
from registry.store import rows
from registry.store.database import Transaction
from registry.store.facts import Facts, StoredBehavior, each_behavior
from registry.store.rows import among
from registry.store.tables import (
    AliasRow,
    BehaviorRow,
    CheckpointRow,
    EvaluationRow,
    FileRow,
    KeepRow,
    PackageFileRow,
    RunRow,
)
from registry.vault import packages, places
from registry.vault.contents import Vault
from registry.vault.packages import Located

#: The rule of the findings that `lost_files` gives.
FILE_GONE = "kept-file-gone"


def listed(connection: sa.Connection, *tests: rows.Test) -> Rows[Kept]:
    """Return the checkpoints in the vault that pass the SQL tests, oldest first."""
    keeps = sorted(rows.load(connection, KeepRow, *tests), key=KeepRow.key_of)
    facts = Facts(connection, {keep.run_id for keep in keeps})
    sums = sa.select(PackageFileRow.package, sa.func.count(), sa.func.sum(PackageFileRow.size))
    sums = sums.where(among(PackageFileRow.package, {keep.package for keep in keeps}))
    totals = {
        name: rest for name, *rest in connection.execute(sums.group_by(PackageFileRow.package))
    }
    found = (
        Kept(
            ref=facts.checkpoint_ref(saved),
            run_id=keep.run_id,
            checkpoint_id=keep.checkpoint_id,
            files=totals[keep.package][0],
            size=int(totals[keep.package][1]),
            on_disk=saved.on_disk,
            is_rescue=keep.is_rescue,
            vault=keep.vault,
            actor=keep.actor,
        )
        for keep in keeps
        if (saved := facts.checkpoint(keep.run_id, keep.checkpoint_id))
    )
    return Rows(Kept, found)


def is_wanted(connection: sa.Connection, sha256: str, size: int) -> bool:
    """Return whether the vault takes this upload: a checkpoint's file, or any small one."""
    is_it = (FileRow.sha256 == sha256, FileRow.size == size)
    return size <= SUPPORT_FILE_BYTES or rows.first(connection, FileRow, *is_it) is not None


def record(
    transaction: Transaction, target: Target, located: Located, vault: Vault, *, is_rescue: bool
) -> set[str]:
    """Store in the database that a checkpoint's files are now in the vault.

    Returns the file hashes of any earlier copy that this replaces. `is_rescue` says that `--keep
    best` made the copy, and not a person.
    """
    connection, checkpoint = transaction.connection, target.checkpoint
    assert checkpoint is not None
    # A release may have come between the copying and this.
    if any(vault.size_of(file.sha256) != file.size for file in located.package.files):
        raise ConflictError(f"The vault changed while {target.ref} was kept. Try again.")
    package = packages.fix(connection, located)
    earlier = _keeps_of(target.facts, checkpoint)
    if same := next((keep for keep in earlier if keep.package == package), None):
        keep = rows.copy(same)
        keep.vault, keep.is_rescue = str(vault), same.is_rescue and is_rescue
    else:
        keep = KeepRow(
            keep_id=transaction.new_id("annotation"),
            run_id=target.run_id,
            checkpoint_id=checkpoint.checkpoint_id,
            vault=str(vault),
            is_rescue=is_rescue,
            kept_at=transaction.now,
            actor=transaction.actor,
            package=package,
        )
    # Keeping what an alias was given takes the place of nothing, and a rescue only of a rescue.
    replaced = [
        old
        for old in earlier
        if old is not same and target.alias is None and (old.is_rescue or not is_rescue)
        if not _is_promoted(connection, old, keep)
    ]
    if keep != same or replaced:
        rows.write(connection, earlier, [keep])
        rows.delete(connection, replaced)
        _note_change(transaction, checkpoint, "kept")
    return _hashes(connection, replaced)


def _is_promoted(connection: sa.Connection, old: KeepRow, new: KeepRow) -> bool:
    """Return whether an alias needs files of an old kept version that the new one replaces."""
    needs_it = PackageFileRow.package == old.package
    needs_it |= among(
        PackageFileRow.sha256, _hashes(connection, [old]) - _hashes(connection, [new])
    )
    promoted = sa.select(AliasRow.package).where(AliasRow.replaced_at.is_(None))
    is_of_alias = PackageFileRow.package.in_(promoted)
    return rows.first(connection, PackageFileRow, is_of_alias, needs_it) is not None


def is_in_use(target: Target) -> bool:
    """Return whether a checkpoint has a result, or a person or another model relies on it."""
    facts, checkpoint = target.facts, target.checkpoint
    assert checkpoint is not None
    results = facts.of(EvaluationRow, target.run_id)
    has_result = any(result.checkpoint_id == checkpoint.checkpoint_id for result in results)
    return has_result or bool(_uses(facts, checkpoint))


def _uses(facts: Facts, checkpoint: CheckpointRow) -> list[Reason]:
    """Return the reasons for which a checkpoint counts as in use."""
    behavior = facts.behavior(checkpoint.run_id, checkpoint.behavior)
    ((_, reasons),) = reasons_to_keep(facts.connection, [behavior])
    return [each for each in reasons.get(checkpoint.checkpoint_id, ()) if each.need >= Need.IN_USE]


def release(transaction: Transaction, target: Target, *, force: bool) -> tuple[str, set[str]]:
    """Record that a checkpoint is no longer in the vault. Returns its REF and its files' hashes.

    Refuses if an alias means it, or without `force` if it is in use and has no other copy.
    """
    facts = target.facts
    checkpoint = target.checkpoint or _only_kept(target)
    ref, keeps = facts.checkpoint_ref(checkpoint), _keeps_of(facts, checkpoint)
    if not keeps:
        raise NotFoundError(f"The vault holds nothing of {ref}.")
    uses = _uses(facts, checkpoint)
    if aliases := [each.alias for each in uses if each.alias]:
        raise ConflictError(f"The alias {aliases[0]} means {ref}. Move or remove it first.")
    if uses and not force and not _has_other_copy(facts, checkpoint):
        raise ConflictError(
            f"The vault has the only copy of {ref}, which is in use: "
            f"{', '.join(each.text for each in uses)}. --force deletes it all the same."
        )
    return ref, _drop(transaction, checkpoint, keeps)


def other_vault(target: Target, vault: Vault) -> str | None:
    """Return the vault that holds a checkpoint, or None if its files are in this one."""
    checkpoint = target.checkpoint or _only_kept(target)
    keeps = [keep for keep in _keeps_of(target.facts, checkpoint) if keep.vault != str(vault)]
    hashes = _hashes(target.facts.connection, keeps)
    return keeps[0].vault if keeps and not any(map(vault.size_of, hashes)) else None


def _only_kept(target: Target) -> CheckpointRow:
    """Return the one kept checkpoint of a run. Raises unless there is exactly one."""
    kept = [c for behavior in target.behaviors for c in behavior.own(CheckpointRow) if c.is_kept]
    if not kept:
        raise NotFoundError(f"The vault holds nothing of {target.ref}.")
    if len(kept) > 1:
        refs = [target.facts.checkpoint_ref(checkpoint) for checkpoint in kept]
        raise AmbiguousError(f"The vault holds {', '.join(refs[:10])}. Give one of these.", refs)
    return kept[0]


def _has_other_copy(facts: Facts, checkpoint: CheckpointRow) -> bool:
    """Return whether a checkpoint's weights are on disk, or in the vault as another's."""
    copies = rows.load_by(facts.connection, CheckpointRow, "content", [checkpoint.content or ""])
    others = [c for c in copies if c.checkpoint_id != checkpoint.checkpoint_id]
    is_kept_too = any(other.is_kept for other in others)
    return is_kept_too or any(_is_on_disk_now(facts, each) for each in (checkpoint, *others))


def _is_on_disk_now(facts: Facts, checkpoint: CheckpointRow) -> bool:
    """Return whether a checkpoint's weights are on disk. For another machine, trusts the record."""
    behavior = facts.behavior(checkpoint.run_id, checkpoint.behavior)
    if not checkpoint.is_complete or not places.is_on_this_machine(behavior.run):
        return checkpoint.is_complete
    for file in weight_files(behavior.files(checkpoint)):
        path = locations.on_disk(locations.join(behavior.run.folder, file.path))
        if not os.path.isfile(path) or os.path.getsize(path) != file.size:
            return False
    return True


def sweep(transaction: Transaction, hashes: set[str], vault: Vault) -> None:
    """Delete from the vault those of these files that no kept checkpoint needs.

    The writer's lock ensures that none comes to need them meanwhile.
    """
    for sha256 in sorted(hashes - Facts(transaction.connection).vaults_with(hashes).keys()):
        vault.remove(sha256)


def lost_files(
    connection: sa.Connection, own_vault: Vault | None, *tests: rows.Test
) -> Iterator[Finding]:
    """Yield a finding for each kept checkpoint with a file that its vault no longer has."""
    keeps = sorted(rows.load(connection, KeepRow, *tests), key=KeepRow.key_of)
    facts = Facts(connection, {keep.run_id for keep in keeps})
    vaults = {keep.vault for keep in keeps} | ({str(own_vault)} if keeps and own_vault else set())
    there = {entry for vault in vaults for entry in Vault(vault).sizes().items()}
    files = rows.load_by(connection, PackageFileRow, "package", {keep.package for keep in keeps})
    lost = [file for file in files if (file.sha256, file.size) not in there]
    for keep in keeps:
        checkpoint = facts.checkpoint(keep.run_id, keep.checkpoint_id)
        if checkpoint and (names := [file.name for file in lost if file.package == keep.package]):
            ref, run = facts.checkpoint_ref(checkpoint), facts.run(keep.run_id)
            advice = f"Run {command('keep', ref)} again" if checkpoint.on_disk else "Restore it"
            yield Finding(
                run_id=run.run_id,
                run=run.name,
                ref=run.ref,
                behavior=checkpoint.behavior or None,
                rule=FILE_GONE,
                severity="error",
                message=f"The vault at {keep.vault} has lost {list_some(names)} of {ref}. "
                f"{advice}.",
            )


def to_rescue(
    connection: sa.Connection, run_ids: Collection[int], changed: Collection[int]
) -> list[str]:
    """Return the REFs of the best checkpoints that `--keep best` should copy to the vault."""
    has_unkept_best = (
        sa.select(CheckpointRow.run_id, CheckpointRow.behavior)
        .where(selection.best_condition(connection, run_ids), among(CheckpointRow.run_id, run_ids))
        .where(~CheckpointRow.is_kept, CheckpointRow.on_disk)
    )
    has_changed = sa.select(BehaviorRow.run_id, BehaviorRow.behavior)
    has_changed = has_changed.where(among(BehaviorRow.run_id, changed))
    keys = sorted({*connection.execute(has_unkept_best), *connection.execute(has_changed)})
    return [
        f"#{checkpoint.run_id}@#{checkpoint.checkpoint_id}"
        for behavior in each_behavior(connection, keys)
        for checkpoint in _worth_rescuing(behavior)
        if checkpoint.on_disk and all(k.is_rescue for k in _keeps_of(behavior.facts, checkpoint))
    ]


def _worth_rescuing(behavior: StoredBehavior) -> list[CheckpointRow]:
    """Return the best checkpoint, and any that outscores it. NaN weights are never the best."""
    if (best := selection.best_available(behavior)[0]) is None:
        return []
    others = [
        checkpoint for checkpoint in selection.top_scoring(behavior) if checkpoint is not best
    ]
    return others if behavior.is_finite(best) is False else [best, *others]


def outdone(connection: sa.Connection, run_ids: Collection[int]) -> list[KeepRow]:
    """Return the copies that `--keep best` made, and that a better kept checkpoint replaces."""
    rescues = rows.load(connection, KeepRow, KeepRow.is_rescue, among(KeepRow.run_id, run_ids))
    facts, found = Facts(connection, {keep.run_id for keep in rescues}), []
    with_several = [
        behavior
        for run_id in sorted({keep.run_id for keep in rescues})
        for behavior in facts.behaviors(run_id)
        if sum(checkpoint.is_kept for checkpoint in behavior.checkpoints) > 1
    ]
    for behavior, reasons in reasons_to_keep(connection, with_several):
        best = next(iter(_worth_rescuing(behavior)), None)
        if best is None or not best.is_kept:
            continue
        if packages.locate(Target(facts, best.run_id, best.behavior, best)).package.lacking:
            continue
        for checkpoint in behavior.checkpoints:
            if need_of(reasons, checkpoint) < Need.BEST:
                found += [keep for keep in _keeps_of(facts, checkpoint) if keep.is_rescue]
    return found


def release_rescue(transaction: Transaction, keep: KeepRow) -> tuple[str | None, set[str]]:
    """Unlist a vault copy that `--keep best` made.

    Returns the checkpoint's REF, or None if it still has another copy, and the files' hashes.
    """
    facts = Facts(transaction.connection)
    checkpoint = facts.checkpoint(keep.run_id, keep.checkpoint_id)
    assert checkpoint is not None
    hashes = _drop(transaction, checkpoint, [keep])
    return None if checkpoint.is_kept else facts.checkpoint_ref(checkpoint), hashes


def _keeps_of(facts: Facts, checkpoint: CheckpointRow) -> list[KeepRow]:
    """Return the records of a checkpoint's copies in the vault."""
    keeps = facts.of(KeepRow, checkpoint.run_id)
    return [keep for keep in keeps if keep.checkpoint_id == checkpoint.checkpoint_id]


def _hashes(connection: sa.Connection, keeps: Sequence[KeepRow]) -> set[str]:
    """Return the hashes of all files of these checkpoint copies in the vault."""
    files = rows.load_by(connection, PackageFileRow, "package", {keep.package for keep in keeps})
    return {file.sha256 for file in files}


def _drop(
    transaction: Transaction, checkpoint: CheckpointRow, keeps: Sequence[KeepRow]
) -> set[str]:
    """Delete these records of a checkpoint's copies, and return their files' hashes."""
    rows.delete(transaction.connection, keeps)
    _note_change(transaction, checkpoint, "released")
    return _hashes(transaction.connection, keeps)


def _note_change(transaction: Transaction, checkpoint: CheckpointRow, change: str) -> None:
    """Update a checkpoint's `is_kept`, log the change, and recompute its run's findings."""
    connection, is_it = transaction.connection, KeepRow.checkpoint_id == checkpoint.checkpoint_id
    checkpoint.is_kept = rows.first(connection, KeepRow, is_it) is not None
    rows.update(connection, [checkpoint])
    transaction.log_change(checkpoint.run_id, change)
    stages.redo(connection, RunRow.run_id == checkpoint.run_id)
    stages.derive_now(transaction)
