"""Decode many records at once.

After its time and step, a record of scalars has the same bytes as every other record of its tags,
except for the numbers. So one record of each kind is decoded, and numpy gathers the rest.
"""

import struct
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from registry.formats.events import messages
from registry.formats.events.framing import RecordBatch, at_every_byte
from registry.formats.events.messages import Encoding, Slot
from registry.formats.events.wire import WireError

_SHORTEST = 14  # bytes of payload; the step of a shorter one could not be read as one word
_LONGEST = 4096
_FEWEST = 4  # records of one length that repay the calls to numpy
_ROUNDS = 8  # tries at the records of one length, which may be of several templates
_STOP_BITS = np.uint64(0x8080808080808080)
_LOW_BITS = np.uint64(0x0101010101010101)
_HASH_FACTORS = np.cumprod(np.full(_LONGEST // 4, 0x9E3779B1, np.uint32), dtype=np.uint32)


class TagColumn(NamedTuple):
    """Points of one tag. `places` are the positions of their values, which give their order."""

    tag: str
    encoding: Encoding
    places: NDArray[np.int64]
    steps: NDArray[np.int64]
    values: NDArray[np.float64]
    times: NDArray[np.float64]


class Template(NamedTuple):
    """What a record holds after its time and step, if that is only numbers of a fixed width."""

    tags: tuple[tuple[str, Encoding], ...]
    slots: tuple[Slot, ...]


@lru_cache(maxsize=4096)
def template_of(body: bytes) -> Template | None:
    """Return the tags and byte offsets of an event's scalars, or None if it holds more."""
    try:
        event = messages.decode(body, 0, len(body))
    except WireError:
        return None
    slots = tuple(point.slot for point in event.points if point.slot)
    if not slots or len(slots) < len(event.points) or event.texts or event.hparams:
        return None
    if event.time is not None or event.step is not None:
        return None
    return Template(tuple((point.tag, point.encoding) for point in event.points), slots)


def decode(batch: RecordBatch) -> tuple[list[TagColumn], NDArray[np.bool_]]:
    """Decode at once the scalar events that share a byte layout.

    Returns their points, and a mask of the records that were decoded.
    """
    data = batch.data
    done = np.zeros(len(batch.starts), np.bool_)
    records = np.flatnonzero(batch.ends - batch.starts >= _SHORTEST)
    if not len(records):
        return [], done
    starts = batch.starts[records]
    times, steps, bodies, usable = _times_and_steps(data, starts)
    lengths = batch.ends[records] - bodies
    lengths[~usable | (lengths < 0) | (lengths > _LONGEST)] = 0

    columns = []
    for alike in _equal_runs(lengths.astype(np.uint16)):
        length = int(lengths[alike[0]])
        if not length or len(alike) < _FEWEST:
            continue
        for template, members in _kinds(data, bodies, alike, length):
            done[records[members]] = True
            for (tag, encoding), slot in zip(template.tags, template.slots, strict=True):
                places = bodies[members] + slot.at
                values = at_every_byte(data, slot.code)[places].astype(np.float64)
                columns.append(
                    TagColumn(tag, encoding, places, steps[members], values, times[members])
                )
    return columns, done


def _times_and_steps(
    data: bytes, starts: NDArray[np.int64]
) -> tuple[NDArray[np.float64], NDArray[np.int64], NDArray[np.int64], NDArray[np.bool_]]:
    """Decode many events' times and steps at once. Also returns where each body begins, and a mask
    of the valid ones."""
    head = at_every_byte(data, "V18")[starts].view(
        [("time_key", "u1"), ("time", "<f8"), ("step_key", "u1"), ("step", "<u8")]
    )
    has_step = head["step_key"] == messages.STEP
    word = head["step"] * has_step
    stops = ~word & _STOP_BITS
    used = stops ^ (stops - np.uint64(1))  # every bit up to the first byte that ends the varint
    width = ((used & _LOW_BITS) * _LOW_BITS >> np.uint64(56)).astype(np.int64)
    word &= used
    # Close the gaps that the continuation bits leave, in pairs of bytes, then fours, then all.
    for gap, low, high in (
        (1, 0x007F007F007F007F, 0x7F007F007F007F00),
        (2, 0x00003FFF00003FFF, 0x3FFF00003FFF0000),
        (4, 0x000000000FFFFFFF, 0x0FFFFFFF00000000),
    ):
        word = word & np.uint64(low) | (word & np.uint64(high)) >> np.uint64(gap)
    bodies = starts + 9 + (width + 1) * has_step
    usable = (head["time_key"] == messages.WALL_TIME) & (stops != 0)
    return head["time"].astype(np.float64), word.astype(np.int64), bodies, usable


def _kinds(
    data: bytes, bodies: NDArray[np.int64], pending: NDArray[np.intp], length: int
) -> Iterator[tuple[Template, NDArray[np.intp]]]:
    """Group records of one length by byte layout, so that a group differs only in its numbers."""
    width = -(-length // 4) * 4  # whole words; the padding reaches only into the record's CRC
    for _ in range(_ROUNDS):
        sample = int(bodies[pending[len(pending) // 2]])
        guess = template_of(data[sample : sample + length])
        if guess is None:
            return
        whole = at_every_byte(data, f"V{width}")[bodies[pending]]
        rows = whole.view(np.uint8).reshape(-1, width)
        rows[:, length:] = 0
        for slot in guess.slots:
            rows[:, slot.at : slot.at + struct.calcsize(slot.code)] = 0
        left = np.ones(len(pending), np.bool_)
        for group in _equal_rows(whole):
            template = template_of(rows[group[0], :length].tobytes())
            # With other slots, what was blanked here was not this template's numbers.
            if template is not None and template.slots == guess.slots:
                left[group] = False
                yield template, pending[group]
        pending = pending[left]
        if len(pending) < _FEWEST:
            return


def _equal_rows(rows: NDArray[Any]) -> Iterator[NDArray[np.intp]]:
    """Yield groups of equal rows. One whose hash collides with an earlier row's is left out."""
    if rows.tobytes() == rows[0].tobytes() * len(rows):
        yield np.arange(len(rows))
        return
    words = rows.view(np.uint32).reshape(len(rows), -1)
    hashes = words @ _HASH_FACTORS[: words.shape[1]]
    for group in _equal_runs((hashes >> 16).astype(np.uint16)):
        members = rows[group]
        is_pure = members.tobytes() == members[0].tobytes() * len(group)
        yield group if is_pure else group[members == members[0]]


def _equal_runs(keys: NDArray[np.uint16]) -> list[NDArray[np.intp]]:
    """Group positions by their key. The keys have 16 bits, which numpy sorts in linear time."""
    order = keys.argsort(kind="stable")
    ordered = keys[order]
    cuts = (np.flatnonzero(ordered[1:] != ordered[:-1]) + 1).tolist()
    return [order[start:end] for start, end in zip([0, *cuts], [*cuts, len(keys)], strict=True)]
