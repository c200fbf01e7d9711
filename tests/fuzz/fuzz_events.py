"""Fuzz the event reader: `python -m tests.fuzz.fuzz_events -max_total_time=60` (needs atheris).

Random bytes never pass a CRC, so the input edits real payloads, which are then framed. Besides
not crashing, the reader must give the same result in bulk as record by record.
"""

import io
import struct
import sys
import warnings
from contextlib import suppress
from pathlib import Path
from unittest import mock

import atheris

from tests import event_writer

with atheris.instrument_imports(include=["registry"]):
    from registry.errors import FormatError
    from registry.formats.events import collector, framing, read_events, read_head


def real_payloads():
    for path in sorted((Path(__file__).parents[1] / "data" / "events").glob("*.tfevents")):
        data = path.read_bytes()
        while data:
            (length,) = struct.unpack_from("<Q", data)
            yield data[12 : 12 + length]
            data = data[16 + length :]


PAYLOADS = list(real_payloads())


def edited(data, source):
    data = bytearray(data)
    for _ in range(source.ConsumeIntInRange(0, 3)):
        at = source.ConsumeIntInRange(0, len(data))
        removed = source.ConsumeIntInRange(0, 4)
        data[at : at + removed] = source.ConsumeBytes(source.PickValueInList([removed, 0, 9]))
    return bytes(data)


def outcome(data):
    try:
        found = read_events(io.BytesIO(data))
    except FormatError as error:
        return str(error)
    assert 0 <= found.offset <= len(data)
    scalars = [
        (tag, points.steps.tolist(), points.values.tolist(), points.times.tolist())
        for tag, points in found.scalars.items()
    ]
    found.scalars = {}
    return repr((found, scalars))


def check(data):
    source = atheris.FuzzedDataProvider(data)
    records = [
        event_writer.frame(edited(source.PickValueInList(PAYLOADS), source))
        for _ in range(source.ConsumeIntInRange(1, 5))
    ]
    repeats = source.PickValueInList([1, 8, 50])
    file = edited(event_writer.header(1) + b"".join(records) * repeats, source)
    with mock.patch.object(collector, "_BULK_RECORDS", 1):
        in_bulk = outcome(file)
    with (
        mock.patch.object(collector, "_BULK_RECORDS", sys.maxsize),
        mock.patch.object(framing, "_BULK_RECORDS", sys.maxsize),
    ):
        one_by_one = outcome(file)
    assert in_bulk == one_by_one, f"{in_bulk}\n{one_by_one}"
    with suppress(FormatError):
        read_head(io.BytesIO(data))


if __name__ == "__main__":
    warnings.simplefilter("error")
    atheris.Setup(sys.argv, check)
    atheris.Fuzz()
