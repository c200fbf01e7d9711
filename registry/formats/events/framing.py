"""Find the intact records of a TFRecord stream.

A record is an 8-byte length, a CRC of the length, the payload, and a CRC of the payload.
"""

import struct
from bisect import bisect_right, insort
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from google_crc32c import value as crc32c
from numpy.typing import NDArray

from registry.base import limits

HEADER = 12
OVERHEAD = 16

_CHUNK = limits.MIB
_BULK_RECORDS = 32  # below this, numpy's fixed costs outweigh its speed
_BULK_BYTES = 1024  # less than that many records of scalars take
_STRIDE = 64  # records stepped over one by one, before looking for a run of short ones
_SHORT = 256
_REPORTS = 100
_MASK_DELTA = 0xA282EAD8
_ZERO_CRC_WORD = 0x9BE09BAB  # the four bytes whose CRC-32C is 0

_header = struct.Struct("<QI").unpack_from
_length = struct.Struct("<Q").unpack_from
_word = struct.Struct("<I").unpack_from


class RecordBatch(NamedTuple):
    """Intact records: each payload is `data[start:end]`, and `data` begins at byte `base`."""

    data: bytes
    base: int
    starts: NDArray[np.int64]
    ends: NDArray[np.int64]


class Damage:
    """Notes on damaged places. Past the first hundred, they are only counted."""

    def __init__(self) -> None:
        self._notes: list[tuple[int, str]] = []
        self._unlisted = 0

    @property
    def is_full(self) -> bool:
        """Return whether as much damage has been noted as will be reported."""
        return len(self._notes) >= _REPORTS

    def add(self, position: int, cause: str) -> None:
        """Note damage at a byte position."""
        insort(self._notes, (position, cause))  # framing runs ahead of decoding
        if len(self._notes) > _REPORTS:
            self._notes.pop()
            self._unlisted += 1

    def notes(self) -> list[str]:
        """Return the notes as text, in the order of the file."""
        listed = [f"byte {position}: {cause}" for position, cause in self._notes]
        return [*listed, f"{self._unlisted} more places are damaged"] if self._unlisted else listed


class _Fault(NamedTuple):
    position: int
    cause: str
    is_cut: bool = False


class Scanner:
    """Iterates over batches of the records between two offsets, passing over damage."""

    def __init__(self, stream: BinaryIO, offset: int, size: int, chunk: int = _CHUNK) -> None:
        self.offset = offset  # just past the last intact record
        self.torn = False
        self.damage = Damage()
        self._stream = stream
        self._size = size
        self._chunk = chunk
        self._position = offset
        self._wanted = chunk
        self._fault: _Fault | None = None  # where the present stretch of bad bytes began

    def __iter__(self) -> Iterator[RecordBatch]:
        while (base := self._position) + HEADER <= self._size:
            wanted = min(self._wanted, self._size - base)
            data = read_at(self._stream, base, wanted)
            if len(data) < wanted:
                self._size = base + len(data)
            self._wanted = self._chunk
            batch = self._all_at_once(data, base) or self._one_by_one(data, base)
            if len(batch.starts):
                self.offset = base + int(batch.ends[-1]) + 4
                yield batch
        self._judge_tail()

    def _all_at_once(self, data: bytes, base: int) -> RecordBatch | None:
        """Split a buffer into records by their lengths, or return None if any CRC is wrong."""
        if self._fault or len(data) < _BULK_BYTES:
            return None
        bounds = _follow_lengths(data)
        if len(bounds) <= _BULK_RECORDS:
            return None
        batch = RecordBatch(data, base, bounds[:-1] + HEADER, bounds[1:] - 4)
        if not _all_intact(batch):
            return None
        self._position = base + int(bounds[-1])
        return batch

    def _one_by_one(self, data: bytes, base: int) -> RecordBatch:
        """Check each record's CRCs in turn, and search for the next record after a bad one."""
        starts: list[int] = []
        ends: list[int] = []
        candidates: list[int] | None = None
        at = 0
        while at + HEADER <= len(data):
            length, crc = _header(data, at)
            start, end = at + HEADER, at + HEADER + length
            trust_length = False
            if _masked(crc32c(data[at : at + 8])) != crc:
                fault = _Fault(base + at, "a record's length fails its CRC check")
            elif base + end + 4 > self._size:
                fault = _Fault(base + at, "a record is cut off", is_cut=True)
            elif length > limits.EVENT_RECORD_BYTES:
                limit = limits.EVENT_RECORD_BYTES // limits.MIB
                fault = _Fault(base + at, f"a record is larger than the limit of {limit} MiB")
                trust_length = True
            elif end + 4 > len(data):
                self._wanted = max(self._chunk, length + OVERHEAD)
                break
            elif _masked(crc32c(data[start:end])) != _word(data, end)[0]:
                fault = _Fault(base + at, "a record fails its CRC check")
                # Records appended after a cut lie inside the length that it claims. Looking
                # there every time would take quadratic time on a file of false headers.
                trust_length = self._fault is not None or self.damage.is_full
            else:
                if self._fault:
                    self._report(self._fault, base + at)
                starts.append(start)
                ends.append(end)
                at = end + 4
                continue
            self._fault = self._fault or fault
            if trust_length:
                at = end + 4
                continue
            if candidates is None:
                candidates = _possible_headers(data)
            at = candidates[bisect_right(candidates, at)]
        self._position = base + at
        return RecordBatch(data, base, np.array(starts, np.int64), np.array(ends, np.int64))

    def _report(self, fault: _Fault, end: int) -> None:
        """Record as damage the bytes from a fault up to the offset `end`."""
        self.damage.add(fault.position, f"{fault.cause}; {end - fault.position} bytes are skipped")
        self._fault = None

    def _judge_tail(self) -> None:
        """Decide if the bytes after the last intact record are an unfinished write or damage."""
        if self._fault is None:
            self.torn = self.offset < self._size
        elif self._fault.is_cut or not any(read_at(self._stream, self._size - 4, 4)):
            self.torn = True  # a crash can leave NULs in place of what was not yet written
        else:
            self._report(self._fault, self._size)


def read_at(stream: BinaryIO, position: int, count: int) -> bytes:
    """Read `count` bytes, or fewer only at the end of the file."""
    stream.seek(position)
    parts = []
    while count and (part := stream.read(count)):
        parts.append(part)
        count -= len(part)
    return b"".join(parts)


def is_header(data: bytes) -> bool:
    """Return whether the bytes begin with a record's length and its correct CRC."""
    return len(data) >= HEADER and _masked(crc32c(data[:8])) == _word(data, 8)[0]


def at_every_byte(data: bytes | NDArray[np.uint8], dtype: str) -> NDArray[Any]:
    """Return a view whose element n is the value that begins at byte n."""
    count = len(data) - np.dtype(dtype).itemsize + 1
    return np.ndarray((count,), dtype, data, strides=(1,))


def _masked(crc: int) -> int:
    """Apply TFRecord's mask to a CRC."""
    return ((crc >> 15 | crc << 17) + _MASK_DELTA) & 0xFFFFFFFF


def _follow_lengths(data: bytes) -> NDArray[np.int64]:
    """Find where each whole record begins and the last one ends, trusting their lengths."""
    pieces: list[list[int] | NDArray[np.int64]] = []
    chains: _Chains | None = None
    at = 0
    while True:
        walked: list[int] = []
        pieces.append(walked)
        try:
            for _ in range(_STRIDE):
                walked.append(at)
                at += _length(data, at)[0] + OVERHEAD
        except (struct.error, OverflowError):
            break
        if at - walked[0] < _STRIDE * _SHORT and len(data) - at > _STRIDE * _SHORT:
            chains = chains or _Chains(data)
            if len(chain := chains.starting(at)):
                pieces.append(chain[:-1])
                at = int(chain[-1])
    if at > len(data):
        walked.pop()
    return np.concatenate([np.asarray(piece, np.int64) for piece in pieces])


class _Chains:
    """Runs of short records, found without a step of Python for each.

    A length under 256 is one byte and seven NULs, which is rare anywhere else. Where each such
    place is as far from the next as its byte says, they are records in a row.
    """

    def __init__(self, data: bytes) -> None:
        octets = np.frombuffer(data, np.uint8)
        nul = octets == 0
        run = nul[1:]
        for shift in (1, 2, 3):
            run = run[:-shift] & run[shift:]
        self._places = np.flatnonzero(run > nul[: len(run)])
        following = self._places + octets[self._places] + OVERHEAD
        self._breaks = np.flatnonzero(following != np.append(self._places[1:], -1))

    def starting(self, at: int) -> NDArray[np.int64]:
        """Return the offsets of the consecutive short records that begin at `at`, if any."""
        first = int(self._places.searchsorted(at))
        if first == len(self._places) or self._places[first] != at:
            return self._places[:0]
        return self._places[first : self._breaks[self._breaks.searchsorted(first)] + 1]


def _all_intact(batch: RecordBatch) -> bool:
    """Check both CRCs of every record with one call.

    Bytes followed by their CRC XOR _ZERO_CRC_WORD leave the CRC register as it began. So with
    each stored CRC rewritten that way, the CRC of the whole batch is 0 if all are right, and
    otherwise only by the 1 in 2**32 chance that any single check has.
    """
    copy = np.frombuffer(batch.data, np.uint8, int(batch.ends[-1]) + 4).copy()
    words = at_every_byte(copy, "<u4")
    places = np.concatenate((batch.starts - 4, batch.ends))
    rotated = words[places] - np.uint32(_MASK_DELTA)
    words[places] = (rotated >> 17 | rotated << 15) ^ np.uint32(_ZERO_CRC_WORD)
    return bool(crc32c(copy) == 0)


def _possible_headers(data: bytes) -> list[int]:
    """List the offsets at which a record may begin, ending with the first too near the end."""
    last = len(data) - HEADER
    lengths = at_every_byte(data, "<u8")[: last + 1]
    plausible = (lengths > 0) & (lengths <= limits.EVENT_RECORD_BYTES)
    return [*np.flatnonzero(plausible).tolist(), last + 1]
