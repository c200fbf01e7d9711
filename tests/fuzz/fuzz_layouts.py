"""Fuzz every ingestor's own parsers, and what it makes of their results (needs atheris).

`make fuzz` keeps the folders that the ingestors' tests write, in FUZZ_SEEDS. The input edits one
text file of a run there or in the fixtures. Reading that run must meet no bug, and give records
that can be sent.
"""

import io
import os
import re
import sys
from collections import defaultdict
from pathlib import Path
from unittest import mock

import atheris

with atheris.instrument_imports(
    include=["registry.formats", "registry.ingestors", "registry.plugins"]
):
    from registry.base import locations
    from registry.formats import pieces
    from registry.ingest.messages import Failure
    from registry.ingest.reading import read
    from registry.ingest.reading.discover import survey
    from registry.ingest.reading.probes import Probes
    from registry.ingestors import catalog
    from registry.remote import wire

    catalog.readers()

ROOT = Path(__file__).parents[2]
TOKENS = [
    *(bytes([byte]) for byte in b"\n\r\0\t ,;:=\"'[]{}#.-e0\\"),
    *(b"null", b"NaN", b"true", b"[]", b"{}", b'""', b"-1", b"1e999", b"9" * 30, "²".encode()),
]
VALUE = re.compile(rb'"[^"\n]*"|[\w.+-]+|\[[^\[\]]*\]|\{[^{}]*\}')
MOST_BYTES = 20_000
#: No run here reaches these parsers, so fuzz_text.py has them.
FUZZED_AS_TEXT = {"parse_results", "parse_shard_index", "_parse_date"}


def read_with(task, changed, cache=None):
    def opened(location, real=read.open_file):
        return io.BytesIO(changed[location]) if location in changed else real(location)

    entries = dict(task.entries)
    for location, data in changed.items():
        entries[locations.relative(location, task.found.folder)] = (len(data), 0)
    with mock.patch.object(read, "open_file", opened):
        return read.read_run(read.Task(task.found, entries, hashing=False, cache=cache))


def parsers_used(task):
    """The name of each parser that reading this run calls, with the file that it was given."""
    last, used = [None], set()

    def opened(location, real=read.open_file):
        last[0] = location
        return real(location)

    def watch(frame, event, _):
        if event == "call" and re.match(r"_?parse_", frame.f_code.co_name):
            used.add((frame.f_code.co_name, last[0]))

    with mock.patch.object(read, "open_file", opened):
        sys.setprofile(watch)
        read.read_run(task)
        sys.setprofile(None)
    return used


def seeds():
    """For each layout and parser, some of the files that it reads, with their runs."""
    found = defaultdict(list)
    for root in (ROOT / "examples", ROOT / "tests" / "data", os.environ["FUZZ_SEEDS"]):
        tree = survey(str(root), Probes())
        for location, run in tree.runs.items():
            task = read.Task(run, tree.entries[location], hashing=False)
            for parser, file in sorted(each for each in parsers_used(task) if each[1]):
                path = Path(locations.on_disk(file))
                if path.is_file() and path.stat().st_size < MOST_BYTES:
                    found[run.reader, parser].append((task, file, path.read_bytes()))
    sources = (
        path
        for room in ("ingestors", "plugins")
        for path in (ROOT / "registry" / room).rglob("*.py")
    )
    written = {
        name
        for path in sources
        for name in re.findall(r"^def (_?parse_\w+)", path.read_text(), re.M)
    }
    if unreached := written - FUZZED_AS_TEXT - {parser for _, parser in found}:
        sys.exit(f"No seed reaches {', '.join(sorted(unreached))}.")
    return [each[:8] for each in found.values()]


def check(data):
    source = atheris.FuzzedDataProvider(data)
    task, file, sample = source.PickValueInList(source.PickValueInList(SEEDS))
    for _ in range(source.ConsumeIntInRange(1, 3)):
        token = source.PickValueInList(TOKENS) if source.ConsumeBool() else source.ConsumeBytes(3)
        at = source.ConsumeIntInRange(0, len(sample))
        # Most edits replace a whole value, so that the file stays valid and gets further.
        value = VALUE.search(sample, at) if source.ConsumeIntInRange(0, 3) else None
        start, end = value.span() if value else (at, at + source.PickValueInList([0, 9, 10**6]))
        sample = sample[:start] + token + sample[end:]
    # With small pieces it is a long log, and an earlier ingest may have seen its beginning.
    pieces.PIECE_BYTES = source.PickValueInList([40, 200, MOST_BYTES])
    earlier = read_with(task, {file: sample[: source.ConsumeIntInRange(0, len(sample))]})
    result = read_with(task, {file: sample}, getattr(earlier, "cache", None))
    assert not (isinstance(result, Failure) and result.is_bug), (result.cause, file, sample)
    wire.encode(result)


if __name__ == "__main__":
    SEEDS = seeds()
    atheris.Setup([*sys.argv, "-len_control=0", "-max_len=48"], check)
    atheris.Fuzz()
