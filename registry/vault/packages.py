"""Lists the files that make up a model, under the names that they are fetched by.

An alias and a keep each have a list that was fixed when they were made. Any other checkpoint has
the files that were on record at the last ingest.
"""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, TypeAlias

import sqlalchemy as sa

from registry.base import locations
from registry.base.wording import command, list_some
from registry.derive.lineage.declared import base_checkpoint, needed_base
from registry.errors import NotFoundError, VaultError
from registry.plugins import roles, support
from registry.query import checkpoints
from registry.query.refs import Target
from registry.results import Package, PackedFile
from registry.store import rows
from registry.store.facts import StoredBehavior
from registry.store.tables import (
    AliasRow,
    CheckpointRow,
    FileRow,
    KeepRow,
    PackageFileRow,
    SupportFileRow,
)
from registry.vault import places
from registry.vault.places import Places

#: Which files a kept checkpoint has: those that were kept, those and any that it has gained since,
#: or the same with each file as it was at the last ingest.
Version: TypeAlias = Literal["kept", "extended", "current"]
#: Adapters can rest on adapters. This ends a cycle of them.
_MOST_BASES = 8
_BASE = "base/"
_EMPTY_HASH = hashlib.sha256().hexdigest()


@dataclass
class Located:
    """A package, and where its files can be read."""

    package: Package
    places: Places


@dataclass
class _Listing:
    files: dict[str, PackedFile] = field(default_factory=dict)
    #: What the model needs and does not have, in words, by the name that it would have.
    lacking: dict[str, str] = field(default_factory=dict)
    is_loadable: bool = True
    remarks: list[str] = field(default_factory=list)


def locate(target: Target, version: Version = "kept") -> Located:
    """List the files needed to load the checkpoint that a REF means, and where each is.

    A whole run means its best checkpoint.
    """
    checkpoint, remark = checkpoints.selected_checkpoint(target)
    if checkpoint is None:
        if any(behavior.checkpoints for behavior in target.behaviors):
            raise NotFoundError(
                f"Nothing tells which checkpoint of {target.ref} is meant. "
                f"{command('checkpoints', target.ref)} lists them."
            )
        raise NotFoundError(f"{target.ref} has no checkpoint on record.")
    facts, run = target.facts, target.run
    behavior = facts.behavior(run.run_id, checkpoint.behavior)
    ref = facts.checkpoint_ref(checkpoint)
    if target.alias is not None and target.alias.package is not None:
        listing = _as_promoted(behavior, checkpoint, target.alias.package)
    else:
        listing = _list_files(behavior, checkpoint, version, _MOST_BASES)
    if not listing.files:
        raise VaultError(f"No whole file of {ref} is left, on disk or in the vault.")
    files = [listing.files[name] for name in sorted(listing.files)]
    found = places.find(facts, run.run_id, files)
    files = _with_roles([found.describe(file) for file in files])
    lacking = tuple(listing.lacking.values())
    if lacking:
        listing.remarks.append(f"{ref} is incomplete: it lacks {', '.join(lacking)}.")
    if behavior.is_finite(checkpoint) is False:
        listing.remarks.append(f"{ref} has weights that are NaN or infinite.")
    if masked := [file.name for file in files if found.is_masked(file)]:
        listing.remarks.append(f"Secrets are masked in {list_some(masked)}.")
    if needed_base(behavior, checkpoint) and _has_base(listing.files, behavior, checkpoint):
        listing.remarks.append(
            "Its base model comes with it. A loader that goes by the path in adapter_config.json, "
            "as AutoPeftModel does, must be given this folder instead."
        )
    keep = newest_keep(behavior, checkpoint)
    package = Package(
        ref=ref,
        run_id=run.run_id,
        checkpoint_id=checkpoint.checkpoint_id,
        step=checkpoint.step,
        files=tuple(files),
        folder=run.folder if run.presence == "present" else None,
        host=run.host or None,
        is_pushed=run.is_pushed,
        vault=keep.vault if keep else None,
        remarks=tuple(filter(None, (remark, *listing.remarks))),
        lacking=lacking,
        is_loadable=listing.is_loadable,
    )
    return Located(package, found)


def all_versions(target: Target) -> list[Located]:
    """List a checkpoint's files as they are now, and as each of its aliases was given them."""
    aliases = target.facts.of(AliasRow, target.run_id)
    found = [
        locate(replace(target, alias=alias))
        for alias in aliases
        if alias.package and alias.replaced_at is None
        if target.checkpoint and alias.checkpoint_id == target.checkpoint.checkpoint_id
    ]
    try:
        return [locate(target), *found]
    except VaultError:
        if not found:
            raise
    return found


def newest_keep(behavior: StoredBehavior, checkpoint: CheckpointRow) -> KeepRow | None:
    """Return a checkpoint's newest copy in the vault, preferring one that a person made."""
    keeps = behavior.facts.of(KeepRow, checkpoint.run_id) if checkpoint.is_kept else []
    own = (keep for keep in keeps if keep.checkpoint_id == checkpoint.checkpoint_id)
    return max(own, key=lambda keep: (not keep.is_rescue, keep.keep_id), default=None)


def fix(connection: sa.Connection, located: Located) -> str:
    """Store a checkpoint's list of files in the database, and return the hash that names it."""
    files = sorted([f.name, f.size, f.sha256, f.is_copy] for f in located.package.files)
    name = hashlib.sha256(json.dumps(files).encode()).hexdigest()[:32]
    if rows.first(connection, PackageFileRow, PackageFileRow.package == name) is None:
        rows.insert(connection, rows.as_rows(PackageFileRow, ([name, *file] for file in files)))
    rows.put(connection, located.places.read_now)
    return name


def _fixed_files(behavior: StoredBehavior, package: str) -> dict[str, PackedFile]:
    """Return the files in a checkpoint's stored file list, by name."""
    return {
        row.name: PackedFile(name=row.name, size=row.size, sha256=row.sha256, is_copy=row.is_copy)
        for row in behavior.facts.package_files(package)
    }


def _as_promoted(behavior: StoredBehavior, checkpoint: CheckpointRow, package: str) -> _Listing:
    """List the files that a checkpoint had when an alias was set, and any that it lacks."""
    files = _fixed_files(behavior, package)
    lacking = _recorded(behavior, checkpoint, needs_hashes=False).lacking
    listing = _Listing(files, {name: text for name, text in lacking.items() if name not in files})
    base = needed_base(behavior, checkpoint)
    if base and not base.is_external and not _has_base(files, behavior, checkpoint):
        listing.lacking[_BASE] = f"its base model, {base.reference}"
    return listing


def _list_files(
    behavior: StoredBehavior, checkpoint: CheckpointRow, version: Version, bases_left: int
) -> _Listing:
    """List a checkpoint's files and its base model's, as in the vault or as last ingested."""
    keep = newest_keep(behavior, checkpoint)
    kept = _fixed_files(behavior, keep.package) if keep else {}
    listing = _recorded(behavior, checkpoint, needs_hashes=not kept or version != "kept")
    if listing.files and bases_left and not _has_base(kept, behavior, checkpoint):
        _add_base(listing, behavior, checkpoint, bases_left - 1)
    return _as_kept(behavior, checkpoint, kept, listing, version) if kept else listing


def _recorded(
    behavior: StoredBehavior, checkpoint: CheckpointRow, *, needs_hashes: bool
) -> _Listing:
    """List a checkpoint's own files and its configs and the like, as of the last ingest.

    With `needs_hashes`, raises if a file on disk has not been hashed.
    """
    facts, stored = behavior.facts, behavior.files(checkpoint)
    if needs_hashes and any(f.on_disk and not f.damaged and f.sha256 is None for f in stored):
        ref = facts.checkpoint_ref(checkpoint)
        raise VaultError(f"The files of {ref} have no hashes yet. Ingest it without --no-hash.")
    beside = facts.of(SupportFileRow, checkpoint.run_id)
    beside = [file for file in beside if file.checkpoint_id == checkpoint.checkpoint_id]
    if not behavior.run.has_support_files and checkpoint.on_disk:
        beside = places.support_files(behavior, checkpoint)
    hashes = {file.sha256 for file in stored} | {file.sha256 for file in beside}
    kept = facts.vaults_with(hashes)
    remembered = places.remembered(facts.connection, hashes)
    whole = [f for f in stored if f.sha256 and ((f.on_disk and not f.damaged) or f.sha256 in kept)]
    if not whole:
        return _Listing()
    whole += [f for f in stored if f not in whole and not f.is_copy and f.sha256 in remembered]
    listing = _own_files(stored, whole)
    for file in beside:
        if file.sha256 not in kept and places.leads_outside(behavior.run, file.path):
            listing.remarks.append(
                f"{file.name} is a link out of the run's folder, and is left out."
            )
            continue
        if file.on_disk or file.sha256 in kept or file.sha256 in remembered:
            packed = PackedFile(name=file.name, size=file.size, sha256=file.sha256)
            listing.files.setdefault(file.name, packed)
        if file.name not in listing.files or not listing.files[file.name].size:
            listing.lacking[file.name] = f"a whole {file.name}"
    return listing


def _own_files(stored: Sequence[FileRow], whole: Sequence[FileRow]) -> _Listing:
    """List a checkpoint's intact files and what it lacks. A copy stands in for an original."""
    listing, names = _Listing(), support.fetch_names(stored)
    absent = [file for file in stored if file not in whole and file.is_lacking]
    wanted = {file.weights or file.sha256 for file in absent}
    is_all_copies = all(file.is_copy for file in whole)
    for file in sorted(whole, key=lambda file: file.is_copy):
        name, sha256 = names[file.path], file.sha256 or ""
        is_spare = file.is_copy and not (is_all_copies or (file.weights or sha256) in wanted)
        if name in listing.files and listing.files[name].sha256 != sha256:
            name = f"{sha256[:8]}/{name}"
        packed = PackedFile(name=name, size=file.size or 0, sha256=sha256, is_copy=is_spare)
        listing.files.setdefault(name, packed)
    there = {digest for file in whole for digest in (file.weights, file.sha256) if digest}
    has_export = any(file.role == "export" for file in whole)
    for file in absent:
        name = locations.leaf(file.path)
        # Such as a log, in a folder that was deleted once its model had been saved elsewhere.
        is_record = file.role == "other" and file.was_whole and not support.is_support(name)
        if file.damaged or not (is_record or (file.weights or file.sha256) in there):
            listing.lacking[names[file.path]] = f"a whole {file.path}"
            if file.damaged and support.is_support(name):  # so that a keep has a place for it
                empty = PackedFile(name=names[file.path], size=0, sha256=_EMPTY_HASH)
                listing.files.setdefault(empty.name, empty)
            is_vital = file.role == "weights" or (file.role == "other" and not file.was_whole)
            listing.is_loadable &= has_export or file.is_copy or not is_vital
    return listing


def _has_base(
    files: dict[str, PackedFile], adapter: StoredBehavior, checkpoint: CheckpointRow
) -> bool:
    """Return whether a list of files has weights that are not the checkpoint's own."""
    own = {file.sha256 for file in adapter.files(checkpoint)}
    return any(roles.looks_like_model(name) and files[name].sha256 not in own for name in files)


def _add_base(
    listing: _Listing, adapter: StoredBehavior, checkpoint: CheckpointRow, bases_left: int
) -> None:
    """Add the files of an adapter's base model beside it, where `from_pretrained` looks first."""
    needed = needed_base(adapter, checkpoint)
    if needed is None:
        return
    if needed.is_external:
        listing.remarks.append(f"Its base, {needed.reference}, is a download, and is not included.")
        return
    if (base := base_checkpoint(adapter, needed)) is None:
        link = command("link", adapter.ref, "BASE", "--kind", "adapter")
        listing.lacking[_BASE] = f"its base model, {needed.reference} (ingest that, or run {link})"
        return
    theirs = _list_files(
        adapter.facts.behavior(base.run_id, base.behavior), base, "kept", bases_left
    )
    if not (theirs.files and theirs.is_loadable):
        listing.lacking[_BASE] = f"its base model, {needed.reference}"
        listing.is_loadable = False
        return
    files = _with_roles(list(theirs.files.values()))
    files = [file for file in files if not (file.is_resume_state or file.is_copy)]
    is_adapter_too = any(roles.looks_like_model(f.name) and f.name in listing.files for f in files)
    for file in files:
        name = _BASE + file.name if is_adapter_too else file.name
        listing.files.setdefault(name, replace(file, name=name))
    for name, text in theirs.lacking.items():
        listing.lacking[_BASE + name] = f"{text} of its base"


def _as_kept(
    behavior: StoredBehavior,
    checkpoint: CheckpointRow,
    kept: dict[str, PackedFile],
    current: _Listing,
    version: Version,
) -> _Listing:
    """List a checkpoint's files as the vault has them, updated from disk as `version` asks.

    A file that was still empty when it was copied counts as not yet written.
    """
    masked = places.remembered(
        behavior.facts.connection, {f.sha256 for f in current.files.values()}
    )
    listing, news = replace(current, files=dict(kept)), []
    for name, file in current.files.items():
        is_wanted = not kept[name].size if name in kept else version == "extended"
        if is_wanted or version == "current":
            listing.files[name] = file
        elif name not in kept or kept[name].sha256 not in (file.sha256, masked.get(file.sha256)):
            if not file.is_copy:
                news.append(name)
    if news:
        ref = behavior.facts.checkpoint_ref(checkpoint)
        listing.remarks.append(
            f"{ref} is given as it was kept. Since then it has another {list_some(sorted(news))}, "
            f"which {command('keep', '--update', ref)} would take."
        )
    return listing


def _with_roles(files: list[PackedFile]) -> list[PackedFile]:
    """Mark the files that are needed only to resume training."""
    from registry.plugins.records import File  # slow to load

    found = roles.roles_of([File(path=file.name) for file in files])
    return [
        replace(file, is_resume_state=role == "resume" or roles.is_training_record(file.name))
        for file, role in zip(files, found, strict=True)
    ]
