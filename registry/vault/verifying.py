"""Says which files `verify` has to hash, and hashes the vault's copies."""

from collections.abc import Iterator

import sqlalchemy as sa

from registry.derive.lineage.declared import base_checkpoint, needed_base
from registry.query import checkpoints
from registry.query.refs import Target
from registry.results import File, PackedFile, Verified
from registry.store.facts import Facts
from registry.store.tables import CheckpointRow, KeepRow
from registry.vault import places
from registry.vault.contents import Vault


def files_needed(target: Target) -> list[File]:
    """Return the files of a checkpoint or of a run, and the weights of any adapter's base."""
    found, facts = checkpoints.all_files(target), target.facts
    pending = [c for c in _checkpoints(target) if c.is_available]
    seen = {checkpoint.checkpoint_id for checkpoint in pending}
    while pending:
        checkpoint = pending.pop()
        adapter = facts.behavior(checkpoint.run_id, checkpoint.behavior)
        needed = needed_base(adapter, checkpoint)
        base = base_checkpoint(adapter, needed) if needed else None
        if base is not None and base.checkpoint_id not in seen:
            seen.add(base.checkpoint_id)
            pending.append(base)
            found += _weights_of(facts, base)
    return found


def _weights_of(facts: Facts, base: CheckpointRow) -> list[File]:
    """Return a checkpoint's weight files, one for each hash, preferring those on disk."""
    behavior = facts.behavior(base.run_id, base.behavior)
    pairs = zip(behavior.files(base), checkpoints.files_of(behavior, base), strict=True)
    weights = [
        file for row, file in pairs if row.role == "weights" and (row.on_disk or not row.is_copy)
    ]
    return list({file.sha256: file for file in sorted(weights, key=lambda f: f.on_disk)}.values())


def is_held(connection: sa.Connection, file: PackedFile, own_vault: Vault | None) -> bool:
    """Return whether a file is kept, and its copy in a vault is intact."""
    masked = places.remembered(connection, [file.sha256]).get(file.sha256, file.sha256)
    recorded = Facts(connection).vaults_with([masked]).get(masked)
    if recorded is None or masked != file.sha256:
        return recorded is not None
    return any(
        vault.holds(file.sha256, file.size) for vault in (own_vault, Vault(recorded)) if vault
    )


def damage_in_vault(target: Target, own_vault: Vault | None) -> Iterator[Verified]:
    """Yield each kept file of a checkpoint or a run whose copy in the vault is lost or damaged."""
    wanted = {checkpoint.checkpoint_id for checkpoint in _checkpoints(target)}
    for keep in target.facts.of(KeepRow, target.run_id):
        if keep.checkpoint_id not in wanted:
            continue
        vault = Vault(keep.vault)
        for file in target.facts.package_files(keep.package):
            if not any(each.holds(file.sha256, file.size) for each in (own_vault, vault) if each):
                yield Verified(
                    location=vault.place(file.sha256),
                    checkpoint_id=keep.checkpoint_id,
                    size=file.size,
                    sha256=file.sha256,
                    state="missing" if vault.size_of(file.sha256) is None else "changed",
                )


def _checkpoints(target: Target) -> list[CheckpointRow]:
    """Return the one checkpoint that a target names, or else all of its run's."""
    if target.checkpoint is not None:
        return [target.checkpoint]
    return [c for behavior in target.behaviors for c in behavior.own(CheckpointRow)]
