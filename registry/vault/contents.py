"""The vault itself: each content once, as `<vault>/ab/ab12...`, on a disk or in an object store."""

import os
import re
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from registry.base import locations
from registry.base.limits import MIB
from registry.base.masking import masked
from registry.base.opening import remote
from registry.errors import InvalidInputError, RegistryError, VaultError
from registry.vault import transfer
from registry.vault.transfer import Pieces

_SHA256 = re.compile(r"[0-9a-f]{64}")
_OWNER = "owner.json"
_OBJECT_STORES = ("s3", "s3a", "gs", "gcs", "abfs", "abfss", "az")
#: A draft that has not grown for this many seconds was left by a process that was killed.
_ABANDONED = 3600


def check_hash(sha256: str) -> str:
    """Return a SHA-256 as it is, or raise `InvalidInputError` if it is malformed."""
    if not _SHA256.fullmatch(sha256):
        raise InvalidInputError("A SHA-256 has 64 hexadecimal digits, in lower case.")
    return sha256


class Vault:
    """A file is there whole or not at all."""

    def __init__(self, location: str) -> None:
        location = location.removeprefix("file://")
        is_url = locations.is_url(location)
        self._root = location.rstrip("/") if is_url else locations.resolved(location)

    @property
    def folder(self) -> Path | None:
        """Return the vault's folder, or None if it is at a URL."""
        return None if locations.is_url(self._root) else Path(self._root)

    def __str__(self) -> str:
        return str(masked(self._root))

    def place(self, sha256: str) -> str:
        """Return the location of the file with this hash, whether or not it is there."""
        return f"{self._root}/{check_hash(sha256)[:2]}/{sha256}"

    def sizes(self) -> dict[str, int]:
        """Return the size of each file in the vault, by its hash."""
        with self._failing("read"), suppress(FileNotFoundError, NotADirectoryError):
            if not locations.is_url(self._root):
                return {path.name: path.stat().st_size for path in Path(self._root).glob("??/*")}
            store, key = remote(self._root)
            found = store.find(key, detail=True).items()
            return {locations.leaf(name): int(about["size"]) for name, about in found}
        return {}

    def read_owner(self) -> bytes | None:
        """Return the content of the file that names the vault's registry, or None."""
        place = f"{self._root}/{_OWNER}"
        with self._failing("read"), suppress(FileNotFoundError, NotADirectoryError):
            return b"".join(transfer.pieces_of(place))
        return None

    def write_owner(self, note: bytes) -> None:
        """Write the file that says which registry the vault belongs to."""
        self._store(f"{self._root}/{_OWNER}", [note])

    def size_of(self, sha256: str) -> int | None:
        """Return the size of the file with this hash, or None if the vault lacks it."""
        place = self.place(sha256)
        with self._failing("read"), suppress(FileNotFoundError, NotADirectoryError):
            if not locations.is_url(place):
                return os.stat(place).st_size
            store, key = remote(place)
            return int(store.size(key))
        return None

    def holds(self, sha256: str, size: int) -> bool:
        """Return whether the vault has an intact copy of a file, by hashing that copy."""
        with self._failing("read"):
            pieces = transfer.pieces_of(self.place(sha256))
            return self.size_of(sha256) == size and transfer.is_intact(pieces, sha256, size)

    def put(self, sha256: str, size: int, pieces: Pieces) -> None:
        """Store a file under its hash. Any error but a `RegistryError` is blamed on the vault."""
        self._store(self.place(sha256), transfer.verified(pieces, sha256, size))

    def remove(self, sha256: str) -> None:
        place = self.place(sha256)
        with self._failing("delete from"), suppress(FileNotFoundError):
            if locations.is_url(place):
                store, key = remote(place)
                store.rm_file(key)
            else:
                os.unlink(place)

    def _store(self, place: str, pieces: Pieces) -> None:
        """Write a file to its place in the vault, on disk or at a URL."""
        with self._failing("write to"):
            if locations.is_url(place):
                _upload(place, pieces)
            else:
                _write(Path(place), Path(self._root, "incoming"), pieces)

    @contextmanager
    def _failing(self, doing: str) -> Iterator[None]:
        """Turn any error of the vault's storage into a `VaultError`."""
        try:
            yield
        except RegistryError:
            raise
        except Exception as error:  # an object store's client has errors of its own
            cause = transfer.cause_of(error)
            raise VaultError(f"Cannot {doing} the vault at {self}: {cause}.") from error


def _write(target: Path, drafts: Path, pieces: Pieces) -> None:
    """Write a file into a local vault, whole or not at all."""
    drafts.mkdir(parents=True, exist_ok=True)
    draft = drafts / f"{target.name}.{uuid.uuid4().hex}"
    _delete_drafts(drafts, lambda path: path.stat().st_mtime < time.time() - _ABANDONED)
    try:
        with draft.open("xb") as file:
            transfer.write_durably(file, pieces)
        target.parent.mkdir(exist_ok=True)
        try:
            draft.replace(target)
        except FileNotFoundError:  # another process has finished the same content, and swept
            target.stat()
    finally:
        draft.unlink(missing_ok=True)
    _delete_drafts(drafts, lambda path: path.name.startswith(target.name))


def _delete_drafts(drafts: Path, is_useless: Callable[[Path], bool]) -> None:
    """Delete the temporary files in `drafts` that `is_useless` accepts."""
    for path in drafts.iterdir():
        with suppress(OSError):
            if _SHA256.match(path.name) and is_useless(path):
                path.unlink()


def _upload(url: str, pieces: Pieces) -> None:
    """Write a file into a vault at a URL, whole or not at all."""
    store, key = remote(url)
    if url.partition(":")[0] in _OBJECT_STORES:
        _upload_object(store, key, pieces)
        return
    # A file server has real folders, and shows a file under its name while it is being written.
    store.makedirs(locations.parent(key), exist_ok=True)
    draft = f"{key}.{uuid.uuid4().hex}"
    try:
        with store.open(draft, "wb", block_size=16 * MIB) as file:
            for piece in pieces:
                file.write(piece)
        store.mv(draft, key)
    except BaseException:
        with suppress(Exception):
            store.rm_file(draft)
        raise


def _upload_object(store: Any, key: str, pieces: Pieces) -> None:
    """Write a file into an object store, which shows it only once it is whole."""
    file = store.open(key, "wb", block_size=16 * MIB, autocommit=False)
    try:
        for piece in pieces:
            file.write(piece)
        file.close()
        file.commit()
    except BaseException:
        with suppress(Exception):
            file.discard()
        raise
