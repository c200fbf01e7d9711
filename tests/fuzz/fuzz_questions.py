"""Fuzz what people type: `python -m tests.fuzz.fuzz_questions -max_total_time=60` (needs atheris).

The input edits a filter, a sort, a REF, a requirement, a query or a file of scores. A registry of
the examples must answer, or refuse with an error of its own.
"""

import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["registry.query", "registry.curation", "registry.store"]):
    from registry import Registry, RegistryError
    from registry.api.local_files import parse_scores
    from registry.curation import aliases  # noqa: F401
    from registry.store import readonly  # noqa: F401

TOKENS = [*"()'\",.@#/:~*=<>![]\\%-e0 \n\0²", " and ", " not ", " in ", "1e999", "9" * 30, "\ud800"]
FILTER = "not (lr < 1e-3 or tag in (a, 'b')) and started_at > 2026-01-01 and max(reward) is null"
QUERY = """SELECT "nam", ended_at - started_at FROM runs r WHERE r.started_at > '2025-03-01 1:00'"""
CASES = [
    (lambda registry, text: registry.runs(where=text), FILTER),
    (lambda registry, text: registry.runs(sort=text), '-steady, last("Entropy"), group[0].lr'),
    (lambda registry, text: registry.resolve(text), "examples:roller_v3#5/Roller@best:a/b"),
    (lambda registry, text: registry.resolve(text), "roller_v3@990"),
    (lambda registry, text: registry.protect("live", require=[text]), "arena/win >= 0.6"),
    (lambda registry, text: registry.sql(text, limit=9, timeout=1), QUERY),
    (
        lambda _, text: parse_scores(text.encode("utf-8", "replace"), "x.csv"),
        "ref,benchmark,value,direction\nroller_v1@1,win,0.5,max\n",
    ),
]


def check(data):
    source = atheris.FuzzedDataProvider(data)
    ask, text = source.PickValueInList(CASES)
    for _ in range(source.ConsumeIntInRange(1, 4)):
        at = source.ConsumeIntInRange(0, len(text))
        end = at + source.PickValueInList([0, 1, 5, len(text)])
        text = text[:at] + source.PickValueInList(TOKENS) + text[end:]
    with suppress(RegistryError):
        ask(REGISTRY, text)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, Registry(Path(scratch, "x.db")) as REGISTRY:
        REGISTRY.ingest(Path(__file__).parents[1] / "data" / "examples" / "results")
        atheris.Setup([*sys.argv, "-len_control=0", "-max_len=24"], check)
        atheris.Fuzz()
