"""Opens files by their location, on a disk or in an object store."""

import hashlib
import io
import os
import re
import sqlite3
import stat
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, BinaryIO, cast

from registry.base import locations
from registry.base.limits import MIB
from registry.base.masking import masked
from registry.errors import FormatError, SourceError, how_to_install

_MOST_DOWNLOADED = 1024 * MIB
_PASSWORD = re.compile(r"[^/]*//[^/]*:[^/]*@")
_SPECIAL = re.compile(r"/[^/]*([?#]|::)")


def open_file(location: str) -> BinaryIO:
    """Open a regular file or a URL for reading bytes."""
    if locations.is_url(location):
        return cast(BinaryIO, _RemoteFile(location))
    # A file can turn into a pipe after it was listed, and opening a pipe would wait for ever.
    flags = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)
    descriptor = os.open(locations.on_disk(location), flags)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise FormatError("not a regular file")
    return os.fdopen(descriptor, "rb", io.DEFAULT_BUFFER_SIZE)


def sha256_of(stream: BinaryIO, most: int = sys.maxsize) -> str:
    """Return the SHA-256 of a stream, or of its first `most` bytes, in hex."""
    digest = hashlib.sha256()
    while piece := stream.read(min(most, MIB)):
        digest.update(piece)
        most -= len(piece)
    return digest.hexdigest()


class DatabaseFault(FormatError):
    """A tracker's database cannot be read now."""


@contextmanager
def open_database(location: str) -> Iterator[sqlite3.Connection]:
    """Open a tracker's SQLite file for reading, without writing beside it or blocking a writer."""
    try:
        with closing(_connect(location)) as connection:
            connection.text_factory = lambda data: data.decode(errors="replace")
            yield connection
    except (OSError, FormatError, sqlite3.Error) as error:
        cause = getattr(error, "strerror", None) or error
        raise DatabaseFault(f"cannot be read as a database: {cause}") from error


def _connect(location: str) -> sqlite3.Connection:
    """Connect to a SQLite file in the mode that sees its newest rows and creates no file."""
    if locations.is_url(location):
        store, key = remote(location)
        connection = sqlite3.connect(":memory:")
        connection.deserialize(_downloaded(location, store.ukey(key)))
        return connection
    path = Path(locations.on_disk(location))
    if not Path(f"{path}-wal").exists():
        return sqlite3.connect(f"{path.as_uri()}?immutable=1", uri=True)
    # An immutable file is read without its write-ahead log, where the newest rows are.
    if Path(f"{path}-shm").exists():
        return sqlite3.connect(f"{path.as_uri()}?mode=ro&readonly_shm=1", uri=True)
    system = "win32" if os.name == "nt" else "unix"
    connection = sqlite3.connect(f"{path.as_uri()}?mode=ro&vfs={system}-none", uri=True)
    connection.execute("PRAGMA locking_mode = EXCLUSIVE")  # keeps the log's index in memory
    return connection


@lru_cache(1)
def _downloaded(location: str, version: str) -> bytearray:
    """Download a SQLite file. `version` is only there to key the cache."""
    with open_file(location) as stream:
        data = bytearray(stream.read(_MOST_DOWNLOADED + 1))
    if len(data) > _MOST_DOWNLOADED:
        raise FormatError(f"larger than the {_MOST_DOWNLOADED // MIB} MiB that are downloaded")
    data[18:20] = b"\1\1"  # a database in memory cannot have a write-ahead log
    return data


def remote(url: str) -> tuple[Any, str]:
    """Return a URL's fsspec file system, with its listing cache cleared, and the path in it."""
    if _PASSWORD.match(url):
        raise SourceError(
            f"Cannot open {masked(url)}: a URL goes on record, so it must hold no password. "
            f"Set FSSPEC_{url.partition(':')[0].upper()}_PASSWORD instead."
        )
    # In a URL these would begin a query, a fragment or another URL. In a name they are letters.
    special = _SPECIAL.search(url, url.index("://") + 3)
    cut = special.start() if special else len(url)
    try:
        from fsspec.core import url_to_fs

        store, key = url_to_fs(url[:cut])
    except ImportError as error:
        raise SourceError(
            f"Cannot open {masked(url)}: {error}. s3:// needs the s3 extra: "
            f"{how_to_install('s3')} Other URLs need fsspec and their own client."
        ) from error
    except Exception as error:  # some connect at once, and each has errors of its own
        raise SourceError(f"Cannot open {masked(url)}: {masked(str(error))}") from error
    store.dircache.clear()
    # s3fs then holds each range's ETag against the first, since some servers ignore If-Match.
    store.local_expiry_check = True
    return store, key.rstrip("/") + url[cut:] if special else key


@contextmanager
def _as_os_error() -> Iterator[None]:
    """Turn a storage client's exception into OSError, so that the file is tried again later."""
    try:
        yield
    except OSError:
        raise
    except Exception as error:
        raise OSError(str(error)) from error


class _RemoteFile(io.BufferedIOBase):
    def __init__(self, url: str) -> None:
        self._opened: Any = None
        with _as_os_error():
            store, key = remote(url)
            # Given a size, s3fs would no longer check that each range is of the same object.
            self._opened = store.open(key, "rb", block_size=MIB)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        with _as_os_error():
            self._opened.seek(offset, whence)
            return int(self._opened.tell())

    def read(self, size: int | None = -1) -> bytes:
        with _as_os_error():
            return bytes(self._opened.read(-1 if size is None else size))

    def close(self) -> None:
        if self._opened is not None:
            self._opened.close()
        super().close()
