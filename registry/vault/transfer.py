"""Reads, checks and copies the bytes of a package's files."""

import hashlib
import os
import sys
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import BinaryIO, NamedTuple, TypeAlias

from registry.base.limits import MIB
from registry.base.masking import masked
from registry.base.opening import open_file
from registry.errors import AccessError, RegistryError, VaultError
from registry.results import Package, PackedFile

PIECE_BYTES = 2 * MIB
#: For larger writes Linux looks for large blocks of free memory, which can be five times slower.
_WRITE_BYTES = 64 * 1024
#: How far reading may get ahead of hashing.
_PIECES_AHEAD = 4
WRONG_HASH = "its SHA-256 is not the one on record"
Pieces: TypeAlias = Iterable[bytes]
#: Gets the bytes that are done, and their total.
Progress: TypeAlias = Callable[[int, int], None]


class Mismatch(VaultError):
    """The bytes are not those on record."""


class Unreadable(VaultError):
    """A source has failed, as opposed to the place that is written to."""


class CopySource(NamedTuple):
    """A place that a file can be read from."""

    name: str
    #: Gives the bytes from a position on.
    read: Callable[[int], Pieces]


def guarded(source: CopySource, start: int) -> Iterator[bytes]:
    """Yield a source's bytes from `start` on, and raise `Unreadable` if reading fails."""
    try:
        yield from source.read(start)
    except AccessError:
        raise
    except (OSError, RegistryError) as error:
        raise Unreadable(cause_of(error)) from error


def failure(doing: str, name: str, ref: str, causes: Sequence[str]) -> VaultError:
    """Return the error for a file that none of its sources could give."""
    tried = "; ".join(causes) or "no copy of it is in reach"
    return VaultError(masked(f"Cannot {doing} {name} of {ref}: {tried}."))


def pieces_of(location: str, start: int = 0, end: int = sys.maxsize) -> Iterator[bytes]:
    """Yield a file's bytes from `start` to `end`, in chunks."""
    with open_file(location) as stream:
        stream.seek(start)
        while piece := stream.read(min(PIECE_BYTES, end - start)):
            start += len(piece)
            yield piece


def sized(pieces: Pieces, size: int) -> Iterator[bytes]:
    """Yield the chunks, and raise `Mismatch` if they add up to more or less than `size`."""
    for piece in pieces:
        if (size := size - len(piece)) < 0:
            break
        yield piece
    if size:
        raise Mismatch("its size is not the one on record")


def verified(pieces: Pieces, sha256: str, size: int, before: Pieces = ()) -> Iterator[bytes]:
    """Yield the chunks, then raise `Mismatch` if the file's hash or size is wrong.

    `before` has the file's first part, if that was read earlier.
    """
    digest = hashlib.sha256()
    for piece in before:
        digest.update(piece)
        size -= len(piece)
    with ThreadPoolExecutor(1) as hasher:  # while the piece is written, and the next is read
        pending: deque[Future[None]] = deque()
        for piece in sized(pieces, size):
            pending.append(hasher.submit(digest.update, piece))
            yield piece
            if len(pending) > _PIECES_AHEAD:
                pending.popleft().result()
    if digest.hexdigest() != sha256:
        raise Mismatch(WRONG_HASH)


def is_intact(pieces: Pieces, sha256: str, size: int) -> bool:
    try:
        for _ in verified(pieces, sha256, size):
            pass
    except (Mismatch, FileNotFoundError, NotADirectoryError):
        return False
    return True


def counted(pieces: Pieces, done: int, total: int, progress: Progress | None) -> Iterator[bytes]:
    """Yield the chunks, and report the bytes done to `progress`."""
    for piece in pieces:
        yield piece
        done += len(piece)
        if progress is not None:
            progress(done, total)


def write(file: BinaryIO, piece: bytes) -> int:
    """Write a chunk to a file in small parts, and return its length."""
    view = memoryview(piece)
    file.writelines(view[at : at + _WRITE_BYTES] for at in range(0, len(view), _WRITE_BYTES))
    return len(view)


def write_durably(file: BinaryIO, pieces: Pieces) -> None:
    """Write pieces to a file and flush them. The disk works while the next is on its way."""
    with ThreadPoolExecutor(1) as syncer:
        syncing, written = syncer.submit(os.fsync, file.fileno()), 0
        for piece in pieces:
            written += write(file, piece)
            if written >= 64 * MIB and syncing.done():
                syncing.result()
                syncing, written = syncer.submit(os.fsync, file.fileno()), 0
        syncing.result()
    file.flush()
    os.fsync(file.fileno())


def cause_of(error: Exception) -> str:
    """Return an error's cause as text for a message, without a final period."""
    return str(getattr(error, "strerror", None) or error).rstrip(".")


def copy(
    package: Package,
    lacking: Collection[str],
    sources: Callable[[PackedFile], list[CopySource]],
    put: Callable[[str, int, Pieces], None],
    progress: Progress | None,
) -> Package:
    """Copy to the vault the files whose hashes are in `lacking`. Returns what it now holds."""
    left = {file.sha256: file.size for file in package.files if file.sha256 in lacking}
    total, remarks = sum(left.values()), list(package.remarks)
    causes: dict[str, list[str]] = {sha256: [] for sha256 in left}
    # The largest goes first, since that is the one to fail, and then little is left behind.
    for file in sorted(package.files, key=lambda file: (file.is_copy, -file.size)):
        if file.sha256 not in left:
            continue
        for source in sources(file):
            done = total - sum(left.values())
            try:
                put(file.sha256, file.size, counted(guarded(source, 0), done, total, progress))
            except (Mismatch, Unreadable) as error:
                causes[file.sha256].append(f"{source.name}: {error}")
            else:
                del left[file.sha256]
                break
        if file.sha256 in left and not file.is_copy:
            raise failure("keep", file.name, package.ref, causes[file.sha256])
        if file.sha256 in left:
            remarks.append(f"{file.name} was overwritten since the last ingest, and is left out.")
    files = tuple(file for file in package.files if file.sha256 not in left)
    return replace(package, files=files, remarks=tuple(remarks))
