"""Finds where a package's files can be read: in a run's folder, in a vault, or in the database."""

import os
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

import sqlalchemy as sa

from registry.base import caller, limits, locations
from registry.base.opening import open_file, sha256_of
from registry.errors import FormatError
from registry.formats.secrets import may_hold_secrets, without_secrets
from registry.plugins.support import find_support
from registry.results import PackedFile
from registry.store import rows
from registry.store.facts import Facts, StoredBehavior
from registry.store.tables import (
    CheckpointRow,
    FileRow,
    PackageFileRow,
    RunRow,
    SmallFileRow,
    SupportFileRow,
)
from registry.vault import transfer
from registry.vault.contents import Vault
from registry.vault.transfer import CopySource, Mismatch, Unreadable

#: Of a file that many runs have.
_MOST_LOCATIONS = 4


@dataclass
class Places:
    """Where some files are, by their hashes."""

    #: In the folders of runs, as of the last ingest.
    on_disk: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    #: Those of the locations that this process must not open.
    forbidden: set[str] = field(default_factory=set)
    vaults: dict[str | None, str] = field(default_factory=dict)
    #: By the hash of the original, and by that of its masked copy.
    small_files: dict[str, SmallFileRow] = field(default_factory=dict)
    #: The small files that the database did not have, and that were read from elsewhere.
    read_now: list[SmallFileRow] = field(default_factory=list)

    def describe(self, file: PackedFile) -> PackedFile:
        """Return a file's entry with the locations where it can be read. One with secrets is
        swapped for its masked copy."""
        is_kept = file.sha256 in self.vaults
        if small := self.small_files.get(file.sha256):
            file = replace(file, sha256=small.masked_sha256, size=len(small.content))
        found = tuple(self.on_disk.get(file.sha256, ()))
        return replace(file, locations=found, is_kept=is_kept or file.sha256 in self.vaults)

    def is_masked(self, file: PackedFile) -> bool:
        """Return whether a file that `describe` gave is a copy with its secrets masked."""
        small = self.small_files.get(file.sha256)
        return small is not None and small.sha256 != small.masked_sha256

    def sources(self, file: PackedFile, vault: Vault | None = None) -> list[CopySource]:
        """Return the places to read a file from, in the order in which to try them."""
        if small := self.small_files.get(file.sha256):
            return [CopySource("the registry", lambda start: [small.content[start:]])]
        return [
            CopySource(at, partial(transfer.pieces_of, at)) for at in self.locations(file, vault)
        ]

    def locations(self, file: PackedFile, vault: Vault | None = None) -> list[str]:
        """Return the locations that this process may open. `vault` is the registry's own."""
        found = [at for at in self.on_disk.get(file.sha256, ()) if at not in self.forbidden]
        if recorded := self.vaults.get(file.sha256):
            vaults = [Vault(recorded)] if vault is None else [vault, Vault(recorded)]
            found += dict.fromkeys(each.place(file.sha256) for each in vaults)
        return found


def find(facts: Facts, run_id: int, files: Sequence[PackedFile]) -> Places:
    """Look up where these files can be read: on disk, in a vault or in the database.

    Copies in the folder of the run `run_id` come first.
    """
    connection, places = facts.connection, Places()
    hashes = {file.sha256 for file in files}
    for row in rows.load_by(connection, SmallFileRow, "masked_sha256", hashes):
        places.small_files[row.masked_sha256] = row
    for row in rows.load_by(connection, SmallFileRow, "sha256", _maskable(connection, files)):
        places.small_files |= {row.sha256: row, row.masked_sha256: row}
    places.vaults = facts.vaults_with(hashes | places.small_files.keys())
    _add_locations(places, facts, hashes, run_id)
    _add_locations(places, facts, hashes - places.small_files.keys(), None)
    for file in (file for file in files if file.sha256 not in places.small_files):
        if not file.size:
            places.small_files[file.sha256] = SmallFileRow.of(file.sha256, b"")
        elif may_hold_secrets(locations.leaf(file.name), file.size):
            _read_small_file(places, file)
    return places


def _maskable(connection: sa.Connection, files: Sequence[PackedFile]) -> set[str]:
    """Return the hashes of the files that a stored masked copy may stand in for.

    Only an ingest's word ties such a copy to its original. That must not change a fixed package,
    so a file that is part of one is masked from its own verified bytes.
    """
    hashes = {f.sha256 for f in files if may_hold_secrets(locations.leaf(f.name), f.size)}
    fixed = sa.select(PackageFileRow.sha256).where(rows.among(PackageFileRow.sha256, hashes))
    return hashes - set(connection.scalars(fixed))


def remembered(connection: sa.Connection, hashes: Collection[str | None]) -> dict[str | None, str]:
    """Map the hash of each small file in the database to that of its copy with secrets masked."""
    query = sa.select(SmallFileRow.sha256, SmallFileRow.masked_sha256)
    query = query.where(rows.among(SmallFileRow.sha256, set(filter(None, hashes))))
    return dict(connection.execute(query).all())


def leads_outside(run: RunRow, path: str) -> bool:
    """Return whether a remote caller asks for a file that is a link out of its run's folder."""
    location = locations.join(run.folder, path)
    if not caller.current().is_remote or run.is_pushed or locations.is_url(location):
        return False
    real = locations.stored(locations.resolved(locations.on_disk(location)))
    return real != location and not locations.is_within(real, run.folder)


def _add_locations(places: Places, facts: Facts, hashes: set[str], run_id: int | None) -> None:
    """Add to `places` the paths of the files with these hashes, in one run or in any."""
    if not hashes:
        return
    for kind in (FileRow, SupportFileRow):
        query = (
            sa.select(kind.sha256, kind.path, RunRow.folder, RunRow.is_pushed)
            .join(RunRow.table, RunRow.run_id == kind.run_id)
            .where(rows.among(kind.sha256, hashes), kind.on_disk)
            .order_by(RunRow.is_pushed, kind.checkpoint_id, kind.path)
        )
        if run_id is not None:
            query = query.where(kind.run_id == run_id)
        for sha256, path, folder, is_pushed in facts.connection.execute(query):
            location, known = locations.join(folder, path), places.on_disk[sha256 or ""]
            if location not in known and len(known) < _MOST_LOCATIONS:
                known.append(location)
                # A server opens no path that a client has named.
                if is_pushed and caller.current().is_remote:
                    places.forbidden.add(location)


def _read_small_file(places: Places, file: PackedFile) -> None:
    """Read and mask a settings file that no ingest has stored, such as one that 0.2 kept."""
    for source in places.sources(file):
        with suppress(Mismatch, Unreadable):
            pieces = transfer.verified(transfer.guarded(source, 0), file.sha256, file.size)
            content = without_secrets(locations.leaf(file.name), b"".join(pieces))
            row = SmallFileRow.of(file.sha256, content)
            places.small_files |= {row.sha256: row, row.masked_sha256: row}
            places.read_now.append(row)
            return


def is_on_this_machine(run: RunRow) -> bool:
    """Return whether a run lies on this machine's disk, and this process may look there."""
    is_local = run.host in ("", caller.host_name()) and not locations.is_url(run.folder)
    return is_local and not (run.is_pushed and caller.current().is_remote)


def is_in_reach(run: RunRow) -> bool:
    """Return whether this process can look into a run's folder now."""
    return is_on_this_machine(run) and os.path.isdir(locations.on_disk(run.folder))


def support_files(behavior: StoredBehavior, checkpoint: CheckpointRow) -> list[SupportFileRow]:
    """Look on disk for a checkpoint's support files, where no ingest has recorded them yet."""
    run, found = behavior.run, []

    def names_in(folder: str) -> list[str]:
        with suppress(OSError):
            entries = os.scandir(locations.on_disk(locations.join(run.folder, folder)))
            return sorted(locations.stored(e.name) + ("/" if e.is_dir() else "") for e in entries)
        return []

    if not is_in_reach(run):
        return []
    for name, path in find_support(behavior.files(checkpoint), checkpoint.step, names_in).items():
        with suppress(OSError, FormatError), open_file(locations.join(run.folder, path)) as file:
            if (size := os.fstat(file.fileno()).st_size) <= limits.SUPPORT_FILE_BYTES:
                row = SupportFileRow(
                    checkpoint_id=checkpoint.checkpoint_id,
                    name=name,
                    run_id=run.run_id,
                    path=path,
                    size=size,
                    sha256=sha256_of(file, size),
                    on_disk=True,
                )
                found.append(row)
    return found
