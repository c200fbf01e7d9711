"""Reads TensorBoard event files as scalars, texts and hyperparameters, without TensorBoard."""

import hashlib
import io
import math
from collections.abc import Sequence
from typing import BinaryIO

from registry.errors import FormatError
from registry.formats.events.values import EventFile
from registry.formats.text import decode

__all__ = ["EventFile", "read_events", "read_head"]

_HEAD_BYTES = 64 * 1024
_FIRST_CHUNK = 128  # enough for the record that writers begin with


def read_events(stream: BinaryIO, offset: int = 0, tensor_tags: Sequence[str] = ()) -> EventFile:
    """Read the records from `offset` on. To follow a file, pass what the last read gave.

    An offset past the end reads nothing and is reported as damage, so that the caller can still
    tell by `first_record` whether the file was replaced.
    """
    size = stream.seek(0, io.SEEK_END)
    found = _read(stream, offset, size, tensor_tags)
    if offset > size:
        found.damage.append(f"byte {size}: the file ends here, but it once had {offset} bytes")
    return found


def read_head(stream: BinaryIO) -> EventFile:
    """Read the records that lie within the first 64 kB."""
    size = stream.seek(0, io.SEEK_END)
    found = _read(stream, 0, min(size, _HEAD_BYTES), ())
    found.torn &= size <= _HEAD_BYTES
    return found


def _read(stream: BinaryIO, offset: int, size: int, tensor_tags: Sequence[str]) -> EventFile:
    """Read the records between two offsets into an `EventFile`."""
    # These import numpy, which a command that opens no event file should not wait for.
    from registry.formats.events.collector import Collector
    from registry.formats.events.framing import Scanner

    found = _identify(stream, size)
    scanner = Scanner(stream, offset, size)
    collector = Collector(found, tensor_tags, scanner.damage)
    for batch in scanner:
        collector.add(batch)
    collector.finish()
    found.offset, found.torn, found.damage = scanner.offset, scanner.torn, scanner.damage.notes()
    return found


def _identify(stream: BinaryIO, size: int) -> EventFile:
    """Return an empty `EventFile` with the hash and time of the first record. Raises FormatError if
    it is no event file."""
    from registry.formats.events import framing, messages, wire

    start = framing.read_at(stream, 0, _FIRST_CHUNK)
    begins_well = framing.is_header(start)
    reach = size if begins_well else min(size, _HEAD_BYTES)
    batch = next(iter(framing.Scanner(stream, 0, reach, _FIRST_CHUNK)), None)
    if batch is None:
        begins_header = 0 < size < framing.HEADER and any(start[:1]) and not any(start[1:8])
        if begins_well or begins_header:
            return EventFile()
        decode(framing.read_at(stream, 0, _HEAD_BYTES))  # names an empty file or a Git LFS pointer
        raise FormatError("not an event file: it does not begin with a record")
    payload = batch.data[batch.starts[0] : batch.ends[0]]
    try:
        event = messages.decode(payload, 0, len(payload))
    except wire.WireError:
        event = None
    if event is None or event == messages.Event():
        raise FormatError("not an event file: its records hold something other than events")
    time = event.time if event.time and 0 < event.time < math.inf else None
    return EventFile(hashlib.sha256(payload).hexdigest()[:16], time)
