"""Bytes of a file by offset, hashed on the way when they are read in order."""

import hashlib
import io
import tempfile
from collections import deque
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import IO, Protocol

from registry import limits
from registry.errors import FormatError

CHUNK = 4 * limits.MIB
_READAHEAD = 64 * 1024
_CHUNKS_IN_FLIGHT = 3


class Budget:
    """An amount of work, and the refusal when it is used up."""

    def __init__(self, amount: int, refusal: str) -> None:
        self.left = amount
        self.refusal = refusal

    def spend(self, amount: int) -> None:
        self.left -= amount
        if self.left < 0:
            raise FormatError(self.refusal)


class Blob(Protocol):
    """A run of bytes."""

    @property
    def size(self) -> int: ...

    @property
    def position(self) -> int:
        """Roughly where it lies in the file, so that blobs can be read front to back."""

    def read(self, offset: int, count: int) -> memoryview: ...


class Source:
    """A seekable stream.

    Between `start_hashing` and `finish_hashing`, a read ahead of the last one also takes in the
    gap, and a second thread hashes all of it. Reading tensors in file order thus costs one pass.
    """

    position = 0

    def __init__(self, stream: IO[bytes], *, eager: bool = False) -> None:
        self._stream = stream
        stream.seek(0, io.SEEK_END)
        self.size = stream.tell()
        self._start = 0
        self._buffer = memoryview(b"")
        self._hash = hashlib.sha256()
        self._hashed = 0
        self._thread: ThreadPoolExecutor | None = None
        self._pending: deque[Future[None]] = deque()
        if eager and self.size <= CHUNK:
            self._buffer = self._fetch(0, self.size)

    def read(self, offset: int, count: int) -> memoryview:
        at = offset - self._start
        if at >= 0 and at + count <= len(self._buffer):
            return self._buffer[at : at + count]
        if offset < 0 or offset + count > self.size:
            raise FormatError("the file is cut off")
        if self._thread is not None:
            if offset < self._start:
                return self._fetch(offset, count)
            self._hash_up_to(offset)
            kept = self._buffer[offset - self._start :]
            fresh = self._hash_next(max(count - len(kept), _READAHEAD))
            self._buffer = memoryview(b"".join((kept, fresh))) if kept else fresh
        else:
            self._buffer = self._fetch(offset, min(max(count, _READAHEAD), self.size - offset))
        self._start = offset
        return self._buffer[:count]

    def start_hashing(self) -> None:
        if len(self._buffer) == self.size:
            self._hash.update(self._buffer)
            self._hashed = self.size
        else:
            self._start, self._buffer = 0, memoryview(b"")
            self._thread = ThreadPoolExecutor(1, thread_name_prefix="sha256")

    def finish_hashing(self) -> str:
        self._hash_up_to(self.size)
        self._join()
        return self._hash.hexdigest()

    def close(self) -> None:
        """Let go of the thread and the buffers. The stream stays open."""
        self._join()
        self._start, self._buffer = 0, memoryview(b"")

    def _join(self) -> None:
        if self._thread is not None:
            self._thread.shutdown()
            self._thread = None

    def _hash_up_to(self, offset: int) -> None:
        while self._hashed < offset:
            self._start = self._hashed
            self._buffer = self._hash_next(min(CHUNK, offset - self._hashed))

    def _hash_next(self, count: int) -> memoryview:
        assert self._thread is not None
        data = self._fetch(self._hashed, min(count, self.size - self._hashed))
        self._hashed += len(data)
        self._pending.append(self._thread.submit(self._hash.update, data))
        while len(self._pending) > (_CHUNKS_IN_FLIGHT if count <= CHUNK else 0):
            self._pending.popleft().result()
        return data

    def _fetch(self, offset: int, count: int) -> memoryview:
        self._stream.seek(offset)
        pieces = []
        while count:
            piece = self._stream.read(count)
            if not piece:
                raise FormatError("the file shrank while it was being read")
            pieces.append(piece)
            count -= len(piece)
        return memoryview(b"".join(pieces))


class Region:
    """A part of another blob."""

    __slots__ = ("_blob", "_start", "position", "size")

    def __init__(self, blob: Blob, start: int, size: int) -> None:
        if start < 0 or size < 0 or start + size > blob.size:
            raise FormatError(
                f"the file is cut off: it needs {start + size:,} bytes and has {blob.size:,}"
            )
        self._blob = blob
        self._start = start
        self.size = size
        self.position = blob.position + start

    def read(self, offset: int, count: int) -> memoryview:
        if offset < 0 or offset + count > self.size:
            raise FormatError("the file is damaged: an offset points outside its data")
        return self._blob.read(self._start + offset, count)


class Scratch:
    """Room for data that must be decoded before it is read: in memory, then on disk."""

    position = 0

    def __init__(self, file_size: int) -> None:
        self.size = 0
        self.budget = Budget(
            limits.ZIP_ALLOWANCE + limits.ZIP_EXPANSION * file_size,
            f"the file expands to more than {limits.ZIP_EXPANSION} times its size",
        )
        self._file: IO[bytes] | None = None

    def store(self, pieces: Iterable[bytes]) -> Region:
        """Keep the pieces, whose maker may read from here but must not store."""
        if self._file is None:
            self._file = tempfile.SpooledTemporaryFile(16 * limits.MIB)  # noqa: SIM115
        start = self.size
        for piece in pieces:
            self._file.seek(self.size)
            self._file.write(piece)
            self.size += len(piece)
        return Region(self, start, self.size - start)

    def read(self, offset: int, count: int) -> memoryview:
        assert self._file is not None
        self._file.seek(offset)
        return memoryview(self._file.read(count))

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
