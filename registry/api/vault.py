"""The methods that keep checkpoints in the vault, fetch them and verify their files."""

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeAlias, TypeVar
from urllib.parse import quote

from registry import results
from registry.api.core import Location, RegistryBase
from registry.api.operations import on_target, pushes, reads, writes
from registry.base import caller, locations
from registry.errors import (
    ConflictError,
    InvalidInputError,
    NotFoundError,
    NotKeptError,
    VaultError,
)
from registry.query.refs import Ref, find
from registry.results import Package, PackedFile, Rows
from registry.store import rows
from registry.store.database import Transaction
from registry.store.tables import KeepRow, RunRow
from registry.vault import keeps, packages, verifying
from registry.vault.packages import Located, Version
from registry.vault.transfer import WRONG_HASH, CopySource, Mismatch, pieces_of, sized

Result = TypeVar("Result")
Progress: TypeAlias = Callable[[int, int], None]


class VaultMethods(RegistryBase):
    @reads
    def package(self, ref: Ref) -> Package:
        """List the files that `fetch` writes, with their sizes and hashes. A run means its best."""
        return self._locate(ref).package

    _locate = on_target(packages.locate)

    def keep(self, ref: Ref, *, update: bool = False, progress: Progress | None = None) -> Package:
        """Copy a checkpoint's files, and those needed to load it, into the vault.

        Keeping it again mends the vault's copies and adds new files. With `update`, it also takes
        the files that have changed. `progress` gets the bytes done and their total. Raises
        `VaultError` if a file is out of reach or has changed since the last ingest, or if the vault
        cannot take it.
        """
        return self._retry_after_upload(
            lambda: self._keep(ref, update=update, progress=progress),
            lambda: self._files_to_upload(ref, "current" if update else "extended"),
            progress,
        )

    @pushes(name="keep", queue="files")
    def _keep(self, ref: Ref, *, update: bool = False, progress: Progress | None = None) -> Package:
        """Copy a checkpoint's files, and those needed to load it, into the vault."""
        if update:
            caller.current().require("write")
        located = self._locate(ref, "current" if update else "extended")
        return self._copy_and_record(ref, located, progress, is_rescue=False)

    def _copy_and_record(
        self, ref: Ref, located: Located, progress: Progress | None, *, is_rescue: bool
    ) -> Package:
        """Copy a checkpoint's files to the vault, record that, and delete those they replace."""
        located = self._copy_to_vault(located, progress)
        with self._database.write() as transaction:
            package, unused = self._record_keep(transaction, ref, located, is_rescue=is_rescue)
        self._delete_unused(unused)
        return package

    def _copy_to_vault(self, located: Located, progress: Progress | None = None) -> Located:
        """Copy to the vault a checkpoint's files that it lacks. Returns what it now holds."""
        from registry.vault import transfer

        package, vault = located.package, self._writable_vault()
        lacking = self._not_in_vault(package.files)
        copied = transfer.copy(package, lacking, located.places.sources, vault.put, progress)
        return replace(located, package=copied)

    def _record_keep(
        self, transaction: Transaction, ref: Ref, located: Located, *, is_rescue: bool
    ) -> tuple[Package, set[str]]:
        """Record that a checkpoint is in the vault. Returns its files, and hashes to delete."""
        package, vault = located.package, self._vault()
        target = find(transaction.connection, package.id_ref)
        target.alias = find(transaction.connection, ref).alias
        unused = keeps.record(transaction, target, located, vault, is_rescue=is_rescue)
        files = tuple(replace(file, is_kept=True) for file in package.files)
        return replace(package, vault=str(vault), files=files), unused

    def _retry_after_upload(
        self,
        operation: Callable[[], Result],
        to_upload: Callable[[], Package],
        progress: Progress | None = None,
    ) -> Result:
        """Run an operation that fills the vault, uploading files that a server cannot reach."""
        try:
            return operation()
        except (VaultError, NotKeptError):
            if self._server is None:
                raise
        from registry.vault import transfer

        package = to_upload()
        hashes = [file.sha256 for file in package.files]
        transfer.copy(package, hashes, _local_sources, self._upload, progress)
        return operation()

    @pushes(queue="files")
    def _files_to_upload(self, ref: Ref, version: Version) -> Package:
        """List only those of a checkpoint's files that a client has to upload to the vault."""
        located = self._locate(ref, version)
        self._writable_vault()
        files = [f for f in located.package.files if f.sha256 not in located.places.small_files]
        lacking = self._not_in_vault(files)
        return replace(located.package, files=tuple(f for f in files if f.sha256 in lacking))

    def _upload(self, sha256: str, size: int, pieces: Iterable[bytes]) -> None:
        """Send a file to the server's vault. The server checks the hash."""
        assert self._server is not None
        try:
            self._server.upload(f"vault/{sha256}", size, sized(pieces, size))
        except VaultError as error:
            raise Mismatch(WRONG_HASH) if str(error) == WRONG_HASH else error from None

    @reads(queue="files")
    def _not_in_vault(self, files: Sequence[PackedFile]) -> list[str]:
        """Return the hashes of the files that the vault lacks, or has a damaged copy of."""
        vault, sizes = self._vault(), {file.sha256: file.size for file in files}
        return [sha256 for sha256, size in sizes.items() if not vault.holds(sha256, size)]

    @reads
    def kept(self, ref: Ref | None = None) -> Rows[results.Kept]:
        """List the checkpoints in the vault, or those of one run. `warnings` names lost files."""
        with self._database.read() as connection:
            target = None if ref is None else find(connection, ref)
            tests = [KeepRow.run_id == target.run_id] if target else []
            lost = keeps.lost_files(connection, self._vault_if_any(), *tests)
            found = keeps.listed(connection, *tests)
            return Rows(results.Kept, found, warnings=[finding.message for finding in lost])

    @writes
    def release(self, ref: Ref, *, force: bool = False) -> str:
        """Take a checkpoint out of the vault, and delete the files that no other needs.

        Returns its REF. Raises `ConflictError` while an alias means it, and without `force`, if it
        is the only copy of a checkpoint that is tagged, a parent, a base or best on a benchmark.
        With `force`, files in another registry's vault are only struck from the record.
        """
        with self._read_target(ref) as target:
            elsewhere = keeps.other_vault(target, self._vault())
        is_in_reach = True
        try:
            if elsewhere:
                raise VaultError(f"It is kept in {elsewhere}, which is not this registry's vault.")
            self._writable_vault()
        except VaultError as error:
            if not force:
                raise VaultError(f"{error} --force only strikes it from the record.") from None
            is_in_reach = False
        with self._database.write() as transaction:
            target = find(transaction.connection, ref)
            released, unused = keeps.release(transaction, target, force=force)
        if is_in_reach:
            self._delete_unused(unused)
        return released

    def _delete_unused(self, hashes: set[str]) -> None:
        """Delete these files from the vault, unless a kept checkpoint still needs them."""
        if hashes:
            vault = self._writable_vault()
            with self._database.write() as transaction:
                keeps.sweep(transaction, hashes, vault)

    def fetch(
        self,
        ref: Ref,
        to: Location,
        *,
        weights_only: bool = False,
        progress: Progress | None = None,
    ) -> results.Fetched:
        """Write a model's files into a folder, in place of those that an earlier fetch wrote.

        `weights_only` leaves out what only resuming needs. Raises `VaultError`, and changes nothing
        in the folder, unless every hash is right and the folder holds no other model. The next call
        goes on where a broken transfer ended. `progress` is as for `keep`.
        """
        from registry.vault import fetching

        folder = self._fetch_destination(os.fspath(to))
        if self._server is None:
            located = self._locate(ref)
            package = located.package
            sources = partial(located.places.sources, vault=self._vault_if_any())
        else:
            package = self.package(ref)
            sources = partial(self._download_sources, package)
        if weights_only:
            files = tuple(file for file in package.files if not file.is_resume_state)
            package = replace(package, files=files)
        return fetching.fetch(package, folder, sources, self._is_in_vault, progress)

    def _fetch_destination(self, to: str) -> Path:
        """Return a folder to fetch into. Raises `InvalidInputError` if it is part of a run."""
        from registry.vault.fetching import RECEIPT

        if locations.is_url(to) or not to:
            raise InvalidInputError("Files are fetched into a folder on a disk.")
        folder = Path(locations.resolved(to))
        location = locations.stored(folder.as_posix())
        for place, run in self._enclosing_runs(location).items():
            # A folder that was fetched into and then ingested is a run too, but no trainer's.
            if place != location or not (folder / RECEIPT).exists():
                raise InvalidInputError(
                    f"{folder} is inside the run {run}. A run's own folder is never changed."
                )
        return folder

    @reads
    def _enclosing_runs(self, location: str) -> dict[str, str]:
        """Return the REFs of the runs at or above a location, by their own locations."""
        with self._database.read() as connection:
            runs = rows.load_by(connection, RunRow, "location", list(locations.upwards(location)))
        return {run.location: run.ref for run in runs if run.presence == "present"}

    def _is_in_vault(self, file: PackedFile) -> bool:
        with suppress(VaultError):  # there may be none
            return not self._not_in_vault([file])
        return False

    def _download_sources(self, package: Package, file: PackedFile) -> list[CopySource]:
        """Return where a client can read a file: on its own machine, then from the server."""
        assert self._server is not None
        path = f"files/{package.run_id}/{package.checkpoint_id}/{quote(file.name)}"
        download = partial(self._server.download, f"{path}?sha256={file.sha256}")
        return [*_local_sources(file), CopySource(self._server.url, download)]

    def verify(self, ref: Ref) -> Rows[results.Verified]:
        """Hash the files of a checkpoint, or of a whole run, and compare them with the record.

        Those of an adapter's base count too, and so do the vault's copies.
        """
        from registry.api import local_files

        return self._verify_in_vault(ref, local_files.verify(self._files_to_verify(ref)))

    _files_to_verify = reads(on_target(verifying.files_needed))

    @reads
    def _verify_in_vault(
        self, ref: Ref, checked: Sequence[results.Verified]
    ) -> Rows[results.Verified]:
        """Mark the absent files that have an intact copy as kept, and add the damaged copies."""
        found, vault = Rows(results.Verified), self._vault_if_any()
        with self._read_target(ref) as target:
            for file in checked:
                if file.state in ("gone", "missing") and file.sha256 and file.size is not None:
                    packed = PackedFile(name="", size=file.size, sha256=file.sha256)
                    if verifying.is_held(target.facts.connection, packed, vault):
                        file = replace(file, state="kept")
                found.append(file)
            found += verifying.damage_in_vault(target, vault)
        return found

    def _keep_best_checkpoints(self, report: results.IngestReport) -> None:
        """Keep the best checkpoint of each ingested run, and note the outcome in the report.

        One failure costs one checkpoint, and the earlier best stays.
        """
        changed = [
            run.run_id for run in (*report.added, *report.changed, *report.moved) if run.run_id
        ]
        run_ids = changed + [run.run_id for run in report.unchanged if run.run_id]
        for ref in self._best_to_keep(run_ids, changed):
            try:
                keep = partial(self._keep_as_best, ref)
                to_upload = partial(self._files_to_upload, ref, "current")
                if kept := self._retry_after_upload(keep, to_upload):
                    report.kept.append(kept)
            except (VaultError, ConflictError, NotFoundError) as error:
                report.not_kept.append(results.Problem(ref, str(error)))
        report.released = self._release_former_bests(run_ids)

    @reads
    def _best_to_keep(self, run_ids: Sequence[int], changed: Sequence[int]) -> list[str]:
        """Return the REFs of these runs' best checkpoints that are not kept, or have changed."""
        self._vault()
        with self._database.read() as connection:
            return keeps.to_rescue(connection, _valid_ids(run_ids), _valid_ids(changed))

    @pushes(queue="files")
    def _keep_as_best(self, ref: str) -> str | None:
        """Copy a run's best checkpoint into the vault, until a better one replaces it.

        Returns its REF, or None if all of its files were kept already.
        """
        with self._read_target(ref) as target:
            # A trainer may finish a config after the weights. Once they are in use, it stays.
            located = packages.locate(target, "extended" if keeps.is_in_use(target) else "current")
        if located.package.vault and all(file.is_kept for file in located.package.files):
            return None
        return self._copy_and_record(ref, located, None, is_rescue=True).ref

    @pushes
    def _release_former_bests(self, run_ids: Sequence[int]) -> list[str]:
        """Release the checkpoints that were kept as best and are no longer. Returns their REFs."""
        with self._database.read() as connection:  # a watch asks again and again
            if not keeps.outdone(connection, _valid_ids(run_ids)):
                return []
        self._writable_vault()
        with self._database.write() as transaction:
            outdone = keeps.outdone(transaction.connection, _valid_ids(run_ids))
            released = [keeps.release_rescue(transaction, keep) for keep in outdone]
        self._delete_unused({sha256 for _, hashes in released for sha256 in hashes})
        return [ref for ref, _ in released if ref]


def _local_sources(file: PackedFile) -> list[CopySource]:
    """Return a file's recorded locations as sources to read on this machine."""
    return [CopySource(at, partial(pieces_of, at)) for at in file.locations]


def _valid_ids(ids: Sequence[int]) -> list[int]:
    """Leave out ids that do not fit the database's integers."""
    return [each for each in ids if 0 <= each < 2**63]
