"""Bytes of a file by offset, hashed on the way when they are read in order."""

import hashlib
import io
import tempfile
from collections import deque
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import IO, Protocol

from registry.base import limits
from registry.errors import FormatError

CHUNK = 4 * limits.MIB
_READAHEAD = 64 * 1024
_BLOCKS_IN_FLIGHT = 4
# Few blocks, because the hashing thread must wait for the GIL after each; and growing, so that
# each is read while the one before is hashed.
_HEAD_START = (2 * limits.MIB, 6 * limits.MIB, 24 * limits.MIB)


class Budget:
    """An amount of work, and the refusal when it is used up."""

    def __init__(self, amount: int, refusal: str) -> None:
        self.left = amount
        self.refusal = refusal

    def spend(self, amount: int) -> None:
        """Use up some of the budget. Raises FormatError when it runs out."""
        self.left -= amount
        if self.left < 0:
            raise FormatError(self.refusal)


class Blob(Protocol):
    """A run of bytes."""

    @property
    def size(self) -> int: ...

    @property
    def position(self) -> int:
        """Return roughly where the blob lies in the file, so that reads can go in order."""

    def read(self, offset: int, count: int) -> memoryview: ...


class ModelSource:
    """A seekable stream, which a second thread hashes if `hashing` is set.

    The start of the file is hashed while its headers are parsed. After `read_in_order`, a read
    further on also takes in the gap, so that reading tensors in file order costs one pass.
    """

    position = 0

    def __init__(self, stream: IO[bytes], *, hashing: bool) -> None:
        self._stream = stream
        stream.seek(0, io.SEEK_END)
        self.size = stream.tell()
        self._start = 0
        self._buffer = memoryview(b"")
        self._hash = hashlib.sha256() if hashing else None
        self._hashed = 0
        self._in_order = False
        self._window: deque[tuple[int, memoryview]] = deque()  # the blocks just before `_hashed`
        self._thread: ThreadPoolExecutor | None = None
        self._pending: deque[Future[None]] = deque()
        if hashing and self.size <= CHUNK:
            self._hash_next(self.size)
            self._buffer = self._window[0][1]
        elif hashing:
            self._thread = ThreadPoolExecutor(1, thread_name_prefix="sha256")
            for count in _HEAD_START:
                self._hash_next(count)

    def read(self, offset: int, count: int) -> memoryview:
        """Return `count` bytes at an offset, from the buffers if they hold them."""
        at = offset - self._start
        if at >= 0 and at + count <= len(self._buffer):
            return self._buffer[at : at + count]
        end = offset + count
        if offset < 0 or end > self.size:
            raise FormatError("the file is cut off")
        while self._in_order and self._hashed < end:
            while self._window and self._window[0][0] + len(self._window[0][1]) <= offset:
                self._window.popleft()
            self._hash_next(min(CHUNK, max(end - self._hashed, CHUNK // 2)))
        if self._window and self._window[0][0] <= offset < end <= self._hashed:
            pieces = []
            for start, block in self._window:
                if start < end and offset < start + len(block):
                    pieces.append(block[max(offset - start, 0) : end - start])
                    self._start, self._buffer = start, block
            return pieces[0] if len(pieces) == 1 else memoryview(b"".join(pieces))
        self._buffer = self._fetch(offset, min(max(count, _READAHEAD), self.size - offset))
        self._start = offset
        return self._buffer[:count]

    def read_in_order(self) -> None:
        """Start hashing the file as it is read, so that one pass gives tensors and hash."""
        self._in_order = self._hash is not None

    def sha256(self) -> str | None:
        """Hash what is left of the file, and return the digest. None without `hashing`."""
        if self._hash is None:
            return None
        while self._hashed < self.size:
            self._window.clear()
            self._hash_next(CHUNK)
        while self._pending:
            self._pending.popleft().result()
        return self._hash.hexdigest()

    def close(self) -> None:
        """Let go of the thread and the buffers. The stream stays open."""
        if self._thread is not None:
            self._thread.shutdown(cancel_futures=True)
        self._window.clear()
        self._start, self._buffer = 0, memoryview(b"")

    def _hash_next(self, count: int) -> None:
        """Read the next block of the file, keep it for reads, and have it hashed."""
        assert self._hash is not None
        block = self._fetch(self._hashed, min(count, self.size - self._hashed))
        self._window.append((self._hashed, block))
        self._hashed += len(block)
        if self._thread is None:
            self._hash.update(block)
            return
        self._pending.append(self._thread.submit(self._hash.update, block))
        if len(self._pending) > _BLOCKS_IN_FLIGHT:
            self._pending.popleft().result()

    def _fetch(self, offset: int, count: int) -> memoryview:
        """Read exactly `count` bytes from the stream."""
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
        """Write pieces to the scratch space, and return their region.

        Whatever yields them may read from here, but must not store.
        """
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
