"""Decode one Event message. The field numbers are those of TensorBoard's .proto files."""

import re
import struct
from dataclasses import dataclass, field
from enum import IntEnum, auto
from typing import Any, NamedTuple

from registry.base import limits
from registry.formats.events.wire import (
    BYTES,
    FIXED32,
    FIXED64,
    VARINT,
    WireError,
    fields,
    key,
    signed,
    spans,
    string,
    varint,
)

# Event
WALL_TIME, STEP, _SUMMARY = key(1, FIXED64), key(2, VARINT), key(5, BYTES)
# Summary
_VALUE = key(1, BYTES)
# Summary.Value
_TAG, _SIMPLE_VALUE, _NODE_NAME = key(1, BYTES), key(2, FIXED32), key(7, BYTES)
_TENSOR, _METADATA = key(8, BYTES), key(9, BYTES)
# SummaryMetadata, and its PluginData
_PLUGIN_DATA, _PLUGIN_NAME, _PLUGIN_CONTENT = key(1, BYTES), key(1, BYTES), key(2, BYTES)
# TensorProto, its TensorShapeProto, and a Dim of that
_DTYPE, _SHAPE, _CONTENT, _STRING_VAL = key(1, VARINT), key(2, BYTES), key(4, BYTES), key(8, BYTES)
_DIM, _DIM_SIZE = key(2, BYTES), key(1, VARINT)
# HParamsPluginData, its SessionStartInfo, and an entry of a map
_SESSION_START, _HPARAMS = key(3, BYTES), key(1, BYTES)
_ENTRY_KEY, _ENTRY_VALUE = key(1, BYTES), key(2, BYTES)
# google.protobuf.Value, and the one field of its Struct and ListValue
_NUMBER, _STRING, _BOOL = key(2, FIXED64), key(3, BYTES), key(4, VARINT)
_STRUCT, _LIST, _MEMBERS = key(5, BYTES), key(6, BYTES), key(1, BYTES)

# By far the most common event: a time, a step, and a summary of one tag with its simple value.
_USUAL = re.compile(
    rb"\x09 (?P<time>.{8})  \x10 (?P<step>[\x80-\xff]{0,8}[\x00-\x7f])"
    rb"\x2a (?P<summary_size>[\x00-\x7f])  \x0a (?P<value_size>.)"
    rb"\x0a (?P<tag_size>.) (?P<tag>.{0,118})  \x15 .{4}",
    re.DOTALL | re.VERBOSE,
)

_BFLOAT16, _HALF = 14, 19
# DataType: the struct code of an element, and the repeated field that holds it otherwise.
_NUMERIC = {
    1: ("<f", 5),
    2: ("<d", 6),
    3: ("<i", 7),
    4: ("<B", 7),
    5: ("<h", 7),
    6: ("<b", 7),
    9: ("<q", 10),
    10: ("<?", 11),
    _BFLOAT16: ("<H", 13),
    17: ("<H", 7),
    _HALF: ("<e", 13),
    22: ("<I", 16),
    23: ("<Q", 17),
}


class Encoding(IntEnum):
    SIMPLE = auto()
    DECLARED_TENSOR = auto()  # its metadata says that it is a scalar
    BARE_TENSOR = auto()  # a scalar only if an earlier record declared its tag


class Slot(NamedTuple):
    """Where a number lies in its message at a fixed width, and its struct and numpy code."""

    at: int
    code: str


class ScalarEvent(NamedTuple):
    tag: str
    encoding: Encoding
    value: float
    slot: Slot | None


@dataclass(slots=True)
class Event:
    time: float | None = None
    step: int | None = None
    points: list[ScalarEvent] = field(default_factory=list)
    texts: list[tuple[str, str | list[list[str]]]] = field(default_factory=list)
    hparams: dict[str, Any] = field(default_factory=dict)


def decode(data: bytes, start: int, end: int) -> Event:
    """Decode `data[start:end]`, or raise WireError. Images and histograms are never entered."""
    if usual := _usual(data, start, end):
        return usual
    event = Event()
    for name, at, stop in fields(data, start, end):
        if name == WALL_TIME:
            event.time = struct.unpack_from("<d", data, at)[0]
        elif name == STEP:
            event.step = signed(data, at)
        elif name == _SUMMARY:
            for member, value_at, value_stop in fields(data, at, stop):
                if member == _VALUE:
                    _add_value(event, data, spans(data, value_at, value_stop))
    return event


def _usual(data: bytes, start: int, end: int) -> Event | None:
    """Decode the most common event, one simple scalar, by a pattern. Returns None for others."""
    if not (match := _USUAL.fullmatch(data, start, end)):
        return None
    time, step, summary_size, value_size, tag_size, tag = match.groups()
    if not summary_size[0] - 9 == value_size[0] - 7 == tag_size[0] == len(tag):
        return None
    value = struct.unpack_from("<f", data, end - 4)[0]
    point = ScalarEvent(tag.decode(errors="replace"), Encoding.SIMPLE, value, Slot(end - 4, "<f"))
    return Event(struct.unpack("<d", time)[0], varint(step, 0)[0], [point])


def _add_value(event: Event, data: bytes, value: dict[int, tuple[int, int]]) -> None:
    """Add one summary value to the event, as a scalar, a text or hyperparameters."""
    if not (_SIMPLE_VALUE in value or _TENSOR in value or _METADATA in value):
        return
    tag = string(data, *(value.get(_TAG) or value.get(_NODE_NAME) or (0, 0)))
    if _SIMPLE_VALUE in value:
        event.points.append(
            ScalarEvent(tag, Encoding.SIMPLE, *_fixed(data, value[_SIMPLE_VALUE], "<f"))
        )
        return
    plugin: dict[int, tuple[int, int]] = {}
    if _METADATA in value:
        plugin = spans(data, *spans(data, *value[_METADATA]).get(_PLUGIN_DATA, (0, 0)))
    name = string(data, *plugin.get(_PLUGIN_NAME, (0, 0)))
    if name == "hparams":
        content = spans(data, *plugin.get(_PLUGIN_CONTENT, (0, 0)))
        event.hparams.update(_map(data, content.get(_SESSION_START, (0, 0)), _HPARAMS, 1))
    elif _TENSOR not in value:
        return
    elif name == "text":
        event.texts.append((tag, _text(data, value[_TENSOR])))
    elif name in ("scalars", "") and (number := _number(data, value[_TENSOR])):
        encoding = Encoding.DECLARED_TENSOR if name else Encoding.BARE_TENSOR
        event.points.append(ScalarEvent(tag, encoding, *number))


def _shape(data: bytes, tensor: dict[int, tuple[int, int]]) -> list[int]:
    """Return the dimensions of a TensorProto."""
    dims = [
        spans(data, at, stop)
        for name, at, stop in fields(data, *tensor.get(_SHAPE, (0, 0)))
        if name == _DIM
    ]
    return [signed(data, dim[_DIM_SIZE][0]) if _DIM_SIZE in dim else 0 for dim in dims]


def _number(data: bytes, span: tuple[int, int]) -> tuple[float, Slot | None] | None:
    """Return a scalar TensorProto's value and its offset, or None for any other tensor."""
    tensor = spans(data, *span)
    dtype = varint(data, tensor[_DTYPE][0])[0] if _DTYPE in tensor else 0
    if dtype not in _NUMERIC or any(size != 1 for size in _shape(data, tensor)):
        return None
    code, repeated = _NUMERIC[dtype]
    is_float = code in ("<f", "<d")
    unpacked = {"<f": FIXED32, "<d": FIXED64}.get(code, VARINT)
    listed = tensor.get(key(repeated, BYTES)) or tensor.get(key(repeated, unpacked))
    if _CONTENT in tensor:
        number, slot = _fixed(data, tensor[_CONTENT], code)
        return (_from_bits(int(number), dtype), None) if dtype == _BFLOAT16 else (number, slot)
    if listed is None or listed[0] == listed[1]:
        return 0.0, None  # TensorFlow leaves out values that are zero
    if is_float:
        return _fixed(data, listed, code)
    bits, after = varint(data, listed[0])
    if after != listed[1]:
        raise WireError("a scalar tensor does not hold one value")
    if dtype in (_HALF, _BFLOAT16):
        return _from_bits(bits, dtype), None
    return float(bits if code == "<Q" else signed(data, listed[0])), None


def _fixed(data: bytes, span: tuple[int, int], code: str) -> tuple[float, Slot]:
    """Read a number of fixed width, and return it with where it lies."""
    start, end = span
    if end - start != struct.calcsize(code):
        raise WireError("a scalar tensor does not hold one value")
    return float(struct.unpack_from(code, data, start)[0]), Slot(start, code)


def _from_bits(bits: int, dtype: int) -> float:
    """Convert the bits of a float16 or bfloat16 to a float."""
    half = struct.pack("<H", bits & 0xFFFF)
    code, content = ("<e", half) if dtype == _HALF else ("<f", b"\0\0" + half)
    return float(struct.unpack(code, content)[0])


def _text(data: bytes, span: tuple[int, int]) -> str | list[list[str]]:
    """Read a text tensor: as a table if it has two dimensions, else as lines."""
    cells = [string(data, at, end) for name, at, end in fields(data, *span) if name == _STRING_VAL]
    shape = _shape(data, spans(data, *span))
    if len(shape) == 2 and (width := shape[1]) > 0:
        return [cells[at : at + width] for at in range(0, len(cells), width)]
    return "\n".join(cells)


def _map(data: bytes, span: tuple[int, int], member: int, depth: int) -> dict[str, Any]:
    """Read a protobuf map of hyperparameters into a dict."""
    entries = [spans(data, at, end) for name, at, end in fields(data, *span) if name == member]
    return {
        string(data, *entry.get(_ENTRY_KEY, (0, 0))): _setting(
            data, entry.get(_ENTRY_VALUE, (0, 0)), depth
        )
        for entry in entries
    }


def _setting(data: bytes, span: tuple[int, int], depth: int) -> Any:
    """Convert a google.protobuf.Value. It has only doubles, so whole numbers become ints."""
    if depth > limits.NESTING:
        raise WireError(f"hyperparameters are nested deeper than the limit of {limits.NESTING}")
    value = spans(data, *span)
    if _NUMBER in value:
        number = _fixed(data, value[_NUMBER], "<d")[0]
        return int(number) if number.is_integer() and abs(number) <= 2**53 else number
    if _STRING in value:
        return string(data, *value[_STRING])
    if _BOOL in value:
        return bool(varint(data, value[_BOOL][0])[0])
    if _STRUCT in value:
        return _map(data, value[_STRUCT], _MEMBERS, depth + 1)
    if _LIST in value:
        members = fields(data, *value[_LIST])
        return [_setting(data, (at, end), depth + 1) for _, at, end in members]
    return None
