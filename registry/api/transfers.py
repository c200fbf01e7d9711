"""The server's side of the requests that carry bytes: pushes, uploads and downloads."""

import os
import shlex
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache, partial

from registry.api import Registry
from registry.base import locations
from registry.errors import (
    AmbiguousError,
    FormatError,
    InvalidInputError,
    NotFoundError,
    SourceError,
    VaultError,
)
from registry.formats.secrets import may_hold_secrets
from registry.results import PackedFile
from registry.vault import keeps, packages, transfer
from registry.vault.contents import check_hash
from registry.vault.packages import Located


def receive_upload(registry: Registry, sha256: str, size: int, pieces: Iterable[bytes]) -> None:
    """Put an uploaded file into the vault, if a checkpoint has one of that hash and size."""
    with registry._database.read() as connection:
        if not keeps.is_wanted(connection, check_hash(sha256), size):
            raise InvalidInputError("No checkpoint has a file with this hash and size.")
    registry._writable_vault().put(sha256, size, pieces)


def open_download(
    registry: Registry, ref: str, name: str, sha256: str | None
) -> tuple[PackedFile, Callable[[int], Iterable[bytes]]]:
    """Return a file of a checkpoint, and a function that reads it from a position on.

    Raises `VaultError` unless a copy with the recorded hash is in reach.
    """
    file, located = _find_file(registry, ref, name, sha256)
    package, places = located.package, located.places
    if file.sha256 in places.small_files:
        return file, places.sources(file)[0].read
    # A settings file goes out only once it has been searched for secrets.
    if not may_hold_secrets(locations.leaf(name), file.size):
        for location in reversed(places.locations(file, registry._vault_if_any())):
            with suppress(OSError, FormatError, SourceError):
                if _is_intact(location, _change_stamp(location), file.sha256, file.size):
                    return file, partial(_verified_chunks, location, file)
    if package.is_pushed and not file.is_kept:
        raise VaultError(
            f"it was pushed from {package.host or 'elsewhere'}, and not kept. "
            f"Run `registry keep {shlex.quote(package.ref)}` there"
        )
    raise VaultError("it has no intact copy, in its vault or at the run's place")


def _find_file(
    registry: Registry, ref: str, name: str, sha256: str | None
) -> tuple[PackedFile, Located]:
    """Return a checkpoint's file of this name, and the version of its file list that has it."""
    with registry._read_target(ref) as target:
        versions = {
            file.sha256: (file, located)
            for located in packages.all_versions(target)
            for file in located.package.files
            if file.name == name and sha256 in (None, file.sha256)
        }
        if not versions:
            raise NotFoundError(f"{target.ref} has no file {name}.")
        if len(versions) > 1:
            message = f"{target.ref} has had several files named {name}. Add its ?sha256=."
            raise AmbiguousError(message, sorted(versions))
    return versions.popitem()[1]


def _verified_chunks(location: str, file: PackedFile, start: int) -> Iterator[bytes]:
    """Yield a file's bytes. If they have changed since it was hashed, the last never goes out."""
    before = transfer.pieces_of(location, 0, start)
    pieces = transfer.verified(transfer.pieces_of(location, start), file.sha256, file.size, before)
    held = b""
    try:
        for piece in pieces:
            yield held
            held = piece
    except transfer.Mismatch:
        _is_intact.cache_clear()
        raise
    yield held


def _change_stamp(location: str) -> object:
    """Return a value that changes when the file does. For a URL, it is new each time."""
    if locations.is_url(location):
        return object()
    seen = os.stat(locations.on_disk(location))
    return seen.st_ino, seen.st_ctime_ns


@lru_cache(maxsize=1024)
def _is_intact(location: str, stamp: object, sha256: str, size: int) -> bool:
    """Return whether a file has this hash and size. The answer is cached for one `stamp`."""
    return transfer.is_intact(transfer.pieces_of(location), sha256, size)
