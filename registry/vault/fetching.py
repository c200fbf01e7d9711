"""Writes a package into a folder: all of it, verified, or nothing.

Files gather in `.registry-partial` until every hash is right, and the next fetch goes on from
there. A killed fetch leaves the old model or the new. On a disk without links, it can also leave
none.
"""

import json
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from filelock import FileLock

from registry.base import locations
from registry.base.opening import sha256_of
from registry.base.wording import list_some
from registry.errors import FormatError, VaultError
from registry.formats.models.values import NotAModel
from registry.plugins import layout, roles, shards
from registry.plugins.support import is_safe, is_support
from registry.results import Fetched, Package, PackedFile
from registry.vault import transfer
from registry.vault.contents import check_hash
from registry.vault.transfer import CopySource, Mismatch, Progress, Unreadable

#: Holds what has arrived until all has.
WORK_FOLDER = ".registry-partial"
#: Lists the files that the last fetch wrote.
RECEIPT = ".registry-fetch.json"
#: These hold no weights, but decide which ones a loader reads.
_POINTERS = (".index.json", ".weights.json", "adapter_config.json", "model_index.json")


def fetch(
    package: Package,
    folder: Path,
    sources: Callable[[PackedFile], list[CopySource]],
    is_in_vault: Callable[[PackedFile], bool],
    progress: Progress | None,
) -> Fetched:
    """Copy a checkpoint's files into a folder, verified, replacing those of an earlier fetch."""
    if not package.is_loadable:
        lacking = ", ".join(package.lacking)
        raise VaultError(f"Cannot fetch {package.ref}: it lacks {lacking}. Nothing was written.")
    for file in package.files:
        path_of(folder, file.name)
    try:
        with _locked(folder) as drafts:
            there = Destination(folder)
            there.check_takes(package.files, is_in_vault)
            absent = [file for file in package.files if not there.has(file)]
            package = _gather_all(package, absent, sources, drafts, progress)
            arrived = [file for file in absent if file in package.files]
            there.replace_with(package, _one_draft_each(arrived, drafts))
            shutil.rmtree(drafts)
            if others := there.other_configs(package):
                remark = f"{folder} also holds {list_some(others)}, which a loader may read too."
                package = replace(package, remarks=(*package.remarks, remark))
    except OSError as error:
        raise VaultError(f"Cannot write to {folder}: {transfer.cause_of(error)}.") from error
    paths = tuple(path_of(folder, file.name) for file in package.files)
    return Fetched(package=package, paths=paths)


@contextmanager
def _locked(folder: Path) -> Iterator[Path]:
    """Lock a folder against other fetches, and yield its subfolder for temporary files."""
    is_new, work = not folder.exists(), folder / WORK_FOLDER
    lock = FileLock(work / "lock")
    while not lock.is_locked:
        with suppress(FileNotFoundError):  # another fetch has just cleared up
            work.mkdir(parents=True, exist_ok=True)
            lock.acquire()
    try:
        (work / "drafts").mkdir(exist_ok=True)
        yield work / "drafts"
    finally:
        with suppress(OSError):
            (work / "drafts").rmdir()
        with suppress(OSError):
            (work / "lock").unlink()
        lock.release()
        with suppress(OSError):
            work.rmdir()
        if is_new:
            with suppress(OSError):
                folder.rmdir()


def _gather_all(
    package: Package,
    absent: Sequence[PackedFile],
    sources: Callable[[PackedFile], list[CopySource]],
    drafts: Path,
    progress: Progress | None,
) -> Package:
    """Download the `absent` files into `drafts`, each verified and named by its hash.

    Other drafts are deleted. Returns the package without duplicates, such as a `latest.pt`, that
    could no longer be had.
    """

    def report_progress(before: int, count: int, _: int) -> None:
        if progress is not None:
            progress(before + count, total)

    distinct = {check_hash(f.sha256): f for f in sorted(absent, key=lambda f: not f.is_copy)}
    for draft in drafts.iterdir():
        if draft.name not in distinct:
            draft.unlink()
    done, total = 0, sum(file.size for file in distinct.values())
    for sha256, file in distinct.items():
        try:
            _gather(
                file, package.ref, sources(file), drafts / sha256, partial(report_progress, done)
            )
        except VaultError as error:
            if file.is_kept or not file.is_copy:
                if isinstance(error, Mismatch):
                    shutil.rmtree(drafts)  # trying again will not help
                raise
            remark = f"{file.name} has been overwritten or deleted, and is left out."
            files = tuple(each for each in package.files if each.sha256 != sha256)
            package = replace(package, files=files, remarks=(*package.remarks, remark))
        done += file.size
    return package


def _gather(
    file: PackedFile, ref: str, sources: list[CopySource], draft: Path, progress: Progress | None
) -> None:
    """Download a file to `draft`, trying each source, and resuming while that makes progress."""
    causes, is_wrong = [], False
    for source in sources:
        is_fresh = False
        while True:
            start = draft.stat().st_size if draft.exists() else 0
            is_fresh |= not start
            try:
                return _extend(draft, start, file, source, progress)
            except Mismatch as error:
                draft.unlink()
                if is_fresh:  # else the earlier part may be to blame
                    causes.append(f"{source.name}: {error}")
                    is_wrong = True
                    break
            except Unreadable as error:
                if draft.stat().st_size == start:
                    causes.append(f"{source.name}: {error}")
                    break
    if draft.exists() and not draft.stat().st_size:
        draft.unlink()
    failed = transfer.failure("fetch", file.name, ref, causes)
    raise Mismatch(str(failed)) if is_wrong and not draft.exists() else failed


def _extend(
    draft: Path, start: int, file: PackedFile, source: CopySource, progress: Progress | None
) -> None:
    """Append a file's bytes from `start` on to its partial download, and check the hash."""
    before = transfer.pieces_of(str(draft)) if start else ()
    rest = transfer.guarded(source, start) if start < file.size else ()
    pieces = transfer.verified(rest, file.sha256, file.size, before)
    with draft.open("ab") as output:
        for piece in transfer.counted(pieces, start, file.size, progress):
            transfer.write(output, piece)


def _one_draft_each(files: Sequence[PackedFile], drafts: Path) -> dict[str, Path]:
    """Map each file's name to its download, copying one that several names share."""
    found: dict[str, Path] = {}
    for number, file in enumerate(files):
        draft = drafts / file.sha256
        if draft in found.values():
            draft = Path(shutil.copyfile(draft, f"{draft}-{number}"))
        found[file.name] = draft
    return found


def path_of(folder: Path, name: str) -> Path:
    """Return the path at which `fetch` writes a file. Raises `VaultError` if it leaves `folder`."""
    path = folder / locations.on_disk(name) if is_safe(name) else folder.parent
    if not path.parent.resolve().is_relative_to(folder) or path == folder.parent:
        raise VaultError(
            f"The stored name {name!r} leads outside of {folder}. Nothing was written."
        )
    if (path.is_dir() and not path.is_symlink()) or name.startswith((WORK_FOLDER, RECEIPT)):
        raise VaultError(f"A folder is in the way of {path}. Nothing was written.")
    return path


class Destination:
    """The folder that a model is fetched into. At every moment it holds the old or the new model.

    No system renames several files at once, and the folder itself may be a mount point. So each
    name that changes first becomes a symbolic link to the old file, by way of one link to a folder
    of them. Replacing that one link switches all names to the new files. They then become plain
    files again. Only one process may do this at a time.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._switch = folder / WORK_FOLDER / "switch"
        self._hashes: dict[str, str | None] = {}
        self._finish_switch()
        self._written = self._read_receipt()

    def has(self, file: PackedFile) -> bool:
        """Return whether the folder has this very file already."""
        path = path_of(self._folder, file.name)
        is_alike = path.is_file() and not path.is_symlink() and path.stat().st_size == file.size
        return is_alike and self._sha256(file.name) == file.sha256

    def check_takes(
        self, files: Sequence[PackedFile], is_in_vault: Callable[[PackedFile], bool]
    ) -> None:
        """Raise `VaultError` if the folder has model files that a fetch must not delete."""
        wanted = {file.name: file for file in files}

        def is_foreign(name: str) -> bool:
            """Return whether a fetch would destroy a model file that it did not write, or that has
            changed since."""
            if name not in wanted:
                return name not in self._written or self._written[name] != self._sha256(name)
            if self.has(wanted[name]) or (name in self._written and not self._is_new_model(name)):
                return False
            sha256, size = self._sha256(name), path_of(self._folder, name).stat().st_size
            return not is_in_vault(PackedFile(name=name, size=size, sha256=sha256 or ""))

        if foreign := sorted(filter(is_foreign, self._model_files())):
            raise VaultError(
                f"{self._folder} holds model files that are not as a fetch wrote them: "
                f"{list_some(foreign)}. They could be loaded in place of the new ones, or be lost. "
                "Move them away, or choose another folder. Nothing was written."
            )

    def _is_new_model(self, name: str) -> bool:
        """Return whether other weights, such as a fine-tune, were saved over a fetched file."""
        if self._written[name] == self._sha256(name) or name.endswith(_POINTERS):
            return False
        if not layout.surely_model(layout.base_name(name)):
            return True  # in a format that cannot be opened, damage looks the same
        from registry.formats.models import read_model

        with suppress(FormatError, NotAModel), self._path(name).open("rb") as file:
            read_model(file, layout.base_name(name), hashing=False)
            return True
        return False

    def other_configs(self, package: Package) -> list[str]:
        """Return the configs and tokenizers in the folder that are not the fetched model's."""
        names = {locations.stored(path.name) for path in self._folder.iterdir() if path.is_file()}
        return sorted(filter(is_support, names - {file.name for file in package.files}))

    def replace_with(self, package: Package, drafts: dict[str, Path]) -> None:
        """Move the downloaded files into place, and delete the rest of the last fetch."""
        written = {file.name: file.sha256 for file in package.files}
        stale = [
            n for n in self._written.keys() - written.keys() if self._sha256(n) == self._written[n]
        ]
        if not drafts and written == self._written:
            return
        receipt = self._folder / WORK_FOLDER / "drafts" / RECEIPT
        receipt.write_text(json.dumps({"ref": package.ref, "files": written}, indent=2), "utf-8")
        new = drafts | {RECEIPT: receipt}
        names = [*new, *stale]
        for name in names:
            self._path(name).parent.mkdir(parents=True, exist_ok=True)
        if self._prepare_switch(names, new):
            for name in names:
                self._point(self._path(name), self._switch / "current" / locations.on_disk(name))
            self._point(self._switch / "current", self._switch / "new")
            self._finish_switch()
        else:
            self._replace_one_by_one(names, new)
        for name in stale:
            with suppress(OSError):
                os.removedirs(self._path(name).parent)

    def _prepare_switch(self, names: list[str], new: dict[str, Path]) -> bool:
        """Prepare an atomic swap by hard-linking the old and the new files into two folders.

        Returns False if this disk has no links.
        """
        old = {name: self._path(name) for name in names if self._path(name).exists()}
        try:
            for side, files in (("old", old), ("new", new)):
                (self._switch / side).mkdir(parents=True)
                for name, file in files.items():
                    link = self._switch / side / locations.on_disk(name)
                    link.parent.mkdir(parents=True, exist_ok=True)
                    os.link(file.resolve(), link)
            (self._switch / "names.json").write_text(json.dumps(names), "utf-8")
            self._point(self._switch / "current", self._switch / "old")
        except OSError:
            shutil.rmtree(self._switch, ignore_errors=True)
            return False
        return True

    def _point(self, path: Path, target: Path) -> None:
        """Make a path a symbolic link, in one step."""
        link = self._switch / "next"
        link.unlink(missing_ok=True)
        link.symlink_to(os.path.relpath(target, path.parent), target.is_dir())
        os.replace(link, path)

    def _finish_switch(self) -> None:
        """Finish an atomic swap, even an interrupted one: replace its links by the real files."""
        if (self._switch / "current").is_symlink():
            for name in json.loads((self._switch / "names.json").read_text("utf-8")):
                path, target = self._path(name), self._switch / "current" / locations.on_disk(name)
                if not path.is_symlink() or WORK_FOLDER not in os.readlink(path):
                    continue
                if target.exists():
                    os.replace(target, path)
                else:
                    path.unlink()
            (self._switch / "current").unlink()
        shutil.rmtree(self._switch, ignore_errors=True)

    def _replace_one_by_one(self, names: list[str], new: dict[str, Path]) -> None:
        """Replace files on a disk without links. A kill can leave no model, but never a mix."""
        for name in sorted(set(names) - {RECEIPT}, key=lambda name: not name.endswith(_POINTERS)):
            self._path(name).unlink(missing_ok=True)
        for name in sorted(new, key=lambda n: (n != RECEIPT, _is_model(n), n.endswith(_POINTERS))):
            os.replace(new[name], self._path(name))

    def _path(self, name: str) -> Path:
        return self._folder / RECEIPT if name == RECEIPT else path_of(self._folder, name)

    def _read_receipt(self) -> dict[str, str]:
        """Return the hash of each file that the last fetch wrote here, by name."""
        with suppress(OSError, ValueError, LookupError, TypeError):
            return dict(json.loads((self._folder / RECEIPT).read_bytes())["files"])
        return {}

    def _sha256(self, name: str) -> str | None:
        if name not in self._hashes:
            self._hashes[name] = None
            if (path := self._path(name)).is_file():
                with path.open("rb") as file:
                    self._hashes[name] = sha256_of(file)
        return self._hashes[name]

    def _model_files(self) -> Iterator[str]:
        for folder, subfolders, names in os.walk(self._folder):
            subfolders[:] = [name for name in subfolders if not name.startswith(".")]
            for path in (Path(folder, name) for name in names):
                name = locations.stored(path.relative_to(self._folder).as_posix())
                if _is_model(name) and path.is_file():
                    yield name


def _is_model(name: str) -> bool:
    return roles.looks_like_model(name) or name.endswith(_POINTERS) or bool(shards.shard_of(name))
