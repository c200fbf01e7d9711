"""Write TensorBoard event records as torch's SummaryWriter does. A file is its records, joined."""

import struct

import google_crc32c


def header(time: float) -> bytes:
    """The record that begins every event file."""
    return frame(b"\x09" + struct.pack("<d", time) + field(3, b"brain.Event:2"))


def scalar(tag: str, step: int, value: float, time: float) -> bytes:
    return summary(step, time, field(1, tag.encode()) + b"\x15" + struct.pack("<f", value))


def text(tag: str, body: str, time: float) -> bytes:
    """A text summary under exactly this tag. SummaryWriter would append `/text_summary`."""
    tensor = b"\x08\x07" + field(2, field(2, b"\x08\x01")) + field(8, body.encode())
    return summary(0, time, field(1, tag.encode()) + field(8, tensor) + plugin("text"))


def summary(step: int, time: float, *values: bytes) -> bytes:
    """A record of encoded Summary.Value messages."""
    start = b"\x09" + struct.pack("<d", time) + (b"\x10" + varint(step) if step else b"")
    return frame(start + field(5, b"".join(field(1, value) for value in values)))


def plugin(name: str, content: bytes = b"") -> bytes:
    """The metadata field of a Summary.Value."""
    return field(9, field(1, field(1, name.encode()) + (field(2, content) if content else b"")))


def frame(payload: bytes) -> bytes:
    length = struct.pack("<Q", len(payload))
    return length + checksum(length) + payload + checksum(payload)


def checksum(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def field(number: int, content: bytes) -> bytes:
    return varint(number << 3 | 2) + varint(len(content)) + content


def varint(number: int) -> bytes:
    number &= 2**64 - 1
    encoded = bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)
